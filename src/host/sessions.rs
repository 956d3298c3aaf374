//! The host: creating, opening, listing and removing sessions, and shutting down.

use std::fmt;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Map, Value};

use super::creating::Creating;
use super::held_ids::HeldIds;
use super::packing::{Backlog, Packer};
use super::registry::Registry;
use super::retention::{Pruner, Retention, Schedule};
use crate::access::{AccessRequest, Admission, Funnel, Peer, Transport};
use crate::catalog::{Catalog, Local, Page, PageQuery, SessionInfo};
use crate::error::{Error, Result};
use crate::id::{Owner, SessionId};
use crate::journal::{self, Backend, Entry, Journal, Repair, Taint, Wake};
use crate::limits::Limits;
use crate::random::new_session_id;
use crate::session::{
    AgentSource, Attach, ChangeKind, CloseReason, Created, Environment, Feed, Notices, Reservation,
    Session, Subscription, kind,
};
use crate::threads::{Latch, contain};
use crate::transcript::Transcript;

/// How many sessions with no turn a shutdown unloads at once. Each may wake its agent on a thread.
const UNLOADS_AT_ONCE: usize = 256;
const UNLOAD_PATIENCE: Duration = Duration::from_millis(250);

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
    /// `None` for the host's own background work, which must not keep it open.
    _keeps_open: Option<Arc<ShutDownOnDrop>>,
}

type LoadCheck = dyn Fn(&SessionId) -> Result<()> + Send + Sync;

struct ShutDownOnDrop(Arc<Inner>);

pub(crate) struct Inner {
    pub(crate) env: Arc<Environment>,
    pub(crate) funnel: Funnel,
    pub(crate) admission: Admission,
    pub(crate) read_only: bool,
    /// Set when a shutdown has finished.
    pub(crate) closed: Latch,
    pub(super) on_closed: Mutex<Vec<Weak<dyn Wake>>>,
    pub(crate) catalog: Arc<dyn Catalog>,
    /// The host's own store, which is only a cache if the catalogue is remote.
    pub(super) local: Arc<Local>,
    pub(super) pruning: Mutex<Option<Schedule>>,
    pub(super) packer: Arc<Packer>,
    /// `None` if the host packs only on request.
    pub(super) backlog: Option<Arc<Backlog>>,
    pub(super) registry: Arc<Registry>,
    pub(super) creating: Creating,
    pub(super) held_ids: HeldIds,
    pub(super) before_load: OnceLock<Box<LoadCheck>>,
}

impl Host {
    #[cfg(feature = "web")]
    pub(crate) fn all_loaded(&self) -> Vec<Arc<crate::session::Loaded>> {
        self.inner.registry.all()
    }

    pub(super) fn new(inner: Inner) -> Self {
        let inner = Arc::new(inner);
        Self {
            _keeps_open: Some(Arc::new(ShutDownOnDrop(Arc::clone(&inner)))),
            inner,
        }
    }

    pub(super) fn without_ownership(&self) -> Self {
        Self {
            inner: Arc::clone(&self.inner),
            _keeps_open: None,
        }
    }

    /// Creates a session, which is on disk when this returns, and starts its agent. `cwd` is an
    /// absolute path.
    pub fn create(&self, cwd: impl AsRef<Path>) -> Result<Session> {
        let source = &self.inner.env.source;
        self.create_as(new_session_id()?, source, cwd.as_ref(), Map::new(), None)
    }

    pub(crate) fn create_as(
        &self,
        id: SessionId,
        source: &Arc<AgentSource>,
        cwd: &Path,
        setup: Map<String, Value>,
        owner: Option<&Owner>,
    ) -> Result<Session> {
        let inner = self.writable()?;
        if !cwd.is_absolute() {
            return Err(Error::invalid("`cwd` must be an absolute path"));
        }
        let reservation = inner.reserve(&id, owner)?;
        let agent = source
            .describe()?
            .map(|description| description.name.clone());
        let created = serde_json::to_string(&Created {
            cwd: cwd.to_owned(),
            agent,
            owner: owner.cloned(),
        })
        .map_err(Error::invalid)?;
        let session = inner.registry.get_or_load(&id, || {
            let modified_before = inner.local.modified();
            let first = Entry::new(kind::SESSION_CREATED, Taint::System, &created);
            let journal = inner.catalog.create(&id, &first)?;
            inner.env.feed.publish(&id, owner, ChangeKind::Created);
            let loaded = inner.load(&id, &journal, modified_before);
            if loaded.is_err() {
                drop(journal.delete_closed());
                inner.env.feed.publish(&id, owner, ChangeKind::Removed);
            }
            loaded
        })?;
        if let Some(reservation) = reservation {
            reservation.keep(session.loaded.journal().summary().bytes);
        }
        session.loaded.assign(source)?;
        session.loaded.set_setup(setup, None)?;
        if source.factory.is_some()
            && let Err(error) = session.start_agent().and_then(|()| session.sync())
        {
            drop(self.delete(&id));
            return Err(error);
        }
        Ok(session)
    }

    /// Opens a session. If a process died with it open, this recovers it and closes its open turns
    /// first. Otherwise it changes nothing on disk.
    ///
    /// A session that a different agent created is opened read-only.
    pub fn open(&self, id: &SessionId) -> Result<Session> {
        let session = self.open_to_read(id)?;
        // An agent that cannot say who it is keeps the session from being changed, not from being
        // read.
        session.loaded.judge_unless_copy();
        Ok(session)
    }

    /// Like `open`, but never waits for the agent.
    pub(crate) fn open_to_read(&self, id: &SessionId) -> Result<Session> {
        let inner = &*self.inner;
        let load = || {
            inner.before_load.get().map_or(Ok(()), |check| check(id))?;
            inner.load(id, &inner.catalog.open(id)?, None)
        };
        inner.catalog.catch_up(id)?;
        let session = inner.registry.get_or_load(id, load)?;
        // Another process may have repaired or deleted a session that it writes.
        if session.loaded.refresh().is_ok() {
            Ok(session)
        } else {
            inner.registry.get_or_load(id, load)
        }
    }

    /// The [items](crate::transcript) that a session has now, also while it runs in this process or
    /// another. Nothing is written, and no agent is started.
    pub fn transcript(&self, id: &SessionId) -> Result<Transcript> {
        Ok(Transcript::new(self.journal(id)?, u64::MAX))
    }

    /// A session's journal, with all that has been acknowledged.
    pub(super) fn journal(&self, id: &SessionId) -> Result<Arc<Journal>> {
        if self.inner.catalog.is_remote() {
            return Ok(Arc::clone(self.open_to_read(id)?.loaded.journal()));
        }
        self.inner.local.journal(id)
    }

    /// The session, if it is in memory. It never waits.
    pub(crate) fn loaded(&self, id: &SessionId) -> Option<Session> {
        self.inner.registry.session(id)
    }

    /// Subscribes to a session, if the host's policy admits it. A denial is the same whether or not
    /// the session exists.
    pub fn attach(&self, id: &SessionId, attach: Attach) -> Result<Subscription> {
        let peer = Peer {
            actor: attach.actor.clone(),
            ..Peer::new(Transport::Process)
        };
        let request = (self.inner.request(Some(id.as_str()), &peer))
            .with_rider(&attach.capability, attach.from);
        let grant = self.inner.funnel.admit(&self.inner.admission, &request)?;
        self.open_to_read(id)?.subscribe(grant, &attach)
    }

    /// What happens to this host's sessions from now on, after what is in progress. It tells nothing
    /// of what other processes do. Like [`list`](Self::list), it asks no policy.
    ///
    /// ```
    /// use rejoin::{ChangeKind, FeedEvent, Host};
    ///
    /// let host = Host::builder().in_memory()?;
    /// let mut feed = host.feed();
    /// let session = host.create("/")?;
    /// let FeedEvent::Change(change) = feed.recv() else { panic!() };
    /// assert_eq!((&change.session, change.kind), (session.id(), ChangeKind::Created));
    /// # Ok::<(), rejoin::Error>(())
    /// ```
    pub fn feed(&self) -> Feed {
        Feed::new(&self.inner.env.feed, self.limits().feed_changes, None)
    }

    /// Cancels a session's turns, closes its subscribers and removes it for good. It works on a
    /// damaged session too.
    pub fn delete(&self, id: &SessionId) -> Result<()> {
        let inner = self.writable()?;
        let owner = inner.catalog.owner(id).ok().flatten();
        let (_claim, unloaded) = inner.registry.evict(id, CloseReason::Deleted)?;
        let unloaded = unloaded.as_ref().map(|loaded| &**loaded.journal());
        inner.catalog.delete(id, unloaded)?;
        inner.env.note_removed(id, owner.as_ref());
        Ok(())
    }

    /// Removes the sessions that `retention` does not keep, the oldest first, and returns them.
    /// `progress` is given the steps done and their total.
    ///
    /// It spares a session that has a turn, a subscriber, a handle or prompts to resume, one that
    /// another process has open for writing, and one that is damaged. If those alone exceed the
    /// size, only the age removes any, and the result is [`Error::SizeOutOfReach`].
    pub fn prune(
        &self,
        retention: &Retention,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<Vec<SessionInfo>> {
        if !retention.is_dry_run() {
            self.writable()?;
        }
        self.inner.pruner().prune(retention, &mut progress)
    }

    /// Unloads every session that nothing is using, without waiting for
    /// [`idle_timeout`](Limits::idle_timeout). Another process can then open them.
    pub fn unload_idle(&self) {
        let mut sessions = self.inner.registry.all();
        sessions.retain(|loaded| loaded.retire_if_idle());
        for loaded in sessions {
            loaded.wait_until_unloaded();
        }
    }

    /// The ids of the stored sessions, in no order. Unlike `list`, it does not look into them, so a
    /// folder that is no session may be among them.
    pub fn ids(&self) -> Result<Vec<SessionId>> {
        self.inner.catalog.ids()
    }

    /// Every stored session, the most recently updated first. It loads none of them and writes
    /// nothing. One that cannot be read is listed with its [`error`](SessionInfo::error).
    pub fn list(&self) -> Result<Vec<SessionInfo>> {
        self.inner.catalog.list()
    }

    pub(crate) fn page(&self, query: &PageQuery<'_>) -> Result<Page> {
        self.inner.catalog.page(query)
    }

    /// What `list` says of one session.
    pub fn info(&self, id: &SessionId) -> Result<SessionInfo> {
        self.inner.catalog.info(id)
    }

    /// Whose a session is. It is `None` if the session has no owner, does not exist or is too
    /// damaged to tell, so that a [tenant](Self::tenant) learns nothing from the difference.
    pub fn owner_of(&self, id: &SessionId) -> Result<Option<Owner>> {
        owner_in(&*self.inner.catalog, id)
    }

    /// Checks every record of a session, and returns how many there are. It writes nothing, and
    /// another process may be writing meanwhile. `progress` is given the records done and their
    /// total.
    pub fn verify(&self, id: &SessionId, mut progress: impl FnMut(u64, u64)) -> Result<u64> {
        self.inner.catalog.verify(id, &mut progress)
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
        inner.catalog.check_repairable()?;
        let _claim = inner.registry.evict(id, CloseReason::Failed)?;
        journal::repair(
            inner.store(),
            id,
            kind::RECORD_LOST,
            &inner.local.options,
            &mut progress,
        )
    }

    /// Packs a session's records into compressed blocks now, as a host otherwise does once the
    /// session has been [quiet](Limits::pack_after). No record changes, and its readers and turns go
    /// on. `progress` is given the records done and their total.
    ///
    /// It is [`Error::Locked`] if there is something to pack, and another process writes the session.
    pub fn pack(&self, id: &SessionId, mut progress: impl FnMut(u64, u64)) -> Result<()> {
        let inner = self.writable()?;
        let _kept_loaded = (inner.packer.is_cache.then(|| self.open_to_read(id))).transpose()?;
        inner.packer.pack(id, &mut progress)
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

    /// Like [`shutdown`](Self::shutdown), but if the host [resumes
    /// turns](crate::HostBuilder::resume_turns), it leaves them to the next one instead of
    /// cancelling them. Their work is stopped as by a cancel, and their handles get
    /// [`Error::Closed`].
    pub fn suspend(&self) -> Result<()> {
        self.inner.env.is_suspending.store(true, SeqCst);
        self.shutdown()
    }

    pub(super) fn writable(&self) -> Result<&Inner> {
        if self.inner.read_only {
            Err(Error::ReadOnly)
        } else {
            Ok(&self.inner)
        }
    }
}

fn owner_in(catalog: &dyn Catalog, id: &SessionId) -> Result<Option<Owner>> {
    match catalog.owner(id) {
        Err(Error::UnknownSession | Error::Damaged { .. } | Error::NewerFormat { .. }) => Ok(None),
        found => found,
    }
}

impl Inner {
    /// A request that can tell a policy whose the session is.
    pub(crate) fn request(&self, session: Option<&str>, peer: &Peer) -> AccessRequest {
        let request = AccessRequest::new(session, peer);
        let Some(id) = session.and_then(SessionId::checked) else {
            return request;
        };
        let catalog = Arc::downgrade(&self.catalog);
        request.finding_owner(move || owner_in(&*catalog.upgrade().ok_or(Error::Closed)?, &id))
    }

    /// A place for a new session within its owner's limits, if it has an owner.
    pub(super) fn reserve(
        &self,
        id: &SessionId,
        owner: Option<&Owner>,
    ) -> Result<Option<Reservation>> {
        (owner.map(|owner| self.env.accounts.of(owner).reserve(id))).transpose()
    }

    pub(crate) fn store(&self) -> &dyn Backend {
        &*self.local.store
    }

    /// For a thread that cannot `select!` on `closed`, and looks at that after this call.
    pub(crate) fn wake_when_closed(&self, sleeper: Arc<dyn Wake>) {
        let mut sleepers = self.on_closed.lock();
        sleepers.retain(|other| other.strong_count() > 0);
        sleepers.push(Arc::downgrade(&sleeper));
    }

    pub(super) fn pruner(&self) -> Pruner {
        Pruner {
            catalog: self.catalog.clone(),
            registry: Arc::clone(&self.registry),
            env: Arc::clone(&self.env),
        }
    }

    /// `modified_before` is the directory's time before a new session's folder was added.
    fn load(
        &self,
        id: &SessionId,
        journal: &Arc<Journal>,
        modified_before: Option<u64>,
    ) -> Result<Session> {
        let session = Session::load(id, Arc::clone(journal), &self.env, self.notices(id))?;
        let loaded = &session.loaded;
        self.local.note_loaded(loaded, modified_before);
        note_if_packable(self.backlog.as_deref(), id, journal, &self.local);
        if !loaded.needs_description() {
            loaded.judge_unless_copy();
        }
        session.resume_unfinished();
        Ok(session)
    }

    fn notices(&self, id: &SessionId) -> Notices {
        let (weak, idle_id) = (Arc::downgrade(&self.registry), id.clone());
        // This one keeps the registry, and so the session, until it is unloaded, host or no host.
        let (registry, id) = (Arc::clone(&self.registry), id.clone());
        Notices {
            on_idle: Box::new(move || {
                if let Some(registry) = weak.upgrade() {
                    registry.note_idle(&idle_id);
                }
            }),
            on_closing: Box::new({
                let (local, id) = (Arc::clone(&self.local), id.clone());
                let backlog = self.backlog.clone();
                move || {
                    local.note_closing(&id);
                    if let Some(held) = local.held(&id) {
                        note_if_packable(backlog.as_deref(), &id, held.journal(), &local);
                    }
                }
            }),
            on_unloaded: Box::new(move || registry.forget(&id)),
        }
    }

    fn shutdown(&self) -> Result<()> {
        if self
            .registry
            .all()
            .iter()
            .any(|loaded| loaded.is_own_thread())
        {
            return Err(Error::WouldDeadlock);
        }
        if self.registry.close() {
            self.env.source.close();
            self.catalog.begin_shutdown();
            self.unload_all();
            if let Err(loss) = self.catalog.finish_shutdown() {
                self.env.loss.get_or_init(|| loss);
            }
            drop(self.pruning.lock().take());
            if let Some(factory) = &self.env.source.factory {
                contain(|| factory.shutdown());
            }
            self.env.pools.stop();
            self.env.feed.close();
            self.closed.set();
            for sleeper in self.on_closed.lock().iter().filter_map(Weak::upgrade) {
                sleeper.wake();
            }
        }
        self.closed.wait();
        self.env.loss.get().cloned().map_or(Ok(()), Err)
    }

    fn unload_all(&self) {
        // Turns are cancelled first, since a load that is under way may be waiting for the disk.
        for loaded in self.registry.all() {
            loaded.refuse_work();
            if loaded.open_turns() > 0 {
                loaded.retire(CloseReason::Shutdown);
            }
        }
        self.registry.settle();
        let sessions = self.registry.all();
        let mut patience = UNLOAD_PATIENCE;
        for (number, loaded) in sessions.iter().enumerate() {
            loaded.retire(CloseReason::Shutdown);
            // Agents that hang are waited for all at once, not a few after a few.
            if let Some(earlier) = number.checked_sub(UNLOADS_AT_ONCE)
                && !sessions[earlier].is_unloaded_within(patience)
            {
                patience /= 2;
            }
        }
        for loaded in sessions {
            loaded.wait_until_unloaded();
        }
    }
}

fn note_if_packable(backlog: Option<&Backlog>, id: &SessionId, journal: &Journal, local: &Local) {
    if let Some(backlog) = backlog.filter(|_| journal.packable(&local.options).is_some()) {
        backlog.note(id);
    }
}

impl Drop for ShutDownOnDrop {
    fn drop(&mut self) {
        let inner = &self.0;
        // An agent held the last handle. Its sessions end all the same, with nobody waiting for
        // them.
        if matches!(inner.shutdown(), Err(Error::WouldDeadlock)) {
            inner.registry.close();
            inner.env.source.close();
            for loaded in inner.registry.all() {
                loaded.retire(CloseReason::Shutdown);
            }
            inner.env.feed.close();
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
