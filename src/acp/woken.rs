//! How a connection's pump is woken, and learns for which sessions.
//!
//! It is no channel, since that wakes a `select!` under a lock: a pump that takes the waker's core
//! would at once have to give it back.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, Thread};
use std::time::Instant;

use parking_lot::Mutex;

use crate::id::SessionId;
use crate::journal::Wake;

pub(super) struct Woken {
    pump: Thread,
    is_set: AtomicBool,
    /// An attach is in it at most twice: from before the pump last looked at it, and from after.
    sessions: Mutex<Vec<SessionId>>,
}

struct Waker(Arc<Woken>, SessionId);

impl Woken {
    /// The calling thread is the pump.
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self {
            pump: thread::current(),
            is_set: AtomicBool::new(false),
            sessions: Mutex::default(),
        })
    }

    pub(super) fn waker(self: &Arc<Self>, session: &SessionId) -> Arc<dyn Wake> {
        // Every waker holds the list, so with this much room an append never has it grow.
        self.sessions.lock().reserve(2 * Arc::strong_count(self));
        Arc::new(Waker(Arc::clone(self), session.clone()))
    }

    /// Forgets the wake-ups so far. The pump must look at everything after this.
    pub(super) fn clear(&self) {
        self.is_set.swap(false, SeqCst);
    }

    pub(super) fn move_to(&self, due: &mut HashSet<SessionId>) {
        due.extend(self.sessions.lock().drain(..));
    }

    pub(super) fn wait(&self, until: Option<Instant>) {
        while !self.is_set.load(SeqCst) {
            match until.map(|until| until.checked_duration_since(Instant::now())) {
                None => thread::park(),
                Some(Some(left)) => thread::park_timeout(left),
                Some(None) => return,
            }
        }
    }
}

impl Wake for Woken {
    fn wake(&self) {
        if !self.is_set.swap(true, SeqCst) {
            self.pump.unpark();
        }
    }
}

impl Wake for Waker {
    fn wake(&self) {
        self.0.sessions.lock().push(self.1.clone());
        self.0.wake();
    }
}
