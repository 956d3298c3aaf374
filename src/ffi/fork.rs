//! Notices a `fork`. The child has the parent's maps, locks and offsets, and none of its threads.

use std::io;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Only set in a child that has one thread so far, so it needs no ordering.
static IS_CHILD: AtomicBool = AtomicBool::new(false);

/// Comes before the library's first thread. A child that is forked earlier may use the library.
pub(super) fn watch() -> io::Result<()> {
    extern "C" fn mark_child() {
        IS_CHILD.store(true, Relaxed);
    }

    static ERROR: OnceLock<i32> = OnceLock::new();
    // SAFETY: The handler only stores to an atomic, which is safe between `fork` and `exec`.
    match *ERROR.get_or_init(|| unsafe { libc::pthread_atfork(None, None, Some(mark_child)) }) {
        0 => Ok(()),
        error => Err(io::Error::from_raw_os_error(error)),
    }
}

#[inline(always)]
pub(super) fn is_child() -> bool {
    IS_CHILD.load(Relaxed)
}
