//! Hands one result from a background thread to a caller who waits, or who polls a descriptor.

use std::ffi::c_int;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::status::{Failure, Result};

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
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            state: Mutex::new(State::Waiting),
            arrived: Condvar::new(),
            readiness: Readiness::new().map_err(|error| Failure::io("make a descriptor", error))?,
        })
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

/// A descriptor that is readable while this is set. It owns both ends, so it raises no SIGPIPE.
pub(super) struct Readiness {
    readable: UnixStream,
    writable: UnixStream,
}

impl Readiness {
    fn new() -> io::Result<Self> {
        let (readable, writable) = UnixStream::pair()?;
        readable.set_nonblocking(true)?;
        writable.set_nonblocking(true)?;
        Ok(Self { readable, writable })
    }

    pub(super) fn descriptor(&self) -> c_int {
        self.readable.as_raw_fd()
    }

    pub(super) fn set(&self) {
        // If the socket is full, it is readable already.
        drop((&self.writable).write(&[0]));
    }

    pub(super) fn clear(&self) {
        while (&self.readable).read(&mut [0; 64]).is_ok_and(|n| n == 64) {}
    }
}
