//! An agent's view of its own session's records.

use std::fmt;

use crate::error::{Error, Result};
use crate::id::Offset;
use crate::journal::{Cursor, Journal, Record};

/// The records that a session had when [`Context::history`](crate::Context::history) was called.
/// It holds no copy of them.
pub struct History {
    cursor: Cursor,
    last: u64,
}

impl History {
    pub(super) fn new(journal: &Journal, from: Offset) -> Result<Self> {
        let last = journal.summary().appended;
        if last > journal.high() {
            // Strict durability holds some back until they are on disk.
            journal.sync()?;
        }
        if from.get() > last + 1 {
            return Err(Error::PastEnd {
                high_watermark: Offset(last),
            });
        }
        Ok(Self {
            cursor: journal.cursor(from.get().max(1))?,
            last,
        })
    }

    /// The next record, or `None` after the last. A damaged one is an error.
    pub fn next_record(&mut self) -> Result<Option<Record<'_>>> {
        if self.cursor.offset() > self.last || !self.cursor.has_next() {
            return Ok(None);
        }
        self.cursor.read().map(Some)
    }
}

impl fmt::Debug for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("History")
            .field("next", &self.cursor.offset())
            .field("last", &self.last)
            .finish()
    }
}
