//! The mark: how far the journal is known to be on disk.

use std::sync::Arc;

use super::header::{MARK_MAGIC, UNPACKED_VERSION, preamble};
use crate::journal::backend::map::Map;

pub(crate) const MARK_LEN: usize = 1536;
/// Each slot has a sector of its own, and they are written in turn, so one of them is always whole.
const SLOTS: [usize; 2] = [512, 1024];

/// A break at or below `synced` is damage; one above it is a torn tail.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Mark {
    pub(crate) synced: u64,
    /// The writer shows nothing above the mark, so readers in other processes must not either.
    pub(crate) strict: bool,
}

impl Mark {
    fn to_bytes(self) -> [u8; 16] {
        let mut slot = [0; 16];
        slot[..8].copy_from_slice(&self.synced.to_le_bytes());
        slot[8] = self.strict.into();
        let checksum = crc_fast::crc32_iscsi(&slot[..12]);
        slot[12..].copy_from_slice(&checksum.to_le_bytes());
        slot
    }
}

pub(crate) struct MarkFile {
    map: Arc<Map>,
    next_slot: usize,
}

impl MarkFile {
    /// How a new file starts. Zeros follow.
    pub(crate) fn initial_bytes() -> Vec<u8> {
        let mut bytes = preamble(MARK_MAGIC, UNPACKED_VERSION);
        bytes.resize(SLOTS[0], 0);
        bytes.extend(Mark::default().to_bytes());
        bytes
    }

    /// `None` if the file has the wrong length.
    pub(crate) fn new(map: Arc<Map>) -> Option<Self> {
        let mut file = Self { map, next_slot: 0 };
        let [first, second] = [0, 1].map(|slot| file.slot(slot).map(|mark| mark.synced));
        file.next_slot = usize::from(first > second);
        (file.map.len() == MARK_LEN).then_some(file)
    }

    pub(crate) fn get(&self) -> Option<Mark> {
        // A live writer can tear first one slot and then the other under a reader, but not again
        // and again.
        let whole = (0..8).filter_map(|attempt| self.slot(attempt % 2));
        whole.max_by_key(|mark| mark.synced)
    }

    #[allow(unsafe_code)]
    pub(crate) fn set(&mut self, mark: Mark) {
        for (word, bytes) in mark.to_bytes().as_chunks().0.iter().enumerate() {
            let at = SLOTS[self.next_slot] + word * 8;
            // SAFETY: the slots are only ever read by `Map::word`.
            unsafe { self.map.publish(at, u64::from_le_bytes(*bytes)) };
        }
        self.next_slot ^= 1;
    }

    pub(crate) fn map(&self) -> Arc<Map> {
        Arc::clone(&self.map)
    }

    fn slot(&self, slot: usize) -> Option<Mark> {
        let synced = self.map.word(SLOTS[slot])?;
        let rest = self.map.word(SLOTS[slot] + 8)?;
        let mark = Mark {
            synced,
            strict: rest & 1 == 1,
        };
        (mark.to_bytes()[8..] == rest.to_le_bytes()).then_some(mark)
    }
}
