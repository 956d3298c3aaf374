//! Hands the library's log lines to C. A line may be logged under a lock, so the callback gets a
//! thread of its own.

use std::ffi::{CString, c_char, c_void};
use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use crossbeam_channel::Sender;
use parking_lot::RwLock;
use tracing::{Level, Metadata};
use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::layer::SubscriberExt;

use super::boundary::{before_first_thread, c_string, free, give};
use super::callbacks;
use super::status::{Failure, REJOIN_ERR_STATE, rejoin_status};
use super::user_data::{UserData, rejoin_destructor};
use crate::threads;

/// How much a log line matters.
pub type rejoin_log_level = i32;
pub const REJOIN_LOG_ERROR: rejoin_log_level = 1;
pub const REJOIN_LOG_WARN: rejoin_log_level = 2;
pub const REJOIN_LOG_INFO: rejoin_log_level = 3;
pub const REJOIN_LOG_DEBUG: rejoin_log_level = 4;

const BACKLOG: usize = 1024;

/// Takes one line, which has no newline at its end and lasts until it returns. It runs on the
/// logger's own thread.
pub type rejoin_log_callback = Option<
    extern "C-unwind" fn(user_data: *mut c_void, level: rejoin_log_level, line: *const c_char),
>;

/// Receives the log lines of every host in the process.
pub struct rejoin_logger {
    /// Also tells this logger's outlet from the others.
    dropped: Arc<AtomicU64>,
    thread: Option<JoinHandle<()>>,
}

struct Outlet {
    level: rejoin_log_level,
    lines: Sender<(rejoin_log_level, CString)>,
    dropped: Arc<AtomicU64>,
}

static OUTLETS: RwLock<Vec<Outlet>> = RwLock::new(Vec::new());

fn level_of(metadata: &Metadata<'_>) -> rejoin_log_level {
    match *metadata.level() {
        Level::ERROR => REJOIN_LOG_ERROR,
        Level::WARN => REJOIN_LOG_WARN,
        Level::INFO => REJOIN_LOG_INFO,
        _ => REJOIN_LOG_DEBUG,
    }
}

/// The formatter writes each event in one piece.
struct Lines(rejoin_log_level);

impl MakeWriter<'_> for Lines {
    type Writer = Self;

    fn make_writer(&self) -> Self {
        Self(self.0)
    }

    fn make_writer_for(&self, metadata: &Metadata<'_>) -> Self {
        Self(level_of(metadata))
    }
}

impl Write for Lines {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let text = c_string(String::from_utf8_lossy(line).trim());
        for outlet in OUTLETS
            .read()
            .iter()
            .filter(|outlet| self.0 <= outlet.level)
        {
            if outlet.lines.try_send((self.0, text.clone())).is_err() {
                outlet.dropped.fetch_add(1, Relaxed);
            }
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn subscribe() -> bool {
    let format = tracing_subscriber::fmt::layer()
        .without_time()
        .with_level(false)
        .with_target(false);
    let wanted = dynamic_filter_fn(|metadata, _| {
        OUTLETS
            .read()
            .iter()
            .any(|outlet| level_of(metadata) <= outlet.level)
    });
    let subscriber = tracing_subscriber::registry()
        .with(format.with_writer(Lines(REJOIN_LOG_INFO)))
        .with(wanted);
    tracing::subscriber::set_global_default(subscriber).is_ok()
}

impl Drop for rejoin_logger {
    fn drop(&mut self) {
        OUTLETS
            .write()
            .retain(|outlet| !Arc::ptr_eq(&outlet.dropped, &self.dropped));
        if let Some(thread) = self.thread.take() {
            threads::join(thread);
        }
    }
}

/// Starts to deliver the lines of `level` and graver. They never hold prompts, payloads or tokens.
/// A callback that falls 1,024 lines behind loses lines, and is told how many.
/// Threads: any. Ownership: takes `user_data`; gives `out`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_logger_new(
    level: rejoin_log_level,
    callback: rejoin_log_callback,
    user_data: *mut c_void,
    destroy: rejoin_destructor,
    out: Option<&mut *mut rejoin_logger>,
) -> rejoin_status {
    static SUBSCRIBED: OnceLock<bool> = OnceLock::new();
    let data = UserData::new(user_data, destroy);
    give(out, || {
        check!(callback);
        if !(REJOIN_LOG_ERROR..=REJOIN_LOG_DEBUG).contains(&level) {
            return Err(Failure::invalid(format!("{level} is not a log level")));
        }
        before_first_thread()?;
        if !SUBSCRIBED.get_or_init(subscribe) {
            return Err(Failure::Plain(
                REJOIN_ERR_STATE,
                "Rust code in this process takes the log already",
            ));
        }
        let (lines, backlog) = crossbeam_channel::bounded::<(_, CString)>(BACKLOG);
        let dropped = Arc::<AtomicU64>::default();
        let missed = Arc::clone(&dropped);
        let deliver = move || {
            for (level, line) in backlog {
                callbacks::run(|| callback(data.get(), level, line.as_ptr()));
                if let count @ 1.. = missed.swap(0, Relaxed) {
                    let line = c_string(&format!("{count} log lines were lost"));
                    callbacks::run(|| callback(data.get(), REJOIN_LOG_WARN, line.as_ptr()));
                }
            }
        };
        let thread = threads::spawn("log", deliver)?;
        OUTLETS.write().push(Outlet {
            level,
            lines,
            dropped: Arc::clone(&dropped),
        });
        Ok(rejoin_logger {
            dropped,
            thread: Some(thread),
        })
    })
}

/// Waits until the lines logged so far are delivered and the user data is released; from the
/// callback, it does not wait.
/// Threads: exclusive. Ownership: takes `logger`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_logger_free(logger: Option<Box<rejoin_logger>>) {
    free(logger);
}
