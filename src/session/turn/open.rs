//! The turns that have been accepted and not yet answered, as callers see them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use parking_lot::Mutex;

use super::state::TurnState;
use crate::error::{Error, Result};
use crate::id::TurnId;
use crate::session::role::{Role, SessionKey};

pub(crate) struct OpenTurns {
    pub(in crate::session) key: SessionKey,
    /// How many of them the agent takes at once.
    pub(crate) concurrency: AtomicUsize,
    state: Mutex<State>,
}

struct State {
    turns: BTreeMap<TurnId, Arc<TurnState>>,
    last_id: u32,
    is_closed: bool,
}

impl OpenTurns {
    /// For a copy that begins to write: its holder has given out ids since it was loaded.
    pub(in crate::session) fn go_on_from(&self, last_id: u32) {
        self.state.lock().last_id = last_id;
    }

    pub(crate) fn new(last_id: u32) -> Arc<Self> {
        Arc::new(Self {
            key: SessionKey::new(),
            concurrency: AtomicUsize::new(1),
            state: Mutex::new(State {
                turns: BTreeMap::new(),
                last_id,
                is_closed: false,
            }),
        })
    }

    /// `accept` runs under the lock, so that the table hears of turns in the order of their ids,
    /// and before anyone can cancel them. It is told whether the turn will have to wait.
    pub(crate) fn add(
        &self,
        steers: bool,
        accept: impl FnOnce(TurnId, bool) -> Option<Arc<TurnState>>,
    ) -> Result<Arc<TurnState>> {
        let mut state = self.state.lock();
        if state.is_closed {
            return Err(Error::Closed);
        }
        let too_many = Error::Limit {
            name: "turns per session",
            value: u32::MAX as usize,
        };
        state.last_id = state.last_id.checked_add(1).ok_or(too_many)?;
        // Only the latest `turn_accepted` leads a reader to a steering prompt that still waits.
        let must_wait = state.turns.len() >= self.concurrency.load(SeqCst)
            || (state.turns.values()).any(|open| steers || open.tracking.steers);
        let turn = accept(TurnId(state.last_id), must_wait).ok_or(Error::Closed)?;
        state.turns.insert(turn.id, Arc::clone(&turn));
        Ok(turn)
    }

    /// It fails for one that is not open if the session is closing, and may have left it
    /// unfinished.
    pub(crate) fn get(&self, id: TurnId) -> Result<Option<Arc<TurnState>>> {
        let state = self.state.lock();
        match state.turns.get(&id) {
            None if state.is_closed => Err(Error::Closed),
            found => Ok(found.cloned()),
        }
    }

    pub(crate) fn remove(&self, turn: &TurnState) {
        self.state.lock().turns.remove(&turn.id);
    }

    /// Accepts no further turn.
    pub(crate) fn close(&self) {
        self.state.lock().is_closed = true;
    }

    pub(crate) fn close_if_empty(&self) -> bool {
        let state = &mut *self.state.lock();
        state.is_closed |= state.turns.is_empty();
        state.turns.is_empty()
    }

    /// In the order of their ids.
    pub(crate) fn all(&self) -> Vec<Arc<TurnState>> {
        self.state.lock().turns.values().cloned().collect()
    }

    pub(crate) fn count(&self) -> usize {
        self.state.lock().turns.len()
    }

    pub(crate) fn last_id(&self) -> TurnId {
        TurnId(self.state.lock().last_id)
    }

    /// Whether the unloading of the session would wait for the calling thread.
    pub(crate) fn is_own_thread(&self) -> bool {
        match self.key.role() {
            Some(Role::Turn(turn)) => self.state.lock().turns.contains_key(&turn),
            role => role.is_some(),
        }
    }

    /// Whether the answer may need the calling thread: the turn's own, the agent's, or that of a
    /// turn which it waits behind.
    pub(crate) fn answer_needs_this_thread(&self, turn: TurnId) -> bool {
        match self.key.role() {
            Some(Role::Turn(own)) if own != turn => {
                self.concurrency.load(SeqCst) == 1 && self.is_own_thread()
            }
            role => role.is_some(),
        }
    }
}
