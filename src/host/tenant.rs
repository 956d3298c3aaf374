//! A host as one owner sees it.

use std::path::Path;

use serde_json::Map;

use super::redaction::{Redaction, Secrets};
use super::sessions::Host;
use crate::access::Actor;
use crate::catalog::{PageQuery, Place, SessionInfo};
use crate::error::{Error, Result};
use crate::id::{Owner, SessionId};
use crate::random::new_session_id;
use crate::session::{Feed, OwnerUsage, Session};

const LARGEST_PAGE: usize = 1000;

/// A [`Host`], held to the sessions of one [`Owner`]. Any other session is
/// [`Error::UnknownSession`], exactly like one that does not exist. Like the host's own methods,
/// these ask no policy.
///
/// ```
/// let host = rejoin::Host::builder().in_memory()?;
/// let (acme, globex) = (host.tenant("acme".parse()?), host.tenant("globex".parse()?));
/// let session = acme.create("/")?;
/// assert_eq!((acme.list()?.len(), globex.list()?.len()), (1, 0));
/// assert!(matches!(globex.open(session.id()), Err(rejoin::Error::UnknownSession)));
/// # Ok::<(), rejoin::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Tenant {
    host: Host,
    owner: Owner,
}

impl Host {
    /// This host as `owner` sees it. Owners need no registration.
    pub fn tenant(&self, owner: Owner) -> Tenant {
        let host = self.clone();
        Tenant { host, owner }
    }
}

impl Tenant {
    /// Whose sessions these are.
    pub fn owner(&self) -> &Owner {
        &self.owner
    }

    /// Like [`Host::create`], for a session of this owner.
    pub fn create(&self, cwd: impl AsRef<Path>) -> Result<Session> {
        let (source, owner) = (&self.host.inner.env.source, Some(&self.owner));
        (self.host).create_as(new_session_id()?, source, cwd.as_ref(), Map::new(), owner)
    }

    /// Like [`Host::create_with_retry_key`]. Each owner has its own keys. A repeat gives the first
    /// session whatever `cwd` it names.
    pub fn create_with_retry_key(&self, cwd: impl AsRef<Path>, key: &str) -> Result<Session> {
        let (source, owner) = (&self.host.inner.env.source, Some(&self.owner));
        (self.host).create_once(
            source,
            cwd.as_ref(),
            Map::new(),
            owner,
            &Actor::local(),
            key,
        )
    }

    /// Fails unless the session is this owner's. Call it before a method that only the host has,
    /// such as [`Host::export`] or [`Host::transcript`].
    pub fn check(&self, id: &SessionId) -> Result<()> {
        match self.host.owner_of(id)? {
            Some(owner) if owner == self.owner => Ok(()),
            _ => Err(Error::UnknownSession),
        }
    }

    /// Like [`Host::open`].
    pub fn open(&self, id: &SessionId) -> Result<Session> {
        self.check(id).and_then(|()| self.host.open(id))
    }

    /// Like [`Host::info`].
    pub fn info(&self, id: &SessionId) -> Result<SessionInfo> {
        self.check(id).and_then(|()| self.host.info(id))
    }

    /// Like [`Host::fork`]. The fork is this owner's too.
    pub fn fork(
        &self,
        id: &SessionId,
        turn: Option<u64>,
        progress: impl FnMut(u64, u64),
    ) -> Result<SessionId> {
        self.check(id)?;
        self.host.fork(id, turn, progress)
    }

    /// Like [`Host::delete`].
    pub fn delete(&self, id: &SessionId) -> Result<()> {
        self.check(id).and_then(|()| self.host.delete(id))
    }

    /// Like [`Host::redact`].
    pub fn redact(
        &self,
        id: &SessionId,
        secrets: &Secrets,
        progress: impl FnMut(u64, u64),
    ) -> Result<Redaction> {
        self.check(id)?;
        self.host.redact(id, secrets, progress)
    }

    /// This owner's sessions, the most recently updated first. It looks at nobody else's.
    pub fn list(&self) -> Result<Vec<SessionInfo>> {
        self.host.inner.catalog.list_of(Some(&self.owner))
    }

    /// Up to `size` lines of [`list`](Self::list), which is 1 to 1,000, and the `cursor` of the
    /// next page if there is one.
    pub fn page(
        &self,
        cursor: Option<&str>,
        size: usize,
    ) -> Result<(Vec<SessionInfo>, Option<String>)> {
        if !(1..=LARGEST_PAGE).contains(&size) {
            return Err(Error::invalid("a page has 1 to 1,000 sessions"));
        }
        let after = cursor.map(Place::parse).transpose()?;
        let page = self.host.page(&PageQuery::of(&self.owner, after, size))?;
        Ok((page.sessions, page.next.as_ref().map(Place::to_string)))
    }

    /// Like [`Host::feed`]. Other owners' changes neither show in it nor make it lag.
    pub fn feed(&self) -> Feed {
        let (env, owner) = (&self.host.inner.env, Some(self.owner.clone()));
        Feed::new(&env.feed, env.limits.feed_changes, owner)
    }

    /// Counts what this owner uses now.
    pub fn usage(&self) -> Result<OwnerUsage> {
        let account = self.host.inner.env.accounts.of(&self.owner);
        account.count(true).map(|()| account.usage())
    }
}
