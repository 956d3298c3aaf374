//! The append path: copy, checksum, publish. Everything else is left to two background tasks.

use std::mem;
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};

use super::backend::map::Map;
use super::commit::Committer;
use super::contents::{Access, Contents, Staged, Tail};
use super::files::Files;
use super::flush::{Flusher, Next};
use super::format::checkpoint::Checkpoint;
use super::format::frame::{self, LARGEST_RECORD};
use super::format::header::SEGMENT_START;
use super::options::Options;
use super::prealloc::Prealloc;
use super::prefault::Prefaulter;
use super::record::{Entry, Record, Taint};
use crate::error::{Error, Result};
use crate::id::Offset;
use crate::threads::{Pools, Task, unix_millis};

pub(super) struct Appender {
    contents: Arc<Contents>,
    pub(super) committer: Arc<Committer>,
    pub(super) prealloc: Prealloc,
    prefaulter: Mutex<Prefaulter>,
    is_strict: bool,
    background: Option<Background>,
}

/// They are two, so that a slow sync does not leave the appender to take its own page faults.
struct Background {
    flush: Task,
    prefault: Task,
}

impl Appender {
    pub(super) fn new(contents: &Arc<Contents>, options: &Options) -> Result<Arc<Self>> {
        let committer = Committer::new(contents, options)?;
        let tail = contents.tail.lock();
        let prealloc = Prealloc::new(&tail.end, options);
        drop(tail);
        Ok(Arc::new_cyclic(|appender| Self {
            contents: Arc::clone(contents),
            prealloc,
            prefaulter: Mutex::default(),
            is_strict: options.is_strict(),
            background: options
                .pools
                .as_ref()
                .map(|pools| Background::new(pools, appender, &committer)),
            committer,
        }))
    }

    #[inline]
    pub(super) fn append(&self, entry: &Entry<'_>, ts: u64) -> Result<Offset> {
        let mut tail = self.make_room(frame::size(entry))?;
        Self::write_record(&mut tail, entry, ts);
        Ok(self.publish(tail))
    }

    /// Appends all of them, one after another, or on an error none. There must be one at least.
    #[inline]
    pub(super) fn append_all<'a>(
        &self,
        entries: impl Iterator<Item = Entry<'a>> + Clone,
        ts: u64,
    ) -> Result<Offset> {
        let mut tail = self.make_room(entries.clone().map(|entry| frame::size(&entry)).sum())?;
        for entry in entries {
            Self::write_record(&mut tail, &entry, ts);
        }
        Ok(self.publish(tail))
    }

    #[inline(always)]
    fn make_room(&self, bytes: usize) -> Result<MutexGuard<'_, Tail>> {
        let mut tail = self.contents.tail.lock();
        // There is always room left for a seal.
        let needed = bytes + frame::HEADER_LEN;
        if !matches!(tail.access, Access::Appendable) || !tail.has_room(needed) {
            self.extend(&mut tail, needed)?;
        }
        Ok(tail)
    }

    /// Makes the journal appendable, with `needed` bytes free.
    #[cold]
    fn extend(&self, tail: &mut Tail, needed: usize) -> Result<()> {
        self.map_last(tail)?;
        if matches!(tail.access, Access::EpochUnstored) && tail.has_room(needed) {
            let map = self.write_epoch(tail, Files::stage_checkpoint)?;
            *self.contents.staged_epoch.lock() = Staged::Yes(map);
            return Ok(());
        }
        self.store_epoch(tail)?;
        if !tail.has_room(needed) {
            self.roll(tail, needed)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn write_record(tail: &mut Tail, entry: &Entry<'_>, ts: u64) {
        let record = Record {
            offset: Offset(tail.end.state.high + 1),
            ts,
            entry: *entry,
        };
        let end = Self::write_frame(tail, &record);
        tail.end.state.note(&record, end);
    }

    /// Lets readers see what was written, and returns the last offset.
    #[inline(always)]
    fn publish(&self, mut tail: MutexGuard<'_, Tail>) -> Offset {
        let high = tail.end.state.high;
        let was_resting = mem::take(&mut tail.is_resting);
        let is_behind = tail.end.state.end() > tail.prefault_at;
        if is_behind {
            tail.prefault_at = usize::MAX;
        }
        if self.is_strict {
            drop(tail);
        } else {
            self.contents.watermark.advance(high);
            drop(tail);
            self.contents.wake_readers();
        }
        if was_resting || is_behind {
            self.wake_background(was_resting, is_behind);
        }
        Offset(high)
    }

    /// With strict durability, readers see an append only after the flush.
    #[inline]
    pub(super) fn flush_soon_if_strict(&self) {
        if self.is_strict
            && let Some(background) = &self.background
        {
            background.flush.wake();
        }
    }

    #[inline]
    #[allow(unsafe_code)]
    fn write_frame(tail: &mut Tail, record: &Record<'_>) -> usize {
        let epoch = (tail.end.state.epochs.len() - 1) as u32;
        // SAFETY: the journal's lock and the tail's make this the only writer, and readers borrow
        // nothing past the last frame: they go by the extents, or by the word that this publishes.
        unsafe { frame::write(&tail.end.map, tail.end.state.end(), epoch, record) }
    }

    /// Makes the journal appendable, if it can be, with its epoch on disk.
    pub(super) fn store_epoch(&self, tail: &mut Tail) -> Result<()> {
        self.map_last(tail)?;
        match &tail.access {
            Access::Appendable => self.contents.settle_epoch()?,
            Access::Refused(refusal) => return Err(refusal.clone()),
            Access::EpochUnstored => self.write_epoch(tail, Files::write_checkpoint)?,
        }
        tail.room_until = tail.end.map.len();
        Ok(())
    }

    fn map_last(&self, tail: &mut Tail) -> Result<()> {
        if tail.end.is_unread() && matches!(tail.access, Access::EpochUnstored) {
            tail.end.map_last(&self.contents.files, true)?;
            (self.contents).add_segment(tail.end.state.last_segment(), &tail.end.map);
            tail.room_until = tail.end.unsettled_reach();
        }
        Ok(())
    }

    fn write_epoch<T>(
        &self,
        tail: &mut Tail,
        write: fn(&Files, &Checkpoint) -> Result<T>,
    ) -> Result<T> {
        let files = &self.contents.files;
        files.reserve_segment(tail.end.state.last_segment())?;
        let written = write(files, &tail.end.state)?;
        tail.end.map.set_read_ahead(false);
        tail.access = Access::Appendable;
        Ok(written)
    }

    /// Seals the last segment and moves to one with `needed` bytes free. If that fails, nothing has
    /// changed.
    #[cold]
    fn roll(&self, tail: &mut Tail, needed: usize) -> Result<()> {
        if needed > LARGEST_RECORD {
            return Err(Error::Limit {
                name: "message_bytes",
                value: LARGEST_RECORD,
            });
        }
        let map = self
            .prealloc
            .take(&self.contents.files, SEGMENT_START + needed)?;
        self.seal(tail, map);
        Ok(())
    }

    /// If the last segment has records and `is_wanted`, moves to a new one of the smallest size, so
    /// that the old one can be removed. Returns whether it did.
    pub(super) fn begin_small_segment(&self, is_wanted: fn(&Checkpoint) -> bool) -> Result<bool> {
        let tail = &mut *self.contents.tail.lock();
        self.store_epoch(tail)?;
        if tail.end.state.end() == SEGMENT_START || !is_wanted(&tail.end.state) {
            return Ok(false);
        }
        let len = self.committer.options.first_segment;
        let map = self.prealloc.take_small(&self.contents.files, len)?;
        tail.next_prefault_at = 0;
        self.seal(tail, map);
        Ok(true)
    }

    /// Ends the last segment, and goes on in `map`.
    fn seal(&self, tail: &mut Tail, map: Arc<Map>) {
        self.contents
            .add_segment(tail.end.state.segments.len(), &map);
        let seal = Record {
            offset: Offset(tail.end.state.high + 1),
            ts: 0,
            entry: Entry::new("", Taint::System, ""),
        };
        let sealed_at = Self::write_frame(tail, &seal);
        tail.end.state.note_seal(sealed_at);
        tail.room_until = map.len();
        tail.end.map = map;
        tail.prefault_at = mem::take(&mut tail.next_prefault_at);
    }

    #[cold]
    fn wake_background(&self, was_resting: bool, is_behind: bool) {
        let Some(background) = &self.background else {
            return;
        };
        if was_resting {
            self.ask_for_turn(Instant::now());
            self.flush_soon_if_strict();
        }
        if is_behind {
            background.prefault.wake();
        }
    }

    /// With strict durability readers wait for each sync, so the journal is not paced. This then
    /// returns when its flush is to look again by itself.
    fn ask_for_turn(&self, since: Instant) -> Option<Instant> {
        let pacer = &self.committer.options.pacer;
        if self.is_strict {
            return Some(since + pacer.shortest_wait());
        }
        pacer.enqueue(&self.background.as_ref()?.flush, since);
        None
    }

    pub(super) fn work_ahead(&self) {
        self.prefaulter.lock().step(&self.committer, &self.prealloc);
    }

    /// `None` once the journal is closed, so that its tasks come to rest.
    fn if_open(this: &Weak<Self>) -> Option<Arc<Self>> {
        this.upgrade()
            .filter(|this| matches!(this.contents.tail.lock().access, Access::Appendable))
    }
}

impl Background {
    fn new(pools: &Pools, appender: &Weak<Appender>, committer: &Committer) -> Self {
        let (weak, mut flusher) = (appender.clone(), Flusher::new(committer));
        let flush = move || {
            let (appender, now) = (Appender::if_open(&weak)?, Instant::now());
            match flusher.step(&appender.committer, now, unix_millis()) {
                Next::Flushed { since } => {
                    // That spares a steady appender the system call of a wake-up.
                    if !appender.is_strict {
                        appender.work_ahead();
                    }
                    appender.ask_for_turn(since)
                }
                Next::Quiet => appender.ask_for_turn(now),
                Next::Rest => None,
            }
        };
        let weak = appender.clone();
        let prefault = move || {
            Appender::if_open(&weak)?.work_ahead();
            None
        };
        committer.options.pacer.enrol(pools);
        Self {
            flush: match committer.options.is_strict() {
                true => pools.disk_task(flush),
                false => pools.flush_task(flush),
            },
            prefault: pools.prefault_task(prefault),
        }
    }
}
