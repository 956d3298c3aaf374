//! Starts and joins the library's own threads, and contains the panics of a host's code.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Once;
use std::thread::{self, JoinHandle};

use super::signals::with_signals_blocked;
use crate::error::{Error, Result};

thread_local! {
    static IS_OURS: Cell<bool> = const { Cell::new(false) };
}

/// Keeps panic messages, which may quote a prompt, off stderr for the threads that this library
/// starts.
///
/// Such a panic is logged with its place only. Panics on any other thread go to the hook that was
/// set before.
pub fn silence_panics() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let previous = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            if IS_OURS.get() {
                let place = panic.location().map(tracing::field::display);
                tracing::error!(thread = thread::current().name(), place, "panicked");
            } else {
                previous(panic);
            }
        }));
    });
}

pub(crate) fn spawn(role: &str, run: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    spawn_with(thread::Builder::new(), role, run)
}

fn spawn_with(
    builder: thread::Builder,
    role: &str,
    run: impl FnOnce() + Send + 'static,
) -> Result<JoinHandle<()>> {
    let marked = move || {
        IS_OURS.set(true);
        run();
    };
    let start = || builder.name(format!("rejoin-{role}")).spawn(marked);
    // A thread of ours has them blocked already.
    let started = if IS_OURS.get() {
        start()
    } else {
        with_signals_blocked(start)
    };
    started.map_err(|e| Error::io(format!("start a {role} thread"), e))
}

/// Calls `report` as the thread's very last act, with what `run` returned unless it panicked. So
/// whoever gets the report can join the thread without waiting for the host's thread-locals to be
/// destroyed. `report` must use none of those.
pub(crate) fn spawn_reporting<T: 'static>(
    builder: thread::Builder,
    role: &str,
    run: impl FnOnce() -> T + Send + 'static,
    report: impl FnOnce(Option<T>) + Send + 'static,
) -> Result<JoinHandle<()>> {
    struct LastAct(Cell<Option<Box<dyn FnOnce()>>>);

    impl Drop for LastAct {
        fn drop(&mut self) {
            if let Some(act) = self.0.take() {
                act();
            }
        }
    }

    // Thread-locals are destroyed in reverse order of first use, and this one is used first.
    thread_local!(static LAST_ACT: LastAct = const { LastAct(Cell::new(None)) });
    spawn_with(builder, role, move || {
        LAST_ACT.with(|last_act| {
            let outcome = contain(run);
            last_act.0.set(Some(Box::new(move || report(outcome))));
        });
    })
}

/// Waits for a thread, unless it is the calling one.
pub(crate) fn join(handle: JoinHandle<()>) {
    if handle.thread().id() != thread::current().id() {
        // The panic hook has already reported a panic.
        drop(handle.join());
    }
}

/// Runs code that may be the host's, and returns `None` if it panics.
pub(crate) fn contain<T>(run: impl FnOnce() -> T) -> Option<T> {
    let panic = match catch_unwind(AssertUnwindSafe(run)) {
        Ok(value) => return Some(value),
        Err(panic) => panic,
    };
    // What was thrown is the host's too, and may panic as it is dropped.
    if let Err(again) = catch_unwind(AssertUnwindSafe(|| drop(panic))) {
        std::mem::forget(again);
    }
    None
}
