//! A pack: a preamble and then blocks. Its name follows from its content, which never changes.

use std::io;

use serde::{Deserialize, Serialize};

use super::block::{BlockHeader, BlockWriter};
use super::header::{PACK_MAGIC, PREAMBLE_LEN, VERSION, preamble};
use crate::journal::record::Record;

/// It bounds the gap that a repair fills for a pack that is lost.
pub(crate) const MOST_RECORDS: u64 = 1 << 20;
/// A list reads record 1 and the first prompt of every session, so their block is short.
const FIRST_BLOCK_RECORDS: u64 = 64;

/// A pack, as a checkpoint names it.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pack {
    pub(crate) first: u64,
    pub(crate) last: u64,
    /// Of the whole file.
    pub(crate) crc: u32,
}

impl Pack {
    pub(crate) fn name(&self) -> String {
        format!("pack-{}-{}-{:08x}.rj", self.first, self.last, self.crc)
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        let mut parts = name.strip_prefix("pack-")?.strip_suffix(".rj")?.split('-');
        let pack = Self {
            first: parts.next()?.parse().ok()?,
            last: parts.next()?.parse().ok()?,
            crc: u32::from_str_radix(parts.next()?, 16).ok()?,
        };
        (pack.is_coherent() && pack.name() == name).then_some(pack)
    }

    pub(crate) fn is_coherent(&self) -> bool {
        (1..1 << 53).contains(&self.first)
            && (self.first..self.first + MOST_RECORDS).contains(&self.last)
    }
}

/// How a writer cuts records into blocks and packs. Readers assume none of it.
#[derive(Clone, Copy)]
pub(crate) struct PackSizes {
    pub(crate) block_records: usize,
    /// A pack is made in memory, and the last one is written again whenever it grows.
    pub(crate) pack_bytes: usize,
}

impl Default for PackSizes {
    fn default() -> Self {
        Self {
            block_records: 2048,
            pack_bytes: 1 << 20,
        }
    }
}

pub(crate) struct PackWriter {
    sizes: PackSizes,
    first: u64,
    next: u64,
    bytes: Vec<u8>,
    block: BlockWriter,
}

impl PackWriter {
    pub(crate) fn new(first: u64, sizes: PackSizes) -> Self {
        Self {
            sizes,
            first,
            next: first,
            bytes: preamble(PACK_MAGIC, VERSION),
            block: BlockWriter::default(),
        }
    }

    /// Goes on with a pack, unless that is full or damaged. Its last block may be short, and is
    /// left out to be made again.
    pub(crate) fn extending(pack: &Pack, file: &[u8], sizes: PackSizes) -> Option<Self> {
        let has_room = file.len() < sizes.pack_bytes && pack.last - pack.first + 1 < MOST_RECORDS;
        if !has_room || crc_fast::crc32_iscsi(file) != pack.crc {
            return None;
        }
        let last = BlockHeader::all(file, PREAMBLE_LEN).last()?;
        (pack.first..=pack.last)
            .contains(&last.first)
            .then(|| Self {
                next: last.first,
                bytes: file[..last.span.start].to_vec(),
                ..Self::new(pack.first, sizes)
            })
    }

    /// The offset that `push` expects.
    pub(crate) fn next(&self) -> u64 {
        self.next
    }

    pub(crate) fn is_full(&self) -> bool {
        self.bytes.len() >= self.sizes.pack_bytes || self.next - self.first >= MOST_RECORDS
    }

    /// Returns whether that has closed a block.
    pub(crate) fn push(&mut self, record: &Record<'_>) -> io::Result<bool> {
        let most = match self.next == FIRST_BLOCK_RECORDS + 1 {
            true => 1,
            false => self.sizes.block_records,
        };
        let before = self.bytes.len();
        self.block.push(record, most, &mut self.bytes)?;
        self.next += 1;
        Ok(self.bytes.len() > before)
    }

    /// The pack and its file, unless it has no record.
    pub(crate) fn finish(mut self) -> io::Result<Option<(Pack, Vec<u8>)>> {
        self.block.flush(&mut self.bytes)?;
        let pack = Pack {
            first: self.first,
            last: self.next - 1,
            crc: crc_fast::crc32_iscsi(&self.bytes),
        };
        Ok((self.next > self.first).then_some((pack, self.bytes)))
    }
}
