//! Syncs in the background, and stores a checkpoint after a change of segment.

use std::time::{Duration, Instant};

use super::commit::{Committer, Position};
use super::format::frame;

/// A journal keeps its turns until it has been quiet this long, so that a steady trickle of appends
/// wakes nobody.
const QUIET: Duration = Duration::from_millis(500);
/// A checkpoint costs three syncs, and spares an opening only the reading of what it covers. So it
/// waits for full segments of this part of the largest.
const CHECKPOINT_DIVISOR: usize = 256;

pub(super) struct Flusher {
    flushed: u64,
    checkpointed_segment: usize,
    /// The last segment as of the latest flush.
    segment: usize,
    /// A record that is left to the next sync waits for two, which must fit in the promise.
    disk_is_slow: bool,
    shortest_wait: Duration,
    last_flush: Instant,
}

/// What a journal needs after its turn.
pub(super) enum Next {
    /// Records were synced. Any that are left, or come, are no older than `since`.
    Flushed { since: Instant },
    /// There was nothing to sync, but more may come.
    Quiet,
    /// No more turns, until an append asks for one.
    Rest,
}

impl Flusher {
    pub(super) fn new(committer: &Committer) -> Self {
        committer.contents.with_state(|state| Self {
            flushed: state.high,
            checkpointed_segment: state.last_segment(),
            segment: state.last_segment(),
            disk_is_slow: false,
            shortest_wait: committer.options.pacer.shortest_wait(),
            last_flush: Instant::now(),
        })
    }

    /// Takes the journal's turn. `now_ms` is the same time as `now`, by the records' clock.
    pub(super) fn step(&mut self, committer: &Committer, now: Instant, now_ms: u64) -> Next {
        if let Some(age) = self.flush(committer, now_ms) {
            self.disk_is_slow = now.elapsed() > self.shortest_wait / 2;
            self.last_flush = now;
            let since = now.checked_sub(age).unwrap_or(now);
            Next::Flushed { since }
        } else if now.duration_since(self.last_flush) >= QUIET && self.rest(committer) {
            Next::Rest
        } else {
            Next::Quiet
        }
    }

    /// If there was anything to flush, returns the age of the oldest record that it has left, or 0.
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
        if std::mem::replace(&mut self.segment, segment) != segment
            && let Some(tell) = &committer.options.on_full_segment
        {
            tell(&committer.contents.files.id);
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
        Some(short.map_or(Duration::ZERO, |(_, waited)| waited))
    }

    /// Where the records end that lie wholly before the last page, and how long the one after them
    /// has waited.
    ///
    /// A sync write-protects its pages, and an append that meets it takes a fault. So a page that
    /// is filling fast is left to the next sync, which comes that much sooner if the pace allows.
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
        (stop.high > self.flushed && waited <= self.shortest_wait / 2).then_some((stop, waited))
    }

    /// Returns false if an append has just slipped in.
    fn rest(&self, committer: &Committer) -> bool {
        if let Err(cause) = committer.sync_mark() {
            tracing::warn!(%cause, "background flush failed");
        }
        let mut tail = committer.contents.tail.lock();
        tail.is_resting = tail.end.state.high == self.flushed;
        tail.is_resting
    }
}
