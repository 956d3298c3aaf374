//! Reads records in order. History and the live tail are this one path.

use std::sync::Arc;

use super::backend::map::Map;
use super::contents::Contents;
use super::format::frame::{self, BAD_FRAME, bisect};
use super::format::header::SEGMENT_START;
use super::record::Record;
use crate::error::Result;

/// How far ahead of a reader that is behind the disk is read.
const FETCH_BYTES: usize = 512 << 10;
/// And how far the memory.
const PREFETCH_BYTES: usize = 2048;
/// A reader with fewer records before it is live, and what it reads is in the cache.
const BEHIND: u64 = 64;

pub(crate) struct Cursor {
    contents: Arc<Contents>,
    segment: usize,
    map: Arc<Map>,
    place: Place,
    /// The watermark as last seen, so that a reader that is behind does not touch the appender's
    /// cache line.
    high: u64,
}

#[derive(Clone, Copy)]
struct Place {
    at: usize,
    offset: u64,
    /// Where to think of reading ahead again.
    fetch_at: usize,
}

/// The records that can be read without leaving a cursor's segment. It ends early at anything but a
/// good record.
pub(crate) struct Run<'a> {
    map: &'a Map,
    place: &'a mut Place,
    last: u64,
}

impl<'a> Iterator for Run<'a> {
    type Item = Record<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Record<'a>> {
        if self.place.offset > self.last {
            return None;
        }
        if self.last - self.place.offset >= BEHIND {
            self.map.prefetch(self.place.at + PREFETCH_BYTES);
            if self.place.at >= self.place.fetch_at {
                self.map.fetch(self.place.at..self.place.at + FETCH_BYTES);
                self.place.fetch_at = self.place.at + FETCH_BYTES / 2;
            }
        }
        let frame = frame::read(self.map, self.place.at)?;
        if frame.is_seal() || frame.record.offset.0 != self.place.offset {
            return None;
        }
        self.place.at = frame.end;
        self.place.offset += 1;
        Some(frame.record)
    }
}

impl Cursor {
    /// A cursor whose first record is `offset`, which is at most one past the watermark.
    pub(super) fn seek(contents: &Arc<Contents>, offset: u64) -> Result<Self> {
        let (segment, extent, high) = contents.with_state(|state| {
            let segment = state
                .segments
                .partition_point(|extent| extent.first <= offset)
                .saturating_sub(1);
            (segment, state.segments[segment], state.high)
        });
        let map = contents.segment(segment, extent.first)?;
        let (at, near) = if offset > high {
            (extent.end, offset)
        } else {
            bisect(&map, SEGMENT_START..extent.end, offset).unwrap_or_else(|at| (at, extent.first))
        };
        let place = Place {
            at,
            offset: near,
            fetch_at: 0,
        };
        let mut cursor = Self {
            contents: Arc::clone(contents),
            segment,
            map,
            place,
            high: 0,
        };
        for _skipped in (Run {
            map: &cursor.map,
            place: &mut cursor.place,
            last: offset - 1,
        }) {}
        if cursor.place.offset != offset {
            return Err(contents.files.damaged(cursor.place.offset, BAD_FRAME));
        }
        Ok(cursor)
    }

    /// Lets it read up to `appended`, though strict durability still holds that back from others.
    pub(super) fn reach(&mut self, appended: u64) {
        self.high = appended;
    }

    /// The offset of the next record.
    #[inline]
    pub(crate) fn offset(&self) -> u64 {
        self.place.offset
    }

    #[inline]
    pub(crate) fn has_next(&mut self) -> bool {
        if self.place.offset > self.high {
            self.high = self.contents.watermark.get();
        }
        self.place.offset <= self.high
    }

    /// Reads the record that `has_next` promised.
    #[inline(always)]
    pub(crate) fn read(&mut self) -> Result<Record<'_>> {
        if frame::has_no_text(&self.map, self.place.at) {
            self.cross_seal()?;
        }
        let offset = self.place.offset;
        let record = Run {
            map: &self.map,
            place: &mut self.place,
            last: self.high,
        }
        .next();
        record.ok_or_else(|| self.contents.files.damaged(offset, BAD_FRAME))
    }

    #[inline]
    pub(crate) fn run(&mut self, last: u64) -> Run<'_> {
        self.has_next();
        Run {
            map: &self.map,
            place: &mut self.place,
            last: last.min(self.high),
        }
    }

    /// The time of the record that `has_next` promised, unless that is in the next segment.
    pub(crate) fn peek_ts(&self) -> Option<u64> {
        let frame = frame::read(&self.map, self.place.at)?;
        (!frame.is_seal()).then_some(frame.record.ts)
    }

    #[cold]
    fn cross_seal(&mut self) -> Result<()> {
        if frame::read(&self.map, self.place.at)
            .is_some_and(|seal| seal.record.offset.0 == self.place.offset)
        {
            self.map = self.contents.segment(self.segment + 1, self.place.offset)?;
            self.segment += 1;
            self.place.at = SEGMENT_START;
            self.place.fetch_at = 0;
        }
        Ok(())
    }
}
