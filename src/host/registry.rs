//! The sessions that are in memory. It makes sure that each is loaded once, that there are not too
//! many, and that idle ones go.
//!
//! Its lock comes before those of a session that are never held while the disk is waited for.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::error::{Error, Result};
use crate::id::SessionId;
use crate::limits::Limits;
use crate::session::{CloseReason, Loaded, Session};
use crate::threads::{Pools, Task};

/// How many idle sessions are unloaded at once. Each may wake its agent on a thread.
const UNLOADS_AT_ONCE: usize = 16;
/// How soon an idle session that could not be unloaded is tried again, at the earliest.
const RETRY_AFTER: Duration = Duration::from_millis(50);

pub(super) struct Registry {
    state: Mutex<State>,
    changed: Condvar,
    sweeper: Task,
    most_loaded: usize,
    most_idle: usize,
    idle_timeout: Duration,
}

#[derive(Default)]
struct State {
    slots: HashMap<SessionId, Slot>,
    /// By since when they have been idle, each with its watermark at that time.
    idle: BTreeMap<(Instant, SessionId), u64>,
    /// How many of the sweeper's unloads are under way.
    sweeping: usize,
    is_closed: bool,
}

#[derive(Default)]
struct Slot {
    loaded: Option<Arc<Loaded>>,
    idle_since: Option<Instant>,
    /// Some thread is loading or removing this session, with the lock released.
    is_claimed: bool,
    is_being_swept: bool,
}

/// The sole right to load or remove one session.
pub(super) struct Claim<'a> {
    registry: &'a Registry,
    id: &'a SessionId,
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.registry
            .update(self.id, |slot| slot.is_claimed = false);
    }
}

impl Registry {
    pub(super) fn new(limits: &Limits, pools: &Pools) -> Arc<Self> {
        Arc::new_cyclic(|registry: &Weak<Self>| {
            let registry = registry.clone();
            Self {
                state: Mutex::default(),
                changed: Condvar::new(),
                sweeper: pools.control_task(move || registry.upgrade()?.sweep()),
                most_loaded: limits.loaded_sessions,
                most_idle: limits.idle_sessions,
                idle_timeout: limits.idle_timeout,
            }
        })
    }

    /// A handle to the session, if it is loaded. It never waits for the disk.
    pub(super) fn session(&self, id: &SessionId) -> Option<Session> {
        self.state.lock().session(id)
    }

    /// What `load` returns must call `note_idle` and `forget`.
    pub(super) fn get_or_load(
        &self,
        id: &SessionId,
        load: impl FnOnce() -> Result<Session>,
    ) -> Result<Session> {
        let mut state = self.state.lock();
        while !state.is_closed && state.slots.contains_key(id) {
            if let Some(session) = state.session(id) {
                return Ok(session);
            }
            if state
                .loaded(id)
                .is_some_and(|loaded| loaded.is_own_thread())
            {
                return Err(Error::Closed);
            }
            self.changed.wait(&mut state);
        }
        if state.is_closed {
            return Err(Error::Closed);
        }
        let evicted = self.make_room(&mut state)?;
        state.slots.entry(id.clone()).or_default().is_claimed = true;
        drop(state);
        let _claim = Claim { registry: self, id };
        for loaded in evicted {
            loaded.wait_until_unloaded();
        }
        let session = load()?;
        self.update(id, |slot| slot.loaded = Some(Arc::clone(&session.loaded)));
        Ok(session)
    }

    /// Starts to unload the sessions that have been idle longest, if there are too many.
    fn make_room(&self, state: &mut State) -> Result<Vec<Arc<Loaded>>> {
        let is_full = state.slots.len() >= self.most_loaded;
        let surplus = (state.idle.len() + 1).saturating_sub(self.most_idle);
        let wanted = surplus.min(UNLOADS_AT_ONCE).max(is_full.into());
        let idle = state.idle.keys().filter_map(|(_, id)| state.loaded(id));
        let evicted: Vec<Arc<Loaded>> = idle
            .filter(|loaded| loaded.retire_if_idle())
            .take(wanted)
            .cloned()
            .collect();
        for loaded in &evicted {
            state.set_idle(loaded.id(), None);
        }
        if is_full && evicted.is_empty() {
            return Err(Error::Limit {
                name: "loaded_sessions",
                value: self.most_loaded,
            });
        }
        Ok(evicted)
    }

    pub(super) fn note_idle(&self, id: &SessionId) {
        let mut state = self.state.lock();
        state.set_idle(id, Some(Instant::now()));
        if state
            .idle
            .first_key_value()
            .is_some_and(|((_, first), _)| first == id)
        {
            self.sweeper.wake();
        }
    }

    /// Unloads the sessions that have been idle for too long, and returns when to come again.
    fn sweep(&self) -> Option<Instant> {
        let mut state = self.state.lock();
        while state.sweeping < UNLOADS_AT_ONCE {
            let ((since, id), high) = state.idle.first_key_value()?;
            let (due, now) = (since.checked_add(self.idle_timeout)?, Instant::now());
            if due > now {
                return Some(due);
            }
            let (id, high) = (id.clone(), *high);
            state.set_idle(&id, None);
            let Some(loaded) = state.loaded(&id).cloned() else {
                continue;
            };
            // An agent that is still writing is not idle.
            if loaded.journal().high() == high && loaded.retire_if_idle() {
                state.sweeping += 1;
                state.slots.entry(id).or_default().is_being_swept = true;
            } else if loaded.is_idle() {
                state.set_idle(&id, Some(now + RETRY_AFTER));
            }
        }
        None
    }

    /// Unloads a session, and keeps it from being loaded again while the claim lasts.
    pub(super) fn evict<'a>(
        &'a self,
        id: &'a SessionId,
        reason: CloseReason,
    ) -> Result<(Claim<'a>, Option<Arc<Loaded>>)> {
        let (claim, loaded) = self.claim(id)?;
        if let Some(loaded) = &loaded {
            loaded.retire(reason);
            loaded.wait_until_unloaded();
        }
        Ok((claim, loaded))
    }

    /// Like `evict`, for a session whose records are to be replaced. It fails if that has a turn.
    pub(super) fn evict_unless_busy<'a>(&'a self, id: &'a SessionId) -> Result<Claim<'a>> {
        self.check_open()?;
        let (claim, loaded) = self.claim(id)?;
        if let Some(loaded) = loaded {
            if !loaded.retire_unless_busy(CloseReason::Failed) {
                return Err(Error::Invalid(format!(
                    "session {id} has a turn; wait for it or cancel it first"
                )));
            }
            loaded.wait_until_unloaded();
        }
        Ok(claim)
    }

    /// Waits for any other claim to end.
    fn claim<'a>(&'a self, id: &'a SessionId) -> Result<(Claim<'a>, Option<Arc<Loaded>>)> {
        let mut state = self.state.lock();
        loop {
            if state
                .loaded(id)
                .is_some_and(|loaded| loaded.is_own_thread())
            {
                return Err(Error::WouldDeadlock);
            }
            if state.slots.get(id).is_none_or(|slot| !slot.is_claimed) {
                break;
            }
            self.changed.wait(&mut state);
        }
        let slot = state.slots.entry(id.clone()).or_default();
        slot.is_claimed = true;
        Ok((Claim { registry: self, id }, slot.loaded.clone()))
    }

    /// Like `evict`, but leaves a session that is in use as it is, and returns `None` for it.
    pub(super) fn claim_if_idle<'a>(&'a self, id: &'a SessionId) -> Result<Option<Claim<'a>>> {
        let state = self.state.lock();
        if state.is_closed {
            return Err(Error::Closed);
        }
        let loaded = state.loaded(id).cloned();
        if state.slots.get(id).is_some_and(|slot| slot.is_claimed)
            || loaded.as_ref().is_some_and(|own| !own.retire_if_idle())
        {
            return Ok(None);
        }
        drop(state);
        if let Some(loaded) = loaded {
            loaded.wait_until_unloaded();
        }
        // Whoever has asked for it meanwhile gets it.
        let mut state = self.state.lock();
        if state.slots.contains_key(id) {
            return Ok(None);
        }
        state.slots.entry(id.clone()).or_default().is_claimed = true;
        Ok(Some(Claim { registry: self, id }))
    }

    /// Like `claim_if_idle`, but it unloads nothing and never waits.
    pub(super) fn claim_if_unloaded<'a>(&'a self, id: &'a SessionId) -> Result<Option<Claim<'a>>> {
        let mut state = self.state.lock();
        if state.is_closed {
            return Err(Error::Closed);
        }
        if state.slots.contains_key(id) {
            return Ok(None);
        }
        state.slots.entry(id.clone()).or_default().is_claimed = true;
        Ok(Some(Claim { registry: self, id }))
    }

    pub(super) fn is_claimed(&self, id: &SessionId) -> bool {
        (self.state.lock().slots.get(id)).is_some_and(|slot| slot.is_claimed)
    }

    pub(super) fn check_open(&self) -> Result<()> {
        match self.state.lock().is_closed {
            true => Err(Error::Closed),
            false => Ok(()),
        }
    }

    /// Refuses further loads, and returns whether this call was the first.
    pub(super) fn close(&self) -> bool {
        let was_closed = std::mem::replace(&mut self.state.lock().is_closed, true);
        self.changed.notify_all();
        !was_closed
    }

    /// Waits for the loads that are under way.
    pub(super) fn settle(&self) {
        let is_loading = |slot: &Slot| slot.is_claimed && slot.loaded.is_none();
        self.changed.wait_while(&mut self.state.lock(), |state| {
            state.slots.values().any(is_loading)
        });
    }

    pub(super) fn all(&self) -> Vec<Arc<Loaded>> {
        self.state
            .lock()
            .slots
            .values()
            .filter_map(|slot| slot.loaded.clone())
            .collect()
    }

    pub(super) fn get(&self, id: &SessionId) -> Option<Arc<Loaded>> {
        self.state.lock().loaded(id).cloned()
    }

    pub(super) fn forget(&self, id: &SessionId) {
        let mut state = self.state.lock();
        state.set_idle(id, None);
        if state
            .slots
            .get_mut(id)
            .is_some_and(|slot| std::mem::take(&mut slot.is_being_swept))
        {
            state.sweeping -= 1;
            self.sweeper.wake();
        }
        // A session that fails at once may get here before its loader has entered it.
        while state
            .slots
            .get(id)
            .is_some_and(|slot| slot.is_claimed && slot.loaded.is_none())
        {
            self.changed.wait(&mut state);
        }
        let _dropped_outside_the_lock = state.loaded(id).cloned();
        drop(state);
        self.update(id, |slot| slot.loaded = None);
    }

    fn update(&self, id: &SessionId, change: impl FnOnce(&mut Slot)) {
        let mut state = self.state.lock();
        let slot = state.slots.entry(id.clone()).or_default();
        change(slot);
        if slot.loaded.is_none() && !slot.is_claimed {
            state.set_idle(id, None);
            state.slots.remove(id);
        }
        self.changed.notify_all();
    }
}

impl State {
    fn loaded(&self, id: &SessionId) -> Option<&Arc<Loaded>> {
        self.slots.get(id)?.loaded.as_ref()
    }

    fn session(&mut self, id: &SessionId) -> Option<Session> {
        let slot = self.slots.get(id).filter(|slot| !slot.is_claimed)?;
        let session = Session::new(slot.loaded.as_ref()?)?;
        self.set_idle(id, None);
        Some(session)
    }

    fn set_idle(&mut self, id: &SessionId, since: Option<Instant>) {
        let Some(slot) = self.slots.get_mut(id) else {
            return;
        };
        if let Some(old) = std::mem::replace(&mut slot.idle_since, since) {
            self.idle.remove(&(old, id.clone()));
        }
        if let Some((since, loaded)) = since.zip(slot.loaded.as_ref()) {
            self.idle
                .insert((since, id.clone()), loaded.journal().high());
        }
    }
}
