//! Counters that all of a host's sessions share.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::prompt::Outcome;

#[derive(Debug, Default)]
pub(crate) struct Meters {
    outcomes: [AtomicU64; 5],
    /// Threads that ignored a cancel and are still running.
    pub(crate) abandoned_threads: AtomicU64,
}

impl Meters {
    pub(super) fn count(&self, outcome: Outcome) {
        self.outcomes[outcome as usize].fetch_add(1, Relaxed);
    }

    pub(crate) fn turns(&self, outcome: Outcome) -> u64 {
        self.outcomes[outcome as usize].load(Relaxed)
    }
}
