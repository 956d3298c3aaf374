//! Ordered records: append, cursor and recovery. It knows nothing of turns' meaning, of ACP or of
//! clients.
//!
//! [`Journal`] and [`Cursor`] are all that the rest of the crate sees. `docs/journal.md` has the
//! format.

mod bell;
#[cfg(test)]
mod bell_model;
mod checkpoint;
mod cursor;
mod directory;
mod files;
mod flusher;
mod frame;
mod helper;
mod map;
mod memory;
mod record;
mod recovery;
mod relay;
mod repair;
mod store;
#[cfg(test)]
pub(crate) mod tests;
mod writer;

/// The bell's tests put a model checker's in their place.
mod primitives {
    pub(super) use parking_lot::Mutex;
    pub(super) use std::sync::atomic::{AtomicU64, AtomicUsize};
}

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use crossbeam_channel::Receiver;
use parking_lot::Mutex;

use self::bell::{Bell, Crowd};
use self::checkpoint::Opening;
use self::files::Files;
use self::map::Map;
use self::recovery::End;
use self::relay::Relay;
use self::writer::Writer;
use crate::error::{Error, Result};
use crate::id::{Epoch, Offset, SessionId};
use crate::threads::Latch;

pub(crate) use self::bell::Wake;
pub(crate) use self::checkpoint::Checkpoint;
pub(crate) use self::cursor::{Cursor, Run};
pub(crate) use self::directory::Directory;
pub(crate) use self::memory::Memory;
pub(crate) use self::record::{Entry, Nesting};
pub use self::record::{Record, RecordBuf, Taint};
pub use self::repair::Repair;
pub(crate) use self::repair::repair;
pub(crate) use self::store::Store;

const BAD_FRAME: &str = "the record fails its checksum or is missing";

/// When a record becomes visible to readers.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Durability {
    /// At once. It then survives a killed process, and is synced within 100 ms, or sooner if
    /// something that depends on it is to be acknowledged.
    #[default]
    Standard,
    /// Once it is synced, so that whatever was shown survives a power cut too.
    Strict,
}

#[derive(Clone)]
pub(crate) struct Options {
    pub(crate) durability: Durability,
    pub(crate) first_segment: usize,
    pub(crate) largest_segment: usize,
    /// The unit in which the system writes a map back.
    pub(crate) page: usize,
    /// Off in a repair, and in simulations, which call the flusher's steps themselves.
    pub(crate) background: bool,
    pub(crate) syncs: Arc<AtomicU64>,
}

impl Default for Options {
    fn default() -> Self {
        let (first_segment, largest_segment) = (64 << 10, 64 << 20);
        Self {
            durability: Durability::Standard,
            first_segment,
            largest_segment,
            page: rustix::param::page_size(),
            background: true,
            syncs: Arc::default(),
        }
    }
}

pub(crate) struct Journal {
    files: Files,
    tail: Mutex<Tail>,
    /// Each segment is mapped once, when it is first needed.
    segments: Mutex<HashMap<usize, Arc<Map>>>,
    bell: Arc<Bell>,
    relay: Relay,
    /// `None` in a read-only opening.
    writer: Option<Writer>,
    poison: OnceLock<Error>,
    poisoned: Latch,
    released: AtomicBool,
}

struct Tail {
    end: End,
    /// The flusher is woken when the end passes this.
    nudge_at: usize,
    /// Why nothing may be appended.
    refusal: Option<Error>,
}

impl Journal {
    /// Makes a session that appears whole, with `first` as its record 1, or not at all.
    pub(crate) fn create(
        store: &dyn Store,
        id: &SessionId,
        first: &Entry<'_>,
        options: &Options,
    ) -> Result<Arc<Self>> {
        let journal = Self::draft(store, id, options)?;
        let published = journal.commit(first).and_then(|_| {
            journal
                .files
                .folder
                .publish(id)
                .map_err(journal.files.failed("create"))
        });
        published.inspect_err(|_| {
            // It may have its name though that could not be synced. The first error is the one to
            // report.
            drop(journal.files.folder.delete());
            journal.release();
        })?;
        Ok(journal)
    }

    fn draft(store: &dyn Store, id: &SessionId, options: &Options) -> Result<Arc<Self>> {
        let files = Files::draft(store, id)?;
        files.create_mark()?;
        let map = files.create_segment(0, options.first_segment)?;
        let state = Checkpoint::empty(vec![Opening {
            id: Epoch::generate()?,
            start: 1,
        }]);
        files.write_checkpoint(&state)?;
        Self::start_writing(files, End { state, map }, options)
    }

    /// Takes the writer's lock, recovers, and begins an epoch.
    pub(crate) fn open(store: &dyn Store, id: &SessionId, options: &Options) -> Result<Arc<Self>> {
        let files = Files::open(store, id)?;
        files.lock()?;
        let end = recovery::recover(&files)?;
        Self::start_writing(files, end, options)
    }

    /// Opens without writing anything, whether or not another process is.
    pub(crate) fn open_read_only(store: &dyn Store, id: &SessionId) -> Result<Arc<Self>> {
        let files = Files::open(store, id)?;
        let end = recovery::inspect(&files)?;
        Ok(Self::assemble(files, end, None))
    }

    fn start_writing(files: Files, end: End, options: &Options) -> Result<Arc<Self>> {
        let writer = Writer::new(&files, &end, options)?;
        let journal = Self::assemble(files, end, Some(writer));
        if options.background {
            flusher::start(&journal)?;
        }
        Ok(journal)
    }

    fn assemble(files: Files, end: End, writer: Option<Writer>) -> Arc<Self> {
        let bell = Arc::new(Bell::default());
        bell.advance(end.state.high);
        Arc::new(Self {
            files,
            segments: Mutex::new(HashMap::from([(
                end.state.last_segment(),
                Arc::clone(&end.map),
            )])),
            tail: Mutex::new(Tail {
                end,
                nudge_at: 0,
                refusal: writer.is_none().then_some(Error::ReadOnly),
            }),
            relay: Relay::new(Arc::clone(&bell)),
            bell,
            writer,
            poison: OnceLock::new(),
            poisoned: Latch::default(),
            released: AtomicBool::new(false),
        })
    }

    /// Checks every record, and returns how many there are.
    pub(crate) fn verify(
        store: &dyn Store,
        id: &SessionId,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<u64> {
        recovery::verify(&Files::open(store, id)?, progress)
    }

    /// Removes a session that nobody has open for writing, damaged or not.
    pub(crate) fn delete(store: &dyn Store, id: &SessionId) -> Result<()> {
        let files = Files::open(store, id)?;
        files.lock()?;
        files.folder.delete().map_err(files.failed("delete"))
    }

    /// The bytes that a session takes, damaged or not.
    pub(crate) fn size(store: &dyn Store, id: &SessionId) -> Result<u64> {
        Files::open(store, id)?.size()
    }

    pub(crate) fn is_writable(&self) -> bool {
        self.writer.is_some()
    }

    pub(crate) fn has_writer(&self) -> Result<bool> {
        self.files
            .folder
            .has_writer()
            .map_err(self.files.failed("probe the lock of"))
    }

    /// The high watermark: the last offset that readers may see.
    #[inline]
    pub(crate) fn high(&self) -> u64 {
        self.bell.high()
    }

    /// Looks at the summary of all that was appended, visible yet or not. Appends wait meanwhile.
    pub(crate) fn with_state<T>(&self, look: impl FnOnce(&Checkpoint) -> T) -> T {
        look(&self.tail.lock().end.state)
    }

    /// Reads one record, waiting if strict durability still holds it back.
    pub(crate) fn with_record<T>(
        self: &Arc<Self>,
        offset: u64,
        look: impl FnOnce(Record<'_>) -> T,
    ) -> Result<T> {
        if offset > self.high() {
            self.sync()?;
        }
        let mut cursor = Cursor::seek(self, offset)?;
        if cursor.has_next() {
            cursor.read().map(look)
        } else {
            Err(self.files.damaged(offset, BAD_FRAME))
        }
    }

    /// In a read-only opening, takes in what the writer has appended since.
    pub(crate) fn refresh(&self) -> Result<()> {
        if self.is_writable() {
            return Ok(());
        }
        let mut tail = self.tail.lock();
        let end = &mut tail.end;
        let followed = self.files.mark().and_then(|mark| {
            if mark.synced > end.state.high || end.map.word(end.state.end()) != Some(0) {
                end.state.epochs = self.files.checkpoint()?.epochs;
                end.follow(&self.files, mark)?;
            }
            Ok(())
        });
        self.bell.advance(end.state.high);
        drop(tail);
        self.ring();
        match self.files.folder.is_in_place() {
            Ok(true) => followed,
            Ok(false) => Err(Error::Diverged {
                high_watermark: Offset(self.high()),
            }),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                Err(Error::UnknownSession)
            }
            Err(error) => Err(self.files.failed("follow")(error)),
        }
    }

    /// Registers `reader` for one wake-up, and returns whether it may sleep: false if record `next`
    /// is there.
    #[must_use]
    pub(crate) fn park(&self, reader: &Arc<dyn Wake>, next: u64) -> bool {
        self.bell.park(reader, next)
    }

    pub(crate) fn leave(&self, reader: &Arc<dyn Wake>) {
        self.bell.leave(reader);
    }

    /// Starts the thread that wakes readers when there are several.
    pub(crate) fn expect_crowd(&self) -> Result<()> {
        self.relay.start()
    }

    #[inline]
    fn ring(&self) {
        if self.bell.ring() == Crowd::Waiting {
            self.relay.nudge();
        }
    }

    /// The failed sync after which nothing more is taken.
    pub(crate) fn poison(&self) -> Option<&Error> {
        self.poison.get()
    }

    /// Disconnects when the journal is poisoned.
    pub(crate) fn poisoned(&self) -> &Receiver<()> {
        self.poisoned.channel()
    }

    fn segment(&self, number: usize, first_offset: u64) -> Result<Arc<Map>> {
        if let Some(map) = self.segments.lock().get(&number) {
            return Ok(Arc::clone(map));
        }
        let map = self.files.segment(number, false, first_offset)?;
        Ok(Arc::clone(
            self.segments.lock().entry(number).or_insert(map),
        ))
    }

    /// Syncs, stores a checkpoint and gives up the lock. What was appended can still be read.
    pub(crate) fn close(&self) -> Result<()> {
        self.tail.lock().refusal.get_or_insert(Error::Closed);
        // Once the lock is given up, the checkpoint's file may be another writer's.
        let writer = self
            .writer
            .as_ref()
            .filter(|_| !self.released.swap(true, SeqCst));
        let stored = writer.map_or(Ok(()), |writer| writer.finish(self));
        self.release();
        stored
    }

    /// Stops the threads and gives up the lock, and stores nothing more.
    fn release(&self) {
        self.released.store(true, SeqCst);
        self.tail.lock().refusal.get_or_insert(Error::Closed);
        self.writer.as_ref().inspect(|writer| writer.stop());
        self.relay.stop();
        self.files.folder.unlock();
    }
}
