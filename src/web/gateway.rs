//! What all of the gateway's connections share.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::activity::Event;
use super::feeds::Feeds;
use super::folder::Folder;
use super::holders::{Holders, Route};
use super::holdings::{Agent, Wanted};
use super::starting::{Starter, best_named};
use super::tokens::Tokens;
use crate::catalog::SessionInfo;
use crate::error::{Error, Result};
use crate::host::Host;
use crate::id::SessionId;
use crate::journal::Journal;
use crate::threads::Quota;
use crate::transport::Server;

const MOST_SEARCHES: usize = 4;
const MOST_ROUTING_THREADS: usize = 256;
/// How long a keeper that has just been started gets to open its door.
const DOOR_PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Gateway {
    pub(super) tokens: Tokens,
    /// It only reads, and serves the sessions that no holder does.
    pub(super) reader: Server,
    pub(super) searches: Quota,
    pub(super) routing_threads: Quota,
    pub(super) feeds: Arc<Feeds>,
    pub(super) starter: Box<dyn Starter>,
}

impl Gateway {
    pub(super) fn new(
        dir: &Path,
        starter: Box<dyn Starter>,
        notify: Box<dyn Fn(Event) + Send + Sync>,
    ) -> Result<Self> {
        let folder = Folder::of(dir);
        folder.create()?;
        let mut reader = Host::builder().read_only(true);
        // Without the index, each first page of the list would open every session.
        reader.keeps_index = true;
        let reader = reader.open(dir)?;
        Ok(Self {
            feeds: Feeds::start(dir, reader.clone(), notify)?,
            tokens: Tokens(folder),
            reader: Server::new(reader).hide_unprompted(true),
            searches: Quota::new("searches", MOST_SEARCHES),
            routing_threads: Quota::new("threads that ask holders", MOST_ROUTING_THREADS),
            starter,
        })
    }

    pub(super) fn host(&self) -> &Host {
        self.reader.host()
    }

    pub(super) fn journal(&self, session: &SessionId) -> Result<Arc<Journal>> {
        Journal::open_read_only(self.host().inner.store(), session)
    }

    /// It may wait. A holder that the feed names is asked alone, so that no other can delay it. If
    /// that one is slow, there is a route only for a caller that `waits`.
    pub(super) fn route_to(&self, session: &SessionInfo, waits: bool) -> Option<Route> {
        let named = self.starter.agents();
        let at_least = best_named(&named, session).map(|(_, fit)| fit);
        let wanted = Wanted { session, at_least };
        if let Some(reported) = self.feeds.route_to(wanted) {
            let Some(holder) = Holders::ask_one(&reported.door) else {
                return waits.then_some(reported);
            };
            if let Some(route) = holder.route_to_holder(wanted) {
                return Some(route);
            }
        }
        let holders = Holders::ask(&self.tokens.0);
        let free = || holders.route_to_agent(wanted);
        (holders.route_to_holder(wanted)).or_else(|| self.is_free(session).then(free)?)
    }

    /// Whether any holder that has an agent for it may load it.
    pub(super) fn is_free(&self, session: &SessionInfo) -> bool {
        !session.is_open && session.error.is_none() && !self.starter.is_guarded(&session.id)
    }

    /// Has the session's named agent started, if it has one and `route` leads to no agent.
    pub(super) fn or_start(
        &self,
        route: Option<Route>,
        session: &SessionInfo,
    ) -> Result<Option<Route>> {
        let is_wanted = match &route {
            Some(route) => route.agent.is_none(),
            None => self.is_free(session),
        };
        let named = self.starter.agents();
        let named = best_named(&named, session).filter(|_| is_wanted);
        match named.zip(session.cwd.as_deref()) {
            Some(((name, _), cwd)) => self.start(name, cwd).map(Some),
            None => Ok(route),
        }
    }

    pub(super) fn start(&self, name: &str, cwd: &Path) -> Result<Route> {
        let missing = |error| Error::io(format!("use the folder {}", cwd.display()), error);
        let cwd = cwd.canonicalize().map_err(missing)?;
        self.starter.start(name, &cwd)?;
        let (start, is_it) = (Instant::now(), |own: &Agent| {
            own.launch.name() == Some(name)
        });
        while start.elapsed() < DOOR_PATIENCE {
            if let Some(route) = Holders::ask(&self.tokens.0).route_in(&cwd, is_it) {
                return Ok(route);
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Err(Error::AgentDown("its keeper does not answer".into()))
    }
}
