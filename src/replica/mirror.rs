//! Keeps a session's local journal in step with the bucket. Nothing here reads a clock.

use std::sync::Arc;

use super::batch::Batch;
use super::bucket::{Bucket, MOST_RESTARTS, Tagged, slot_key};
use super::head::Position;
use super::standing::Standing;
use super::tenure::{Tenure, is_lost};
use crate::error::{Error, Result};
use crate::id::{Offset, SessionId};
use crate::journal::{Backend, DraftCopy, Journal, Options};

/// A host's bucket and its directory.
#[derive(Clone)]
pub(super) struct Stores {
    pub(super) bucket: Bucket,
    pub(super) local: Arc<dyn Backend>,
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
    /// The holder that was fenced to upload the copy's own records.
    pub(super) displaced: Option<String>,
}

impl Bucket {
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
    /// Opens the local copy, or makes one. It may be behind. Records that the bucket lacks are
    /// uploaded, or set aside if another host has written in their place.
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
            Standing::Deleted => {
                journal.close()?;
                Journal::delete_unless_past(&*self.local, id, high, u64::MAX)?;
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
            Standing::Forked => {
                journal.close()?;
                self.download(id, true)
            }
            standing => {
                let displaced = standing.head().and_then(|head| head.owner.clone());
                match self.bucket.upload(id, &journal, high, standing) {
                    Ok(()) => {
                        tracing::info!(session = %id, "the bucket now has the records that only the directory had");
                        let mirror = self.mirror(id, journal, Position::default());
                        Ok(Mirror {
                            displaced,
                            ..mirror
                        })
                    }
                    // Only another comparison can tell whether the winner has written.
                    Err(error) if is_lost(&error) => Err(self.bucket.too_fast()),
                    Err(error) => Err(error),
                }
            }
        }
    }

    /// Whether the directory has records of the session that the bucket lacks.
    pub(super) fn has_unshipped(&self, id: &SessionId) -> Result<bool> {
        let journal = match Journal::open_read_only(&*self.local, id) {
            Err(Error::UnknownSession) => return Ok(false),
            // Nothing says how far it goes.
            Err(Error::Damaged { .. }) => return Ok(true),
            opened => opened?,
        };
        let standing = (self.bucket).standing(id, &journal, journal.summary().appended)?;
        Ok(!matches!(standing, Standing::Within(_)))
    }

    fn download(&self, id: &SessionId, replaces: bool) -> Result<Mirror> {
        let packed = self.bucket.live_head(id)?.head.packed;
        let draft = DraftCopy::new(&*self.local, id, &self.options)?;
        let mut mirror = self.mirror(id, Arc::clone(draft.journal()), packed);
        mirror.catch_up()?;
        if let Some(set_aside) = draft.publish(replaces)? {
            let set_aside = set_aside.display();
            tracing::warn!(session = %id, %set_aside, "the local files are set aside: they are damaged, or another host has written other records in their place");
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
            displaced: None,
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
            if !head.exists() {
                return Err(Error::UnknownSession);
            }
            if head.has_deleted(&self.journal.epochs(1..=self.high())) {
                let high_watermark = Offset(head.high);
                return Err(Error::Diverged { high_watermark });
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
        let applied = batch.each_record(|epochs, record| match record.offset.0 > high {
            true => self.journal.append_copied(epochs, record),
            false => Ok(()),
        });
        self.journal.show(self.high());
        applied
    }
}
