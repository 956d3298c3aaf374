//! What is to be run if a turn is cancelled.

use std::collections::BTreeMap;

pub(crate) type Hook = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub(crate) struct Hooks {
    by_id: BTreeMap<u64, Hook>,
    last_id: u64,
}

impl Hooks {
    /// Returns what to give to `remove`.
    pub(crate) fn add(&mut self, hook: Hook) -> u64 {
        self.last_id += 1;
        self.by_id.insert(self.last_id, hook);
        self.last_id
    }

    pub(crate) fn remove(&mut self, id: u64) -> Option<Hook> {
        self.by_id.remove(&id)
    }

    /// In the order in which they were added.
    pub(crate) fn take(&mut self) -> Vec<Hook> {
        std::mem::take(&mut self.by_id).into_values().collect()
    }
}
