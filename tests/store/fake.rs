//! A store that takes every liberty that the traits allow, and can be given a flaw.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, ErrorKind};
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};
use rejoin::SessionId;
use rejoin::store::conformance::Storage;
use rejoin::store::{Store, Writer};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    UnsyncedAppend,
    UnsyncedReplace,
    UnsyncedRemove,
    ReplaceInPlace,
    SharedLock,
    LockOutlivesWriter,
    AskingLocks,
    ReadFromStart,
    PanicInAppend,
}

type Files = BTreeMap<(SessionId, String), Vec<u8>>;

#[derive(Clone, Default)]
pub struct Fake(Arc<Mutex<State>>);

#[derive(Default)]
pub struct State {
    pub live: Files,
    durable: Files,
    locked: HashSet<SessionId>,
    pub flaw: Option<Flaw>,
    pub is_full: bool,
    pub fails_next_read: bool,
    pub changes: u64,
    pub bytes_read: usize,
    /// The change that finds `Some(0)` is interrupted, and those after it do nothing.
    steps_left: Option<u32>,
    is_off: bool,
}

impl Fake {
    pub fn with(flaw: Flaw) -> Self {
        let fake = Self::default();
        fake.state().flaw = Some(flaw);
        fake
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// Lets a new process run, with no loss of what the old one had written.
    pub fn restart(&self) {
        let mut state = self.state();
        state.steps_left = None;
        state.is_off = false;
    }
}

impl Storage for Fake {
    type Store = Self;

    fn connect(&mut self) -> io::Result<Self> {
        Ok(self.clone())
    }

    fn cut_power(&mut self, _seed: u64) -> io::Result<()> {
        self.restart();
        let state = &mut *self.state();
        state.live = state.durable.clone();
        Ok(())
    }

    fn fail_after(&mut self, steps: u32) {
        self.state().steps_left = Some(steps);
    }
}

impl Store for Fake {
    fn sessions(&self) -> io::Result<Vec<SessionId>> {
        let mut ids: Vec<_> = self.state().live.keys().map(|(id, _)| id.clone()).collect();
        ids.dedup();
        Ok(ids)
    }

    fn files(&self, session: &SessionId) -> io::Result<Vec<(String, u64)>> {
        let state = self.state();
        let files = state.live.iter().filter(|((id, _), _)| id == session);
        Ok(files
            .map(|((_, name), bytes)| (name.clone(), bytes.len() as u64))
            .collect())
    }

    fn read(&self, session: &SessionId, file: &str, from: u64) -> io::Result<Vec<u8>> {
        let state = &mut *self.state();
        if std::mem::take(&mut state.fails_next_read) {
            return Err(ErrorKind::TimedOut.into());
        }
        let bytes = state.live.get(&(session.clone(), file.into()));
        let bytes = bytes.ok_or(ErrorKind::NotFound)?;
        if state.flaw == Some(Flaw::ReadFromStart) {
            return Ok(bytes.clone());
        }
        let bytes = bytes.get(from as usize..).unwrap_or_default();
        state.bytes_read += bytes.len();
        Ok(bytes.to_vec())
    }

    fn lock(&self, session: &SessionId) -> io::Result<Option<Box<dyn Writer>>> {
        let mut state = self.state();
        if !state.locked.insert(session.clone()) && state.flaw != Some(Flaw::SharedLock) {
            return Ok(None);
        }
        Ok(Some(Box::new(FakeWriter(self.clone(), session.clone()))))
    }

    fn is_locked(&self, session: &SessionId) -> io::Result<bool> {
        if self.state().flaw == Some(Flaw::AskingLocks) {
            return Ok(self.lock(session)?.is_none());
        }
        Ok(self.state().locked.contains(session))
    }
}

struct FakeWriter(Fake, SessionId);

impl FakeWriter {
    /// Gives the file its `new` content. `torn` is what a power cut may leave of an interruption.
    fn change(
        &self,
        file: &str,
        new: Option<Vec<u8>>,
        unsynced: Flaw,
        torn: impl FnOnce(&mut Rng, &mut Vec<u8>),
    ) -> io::Result<()> {
        let state = &mut *self.0.state();
        let key = (self.1.clone(), file.to_owned());
        let set = |files: &mut Files, content: Option<Vec<u8>>| match content {
            Some(bytes) => files.insert(key.clone(), bytes),
            None => files.remove(&key),
        };
        if state.is_off {
            return Err(io::Error::other("the power is off"));
        }
        if state.is_full && new.is_some() {
            return Err(ErrorKind::StorageFull.into());
        }
        state.changes += 1;
        set(&mut state.live, new.clone());
        if state.steps_left == Some(0) {
            state.is_off = true;
            let mut random = Rng::with_seed(state.changes);
            if random.u8(..4) > 0 {
                let mut left = new;
                if let Some(bytes) = &mut left {
                    torn(&mut random, bytes);
                }
                set(&mut state.durable, left);
            }
            return Err(io::Error::other("the power went"));
        }
        state.steps_left = state.steps_left.map(|steps| steps - 1);
        if state.flaw != Some(unsynced) {
            set(&mut state.durable, new);
        }
        Ok(())
    }
}

impl Writer for FakeWriter {
    fn replace(&mut self, file: &str, bytes: &[u8]) -> io::Result<()> {
        assert!(!bytes.is_empty() && file.len() <= 64);
        let tears = self.0.state().flaw == Some(Flaw::ReplaceInPlace);
        self.change(
            file,
            Some(bytes.to_vec()),
            Flaw::UnsyncedReplace,
            |_, left| {
                if tears {
                    left.truncate(left.len().div_ceil(2));
                }
            },
        )
    }

    fn append(&mut self, file: &str, at: u64, bytes: &[u8]) -> io::Result<()> {
        assert!(self.0.state().flaw != Some(Flaw::PanicInAppend));
        let old = self.0.state().live[&(self.1.clone(), file.to_owned())].clone();
        assert_eq!(old.len() as u64, at);
        let new = [&old, bytes].concat();
        self.change(file, Some(new), Flaw::UnsyncedAppend, |random, left| {
            left.truncate(random.usize(old.len()..=left.len()));
            for sector in left[old.len()..].chunks_mut(512) {
                match random.u8(..8) {
                    0 => sector.fill(0),
                    1 => random.fill(sector),
                    _ => {}
                }
            }
        })
    }

    fn remove(&mut self, file: &str) -> io::Result<()> {
        self.change(file, None, Flaw::UnsyncedRemove, |_, _| {})
    }
}

impl Drop for FakeWriter {
    fn drop(&mut self) {
        let mut state = self.0.state();
        if state.flaw != Some(Flaw::LockOutlivesWriter) {
            state.locked.remove(&self.1);
        }
    }
}
