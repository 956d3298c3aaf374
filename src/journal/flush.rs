//! Syncs in the background, and stores a checkpoint after a change of segment.

use std::time::{Duration, Instant};

use super::commit::{Committer, Position};
use super::format::frame;
use super::prefault::SMALLEST_WINDOW;
use crate::threads::unix_millis;

/// Half of the 100 ms that are promised; the other half is for the sync itself.
const SYNC_INTERVAL: Duration = Duration::from_millis(50);
/// Polling goes on for this many quiet intervals, so that a steady trickle of appends makes no
/// system calls.
const QUIET_INTERVALS: u32 = 10;
/// A checkpoint costs three syncs, and spares an opening only the reading of what it covers. So it
/// waits for full segments of this part of the largest.
const CHECKPOINT_DIVISOR: usize = 256;

pub(super) struct Flusher {
    flushed: u64,
    checkpointed_segment: usize,
    /// A record that is left to the next sync waits for two, which must fit in the promise.
    disk_is_slow: bool,
    /// `None` at rest.
    due: Option<Instant>,
    quiet_intervals: u32,
}

impl Flusher {
    pub(super) fn new(committer: &Committer) -> Self {
        committer.contents.with_state(|state| Self {
            flushed: state.high,
            checkpointed_segment: state.last_segment(),
            disk_is_slow: false,
            due: None,
            quiet_intervals: 0,
        })
    }

    /// Flushes if that is due, and then calls `flushed`. Returns when to come again.
    pub(super) fn step(
        &mut self,
        committer: &Committer,
        flushed: impl FnOnce(),
    ) -> Option<Instant> {
        let now = Instant::now();
        let is_due = now >= *self.due.get_or_insert(now + SYNC_INTERVAL);
        let is_strict = committer.options.is_strict();
        if !is_due && !is_strict {
            return self.due;
        }
        let pause = self.flush(committer, unix_millis());
        if pause.is_some() {
            if !is_strict {
                clear_the_way(committer);
                flushed();
            }
            self.disk_is_slow = now.elapsed() > SYNC_INTERVAL / 2;
            self.quiet_intervals = 0;
        } else if is_due {
            self.quiet_intervals += 1;
        }
        self.due = Some(now + pause.unwrap_or(SYNC_INTERVAL));
        if self.quiet_intervals >= QUIET_INTERVALS && self.rest(committer) {
            self.due = None;
            self.quiet_intervals = 0;
        }
        self.due
    }

    /// If there was anything to flush, returns how long after `now_ms` the next flush is due.
    pub(super) fn flush(&mut self, committer: &Committer, now_ms: u64) -> Option<Duration> {
        let (high, segment, unchecked) = committer.contents.with_state(|state| {
            let last = state.last_segment();
            let full = &state.segments[self.checkpointed_segment..last];
            let bytes: usize = full.iter().map(|extent| extent.end).sum();
            (state.high, last, bytes)
        });
        if self.flushed == high {
            return None;
        }
        let needs_checkpoint = unchecked > committer.options.largest_segment / CHECKPOINT_DIVISOR;
        if needs_checkpoint {
            self.checkpointed_segment = segment;
        }
        let short = if needs_checkpoint {
            None
        } else {
            self.short_of_the_last_page(committer, now_ms)
        };
        self.flushed = short.map_or(high, |(stop, _)| stop.high);
        let synced = match short {
            Some((stop, _)) => committer.sync_no_further_than(stop),
            None if needs_checkpoint => committer.checkpoint(),
            None => committer.sync_to(high),
        };
        // A failed sync has poisoned the journal, and a missed checkpoint only makes recovery read
        // further.
        if let Err(cause) = synced {
            tracing::warn!(%cause, "background flush failed");
        }
        Some(short.map_or(SYNC_INTERVAL, |(_, waited)| SYNC_INTERVAL - waited))
    }

    /// Where the records end that lie wholly before the last page, and how long the one after them
    /// has waited.
    ///
    /// A sync write-protects its pages, and an append that meets it takes a fault. So a page that
    /// is filling fast is left to the next sync, which comes that much sooner: no record waits any
    /// longer for it.
    fn short_of_the_last_page(
        &self,
        committer: &Committer,
        now_ms: u64,
    ) -> Option<(Position, Duration)> {
        let (map, segment, end) = committer.contents.last_segment();
        if self.disk_is_slow || committer.options.is_strict() || map.has_large_pages() {
            return None;
        }
        let page = committer.options.page;
        let last_page = end / page * page;
        let (mut at, mut left) = frame::find(&map, last_page.checked_sub(page)?..last_page)?;
        while left.end <= last_page && left.end < end {
            at = left.end;
            left = frame::read(&map, at)?;
        }
        let stop = Position {
            high: left.record.offset.0 - 1,
            segment,
            at,
        };
        let waited = Duration::from_millis(now_ms.checked_sub(left.record.ts)?);
        (stop.high > self.flushed && waited <= SYNC_INTERVAL / 2).then_some((stop, waited))
    }

    /// Asks the next append for a wake-up, and returns false if one has just slipped in.
    fn rest(&self, committer: &Committer) -> bool {
        if let Err(cause) = committer.sync_mark() {
            tracing::warn!(%cause, "background flush failed");
        }
        let mut tail = committer.contents.tail.lock();
        tail.wake_at = 0;
        tail.end.state.high == self.flushed
    }
}

fn clear_the_way(committer: &Committer) {
    let (map, _, at) = committer.contents.last_segment();
    // The sync may have write-protected the page that the next record goes to, and a split unmaps
    // those after it.
    map.prefault(at..map.len().min(at + SMALLEST_WINDOW));
}
