//! The agents and folders in which a device may start a session.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::gateway::Gateway;
use super::holders::{Holders, Route};
use super::holdings::{Agent, Wanted};
use crate::catalog::{PageQuery, SessionInfo};
use crate::error::{Error, Result};
use crate::session::LaunchTag;

/// A named agent is offered in this many of the folders that were last worked in.
const RECENT_FOLDERS: usize = 6;
const RECENT_SESSIONS: usize = 50;
/// An agent's projects are taken from this many of the latest sessions.
const MOST_SESSIONS: usize = 10_000;

impl Gateway {
    /// The running agents in their own folders, and then each named one in the usual folders.
    pub(super) fn offered(&self, named: &[LaunchTag]) -> Result<Vec<Value>> {
        let folders = match named.is_empty() {
            true => Vec::new(),
            false => self.usual_folders()?,
        };
        let running = self.feeds.agents();
        let running = running.iter().filter(|agent| agent.is_offered());
        let running = running.map(|agent| (agent.label(), &agent.cwd));
        let in_folder = |cwd| named.iter().map(move |tag| (tag.name(), cwd));
        let mut offered = Vec::new();
        for (agent, cwd) in running.chain(folders.iter().flat_map(in_folder)) {
            let place = json!({"agent": agent, "cwd": cwd});
            if !offered.contains(&place) {
                offered.push(place);
            }
        }
        Ok(offered)
    }

    /// Each agent in every folder that it has worked in, the latest first, and then as it is
    /// [offered](Self::offered) anyway.
    pub(super) fn projects(&self) -> Result<Value> {
        let (named, running) = (self.starter.agents(), self.feeds.agents());
        let (sessions, mut known, mut places) =
            (self.sessions_in(None)?, HashSet::new(), Vec::new());
        for session in &sessions {
            let Some(cwd) = session.cwd.as_deref().and_then(Path::to_str) else {
                continue;
            };
            let named = named.iter().filter(|tag| session.launch.fit(tag).is_some());
            let running = running.iter().filter(|agent| has_worked_on(agent, session));
            for agent in named.map(LaunchTag::name).chain(running.map(Agent::label)) {
                if known.insert((agent, cwd)) && Path::new(cwd).is_dir() {
                    places.push(json!({"agent": agent, "cwd": cwd}));
                }
            }
        }
        let mut others = self.offered(&named)?;
        others.retain(|place| !places.contains(place));
        places.append(&mut others);
        Ok(json!({"agents": places}))
    }

    fn sessions_in(&self, cwd: Option<&Path>) -> Result<Vec<SessionInfo>> {
        let query = PageQuery {
            after: None,
            cwd,
            agent: None,
            owner: None,
            hides_unprompted: true,
            is_archived: None,
            size: MOST_SESSIONS,
        };
        Ok(self.host().page(&query)?.sessions)
    }

    /// Those of the latest sessions, and the one that the gateway was started in.
    fn usual_folders(&self) -> Result<Vec<PathBuf>> {
        let latest = self.host().page(&PageQuery {
            after: None,
            cwd: None,
            agent: None,
            owner: None,
            hides_unprompted: true,
            is_archived: Some(false),
            size: RECENT_SESSIONS,
        })?;
        let mut folders = Vec::new();
        for cwd in latest.sessions.into_iter().filter_map(|info| info.cwd) {
            if folders.len() < RECENT_FOLDERS && !folders.contains(&cwd) && cwd.is_dir() {
                folders.push(cwd);
            }
        }
        // A service is started in the root.
        let own = std::env::current_dir().ok();
        let own = own.filter(|own| own.parent().is_some() || folders.is_empty());
        folders.extend(own.filter(|own| own.to_str().is_some()));
        Ok(folders)
    }

    /// To one of the agents that are offered, which is started if need be.
    pub(super) fn route_for_new(&self, cwd: &Path, name: Option<&str>) -> Result<Route> {
        let holders = Holders::ask(&self.tokens.0);
        let is_it = |agent: &Agent| agent.is_offered() && (name.is_none() || agent.label() == name);
        if let Some(route) = holders.route_in(cwd, is_it) {
            return Ok(route);
        }
        let refusal = || Error::invalid("no such agent is offered in that folder");
        let name = name
            .filter(|_| cwd.is_absolute() && cwd.is_dir())
            .ok_or_else(refusal)?;
        let (earlier, named) = (self.sessions_in(Some(cwd))?, self.starter.agents());
        if let Some(tag) = named.iter().find(|tag| tag.name() == Some(name))
            && (earlier
                .iter()
                .any(|session| session.launch.fit(tag).is_some())
                || self.usual_folders()?.iter().any(|own| own == cwd))
        {
            return self.start(name, cwd);
        }
        let was_there = |agent: &Agent| earlier.iter().any(|own| has_worked_on(agent, own));
        holders
            .route_to(|agent| is_it(agent) && was_there(agent))
            .ok_or_else(refusal)
    }
}

/// A session that has no launch was imported, and so could name any folder.
fn has_worked_on(agent: &Agent, session: &SessionInfo) -> bool {
    let wanted = Wanted {
        session,
        at_least: None,
    };
    agent.is_offered() && session.launch.has_command() && wanted.pick([((), agent)]).is_some()
}
