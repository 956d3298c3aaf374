//! The append path: copy, checksum, publish. Everything else is left to two background tasks.

use std::sync::{Arc, Weak};

use super::commit::Committer;
use super::contents::{Access, Contents, Tail};
use super::flush::Flusher;
use super::format::frame;
use super::format::header::SEGMENT_START;
use super::options::Options;
use super::prealloc::Prealloc;
use super::prefault::{self, Prefaulter};
use super::record::{Entry, Record, Taint};
use crate::error::{Error, Result};
use crate::id::Offset;
use crate::threads::{Pools, Task};

/// Positions and lengths are stored in 32 bits.
const LARGEST_RECORD: usize = 1 << 30;

pub(super) struct Appender {
    contents: Arc<Contents>,
    pub(super) committer: Arc<Committer>,
    pub(super) prealloc: Prealloc,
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
        let mut guard = self.contents.tail.lock();
        let tail = &mut *guard;
        if !matches!(tail.access, Access::Appendable) {
            self.store_epoch(tail)?;
        }
        // There is always room left for a seal.
        let needed = frame::size(entry) + frame::HEADER_LEN;
        if tail.end.state.end() + needed > tail.end.map.len() {
            self.roll(tail, needed)?;
        }
        let record = Record {
            offset: Offset(tail.end.state.high + 1),
            ts,
            entry: *entry,
        };
        let end = self.write_frame(tail, &record);
        tail.end.state.note(&record, end);
        let is_behind = end > tail.wake_at;
        if is_behind {
            tail.wake_at = usize::MAX;
        }
        if self.is_strict {
            drop(guard);
        } else {
            self.contents.watermark.advance(record.offset.0);
            drop(guard);
            self.contents.wake_readers();
        }
        if is_behind {
            self.wake_prefault();
        }
        Ok(record.offset)
    }

    /// With strict durability, readers see an append only after the flush.
    #[inline]
    pub(super) fn flush_soon_if_strict(&self) {
        if self.is_strict {
            self.wake_flush();
        }
    }

    #[inline]
    #[allow(unsafe_code)]
    fn write_frame(&self, tail: &mut Tail, record: &Record<'_>) -> usize {
        let epoch = (tail.end.state.epochs.len() - 1) as u32;
        // SAFETY: the journal's lock and the tail's make this the only writer, and readers borrow
        // nothing past the last frame: they go by the extents, or by the word that this publishes.
        unsafe { frame::write(&tail.end.map, tail.end.state.end(), epoch, record) }
    }

    /// Makes the journal appendable, if it can be.
    #[cold]
    pub(super) fn store_epoch(&self, tail: &mut Tail) -> Result<()> {
        match &tail.access {
            Access::Appendable => {}
            Access::Refused(refusal) => return Err(refusal.clone()),
            Access::EpochUnstored => {
                let files = &self.contents.files;
                files.reserve_segment(tail.end.state.last_segment())?;
                files.write_checkpoint(&tail.end.state)?;
                tail.end.map.set_read_ahead(false);
                tail.access = Access::Appendable;
            }
        }
        Ok(())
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
        self.contents
            .add_segment(tail.end.state.segments.len(), &map);
        let seal = Record {
            offset: Offset(tail.end.state.high + 1),
            ts: 0,
            entry: Entry::new("", Taint::System, ""),
        };
        let sealed_at = self.write_frame(tail, &seal);
        tail.end.state.note_seal(sealed_at);
        tail.end.map = map;
        // A resting flusher has asked for a wake-up by 0.
        let next_wake_at = std::mem::take(&mut tail.next_wake_at);
        tail.wake_at = if tail.wake_at == 0 { 0 } else { next_wake_at };
        Ok(())
    }

    fn wake_flush(&self) {
        if let Some(background) = &self.background {
            background.flush.wake();
        }
    }

    fn wake_prefault(&self) {
        if let Some(background) = &self.background {
            background.prefault.wake();
        }
    }

    /// `None` once the journal is closed, so that its tasks come to rest.
    fn if_open(this: &Weak<Self>) -> Option<Arc<Self>> {
        this.upgrade()
            .filter(|this| matches!(this.contents.tail.lock().access, Access::Appendable))
    }
}

impl Background {
    /// Each wakes the other. The flush does so to spare a steady appender that system call. The
    /// prefault does so because it overwrites a resting flusher's request for a wake-up.
    fn new(pools: &Pools, appender: &Weak<Appender>, committer: &Committer) -> Self {
        let (weak, mut flusher) = (appender.clone(), Flusher::new(committer));
        let flush = move || {
            let appender = Appender::if_open(&weak)?;
            flusher.step(&appender.committer, || {
                if prefault::is_due(&appender.contents.tail.lock()) {
                    appender.wake_prefault();
                }
            })
        };
        let (weak, mut prefaulter) = (appender.clone(), Prefaulter::default());
        let prefault = move || {
            let appender = Appender::if_open(&weak)?;
            prefaulter.step(&appender.committer, &appender.prealloc, || {
                appender.wake_flush()
            });
            None
        };
        Self {
            // With strict durability the readers wait for it.
            flush: match committer.options.is_strict() {
                true => pools.disk_task(flush),
                false => pools.flush_task(flush),
            },
            prefault: pools.disk_task(prefault),
        }
    }
}
