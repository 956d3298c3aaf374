//! The launches that give the same flags. They share the listeners that those ask for.

use std::ffi::OsString;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Instant;

use parking_lot::Mutex;
use rejoin::Server;

use super::launched::Launched;
use super::storage::Storage;
use crate::args::Access;
use crate::hosting::{Listeners, on_loopback_if_bare};

pub struct Group {
    pub flags: Vec<OsString>,
    pub access: Access,
    pub storage: Arc<Storage>,
    /// It has no agent. Those of the launches are its clones, so it counts all their connections.
    pub server: Server,
    /// From the first launch on.
    pub listeners: Mutex<Option<Listening>>,
    /// Connections on the keeper's socket, whether or not they have come to ACP.
    pub visits: AtomicUsize,
    pub last_used: Mutex<Instant>,
}

pub struct Listening {
    pub listeners: Listeners,
    /// The launch whose agent they give to sessions.
    launched: Option<Arc<Launched>>,
}

impl Listening {
    pub fn new(listeners: Listeners, launched: Option<&Arc<Launched>>) -> Self {
        let launched = launched.filter(|_| !listeners.open.is_empty()).cloned();
        if let Some(launched) = &launched {
            launched.users.fetch_add(1, SeqCst);
        }
        Self {
            listeners,
            launched,
        }
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        if let Some(launched) = &self.launched {
            launched.users.fetch_sub(1, SeqCst);
        }
    }
}

impl Group {
    pub fn new(flags: Vec<OsString>, access: Access, storage: Arc<Storage>) -> Self {
        Self {
            flags,
            access,
            server: Server::new(storage.host().clone()).merge_replay(true),
            storage,
            listeners: Mutex::default(),
            visits: AtomicUsize::new(0),
            last_used: Mutex::new(Instant::now()),
        }
    }

    pub fn has_clients(&self) -> bool {
        self.visits.load(SeqCst) > 0 || self.server.connections() > 0
    }

    /// Whether the two cannot both listen.
    pub fn has_address_of(&self, other: &Access) -> bool {
        let port = |access: &Access| {
            let address = on_loopback_if_bare(access.listen.as_ref()?);
            let port = address.rsplit(':').next()?.parse::<u16>().ok();
            port.filter(|port| *port != 0)
        };
        (other.socket.is_some() && other.socket == self.access.socket)
            || (port(other).is_some() && port(other) == port(&self.access))
    }
}
