//! A journal's background thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::JoinHandle;

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;

use crate::error::Result;
use crate::threads;

/// A thread that is started at most once, and sleeps until it is nudged or stopped.
pub(super) struct Helper {
    nudge: Sender<()>,
    nudges: Nudges,
    thread: Mutex<Option<JoinHandle<()>>>,
}

#[derive(Clone)]
pub(super) struct Nudges {
    receiver: Receiver<()>,
    stopped: Arc<AtomicBool>,
}

impl Nudges {
    /// Returns false once the thread is to end.
    pub(super) fn wait(&self, deadline: Option<std::time::Instant>) -> bool {
        let connected = match deadline {
            Some(deadline) => !self
                .receiver
                .recv_deadline(deadline)
                .is_err_and(|error| error.is_disconnected()),
            None => self.receiver.recv().is_ok(),
        };
        connected && !self.stopped.load(SeqCst)
    }
}

impl Default for Helper {
    fn default() -> Self {
        let (nudge, receiver) = crossbeam_channel::bounded(1);
        Self {
            nudge,
            nudges: Nudges {
                receiver,
                stopped: Arc::default(),
            },
            thread: Mutex::default(),
        }
    }
}

impl Helper {
    pub(super) fn start(
        &self,
        role: &str,
        run: impl FnOnce(Nudges) + Send + 'static,
    ) -> Result<()> {
        let mut thread = self.thread.lock();
        if thread.is_none() && !self.nudges.stopped.load(SeqCst) {
            let nudges = self.nudges.clone();
            *thread = Some(threads::spawn(role, move || run(nudges))?);
        }
        Ok(())
    }

    pub(super) fn nudge(&self) {
        // A full channel holds a nudge already.
        let _ = self.nudge.try_send(());
    }

    pub(super) fn stop(&self) {
        self.nudges.stopped.store(true, SeqCst);
        self.nudge();
        let thread = self.thread.lock().take();
        thread.into_iter().for_each(threads::join);
    }
}
