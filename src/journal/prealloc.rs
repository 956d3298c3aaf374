//! Makes the next segment before the appender needs it.

use std::sync::Arc;

use parking_lot::Mutex;

use super::backend::map::Map;
use super::files::Files;
use super::format::header::segment_name;
use super::options::Options;
use super::recovery::End;
use crate::error::Result;

pub(super) struct Prealloc {
    /// Held while a segment is being made.
    next: Mutex<Next>,
    smallest: usize,
    largest: usize,
}

/// The segment after the last.
struct Next {
    number: usize,
    /// Half of its length, if that is within the bounds.
    previous_len: usize,
    ready: Option<Arc<Map>>,
    /// It is tried ahead only once. If that fails, the appender tries again when it needs it, and
    /// reports the error.
    was_tried: bool,
    is_closed: bool,
}

impl Prealloc {
    pub(super) fn new(end: &End, options: &Options) -> Self {
        let next = Next {
            number: end.state.segments.len(),
            previous_len: end.map.len(),
            ready: None,
            was_tried: false,
            is_closed: false,
        };
        Self {
            next: Mutex::new(next),
            smallest: options.second_segment.min(options.largest_segment),
            largest: options.largest_segment,
        }
    }

    /// Makes segment `number` ahead of its time, unless the appender got there first.
    pub(super) fn prepare(&self, files: &Files, number: usize) -> Option<Arc<Map>> {
        let mut next = self.next.lock();
        if next.number != number || next.is_closed {
            return None;
        }
        if !next.was_tried {
            next.was_tried = true;
            next.ready = files.create_segment(number, self.len(&next)).ok();
        }
        next.ready.clone()
    }

    /// The next segment, of at least `needed` bytes. If this fails, nothing has changed.
    pub(super) fn take(&self, files: &Files, needed: usize) -> Result<Arc<Map>> {
        let mut next = self.next.lock();
        let len = self.len(&next);
        let map = match next.ready.take().filter(|map| map.len() >= needed) {
            Some(map) => map,
            None => files.create_segment(next.number, len.max(needed.next_multiple_of(512)))?,
        };
        next.number += 1;
        next.previous_len = len;
        next.was_tried = false;
        Ok(map)
    }

    /// Like `take`, for a segment of just `len` bytes, after which they grow anew.
    pub(super) fn take_small(&self, files: &Files, len: usize) -> Result<Arc<Map>> {
        let mut next = self.next.lock();
        next.ready = None;
        let map = files.create_segment(next.number, len)?;
        next.number += 1;
        next.previous_len = len;
        next.was_tried = false;
        Ok(map)
    }

    /// Gives back a segment that was made in vain, and makes no more.
    pub(super) fn close(&self, files: &Files) {
        let mut next = self.next.lock();
        next.is_closed = true;
        if next.ready.take().is_some() {
            // If it stays, it is replaced when its turn comes.
            drop(files.folder.remove(&segment_name(next.number)));
        }
    }

    fn len(&self, next: &Next) -> usize {
        next.previous_len
            .saturating_mul(2)
            .clamp(self.smallest, self.largest)
    }
}
