//! The last offset that readers may see, and the readers that sleep until it moves. A wake-up
//! carries no data, so a slow reader costs nothing.
//!
//! A reader registers and then looks at the watermark; the appender moves the watermark and then
//! looks for readers. Both steps of each are sequentially consistent, so at least one of the two
//! sees the other.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::primitives::{AtomicU64, AtomicUsize, Mutex};

pub(crate) trait Wake: Send + Sync {
    /// Must not block.
    fn wake(&self);
}

#[derive(Default)]
pub(crate) struct Watermark {
    high: AtomicU64,
    /// The readers that have parked since the last publish.
    newly_parked: AtomicUsize,
    parked: Mutex<Vec<Arc<dyn Wake>>>,
}

/// Who is still asleep after a publish.
#[must_use]
#[derive(PartialEq, Eq)]
pub(super) enum Sleepers {
    None,
    /// They are left to `wake_all` on another thread, so that the appender pays for one wake-up.
    Several,
}

impl Watermark {
    #[inline]
    pub(super) fn get(&self) -> u64 {
        self.high.load(SeqCst)
    }

    /// The first half of a publish, which callers serialize.
    #[inline]
    pub(super) fn advance(&self, high: u64) {
        self.high.store(high, SeqCst);
    }

    /// The second half: wakes the parked reader, if there is only one.
    #[inline]
    pub(super) fn wake_one(&self) -> Sleepers {
        if self.newly_parked.load(SeqCst) == 0 {
            return Sleepers::None;
        }
        let mut parked = self.parked.lock();
        self.newly_parked.store(0, SeqCst);
        if parked.len() > 1 {
            return Sleepers::Several;
        }
        let only = parked.pop();
        drop(parked);
        if let Some(reader) = only {
            reader.wake();
        }
        Sleepers::None
    }

    pub(super) fn sleepers(&self) -> usize {
        self.parked.lock().len()
    }

    /// Wakes every parked reader. `scratch` is empty, and is passed in so that neither list is
    /// allocated again.
    pub(super) fn wake_all(&self, scratch: &mut Vec<Arc<dyn Wake>>) {
        scratch.append(&mut self.parked.lock());
        for reader in scratch.drain(..) {
            reader.wake();
        }
    }

    /// Registers a reader for one wake-up, and returns whether it may sleep: false if record `next`
    /// is there.
    #[must_use]
    pub(super) fn park(&self, reader: &Arc<dyn Wake>, next: u64) -> bool {
        let mut parked = self.parked.lock();
        if !parked.iter().any(|other| Arc::ptr_eq(other, reader)) {
            parked.push(Arc::clone(reader));
        }
        self.newly_parked.fetch_add(1, SeqCst);
        drop(parked);
        self.get() < next
    }

    pub(super) fn forget(&self, reader: &Arc<dyn Wake>) {
        self.parked
            .lock()
            .retain(|other| !Arc::ptr_eq(other, reader));
    }
}
