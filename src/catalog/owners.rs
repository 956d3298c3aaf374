//! Whose each session is, for a store that has no index. A session's owner never changes, so each
//! is opened once. It holds nothing until somebody asks.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::traits::Catalog;
use crate::error::Result;
use crate::id::{Owner, SessionId};
use crate::threads;

/// A store with no more sessions than this is asked for their ids each time. A larger one is asked
/// in the background, so what another host has added to it is seen late.
const COMPARED_EACH_TIME: usize = 1000;
const COMPARE_AFTER: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Owners {
    state: Mutex<State>,
    comparing: Mutex<()>,
}

#[derive(Default)]
struct State {
    is_wanted: bool,
    /// Each with the time at which it was entered.
    by_session: HashMap<SessionId, (Option<Owner>, Instant)>,
    by_owner: HashMap<Owner, HashSet<SessionId>>,
    /// When the latest comparison with the store ended.
    compared: Option<Instant>,
    is_comparing_in_background: bool,
}

impl Owners {
    pub(super) fn note(&self, id: &SessionId, owner: Option<&Owner>) {
        let mut state = self.state.lock();
        if state.is_wanted {
            state.remove(id);
            (state.by_session).insert(id.clone(), (owner.cloned(), Instant::now()));
            if let Some(owner) = owner {
                let own = state.by_owner.entry(owner.clone()).or_default();
                own.insert(id.clone());
            }
        }
    }

    pub(super) fn note_removed(&self, id: &SessionId) {
        self.state.lock().remove(id);
    }

    pub(super) fn sessions_of(
        self: &Arc<Self>,
        owner: &Owner,
        catalog: &(impl Catalog + Clone),
    ) -> Result<Vec<SessionId>> {
        let mut state = self.state.lock();
        state.is_wanted = true;
        let is_large = state.by_session.len() > COMPARED_EACH_TIME;
        match state.compared.filter(|_| is_large) {
            None => {
                drop(state);
                self.compare(catalog)?;
                state = self.state.lock();
            }
            Some(time) if time.elapsed() > COMPARE_AFTER && !state.is_comparing_in_background => {
                let (this, catalog) = (Arc::clone(self), catalog.clone());
                let started = threads::spawn("list", move || {
                    if let Err(error) = this.compare(&catalog) {
                        tracing::warn!(%error, "cannot look for other hosts' sessions");
                    }
                    this.state.lock().is_comparing_in_background = false;
                });
                state.is_comparing_in_background = started.is_ok();
            }
            Some(_) => {}
        }
        let own = state.by_owner.get(owner).into_iter().flatten();
        Ok(own.cloned().collect())
    }

    /// The lock is taken for one session at a time, so that no page waits for all of them.
    fn compare(&self, catalog: &dyn Catalog) -> Result<()> {
        let (_alone, began) = (self.comparing.lock(), Instant::now());
        let present: HashSet<SessionId> = catalog.ids()?.into_iter().collect();
        let mut entered = 0;
        for id in &present {
            let is_known = self.state.lock().by_session.contains_key(id);
            match (!is_known).then(|| catalog.owner(id)) {
                None => {}
                Some(Ok(owner)) => self.note(id, owner.as_ref()),
                Some(Err(error)) if error.is_scarcity() => return Err(error),
                // It may be whole the next time.
                Some(Err(_)) => continue,
            }
            entered += 1;
        }
        let mut state = self.state.lock();
        if state.by_session.len() != entered {
            let gone = (state.by_session.iter())
                .filter(|(id, (_, noted))| *noted < began && !present.contains(id));
            for id in gone.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
                state.remove(&id);
            }
        }
        state.compared = Some(Instant::now());
        Ok(())
    }
}

impl State {
    fn remove(&mut self, id: &SessionId) {
        if let Some((Some(owner), _)) = self.by_session.remove(id)
            && let Some(own) = self.by_owner.get_mut(&owner)
            && own.remove(id)
            && own.is_empty()
        {
            self.by_owner.remove(&owner);
        }
    }
}
