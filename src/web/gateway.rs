//! What all of the gateway's connections share.

use std::path::Path;
use std::sync::Arc;

use super::activity::Event;
use super::feeds::Feeds;
use super::folder::Folder;
use super::holders::{Holders, Route};
use super::tokens::Tokens;
use crate::catalog::SessionInfo;
use crate::error::Result;
use crate::host::Host;
use crate::id::SessionId;
use crate::journal::Journal;
use crate::threads::Quota;
use crate::transport::Server;

const MOST_SEARCHES: usize = 4;
const MOST_ROUTING_THREADS: usize = 256;

pub(super) struct Gateway {
    pub(super) tokens: Tokens,
    /// It only reads, and serves the sessions that no holder does.
    pub(super) reader: Server,
    pub(super) searches: Quota,
    pub(super) routing_threads: Quota,
    pub(super) feeds: Arc<Feeds>,
}

impl Gateway {
    pub(super) fn new(dir: &Path, notify: Box<dyn Fn(Event) + Send + Sync>) -> Result<Self> {
        let folder = Folder::of(dir);
        folder.create()?;
        let mut reader = Host::builder().read_only(true);
        // Without the index, each first page of the list would open every session.
        reader.keeps_index = true;
        Ok(Self {
            tokens: Tokens(folder),
            reader: Server::new(reader.open(dir)?).hide_unprompted(true),
            searches: Quota::new("searches", MOST_SEARCHES),
            routing_threads: Quota::new("threads that ask holders", MOST_ROUTING_THREADS),
            feeds: Feeds::start(dir, notify)?,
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
        if let Some(reported) = self.feeds.route_to(session) {
            let Some(holder) = Holders::ask_one(&reported.door) else {
                return waits.then_some(reported);
            };
            if let Some(route) = holder.route_to_holder(session) {
                return Some(route);
            }
        }
        Holders::ask(&self.tokens.0).route_to(session)
    }
}
