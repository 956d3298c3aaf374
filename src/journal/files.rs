//! A session's three kinds of file: their names, their headers, and the errors that name the
//! session.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use super::checkpoint::Checkpoint;
use super::map::Map;
use super::store::{Folder, Store};
use crate::error::{Error, Result};
use crate::id::{Offset, SessionId};

const VERSION: u32 = 1;
const CHECKPOINT: &str = "checkpoint.rj";
const MARK: &str = "mark.rj";
const MARK_LEN: usize = 1536;
/// Each slot has a sector of its own, and they are written in turn, so one of them is always whole.
const MARK_SLOTS: [usize; 2] = [512, 1024];
const PREAMBLE_LEN: usize = 16;
/// Where a segment's first frame starts.
pub(super) const SEGMENT_START: usize = 32;

/// How far the journal is known to be on disk. A break at or below it is damage; one above it is a
/// torn tail.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Mark {
    pub(super) synced: u64,
    /// The writer shows nothing above the mark, so readers in other processes must not either.
    pub(super) strict: bool,
}

pub(super) struct Files {
    pub(super) id: SessionId,
    pub(super) folder: Box<dyn Folder>,
}

impl Files {
    pub(super) fn open(store: &dyn Store, id: &SessionId) -> Result<Self> {
        let folder = store.open(id).map_err(|error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory => Error::UnknownSession,
            _ => Error::io(format!("open session {id}"), error),
        })?;
        let files = Self {
            id: id.clone(),
            folder,
        };
        if files.names()?.iter().any(|name| is_ours(name)) {
            Ok(files)
        } else {
            Err(Error::UnknownSession)
        }
    }

    pub(super) fn draft(store: &dyn Store, id: &SessionId) -> Result<Self> {
        let folder = store
            .draft()
            .map_err(|error| Error::io(format!("create session {id}"), error))?;
        let files = Self {
            id: id.clone(),
            folder,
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

    pub(super) fn failed(&self, verb: &'static str) -> impl Fn(io::Error) -> Error + '_ {
        move |error| Error::io(format!("{verb} session {}", self.id), error)
    }

    #[cold]
    pub(super) fn damaged(&self, offset: u64, cause: impl Into<String>) -> Error {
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
            .filter(|name| is_ours(name))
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
        magic: &[u8; 8],
        writable: bool,
        offset: u64,
    ) -> Result<Arc<Map>> {
        let map = self.map(name, writable, offset)?;
        let preamble = map
            .bytes(0..PREAMBLE_LEN)
            .and_then(unsealed)
            .and_then(|bytes| bytes.strip_prefix(magic));
        match preamble
            .and_then(|version| version.try_into().ok())
            .map(u32::from_le_bytes)
        {
            Some(VERSION) => Ok(map),
            Some(version) if version > VERSION => Err(Error::NewerFormat {
                session: self.id.clone(),
                version,
            }),
            _ => Err(self.damaged(offset, format!("{name} has a bad header"))),
        }
    }

    pub(super) fn create_segment(&self, number: usize, len: usize) -> Result<Arc<Map>> {
        let name = segment_name(number);
        self.folder
            .install(&name, &segment_header(number, len), len)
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
        let map = self.map_checked(&name, b"rejoin-s", writable, first_offset)?;
        if map.bytes(0..SEGMENT_START) != Some(&segment_header(number, map.len())) {
            return Err(self.damaged(
                first_offset,
                format!("{name} has the wrong length or header"),
            ));
        }
        Ok(map)
    }

    pub(super) fn write_checkpoint(&self, checkpoint: &Checkpoint) -> Result<()> {
        let json = serde_json::to_vec(checkpoint).map_err(Error::invalid)?;
        let bytes = [preamble(b"rejoin-c"), sealed(json)].concat();
        self.folder
            .install(CHECKPOINT, &bytes, bytes.len())
            .map_err(self.failed("write the checkpoint of"))
    }

    pub(super) fn checkpoint(&self) -> Result<Checkpoint> {
        let map = self.map_checked(CHECKPOINT, b"rejoin-c", false, 1)?;
        let json = map.bytes(PREAMBLE_LEN..map.len()).and_then(unsealed);
        let checkpoint = json
            .and_then(|json| serde_json::from_slice(json).ok())
            .filter(Checkpoint::is_coherent);
        checkpoint.ok_or_else(|| self.damaged(1, format!("{CHECKPOINT} is unreadable")))
    }

    pub(super) fn create_mark(&self) -> Result<()> {
        let mut bytes = preamble(b"rejoin-m");
        bytes.resize(MARK_SLOTS[0], 0);
        bytes.extend(mark_slot(Mark::default()));
        self.folder
            .create(MARK, &bytes, MARK_LEN)
            .map_err(self.failed("create"))
    }

    pub(super) fn mark_file(&self, writable: bool) -> Result<MarkFile> {
        let map = self.map_checked(MARK, b"rejoin-m", writable, 1)?;
        if map.len() != MARK_LEN {
            return Err(self.damaged(1, format!("{MARK} has the wrong length")));
        }
        let mut file = MarkFile { map, next_slot: 0 };
        file.next_slot = usize::from(
            file.slot(0).map(|mark| mark.synced) > file.slot(1).map(|mark| mark.synced),
        );
        Ok(file)
    }

    pub(super) fn mark(&self) -> Result<Mark> {
        let file = self.mark_file(false)?;
        // A live writer can tear first the one slot and then the other under a reader, but not
        // again and again.
        let whole = (0..8).filter_map(|attempt| file.slot(attempt % 2));
        whole
            .max_by_key(|mark| mark.synced)
            .ok_or_else(|| self.damaged(1, format!("{MARK} is unreadable")))
    }
}

pub(super) struct MarkFile {
    map: Arc<Map>,
    next_slot: usize,
}

impl MarkFile {
    fn slot(&self, slot: usize) -> Option<Mark> {
        let (synced, rest) = (
            self.map.word(MARK_SLOTS[slot])?,
            self.map.word(MARK_SLOTS[slot] + 8)?,
        );
        let mark = Mark {
            synced,
            strict: rest & 1 == 1,
        };
        (mark_slot(mark)[8..] == rest.to_le_bytes()).then_some(mark)
    }

    pub(super) fn set(&mut self, mark: Mark) {
        for (word, bytes) in mark_slot(mark).as_chunks().0.iter().enumerate() {
            self.map.publish(
                MARK_SLOTS[self.next_slot] + word * 8,
                u64::from_le_bytes(*bytes),
            );
        }
        self.next_slot ^= 1;
    }

    pub(super) fn map(&self) -> Arc<Map> {
        Arc::clone(&self.map)
    }
}

pub(super) fn segment_name(number: usize) -> String {
    format!("segment-{number:08}.rj")
}

pub(super) fn segment_number(name: &str) -> Option<usize> {
    let number = name
        .strip_prefix("segment-")?
        .strip_suffix(".rj")?
        .parse()
        .ok()?;
    (segment_name(number) == name).then_some(number)
}

fn is_ours(name: &str) -> bool {
    name == CHECKPOINT || name == MARK || segment_number(name).is_some()
}

/// Every version keeps these sixteen bytes as they are, so that a newer file is never taken for a
/// damaged one.
fn preamble(magic: &[u8; 8]) -> Vec<u8> {
    sealed([magic.as_slice(), &VERSION.to_le_bytes()].concat())
}

fn segment_header(number: usize, len: usize) -> Vec<u8> {
    [
        preamble(b"rejoin-s"),
        (number as u64).to_le_bytes().into(),
        (len as u64).to_le_bytes().into(),
    ]
    .concat()
}

fn mark_slot(mark: Mark) -> [u8; 16] {
    let mut slot = [0; 16];
    slot[..8].copy_from_slice(&mark.synced.to_le_bytes());
    slot[8] = mark.strict.into();
    let checksum = crc_fast::crc32_iscsi(&slot[..12]);
    slot[12..].copy_from_slice(&checksum.to_le_bytes());
    slot
}

fn sealed(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(crc_fast::crc32_iscsi(&bytes).to_le_bytes());
    bytes
}

fn unsealed(bytes: &[u8]) -> Option<&[u8]> {
    let (content, checksum) = bytes.split_last_chunk()?;
    (crc_fast::crc32_iscsi(content) == u32::from_le_bytes(*checksum)).then_some(content)
}
