//! Keeps a writer's mark in memory and its file in step.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::connection::Lock;
use crate::journal::backend::map::Map;

/// The mark may lag, so a busy session stores it only this often.
const INTERVAL: Duration = Duration::from_millis(500);

pub(super) struct Mark {
    pub(super) map: Arc<Map>,
    stored: Vec<u8>,
    /// `None` until this writer has stored it.
    stored_at: Option<Instant>,
}

impl Mark {
    /// `stored` is what the file holds.
    pub(super) fn new(map: Arc<Map>, stored: Vec<u8>) -> Self {
        Self {
            map,
            stored,
            stored_at: None,
        }
    }

    pub(super) fn is_due(&self) -> bool {
        self.stored_at.is_none_or(|at| at.elapsed() >= INTERVAL)
    }

    /// Replaces the file, unless it is up to date.
    pub(super) fn store(&mut self, lock: &Lock, file: &str) -> io::Result<()> {
        // The bytes may not be borrowed, since a commit may be setting one of the slots.
        let bytes: Vec<u8> = (0..self.map.len())
            .step_by(8)
            .filter_map(|at| self.map.word(at))
            .flat_map(u64::to_le_bytes)
            .collect();
        if bytes != self.stored {
            lock.replace(file, &bytes)?;
            self.stored = bytes;
            self.stored_at = Some(Instant::now());
        }
        Ok(())
    }
}
