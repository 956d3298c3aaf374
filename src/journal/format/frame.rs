//! A record's bytes. Numbers are little-endian, and a frame starts at a multiple of eight.
//!
//! ```text
//!  0         4         8        16       24      28     32         36         37      38      39     40
//! | checksum | length | offset | ts     | epoch | turn | meta len | kind len | taint | flags | 0xFF | kind payload meta 0…
//! ```
//!
//! The first eight bytes are stored last, at once. UTF-8 has no 0xFF, so text can never pass for a
//! frame, and a reader that lands anywhere finds the next one. That is why seeking needs no index.

use std::ops::Range;

use crate::id::{Offset, TurnId};
use crate::journal::backend::map::Map;
use crate::journal::record::{Entry, Nesting, Record, Taint};

pub(crate) const HEADER_LEN: usize = 40;
pub(crate) const BAD_FRAME: &str = "the record fails its checksum or is missing";
/// Positions and lengths are stored in 32 bits.
pub(crate) const LARGEST_RECORD: usize = 1 << 30;
const MARKER: u8 = 0xff;
pub(super) const TAINTS: [Taint; 4] = [Taint::System, Taint::User, Taint::Agent, Taint::External];
pub(super) const NESTINGS: [Nesting; 4] =
    [Nesting::Level, Nesting::Enter, Nesting::Leave, Nesting::End];
pub(super) const HEADLINE: u8 = 4;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Frame<'a> {
    pub(crate) record: Record<'a>,
    pub(crate) epoch: u32,
    /// Where the next frame starts.
    pub(crate) end: usize,
}

impl Frame<'_> {
    /// A seal has no kind. It says that the record with its offset is the first of the next
    /// segment.
    #[inline]
    pub(crate) fn is_seal(&self) -> bool {
        self.record.entry.kind.is_empty()
    }
}

#[inline]
pub(crate) fn size(entry: &Entry<'_>) -> usize {
    (HEADER_LEN + entry.text_len()).next_multiple_of(8)
}

#[inline]
pub(super) fn flags(entry: &Entry<'_>) -> u8 {
    entry.nesting as u8 | if entry.headline { HEADLINE } else { 0 }
}

#[inline]
fn checksum(rest: &[u8], at: usize, len: usize) -> u32 {
    crc_fast::crc32_iscsi(rest) ^ at as u32 ^ len as u32
}

/// Writes a frame over zeros, and returns its end.
///
/// # Safety
///
/// As for [`Map::fill`], of the bytes from `at` on.
#[inline]
#[allow(unsafe_code)]
pub(crate) unsafe fn write(map: &Map, at: usize, epoch: u32, record: &Record<'_>) -> usize {
    let entry = &record.entry;
    let (len, end) = (HEADER_LEN + entry.text_len(), at + size(entry));
    let flags = flags(entry);
    let write = |rest: &mut [u8]| {
        let (header, text) = rest.split_at_mut(HEADER_LEN - 8);
        header[..8].copy_from_slice(&record.offset.0.to_le_bytes());
        header[8..16].copy_from_slice(&record.ts.to_le_bytes());
        header[16..20].copy_from_slice(&epoch.to_le_bytes());
        header[20..24].copy_from_slice(&entry.turn.map_or(0, |turn| turn.0).to_le_bytes());
        header[24..28].copy_from_slice(&(entry.meta.len() as u32).to_le_bytes());
        header[28..].copy_from_slice(&[entry.kind.len() as u8, entry.taint as u8, flags, MARKER]);
        let (kind, text) = text.split_at_mut(entry.kind.len());
        let (payload, text) = text.split_at_mut(entry.payload.len());
        kind.copy_from_slice(entry.kind.as_bytes());
        payload.copy_from_slice(entry.payload.as_bytes());
        if !entry.meta.is_empty() {
            text[..entry.meta.len()].copy_from_slice(entry.meta.as_bytes());
        }
        checksum(rest, at, len)
    };
    // SAFETY: the caller vouches for the frame's bytes. `read` borrows them only once it has seen
    // the first word, which is stored last.
    unsafe {
        let sum = map.fill(at + 8..end, write);
        map.publish(at, u64::from(sum) | (len as u64) << 32);
    }
    // A later append would otherwise wait for these lines to come from memory.
    map.prefetch(end + 768);
    end
}

/// Returns the frame at `at`, if a whole one is there.
#[inline(always)]
pub(crate) fn read(map: &Map, at: usize) -> Option<Frame<'_>> {
    let word = map.word(at)?;
    let len = (word >> 32) as usize;
    let end = at.checked_add(len.checked_next_multiple_of(8)?)?;
    let rest = map.bytes(at + 8..end)?;
    let header = rest.first_chunk::<{ HEADER_LEN - 8 }>()?;
    let &[.., kind_len, taint, flags, MARKER] = header else {
        return None;
    };
    if checksum(rest, at, len) != word as u32 {
        return None;
    }
    let long = |at: usize| {
        header[at..]
            .first_chunk()
            .map(|bytes| u64::from_le_bytes(*bytes))
    };
    let short = |at: usize| {
        header[at..]
            .first_chunk()
            .map(|bytes| u32::from_le_bytes(*bytes))
    };
    let (kind, text) = map
        .text(at + HEADER_LEN..at + len)?
        .split_at_checked(kind_len.into())?;
    let (payload, meta) = text.split_at_checked(text.len().checked_sub(short(24)? as usize)?)?;
    let entry = Entry {
        kind,
        taint: *TAINTS.get(usize::from(taint))?,
        turn: Some(TurnId(short(20)?)).filter(|turn| turn.0 != 0),
        payload,
        meta,
        nesting: NESTINGS[usize::from(flags & 3)],
        headline: flags & HEADLINE != 0,
    };
    Some(Frame {
        record: Record {
            offset: Offset(long(0)?),
            ts: long(8)?,
            entry,
        },
        epoch: short(16)?,
        end,
    })
}

/// Returns the first whole frame whose header lies in `range`, with its start.
pub(crate) fn find(map: &Map, range: Range<usize>) -> Option<(usize, Frame<'_>)> {
    let markers = memchr::memchr_iter(MARKER, map.bytes(range.clone())?);
    let mut starts =
        markers.filter_map(|marker| Some(range.start + marker.checked_sub(HEADER_LEN - 1)?));
    starts.find_map(|at| Some((at, read(map, at)?)))
}

/// Whether the frame at `at` claims to be a seal. Unlike `read`, it costs nothing.
#[inline]
pub(crate) fn has_no_text(map: &Map, at: usize) -> bool {
    map.word(at)
        .is_some_and(|word| word >> 32 == HEADER_LEN as u64)
}

/// Whether anything but a seal, or nothing, claims to be at `at`.
#[inline]
pub(crate) fn has_text(map: &Map, at: usize) -> bool {
    map.word(at)
        .is_some_and(|word| word >> 32 > HEADER_LEN as u64)
}

/// Finds a frame in `range` at or shortly before the record `offset`: its start and its own offset.
/// If there is none but perhaps the first, the error is the start of the range.
pub(crate) fn bisect(map: &Map, range: Range<usize>, offset: u64) -> Result<(usize, u64), usize> {
    const SHORT_WALK: usize = 2048;
    let (mut best, mut low, mut high) = (Err(range.start), range.start, range.end);
    while high.saturating_sub(low) > SHORT_WALK {
        let middle = low + (high - low) / 2;
        match find(map, middle..range.end.min(high + HEADER_LEN)) {
            Some((at, frame)) if frame.record.offset.0 <= offset => {
                (best, low) = (Ok((at, frame.record.offset.0)), at)
            }
            _ => high = middle,
        }
    }
    best
}
