//! The way by which a part of the session reaches a task above it, without knowing that task.

use std::sync::{Arc, OnceLock};

use crossbeam_channel::{Receiver, Sender};

use crate::threads::Task;

/// Sends one kind of message. It never blocks. Once the session has unloaded, a message is dropped,
/// which fails whatever it carries.
pub(super) struct Post<M>(Arc<dyn Fn(M) + Send + Sync>);

impl<M> Post<M> {
    pub(super) fn send(&self, message: M) {
        (self.0)(message);
    }
}

impl<M> Clone for Post<M> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

/// A channel that wakes the task which reads it. It has no bound of its own, so that nobody waits
/// to cancel: each open turn sends a bounded number of messages.
pub(super) struct Inbox<M> {
    sender: Sender<M>,
    task: OnceLock<Task>,
}

impl<M: Send + 'static> Inbox<M> {
    pub(super) fn new() -> (Arc<Self>, Receiver<M>) {
        let (sender, receiver) = crossbeam_channel::unbounded();
        (
            Arc::new(Self {
                sender,
                task: OnceLock::new(),
            }),
            receiver,
        )
    }

    pub(super) fn read_by(&self, task: Task) {
        self.task.get_or_init(|| task);
    }

    pub(super) fn send(&self, message: M) {
        if self.sender.send(message).is_ok() {
            self.wake();
        }
    }

    /// Makes the task look at its timers again.
    pub(super) fn wake(&self) {
        if let Some(task) = self.task.get() {
            task.wake();
        }
    }

    pub(super) fn post<N: 'static>(self: &Arc<Self>, wrap: fn(N) -> M) -> Post<N> {
        let inbox = Arc::clone(self);
        Post(Arc::new(move |message| inbox.send(wrap(message))))
    }
}
