//! What the checks share.

use std::collections::BTreeMap;

use crate::error::BoxError;
use crate::id::SessionId;
use crate::store::{Store, Writer};

pub(super) type Checked<T = ()> = Result<T, BoxError>;
pub(super) type Files = BTreeMap<String, Vec<u8>>;

pub(super) fn ensure(holds: bool, otherwise: &str) -> Checked {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

pub(super) fn lock(store: &impl Store, session: &SessionId) -> Checked<Box<dyn Writer>> {
    Ok(store
        .lock(session)?
        .ok_or("a lock that nobody holds was refused")?)
}

/// Reads all of a session, and checks that the lists agree with it.
pub(super) fn read_all(store: &impl Store, session: &SessionId) -> Checked<Files> {
    let mut files = Files::new();
    for (name, len) in store.files(session)? {
        let bytes = store.read(session, &name, 0)?;
        ensure(
            bytes.len() as u64 == len,
            "`files` and `read` disagree on a length",
        )?;
        ensure(
            files.insert(name, bytes).is_none(),
            "`files` gives a name twice",
        )?;
    }
    let listed = store.sessions()?.iter().filter(|id| *id == session).count();
    ensure(
        listed == 1 || (listed == 0 && files.is_empty()),
        "`sessions` does not give a session exactly once",
    )?;
    Ok(files)
}

/// SplitMix64, so that the feature brings no crate.
pub(super) struct Random(pub(super) u64);

impl Random {
    pub(super) fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    pub(super) fn below(&mut self, bound: usize) -> usize {
        (self.next() % bound as u64) as usize
    }

    pub(super) fn bytes(&mut self, len: usize) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(len + 8);
        while bytes.len() < len {
            bytes.extend_from_slice(&self.next().to_le_bytes());
        }
        bytes.truncate(len);
        bytes
    }
}
