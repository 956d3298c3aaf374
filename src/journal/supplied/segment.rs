//! Keeps a segment in memory and its file in step. The file lacks the zeros at the segment's end.

use std::io;
use std::ops::Range;
use std::sync::{Arc, Weak};

use crate::journal::backend::map::Map;
use crate::journal::format::frame;
use crate::journal::format::header::SEGMENT_START;

/// No writer makes a longer one, so a header that says more is damaged.
const LONGEST: usize = 1 << 31;

pub(super) struct Segment {
    /// The journal holds a map for as long as it has frames that are not stored.
    pub(super) map: Weak<Map>,
    /// The length of the file.
    stored: usize,
    /// An earlier writer may have left the file with a torn end, or with one that is not durable.
    is_inherited: bool,
    /// Where the records ended at the last look. Readers may borrow whatever is before it.
    settled: usize,
}

/// What a sync asks of the store.
pub(super) enum Change {
    Append(Range<usize>),
    Replace(Range<usize>),
}

impl Segment {
    /// A map of the length that the file's header gives. A bad header is the journal's to report.
    pub(super) fn map_of(file: &[u8]) -> io::Result<Arc<Map>> {
        let declared = file
            .get(..SEGMENT_START)
            .and_then(<[u8]>::last_chunk)
            .and_then(|len| usize::try_from(u64::from_le_bytes(*len)).ok())
            .filter(|len| *len <= LONGEST);
        Map::anonymous(file, declared.unwrap_or(0).max(file.len())).map(Arc::new)
    }

    /// Readers may go up to `checkpointed` even if there is damage before it.
    pub(super) fn new(map: &Arc<Map>, stored: usize, checkpointed: usize) -> Self {
        Self {
            map: Arc::downgrade(map),
            stored,
            is_inherited: true,
            settled: checkpointed.min(map.len()),
        }
    }

    pub(super) fn is_of(&self, map: &Map) -> bool {
        std::ptr::eq(self.map.as_ptr(), map)
    }

    pub(super) fn stored(&self) -> usize {
        self.stored
    }

    /// What makes the frames in `range` durable, if they are not.
    pub(super) fn change_for(&self, map: &Map, range: Range<usize>) -> Option<Change> {
        // Recovery syncs up to the last good frame, so this also cuts a torn end.
        if self.is_inherited && range.start != self.stored {
            return Some(Change::Replace(0..end_of_frames(map, range)));
        }
        let end = end_of_frames(map, self.stored..range.end);
        (end > self.stored).then_some(Change::Append(self.stored..end))
    }

    pub(super) fn note(&mut self, change: &Change) {
        let (Change::Append(range) | Change::Replace(range)) = change;
        self.stored = range.end;
        self.is_inherited = false;
    }

    /// Takes in what another writer has stored. `read` gives the file from a position on.
    #[allow(unsafe_code)]
    pub(super) fn catch_up(
        &mut self,
        map: &Map,
        read: impl FnOnce(usize) -> io::Result<Vec<u8>>,
    ) -> io::Result<()> {
        self.settle(map);
        let bytes = read(self.settled)?;
        let end = map.len().min(self.settled + bytes.len());
        // What was there may be a torn end that a recovery has cut since.
        // SAFETY: readers get records up to a checkpoint and the unbroken ones after it, which all
        // end by `settled`. Nothing else writes the map, since this process lacks the lock.
        unsafe { map.mirror(self.settled..end.max(self.stored), &bytes) };
        self.stored = end;
        Ok(())
    }

    /// A recovery removes frames that follow a break, and a seal that has no record after it. So
    /// those are left out.
    fn settle(&mut self, map: &Map) {
        let mut at = self.settled;
        while let Some(frame) = frame::read(map, at) {
            at = frame.end;
            if !frame.is_seal() {
                self.settled = at;
            }
        }
    }
}

/// Where the frames end that start in `range`. A sync may reach past them, to where an append is
/// being written.
fn end_of_frames(map: &Map, range: Range<usize>) -> usize {
    let mut at = range.start;
    while at < range.end
        && let Some(frame) = frame::read(map, at)
    {
        at = frame.end;
    }
    at
}
