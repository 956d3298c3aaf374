//! What all of the gateway's connections share.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::folder::Folder;
use super::holders::Holders;
use super::tokens::Tokens;
use crate::error::Result;
use crate::host::Host;
use crate::threads::Quota;
use crate::transport::Server;

/// Many pages that poll make the holders answer no more often than this.
const FRESH_FOR: Duration = Duration::from_millis(400);
const MOST_SEARCHES: usize = 4;

pub(super) struct Gateway {
    pub(super) tokens: Tokens,
    /// It only reads, and serves the sessions that no holder does.
    pub(super) reader: Server,
    pub(super) searches: Quota,
    holders: Mutex<Option<(Instant, Arc<Holders>)>>,
}

impl Gateway {
    pub(super) fn new(dir: &Path) -> Result<Self> {
        let folder = Folder::of(dir);
        folder.create()?;
        Ok(Self {
            tokens: Tokens(folder),
            reader: Server::new(Host::builder().read_only(true).open(dir)?).hide_unprompted(true),
            searches: Quota::new("searches", MOST_SEARCHES),
            holders: Mutex::default(),
        })
    }

    pub(super) fn host(&self) -> &Host {
        self.reader.host()
    }

    pub(super) fn holders_now(&self) -> Arc<Holders> {
        let holders = Arc::new(Holders::ask(&self.tokens.0));
        *self.holders.lock() = Some((Instant::now(), Arc::clone(&holders)));
        holders
    }

    pub(super) fn holders_lately(&self) -> Arc<Holders> {
        let known = self.holders.lock().clone();
        let fresh = known.filter(|(asked, _)| asked.elapsed() < FRESH_FOR);
        fresh.map_or_else(|| self.holders_now(), |(_, holders)| holders)
    }
}
