//! Checks the kinds of record that hosts and agents bring.

use std::sync::OnceLock;

use parking_lot::Mutex;

use super::kind;
use crate::error::{Error, Result};
use crate::journal::Journal;

/// A checkpoint lists every kind.
const MOST_KINDS: usize = 256;

#[derive(Default)]
pub(super) struct Kinds {
    known: Mutex<Vec<Box<str>>>,
    /// The first of the known kinds, which can be looked up without a lock.
    first: [OnceLock<Box<str>>; 8],
}

impl Kinds {
    #[inline]
    pub(super) fn admit(&self, kind: &str, journal: &Journal) -> Result<()> {
        let mut first = self.first.iter().map_while(OnceLock::get);
        if first.any(|known| **known == *kind) {
            Ok(())
        } else {
            self.check(kind, journal)
        }
    }

    fn check(&self, kind: &str, journal: &Journal) -> Result<()> {
        let mut known = self.known.lock();
        if known.iter().any(|other| **other == *kind) {
            return Ok(());
        }
        kind::check_spelling(kind)?;
        if kind::is_reserved(kind) {
            return Err(Error::Invalid(format!("the kind `{kind}` is reserved")));
        }
        let is_full = journal.summary().kinds >= MOST_KINDS && journal.latest(kind).is_none();
        if is_full || known.len() >= MOST_KINDS {
            return Err(Error::Limit {
                name: "kinds per session",
                value: MOST_KINDS,
            });
        }
        if let Some(slot) = self.first.get(known.len()) {
            slot.get_or_init(|| kind.into());
        }
        known.push(kind.into());
        Ok(())
    }
}
