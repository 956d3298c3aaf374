//! Compares a local journal with the bucket's session of the same id.

use super::batch::Batch;
use super::bucket::{Bucket, MOST_RESTARTS, Tagged, Tail};
use super::head::{Head, Position, Reach};
use crate::error::Result;
use crate::id::SessionId;
use crate::journal::{Entry, Journal};
use crate::session::kind;

/// How a local journal stands to the bucket.
pub(super) enum Standing {
    /// The bucket has no session with its id.
    Absent,
    /// The bucket had all of it when it was deleted.
    Deleted,
    /// It was deleted from the bucket, which never had all of it.
    Outlived,
    /// The bucket has all of it.
    Within(Position),
    /// The bucket has its start, and nothing else.
    Ahead(Box<Tagged>),
    /// Like `Ahead`, but the records are in other epochs, as after an import or a redaction.
    Restored(Box<Tagged>, Reach),
    /// Each has records that the other lacks.
    Forked,
}

impl Standing {
    /// The head that an upload would take.
    pub(super) fn head(&self) -> Option<&Head> {
        match self {
            Self::Ahead(seen) | Self::Restored(seen, _) => Some(&seen.head),
            _ => None,
        }
    }
}

impl Bucket {
    /// Of the journal's records up to `high`.
    pub(super) fn standing(
        &self,
        id: &SessionId,
        journal: &Journal,
        high: u64,
    ) -> Result<Standing> {
        let own = journal.epochs(1..=high);
        let Some(Tagged { head, .. }) = self.head(id)? else {
            return Ok(Standing::Absent);
        };
        let tail = (head.exists() && head.high < high).then(|| self.whole_tail(id, head.packed));
        let tail = tail.transpose()?;
        let head = tail.as_ref().map_or(&head, |tail| &tail.tagged.head);
        if head.has_deleted(&own) {
            let had_all = (head.once_had.as_ref()).is_some_and(|had| had.has(&own, high));
            return Ok(match (had_all, head.exists()) {
                (true, _) => Standing::Deleted,
                (false, false) => Standing::Outlived,
                (false, true) => Standing::Forked,
            });
        }
        if !head.exists() {
            return Ok(Standing::Absent);
        }
        let stored = Reach {
            high: tail.as_ref().map_or(head.high, |tail| tail.end().high),
            epochs: (tail.as_ref()).map_or_else(|| head.epochs.clone(), Tail::epochs),
        };
        if stored.has(&own, high) {
            return Ok(Standing::Within(head.packed));
        }
        let Some(tail) = tail.filter(|_| stored.high < high) else {
            return Ok(Standing::Forked);
        };
        Ok(if stored.has(&own, stored.high) {
            Standing::Ahead(Box::new(tail.tagged))
        } else if !stored.has(&own, 1) && self.is_start_of(id, &tail, journal)? {
            Standing::Restored(Box::new(tail.tagged), stored)
        } else {
            Standing::Forked
        })
    }

    /// Every slot after the packs, which end at `packed` or later.
    fn whole_tail(&self, id: &SessionId, packed: Position) -> Result<Tail> {
        let mut tail = self.tail(id, packed)?;
        for _ in 0..MOST_RESTARTS {
            if !tail.is_cut {
                return Ok(tail);
            }
            let mut rest = self.tail(id, tail.end())?;
            if rest.tagged.head.packed == tail.start {
                tail.slots.append(&mut rest.slots);
                (tail.tagged, tail.is_cut) = (rest.tagged, rest.is_cut);
            } else {
                tail = self.tail(id, rest.tagged.head.packed)?;
            }
        }
        Err(self.too_fast())
    }

    /// Whether `journal` has each of the bucket's records, which end before its own do.
    fn is_start_of(&self, id: &SessionId, tail: &Tail, journal: &Journal) -> Result<bool> {
        let is_redacted = journal.latest(kind::SESSION_REDACTED) > Some(tail.end().high);
        for pack in &tail.tagged.head.packs {
            let pack = self.pack(id, pack)?.ok_or_else(|| self.too_fast())?;
            if !has_records(journal, &pack, is_redacted)? {
                return Ok(false);
            }
        }
        for slot in tail.slots.iter().filter(|slot| !slot.is_fence()) {
            if !has_records(journal, slot, is_redacted)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Flags are left out, since an import derives them anew. So are the texts, if the journal has been
/// redacted since.
fn has_records(journal: &Journal, batch: &Batch, is_redacted: bool) -> Result<bool> {
    let (mut cursor, mut are_alike) = (journal.cursor(batch.header.first)?, true);
    cursor.reach(batch.high());
    batch.each_record(|_, other| {
        let mut own = cursor.read()?;
        if is_redacted {
            own.entry = Entry {
                payload: other.entry.payload,
                meta: other.entry.meta,
                ..own.entry
            };
        }
        are_alike &= own == *other;
        Ok(())
    })?;
    Ok(are_alike)
}
