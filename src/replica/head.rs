//! A session's head: who holds it, where its records are, and what a list says of it.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::id::{Epoch, Owner, SessionId};
use crate::journal::{Journal, Opening};
use crate::session::{Created, Outcome, is_archived, latest_if_any_unfinished, outlook, title};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Head {
    /// Raised by each change, so that no two versions have one tag.
    pub(super) revision: u64,
    /// Raised by each host that takes the session.
    pub(super) generation: u64,
    /// Random for each attempt to take it, so that a host knows its own head.
    pub(super) nonce: String,
    /// The holder's run.
    pub(crate) owner: Option<String>,
    /// The last slot that the packs cover. No slot up to it may be trusted: one that was deleted can
    /// be created again.
    pub(super) packed: Position,
    pub(super) packs: Vec<Pack>,
    /// The last offset when this was written. Slots may go further.
    pub(crate) high: u64,
    /// Those that begin by `high`.
    pub(super) epochs: Vec<Opening>,
    pub(crate) bytes: u64,
    pub(crate) about: About,
    /// The time in the keys of its entries in the lists.
    pub(super) listed: u64,
    /// The first epoch of each deleted session that had this id.
    pub(super) deleted: Vec<Epoch>,
    /// What the bucket had of the last of those.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) once_had: Option<Reach>,
}

/// Which records of a session there are.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Reach {
    pub(super) high: u64,
    pub(super) epochs: Vec<Opening>,
}

impl Reach {
    /// Whether it has the record at `offset` of a journal with these epochs.
    pub(super) fn has(&self, epochs: &[Opening], offset: u64) -> bool {
        offset <= self.high && epoch_at(&self.epochs, offset) == epoch_at(epochs, offset)
    }
}

/// The place after a slot.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Position {
    pub(super) slot: u64,
    pub(super) high: u64,
    pub(super) checksum: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Pack {
    pub(super) generation: u64,
    /// It is part of the key, since two hosts that create one id write packs before either wins.
    pub(super) checksum: u32,
    pub(super) first: u64,
    pub(super) last: u64,
    pub(super) bytes: u64,
    /// Its size before compression. A pack of format 1 has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) weight: Option<u64>,
}

impl Pack {
    pub(super) fn weight(&self) -> u64 {
        self.weight.unwrap_or(self.bytes)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct About {
    pub(crate) cwd: PathBuf,
    pub(crate) agent: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) owner: Option<Owner>,
    /// What counts against the limit of its owner, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) record_bytes: Option<u64>,
    pub(crate) title: Option<String>,
    /// The time of the last record.
    pub(crate) ts: u64,
    pub(crate) archived: bool,
    pub(crate) prompted: bool,
    pub(crate) running: bool,
    pub(crate) asking: bool,
    /// It has turns to close or to resume, if its holder goes.
    pub(crate) unfinished: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) outcome: Option<Outcome>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) queued: Option<NonZeroUsize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) parent: Option<SessionId>,
}

impl About {
    /// `shipped` is the last offset that the bucket has.
    pub(super) fn of(journal: &Journal, shipped: u64) -> Result<Self> {
        let journal = &journal.unhidden();
        let (Created { cwd, agent, owner }, open_turns) =
            (Created::as_moved(journal)?, journal.open_turns());
        let is_unfinished = !open_turns.is_empty() || latest_if_any_unfinished(journal)?.is_some();
        // Read last: if nothing is unshipped now, what was read above is true of the bucket.
        let summary = journal.summary();
        Ok(Self {
            cwd,
            agent,
            record_bytes: owner.as_ref().map(|_| summary.bytes),
            owner,
            title: title(journal)?,
            ts: summary.ts.min((1 << 52) - 1),
            archived: is_archived(journal)?,
            prompted: summary.last_turn > 0,
            running: !open_turns.is_empty(),
            asking: open_turns.iter().any(|(_, has_question)| *has_question),
            outcome: outlook::last_outcome(journal, true),
            queued: NonZeroUsize::new(outlook::queued(journal, true)),
            parent: outlook::parent(journal),
            unfinished: is_unfinished || (summary.last_turn > 0 && summary.appended > shipped),
        })
    }
}

impl Head {
    /// False once the session is deleted.
    pub(crate) fn exists(&self) -> bool {
        self.high > 0
    }

    /// Whether the session that has these epochs was deleted.
    pub(super) fn has_deleted(&self, epochs: &[Opening]) -> bool {
        (epochs.first()).is_some_and(|first| self.deleted.contains(&first.id))
    }

    pub(super) fn packed_epochs(&self) -> impl Iterator<Item = &Opening> {
        (self.epochs.iter()).filter(|epoch| epoch.start <= self.packed.high)
    }

    /// Whether its numbers are safe to compute with, and its packs have no gap.
    pub(super) fn is_coherent(&self) -> bool {
        let mut next = 1;
        let are_joined = self.packs.iter().all(|pack| {
            let is_small = pack.bytes.max(pack.weight()) < 1 << 32;
            let follows = pack.first == next && pack.first <= pack.last && is_small;
            next = pack.last.saturating_add(1);
            follows
        });
        let counters = [
            self.revision,
            self.generation,
            self.packed.slot,
            self.high,
            self.listed,
            self.about.record_bytes.unwrap_or(0),
        ];
        are_joined
            && next - 1 == self.packed.high
            && self.packed.high <= self.high
            && self.epochs.is_sorted_by_key(|epoch| epoch.start)
            && counters.iter().all(|counter| *counter < 1 << 53)
    }
}

/// The epoch that wrote `offset`. Two journals that agree on it agree on every record up to there.
pub(super) fn epoch_at(epochs: &[Opening], offset: u64) -> Option<&Epoch> {
    let epoch = epochs.iter().rfind(|epoch| epoch.start <= offset)?;
    Some(&epoch.id)
}
