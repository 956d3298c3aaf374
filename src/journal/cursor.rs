//! Reads records in order. History and the live tail are this one path.

use std::sync::Arc;

use super::backend::map::Map;
use super::contents::Contents;
use super::format::block::{Block, BlockHeader};
use super::format::frame::{self, BAD_FRAME, bisect};
use super::format::header::{PREAMBLE_LEN, SEGMENT_START};
use super::format::pack::Pack;
use super::record::Record;
use crate::error::{Error, Result};

/// How far ahead of a reader that is behind the disk is read.
const FETCH_BYTES: usize = 512 << 10;
/// And how far the memory.
const PREFETCH_BYTES: usize = 2048;
/// A reader with fewer records before it is live, and what it reads is in the cache.
const BEHIND: u64 = 64;

pub(crate) struct Cursor {
    contents: Arc<Contents>,
    segment: usize,
    /// The segment's, or with a block its pack's. It outlasts the file's name.
    map: Arc<Map>,
    block: Option<Box<Block>>,
    place: Place,
    /// The watermark as last seen, so that a reader that is behind does not touch the appender's
    /// cache line.
    high: u64,
}

#[derive(Clone, Copy)]
struct Place {
    /// Where the next frame starts, or the next block.
    at: usize,
    offset: u64,
    /// Where to think of reading ahead again.
    fetch_at: usize,
}

/// The records that can be read without leaving a cursor's segment or block. It ends early at anything but a
/// good record.
pub(crate) struct Run<'a> {
    map: &'a Map,
    block: Option<&'a Block>,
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
        if let Some(block) = self.block {
            let record = block.get(self.place.offset)?;
            self.place.offset += 1;
            return Some(record);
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
        loop {
            let (packs, pack) =
                contents.with_state(|state| (Arc::clone(&state.packs), state.pack_of(offset)));
            let found = match pack {
                Some(pack) => Self::in_pack(contents, &pack, offset),
                None => Self::in_segment(contents, offset),
            };
            match found {
                Err(Error::Damaged { .. }) if contents.has_other_packs(&packs)? => {}
                found => return found,
            }
        }
    }

    fn new(
        contents: &Arc<Contents>,
        segment: usize,
        map: Arc<Map>,
        at: usize,
        offset: u64,
    ) -> Self {
        Self {
            contents: Arc::clone(contents),
            segment,
            map,
            block: None,
            place: Place {
                at,
                offset,
                fetch_at: 0,
            },
            high: 0,
        }
    }

    fn in_pack(contents: &Arc<Contents>, pack: &Pack, offset: u64) -> Result<Self> {
        let mut cursor = Self::new(
            contents,
            0,
            contents.files.pack(pack)?,
            PREAMBLE_LEN,
            offset,
        );
        match cursor.enter_block() {
            true => Ok(cursor),
            false => Err(contents.files.damaged(offset, BAD_FRAME)),
        }
    }

    /// Moves to the next record's block, if the rest of the pack has that whole.
    fn enter_block(&mut self) -> bool {
        let bytes = self.map.bytes(0..self.map.len()).unwrap_or_default();
        let offset = self.place.offset;
        let header = BlockHeader::all(bytes, self.place.at).find(|header| header.last >= offset);
        if let Some(header) = header.filter(|header| header.first <= offset)
            && let Some(block) = Block::read(bytes, &header)
        {
            (self.block, self.place.at) = (Some(Box::new(block)), header.span.end);
            return true;
        }
        false
    }

    fn in_segment(contents: &Arc<Contents>, offset: u64) -> Result<Self> {
        let tail = contents.tail.lock();
        let segment = tail.end.state.segment_of(offset);
        let extent = tail.end.state.segments[segment];
        if offset > tail.end.state.high {
            let map = Arc::clone(&tail.end.map);
            return Ok(Self::new(contents, segment, map, extent.end, offset));
        }
        drop(tail);
        let map = contents.segment(segment, extent.first)?;
        let (at, near) =
            bisect(&map, SEGMENT_START..extent.end, offset).unwrap_or_else(|at| (at, extent.first));
        let mut cursor = Self::new(contents, segment, map, at, near);
        for _skipped in cursor.run_to(offset - 1) {}
        if cursor.place.offset != offset {
            return Err(contents.files.damaged(cursor.place.offset, BAD_FRAME));
        }
        Ok(cursor)
    }

    /// Lets it read up to `appended`, though strict durability still holds that back from others.
    pub(crate) fn reach(&mut self, appended: u64) {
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
        if self.is_at_edge() {
            self.move_on()?;
        }
        let offset = self.place.offset;
        let record = Run {
            map: &self.map,
            block: self.block.as_deref(),
            place: &mut self.place,
            last: self.high,
        }
        .next();
        record.ok_or_else(|| self.contents.files.damaged(offset, BAD_FRAME))
    }

    #[inline]
    pub(crate) fn run(&mut self, last: u64) -> Run<'_> {
        self.has_next();
        self.run_to(last.min(self.high))
    }

    #[inline]
    fn run_to(&mut self, last: u64) -> Run<'_> {
        Run {
            map: &self.map,
            block: self.block.as_deref(),
            place: &mut self.place,
            last,
        }
    }

    /// The time of the record that `has_next` promised, unless that is in the next segment or block.
    pub(crate) fn peek_ts(&self) -> Option<u64> {
        if let Some(block) = &self.block {
            return Some(block.get(self.place.offset)?.ts);
        }
        let frame = frame::read(&self.map, self.place.at)?;
        (!frame.is_seal()).then_some(frame.record.ts)
    }

    #[inline(always)]
    fn is_at_edge(&self) -> bool {
        match &self.block {
            Some(block) => self.place.offset > block.last(),
            None => !frame::has_text(&self.map, self.place.at),
        }
    }

    /// Goes to the next block or segment, or to wherever its records are by now.
    #[cold]
    fn move_on(&mut self) -> Result<()> {
        let has_moved = match self.block {
            Some(_) => self.enter_block(),
            None => self.cross_seal(),
        };
        if !has_moved || self.is_at_edge() {
            let (high, offset) = (self.high, self.place.offset);
            *self = Self::seek(&self.contents, offset)?;
            self.high = high;
        }
        Ok(())
    }

    fn cross_seal(&mut self) -> bool {
        if frame::read(&self.map, self.place.at)
            .is_some_and(|seal| seal.record.offset.0 == self.place.offset)
            && let Ok(map) = self.contents.segment(self.segment + 1, self.place.offset)
        {
            self.map = map;
            self.segment += 1;
            self.place.at = SEGMENT_START;
            self.place.fetch_at = 0;
            return true;
        }
        false
    }
}
