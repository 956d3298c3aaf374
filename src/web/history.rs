//! A bounded stretch of a session's history, for a client that opens at the tail and pages upward.

use crate::acp::{Frames, Merger};
use crate::error::Result;
use crate::id::SessionId;
use crate::journal::Journal;
use crate::session::kind;

const MOST_RECORDS: u64 = 1000;
/// A page has at least one record, however large.
const MOST_BYTES: usize = 1 << 20;

/// The result's JSON text: the frames of the records before `before`, and the first one's offset.
pub(super) fn page(journal: &Journal, id: &SessionId, before: Option<u64>) -> Result<String> {
    let end = before.unwrap_or(u64::MAX).clamp(1, journal.high() + 1);
    let from = start(journal, end)?;
    let (frames, mut merger, mut lines) = (Frames::new(id), Merger::default(), Vec::new());
    let mut cursor = journal.cursor(from)?;
    while cursor.offset() < end && cursor.has_next() {
        let record = cursor.read()?;
        if record.kind() == kind::SESSION_UPDATE {
            merger.write(&frames, &mut lines, &record);
        } else {
            merger.flush(&frames, &mut lines);
            frames.write(&mut lines, &record);
        }
    }
    merger.flush(&frames, &mut lines);
    let list = String::from_utf8_lossy(&lines)
        .trim_end()
        .replace('\n', ",");
    Ok(format!(r#"{{"from":{from},"frames":[{list}]}}"#))
}

/// At a turn's start, if one is in the earlier half of what fits.
fn start(journal: &Journal, end: u64) -> Result<u64> {
    let mut cursor = journal.cursor(end.saturating_sub(MOST_RECORDS).max(1))?;
    let mut records = Vec::new();
    while cursor.offset() < end && cursor.has_next() {
        let record = cursor.read()?;
        let bytes = record.payload().len() + record.meta().map_or(0, str::len);
        records.push((
            record.offset().get(),
            bytes,
            record.kind() == kind::TURN_STARTED,
        ));
    }
    let (mut from, mut room) = (end, MOST_BYTES);
    for &(offset, bytes, _) in records.iter().rev() {
        if bytes > room && from < end {
            break;
        }
        (from, room) = (offset, room.saturating_sub(bytes));
    }
    let earlier_half = from..=from + (end - from) / 2;
    let turn = records
        .iter()
        .find(|(offset, _, begins)| *begins && earlier_half.contains(offset));
    Ok(turn
        .filter(|_| from > 1)
        .map_or(from, |(offset, ..)| *offset))
}
