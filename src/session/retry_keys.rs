//! A session's latest retry keys. They are read from the journal when the first one is needed, so
//! opening a session costs nothing for them.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, OnceLock};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::records::accepted::{Accepted, Retry};
use crate::error::{Error, Result};
use crate::id::TurnId;
use crate::journal::Journal;

const MOST_KEYS: usize = 1024;

#[derive(Default)]
pub(super) struct RetryKeys(Mutex<Option<Keys>>);

#[derive(Default)]
pub(super) struct Keys {
    by_digest: HashMap<String, Keyed>,
    /// The oldest is first. A key is there once for each turn that it has had.
    order: VecDeque<(String, TurnId)>,
}

#[derive(Clone)]
pub(super) struct Keyed {
    prompt: String,
    pub(super) turn: TurnId,
    /// The offset of its `turn_accepted`, once that is written.
    pub(super) accepted_at: Arc<OnceLock<u64>>,
}

impl RetryKeys {
    /// Whoever holds them from a lookup until the prompt is accepted wins any race for its key.
    pub(super) fn lock(&self, journal: &Journal) -> Result<MappedMutexGuard<'_, Keys>> {
        let mut keys = self.0.lock();
        if keys.is_none() {
            *keys = Some(Keys::read(journal)?);
        }
        Ok(MutexGuard::map(keys, Option::get_or_insert_default))
    }
}

impl Keys {
    fn read(journal: &Journal) -> Result<Self> {
        let (mut next, mut newest_first) = (Accepted::latest_retry(journal)?, Vec::new());
        while let Some(offset) = next.filter(|_| newest_first.len() < MOST_KEYS)
            && let Some(Accepted {
                turn_id,
                retry: Some(retry),
                previous_retry,
                ..
            }) = Accepted::at(journal, offset)?
        {
            newest_first.push((retry, turn_id, offset));
            next = previous_retry.filter(|previous| *previous < offset);
        }
        let mut keys = Self::default();
        for (retry, turn, offset) in newest_first.into_iter().rev() {
            keys.insert(&retry, turn, Arc::new(offset.into()));
        }
        Ok(keys)
    }

    pub(super) fn find(&self, retry: &Retry) -> Result<Option<Keyed>> {
        match self.by_digest.get(&retry.key) {
            Some(keyed) if keyed.prompt != retry.prompt => {
                Err(Error::invalid("this retry key was used for another prompt"))
            }
            found => Ok(found.cloned()),
        }
    }

    pub(super) fn insert(&mut self, retry: &Retry, turn: TurnId, accepted_at: Arc<OnceLock<u64>>) {
        self.by_digest.insert(
            retry.key.clone(),
            Keyed {
                prompt: retry.prompt.clone(),
                turn,
                accepted_at,
            },
        );
        self.order.push_back((retry.key.clone(), turn));
        if self.order.len() > MOST_KEYS
            && let Some((oldest, turn)) = self.order.pop_front()
            && self
                .by_digest
                .get(&oldest)
                .is_some_and(|keyed| keyed.turn == turn)
        {
            self.by_digest.remove(&oldest);
        }
    }
}
