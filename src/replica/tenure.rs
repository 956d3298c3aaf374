//! One host's time as a session's writer: taking it, shipping, packing and giving it back.
//!
//! Nothing here reads a clock, and every call may be repeated after a failure. Two rules keep an
//! earlier writer out. A writer creates slots in order and skips none, so its next slot is its
//! successor's fence. And a fence is never deleted, so that slot can never be created again.

use super::batch::Batch;
use super::bucket::{Bucket, Tagged, pack_key, slot_key};
use super::head::{About, Head, Pack, Position, Reach, epoch_at};
use super::listing::entries;
use super::objects::Condition;
use crate::error::{Error, Result};
use crate::id::{Epoch, SessionId};
use crate::journal::{Journal, Opening};
use crate::random::random_hex;

/// A writer that keeps ahead of the fence finds its head changed when it has to pack.
const MOST_ROUNDS: usize = 64;
/// A new pack takes in the one before it unless that is this many times as large. So the packs
/// that are not full are few.
const GROWTH: u64 = 4;
/// How often a session moves up in the lists while its turn runs.
const RELIST_MILLIS: u64 = 60_000;

pub(super) struct Tenure {
    bucket: Bucket,
    id: SessionId,
    /// The head as last read or written.
    tagged: Tagged,
    /// Those of the records in the bucket.
    epochs: Vec<Opening>,
    /// The slots after the packs.
    slots: Vec<Slot>,
    /// A slot that may have been created. Until that is known, no other bytes may be tried there.
    pending: Option<Batch>,
    /// The keys that the head no longer needs.
    garbage: Vec<String>,
}

struct Slot {
    end: Position,
    bytes: u64,
    weight: u64,
    is_fence: bool,
}

/// Who takes a session, in one attempt. With no owner, any host may take it again at once.
pub(super) struct Claim {
    owner: Option<String>,
    nonce: String,
}

impl Claim {
    pub(super) fn new(owner: Option<&str>) -> Result<Self> {
        Ok(Self {
            owner: owner.map(str::to_owned),
            nonce: random_hex::<8>()?,
        })
    }

    fn over(&self, old: &Head) -> Head {
        Head {
            revision: old.revision + 1,
            generation: old.generation + 1,
            nonce: self.nonce.clone(),
            owner: self.owner.clone(),
            ..old.clone()
        }
    }
}

impl Tenure {
    /// Puts a session that the bucket lacks there, whole or not at all, with its records up to
    /// `high`. It is [`Error::Locked`] if the id is taken, and [`Error::UnknownSession`] if this
    /// very session was deleted.
    pub(super) fn found(
        bucket: &Bucket,
        id: &SessionId,
        claim: &Claim,
        journal: &Journal,
        high: u64,
    ) -> Result<Self> {
        let (old, epochs) = (bucket.head(id)?, journal.epochs(1..=high));
        let before = old.as_ref().map(|old| old.head.clone()).unwrap_or_default();
        if before.has_deleted(&epochs) {
            return Err(Error::UnknownSession);
        }
        let tagged = match old {
            // It may be an earlier attempt whose reply was lost.
            Some(old) if old.head.exists() => old,
            // No fence is needed: there was no writer, or the deletion has fenced it.
            old => {
                let head = bucket.filled(id, claim.over(&before), journal, high)?;
                bucket.swap_head(id, old.as_ref(), &head)?
            }
        };
        Self::begin(bucket, id, claim, tagged)
    }

    /// Takes a session whose head is `seen`, and fences every earlier writer. It is
    /// [`Error::Locked`] if the head has changed.
    pub(super) fn take(
        bucket: &Bucket,
        id: &SessionId,
        claim: &Claim,
        seen: &Tagged,
    ) -> Result<Self> {
        if !seen.head.exists() {
            return Err(Error::UnknownSession);
        }
        let tagged = bucket.swap_head(id, Some(seen), &claim.over(&seen.head))?;
        let mut tenure = Self::begin(bucket, id, claim, tagged)?;
        for _ in 0..MOST_ROUNDS {
            // It reads the head last. So a fence that went where a slot had been deleted, after
            // a successor packed it, does not count.
            let tail = bucket.tail(id, tenure.end())?;
            tenure.accept(tail.tagged)?;
            for slot in &tail.slots {
                tenure.push(slot);
            }
            let (generation, end) = (tenure.generation(), tenure.end());
            if tail.slots.last().map(|slot| slot.header.generation) == Some(generation) {
                return Ok(tenure);
            }
            let fence = Batch::fence(generation, end.checksum, end.high)?;
            bucket.put_if(&slot_key(id, end.slot + 1), &fence.bytes, Condition::Absent)?;
        }
        Err(bucket.unsettled("the session's last holder has not stopped writing"))
    }

    fn begin(bucket: &Bucket, id: &SessionId, claim: &Claim, tagged: Tagged) -> Result<Self> {
        if tagged.head.nonce != claim.nonce {
            return Err(Error::Locked(id.clone()));
        }
        Ok(Self {
            bucket: bucket.clone(),
            id: id.clone(),
            epochs: tagged.head.packed_epochs().cloned().collect(),
            tagged,
            slots: Vec::new(),
            pending: None,
            garbage: Vec::new(),
        })
    }

    pub(super) fn head(&self) -> &Head {
        &self.tagged.head
    }

    fn generation(&self) -> u64 {
        self.head().generation
    }

    pub(super) fn end(&self) -> Position {
        self.slots
            .last()
            .map_or(self.head().packed, |slot| slot.end)
    }

    /// The last offset that is in the bucket.
    pub(super) fn high(&self) -> u64 {
        self.end().high
    }

    /// Whether `journal` has every record that the bucket has, and so may add to them.
    pub(super) fn is_continued_by(&self, journal: &Journal) -> bool {
        let high = self.high();
        high <= journal.summary().appended
            && epoch_at(&self.epochs, high) == epoch_at(&journal.epochs(1..=high), high)
    }

    pub(super) fn reach(&self) -> Reach {
        Reach {
            high: self.high(),
            epochs: self.epochs.clone(),
        }
    }

    /// The id for the epoch in which this holder writes.
    pub(super) fn epoch(&self) -> Epoch {
        let Head {
            nonce, generation, ..
        } = self.head();
        Epoch::from(format!("{nonce}-{generation}").as_str())
    }

    /// Writes one slot, with some of the records up to `synced`.
    pub(super) fn ship(&mut self, journal: &Journal, synced: u64) -> Result<()> {
        let end = self.end();
        let slot = match self.pending.take() {
            Some(slot) => slot,
            None => Batch::of(
                journal,
                end.high + 1..=synced,
                self.bucket.sizes.slot_bytes,
                (self.generation(), end.checksum),
            )?,
        };
        let created = self.create(end.slot + 1, &slot);
        match created {
            Ok(()) => self.push(&slot),
            Err(_) => self.pending = Some(slot),
        }
        created
    }

    fn create(&mut self, number: u64, slot: &Batch) -> Result<()> {
        let (bucket, key) = (&self.bucket, slot_key(&self.id, number));
        if bucket
            .put_if(&key, &slot.bytes, Condition::Absent)?
            .is_some()
            || (bucket.get(&key)?).is_some_and(|stored| stored.bytes == slot.bytes)
        {
            return Ok(());
        }
        // Whoever else creates or deletes this slot has changed the head first.
        self.confirm()?;
        let cause = "a slot is taken, though no other host has taken the session";
        Err(self.bucket.unfit(cause))
    }

    fn push(&mut self, slot: &Batch) {
        self.epochs.extend_from_slice(&slot.header.epochs);
        self.slots.push(Slot {
            end: self.end().after(slot),
            bytes: slot.bytes.len() as u64,
            weight: slot.weight,
            is_fence: slot.is_fence(),
        });
    }

    /// Fails with [`is_lost`] if another host has taken the session.
    pub(super) fn confirm(&mut self) -> Result<()> {
        self.accept(self.bucket.known_head(&self.id)?)
    }

    /// Goes by this head from now on. It may be one of ours whose reply was lost.
    fn accept(&mut self, tagged: Tagged) -> Result<()> {
        let (old, new, id) = (&self.tagged.head, &tagged.head, &self.id);
        if new.nonce != old.nonce {
            return Err(if new.has_deleted(&self.epochs) {
                Error::UnknownSession
            } else {
                Error::Locked(id.clone())
            });
        }
        let packed = (self.slots).extract_if(.., |slot| slot.end.slot <= new.packed.slot);
        let slots = packed.filter(|slot| !slot.is_fence);
        (self.garbage).extend(slots.map(|slot| slot_key(id, slot.end.slot)));
        let merged = old.packs.iter().filter(|pack| !new.packs.contains(pack));
        self.garbage.extend(merged.map(|pack| pack_key(id, pack)));
        if new.listed != old.listed || !new.exists() {
            self.garbage.extend(entries(id, old));
        }
        self.tagged = tagged;
        Ok(())
    }

    fn swap(&mut self, mut head: Head) -> Result<()> {
        head.revision += 1;
        self.accept(self.bucket.swap_head(&self.id, Some(&self.tagged), &head)?)?;
        if *self.head() == head {
            Ok(())
        } else {
            Err(self.bucket.unsettled("an earlier write arrived late"))
        }
    }

    pub(super) fn should_pack(&self) -> bool {
        self.slots.len() >= self.bucket.sizes.pack_at
    }

    /// No further slot may be shipped first, or a cold open would take more requests.
    pub(super) fn must_pack(&self) -> bool {
        self.slots.len() >= self.bucket.sizes.pack_at + self.bucket.sizes.kept_slots
    }

    /// Packs all but the latest slots, which followers are about to read.
    pub(super) fn pack(&mut self, journal: &Journal) -> Result<()> {
        let head = self.with_packs(journal, self.bucket.sizes.kept_slots)?;
        self.swap_described(head, journal)
    }

    /// Brings the head, and the session's place in the lists, up to date.
    pub(super) fn describe(&mut self, journal: &Journal) -> Result<()> {
        self.swap_described(self.head().clone(), journal)
    }

    /// Packs every slot, and lets any host take the session.
    pub(super) fn release(&mut self, journal: &Journal) -> Result<()> {
        let mut head = self.with_packs(journal, 0)?;
        head.owner = None;
        self.swap_described(head, journal)
    }

    fn with_packs(&self, journal: &Journal, kept_slots: usize) -> Result<Head> {
        let mut head = self.head().clone();
        let slots = &self.slots[..self.slots.len().saturating_sub(kept_slots)];
        let end = slots.last().map_or(head.packed, |slot| slot.end);
        if end.high > head.packed.high {
            let full = self.bucket.sizes.pack_bytes as u64;
            let mut first = head.packed.high + 1;
            let mut weight: u64 = slots.iter().map(|slot| slot.weight).sum();
            while let Some(last) =
                (head.packs).pop_if(|last| last.weight() < full.min(GROWTH * weight))
            {
                (first, weight) = (last.first, weight + last.weight());
            }
            let packs =
                (self.bucket).write_packs(&self.id, head.generation, journal, first, end.high);
            head.packs.extend(packs?);
        }
        head.packed = end;
        Ok(head)
    }

    fn swap_described(&mut self, mut head: Head, journal: &Journal) -> Result<()> {
        let about = About::of(journal, self.high())?;
        let goes_on = about.running && head.about.running;
        let has_moved = about.cwd != head.about.cwd;
        if has_moved || about.ts > head.listed + if goes_on { RELIST_MILLIS } else { 0 } {
            (head.listed, head.about.cwd) = (about.ts.max(head.listed + 1), about.cwd.clone());
            for key in entries(&self.id, &head) {
                self.bucket.put(&key, &[])?;
            }
        }
        let unpacked = (self.slots.iter()).filter(|slot| slot.end.slot > head.packed.slot);
        let packs = head.packs.iter().map(|pack| pack.bytes);
        head.bytes = packs.chain(unpacked.map(|slot| slot.bytes)).sum();
        (head.high, head.epochs, head.about) = (self.high(), self.epochs.clone(), about);
        self.swap(head)
    }

    pub(super) fn garbage(&self) -> usize {
        self.garbage.len()
    }

    /// Deletes one object that is no longer needed.
    pub(super) fn collect(&mut self) -> Result<()> {
        if let Some(key) = self.garbage.last() {
            self.bucket.delete(key)?;
            self.garbage.pop();
        }
        Ok(())
    }

    /// Leaves a head with no records, and the objects to [`Bucket::purge`].
    pub(super) fn delete(mut self) -> Result<()> {
        self.swap(self.tombstone())?;
        // Whoever lists the sessions deletes an entry that is left.
        while self.garbage() > 0 && self.collect().is_ok() {}
        Ok(())
    }

    /// Deletes the session and puts the journal's records up to `high` in its place, in one step.
    pub(super) fn replace(mut self, journal: &Journal, high: u64) -> Result<Self> {
        let head = (self.bucket).filled(&self.id, self.tombstone(), journal, high)?;
        self.swap(head)?;
        self.epochs = self.head().epochs.clone();
        Ok(self)
    }

    fn tombstone(&self) -> Head {
        let old = self.head();
        let first = self.epochs.first().map(|epoch| epoch.id.clone());
        Head {
            revision: old.revision,
            generation: old.generation,
            nonce: old.nonce.clone(),
            packed: Position {
                slot: self.end().slot,
                ..Position::default()
            },
            listed: old.listed,
            deleted: old.deleted.iter().cloned().chain(first).collect(),
            once_had: Some(self.reach()),
            ..Head::default()
        }
    }
}

/// Whether an error of a [`Tenure`] means that it is over.
pub(super) fn is_lost(error: &Error) -> bool {
    matches!(error, Error::Locked(_) | Error::UnknownSession)
}

impl Bucket {
    /// Writes all that a head with no records needs, to name the journal's up to `high`.
    fn filled(&self, id: &SessionId, mut head: Head, journal: &Journal, high: u64) -> Result<Head> {
        head.packs = self.write_packs(id, head.generation, journal, 1, high)?;
        head.bytes = head.packs.iter().map(|pack| pack.bytes).sum();
        (head.packed.high, head.high, head.epochs) = (high, high, journal.epochs(1..=high));
        head.about = About::of(journal, high)?;
        head.listed = head.about.ts.max(head.listed + 1);
        for key in entries(id, &head) {
            self.put(&key, &[])?;
        }
        Ok(head)
    }

    fn write_packs(
        &self,
        id: &SessionId,
        generation: u64,
        journal: &Journal,
        mut first: u64,
        last: u64,
    ) -> Result<Vec<Pack>> {
        let mut packs = Vec::new();
        while first <= last {
            let batch = Batch::of(
                journal,
                first..=last,
                self.sizes.pack_bytes,
                (generation, 0),
            )?;
            let pack = Pack {
                generation,
                checksum: batch.checksum(),
                first,
                last: batch.high(),
                bytes: batch.bytes.len() as u64,
                weight: Some(batch.weight),
            };
            self.put(&pack_key(id, &pack), &batch.bytes)?;
            first = pack.last + 1;
            packs.push(pack);
        }
        Ok(packs)
    }

    /// Deletes every object that may still have records which a redaction has replaced.
    pub(super) fn erase_replaced(&self, id: &SessionId) -> Result<()> {
        self.purge(id, &self.known_head(id)?.head)
    }

    /// Deletes what earlier writers have left and `head` does not need, but for the fences. A later
    /// session with the same id has later slots and generations.
    pub(super) fn purge(&self, id: &SessionId, head: &Head) -> Result<()> {
        // A session's present writer may be about to name a pack.
        let ended = head.generation + u64::from(!head.exists());
        let packs = format!("packs/{id}/");
        for key in self.list(&packs, None, usize::MAX)? {
            let name = key
                .strip_prefix(&packs)
                .and_then(|name| name.split_once('-'));
            let generation = name.and_then(|(generation, _)| generation.parse::<u64>().ok());
            if generation.is_some_and(|generation| generation < ended)
                && head.packs.iter().all(|pack| pack_key(id, pack) != key)
            {
                self.delete(&key)?;
            }
        }
        let last = slot_key(id, head.packed.slot);
        for key in self.list(&format!("log/{id}/"), None, usize::MAX)? {
            if key <= last
                && let Some(slot) = self.get(&key)?
                && Batch::parse(slot.bytes).is_ok_and(|slot| !slot.is_fence())
            {
                self.delete(&key)?;
            }
        }
        self.erase_old_versions(id)
    }

    /// Deletes a session, and fences its holder. `may` is asked about its head, and about the last
    /// offset once that can no longer change. Returns whether the session is gone.
    pub(super) fn delete_session(
        &self,
        id: &SessionId,
        may: &dyn Fn(&Head, u64) -> bool,
    ) -> Result<bool> {
        let seen = self.head(id)?.ok_or(Error::UnknownSession)?;
        if seen.head.exists() {
            if !may(&seen.head, seen.head.high) {
                return Ok(false);
            }
            // A session that could only be hidden is refused while it can still be found.
            self.erase_old_versions(id)?;
            let tenure = Tenure::take(self, id, &Claim::new(None)?, &seen)?;
            if !may(&seen.head, tenure.high()) {
                return Ok(false);
            }
            tenure.delete()?;
        }
        let tombstone = self.known_head(id)?.head;
        if !tombstone.exists() {
            self.purge(id, &tombstone)?;
        }
        Ok(true)
    }
}
