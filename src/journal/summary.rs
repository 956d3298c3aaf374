//! What the rest of the crate may know of a journal without reading it.

use super::format::checkpoint::Checkpoint;

/// It covers all that was appended, also what strict durability still holds back from readers.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Summary {
    /// The offset of the last record.
    pub(crate) appended: u64,
    /// Its time, in Unix milliseconds.
    pub(crate) ts: u64,
    /// The highest turn id, or 0.
    pub(crate) last_turn: u32,
    /// The offset of the latest record that gives the session its title.
    pub(crate) headline: Option<u64>,
    /// How many kinds of record there are.
    pub(crate) kinds: usize,
    /// The size of the records as they were appended, with their headers.
    pub(crate) bytes: u64,
}

impl Summary {
    pub(super) fn of(state: &Checkpoint) -> Self {
        Self {
            appended: state.high,
            ts: state.ts,
            last_turn: state.last_turn,
            headline: Some(state.headline).filter(|offset| *offset != 0),
            kinds: state.latest.len(),
            bytes: (state.segments.iter().map(|extent| extent.end as u64)).sum(),
        }
    }
}
