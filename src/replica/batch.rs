//! The bytes of a slot or a pack. Numbers are little-endian.
//!
//! ```text
//! | rejoin-b | version: 4 | header length: 4 | header (JSON) | records | checksum: 4 |
//!
//! record: | ts: 8 | turn: 4 | payload: 4 | meta: 4 | kind: 1 | taint: 1 | flags: 1 | kind payload meta
//! ```

use std::ops::{ControlFlow, RangeInclusive};

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::id::{Offset, TurnId};
use crate::journal::{Entry, Journal, Nesting, Opening, Record, Taint};

/// Of everything in a bucket.
pub(super) const VERSION: u32 = 1;
const MAGIC: &[u8; 8] = b"rejoin-b";
const TAINTS: [Taint; 4] = [Taint::System, Taint::User, Taint::Agent, Taint::External];
const NESTINGS: [Nesting; 4] = [Nesting::Level, Nesting::Enter, Nesting::Leave, Nesting::End];
const HEADLINE: u8 = 4;

/// Records in order. A slot with none is a fence.
pub(crate) struct Batch {
    pub(super) header: Header,
    pub(super) bytes: Vec<u8>,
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
        Self::assemble(header, Vec::new())
    }

    /// Takes records from the start of `offsets`, until it has `enough` bytes.
    pub(super) fn of(
        journal: &Journal,
        offsets: RangeInclusive<u64>,
        enough: usize,
        (generation, previous): (u64, u32),
    ) -> Result<Self> {
        let (first, mut count, mut records) = (*offsets.start(), 0, Vec::new());
        journal.scan(offsets, |record| {
            write_record(&mut records, &record);
            count += 1;
            if records.len() < enough {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        })?;
        let header = Header {
            generation,
            previous,
            first,
            count,
            epochs: journal.epochs(first..=first + count - 1),
        };
        Self::assemble(header, records)
    }

    fn assemble(header: Header, mut bytes: Vec<u8>) -> Result<Self> {
        let json = serde_json::to_vec(&header).map_err(Error::invalid)?;
        let length = (json.len() as u32).to_le_bytes();
        let start = [MAGIC.as_slice(), &VERSION.to_le_bytes(), &length, &json].concat();
        let records_at = start.len();
        bytes.splice(0..0, start);
        bytes.extend(crc_fast::crc32_iscsi(&bytes).to_le_bytes());
        Ok(Self {
            header,
            bytes,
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
        match take(&mut rest).map(u32::from_le_bytes) {
            Some(VERSION) => {}
            Some(version) if version > VERSION => return Err(Flaw::Newer(version)),
            _ => return Err(Flaw::Damaged),
        }
        let header = take(&mut rest)
            .and_then(|length| rest.split_off(..u32::from_le_bytes(length) as usize))
            .and_then(|json| serde_json::from_slice::<Header>(json).ok())
            .filter(Header::is_coherent)
            .ok_or(Flaw::Damaged)?;
        let records_at = content.len() - rest.len();
        let are_whole = (0..header.count).all(|_| read_record(&mut rest, 0).is_some());
        if !are_whole || !rest.is_empty() {
            return Err(Flaw::Damaged);
        }
        Ok(Self {
            header,
            bytes,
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

    /// Each record, and the epochs that begin with it.
    pub(crate) fn records(&self) -> impl Iterator<Item = (&[Opening], Record<'_>)> {
        let (mut rest, mut epochs) = (&self.bytes[self.records_at..], &self.header.epochs[..]);
        (self.header.first..=self.high()).map_while(move |offset| {
            let begun = epochs
                .iter()
                .take_while(|epoch| epoch.start == offset)
                .count();
            Some((epochs.split_off(..begun)?, read_record(&mut rest, offset)?))
        })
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

fn write_record(out: &mut Vec<u8>, record: &Record<'_>) {
    let entry = &record.entry;
    let flags = entry.nesting as u8 | if entry.headline { HEADLINE } else { 0 };
    out.extend(record.ts.to_le_bytes());
    out.extend(entry.turn.map_or(0, |turn| turn.0).to_le_bytes());
    out.extend((entry.payload.len() as u32).to_le_bytes());
    out.extend((entry.meta.len() as u32).to_le_bytes());
    out.extend([entry.kind.len() as u8, entry.taint as u8, flags]);
    for text in [entry.kind, entry.payload, entry.meta] {
        out.extend_from_slice(text.as_bytes());
    }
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
