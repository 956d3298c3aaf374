//! Keeps the writes to one key a second apart, for a store that allows no more.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// A little more than the store asks for, since it counts from a write's arrival.
const GAP: Duration = Duration::from_millis(1050);
/// With this many keys, those whose time has passed are forgotten.
const TIDY_AT: usize = 1024;

pub(super) struct Pacing {
    is_on: AtomicBool,
    /// When each key may next be written.
    free_at: Mutex<HashMap<String, Instant>>,
}

impl Pacing {
    /// Another store than R2 is paced once it has said that it needs that.
    pub(super) fn for_host(host: &str) -> Self {
        Self {
            is_on: AtomicBool::new(host.ends_with(".r2.cloudflarestorage.com")),
            free_at: Mutex::default(),
        }
    }

    pub(super) fn is_on(&self) -> bool {
        self.is_on.load(SeqCst)
    }

    pub(super) fn turn_on(&self) {
        self.is_on.store(true, SeqCst);
    }

    /// Books a write, and returns how long it must wait.
    pub(super) fn book(&self, key: &str, now: Instant) -> Duration {
        self.postpone(key, now, |free_at| free_at + GAP) - now
    }

    pub(super) fn note_written(&self, key: &str, now: Instant) {
        self.postpone(key, now, |free_at| free_at.max(now + GAP));
    }

    /// Returns when the key was free before.
    fn postpone(&self, key: &str, now: Instant, to: impl Fn(Instant) -> Instant) -> Instant {
        if !self.is_on() {
            return now;
        }
        let mut keys = self.free_at.lock();
        if keys.len() >= TIDY_AT {
            keys.retain(|_, free_at| *free_at > now);
        }
        let free_at = keys.entry(key.to_owned()).or_insert(now);
        let before = now.max(*free_at);
        *free_at = to(before);
        before
    }
}
