//! The sessions that a wrapped agent had before it was wrapped.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::sessions::Host;
use crate::catalog::{Page, PageQuery, Place, SessionInfo};
use crate::error::{Error, Result, RpcError};
use crate::id::SessionId;
use crate::journal::Draft;
use crate::session::adopted::{self, Adoptee};
use crate::session::{AgentSource, Created, OwnSession, Session, digest};

impl Host {
    /// The sessions that a [wrapped](crate::agents::ChildAgent) agent lists and that are not behind
    /// any of this host's, the latest first. `cwd` keeps those of one folder. It starts the agent.
    pub fn adoptable(&self, cwd: Option<&Path>) -> Result<Vec<SessionInfo>> {
        self.adoptable_from(&self.inner.env.source, cwd)
    }

    /// Makes one of a wrapped agent's own sessions a session of this host's under the same id, with
    /// the history that the agent replays. The agent goes on with its own context. `cwd` is the
    /// session's folder, unless the agent lists it in another.
    ///
    /// A session that has been adopted already is opened.
    pub fn adopt(&self, id: &SessionId, cwd: impl AsRef<Path>) -> Result<Session> {
        self.adopt_from(&self.inner.env.source, id, cwd.as_ref(), Map::new())?;
        self.open(id)
    }

    fn adoptable_from(
        &self,
        source: &Arc<AgentSource>,
        cwd: Option<&Path>,
    ) -> Result<Vec<SessionInfo>> {
        let Some(wrapper) = source.wrapper().filter(|_| !self.inner.read_only) else {
            return Ok(Vec::new());
        };
        let agent = name_of(source)?;
        let mut own = wrapper.own_sessions(cwd)?.unwrap_or_default();
        if !own.is_empty() {
            let held = self.inner.held_ids.of(&self.inner.local, agent)?;
            let mut seen = HashSet::new();
            own.retain(|own| !held.contains_key(&own.id) && seen.insert(own.id.clone()));
        }
        let listed = |own: OwnSession| {
            let id = self.id_for(agent, &own.id)?;
            Some(SessionInfo::unadopted(id, agent, own))
        };
        let mut sessions = Vec::from_iter(own.into_iter().filter_map(listed));
        sessions.sort_unstable_by(|a, b| (b.ts(), &b.id).cmp(&(a.ts(), &a.id)));
        Ok(sessions)
    }

    /// The agent's own id, if that can be one of ours. `None` if we have the session already.
    fn id_for(&self, agent: &str, agents_id: &str) -> Option<SessionId> {
        let Some(id) = SessionId::checked(agents_id) else {
            return substitute(agent, agents_id);
        };
        match (self.inner.local.journal(&id)).and_then(|stored| Created::read(&stored)) {
            Err(Error::UnknownSession) => Some(id),
            Ok(stored) if stored.agent.as_deref() == Some(agent) => None,
            _ => substitute(agent, agents_id),
        }
    }

    /// Puts the agent's own sessions in their places on a page of ours. If the agent fails, the
    /// page stays as it is.
    pub(crate) fn add_adoptable(
        &self,
        source: &Arc<AgentSource>,
        query: &PageQuery<'_>,
        page: &mut Page,
    ) {
        let mut own = self
            .adoptable_from(source, query.cwd)
            .unwrap_or_else(|error| {
                tracing::info!(
                    error = error.shareable_text(),
                    "the agent did not list its sessions"
                );
                Vec::new()
            });
        let follows = |info: &SessionInfo, at: &Place| (info.ts(), &info.id) < (at.ts, &at.id);
        own.retain(|info| {
            query.admits(info)
                && query
                    .after
                    .as_ref()
                    .is_none_or(|after| follows(info, after))
                && page.next.as_ref().is_none_or(|last| !follows(info, last))
        });
        if own.is_empty() {
            return;
        }
        let sessions = &mut page.sessions;
        sessions.append(&mut own);
        sessions.sort_by(|a, b| (b.ts(), &b.id).cmp(&(a.ts(), &a.id)));
        if sessions.len() > query.size {
            sessions.truncate(query.size);
            page.next = sessions.last().map(|last| Place {
                ts: last.ts(),
                id: last.id.clone(),
            });
        }
    }

    /// `setup` has the other params of the editor's load.
    pub(crate) fn adopt_from(
        &self,
        source: &Arc<AgentSource>,
        id: &SessionId,
        cwd: &Path,
        mut setup: Map<String, Value>,
    ) -> Result<()> {
        let inner = self.writable()?;
        let _alone = inner.creating.enter(id);
        if !matches!(self.info(id), Err(Error::UnknownSession)) {
            return Ok(());
        }
        if !cwd.is_absolute() {
            return Err(Error::invalid("`cwd` must be an absolute path"));
        }
        let wrapper = source.wrapper().ok_or(Error::UnknownSession)?;
        let agent = name_of(source)?;
        let is_it = |own: &OwnSession| {
            own.id == id.as_str() || substitute(agent, &own.id).as_ref() == Some(id)
        };
        let find = |cwd| Some(wrapper.own_sessions(cwd).ok()??.into_iter().find(is_it));
        // Some agents list only one folder at a time. One whose list fails is simply asked.
        let listed = match find(Some(cwd)) {
            Some(None) => Some(find(None).flatten().ok_or(Error::UnknownSession)?),
            None => find(None).flatten(),
            Some(found) => found,
        };
        let (agents_id, cwd) =
            (listed.as_ref()).map_or((id.as_str(), cwd), |own| (&own.id, &own.cwd));
        if let Some(ours) = inner.held_ids.of(&inner.local, agent)?.get(agents_id) {
            return Err(Error::Invalid(format!(
                "this is the agent's own id for the session {ours}; load that"
            )));
        }
        setup.insert("cwd".to_owned(), cwd.to_string_lossy().into());
        let replay = match wrapper.replay(agents_id, setup) {
            // Agents answer an id that they never had with all kinds of errors, and some with none.
            Err(Error::Rpc(error)) if listed.is_none() && error.code != RpcError::AUTH_REQUIRED => {
                Err(Error::UnknownSession)
            }
            replay => replay,
        }?;
        let adoptee = Adoptee {
            id,
            agents_id,
            created: Created {
                cwd: cwd.to_owned(),
                agent: Some(agent.to_owned()),
                owner: None,
            },
            title: listed.as_ref().and_then(|own| own.title.as_deref()),
        };
        let arrival = self.expect(id, None)?;
        let draft = Draft::new(inner.store(), id, &inner.local.options)?;
        adopted::write(&draft, &adoptee, replay, self.limits())?;
        if listed.is_none() && draft.journal().summary().last_turn == 0 {
            return Err(Error::UnknownSession);
        }
        self.publish(id, draft, arrival)
    }
}

fn name_of(source: &Arc<AgentSource>) -> Result<&str> {
    Ok(&source.describe()?.ok_or(Error::UnknownSession)?.name)
}

/// Our id for a session whose own cannot be a file's name, or is taken.
fn substitute(agent: &str, agents_id: &str) -> Option<SessionId> {
    SessionId::checked(&digest([agent.as_bytes(), agents_id.as_bytes()]))
}
