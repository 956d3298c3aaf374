//! The bytes of a slot or a pack. Numbers are little-endian.
//!
//! ```text
//! | rejoin-b | version: 4 | header length: 4 | header (JSON) | blocks | checksum: 4 |
//! ```
//!
//! The blocks are the journal's. Format 1 has plain records in their place:
//!
//! ```text
//! | ts: 8 | turn: 4 | payload: 4 | meta: 4 | kind: 1 | taint: 1 | flags: 1 | kind payload meta
//! ```

use std::io::ErrorKind;
use std::ops::{ControlFlow, RangeInclusive};

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::id::{Offset, TurnId};
use crate::journal::{
    Block, BlockHeader, BlockWriter, Entry, Journal, Nesting, Opening, Record, Taint,
};

/// Of a bucket, its heads and its batches.
pub(super) const VERSION: u32 = 2;
const PLAIN_VERSION: u32 = 1;
const PLAIN_HEADER_LEN: usize = 23;
const MAGIC: &[u8; 8] = b"rejoin-b";
const TAINTS: [Taint; 4] = [Taint::System, Taint::User, Taint::Agent, Taint::External];
const NESTINGS: [Nesting; 4] = [Nesting::Level, Nesting::Enter, Nesting::Leave, Nesting::End];
const HEADLINE: u8 = 4;

/// Records in order. A slot with none is a fence.
pub(crate) struct Batch {
    pub(super) header: Header,
    pub(super) bytes: Vec<u8>,
    /// The size of its records before compression, by which batches are cut and merged.
    pub(super) weight: u64,
    version: u32,
    records_at: usize,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Header {
    pub(super) generation: u64,
    /// The checksum of the slot before, or 0 in a pack.
    pub(super) previous: u32,
    pub(super) first: u64,
    pub(super) count: u64,
    /// Those that begin among its records.
    pub(super) epochs: Vec<Opening>,
}

#[derive(Debug)]
pub(crate) enum Flaw {
    Damaged,
    Newer(u32),
}

impl Batch {
    pub(super) fn fence(generation: u64, previous: u32, high: u64) -> Result<Self> {
        let header = Header {
            generation,
            previous,
            first: high + 1,
            count: 0,
            epochs: Vec::new(),
        };
        Self::assemble(header, Vec::new(), 0)
    }

    /// Takes records from the start of `offsets`, until it has `enough` bytes.
    pub(super) fn of(
        journal: &Journal,
        offsets: RangeInclusive<u64>,
        enough: usize,
        (generation, previous): (u64, u32),
    ) -> Result<Self> {
        let (first, mut count, mut weight) = (*offsets.start(), 0, 0);
        let (mut writer, mut blocks, mut written) = (BlockWriter::default(), Vec::new(), Ok(()));
        journal.scan(offsets, |record| {
            written = writer.push(&record, usize::MAX, &mut blocks);
            count += 1;
            weight += weight_of(&record);
            if written.is_ok() && weight < enough as u64 {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        })?;
        (written.and_then(|()| writer.flush(&mut blocks)))
            .map_err(|error| Error::io("compress records", error))?;
        let header = Header {
            generation,
            previous,
            first,
            count,
            epochs: journal.epochs(first..=first + count - 1),
        };
        Self::assemble(header, blocks, weight)
    }

    fn assemble(header: Header, mut bytes: Vec<u8>, weight: u64) -> Result<Self> {
        let json = serde_json::to_vec(&header).map_err(Error::invalid)?;
        let length = (json.len() as u32).to_le_bytes();
        let start = [MAGIC.as_slice(), &VERSION.to_le_bytes(), &length, &json].concat();
        let records_at = start.len();
        bytes.splice(0..0, start);
        bytes.extend(crc_fast::crc32_iscsi(&bytes).to_le_bytes());
        Ok(Self {
            header,
            bytes,
            weight,
            version: VERSION,
            records_at,
        })
    }

    /// Checks all of it, so that reading its records cannot fail.
    pub(crate) fn parse(bytes: Vec<u8>) -> Result<Self, Flaw> {
        let (content, checksum) = bytes.split_last_chunk().ok_or(Flaw::Damaged)?;
        let mut rest = content.strip_prefix(MAGIC).ok_or(Flaw::Damaged)?;
        if crc_fast::crc32_iscsi(content) != u32::from_le_bytes(*checksum) {
            return Err(Flaw::Damaged);
        }
        let version = match take(&mut rest).map(u32::from_le_bytes) {
            Some(version @ PLAIN_VERSION..=VERSION) => version,
            Some(version) if version > VERSION => return Err(Flaw::Newer(version)),
            _ => return Err(Flaw::Damaged),
        };
        let header = take(&mut rest)
            .and_then(|length| rest.split_off(..u32::from_le_bytes(length) as usize))
            .and_then(|json| serde_json::from_slice::<Header>(json).ok())
            .filter(Header::is_coherent)
            .ok_or(Flaw::Damaged)?;
        let records_at = content.len() - rest.len();
        let mut weight = 0;
        let weigh = &mut |record: &Record<'_>| {
            weight += weight_of(record);
            Some(())
        };
        read_records(version, &header, rest, weigh).ok_or(Flaw::Damaged)?;
        Ok(Self {
            header,
            bytes,
            weight,
            version,
            records_at,
        })
    }

    pub(super) fn is_fence(&self) -> bool {
        self.header.count == 0
    }

    /// The session's last offset once this is applied.
    pub(super) fn high(&self) -> u64 {
        self.header.first + self.header.count - 1
    }

    pub(super) fn checksum(&self) -> u32 {
        self.bytes
            .last_chunk()
            .copied()
            .map_or(0, u32::from_le_bytes)
    }

    /// Hands over each record, with the epochs that begin with it, until `take` fails.
    pub(super) fn each_record(
        &self,
        mut take: impl FnMut(&[Opening], &Record<'_>) -> Result<()>,
    ) -> Result<()> {
        let (mut epochs, mut taken) = (&self.header.epochs[..], Ok(()));
        let stored = &self.bytes[self.records_at..self.bytes.len() - 4];
        let read = read_records(self.version, &self.header, stored, &mut |record| {
            let begun = epochs.partition_point(|epoch| epoch.start <= record.offset.0);
            taken = take(epochs.split_off(..begun)?, record);
            taken.is_ok().then_some(())
        });
        // It has been read before, so only memory for a block can be lacking.
        let lacking = || Error::io("inflate records", ErrorKind::OutOfMemory);
        taken.and_then(|()| read.ok_or_else(lacking))
    }
}

impl Header {
    fn is_coherent(&self) -> bool {
        (1..1 << 53).contains(&self.first)
            && self.count < 1 << 53
            && self.epochs.is_sorted_by_key(|epoch| epoch.start)
            && (self.epochs.iter())
                .all(|epoch| (self.first..self.first + self.count).contains(&epoch.start))
    }
}

fn weight_of(record: &Record<'_>) -> u64 {
    (PLAIN_HEADER_LEN + record.entry.text_len()) as u64
}

/// `None` if `take` gives that, or `stored` is anything but the header's records.
fn read_records(
    version: u32,
    header: &Header,
    mut stored: &[u8],
    take: &mut dyn FnMut(&Record<'_>) -> Option<()>,
) -> Option<()> {
    let (mut next, end) = (header.first, header.first + header.count);
    while next < end {
        if version == PLAIN_VERSION {
            take(&read_record(&mut stored, next)?)?;
            next += 1;
            continue;
        }
        let block = BlockHeader::at(stored, 0).filter(|it| it.first == next && it.last < end)?;
        (Block::read(stored, &block)?.records()).try_for_each(|record| take(&record))?;
        (next, stored) = (block.last + 1, &stored[block.span.end..]);
    }
    stored.is_empty().then_some(())
}

fn read_record<'a>(rest: &mut &'a [u8], offset: u64) -> Option<Record<'a>> {
    let ts = u64::from_le_bytes(take(rest)?);
    let mut number = || take(rest).map(u32::from_le_bytes);
    let (turn, payload, meta) = (number()?, number()?, number()?);
    let [kind, taint, flags] = take(rest)?;
    let mut text = |len: u32| simdutf8::basic::from_utf8(rest.split_off(..len as usize)?).ok();
    let entry = Entry {
        // In a journal, a frame with no kind is a seal.
        kind: text(kind.into()).filter(|kind| !kind.is_empty())?,
        payload: text(payload)?,
        meta: text(meta)?,
        taint: *TAINTS.get(usize::from(taint))?,
        turn: (turn != 0).then_some(TurnId(turn)),
        nesting: NESTINGS[usize::from(flags & 3)],
        headline: flags & HEADLINE != 0,
    };
    Some(Record {
        offset: Offset(offset),
        ts,
        entry,
    })
}

fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    rest.split_off(..N)?.try_into().ok()
}
