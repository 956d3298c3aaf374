//! Works ahead of the appender, so that it meets neither a page fault nor a missing segment.

use std::ops::Range;

use super::backend::map::Map;
use super::commit::Committer;
use super::contents::Tail;
use super::prealloc::Prealloc;

/// How far ahead of the appender pages are faulted in after a sync.
pub(super) const SMALLEST_WINDOW: usize = 32 << 10;
/// And at most, at other times.
const LARGEST_WINDOW: usize = 4 << 20;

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
        let window = window_of(&map);
        tail.wake_at = at + window / 2;
        drop(tail);
        armed();

        let is_streaming = map.has_large_pages() || committer.is_streaming();
        if is_streaming {
            map.set_large_pages(true);
        }
        self.prefault(number, &map, at..map.len().min(at + window));
        let is_near_the_end = at + window > map.len();
        if at > map.len() / 2
            && let Some(next) = prealloc.prepare(&contents.files, number + 1)
            && is_near_the_end
        {
            if is_streaming {
                next.set_large_pages(true);
            }
            let ahead = next.len().min(window);
            self.prefault(number + 1, &next, 0..ahead);
            let mut tail = contents.tail.lock();
            if tail.end.state.last_segment() == number {
                tail.next_wake_at = ahead / 2;
            }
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

fn window_of(map: &Map) -> usize {
    (map.len() / 2).min(LARGEST_WINDOW)
}

/// Whether the appender has gone a good part of the way to where it would wake the prefault itself.
pub(super) fn is_due(tail: &Tail) -> bool {
    tail.wake_at < tail.end.state.end() + window_of(&tail.end.map) * 3 / 8
}
