//! A switch that threads can wait for.

use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, TryRecvError};
use parking_lot::Mutex;

/// A one-way switch for `select!`. Its channel never carries a message; it disconnects, which wakes
/// every waiter.
#[derive(Debug)]
pub(crate) struct Latch {
    sender: Mutex<Option<Sender<()>>>,
    receiver: Receiver<()>,
}

impl Default for Latch {
    fn default() -> Self {
        let (sender, receiver) = crossbeam_channel::bounded(0);
        Self {
            sender: Mutex::new(Some(sender)),
            receiver,
        }
    }
}

impl Latch {
    pub(crate) fn set(&self) {
        self.sender.lock().take();
    }

    pub(crate) fn is_set(&self) -> bool {
        self.receiver.try_recv() == Err(TryRecvError::Disconnected)
    }

    pub(crate) fn channel(&self) -> &Receiver<()> {
        &self.receiver
    }

    pub(crate) fn wait(&self) {
        let _disconnected = self.receiver.recv();
    }

    /// Returns whether the latch is set.
    pub(crate) fn wait_for(&self, timeout: Duration) -> bool {
        self.receiver
            .recv_timeout(timeout)
            .is_err_and(|e| e.is_disconnected())
    }
}
