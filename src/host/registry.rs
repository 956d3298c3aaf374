//! The sessions that are in memory. It makes sure that each is loaded once, and that there are not
//! too many.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

use crate::error::{Error, Result};
use crate::id::SessionId;
use crate::limits::Limits;
use crate::session::{CloseReason, Core, Session};

pub(super) struct Registry {
    state: Mutex<State>,
    changed: Condvar,
    most_loaded: usize,
    most_idle: usize,
}

#[derive(Default)]
struct State {
    slots: HashMap<SessionId, Slot>,
    closed: bool,
}

#[derive(Default)]
struct Slot {
    core: Option<Arc<Core>>,
    /// Some thread is loading or removing this session, with the lock released.
    claimed: bool,
}

/// The sole right to load or remove one session.
pub(super) struct Claim<'a> {
    registry: &'a Registry,
    id: &'a SessionId,
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.registry.update(self.id, |slot| slot.claimed = false);
    }
}

impl Registry {
    pub(super) fn new(limits: &Limits) -> Self {
        let (most_loaded, most_idle) = (limits.loaded_sessions, limits.idle_sessions);
        Self {
            state: Mutex::default(),
            changed: Condvar::new(),
            most_loaded,
            most_idle,
        }
    }

    /// `load` is given what the session must call when it has unloaded.
    pub(super) fn get_or_load(
        self: &Arc<Self>,
        id: &SessionId,
        load: impl FnOnce(Box<dyn FnOnce(&Core) + Send>) -> Result<Session>,
    ) -> Result<Session> {
        let mut state = self.state.lock();
        while let Some(slot) = state.slots.get(id).filter(|_| !state.closed) {
            match slot
                .core
                .as_ref()
                .filter(|_| !slot.claimed)
                .and_then(Core::handle)
            {
                Some(session) => return Ok(session),
                None if slot.core.as_ref().is_some_and(|core| core.is_own_thread()) => {
                    return Err(Error::Closed);
                }
                None => self.changed.wait(&mut state),
            }
        }
        if state.closed {
            return Err(Error::Closed);
        }
        let evicted = self.make_room(&state)?;
        state.slots.entry(id.clone()).or_default().claimed = true;
        drop(state);
        let _claim = Claim { registry: self, id };
        evicted.iter().for_each(|core| core.join());

        let registry = Arc::clone(self);
        let session = load(Box::new(move |core| registry.forget(core)))?;
        self.update(id, |slot| slot.core = Some(Arc::clone(&session.core)));
        Ok(session)
    }

    /// Starts to unload the sessions that have been idle longest, if there are too many.
    fn make_room(&self, state: &State) -> Result<Vec<Arc<Core>>> {
        let over = (state.slots.len() + 1).saturating_sub(self.most_loaded);
        if over == 0 && state.slots.len() < self.most_idle {
            return Ok(Vec::new());
        }
        let cores = state.slots.values().filter_map(|slot| slot.core.as_ref());
        let mut idle: Vec<_> = cores
            .filter_map(|core| Some((core.idle_since()?, core)))
            .collect();
        idle.sort_unstable_by_key(|(since, _)| *since);
        let wanted = over.max((idle.len() + 1).saturating_sub(self.most_idle));
        let evicted: Vec<_> = idle
            .into_iter()
            .map(|(_, core)| core)
            .filter(|core| core.retire_if_idle())
            .take(wanted)
            .cloned()
            .collect();
        if over > 0 && evicted.is_empty() {
            return Err(Error::Limit {
                name: "loaded_sessions",
                value: self.most_loaded,
            });
        }
        Ok(evicted)
    }

    /// Unloads a session, and keeps it from being loaded again while the claim lasts.
    pub(super) fn evict<'a>(&'a self, id: &'a SessionId, reason: CloseReason) -> Result<Claim<'a>> {
        let mut state = self.state.lock();
        loop {
            let slot = state.slots.get(id);
            if slot
                .and_then(|slot| slot.core.as_ref())
                .is_some_and(|core| core.is_own_thread())
            {
                return Err(Error::WouldDeadlock);
            }
            if slot.is_none_or(|slot| !slot.claimed) {
                break;
            }
            self.changed.wait(&mut state);
        }
        let slot = state.slots.entry(id.clone()).or_default();
        slot.claimed = true;
        let core = slot.core.clone();
        drop(state);
        if let Some(core) = core {
            core.retire(reason);
            core.join();
        }
        Ok(Claim { registry: self, id })
    }

    /// Refuses further loads. Returns whether this call was the first, and the sessions to unload.
    pub(super) fn close(&self) -> (bool, Vec<Arc<Core>>) {
        let mut state = self.state.lock();
        let is_first = !std::mem::replace(&mut state.closed, true);
        self.changed.notify_all();
        while state
            .slots
            .values()
            .any(|slot| slot.claimed && slot.core.is_none())
        {
            self.changed.wait(&mut state);
        }
        drop(state);
        (is_first, self.loaded())
    }

    pub(super) fn loaded(&self) -> Vec<Arc<Core>> {
        self.state
            .lock()
            .slots
            .values()
            .filter_map(|slot| slot.core.clone())
            .collect()
    }

    pub(super) fn get(&self, id: &SessionId) -> Option<Arc<Core>> {
        self.state.lock().slots.get(id)?.core.clone()
    }

    fn forget(&self, core: &Core) {
        // A session that fails at once may get here before its loader has entered it.
        let mut state = self.state.lock();
        while state
            .slots
            .get(&core.id)
            .is_some_and(|slot| slot.claimed && slot.core.is_none())
        {
            self.changed.wait(&mut state);
        }
        drop(state);
        self.update(&core.id, |slot| slot.core = None);
    }

    fn update(&self, id: &SessionId, change: impl FnOnce(&mut Slot)) {
        let mut state = self.state.lock();
        let slot = state.slots.entry(id.clone()).or_default();
        change(slot);
        if slot.core.is_none() && !slot.claimed {
            state.slots.remove(id);
        }
        self.changed.notify_all();
    }
}
