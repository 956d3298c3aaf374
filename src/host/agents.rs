//! For a process that has several agents on a host, and several hosts on a directory, as the keeper
//! does. None of this is API for others.

use super::sessions::Host;
use crate::catalog::{Catalog, SessionInfo};
use crate::error::{Error, Result};
use crate::id::SessionId;
use crate::session::{AgentId, LaunchTag};

#[doc(hidden)]
impl Host {
    /// The agent that a client has brought for the session.
    pub fn agent_of(&self, id: &SessionId) -> Option<AgentId> {
        match self.inner.registry.get(id) {
            Some(loaded) => loaded.is_assigned().then(|| loaded.source().id()),
            None => self.inner.env.assignments.agent_of(id),
        }
    }

    /// The launch that a stored session was last with. It asks no bucket.
    pub fn launch_of(&self, id: &SessionId) -> Result<LaunchTag> {
        LaunchTag::read(&*self.inner.local.journal(id)?)
    }

    /// The sessions that have a turn or a question in this host.
    pub fn busy(&self) -> Vec<SessionInfo> {
        let mut sessions = self.inner.registry.all();
        sessions.retain(|loaded| loaded.open_turns() > 0 || loaded.is_asking());
        let infos = sessions.iter().map(|own| self.inner.local.info(own.id()));
        infos.flatten().collect()
    }

    /// Whether this host has the session open for writing.
    pub fn holds(&self, id: &SessionId) -> bool {
        self.inner.local.held(id).is_some()
    }

    /// Unloads the session and forgets its agent, so that another host can have it. Returns false,
    /// and changes nothing, if it is in use.
    pub fn release(&self, id: &SessionId) -> bool {
        let is_free = match self
            .holds(id)
            .then(|| self.inner.registry.claim_if_idle(id))
        {
            None | Some(Ok(Some(_)) | Err(Error::Closed)) => true,
            Some(_) => false,
        };
        if is_free {
            self.inner.env.assignments.forget(id);
        }
        is_free
    }

    /// Releases the sessions of these agents, so that the next client can bring another. Returns
    /// false if one is in use.
    pub fn release_agents(&self, agents: &[AgentId]) -> bool {
        let mut sessions = self.inner.registry.all();
        sessions.retain(|loaded| agents.contains(&loaded.source().id()));
        let is_free = sessions.iter().all(|loaded| loaded.is_idle())
            && sessions.iter().all(|loaded| loaded.retire_if_idle());
        if is_free {
            for loaded in sessions {
                loaded.wait_until_unloaded();
            }
            self.inner.env.assignments.forget_agents(agents);
        }
        is_free
    }

    /// `check` runs before a stored session is loaded, and its error is the load's. Only the first
    /// call counts.
    pub fn before_load(&self, check: impl Fn(&SessionId) -> Result<()> + Send + Sync + 'static) {
        self.inner.before_load.get_or_init(|| Box::new(check));
    }
}
