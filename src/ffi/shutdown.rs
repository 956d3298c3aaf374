//! An orderly exit.

use super::boundary::{duration, status};
use super::status::{Failure, REJOIN_ERR_TIMEOUT, rejoin_status};
use super::{callbacks, open_hosts};
use crate::Error;

/// Prepares the process to exit, for a program whose callbacks must not outlast it, such as an
/// interpreter. It closes every host as rejoin_host_close does, lets no callback or destructor
/// start ever again, and then waits up to `timeout_ms` for those that are running, abandoned ones
/// included. After REJOIN_ERR_TIMEOUT one is still running; if pthread_exit then ends it, its
/// thread sleeps until the process is gone. Handles may still be freed, and no host can be opened.
/// It may be repeated.
/// Threads: any, but not from a callback. Ownership: user data that is still held is never
/// released.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_shutdown(timeout_ms: u64) -> rejoin_status {
    status(|| {
        if callbacks::is_inside() {
            return Err(Error::WouldDeadlock.into());
        }
        // First, because cancel hooks are callbacks, and they are what ends blocked work.
        let closed = open_hosts::close_all();
        let is_quiet = callbacks::stop(duration(timeout_ms));
        closed?;
        if is_quiet {
            Ok(())
        } else {
            Err(Failure::Plain(
                REJOIN_ERR_TIMEOUT,
                "a callback is still running",
            ))
        }
    })
}
