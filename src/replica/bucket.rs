//! The objects in a bucket by their names, and how a session's are read.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::batch::{Batch, Flaw, VERSION};
use super::head::{Head, Pack, Position};
use super::objects::{Condition, OUTAGE, Object, Objects};
use crate::error::{Error, Result};
use crate::id::{Offset, SessionId};
use crate::journal::Opening;

/// A reader stops here, though a writer keeps ahead of it. A writer leaves far fewer unpacked.
const MOST_SLOTS: usize = 32;
/// How often a reader starts again because what it was reading has been packed.
pub(super) const MOST_RESTARTS: usize = 16;

#[derive(Clone)]
pub(crate) struct Bucket {
    objects: Arc<dyn Objects>,
    url: Arc<str>,
    pub(super) sizes: Sizes,
}

/// How a writer cuts records into objects. Readers assume none of it.
#[derive(Clone, Copy)]
pub(super) struct Sizes {
    pub(super) slot_bytes: usize,
    pub(super) pack_bytes: usize,
    /// With this many slots, all but `kept_slots` are packed.
    pub(super) pack_at: usize,
    pub(super) kept_slots: usize,
}

const SIZES: Sizes = Sizes {
    slot_bytes: 1 << 20,
    pack_bytes: 16 << 20,
    pack_at: 16,
    kept_slots: 4,
};

/// A head, and the tag on which a change of it is conditional.
#[derive(Clone)]
pub(crate) struct Tagged {
    pub(crate) head: Head,
    pub(super) tag: String,
}

/// The slots after `start`, and a head that was read after them.
pub(super) struct Tail {
    pub(super) tagged: Tagged,
    pub(super) start: Position,
    pub(super) slots: Vec<Batch>,
    /// There may have been more.
    pub(super) is_cut: bool,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

pub(super) fn slot_key(id: &SessionId, slot: u64) -> String {
    format!("log/{id}/{slot:020}")
}

pub(super) fn pack_key(id: &SessionId, pack: &Pack) -> String {
    let Pack {
        generation,
        first,
        last,
        checksum,
        ..
    } = pack;
    format!("packs/{id}/{generation}-{first}-{last}-{checksum:08x}")
}

pub(super) fn to_json(content: &impl Serialize) -> Result<Vec<u8>> {
    versioned(VERSION, content)
}

/// A heartbeat keeps version 1, since a host takes one that it cannot read for a dead host's.
pub(super) fn beat_to_json(beat: &impl Serialize) -> Result<Vec<u8>> {
    versioned(1, beat)
}

fn versioned(version: u32, content: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(&Versioned { version, content }).map_err(Error::invalid)
}

pub(super) fn from_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Flaw> {
    #[derive(Deserialize)]
    struct Version {
        version: u32,
    }
    match serde_json::from_slice(bytes) {
        Ok(Version {
            version: 1..=VERSION,
        }) => serde_json::from_slice(bytes).map_err(|_| Flaw::Damaged),
        Ok(Version { version }) if version > VERSION => Err(Flaw::Newer(version)),
        _ => Err(Flaw::Damaged),
    }
}

impl Bucket {
    pub(super) fn new(objects: Arc<dyn Objects>, url: &str) -> Self {
        Self {
            objects,
            url: url.into(),
            sizes: SIZES,
        }
    }

    pub(super) fn url(&self) -> &str {
        &self.url
    }

    pub(super) fn failed(&self, cause: io::Error) -> Error {
        Error::io(format!("use {}", self.url), cause)
    }

    /// An error after which the call is made again.
    pub(super) fn unsettled(&self, cause: &str) -> Error {
        self.failed(io::Error::new(OUTAGE, cause))
    }

    pub(super) fn too_fast(&self) -> Error {
        self.unsettled("the session changes faster than it can be read")
    }

    pub(super) fn unfit(&self, cause: impl Into<String>) -> Error {
        self.failed(io::Error::new(ErrorKind::Unsupported, cause.into()))
    }

    pub(super) fn get(&self, key: &str) -> Result<Option<Object>> {
        self.objects.get(key).map_err(|cause| self.failed(cause))
    }

    pub(super) fn put(&self, key: &str, bytes: &[u8]) -> Result<()> {
        self.put_if(key, bytes, Condition::None).map(drop)
    }

    pub(super) fn put_if(
        &self,
        key: &str,
        bytes: &[u8],
        condition: Condition<'_>,
    ) -> Result<Option<String>> {
        let put = self.objects.put(key, bytes, condition);
        put.map_err(|cause| self.failed(cause))
    }

    pub(super) fn delete(&self, key: &str) -> Result<()> {
        self.objects.delete(key).map_err(|cause| self.failed(cause))
    }

    pub(super) fn list(
        &self,
        prefix: &str,
        after: Option<&str>,
        most: usize,
    ) -> Result<Vec<String>> {
        let keys = self.objects.list(prefix, after, most);
        keys.map_err(|cause| self.failed(cause))
    }

    /// Leaves nothing of a session but its present objects, also in a bucket with versions.
    pub(super) fn erase_old_versions(&self, id: &SessionId) -> Result<()> {
        [
            format!("heads/{id}"),
            format!("packs/{id}/"),
            format!("log/{id}/"),
        ]
        .iter()
        .try_for_each(|prefix| self.objects.erase_old_versions(prefix))
        .map_err(|cause| self.failed(cause))
    }

    pub(crate) fn head(&self, id: &SessionId) -> Result<Option<Tagged>> {
        let key = format!("heads/{id}");
        let Some(Object { bytes, tag }) = self.get(&key)? else {
            return Ok(None);
        };
        match from_json::<Head>(&bytes) {
            Ok(head) if head.is_coherent() => Ok(Some(Tagged { head, tag })),
            other => Err(self.flawed(id, 1, &key, other.err().unwrap_or(Flaw::Damaged))),
        }
    }

    pub(crate) fn live_head(&self, id: &SessionId) -> Result<Tagged> {
        let tagged = self.head(id)?.filter(|tagged| tagged.head.exists());
        tagged.ok_or(Error::UnknownSession)
    }

    /// The head of a session that has had one. It is never deleted.
    pub(super) fn known_head(&self, id: &SessionId) -> Result<Tagged> {
        let missing = || self.flawed(id, 1, &format!("heads/{id}"), Flaw::Damaged);
        self.head(id)?.ok_or_else(missing)
    }

    /// Replaces the head if it is still `old`, and returns what is there afterwards.
    pub(super) fn swap_head(
        &self,
        id: &SessionId,
        old: Option<&Tagged>,
        new: &Head,
    ) -> Result<Tagged> {
        let condition = old.map_or(Condition::Absent, |old| Condition::Tag(&old.tag));
        match self.put_if(&format!("heads/{id}"), &to_json(new)?, condition)? {
            Some(tag) => Ok(Tagged {
                head: new.clone(),
                tag,
            }),
            None => self.known_head(id),
        }
    }

    /// The slots after `from`, or after the packs if those have passed it.
    pub(super) fn tail(&self, id: &SessionId, mut from: Position) -> Result<Tail> {
        for _ in 0..MOST_RESTARTS {
            let mut objects = Vec::new();
            while objects.len() < MOST_SLOTS
                && let Some(object) =
                    self.get(&slot_key(id, from.slot + 1 + objects.len() as u64))?
            {
                objects.push(object.bytes);
            }
            let is_cut = objects.len() == MOST_SLOTS;
            // A slot is deleted only after a head lists its pack. So one that this head does not
            // cover had never been deleted when it was read, and a missing one was the end.
            let tagged = self.known_head(id)?;
            let packed = tagged.head.packed;
            if packed.slot >= from.slot {
                let covered = usize::try_from(packed.slot - from.slot).unwrap_or(usize::MAX);
                from = packed;
                if covered > objects.len() {
                    continue;
                }
                objects.drain(..covered);
            }
            let mut tail = Tail {
                tagged,
                start: from,
                slots: Vec::new(),
                is_cut,
            };
            for bytes in objects {
                tail.slots.push(self.slot_after(id, tail.end(), bytes)?);
            }
            let end = tail.end();
            if end.high >= tail.tagged.head.high || is_cut {
                return Ok(tail);
            }
            // The head knows of later records. Their slot was written just now, or is lost.
            let key = slot_key(id, end.slot + 1);
            if self.get(&key)?.is_none() && self.known_head(id)?.head.packed.slot <= end.slot {
                return Err(self.flawed(id, end.high + 1, &key, Flaw::Damaged));
            }
            if !tail.slots.is_empty() {
                return Ok(tail);
            }
        }
        Err(self.too_fast())
    }

    fn slot_after(&self, id: &SessionId, end: Position, bytes: Vec<u8>) -> Result<Batch> {
        match Batch::parse(bytes) {
            Ok(slot)
                if (slot.header.previous, slot.header.first) == (end.checksum, end.high + 1) =>
            {
                Ok(slot)
            }
            other => {
                let flaw = other.err().unwrap_or(Flaw::Damaged);
                Err(self.flawed(id, end.high + 1, &slot_key(id, end.slot + 1), flaw))
            }
        }
    }

    /// `None` if it has been merged into another since the head was read.
    pub(super) fn pack(&self, id: &SessionId, pack: &Pack) -> Result<Option<Batch>> {
        let key = pack_key(id, pack);
        let flaw = match self.get(&key)?.map(|object| Batch::parse(object.bytes)) {
            Some(Ok(batch))
                if (batch.header.first, batch.high(), batch.checksum())
                    == (pack.first, pack.last, pack.checksum) =>
            {
                return Ok(Some(batch));
            }
            None if !self.known_head(id)?.head.packs.contains(pack) => return Ok(None),
            Some(Err(flaw)) => flaw,
            _ => Flaw::Damaged,
        };
        Err(self.flawed(id, pack.first, &key, flaw))
    }

    fn flawed(&self, id: &SessionId, offset: u64, key: &str, flaw: Flaw) -> Error {
        let session = id.clone();
        match flaw {
            Flaw::Newer(version) => Error::NewerFormat { session, version },
            Flaw::Damaged => Error::Damaged {
                session,
                offset: Offset(offset),
                cause: format!("{key} in {} is altered or missing", self.url),
            },
        }
    }
}

impl Position {
    pub(super) fn after(self, slot: &Batch) -> Self {
        Self {
            slot: self.slot + 1,
            high: slot.high(),
            checksum: slot.checksum(),
        }
    }
}

impl Tail {
    pub(super) fn end(&self) -> Position {
        self.slots.iter().fold(self.start, Position::after)
    }

    /// All of the session's epochs, if this starts where the packs end.
    pub(super) fn epochs(&self) -> Vec<Opening> {
        let packed = self.tagged.head.packed_epochs();
        let later = self.slots.iter().flat_map(|slot| &slot.header.epochs);
        packed.chain(later).cloned().collect()
    }
}
