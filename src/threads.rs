//! The library's own threads, and the small tools by which they are bounded and woken.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Once};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use crossbeam_channel::{Receiver, Sender, TryRecvError};
use parking_lot::Mutex;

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

pub(crate) fn spawn_with(
    builder: thread::Builder,
    role: &str,
    run: impl FnOnce() + Send + 'static,
) -> Result<JoinHandle<()>> {
    let marked = move || {
        IS_OURS.set(true);
        run();
    };
    builder
        .name(format!("rejoin-{role}"))
        .spawn(marked)
        .map_err(|e| Error::io(format!("start a {role} thread"), e))
}

/// Waits for a thread, unless it is the calling one.
pub(crate) fn join(handle: JoinHandle<()>) {
    if handle.thread().id() != thread::current().id() {
        // The panic hook has already reported a panic.
        drop(handle.join());
    }
}

/// A channel for `select!` that fires at `instant`, if there is one.
pub(crate) fn alarm(instant: Option<Instant>) -> Receiver<Instant> {
    instant.map_or_else(crossbeam_channel::never, crossbeam_channel::at)
}

/// `None` stands for a time too far off to name.
pub(crate) fn after(duration: Duration) -> Option<Instant> {
    Instant::now().checked_add(duration)
}

#[inline]
pub(crate) fn unix_millis() -> u64 {
    let elapsed = SystemTime::now()
        .duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default();
    elapsed
        .as_secs()
        .saturating_mul(1000)
        .saturating_add(elapsed.subsec_millis().into())
}

/// A one-way switch for `select!`. Its channel never carries a message; it disconnects, which wakes
/// every waiter.
#[derive(Debug)]
pub(crate) struct Latch {
    sender: Mutex<Option<Sender<()>>>,
    receiver: Receiver<()>,
}

impl Default for Latch {
    fn default() -> Self {
        let (sender, receiver) = crossbeam_channel::bounded(0);
        Self {
            sender: Mutex::new(Some(sender)),
            receiver,
        }
    }
}

impl Latch {
    pub(crate) fn set(&self) {
        self.sender.lock().take();
    }

    pub(crate) fn is_set(&self) -> bool {
        self.receiver.try_recv() == Err(TryRecvError::Disconnected)
    }

    pub(crate) fn channel(&self) -> &Receiver<()> {
        &self.receiver
    }

    pub(crate) fn wait(&self) {
        let _disconnected = self.receiver.recv();
    }

    /// Returns whether the latch is set.
    pub(crate) fn wait_for(&self, timeout: Duration) -> bool {
        self.receiver
            .recv_timeout(timeout)
            .is_err_and(|e| e.is_disconnected())
    }
}

/// A named limit on how many of something exist at once.
#[derive(Debug, Clone)]
pub(crate) struct Quota {
    name: &'static str,
    most: usize,
    used: Arc<AtomicUsize>,
}

/// One unit of a [`Quota`], returned on drop.
#[derive(Debug)]
pub(crate) struct Permit(Arc<AtomicUsize>);

impl Quota {
    pub(crate) fn new(name: &'static str, most: usize) -> Self {
        Self {
            name,
            most,
            used: Arc::default(),
        }
    }

    pub(crate) fn take(&self) -> Result<Permit> {
        self.used
            .fetch_update(Ordering::SeqCst, Ordering::SeqCst, |used| {
                (used < self.most).then_some(used + 1)
            })
            .map(|_| Permit(Arc::clone(&self.used)))
            .map_err(|_| Error::Limit {
                name: self.name,
                value: self.most,
            })
    }

    pub(crate) fn used(&self) -> usize {
        self.used.load(Ordering::SeqCst)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::SeqCst);
    }
}
