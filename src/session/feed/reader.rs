//! The reading end of a feed.

use std::fmt;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, select};

use super::change::FeedEvent;
use super::publisher::{Publisher, Signal};
use crate::error::Result;
use crate::id::Owner;
use crate::threads::{self, alarm};

/// What happens to all of a host's sessions, in order, from [`Host::feed`](crate::Host::feed).
///
/// It begins with what is in progress: the `Loaded`, `TurnStarted` and `QuestionOpened` that
/// nothing has ended yet. No session ever waits for its reader. It keeps
/// [`feed_changes`](crate::Limits::feed_changes) unread changes, and after those gives
/// [`FeedEvent::Lagged`]. It holds no thread, and keeps neither the host nor a session open.
pub struct Feed {
    publisher: Arc<Publisher>,
    id: u64,
    signal: Arc<Signal>,
}

impl Feed {
    pub(crate) fn new(publisher: &Arc<Publisher>, capacity: usize, owner: Option<Owner>) -> Self {
        let (id, signal) = publisher.register(capacity, owner);
        Self {
            publisher: Arc::clone(publisher),
            id,
            signal,
        }
    }

    /// The next event, if there is one now.
    pub fn try_recv(&mut self) -> Option<FeedEvent> {
        self.publisher.next(self.id)
    }

    /// Waits for the next event.
    pub fn recv(&mut self) -> FeedEvent {
        self.recv_until(None).unwrap_or(FeedEvent::Closed)
    }

    /// Like [`recv`](Self::recv), but gives `None` once this time has passed.
    pub fn recv_timeout(&mut self, timeout: Duration) -> Option<FeedEvent> {
        self.recv_until(threads::after(timeout))
    }

    fn recv_until(&mut self, deadline: Option<Instant>) -> Option<FeedEvent> {
        loop {
            if let Some(event) = self.try_recv() {
                return Some(event);
            }
            select! {
                recv(self.ready()) -> _ => {}
                recv(alarm(deadline)) -> _ => return self.try_recv(),
            }
        }
    }

    /// For a `select!` of your own. It has a message when [`try_recv`](Self::try_recv) has an
    /// event, and gets another if that call leaves more.
    pub fn ready(&self) -> &Receiver<()> {
        &self.signal.ready
    }

    /// Wakes this now, and whenever an event comes after `try_recv` has found none.
    #[cfg(feature = "capi")]
    pub(crate) fn also_wake(&self, waker: Arc<dyn crate::journal::Wake>) {
        self.signal.waker.get_or_init(|| waker).wake();
    }

    /// For a `poll` loop. It is readable while `try_recv` has an event. Do not read it.
    pub fn descriptor(&self) -> Result<BorrowedFd<'_>> {
        let has_event = || self.publisher.has_event(self.id);
        self.signal.readiness.descriptor(has_event)
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.publisher.unregister(self.id);
    }
}

impl fmt::Debug for Feed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Feed").field(&self.id).finish()
    }
}
