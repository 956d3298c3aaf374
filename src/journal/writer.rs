//! The append path, segment rolls, and syncs shared among callers.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, Thread};

use parking_lot::{Mutex, MutexGuard};

use super::checkpoint::Checkpoint;
use super::files::{Files, Mark, MarkFile, SEGMENT_START, segment_name};
use super::helper::Helper;
use super::map::Map;
use super::record::{Entry, Record, Taint};
use super::recovery::End;
use super::{Durability, Journal, Options, Tail, frame};
use crate::error::{Error, Result};
use crate::id::Offset;
use crate::threads::unix_millis;

/// Positions and lengths are stored in 32 bits.
const LARGEST_RECORD: usize = 1 << 30;
/// With this much in each sync, the rest of a large page that is written along with it does not
/// matter.
const STREAM_BYTES: usize = 512 << 10;
/// How far past the last record a strict commit may sync.
const ZEROS_BYTES: usize = 256 << 10;

pub(super) struct Writer {
    pub(super) options: Options,
    epoch: u32,
    /// Held while a segment is being made. Whoever also needs the tail takes that first.
    spare: Mutex<Spare>,
    syncing: Mutex<Syncing>,
    /// Syncs in the background.
    pub(super) flusher: Helper,
    /// Allocates and pre-faults ahead of the appender. It is not the flusher, which a slow disk
    /// holds up.
    pub(super) groomer: Helper,
}

/// The segment after the last.
struct Spare {
    number: usize,
    len: usize,
    ready: Option<Arc<Map>>,
    /// It is tried ahead only once. If that fails, the appender tries again when it needs it, and
    /// reports the error.
    was_tried: bool,
}

impl Spare {
    fn new(number: usize, len: usize) -> Self {
        Self {
            number,
            len,
            ready: None,
            was_tried: false,
        }
    }
}

struct Syncing {
    done: Position,
    /// Whether the latest sync was too small for a stream.
    was_small: bool,
    in_progress: bool,
    /// How many callers waited for the latest sync.
    woken: usize,
    waiting: Vec<Thread>,
    /// An empty list to take the place of `waiting`, so that neither is allocated again.
    scratch: Vec<Thread>,
    mark: MarkFile,
}

impl Syncing {
    /// A condition variable would hand the lock from each waiter to the next. These all run at
    /// once.
    fn wake(this: &mut MutexGuard<'_, Self>) {
        this.woken = this.waiting.len();
        if this.woken > 0 {
            let empty = mem::take(&mut this.scratch);
            let mut waiting = mem::replace(&mut this.waiting, empty);
            MutexGuard::unlocked(this, || {
                waiting.drain(..).for_each(|thread| thread.unpark())
            });
            this.scratch = waiting;
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Position {
    pub(super) high: u64,
    pub(super) segment: usize,
    pub(super) at: usize,
}

impl Position {
    fn of(end: &End) -> Self {
        Self {
            high: end.state.high,
            segment: end.state.last_segment(),
            at: end.state.end(),
        }
    }

    /// Whether so much has been appended after this that it is a stream.
    fn lags(&self, state: &Checkpoint) -> bool {
        state.segments[self.segment..]
            .iter()
            .map(|extent| extent.end)
            .sum::<usize>()
            >= self.at + STREAM_BYTES
    }
}

impl Journal {
    /// Appends a record, which the flusher syncs soon.
    #[inline]
    pub(crate) fn append(&self, entry: &Entry<'_>) -> Result<Offset> {
        let offset = self.append_at(entry, unix_millis())?;
        if let Some(writer) = self.writer.as_ref().filter(|writer| writer.is_strict()) {
            writer.flusher.nudge();
        }
        Ok(offset)
    }

    /// Appends a record and waits until it is on disk.
    pub(crate) fn commit(&self, entry: &Entry<'_>) -> Result<Offset> {
        let offset = self.append_at(entry, unix_millis())?;
        self.sync_to(offset.0).map(|()| offset)
    }

    #[inline]
    pub(super) fn append_at(&self, entry: &Entry<'_>, ts: u64) -> Result<Offset> {
        let Some(writer) = &self.writer else {
            return Err(Error::ReadOnly);
        };
        let mut guard = self.tail.lock();
        let tail = &mut *guard;
        if let Some(refusal) = &tail.refusal {
            return Err(refusal.clone());
        }
        // There is always room left for a seal.
        let needed = frame::size(entry) + frame::HEADER_LEN;
        if tail.end.state.end() + needed > tail.end.map.len() {
            writer.roll(self, tail, needed)?;
        }
        let record = Record {
            offset: Offset(tail.end.state.high + 1),
            ts,
            entry: *entry,
        };
        let end = frame::write(&tail.end.map, tail.end.state.end(), writer.epoch, &record);
        tail.end.state.note(&record, end);
        let nudge = end > tail.nudge_at;
        if nudge {
            tail.nudge_at = usize::MAX;
        }
        if writer.is_strict() {
            drop(guard);
        } else {
            self.bell.advance(record.offset.0);
            drop(guard);
            self.ring();
        }
        if nudge {
            writer.groomer.nudge();
        }
        Ok(record.offset)
    }

    /// Waits until everything appended so far is on disk.
    pub(crate) fn sync(&self) -> Result<()> {
        self.sync_to(self.with_state(|state| state.high))
    }

    pub(super) fn sync_to(&self, offset: u64) -> Result<()> {
        self.share_sync(offset, None)
    }

    /// Like `sync_to`, but leaves the pages after `stop` alone.
    pub(super) fn sync_no_further_than(&self, stop: Position) -> Result<()> {
        self.share_sync(stop.high, Some(stop))
    }

    /// One caller syncs for all who have appended; those who come meanwhile share the next sync.
    fn share_sync(&self, offset: u64, stop: Option<Position>) -> Result<()> {
        let Some(writer) = &self.writer else {
            return Ok(());
        };
        let mut syncing = writer.syncing.lock();
        while syncing.done.high < offset {
            if let Some(cause) = self.poison() {
                return Err(cause.clone());
            }
            if syncing.in_progress {
                syncing.waiting.push(thread::current());
                MutexGuard::unlocked(&mut syncing, thread::park);
                continue;
            }
            syncing.in_progress = true;
            let (from, was_small, woken) = (syncing.done, syncing.was_small, syncing.woken);
            MutexGuard::unlocked(&mut syncing, || self.gather(woken));
            match MutexGuard::unlocked(&mut syncing, || self.write_back(from, stop, was_small)) {
                Ok((done, was_small)) => {
                    writer.options.syncs.fetch_add(1, Relaxed);
                    (syncing.done, syncing.was_small) = (done, was_small);
                    syncing.mark.set(Mark {
                        synced: done.high,
                        strict: writer.is_strict(),
                    });
                    if writer.is_strict() {
                        self.bell.advance(done.high);
                        self.ring();
                    }
                }
                Err(cause) => self.set_poison(cause),
            }
            syncing.in_progress = false;
            Syncing::wake(&mut syncing);
        }
        Ok(())
    }

    /// Lets those whom the latest sync woke append again, for as long as they do, so that this one
    /// serves them too.
    fn gather(&self, woken: usize) {
        let mut seen = None;
        for _ in 1..woken {
            if seen.replace(self.with_state(|state| state.high)) == seen {
                break;
            }
            thread::yield_now();
        }
    }

    /// Syncs only what was written. Syncing the whole file would write-protect the pre-faulted
    /// pages again.
    fn write_back(
        &self,
        from: Position,
        stop: Option<Position>,
        was_small: bool,
    ) -> Result<(Position, bool)> {
        let (to, is_small) = {
            let end = &self.tail.lock().end;
            (stop.unwrap_or(Position::of(end)), !from.lags(&end.state))
        };
        let is_strict = self.writer.as_ref().is_some_and(Writer::is_strict);
        for number in from.segment..=to.segment {
            let extent = self.with_state(|state| state.segments[number]);
            let start = if number == from.segment {
                from.at
            } else {
                SEGMENT_START
            };
            let end = if number == to.segment {
                to.at
            } else {
                extent.end
            };
            let map = self.segment(number, extent.first)?;
            // A commit into a block that was never written must also sync the file's extents. Here
            // the zeros that the groomer has dirtied go to disk many at once, so that the commits
            // which follow only overwrite.
            let with_zeros =
                number == to.segment && is_small && is_strict && !map.has_large_pages();
            let reach = if with_zeros {
                end.next_multiple_of(ZEROS_BYTES).min(map.len())
            } else {
                end
            };
            self.files
                .folder
                .sync(&map, start..reach)
                .map_err(self.files.failed("sync"))?;
            if number < to.segment {
                map.set_read_ahead(true);
            } else if is_small && was_small {
                // If there was a stream, it is over, and each commit would go on writing a large
                // page. This one is clean now, unless an append has slipped in; then the next sync
                // splits it.
                map.set_large_pages(false);
                map.split_page(end - 1);
            }
        }
        Ok((to, is_small))
    }

    /// Whether appends so outrun syncs that large pages pay.
    pub(super) fn is_streaming(&self, writer: &Writer) -> bool {
        let done = writer.syncing.lock().done;
        self.with_state(|state| done.lags(state))
    }

    /// A sync that failed may succeed on retry having written nothing, so there is no retry.
    fn set_poison(&self, cause: Error) {
        tracing::error!(session = %self.files.id, %cause, "a sync failed; the journal takes nothing until it is reopened");
        self.tail.lock().refusal = Some(self.poison.get_or_init(|| cause).clone());
        self.poisoned.set();
    }

    /// Stores the present state, once the records that it describes are on disk.
    pub(super) fn checkpoint(&self, closed: bool) -> Result<()> {
        let mut state = self.with_state(Clone::clone);
        state.closed = closed;
        self.sync_to(state.high)?;
        self.files.write_checkpoint(&state)
    }

    /// The mark may lag on disk without harm to any record, so a commit does not wait for it.
    pub(super) fn sync_mark(&self) -> Result<()> {
        let Some(writer) = &self.writer else {
            return Ok(());
        };
        let map = writer.syncing.lock().mark.map();
        self.files
            .folder
            .sync(&map, 0..map.len())
            .map_err(self.files.failed("sync the mark of"))
    }
}

impl Writer {
    pub(super) fn new(files: &Files, end: &End, options: &Options) -> Result<Self> {
        let mut mark = files.mark_file(true)?;
        for _slot in 0..2 {
            mark.set(Mark {
                synced: end.state.high,
                strict: options.durability == Durability::Strict,
            });
        }
        let len = next_len(options, end.map.len());
        Ok(Self {
            options: options.clone(),
            epoch: (end.state.epochs.len() - 1) as u32,
            spare: Mutex::new(Spare::new(end.state.segments.len(), len)),
            syncing: Mutex::new(Syncing {
                done: Position::of(end),
                was_small: true,
                in_progress: false,
                woken: 0,
                waiting: Vec::new(),
                scratch: Vec::new(),
                mark,
            }),
            flusher: Helper::default(),
            groomer: Helper::default(),
        })
    }

    #[inline]
    pub(super) fn is_strict(&self) -> bool {
        self.options.durability == Durability::Strict
    }

    /// Seals the last segment and moves to one with `needed` bytes free. If that fails, nothing has
    /// changed.
    #[cold]
    fn roll(&self, journal: &Journal, tail: &mut Tail, needed: usize) -> Result<()> {
        if needed > LARGEST_RECORD {
            return Err(Error::Limit {
                name: "message_bytes",
                value: LARGEST_RECORD,
            });
        }
        let needed = SEGMENT_START + needed;
        let mut spare = self.spare.lock();
        let map = match spare.ready.take().filter(|map| map.len() >= needed) {
            Some(map) => map,
            None => journal
                .files
                .create_segment(spare.number, spare.len.max(needed.next_multiple_of(512)))?,
        };
        journal
            .segments
            .lock()
            .insert(spare.number, Arc::clone(&map));
        *spare = Spare::new(spare.number + 1, next_len(&self.options, spare.len));

        let seal = Record {
            offset: Offset(tail.end.state.high + 1),
            ts: 0,
            entry: Entry::new("", Taint::System, ""),
        };
        let sealed_at = frame::write(&tail.end.map, tail.end.state.end(), self.epoch, &seal);
        tail.end.state.note_seal(sealed_at);
        tail.end.map = map;
        tail.nudge_at = 0;
        Ok(())
    }

    /// Makes segment `number` ahead of its time, unless the appender got there first.
    pub(super) fn prepare(&self, files: &Files, number: usize) -> Option<Arc<Map>> {
        let mut spare = self.spare.lock();
        if spare.number == number && !mem::replace(&mut spare.was_tried, true) {
            spare.ready = files.create_segment(number, spare.len).ok();
        }
        spare.ready.clone().filter(|_| spare.number == number)
    }

    pub(super) fn stop(&self) {
        self.groomer.stop();
        self.flusher.stop();
    }

    pub(super) fn finish(&self, journal: &Journal) -> Result<()> {
        self.stop();
        let unused = {
            let mut spare = self.spare.lock();
            spare.ready.take().map(|_| segment_name(spare.number))
        };
        // If it stays, it is replaced when its turn comes.
        unused.inspect(|name| drop(journal.files.folder.remove(name)));
        journal.checkpoint(true)
    }
}

fn next_len(options: &Options, len: usize) -> usize {
    len.saturating_mul(2)
        .clamp(options.first_segment, options.largest_segment)
}
