//! The work that is kept off the append path: syncs, checkpoints, the next segment and page faults.
//!
//! The appender nudges only the groomer, which passes the nudge on. Both threads sleep when nothing
//! is appended.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::helper::Nudges;
use super::map::Map;
use super::writer::{Position, Writer};
use super::{Journal, frame};
use crate::error::Result;
use crate::threads::unix_millis;

/// Half of the 100 ms that are promised; the other half is for the sync itself.
const SYNC_INTERVAL: Duration = Duration::from_millis(50);
/// Polling goes on for this many quiet intervals, so that a steady trickle of appends makes no
/// system calls.
const QUIET_INTERVALS: u32 = 10;
/// How far ahead of the appender pages are faulted in.
const SMALLEST_WINDOW: usize = 32 << 10;
const LARGEST_WINDOW: usize = 4 << 20;

pub(super) fn start(journal: &Arc<Journal>) -> Result<()> {
    let Some(writer) = &journal.writer else {
        return Ok(());
    };
    let mut flusher = Flusher::new(journal);
    let weak = Arc::downgrade(journal);
    writer
        .flusher
        .start("flusher", move |nudges| flusher.run(&weak, &nudges))?;
    let mut groomer = Groomer::default();
    let weak = Arc::downgrade(journal);
    writer.groomer.start("groomer", move |nudges| {
        while nudges.wait(None) {
            let Some(journal) = weak.upgrade() else {
                return;
            };
            groomer.groom(&journal);
        }
    })
}

pub(super) struct Flusher {
    flushed: u64,
    checkpointed_segment: usize,
    /// A record that is left to the next sync waits for two, which must fit in the promise.
    disk_is_slow: bool,
}

impl Flusher {
    pub(super) fn new(journal: &Journal) -> Self {
        journal.with_state(|state| Self {
            flushed: state.high,
            checkpointed_segment: state.last_segment(),
            disk_is_slow: false,
        })
    }

    fn run(&mut self, journal: &Weak<Journal>, nudges: &Nudges) {
        let (mut due, mut quiet) = (None, 0);
        while nudges.wait(due) {
            let Some(journal) = journal.upgrade() else {
                return;
            };
            let now = Instant::now();
            let is_due = now >= *due.get_or_insert(now + SYNC_INTERVAL);
            if !is_due && !journal.writer.as_ref().is_some_and(Writer::is_strict) {
                continue;
            }
            let next = self.flush(&journal, unix_millis());
            if next.is_some() {
                self.disk_is_slow = now.elapsed() > SYNC_INTERVAL / 2;
            }
            quiet = if next.is_some() {
                0
            } else {
                quiet + u32::from(is_due)
            };
            due = Some(now + next.unwrap_or(SYNC_INTERVAL));
            if quiet >= QUIET_INTERVALS && self.rest(&journal) {
                (due, quiet) = (None, 0);
            }
        }
    }

    /// If there was anything to flush, returns how long after `now_ms` the next flush is due.
    pub(super) fn flush(&mut self, journal: &Journal, now_ms: u64) -> Option<Duration> {
        let writer = journal.writer.as_ref()?;
        let (high, segment) = journal.with_state(|state| (state.high, state.last_segment()));
        if self.flushed == high {
            return None;
        }
        let rolled = std::mem::replace(&mut self.checkpointed_segment, segment) != segment;
        let short = if rolled {
            None
        } else {
            self.short_of_the_last_page(journal, writer, now_ms)
        };
        self.flushed = short.map_or(high, |(stop, _)| stop.high);
        let synced = match short {
            Some((stop, _)) => journal.sync_no_further_than(stop),
            None if rolled => journal.checkpoint(false),
            None => journal.sync_to(high),
        };
        // A failed sync has poisoned the journal, and a missed checkpoint only makes recovery read
        // further.
        if let Err(cause) = synced {
            tracing::warn!(%cause, "background flush failed");
        }
        if !writer.is_strict() {
            Self::clear_the_way(journal, writer);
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
        journal: &Journal,
        writer: &Writer,
        now_ms: u64,
    ) -> Option<(Position, Duration)> {
        let (map, segment, end) = journal.last_segment();
        if self.disk_is_slow || writer.is_strict() || map.has_large_pages() {
            return None;
        }
        let page = writer.options.page;
        let last_page = end / page * page;
        let (mut at, mut left) = frame::find(&map, last_page.checked_sub(page)?..last_page)?;
        while left.end <= last_page && left.end < end {
            (at, left) = (left.end, frame::read(&map, left.end)?);
        }
        let stop = Position {
            high: left.record.offset.0 - 1,
            segment,
            at,
        };
        let waited = Duration::from_millis(now_ms.checked_sub(left.record.ts)?);
        (stop.high > self.flushed && waited <= SYNC_INTERVAL / 2).then_some((stop, waited))
    }

    fn clear_the_way(journal: &Journal, writer: &Writer) {
        let (map, number, at) = journal.last_segment();
        // The sync may have write-protected the page that the next record goes to, and a split
        // unmaps those after it.
        map.prefault(at..map.len().min(at + SMALLEST_WINDOW));
        // A steady appender is then spared the system call of waking the groomer.
        writer.groomer.nudge();
        if map.has_large_pages() {
            // A stream keeps the disk busy but for this moment.
            writer.prepare(&journal.files, number + 1);
        }
    }

    /// Asks the next append for a nudge, unless one has just slipped in.
    fn rest(&self, journal: &Journal) -> bool {
        if let Err(cause) = journal.sync_mark() {
            tracing::warn!(%cause, "background flush failed");
        }
        let mut tail = journal.tail.lock();
        tail.nudge_at = 0;
        tail.end.state.high == self.flushed
    }
}

impl Journal {
    /// Its map, its number, and where its records end.
    fn last_segment(&self) -> (Arc<Map>, usize, usize) {
        let end = &self.tail.lock().end;
        (
            Arc::clone(&end.map),
            end.state.last_segment(),
            end.state.end(),
        )
    }
}

#[derive(Default)]
pub(super) struct Groomer {
    /// The segment and the position up to which pages are pre-faulted.
    faulted: (usize, usize),
}

impl Groomer {
    pub(super) fn groom(&mut self, journal: &Journal) {
        let Some(writer) = &journal.writer else {
            return;
        };
        let (number, at, map, window) = {
            let mut tail = journal.tail.lock();
            let (at, window) = (
                tail.end.state.end(),
                (tail.end.map.len() / 2).clamp(SMALLEST_WINDOW, LARGEST_WINDOW),
            );
            tail.nudge_at = at + window / 2;
            (
                tail.end.state.last_segment(),
                at,
                Arc::clone(&tail.end.map),
                window,
            )
        };
        // Only now: a flusher that went to rest just before has had its request for a nudge
        // overwritten.
        writer.flusher.nudge();
        let is_streaming = map.has_large_pages() || journal.is_streaming(writer);
        if is_streaming {
            map.set_large_pages(true);
        }
        self.prefault(number, &map, at..map.len().min(at + window));
        let is_near_the_end = at + window > map.len();
        if is_near_the_end || (at > map.len() / 2 && !map.has_large_pages()) {
            let Some(next) = writer
                .prepare(&journal.files, number + 1)
                .filter(|_| is_near_the_end)
            else {
                return;
            };
            if is_streaming {
                next.set_large_pages(true);
            }
            self.prefault(number + 1, &next, 0..next.len().min(window));
        }
    }

    fn prefault(&mut self, number: usize, map: &Map, range: std::ops::Range<usize>) {
        if self.faulted < (number, range.end) {
            let start = if self.faulted.0 == number {
                self.faulted.1.max(range.start)
            } else {
                range.start
            };
            map.prefault(start..range.end);
            self.faulted = (number, range.end);
        }
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;
    use crate::journal::{Directory, Entry, Options, Taint};

    #[test]
    fn only_a_stream_gets_large_pages() {
        let dir = tempfile::tempdir().unwrap();
        let (store, id) = (
            Directory::writable(dir.path()).unwrap(),
            "session".parse().unwrap(),
        );
        let options = Options {
            first_segment: 8 << 20,
            background: false,
            ..Options::default()
        };
        let (small, text) = (Entry::new("note", Taint::Agent, "1"), "1".repeat(1 << 20));
        let journal = Journal::create(&store, &id, &small, &options).unwrap();
        let mut groomer = Groomer::default();
        let mut is_large_after = |entry| {
            journal.append(&entry).unwrap();
            groomer.groom(&journal);
            journal.sync().unwrap();
            journal.tail.lock().end.map.has_large_pages()
        };
        let large = Entry {
            payload: &text,
            ..small
        };
        let kernel_has_them = std::path::Path::new("/sys/kernel/mm/transparent_hugepage").exists();
        let expected =
            [false, true, true, true, true, false, false].map(|large| large && kernel_has_them);
        assert_eq!(
            [small, large, small, large, small, small, small].map(&mut is_large_after),
            expected
        );
        assert_eq!(Journal::verify(&store, &id, &mut |_, _| {}).unwrap(), 8);
    }
}
