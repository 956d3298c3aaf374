//! Puts appended records on disk. Callers that wait at the same time share one sync.

use std::mem;
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};

use super::contents::{Access, Contents};
use super::format::checkpoint::Checkpoint;
use super::format::header::SEGMENT_START;
use super::format::mark::{Mark, MarkFile};
use super::link::Link;
use super::options::Options;
use crate::error::{Error, Result};
use crate::threads::Task;

/// With this much in each sync, the rest of a large page that is written along with it does not
/// matter.
const STREAM_BYTES: usize = 512 << 10;
/// How far past the last record a strict commit may sync.
const ZEROS_BYTES: usize = 256 << 10;

pub(super) struct Committer {
    pub(super) contents: Arc<Contents>,
    pub(super) options: Options,
    /// Never held while the disk is waited for.
    syncing: Mutex<Syncing>,
    /// Held while a checkpoint is stored. It is true once the journal's lock is being given up,
    /// after which the checkpoint's file may be another writer's.
    is_finished: Mutex<bool>,
    poison: OnceLock<Error>,
    pub(super) on_poison: OnceLock<Task>,
    pub(super) link: OnceLock<Arc<dyn Link>>,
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
                for thread in waiting.drain(..) {
                    thread.unpark();
                }
            });
            this.scratch = waiting;
        }
    }
}

/// The place just after record `high`.
#[derive(Clone, Copy)]
pub(super) struct Position {
    pub(super) high: u64,
    pub(super) segment: usize,
    pub(super) at: usize,
}

impl Position {
    fn end_of(state: &Checkpoint) -> Self {
        Self {
            high: state.high,
            segment: state.last_segment(),
            at: state.end(),
        }
    }

    /// Whether so much has been appended after this that it is a stream.
    fn lags(&self, state: &Checkpoint) -> bool {
        let ends = state.segments[self.segment..]
            .iter()
            .map(|extent| extent.end);
        ends.sum::<usize>() >= self.at + STREAM_BYTES
    }
}

impl Committer {
    /// Everything in `contents` must be on disk.
    pub(super) fn new(contents: &Arc<Contents>, options: &Options) -> Result<Arc<Self>> {
        let done = contents.with_state(Position::end_of);
        let mut mark = contents.files.mark_file(true)?;
        let wanted = Mark {
            synced: done.high,
            strict: options.is_strict(),
        };
        if mark.get() != Some(wanted) {
            for _slot in 0..2 {
                mark.set(wanted);
            }
        }
        Ok(Arc::new(Self {
            contents: Arc::clone(contents),
            options: options.clone(),
            syncing: Mutex::new(Syncing {
                done,
                was_small: true,
                in_progress: false,
                woken: 0,
                waiting: Vec::new(),
                scratch: Vec::new(),
                mark,
            }),
            is_finished: Mutex::new(false),
            poison: OnceLock::new(),
            on_poison: OnceLock::new(),
            link: OnceLock::new(),
        }))
    }

    pub(super) fn sync_to(&self, offset: u64) -> Result<()> {
        self.share_sync(offset, 0, None)
    }

    /// Like `sync_to`, but leaves the pages after `stop` alone.
    pub(super) fn sync_no_further_than(&self, stop: Position) -> Result<()> {
        self.share_sync(stop.high, 0, Some(stop))
    }

    /// One caller syncs for all who have appended; those who come meanwhile share the next sync. It
    /// goes as far as `segment`, even if that has no record yet.
    fn share_sync(&self, offset: u64, segment: usize, stop: Option<Position>) -> Result<()> {
        let strict = self.options.is_strict();
        let mut syncing = self.syncing.lock();
        while syncing.done.high < offset || syncing.done.segment < segment {
            if let Some(cause) = self.poison() {
                return Err(cause.clone());
            }
            if syncing.in_progress {
                syncing.waiting.push(thread::current());
                MutexGuard::unlocked(&mut syncing, thread::park);
                continue;
            }
            syncing.in_progress = true;
            let Syncing {
                done,
                was_small,
                woken,
                ..
            } = *syncing;
            let written = MutexGuard::unlocked(&mut syncing, || {
                self.gather(woken);
                self.write_back(done, stop, was_small)
            });
            match written {
                Ok((done, was_small)) => {
                    syncing.done = done;
                    syncing.was_small = was_small;
                    syncing.mark.set(Mark {
                        synced: done.high,
                        strict,
                    });
                    let link = self.link.get();
                    let is_held_back = link.is_some_and(|link| link.note_synced(done.high));
                    if strict && !is_held_back {
                        self.contents.watermark.advance(done.high);
                        self.contents.wake_readers();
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
            let high = self.contents.with_state(|state| state.high);
            if seen.replace(high) == Some(high) {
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
        let contents = &self.contents;
        let (to, is_small) = contents
            .with_state(|state| (stop.unwrap_or(Position::end_of(state)), !from.lags(state)));
        let (began, mut bytes) = (Instant::now(), 0);
        contents.settle_epoch()?;
        for number in from.segment..=to.segment {
            let extent = contents.with_state(|state| state.segments[number]);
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
            let map = contents.segment(number, extent.first)?;
            // A commit into a block that was never written must also sync the file's extents. Here
            // the zeros that pre-faulting has dirtied go to disk many at once, so that the commits
            // which follow only overwrite.
            let with_zeros = number == to.segment
                && is_small
                && self.options.is_strict()
                && !map.has_large_pages();
            let reach = if with_zeros {
                end.next_multiple_of(ZEROS_BYTES).min(map.len())
            } else {
                // A segment with no record still has its header to sync.
                end.max(SEGMENT_START + 1)
            };
            map.release(start..end);
            contents.files.sync_in_pieces(&map, start..reach)?;
            bytes += end - start;
            if number < to.segment {
                contents.retire_segment(number, &map);
            } else if is_small && was_small {
                // If there was a stream, it is over, and each commit would go on writing a large
                // page. This one is clean now, unless an append has slipped in; then the next sync
                // splits it.
                map.set_large_pages(false);
                map.split_page(end - 1);
            }
        }
        if to.segment > from.segment {
            contents.files.sync_names()?;
        }
        let meters = &self.options.syncs;
        meters.records.add(to.high - from.high);
        meters.bytes.add(bytes as u64);
        meters.micros.add_time(began.elapsed());
        Ok((to, is_small))
    }

    /// Whether appends so outrun syncs that large pages pay.
    pub(super) fn is_streaming(&self) -> bool {
        let done = self.syncing.lock().done;
        self.contents.with_state(|state| done.lags(state))
    }

    /// The failed sync after which nothing more is taken.
    pub(super) fn poison(&self) -> Option<&Error> {
        self.poison.get()
    }

    /// A sync that failed may succeed on retry having written nothing, so there is no retry.
    fn set_poison(&self, cause: Error) {
        let session = &self.contents.files.id;
        tracing::error!(%session, %cause, "a sync failed; the journal takes nothing until it is reopened");
        self.refuse(cause);
    }

    /// Takes nothing more, and has the session closed.
    pub(super) fn refuse(&self, cause: Error) {
        let cause = self.poison.get_or_init(|| cause);
        self.contents.tail.lock().access = Access::Refused(cause.clone());
        if let Some(task) = self.on_poison.get() {
            task.wake();
        }
    }

    /// Stores the present state, once the records that it describes are on disk.
    pub(super) fn checkpoint(&self) -> Result<()> {
        let is_finished = self.is_finished.lock();
        if *is_finished {
            Ok(())
        } else {
            self.store_checkpoint(false)
        }
    }

    /// Stores the last checkpoint if `is_wanted`, and none after it.
    pub(super) fn finish(&self, is_wanted: bool) -> Result<()> {
        let mut is_finished = self.is_finished.lock();
        let was_finished = mem::replace(&mut *is_finished, true);
        if is_wanted && !was_finished {
            self.store_checkpoint(true)
        } else {
            Ok(())
        }
    }

    fn store_checkpoint(&self, closed: bool) -> Result<()> {
        let state = Checkpoint {
            closed,
            ..self.contents.with_state(Clone::clone)
        };
        self.share_sync(state.high, state.last_segment(), None)?;
        self.contents.files.write_checkpoint(&state)
    }

    /// Stores a checkpoint with the packs that `change` has written and named, and then removes the
    /// files that those replace. After a failure the old files or the new ones count, and are whole.
    pub(super) fn replace(&self, change: impl FnOnce(&mut Checkpoint) -> Result<()>) -> Result<()> {
        let (contents, is_finished) = (&self.contents, self.is_finished.lock());
        if *is_finished {
            return Err(Error::Closed);
        }
        let mut state = contents.with_state(Clone::clone);
        self.share_sync(state.high, state.last_segment(), None)?;
        change(&mut state)?;
        contents.files.write_checkpoint(&state)?;
        contents.tail.lock().end.state.packs = Arc::clone(&state.packs);
        contents.forget_segments_before(state.first_segment());
        contents.files.remove_replaced(&state)
    }

    /// The mark may lag on disk without harm to any record, so a commit does not wait for it.
    pub(super) fn sync_mark(&self) -> Result<()> {
        let map = self.syncing.lock().mark.map();
        self.contents.files.sync(&map, 0..map.len())
    }
}
