//! Gives the bucket records that only a local journal has.

use super::bucket::{Bucket, Tagged};
use super::standing::Standing;
use super::tenure::{Claim, Tenure};
use crate::error::{Error, Result};
use crate::id::SessionId;
use crate::journal::Journal;

impl Bucket {
    /// Becomes the writer, with no lease, of a session that is absent, ahead or restored. It is
    /// [`Error::Locked`] or [`Error::UnknownSession`] if `standing` is no longer true.
    pub(super) fn claim_for_upload(
        &self,
        id: &SessionId,
        journal: &Journal,
        high: u64,
        standing: Standing,
    ) -> Result<Tenure> {
        // The holder's name stays, so that no host goes on from a part of these records before that
        // holder's lease is over, and so that its marks still lead here.
        let take =
            |seen: &Tagged| Tenure::take(self, id, &Claim::new(seen.head.owner.as_deref())?, seen);
        let tenure = match standing {
            Standing::Absent => Some(Tenure::found(self, id, &Claim::new(None)?, journal, high)?),
            Standing::Ahead(seen) => Some(take(&seen)?),
            Standing::Restored(seen, compared) => {
                let tenure = Some(take(&seen)?).filter(|tenure| tenure.reach() == compared);
                let tenure = tenure.map(|old| old.replace(journal, high)).transpose()?;
                self.erase_replaced(id)?;
                tenure
            }
            _ => None,
        };
        let tenure = tenure.filter(|tenure| tenure.is_continued_by(journal));
        tenure.ok_or_else(|| Error::Locked(id.clone()))
    }

    /// Ships the records up to `high`, and names no holder. It fails as `claim_for_upload` does.
    pub(super) fn upload(
        &self,
        id: &SessionId,
        journal: &Journal,
        high: u64,
        standing: Standing,
    ) -> Result<()> {
        let mut tenure = self.claim_for_upload(id, journal, high, standing)?;
        if tenure.high() < high || tenure.head().owner.is_some() {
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
}
