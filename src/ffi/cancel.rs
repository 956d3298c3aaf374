//! Why a turn was cancelled, and the hooks that a cancel runs.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::Arc;

use parking_lot::ReentrantMutex;

use super::boundary::{free, give, status, value};
use super::pending::rejoin_pending;
use super::status::rejoin_status;
use super::user_data::{UserData, rejoin_destructor, without_waiting};
use super::work::rejoin_work;
use crate::{CancelGuard, CancelReason};

/// Why a turn was cancelled. Later releases may add reasons.
pub type rejoin_cancel_reason = i32;
/// It was not.
pub const REJOIN_CANCEL_REASON_NONE: rejoin_cancel_reason = 0;
/// A caller or a client asked.
pub const REJOIN_CANCEL_REASON_REQUESTED: rejoin_cancel_reason = 1;
/// Its deadline passed.
pub const REJOIN_CANCEL_REASON_DEADLINE: rejoin_cancel_reason = 2;
/// Its rejoin_pending was freed.
pub const REJOIN_CANCEL_REASON_DROPPED: rejoin_cancel_reason = 3;
/// Its host or session closed.
pub const REJOIN_CANCEL_REASON_SHUTDOWN: rejoin_cancel_reason = 4;

/// Unblocks what the library cannot, such as a read from a socket. The turn's answer waits for it.
pub type rejoin_cancel_callback = Option<extern "C-unwind" fn(user_data: *mut c_void)>;

/// A cancel hook that can be removed.
pub struct rejoin_cancel_guard {
    /// Locked while the hook runs. It is reentrant because the hook may free its own guard.
    is_wanted: Arc<ReentrantMutex<Cell<bool>>>,
    _guard: CancelGuard,
}

impl Drop for rejoin_cancel_guard {
    fn drop(&mut self) {
        self.is_wanted.lock().set(false);
    }
}

fn number_of(reason: Option<CancelReason>) -> rejoin_cancel_reason {
    match reason {
        None => REJOIN_CANCEL_REASON_NONE,
        Some(CancelReason::Requested) => REJOIN_CANCEL_REASON_REQUESTED,
        Some(CancelReason::Deadline) => REJOIN_CANCEL_REASON_DEADLINE,
        Some(CancelReason::Dropped) => REJOIN_CANCEL_REASON_DROPPED,
        Some(CancelReason::Shutdown) => REJOIN_CANCEL_REASON_SHUTDOWN,
    }
}

/// Why the turn was cancelled.
/// Threads: any. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_pending_cancel_reason(
    pending: Option<&rejoin_pending>,
) -> rejoin_cancel_reason {
    value(|| {
        check!(pending);
        Ok(number_of(pending.turn.cancel_reason()))
    })
}

/// Why the turn was cancelled.
/// Threads: any. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_work_cancel_reason(work: Option<&rejoin_work>) -> rejoin_cancel_reason {
    value(|| {
        check!(work);
        Ok(number_of(work.work.cancel_reason()))
    })
}

/// Runs `callback` on another thread if the turn is cancelled, or on this one now if it is
/// cancelled already. It may run after the work has returned, so it must not use the work's stack.
/// Threads: any. Ownership: takes `user_data`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_work_on_cancel(
    work: Option<&rejoin_work>,
    callback: rejoin_cancel_callback,
    user_data: *mut c_void,
    destroy: rejoin_destructor,
) -> rejoin_status {
    let data = UserData::new(user_data, destroy);
    status(|| {
        check!(work, callback);
        let held = (data, work.data.upgrade());
        work.work.on_cancel(move || {
            without_waiting(|| callback(held.0.get()));
            drop(held);
        });
        Ok(())
    })
}

/// Like rejoin_work_on_cancel, until the guard is freed. Use it for each socket that a turn opens.
/// Threads: any. Ownership: borrows `user_data` until the guard is freed, so it may be on the
/// stack; gives `out`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_work_on_cancel_scoped(
    work: Option<&rejoin_work>,
    callback: rejoin_cancel_callback,
    user_data: *mut c_void,
    out: Option<&mut *mut rejoin_cancel_guard>,
) -> rejoin_status {
    give(out, || {
        check!(work, callback);
        let is_wanted = Arc::new(ReentrantMutex::new(Cell::new(true)));
        let shared = Arc::clone(&is_wanted);
        let held = (UserData::new(user_data, None), work.data.upgrade());
        let guard = work.work.on_cancel_scoped(move || {
            let is_wanted = shared.lock();
            if is_wanted.get() {
                without_waiting(|| callback(held.0.get()));
            }
            drop(is_wanted);
            drop(held);
        });
        Ok(rejoin_cancel_guard {
            is_wanted,
            _guard: guard,
        })
    })
}

/// Removes the hook, and waits for it if it is running. After this you may close what it uses.
/// Threads: exclusive. Ownership: takes `guard`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_cancel_guard_free(guard: Option<Box<rejoin_cancel_guard>>) {
    free(guard);
}
