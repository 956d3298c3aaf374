//! What the gateway tells of sessions from the disk: their list, with their states.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::gateway::Gateway;
use super::holdings::Wanted;
use super::starting::best_named;
use crate::catalog::{PageQuery, Place, SessionInfo, SessionState};
use crate::error::Result;
use crate::id::SessionId;
use crate::session::{LaunchTag, digest};

const PAGE: usize = 100;

impl Gateway {
    pub(super) fn describe(&self, id: &SessionId) -> Result<Value> {
        Ok(self.entry(&self.host().info(id)?, &self.starter.agents()))
    }

    fn entry(&self, info: &SessionInfo, named: &[LaunchTag]) -> Value {
        let held = self.feeds.state_of(&info.id);
        let at_least = best_named(named, info).map(|(_, fit)| fit);
        let wanted = Wanted {
            session: info,
            at_least,
        };
        let is_free = self.is_free(info);
        let agent = wanted.pick_from(&self.feeds.agents());
        let is_served = held.is_some() || (is_free && agent.is_some());
        let can_go_on = is_served || (is_free && at_least.is_some());
        let is_shown = (info.was_prompted || info.error.is_some()) && !info.is_archived;
        json!({
            "sessionId": info.id,
            "lastTurn": info.last_turn,
            "outcome": info.outcome,
            "queued": info.queued,
            "isArchived": info.is_archived,
            "title": info.title,
            "cwd": info.cwd.as_deref().map(|cwd| cwd.to_string_lossy()),
            "agent": info.agent,
            "updated": info.ts(),
            "state": held.unwrap_or(info.state),
            "isServed": is_served,
            "canGoOn": can_go_on,
            "remedy": (!can_go_on && !info.is_open).then(|| self.starter.remedy(info)),
            "takesImages": agent.and_then(|agent| agent.takes_images),
            "parent": info.parent,
            "isListed": is_shown || held == Some(SessionState::WaitingForApproval),
        })
    }

    /// The first page also has every session that waits, however old or hidden it is.
    pub(super) fn overview(&self, params: &Value) -> Result<Value> {
        let after = params["cursor"].as_str().map(Place::parse).transpose()?;
        let is_archived = params["archived"] == true;
        let is_first = after.is_none() && !is_archived;
        let mut page = self.host().page(&PageQuery {
            after,
            cwd: None,
            agent: None,
            owner: None,
            hides_unprompted: true,
            is_archived: Some(is_archived),
            size: PAGE,
        })?;
        if is_first {
            let listed: HashSet<_> = page.sessions.iter().map(|info| info.id.clone()).collect();
            let mut waiting = self.feeds.waiting();
            waiting.retain(|id| !listed.contains(id));
            waiting.sort_unstable();
            let infos = waiting.iter().filter_map(|id| self.host().info(id).ok());
            page.sessions.extend(infos);
        }
        let named = self.starter.agents();
        let mut result = json!({
            "sessions": Value::from_iter(page.sessions.iter().map(|info| self.entry(info, &named))),
            "nextCursor": page.next.as_ref().map(Place::to_string),
            "agents": self.offered(&named)?,
        });
        let tag = digest([result.to_string().as_bytes()]);
        if params["known"] == *tag {
            result = json!({});
        }
        result["tag"] = tag.into();
        Ok(result)
    }
}
