//! Counters that all of a host's sessions share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use super::prompt::Outcome;
use crate::histogram::Tally;
use crate::threads::Permit;

#[derive(Debug, Default)]
pub(crate) struct Meters {
    outcomes: [AtomicU64; 5],
    abandoned_threads: AtomicU64,
    pub(crate) delivery_lag: Tally,
    pub(crate) turn_time: Tally,
}

impl Meters {
    pub(super) fn count(&self, outcome: Outcome) {
        self.outcomes[outcome as usize].fetch_add(1, SeqCst);
    }

    pub(crate) fn turns(&self, outcome: Outcome) -> u64 {
        self.outcomes[outcome as usize].load(SeqCst)
    }

    /// Threads that were given up on and are still running.
    pub(crate) fn abandoned_threads(&self) -> u64 {
        self.abandoned_threads.load(SeqCst)
    }
}

/// A place under a limit on threads. The thread holds it, so one that is abandoned stays counted.
pub(super) struct ThreadSlot {
    meters: Arc<Meters>,
    is_abandoned: AtomicBool,
    _permit: Permit,
    /// The same place under its owner's limit.
    _share: Option<Arc<Permit>>,
}

impl ThreadSlot {
    pub(super) fn new(
        meters: &Arc<Meters>,
        permit: Permit,
        share: Option<Arc<Permit>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            meters: Arc::clone(meters),
            is_abandoned: AtomicBool::new(false),
            _permit: permit,
            _share: share,
        })
    }

    pub(super) fn abandon(&self) {
        if !self.is_abandoned.swap(true, SeqCst) {
            self.meters.abandoned_threads.fetch_add(1, SeqCst);
        }
    }
}

impl Drop for ThreadSlot {
    fn drop(&mut self) {
        if *self.is_abandoned.get_mut() {
            self.meters.abandoned_threads.fetch_sub(1, SeqCst);
        }
    }
}
