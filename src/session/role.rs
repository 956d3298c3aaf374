//! What the calling thread is to a session, so that a call which would wait for itself can fail.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::id::TurnId;

thread_local!(static ROLE: Cell<Option<(SessionKey, Role)>> = const { Cell::new(None) });

/// Names one loading of a session, in the whole process.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct SessionKey(u64);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// The event loop or the recorder.
    Task,
    Agent,
    /// The turn's work, or its cancel hooks.
    Turn(TurnId),
}

impl SessionKey {
    pub(super) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }

    /// Gives the calling thread this role for the rest of its life.
    pub(super) fn assume(self, role: Role) {
        ROLE.set(Some((self, role)));
    }

    /// Runs one of the session's tasks on a shared thread.
    pub(super) fn as_task<T>(self, step: impl FnOnce() -> T) -> T {
        self.assume(Role::Task);
        let stepped = step();
        ROLE.set(None);
        stepped
    }

    /// The calling thread's role in this session, if it has one.
    pub(super) fn role(self) -> Option<Role> {
        ROLE.get()
            .filter(|(key, _)| *key == self)
            .map(|(_, role)| role)
    }
}
