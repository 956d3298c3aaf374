//! A session that is loaded as a copy of what another host writes, until it is asked to write.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crossbeam_channel::Receiver;
use parking_lot::Mutex;

use super::records::log::Log;
use crate::error::Result;

pub(super) struct Takeover {
    /// It stays true after the journal has begun to write, until the old turns are closed.
    is_pending: AtomicBool,
    recovering: Mutex<()>,
}

impl Takeover {
    pub(super) fn of(log: &Arc<Log>) -> Self {
        Self {
            is_pending: AtomicBool::new(log.journal.is_copy()),
            recovering: Mutex::new(()),
        }
    }

    pub(super) fn is_pending(&self) -> bool {
        self.is_pending.load(SeqCst)
    }

    /// Makes the journal the writer, and has one of the callers `recover` what its last one left.
    pub(super) fn run(
        &self,
        log: &Log,
        cancelled: &Receiver<()>,
        recover: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        if let Some(link) = log.journal.link() {
            link.take(cancelled)?;
        }
        let _alone = self.recovering.lock();
        if self.is_pending() {
            recover()?;
            self.is_pending.store(false, SeqCst);
        }
        Ok(())
    }
}
