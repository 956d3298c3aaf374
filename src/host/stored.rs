//! Finds any session's journal, loaded or not, in the store or the bucket.

use std::sync::{Arc, Weak};

use super::registry::Registry;
use crate::error::{Error, Result};
use crate::id::SessionId;
use crate::journal::{Entry, Journal, Options, Store};
#[cfg(feature = "s3")]
use crate::replica::{Replica, Shared};

/// It does not keep the host alive.
#[derive(Clone)]
pub(super) struct Stored {
    pub(super) store: Arc<dyn Store>,
    pub(super) registry: Weak<Registry>,
    #[cfg(feature = "s3")]
    pub(super) replica: Option<Replica>,
}

impl Stored {
    #[cfg(feature = "s3")]
    pub(super) fn shared(&self) -> Option<&Arc<Shared>> {
        self.replica.as_ref()?.shared()
    }

    pub(super) fn ids(&self) -> Result<Vec<SessionId>> {
        #[cfg(feature = "s3")]
        if let Some(shared) = self.shared() {
            return shared.bucket().ids();
        }
        let ids = self.store.ids();
        ids.map_err(|error| Error::io("list the sessions", error))
    }

    pub(super) fn create(
        &self,
        id: &SessionId,
        first: &Entry<'_>,
        options: &Options,
    ) -> Result<Arc<Journal>> {
        #[cfg(feature = "s3")]
        if let Some(shared) = self.shared() {
            return shared.create(id, first);
        }
        let created = Journal::create(&*self.store, id, first, options);
        #[cfg(feature = "s3")]
        let created = created.inspect(|journal| self.back_up(id, journal));
        created
    }

    /// Opens a journal for a session that is being loaded.
    pub(super) fn open(
        &self,
        id: &SessionId,
        options: &Options,
        is_read_only: bool,
    ) -> Result<Arc<Journal>> {
        #[cfg(feature = "s3")]
        if let Some(shared) = self.shared() {
            return shared.open(id);
        }
        if is_read_only {
            return Journal::open_read_only(&*self.store, id);
        }
        let opened = Journal::open(&*self.store, id, options);
        #[cfg(feature = "s3")]
        let opened = opened.inspect(|journal| self.back_up(id, journal));
        opened
    }

    #[cfg(feature = "s3")]
    fn back_up(&self, id: &SessionId, journal: &Arc<Journal>) {
        if let Some(backup) = self.replica.as_ref().and_then(Replica::backup) {
            backup.ship(id, journal);
        }
    }

    /// What the directory has. With a shared bucket, that may be behind.
    pub(super) fn journal(&self, id: &SessionId) -> Result<Arc<Journal>> {
        let loaded = self
            .registry
            .upgrade()
            .and_then(|registry| registry.get(id));
        match loaded.filter(|loaded| !loaded.journal().is_following()) {
            Some(loaded) => Ok(Arc::clone(loaded.journal())),
            None => Journal::open_read_only(&*self.store, id),
        }
    }
}
