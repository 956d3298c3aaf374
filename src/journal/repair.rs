//! Rebuilds a damaged session from every record that can still be read, at the offsets that they
//! had.

use std::cmp::Reverse;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use super::backend::traits::Backend;
use super::files::Files;
use super::format::block::{Block, BlockHeader};
use super::format::frame;
use super::format::header::{SEGMENT_START, segment_name, segment_number};
use super::format::pack::{self, Pack};
use super::handle::Journal;
use super::options::Options;
use super::record::{Entry, Record, Taint};
use super::recovery;
use crate::error::{Error, Result};
use crate::id::{Offset, SessionId};

/// What [`Host::repair`](crate::Host::repair) did.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Repair {
    /// How many records were kept.
    pub kept: u64,
    /// The records that could not be read. Those before a kept one are now of kind
    /// [`RECORD_LOST`](crate::kind::RECORD_LOST).
    pub lost: Vec<RangeInclusive<Offset>>,
    /// Where the damaged files are now. In a [supplied store](crate::store), the session's id and
    /// the pattern of their names.
    pub set_aside: PathBuf,
}

/// Returns `None` if the session is whole. `placeholder` is the kind that stands in for a lost
/// record.
pub(crate) fn repair(
    store: &dyn Backend,
    id: &SessionId,
    placeholder: &str,
    options: &Options,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<Option<Repair>> {
    let old = Files::open(store, id)?;
    old.lock()?;
    match recovery::verify(&old, progress) {
        Ok(_) => return Ok(None),
        Err(Error::Damaged { .. }) => {}
        Err(other) => return Err(other),
    }
    // One new epoch and no old ones: every reader that resumes is told that it has diverged.
    let new = Journal::draft(
        store,
        id,
        &Options {
            pools: None,
            ..options.clone()
        },
    )?;
    let mut salvage = Salvage {
        new: &new,
        largest_segment: options.largest_segment,
        placeholder,
        packed: 0,
        high: 0,
        ts: 0,
        epoch: 0,
        kept: 0,
        lost: Vec::new(),
    };
    let copied = salvage.copy(&old, progress).and_then(|()| new.checkpoint());
    let replaced = copied.and_then(|()| {
        new.contents
            .files
            .folder
            .replace(id)
            .map_err(old.failed("replace"))
    });
    if replaced.is_err() {
        new.abandon();
    }
    let set_aside = replaced?;
    if salvage.packed > 0
        && let Err(error) = new.pack(options)
    {
        tracing::warn!(session = %id, %error, "it is repaired, but cannot be packed again");
    }
    new.close()?;
    Ok(Some(Repair {
        kept: salvage.kept,
        lost: salvage.lost,
        set_aside,
    }))
}

struct Salvage<'a> {
    new: &'a Journal,
    largest_segment: usize,
    placeholder: &'a str,
    /// How far the packs went.
    packed: u64,
    high: u64,
    ts: u64,
    epoch: u32,
    kept: u64,
    lost: Vec<RangeInclusive<Offset>>,
}

impl Salvage<'_> {
    fn copy(&mut self, old: &Files, progress: &mut dyn FnMut(u64, u64)) -> Result<()> {
        let marked = readable(old.mark())?.map(|mark| mark.synced);
        let checkpoint = readable(old.checkpoint())?;
        let synced = marked
            .max(checkpoint.as_ref().map(|checkpoint| checkpoint.high))
            .unwrap_or(0);
        let names = old.names()?;
        // What the checkpoint does not name is left over, and may have what a rewrite took out.
        let (mut packs, mut previous, extents) = match checkpoint {
            Some(stored) => (
                stored.packs.to_vec(),
                stored.first_segment(),
                stored.segments,
            ),
            None => (
                names.iter().filter_map(|name| Pack::named(name)).collect(),
                0,
                Vec::new(),
            ),
        };
        packs.sort_unstable_by_key(|pack| (pack.first, Reverse(pack.last)));
        for pack in packs {
            self.copy_pack(old, &pack)?;
            progress(self.high, synced.max(self.high));
        }
        let synced = synced.max(self.packed);
        let numbers = names.iter().filter_map(|name| segment_number(name));
        let mut numbers: Vec<usize> = numbers.filter(|number| *number >= previous).collect();
        numbers.sort_unstable();
        for number in numbers {
            readable(old.segment(number, false, 1))?;
            let Some(map) = readable(old.map(&segment_name(number), false, 1))? else {
                continue;
            };
            // No more can have been lost than fits in the segments passed, so a wild offset cannot
            // fill the disk. One that was made for a batch may be larger than the rest can be.
            let passed = (previous..=number).take(17).map(|number| {
                let filled = extents.get(number).map_or(0, |extent| extent.end);
                filled.max(self.largest_segment) as u64
            });
            let widest_gap = passed.sum::<u64>() / frame::HEADER_LEN as u64;
            let mut at = SEGMENT_START;
            while let Some((_, frame)) = frame::find(&map, at..map.len()) {
                at = frame.end;
                let offset = frame.record.offset.0;
                // Above the mark a break is a torn tail, and what lies beyond it was never
                // promised.
                let in_reach =
                    marked.is_none() || offset <= synced.max(self.high).saturating_add(1);
                let follows = offset > self.high
                    && offset.saturating_sub(self.high.max(self.packed)) <= widest_gap
                    && frame.epoch >= self.epoch;
                if frame.is_seal() || !follows || !in_reach {
                    continue;
                }
                self.keep(&frame.record)?;
                self.epoch = frame.epoch;
            }
            previous = number;
            progress(self.high, synced.max(self.high));
        }
        if self.high < synced {
            self.lost.push(Offset(self.high + 1)..=Offset(synced));
        }
        if self.high == 0 {
            self.new
                .append(&Entry::new(self.placeholder, Taint::System, "{}"))?;
        }
        Ok(())
    }

    fn copy_pack(&mut self, old: &Files, pack: &Pack) -> Result<()> {
        // A wild name cannot fill the disk either.
        if pack.first > self.packed + 4 * pack::MOST_RECORDS {
            return Ok(());
        }
        self.packed = self.packed.max(pack.last);
        readable(old.pack(pack))?;
        let Some(map) = readable(old.map(&pack.name(), false, 1))? else {
            return Ok(());
        };
        let bytes = map.bytes(0..map.len()).unwrap_or_default();
        let headers = BlockHeader::all(bytes, 0)
            .filter(|header| pack.first <= header.first && header.last <= pack.last);
        for block in headers.filter_map(|header| Block::read(bytes, &header)) {
            for record in block.records() {
                if record.offset.0 > self.high {
                    self.keep(&record)?;
                }
            }
        }
        Ok(())
    }

    fn keep(&mut self, record: &Record<'_>) -> Result<()> {
        self.fill_to(record.offset.0 - 1)?;
        self.high = self.new.append_at(&record.entry, record.ts)?.0;
        self.ts = record.ts;
        self.kept += 1;
        Ok(())
    }

    fn fill_to(&mut self, last: u64) -> Result<()> {
        if self.high < last {
            self.lost.push(Offset(self.high + 1)..=Offset(last));
        }
        while self.high < last {
            self.high = self
                .new
                .append_at(&Entry::new(self.placeholder, Taint::System, "{}"), self.ts)?
                .0;
        }
        Ok(())
    }
}

/// Damage is what a repair works around; any other error stops it.
fn readable<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::Damaged { .. }) => Ok(None),
        other => other.map(Some),
    }
}
