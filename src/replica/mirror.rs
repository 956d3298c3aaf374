//! Keeps a session's local journal in step with the bucket. Nothing here reads a clock.

use std::sync::Arc;

use super::batch::Batch;
use super::bucket::{Bucket, MOST_RESTARTS, Tagged, slot_key};
use super::head::{Position, Reach};
use super::tenure::{Claim, Tenure, is_lost, is_of_a_holder};
use crate::error::{Error, Result};
use crate::id::SessionId;
use crate::journal::{DraftCopy, Journal, Options, Store};

/// A host's bucket and its directory.
#[derive(Clone)]
pub(super) struct Stores {
    pub(super) bucket: Bucket,
    pub(super) local: Arc<dyn Store>,
    pub(super) options: Options,
    pub(super) is_read_only: bool,
}

/// A copy that has only records which the bucket has.
pub(super) struct Mirror {
    bucket: Bucket,
    id: SessionId,
    pub(super) journal: Arc<Journal>,
    /// The copy has every record up to here.
    position: Position,
}

/// How a local journal stands to the bucket.
pub(super) enum Standing {
    /// The bucket has no session with its id.
    Absent,
    Deleted,
    /// It was written without the bucket, which never had all of it, and has deleted it.
    Outlived,
    /// The bucket has all of it.
    Within(Position),
    /// What the bucket lacks was never acknowledged.
    Unacknowledged,
    /// It was written without the bucket, which has its start.
    Ahead(Box<Tagged>),
    /// It was written without the bucket, which has other records.
    Forked,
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
        let Some(mut tagged) = self.head(id)? else {
            return Ok(Standing::Absent);
        };
        let mut stored = Reach {
            high: tagged.head.high,
            epochs: tagged.head.epochs.clone(),
        };
        if !tagged.head.exists() {
            stored = tagged.head.once_had.clone().unwrap_or_default();
        } else if stored.high < high {
            let tail = self.tail(id, tagged.head.packed)?;
            (stored.epochs, stored.high, tagged) = (tail.epochs(), tail.end().high, tail.tagged);
        }
        let has = |offset| stored.has(&own, offset);
        let ends = own.iter().skip(1).map(|next| next.start - 1).chain([high]);
        let mut lacking = own.iter().zip(ends).filter(|(_, last)| !has(*last));
        let lacks_nothing_promised = lacking.all(|(epoch, _)| is_of_a_holder(&epoch.id));
        Ok(if tagged.head.has_deleted(&own) {
            match (lacks_nothing_promised, tagged.head.exists()) {
                (true, _) => Standing::Deleted,
                (false, false) => Standing::Outlived,
                (false, true) => Standing::Forked,
            }
        } else if !tagged.head.exists() {
            Standing::Absent
        } else if has(high) {
            Standing::Within(tagged.head.packed)
        } else if lacks_nothing_promised {
            Standing::Unacknowledged
        } else if stored.high < high && has(stored.high) {
            Standing::Ahead(Box::new(tagged))
        } else {
            Standing::Forked
        })
    }

    /// Becomes the writer, with no lease, of a session that was written without the bucket.
    /// `None` if the bucket has it all. It is [`Error::Locked`] if a host holds the session, or
    /// has written other records.
    pub(super) fn claim_for_upload(
        &self,
        id: &SessionId,
        journal: &Journal,
        high: u64,
    ) -> Result<Option<Tenure>> {
        let claim = Claim::new(None)?;
        let tenure = match self.standing(id, journal, high)? {
            Standing::Within(_) => return Ok(None),
            Standing::Deleted | Standing::Outlived => return Err(Error::UnknownSession),
            Standing::Absent => Some(Tenure::found(self, id, &claim, journal, high)?),
            Standing::Ahead(seen) if seen.head.owner.is_none() => {
                Some(Tenure::take(self, id, &claim, &seen)?)
            }
            _ => None,
        };
        let tenure = tenure.filter(|tenure| tenure.is_continued_by(journal));
        tenure.map(Some).ok_or_else(|| Error::Locked(id.clone()))
    }

    /// Gives the bucket the records up to `high`. It fails as `claim_for_upload` does.
    pub(super) fn upload(&self, id: &SessionId, journal: &Journal, high: u64) -> Result<()> {
        let Some(mut tenure) = self.claim_for_upload(id, journal, high)? else {
            return Ok(());
        };
        if tenure.high() < high {
            while tenure.high() < high {
                if tenure.should_pack() {
                    tenure.pack(journal)?;
                }
                tenure.ship(journal, high)?;
            }
            tenure.release(journal)?;
        }
        while tenure.garbage() > 0 {
            tenure.collect()?;
        }
        Ok(())
    }

    /// Reads every object of a session, and returns how many records they hold.
    pub(super) fn verify(&self, id: &SessionId, progress: &mut dyn FnMut(u64, u64)) -> Result<u64> {
        let mut checked = 0;
        'restart: for _ in 0..MOST_RESTARTS {
            let tail = self.tail(id, self.live_head(id)?.head.packed)?;
            let total = tail.end().high;
            for pack in &tail.tagged.head.packs {
                if pack.last > checked {
                    if self.pack(id, pack)?.is_none() {
                        continue 'restart;
                    }
                    checked = pack.last;
                    progress(checked, total);
                }
            }
            return Ok(total);
        }
        Err(self.too_fast())
    }
}

impl Stores {
    /// Opens the local copy. It is made if there is none, or if it has records that the bucket
    /// never will; and uploaded, if it was written without the bucket. It may be behind.
    pub(super) fn open(&self, id: &SessionId) -> Result<Mirror> {
        let journal = match Journal::open_copy(&*self.local, id, &self.options) {
            Err(Error::UnknownSession) => return self.download(id, false),
            Err(damage @ Error::Damaged { .. }) => {
                return match self.download(id, true) {
                    Err(Error::UnknownSession) => Err(damage),
                    downloaded => downloaded,
                };
            }
            opened => opened?,
        };
        let high = journal.summary().appended;
        match self.bucket.standing(id, &journal, high)? {
            Standing::Within(packed) => Ok(self.mirror(id, journal, packed)),
            Standing::Deleted | Standing::Unacknowledged => {
                journal.close()?;
                journal.delete_closed()?;
                self.download(id, false)
            }
            Standing::Outlived => {
                journal.close()?;
                tracing::warn!(session = %id, "it is deleted from the bucket, but the directory keeps records that the bucket never had");
                Err(Error::UnknownSession)
            }
            _ if self.is_read_only => Err(Error::Invalid(format!(
                "the directory has records of session {id} that the bucket lacks"
            ))),
            _ => match self.bucket.upload(id, &journal, high) {
                Ok(()) => Ok(self.mirror(id, journal, Position::default())),
                Err(error) if is_lost(&error) => {
                    journal.close()?;
                    self.download(id, true)
                }
                Err(error) => Err(error),
            },
        }
    }

    fn download(&self, id: &SessionId, replaces: bool) -> Result<Mirror> {
        let packed = self.bucket.live_head(id)?.head.packed;
        let draft = DraftCopy::new(&*self.local, id, &self.options)?;
        let mut mirror = self.mirror(id, Arc::clone(draft.journal()), packed);
        mirror.catch_up()?;
        if let Some(set_aside) = draft.publish(replaces)? {
            let set_aside = set_aside.display();
            tracing::warn!(session = %id, %set_aside, "the local files are damaged or differ from the bucket, and are set aside");
        }
        mirror.journal = Journal::open_copy(&*self.local, id, &self.options)?;
        Ok(mirror)
    }

    /// `position` is where the packs end, or before.
    pub(super) fn mirror(
        &self,
        id: &SessionId,
        journal: Arc<Journal>,
        position: Position,
    ) -> Mirror {
        Mirror {
            bucket: self.bucket.clone(),
            id: id.clone(),
            journal,
            position,
        }
    }
}

impl Mirror {
    /// Takes in all that was acknowledged before this call, and returns the head.
    pub(super) fn catch_up(&mut self) -> Result<Tagged> {
        let mut restarts = 0;
        'restart: while restarts < MOST_RESTARTS {
            let tail = self.bucket.tail(&self.id, self.position)?;
            let head = &tail.tagged.head;
            if !head.exists() || head.has_deleted(&self.journal.epochs(1..=self.high())) {
                return Err(Error::UnknownSession);
            }
            for pack in &head.packs {
                if pack.last > self.high() {
                    let Some(pack) = self.bucket.pack(&self.id, pack)? else {
                        restarts += 1;
                        continue 'restart;
                    };
                    self.apply(&pack)?;
                    // It lets go of the segments that are full.
                    self.journal.sync()?;
                }
            }
            for slot in &tail.slots {
                self.apply(slot)?;
            }
            self.position = tail.end();
            if !tail.is_cut {
                return Ok(tail.tagged);
            }
        }
        Err(self.bucket.too_fast())
    }

    /// It takes one request, and misses records that have been packed since the last look.
    pub(super) fn has_news(&self) -> Result<bool> {
        let next = slot_key(&self.id, self.position.slot + 1);
        Ok(self.bucket.get(&next)?.is_some())
    }

    /// Makes the copy the session's writer.
    pub(super) fn begin_writing(&mut self, tenure: &Tenure) -> Result<()> {
        if self.high() < tenure.high() {
            self.catch_up()?;
        }
        // A successor may have written meanwhile.
        if self.high() != tenure.high() || !tenure.is_continued_by(&self.journal) {
            return Err(Error::Locked(self.id.clone()));
        }
        self.journal.begin_writing(tenure.epoch())
    }

    fn high(&self) -> u64 {
        self.journal.summary().appended
    }

    fn apply(&self, batch: &Batch) -> Result<()> {
        let high = self.high();
        let mut new = batch.records().filter(|(_, record)| record.offset.0 > high);
        let applied =
            new.try_for_each(|(epochs, record)| self.journal.append_copied(epochs, &record));
        self.journal.show(self.high());
        applied
    }
}
