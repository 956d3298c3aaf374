//! Hands one result from a background thread to a caller who waits, or who polls a descriptor.

use std::ffi::c_int;
use std::os::fd::AsRawFd;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::status::{Failure, Result};
use crate::threads::Readiness;

pub(super) struct Handoff<T> {
    state: Mutex<State<T>>,
    arrived: Condvar,
    /// Set while a result waits to be taken.
    pub(super) readiness: Readiness,
}

enum State<T> {
    Waiting,
    Arrived(Result<T>),
    Taken,
}

impl<T> Handoff<T> {
    pub(super) fn new() -> Self {
        Self {
            state: Mutex::new(State::Waiting),
            arrived: Condvar::new(),
            readiness: Readiness::default(),
        }
    }

    pub(super) fn descriptor(&self) -> Result<c_int> {
        let state = self.state.lock();
        let has_arrived = || matches!(*state, State::Arrived(_));
        Ok(self.readiness.descriptor(has_arrived)?.as_raw_fd())
    }

    /// Only the first result counts.
    pub(super) fn put(&self, result: Result<T>) {
        let mut state = self.state.lock();
        if matches!(*state, State::Waiting) {
            *state = State::Arrived(result);
            self.readiness.set();
            self.arrived.notify_all();
        }
    }

    /// A value is given once. A failure is repeated.
    pub(super) fn take(&self, timeout: Duration) -> Result<T> {
        let mut state = self.state.lock();
        self.arrived
            .wait_while_for(&mut state, |state| matches!(state, State::Waiting), timeout);
        match std::mem::replace(&mut *state, State::Taken) {
            State::Arrived(Ok(value)) => {
                self.readiness.clear();
                Ok(value)
            }
            State::Arrived(Err(failure)) => {
                *state = State::Arrived(Err(failure.clone()));
                Err(failure)
            }
            unchanged => {
                *state = unchanged;
                Err(Failure::timeout())
            }
        }
    }
}
