//! The hosts of this process, so that an exit can close them all.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::background::Background;
use super::status::{Failure, REJOIN_ERR_CLOSED, Result};
use super::user_data::may_wait;
use crate::{Error, Host, Server};

pub(super) struct OpenHost {
    pub(super) server: Server,
    pub(super) background: Background,
    /// Tells a write to a client that has stopped reading to give up.
    pub(super) closed: AtomicBool,
}

struct Hosts {
    is_exiting: bool,
    all: Vec<Weak<OpenHost>>,
}

static HOSTS: Mutex<Hosts> = Mutex::new(Hosts {
    is_exiting: false,
    all: Vec::new(),
});

impl OpenHost {
    pub(super) fn new(server: Server) -> Result<Arc<Self>> {
        let host = Arc::new(Self {
            background: Background::new(server.host().limits()),
            server,
            closed: AtomicBool::new(false),
        });
        let mut hosts = HOSTS.lock();
        if hosts.is_exiting {
            return Err(Failure::Plain(
                REJOIN_ERR_CLOSED,
                "rejoin_shutdown has been called",
            ));
        }
        hosts.all.retain(|other| other.strong_count() > 0);
        hosts.all.push(Arc::downgrade(&host));
        Ok(host)
    }

    pub(super) fn close(&self) -> Result {
        self.end_by(Host::shutdown)
    }

    pub(super) fn end_by(&self, end: fn(&Host) -> crate::Result<()>) -> Result {
        may_wait()?;
        let result = end(self.server.host());
        self.closed
            .fetch_or(!matches!(result, Err(Error::WouldDeadlock)), SeqCst);
        Ok(result?)
    }
}

/// Also refuses later hosts. It returns the first failure, having tried every host.
pub(super) fn close_all() -> Result {
    let all = {
        let mut hosts = HOSTS.lock();
        hosts.is_exiting = true;
        hosts.all.clone()
    };
    let mut result = Ok(());
    for host in all.iter().filter_map(Weak::upgrade) {
        result = result.and(host.close());
    }
    result
}
