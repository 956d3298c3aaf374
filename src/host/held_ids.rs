//! Which of a wrapped agent's own sessions are behind sessions of ours.

use std::collections::{HashMap, HashSet};

use parking_lot::Mutex;

use crate::catalog::{Catalog, Local, PageQuery};
use crate::error::Result;
use crate::id::SessionId;
use crate::session::copy::AgentSession;
use crate::threads::unix_millis;

const PAGE: usize = 256;
/// How long before a look a record may be dated that the look did not see.
const OVERLAP_MILLIS: u64 = 60_000;

/// A cache of what the journals say. Only those that have changed are read again.
#[derive(Default)]
pub(super) struct HeldIds(Mutex<Known>);

#[derive(Default)]
struct Known {
    /// The agent's name, and its ids.
    sessions: HashMap<SessionId, (Option<String>, Vec<String>)>,
    complete_until: u64,
}

impl HeldIds {
    /// By the agent's id, our session. An agent keeps its sessions on its own machine, so those
    /// that only a bucket has do not count.
    pub(super) fn of(&self, local: &Local, agent: &str) -> Result<HashMap<String, SessionId>> {
        let mut known = self.0.lock();
        known.refresh(local)?;
        let sessions = known.sessions.iter();
        let own = sessions.filter(|(_, (name, _))| name.as_deref().is_none_or(|own| own == agent));
        Ok(own
            .flat_map(|(ours, (_, ids))| ids.iter().map(move |id| (id.clone(), ours.clone())))
            .collect())
    }
}

impl Known {
    fn refresh(&mut self, local: &Local) -> Result<()> {
        let began = unix_millis();
        let mut query = PageQuery {
            after: None,
            cwd: None,
            owner: None,
            agent: None,
            hides_unprompted: false,
            is_archived: None,
            size: PAGE,
        };
        loop {
            let page = local.page(&query)?;
            for info in (page.sessions.into_iter()).filter(|info| info.ts() >= self.complete_until)
            {
                let own = (local.journal(&info.id)).and_then(|own| AgentSession::latest(&own));
                let ids = own.unwrap_or_default().ids();
                if !ids.is_empty() {
                    self.sessions.insert(info.id, (info.agent, ids));
                }
            }
            query.after = page.next.filter(|last| last.ts >= self.complete_until);
            if query.after.is_none() {
                break;
            }
        }
        let stored = HashSet::<SessionId>::from_iter(local.ids()?);
        self.sessions.retain(|id, _| stored.contains(id));
        self.complete_until = began.saturating_sub(OVERLAP_MILLIS);
        Ok(())
    }
}
