//! Counts the callbacks that are running, and stops new ones when the process is about to exit.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use std::{mem, process, thread};

use parking_lot::{Condvar, Mutex};

use super::fork;

static IS_STOPPED: AtomicBool = AtomicBool::new(false);
static RUNNING: AtomicUsize = AtomicUsize::new(0);
static WAITING: Mutex<()> = Mutex::new(());
static ONE_RETURNED: Condvar = Condvar::new();

thread_local! {
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// Every call into the C program goes through here. `None` if it was not made.
pub(super) fn run<T>(callback: impl FnOnce() -> T) -> Option<T> {
    if fork::is_child() {
        return None;
    }
    // Counted before the flag is read, so `stop` either sees this call or prevents it.
    RUNNING.fetch_add(1, SeqCst);
    let mut result = None;
    if !IS_STOPPED.load(SeqCst) {
        let was_inside = IS_INSIDE.replace(true);
        let barrier = UnwindBarrier;
        result = Some(callback());
        mem::forget(barrier);
        IS_INSIDE.set(was_inside);
    }
    count_return();
    result
}

fn count_return() {
    RUNNING.fetch_sub(1, SeqCst);
    if IS_STOPPED.load(SeqCst) {
        let _waiting = WAITING.lock();
        ONE_RETURNED.notify_all();
    }
}

/// Dropped only if a callback unwinds, which is why callbacks are `extern "C-unwind"`. The drop
/// never returns, so the unwinding never reaches the library's own frames.
struct UnwindBarrier;

impl Drop for UnwindBarrier {
    fn drop(&mut self) {
        if !IS_STOPPED.load(SeqCst) {
            process::abort();
        }
        // An interpreter that is exiting ends the threads that re-enter it with `pthread_exit`.
        count_return();
        loop {
            thread::park();
        }
    }
}

/// Whether this thread is in a callback.
pub(super) fn is_inside() -> bool {
    IS_INSIDE.get()
}

/// Lets no further callback start, and returns whether the running ones ended within `timeout`.
pub(super) fn stop(timeout: Duration) -> bool {
    IS_STOPPED.store(true, SeqCst);
    let mut waiting = WAITING.lock();
    ONE_RETURNED.wait_while_for(&mut waiting, |()| RUNNING.load(SeqCst) > 0, timeout);
    RUNNING.load(SeqCst) == 0
}
