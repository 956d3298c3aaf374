//! Works ahead of the appender, so that it meets neither a page fault nor a missing segment.

use std::ops::Range;

use super::backend::map::Map;
use super::commit::Committer;
use super::prealloc::Prealloc;

/// How far ahead of the appender pages are faulted in after a sync.
pub(super) const SMALLEST_WINDOW: usize = 32 << 10;
/// And at most, at other times.
const LARGEST_WINDOW: usize = 4 << 20;
/// Half of a segment this small is too little time to make the next, if the disk stalls. The first
/// is left out, since most sessions never outgrow it.
const SHORT_LIVED: usize = 256 << 10;

#[derive(Default)]
pub(super) struct Prefaulter {
    /// The segment and the position up to which pages are faulted in.
    faulted: (usize, usize),
}

impl Prefaulter {
    /// `armed` is called once the next wake-up has been asked for, and before anything slow.
    pub(super) fn step(
        &mut self,
        committer: &Committer,
        prealloc: &Prealloc,
        armed: impl FnOnce(),
    ) {
        let contents = &committer.contents;
        let mut tail = contents.tail.lock();
        let map = tail.end.map.clone();
        let number = tail.end.state.last_segment();
        let at = tail.end.state.end();
        let window = (map.len() / 2).min(LARGEST_WINDOW);
        tail.wake_at = at + window / 2;
        drop(tail);
        armed();

        let is_streaming = map.has_large_pages() || committer.is_streaming();
        if is_streaming {
            map.set_large_pages(true);
        }
        self.prefault(number, &map, at..map.len().min(at + window));
        let is_near_the_end = at + window > map.len();
        let is_short_lived = number > 0 && map.len() <= SHORT_LIVED;
        let is_due = (is_short_lived || at > map.len() / 2) && !map.has_large_pages();
        if (is_near_the_end || is_due)
            && let Some(next) = prealloc.prepare(&contents.files, number + 1)
            && is_near_the_end
        {
            if is_streaming {
                next.set_large_pages(true);
            }
            self.prefault(number + 1, &next, 0..next.len().min(window));
        }
    }

    fn prefault(&mut self, number: usize, map: &Map, range: Range<usize>) {
        if self.faulted < (number, range.end) {
            let done = if self.faulted.0 == number {
                self.faulted.1
            } else {
                0
            };
            map.prefault(done.max(range.start)..range.end);
            self.faulted = (number, range.end);
        }
    }
}
