//! The public front: create, open, list, attach and shut down. It knows nothing of wire formats.

mod builder;
mod listing;
mod registry;
mod stats;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use serde_json::{Map, Value};

pub use self::builder::HostBuilder;
pub use self::listing::{SessionInfo, SessionState};
use self::registry::Registry;
pub use self::stats::Stats;
use crate::access::{AccessRequest, Admission, Funnel, Peer, Transport};
use crate::error::{Error, Result};
use crate::id::SessionId;
use crate::journal::{self, Entry, Journal, Options, Repair, Store, Taint};
use crate::limits::Limits;
use crate::session::{
    Attach, CloseReason, Core, Created, Environment, Session, Subscription, kind,
};
use crate::threads::Latch;

/// A set of sessions and the agent that serves them. Clones share it, and dropping the last one
/// shuts it down.
///
/// ```
/// use rejoin::{Approver, Deadline, Host, agents::Counter};
///
/// # let dir = tempfile::tempdir().unwrap();
/// let host = Host::builder().agent("counter", Counter::start).open(dir.path())?;
/// let session = host.create("/")?;
/// let turn = session.prompt("increment", Approver::allow_all(), Deadline::Never)?;
/// assert_eq!(turn.wait()?.text(), "count: 1");
/// # Ok::<(), rejoin::Error>(())
/// ```
#[derive(Clone)]
pub struct Host {
    pub(crate) inner: Arc<Inner>,
}

pub(crate) struct Inner {
    pub(crate) env: Arc<Environment>,
    pub(crate) funnel: Funnel,
    pub(crate) admission: Admission,
    pub(crate) read_only: bool,
    /// Set when a shutdown has finished.
    pub(crate) closed: Latch,
    store: Box<dyn Store>,
    options: Options,
    registry: Arc<Registry>,
}

impl Host {
    /// Starts to set up a host.
    pub fn builder() -> HostBuilder {
        HostBuilder::default()
    }

    /// Creates a session, which is on disk when this returns, and starts its agent. `cwd` is an
    /// absolute path.
    pub fn create(&self, cwd: impl AsRef<Path>) -> Result<Session> {
        self.create_with(cwd.as_ref(), Map::new())
    }

    pub(crate) fn create_with(&self, cwd: &Path, setup: Map<String, Value>) -> Result<Session> {
        let inner = self.writable()?;
        if !cwd.is_absolute() {
            return Err(Error::invalid("`cwd` must be an absolute path"));
        }
        let agent = inner
            .env
            .description()?
            .map(|description| description.name.clone());
        let created = serde_json::to_string(&Created {
            cwd: cwd.to_owned(),
            agent,
        })
        .map_err(Error::invalid)?;
        let id = SessionId::generate()?;
        let session = inner.registry.get_or_load(&id, |on_unload| {
            let first = Entry::new(kind::SESSION_CREATED, Taint::System, &created);
            Core::load(
                &id,
                Journal::create(&*inner.store, &id, &first, &inner.options)?,
                None,
                &inner.env,
                on_unload,
            )
        })?;
        *session.core.setup.lock() = setup;
        if inner.env.factory.is_some() {
            session
                .start_agent()
                .and_then(|()| session.sync())
                .inspect_err(|_| drop(self.delete(&id)))?;
        }
        Ok(session)
    }

    /// Opens a session. If a process died with it open, this recovers it and closes its open turns
    /// first.
    ///
    /// A session that a different agent created is opened read-only.
    pub fn open(&self, id: &SessionId) -> Result<Session> {
        let session = self.get_or_load(id)?;
        // Another process may have repaired or deleted a session that was loaded read-only.
        if session.core.refresh().is_ok() {
            Ok(session)
        } else {
            self.get_or_load(id)
        }
    }

    fn get_or_load(&self, id: &SessionId) -> Result<Session> {
        let inner = &*self.inner;
        inner.registry.get_or_load(id, |on_unload| {
            let read_only = |refusal, on_unload| {
                Core::load(
                    id,
                    Journal::open_read_only(&*inner.store, id)?,
                    Some(refusal),
                    &inner.env,
                    on_unload,
                )
            };
            if inner.read_only {
                return read_only(Error::ReadOnly, on_unload);
            }
            let ours = inner.env.description()?;
            let journal = Journal::open(&*inner.store, id, &inner.options)?;
            match Created::read(&journal)
                .inspect_err(|_| drop(journal.close()))?
                .agent
            {
                Some(theirs) if ours.is_some_and(|ours| ours.name != theirs) => {
                    // Recover it, and give the lock back, so that its own agent's host can have it.
                    let recovered = Core::load(id, journal, None, &inner.env, Box::new(|_| {}))?;
                    recovered.core.retire(CloseReason::Shutdown);
                    recovered.core.join();
                    read_only(Error::OtherAgent(theirs), on_unload)
                }
                _ => Core::load(id, journal, None, &inner.env, on_unload),
            }
        })
    }

    /// The session, if it is in memory.
    pub(crate) fn loaded(&self, id: &SessionId) -> Option<Session> {
        self.inner.registry.get(id)?.handle()
    }

    /// Subscribes to a session, if the host's policy admits it. A denial is the same whether or not
    /// the session exists.
    pub fn attach(&self, id: &SessionId, attach: Attach) -> Result<Subscription> {
        let peer = Peer {
            actor: attach.actor.clone(),
            ..Peer::new(Transport::Process)
        };
        let request = AccessRequest::new(Some(id.as_str()), &peer)
            .with_rider(&attach.capability, attach.from);
        let grant = self.inner.funnel.admit(&self.inner.admission, &request)?;
        self.open(id)?.subscribe(grant, &attach)
    }

    /// Cancels a session's turns, closes its subscribers and removes it for good. It works on a
    /// damaged session too.
    pub fn delete(&self, id: &SessionId) -> Result<()> {
        let inner = self.writable()?;
        let _claim = inner.registry.evict(id, CloseReason::Deleted)?;
        Journal::delete(&*inner.store, id)
    }

    /// Checks every record of a session, and returns how many there are. It writes nothing, and
    /// another process may be writing meanwhile. `progress` is given the records done and their
    /// total.
    pub fn verify(&self, id: &SessionId, mut progress: impl FnMut(u64, u64)) -> Result<u64> {
        Journal::verify(&*self.inner.store, id, &mut progress)
    }

    /// Rebuilds a damaged session from every record that can be read, and keeps the damaged files
    /// aside. Returns `None` if the session is whole. If it is open in this host, its turns and
    /// subscribers are ended first.
    pub fn repair(
        &self,
        id: &SessionId,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<Option<Repair>> {
        let inner = self.writable()?;
        if self.verify(id, &mut progress).is_ok() {
            return Ok(None);
        }
        let _claim = inner.registry.evict(id, CloseReason::Failed)?;
        journal::repair(
            &*inner.store,
            id,
            kind::RECORD_LOST,
            &inner.options,
            &mut progress,
        )
    }

    /// The bounds that the host was built with.
    pub fn limits(&self) -> &Limits {
        &self.inner.env.limits
    }

    /// Cancels and answers every turn, syncs, closes every subscriber and joins the threads. It
    /// takes at most about twice the cancel grace. It may be called again and from any thread, but
    /// fails on an agent's or a turn's own.
    ///
    /// [`Error::Io`] means that the host is shut down, but that a session's last records did not
    /// reach the disk, now or when it was unloaded earlier.
    pub fn shutdown(&self) -> Result<()> {
        self.inner.shutdown()
    }

    fn writable(&self) -> Result<&Inner> {
        if self.inner.read_only {
            Err(Error::ReadOnly)
        } else {
            Ok(&self.inner)
        }
    }
}

impl Inner {
    fn shutdown(&self) -> Result<()> {
        if self
            .registry
            .loaded()
            .iter()
            .any(|core| core.is_own_thread())
        {
            return Err(Error::WouldDeadlock);
        }
        let (is_first, sessions) = self.registry.close();
        if is_first {
            sessions
                .iter()
                .for_each(|core| core.retire(CloseReason::Shutdown));
            sessions.iter().for_each(|core| core.join());
            if let Some(factory) = &self.env.factory {
                drop(std::panic::catch_unwind(std::panic::AssertUnwindSafe(
                    || factory.shutdown(),
                )));
            }
            self.closed.set();
        }
        self.closed.wait();
        self.env.loss.get().cloned().map_or(Ok(()), Err)
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        // An agent held the last handle. Its sessions end all the same, with nobody waiting for
        // them.
        if matches!(self.shutdown(), Err(Error::WouldDeadlock)) {
            self.registry
                .close()
                .1
                .iter()
                .for_each(|core| core.retire(CloseReason::Shutdown));
        }
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Host")
            .field("read_only", &self.inner.read_only)
            .finish_non_exhaustive()
    }
}
