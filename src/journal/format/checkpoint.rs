//! What would otherwise take a scan of the whole journal to know.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::header::{
    CHECKPOINT_MAGIC, SEGMENT_START, UNPACKED_VERSION, VERSION, preamble, segment_number, verified,
    with_checksum,
};
use super::pack::Pack;
use crate::error::{Error, Result};
use crate::id::{Epoch, TurnId};
use crate::journal::record::{Nesting, Record};
use crate::random::new_epoch;

/// The journal as of its record `high`. The writer keeps one current, and stores it at each roll
/// and at close.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Checkpoint {
    pub(crate) high: u64,
    /// The time of record `high`.
    pub(crate) ts: u64,
    pub(crate) last_turn: u32,
    /// The depth of each turn that has not ended.
    pub(crate) open_turns: BTreeMap<TurnId, u32>,
    /// The offset of the latest headline, or 0.
    pub(crate) headline: u64,
    /// The offset of the latest record of each kind, most recent first.
    pub(crate) latest: Vec<(String, u64)>,
    /// Each that there has been, by its number.
    pub(crate) segments: Vec<Extent>,
    /// They hold the records from 1 on, in order.
    #[serde(default, skip_serializing_if = "<[Pack]>::is_empty")]
    pub(crate) packs: Arc<[Pack]>,
    /// In the order in which they began. A frame names its epoch by the index here.
    pub(crate) epochs: Vec<Opening>,
    /// The writer closed the journal here, so only zeros follow.
    pub(crate) closed: bool,
}

/// The used part of a segment.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub(crate) first: u64,
    pub(crate) end: usize,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Opening {
    pub(crate) id: Epoch,
    pub(crate) start: u64,
}

/// What an epoch says as readers are told it: `<its id>.<the one before>.<the last offset of that>`.
/// An epoch in which nothing is appended is never stored, and its readers must still be able to
/// resume. An id itself means nothing.
pub(crate) struct Lineage<'a> {
    own: &'a str,
    before: Option<(&'a str, u64)>,
}

impl<'a> Lineage<'a> {
    pub(crate) fn tell(id: &Epoch, before: &Epoch, last_before: u64) -> Epoch {
        format!("{id}.{before}.{last_before}").as_str().into()
    }

    fn of(told: &'a Epoch) -> Self {
        let mut parts = told.as_str().split('.');
        Self {
            own: parts.next().unwrap_or_default(),
            before: (parts.next()).zip(parts.next().and_then(|last| last.parse().ok())),
        }
    }
}

impl Checkpoint {
    pub(crate) fn empty(epochs: Vec<Opening>) -> Self {
        Self {
            high: 0,
            ts: 0,
            last_turn: 0,
            open_turns: BTreeMap::new(),
            headline: 0,
            latest: Vec::new(),
            segments: vec![Extent {
                first: 1,
                end: SEGMENT_START,
            }],
            packs: Arc::default(),
            epochs,
            closed: false,
        }
    }

    /// The whole file.
    pub(crate) fn to_bytes(&self) -> Result<Vec<u8>> {
        let json = serde_json::to_vec(self).map_err(Error::invalid)?;
        Ok([
            preamble(CHECKPOINT_MAGIC, self.version()),
            with_checksum(json),
        ]
        .concat())
    }

    /// Reads what follows the file's preamble.
    pub(crate) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        serde_json::from_slice(verified(bytes)?)
            .ok()
            .filter(Self::is_coherent)
    }

    /// Whether a stored checkpoint is safe to compute with.
    fn is_coherent(&self) -> bool {
        let placed = |extent: &Extent| {
            (SEGMENT_START..=u32::MAX as usize).contains(&extent.end)
                && extent.end.is_multiple_of(8)
        };
        let are_joined = |pair: &[Pack]| pair[0].last + 1 == pair[1].first;
        self.high < 1 << 53
            && self.packs.iter().all(Pack::is_coherent)
            && self.packs.first().is_none_or(|pack| pack.first == 1)
            && self.packs.windows(2).all(are_joined)
            && self.packed() <= self.high
            && !self.epochs.is_empty()
            && self.epochs.is_sorted_by_key(|opening| opening.start)
            && self
                .segments
                .first()
                .is_some_and(|extent| extent.first == 1)
            && self
                .segments
                .iter()
                .all(|extent| placed(extent) && extent.first <= self.high + 1)
            && self.segments.is_sorted_by_key(|extent| extent.first)
            && self
                .latest
                .iter()
                .all(|(_, offset)| (1..=self.high).contains(offset))
            && self.headline <= self.high
    }

    pub(crate) fn version(&self) -> u32 {
        match self.packs.is_empty() {
            true => UNPACKED_VERSION,
            false => VERSION,
        }
    }

    /// The last offset that is in a pack, or 0.
    pub(crate) fn packed(&self) -> u64 {
        self.packs.last().map_or(0, |pack| pack.last)
    }

    pub(crate) fn pack_of(&self, offset: u64) -> Option<Pack> {
        let index = self.packs.partition_point(|pack| pack.last < offset);
        self.packs.get(index).copied()
    }

    /// The segment that has, or will have, the record at `offset`.
    pub(crate) fn segment_of(&self, offset: u64) -> usize {
        let later = (self.segments).partition_point(|extent| extent.first <= offset);
        later.saturating_sub(1)
    }

    /// The first segment that counts. The packs have taken the place of those before it.
    pub(crate) fn first_segment(&self) -> usize {
        match self.packed() {
            0 => 0,
            packed => self.segment_of(packed + 1),
        }
    }

    /// Whether the file is a segment or a pack that no longer counts, or never did.
    pub(crate) fn has_replaced(&self, name: &str) -> bool {
        let stem = name.strip_suffix(".tmp").unwrap_or(name);
        let is_named = |pack: Pack| stem == name && self.pack_of(pack.first) == Some(pack);
        segment_number(stem).is_some_and(|number| number < self.first_segment())
            || Pack::named(stem).is_some_and(|pack| !is_named(pack))
    }

    /// False if a rewrite has come between the two, after which no record need be the same.
    pub(crate) fn has_origin_of(&self, other: &Self) -> bool {
        self.epochs.first() == other.epochs.first()
    }

    #[inline]
    pub(crate) fn last_segment(&self) -> usize {
        self.segments.len() - 1
    }

    /// Where the next frame goes.
    #[inline]
    pub(crate) fn end(&self) -> usize {
        self.segments[self.last_segment()].end
    }

    #[inline]
    fn set_end(&mut self, end: usize) {
        let last = self.last_segment();
        self.segments[last].end = end;
    }

    pub(crate) fn note_seal(&mut self, end: usize) {
        self.set_end(end);
        self.segments.push(Extent {
            first: self.high + 1,
            end: SEGMENT_START,
        });
    }

    #[inline]
    pub(crate) fn note(&mut self, record: &Record<'_>, end: usize) {
        let (entry, offset) = (&record.entry, record.offset.0);
        self.high = offset;
        self.ts = record.ts;
        self.set_end(end);
        if entry.headline {
            self.headline = offset;
        }
        match self.latest.first_mut() {
            Some((kind, latest)) if kind == entry.kind => *latest = offset,
            _ => self.note_kind(entry.kind, offset),
        }
        if let Some(turn) = entry.turn {
            self.last_turn = self.last_turn.max(turn.0);
            if entry.nesting != Nesting::Level {
                self.note_nesting(turn, entry.nesting);
            }
        }
    }

    fn note_nesting(&mut self, turn: TurnId, nesting: Nesting) {
        let depth = match (nesting, self.open_turns.remove(&turn)) {
            (Nesting::Enter, depth) => Some(depth.unwrap_or(0).saturating_add(1)),
            (Nesting::Leave, depth) => depth.map(|depth| depth.saturating_sub(1)),
            (Nesting::Level, depth) => depth,
            (Nesting::End, _) => None,
        };
        self.open_turns.extend(depth.map(|depth| (turn, depth)));
    }

    fn note_kind(&mut self, kind: &str, offset: u64) {
        match self.latest.iter().position(|(known, _)| known == kind) {
            Some(index) => {
                self.latest[index].1 = offset;
                self.latest[..=index].rotate_right(1);
            }
            None => self.latest.insert(0, (kind.to_owned(), offset)),
        }
    }

    pub(crate) fn latest(&self, kind: &str) -> Option<u64> {
        self.latest
            .iter()
            .find(|(known, _)| known == kind)
            .map(|(_, offset)| *offset)
    }

    /// The epoch that wrote, or will write, `offset`. A frame of any other epoch there is stale.
    pub(crate) fn epoch_of(&self, offset: u64) -> Option<usize> {
        self.epochs
            .partition_point(|opening| opening.start <= offset)
            .checked_sub(1)
    }

    /// Adds an epoch after the last record, and returns what readers are told of it.
    pub(crate) fn begin_epoch(&mut self) -> Result<Epoch> {
        let id = new_epoch()?;
        let told = Lineage::tell(&id, &self.epoch(), self.high);
        self.epochs.push(Opening {
            id,
            start: self.high + 1,
        });
        self.closed = false;
        Ok(told)
    }

    /// Whether it is what `begin_epoch` makes of a closed checkpoint.
    pub(crate) fn reopens(&self, closed: &Self) -> bool {
        let mut before = self.clone();
        before.closed = true;
        before.epochs.pop();
        before == *closed
    }

    /// Whether a reader that was at `offset` in `epoch` holds only records that are still here.
    pub(crate) fn continues(&self, epoch: &Epoch, offset: u64) -> bool {
        let index = |id: &str| {
            self.epochs
                .iter()
                .rposition(|opening| opening.id.as_str() == id)
        };
        let Lineage { own, before } = Lineage::of(epoch);
        let before = before.filter(|(_, last)| offset <= self.high.min(*last));
        let known = index(own).or_else(|| index(before?.0));
        known.is_some_and(|index| {
            self.epochs
                .get(index + 1)
                .is_none_or(|next| next.start > offset)
        })
    }

    /// Whether the epoch is known, and a later one has begun.
    pub(crate) fn has_ended(&self, epoch: &Epoch) -> bool {
        let own = Lineage::of(epoch).own;
        let mut earlier = self.epochs.iter().rev().skip(1);
        earlier.any(|opening| opening.id.as_str() == own)
    }

    pub(crate) fn epoch(&self) -> Epoch {
        self.epochs[self.epochs.len() - 1].id.clone()
    }
}
