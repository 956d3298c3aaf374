//! The agents and folders in which a device may start a session.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::gateway::Gateway;
use super::holders::{Holders, Route};
use crate::catalog::PageQuery;
use crate::error::{Error, Result};
use crate::session::LaunchTag;

/// A named agent is offered in this many of the folders that were last worked in.
const RECENT_FOLDERS: usize = 6;
const RECENT_SESSIONS: usize = 50;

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
        let running = Holders::ask(&self.tokens.0).route_in(cwd, |agent| {
            agent.is_offered() && (name.is_none() || agent.label() == name)
        });
        let is_named =
            |name: &&str| (self.starter.agents().iter()).any(|own| own.name() == Some(name));
        match (running, name.filter(is_named)) {
            (Some(route), _) => Ok(route),
            (None, Some(name)) if self.usual_folders()?.iter().any(|own| own == cwd) => {
                self.start(name, cwd)
            }
            _ => Err(Error::invalid("no such agent is offered in that folder")),
        }
    }
}
