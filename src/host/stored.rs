//! Reads any session's journal, loaded or not, without loading it.

use std::sync::{Arc, Weak};

use super::registry::Registry;
use crate::error::Result;
use crate::id::SessionId;
use crate::journal::{Journal, Store};

/// It does not keep the host alive.
#[derive(Clone)]
pub(super) struct Stored {
    pub(super) store: Arc<dyn Store>,
    pub(super) registry: Weak<Registry>,
}

impl Stored {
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
