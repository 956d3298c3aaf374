//! Calls the host's store. A panic there is an error here, or a sync would never end for those who
//! wait on it.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::layout::Listing;
use crate::id::SessionId;
use crate::store::{Store, Writer};
use crate::threads::contain;

pub(super) struct Connection {
    store: Box<dyn Store>,
    locks: Mutex<HashMap<SessionId, Weak<Lock>>>,
}

/// One session's writer. A repair shares it between the damaged files and the new ones.
pub(super) struct Lock {
    /// `None` only while this is dropped.
    writer: Mutex<Option<Box<dyn Writer>>>,
    session: SessionId,
    connection: Arc<Connection>,
}

impl Connection {
    pub(super) fn new(store: Box<dyn Store>) -> Arc<Self> {
        Arc::new(Self {
            store,
            locks: Mutex::default(),
        })
    }

    pub(super) fn sessions(&self) -> io::Result<Vec<SessionId>> {
        call(|| self.store.sessions())
    }

    pub(super) fn list(&self, session: &SessionId) -> io::Result<Listing> {
        call(|| self.store.files(session)).map(Listing)
    }

    pub(super) fn read(&self, session: &SessionId, file: &str, from: usize) -> io::Result<Vec<u8>> {
        call(|| self.store.read(session, file, from as u64))
    }

    pub(super) fn is_locked(&self, session: &SessionId) -> io::Result<bool> {
        call(|| self.store.is_locked(session))
    }

    pub(super) fn lock(self: &Arc<Self>, session: &SessionId) -> io::Result<Option<Arc<Lock>>> {
        let Some(writer) = call(|| self.store.lock(session))? else {
            return Ok(None);
        };
        let lock = Arc::new(Lock {
            writer: Mutex::new(Some(writer)),
            session: session.clone(),
            connection: Arc::clone(self),
        });
        self.locks
            .lock()
            .insert(session.clone(), Arc::downgrade(&lock));
        Ok(Some(lock))
    }

    /// The session's lock, if this host has it.
    pub(super) fn held_lock(&self, session: &SessionId) -> Option<Arc<Lock>> {
        self.locks.lock().get(session)?.upgrade()
    }
}

impl Lock {
    pub(super) fn replace(&self, file: &str, bytes: &[u8]) -> io::Result<()> {
        self.change(|writer| writer.replace(file, bytes))
    }

    pub(super) fn append(&self, file: &str, at: usize, bytes: &[u8]) -> io::Result<()> {
        self.change(|writer| writer.append(file, at as u64, bytes))
    }

    pub(super) fn remove(&self, file: &str) -> io::Result<()> {
        self.change(|writer| writer.remove(file))
    }

    fn change(&self, change: impl FnOnce(&mut dyn Writer) -> io::Result<()>) -> io::Result<()> {
        let mut writer = self.writer.lock();
        let writer = writer.as_deref_mut().ok_or_else(not_locked)?;
        call(|| change(writer))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // First, so that the entry is not the next writer's.
        self.connection.locks.lock().remove(&self.session);
        let writer = self.writer.get_mut().take();
        contain(|| drop(writer));
    }
}

pub(super) fn not_locked() -> io::Error {
    io::Error::other("the session's lock is not held")
}

fn call<T>(method: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    contain(method).unwrap_or_else(|| Err(io::Error::other("the store panicked")))
}
