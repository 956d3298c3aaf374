//! The owner of the session that a request names. It is looked up only if somebody asks, so a
//! stranger whom the policy turns away causes no read.

use std::fmt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::error::{Error, Result};
use crate::id::Owner;

type Find = dyn Fn() -> Result<Option<Owner>> + Send + Sync;

pub(super) struct StoredOwner {
    find: Box<Find>,
    is_asked: AtomicBool,
    found: OnceLock<Result<Option<Owner>>>,
}

impl StoredOwner {
    pub(super) fn new(find: impl Fn() -> Result<Option<Owner>> + Send + Sync + 'static) -> Self {
        Self {
            find: Box::new(find),
            is_asked: AtomicBool::new(false),
            found: OnceLock::new(),
        }
    }

    pub(super) fn get(&self) -> Option<&Owner> {
        self.is_asked.store(true, SeqCst);
        self.found.get_or_init(&self.find).as_ref().ok()?.as_ref()
    }

    /// Whoever was told "nobody" after this has decided on false grounds.
    pub(super) fn failure(&self) -> Option<&Error> {
        self.found.get()?.as_ref().err()
    }

    pub(super) fn is_awaited(&self) -> bool {
        self.is_asked.load(SeqCst) && self.found.get().is_none()
    }
}

impl fmt::Debug for StoredOwner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.found.fmt(f)
    }
}
