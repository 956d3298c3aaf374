//! Tells when a host has let go of its store, which one of its threads may do after it is dropped.

use std::io;
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, Sender};

use super::support::{Checked, ensure};
use crate::host::Host;
use crate::id::SessionId;
use crate::store::{Store, Writer};

/// Only a check that is failing waits this long.
pub(super) const PATIENCE: Duration = Duration::from_secs(30);

/// Runs `work` on a host, and returns once the store and its writers have been dropped.
pub(super) fn with_host<T>(store: impl Store, work: impl FnOnce(Host) -> Checked<T>) -> Checked<T> {
    let (alive, dropped) = crossbeam_channel::bounded(0);
    let store = Tracked {
        store,
        _alive: alive,
    };
    let result = work(Host::builder().open_store(store)?)?;
    ensure(
        dropped.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Disconnected),
        "a call to the store did not return",
    )?;
    Ok(result)
}

struct Tracked<S> {
    store: S,
    /// Declared last, so that it is dropped after the store.
    _alive: Sender<()>,
}

impl<S: Store> Store for Tracked<S> {
    fn sessions(&self) -> io::Result<Vec<SessionId>> {
        self.store.sessions()
    }

    fn files(&self, session: &SessionId) -> io::Result<Vec<(String, u64)>> {
        self.store.files(session)
    }

    fn read(&self, session: &SessionId, file: &str, from: u64) -> io::Result<Vec<u8>> {
        self.store.read(session, file, from)
    }

    fn lock(&self, session: &SessionId) -> io::Result<Option<Box<dyn Writer>>> {
        self.store.lock(session)
    }

    fn is_locked(&self, session: &SessionId) -> io::Result<bool> {
        self.store.is_locked(session)
    }
}
