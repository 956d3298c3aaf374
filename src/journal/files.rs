//! Opens and stores a session's four kinds of file, with errors that name the session.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::backend::map::Map;
use super::backend::traits::{Backend, Folder};
use super::format::checkpoint::Checkpoint;
use super::format::header::{
    self, CHECKPOINT, CHECKPOINT_MAGIC, MARK, MARK_MAGIC, Magic, PACK_MAGIC, PREAMBLE_LEN,
    SEGMENT_MAGIC, SEGMENT_START, STAGED_CHECKPOINT, UNPACKED_VERSION, VERSION, is_journal_file,
    segment_header, segment_name,
};
use super::format::mark::{MARK_LEN, Mark, MarkFile};
use super::format::pack::Pack;
use crate::error::{Error, Result};
use crate::id::{Offset, SessionId};

/// Smaller pieces cost a stream some of the disk's speed.
const PIECE_BYTES: usize = 4 << 20;

pub(super) struct Files {
    pub(super) id: SessionId,
    pub(super) folder: Box<dyn Folder>,
    /// The checkpoint's. New segments get it too, so that an older release does not take a packed
    /// session whose checkpoint is lost for one that it can repair.
    version: AtomicU32,
}

impl Files {
    pub(super) fn open(store: &dyn Backend, id: &SessionId) -> Result<Self> {
        let folder = store.open(id).map_err(|error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory => Error::UnknownSession,
            _ => Error::io(format!("open session {id}"), error),
        })?;
        let files = Self {
            id: id.clone(),
            folder,
            version: UNPACKED_VERSION.into(),
        };
        if files.names()?.iter().any(|name| is_journal_file(name)) {
            Ok(files)
        } else {
            Err(Error::UnknownSession)
        }
    }

    pub(super) fn draft(store: &dyn Backend, id: &SessionId) -> Result<Self> {
        let folder = store
            .draft()
            .map_err(|error| Error::io(format!("create session {id}"), error))?;
        let files = Self {
            id: id.clone(),
            folder,
            version: UNPACKED_VERSION.into(),
        };
        files.lock()?;
        Ok(files)
    }

    pub(super) fn lock(&self) -> Result<()> {
        if self.folder.lock().map_err(self.failed("lock"))? {
            Ok(())
        } else {
            Err(Error::Locked(self.id.clone()))
        }
    }

    pub(super) fn has_writer(&self) -> Result<bool> {
        self.folder
            .has_writer()
            .map_err(self.failed("probe the lock of"))
    }

    pub(super) fn delete(&self) -> Result<()> {
        self.lock()?;
        self.folder.delete().map_err(self.failed("delete"))
    }

    pub(super) fn sync(&self, map: &Map, range: Range<usize>) -> Result<()> {
        self.folder.sync(map, range).map_err(self.failed("sync"))
    }

    /// Another session's sync then queues behind one piece of a stream, and not behind all of it.
    pub(super) fn sync_in_pieces(&self, map: &Map, mut range: Range<usize>) -> Result<()> {
        while map.is_file() && range.len() > PIECE_BYTES {
            let end = (range.start + 1).next_multiple_of(PIECE_BYTES);
            self.sync(map, range.start..end)?;
            range.start = end;
        }
        self.sync(map, range)
    }

    pub(super) fn sync_names(&self) -> Result<()> {
        self.folder.sync_names().map_err(self.failed("sync"))
    }

    pub(super) fn failed(&self, verb: &'static str) -> impl Fn(io::Error) -> Error + '_ {
        move |error| Error::io(format!("{verb} session {}", self.id), error)
    }

    /// A session that is removed under a reader loses its files too, and that is no damage.
    #[cold]
    pub(super) fn damaged(&self, offset: u64, cause: impl Into<String>) -> Error {
        if (self.folder.is_in_place()).is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            return Error::UnknownSession;
        }
        Error::Damaged {
            session: self.id.clone(),
            offset: Offset(offset),
            cause: cause.into(),
        }
    }

    pub(super) fn names(&self) -> Result<Vec<String>> {
        self.folder
            .names()
            .map_err(self.failed("list the files of"))
    }

    pub(super) fn size(&self) -> Result<u64> {
        // The writer may remove a file between the listing and the look at it.
        Ok(self
            .names()?
            .iter()
            .filter(|name| is_journal_file(name))
            .filter_map(|name| self.folder.size(name).ok())
            .sum())
    }

    /// Maps a file, whatever it holds. `offset` is the first record that is lost with it.
    pub(super) fn map(&self, name: &str, writable: bool, offset: u64) -> Result<Arc<Map>> {
        self.folder
            .map(name, writable)
            .map_err(|error| match error.kind() {
                ErrorKind::NotFound | ErrorKind::IsADirectory => {
                    self.damaged(offset, format!("{name} is missing"))
                }
                _ => self.failed("map a file of")(error),
            })
    }

    fn map_checked(
        &self,
        name: &str,
        magic: Magic,
        writable: bool,
        offset: u64,
    ) -> Result<Arc<Map>> {
        let map = self.map(name, writable, offset)?;
        let preamble = map.bytes(0..PREAMBLE_LEN);
        match preamble.and_then(|preamble| header::version(preamble, magic)) {
            Some(UNPACKED_VERSION..=VERSION) => Ok(map),
            Some(version) if version > VERSION => Err(Error::NewerFormat {
                session: self.id.clone(),
                version,
            }),
            _ => Err(self.damaged(offset, format!("{name} has a bad header"))),
        }
    }

    /// An appender may be waiting for this, so nothing is synced. The header goes to disk with the
    /// first record, whose sector it shares, and then the caller must sync the names.
    pub(super) fn create_segment(&self, number: usize, len: usize) -> Result<Arc<Map>> {
        let name = segment_name(number);
        let header = segment_header(self.version.load(Relaxed), number, len);
        self.folder
            .install_unsynced(&name, &header, len)
            .map_err(self.failed("grow"))?;
        let map = self
            .folder
            .map(&name, true)
            .map_err(self.failed("map a file of"))?;
        map.set_read_ahead(false);
        Ok(map)
    }

    pub(super) fn segment(
        &self,
        number: usize,
        writable: bool,
        first_offset: u64,
    ) -> Result<Arc<Map>> {
        let name = segment_name(number);
        let map = self.map_checked(&name, SEGMENT_MAGIC, writable, first_offset)?;
        let header = segment_header(VERSION, number, map.len());
        if map.bytes(PREAMBLE_LEN..SEGMENT_START) != header.get(PREAMBLE_LEN..) {
            return Err(self.damaged(
                first_offset,
                format!("{name} has the wrong length or header"),
            ));
        }
        Ok(map)
    }

    pub(super) fn pack(&self, pack: &Pack) -> Result<Arc<Map>> {
        self.map_checked(&pack.name(), PACK_MAGIC, false, pack.first)
    }

    pub(super) fn write_pack(&self, pack: &Pack, bytes: &[u8]) -> Result<()> {
        (self.folder.install(&pack.name(), bytes, bytes.len())).map_err(self.failed("pack"))
    }

    pub(super) fn replaced(&self, state: &Checkpoint) -> Result<Vec<String>> {
        let mut names = self.names()?;
        names.retain(|name| state.has_replaced(name));
        Ok(names)
    }

    /// The caller holds the lock, and has just stored `state`.
    pub(super) fn remove_replaced(&self, state: &Checkpoint) -> Result<()> {
        for name in self.replaced(state)? {
            (self.folder.remove(&name)).map_err(self.failed("remove an old file of"))?;
        }
        self.sync_names()
    }

    pub(super) fn reserve_segment(&self, number: usize) -> Result<()> {
        self.folder
            .reserve(&segment_name(number))
            .map_err(self.failed("grow"))
    }

    pub(super) fn write_checkpoint(&self, checkpoint: &Checkpoint) -> Result<()> {
        let bytes = checkpoint.to_bytes()?;
        self.folder
            .install(CHECKPOINT, &bytes, bytes.len())
            .map_err(self.failed("write the checkpoint of"))?;
        self.version.store(checkpoint.version(), Relaxed);
        Ok(())
    }

    /// Makes a new epoch known to readers, and to a recovery after a kill, with no sync.
    pub(super) fn stage_checkpoint(&self, checkpoint: &Checkpoint) -> Result<Arc<Map>> {
        let bytes = checkpoint.to_bytes()?;
        self.folder
            .install_unsynced(STAGED_CHECKPOINT, &bytes, bytes.len())
            .and_then(|()| self.folder.map(STAGED_CHECKPOINT, true))
            .map_err(self.failed("write the checkpoint of"))
    }

    /// Puts the staged checkpoint in the other's place, on disk. It needs no free space, and no
    /// descriptor.
    pub(super) fn settle_checkpoint(&self, staged: &Map) -> Result<()> {
        self.sync(staged, 0..staged.len())?;
        self.folder
            .rename(STAGED_CHECKPOINT, CHECKPOINT)
            .map_err(self.failed("write the checkpoint of"))?;
        self.sync_names()
    }

    pub(super) fn checkpoint(&self) -> Result<Checkpoint> {
        self.latest_checkpoint().map(|(checkpoint, _)| checkpoint)
    }

    /// The checkpoint that counts, and whether it is only staged.
    pub(super) fn latest_checkpoint(&self) -> Result<(Checkpoint, bool)> {
        // First, since the writer may be renaming it. A power cut may have left anything in it.
        let staged = match self.read_checkpoint(STAGED_CHECKPOINT) {
            Err(Error::Damaged { .. }) => None,
            staged => Some(staged?),
        };
        let stored = self.read_checkpoint(CHECKPOINT)?;
        self.version.fetch_max(stored.version(), Relaxed);
        Ok(match staged.filter(|staged| staged.reopens(&stored)) {
            Some(staged) => (staged, true),
            None => (stored, false),
        })
    }

    fn read_checkpoint(&self, name: &str) -> Result<Checkpoint> {
        let map = self.map_checked(name, CHECKPOINT_MAGIC, false, 1)?;
        let checkpoint = map
            .bytes(PREAMBLE_LEN..map.len())
            .and_then(Checkpoint::from_bytes);
        checkpoint.ok_or_else(|| self.damaged(1, format!("{name} is unreadable")))
    }

    /// Nothing is synced, and nobody can see a draft's files meanwhile.
    pub(super) fn create_in_draft(&self, checkpoint: &Checkpoint) -> Result<()> {
        let checkpoint = checkpoint.to_bytes()?;
        (self.folder)
            .create_unsynced(MARK, &MarkFile::initial_bytes(), MARK_LEN)
            .and_then(|()| (self.folder).create_unsynced(CHECKPOINT, &checkpoint, checkpoint.len()))
            .map_err(self.failed("create"))
    }

    pub(super) fn sync_file(&self, name: &str) -> Result<()> {
        let map = self.map(name, true, 1)?;
        self.sync(&map, 0..map.len())
    }

    pub(super) fn mark_file(&self, writable: bool) -> Result<MarkFile> {
        let map = self.map_checked(MARK, MARK_MAGIC, writable, 1)?;
        MarkFile::new(map).ok_or_else(|| self.damaged(1, format!("{MARK} has the wrong length")))
    }

    pub(super) fn mark(&self) -> Result<Mark> {
        self.mark_file(false)?
            .get()
            .ok_or_else(|| self.damaged(1, format!("{MARK} is unreadable")))
    }
}
