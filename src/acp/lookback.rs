//! Reads the records before a point, for what a reader that began there has not seen.

use std::ops::Range;

use crate::error::Result;
use crate::journal::{Journal, Record};

/// How far before its first record an attach looks for what later ones refer to.
const SEARCHED: u64 = 65_536;

pub(super) fn scan(
    journal: &Journal,
    offsets: Range<u64>,
    mut visit: impl FnMut(&Record<'_>),
) -> Result<()> {
    if offsets.is_empty() {
        return Ok(());
    }
    let mut cursor = journal.cursor(offsets.start)?;
    while cursor.offset() < offsets.end && cursor.has_next() {
        visit(&cursor.read()?);
    }
    Ok(())
}

/// Damage there must not keep a reader from its own records, so it only ends the search.
pub(super) fn scan_before(journal: &Journal, from: u64, visit: impl FnMut(&Record<'_>)) {
    drop(scan(
        journal,
        from.saturating_sub(SEARCHED).max(1)..from,
        visit,
    ));
}

/// Folds ever longer stretches of the records before `end`, until one has settled the matter, which
/// `fold` says by returning true. A cursor only runs forwards, and this costs a small multiple of
/// the distance to that record.
#[cfg(feature = "acp-v2")]
pub(super) fn fold_back<T: Default>(
    journal: &Journal,
    end: u64,
    mut fold: impl FnMut(&mut T, &Record<'_>) -> bool,
) -> T {
    let (mut length, mut best) = (16_u64, T::default());
    loop {
        let start = end.saturating_sub(length).max(1);
        let (mut state, mut is_settled) = (T::default(), start == 1);
        let scanned = scan(journal, start..end, |record| {
            is_settled |= fold(&mut state, record);
        });
        // Damage before a reader's first record must not keep it from the rest.
        if scanned.is_err() {
            return best;
        }
        if is_settled {
            return state;
        }
        (length, best) = (length.saturating_mul(4), state);
    }
}
