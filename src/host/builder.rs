//! Sets up a host.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use super::census::InCatalog;
use super::creating::Creating;
use super::packing::{Backlog, Packer};
use super::registry::Registry;
use super::retention::Retention;
use super::sessions::{Host, Inner};
use crate::access::{Admission, Funnel, Policy};
use crate::catalog::{Catalog, Index, Local};
use crate::error::{BoxError, Error, Result};
use crate::journal::{Backend, Directory, Durability, Memory, Options, Pacer, Supplied};
use crate::limits::Limits;
use crate::session::{Agent, AgentFactory, Approver, Context, Description, Environment, Session};
use crate::threads::Latch;

/// Sets up a [`Host`]. With no agent, a host can still store, read and serve sessions.
#[derive(Default)]
#[must_use]
pub struct HostBuilder {
    factory: Option<Arc<dyn AgentFactory>>,
    /// What the factory would say, if that is known without asking it.
    description: Option<Description>,
    admission: Admission,
    limits: Limits,
    durability: Durability,
    read_only: bool,
    /// It writes the index, which is only a cache, although it is read-only.
    pub(crate) keeps_index: bool,
    resumes_turns: bool,
    resumed_approver: Option<Approver>,
    retention: Option<Retention>,
    pub(super) replication: Option<Box<dyn Replicator>>,
}

/// Keeps a host's sessions in a second place.
pub(super) trait Replicator: Send + Sync {
    /// Whether the host's own store will be only a cache.
    fn is_remote(&self) -> bool;
    fn catalog(&self, local: Local, resumes_turns: bool) -> Result<Arc<dyn Catalog>>;
    /// Starts what needs the whole host.
    fn start(&self, host: &Host) -> Result<()>;
}

impl Host {
    /// Starts to set up a host.
    pub fn builder() -> HostBuilder {
        HostBuilder::default()
    }
}

impl HostBuilder {
    /// The agent, by its name and the function that starts one for a session. To tell clients its
    /// version too, give a [`factory`](Self::factory).
    pub fn agent<A: Agent>(
        self,
        name: &str,
        start: impl Fn(Context) -> Result<A, BoxError> + Send + Sync + 'static,
    ) -> Self {
        let description = Description::new(name, "unknown");
        let builder = self.factory(Named {
            description: description.clone(),
            start,
        });
        Self {
            description: Some(description),
            ..builder
        }
    }

    /// The agent, by a factory of your own.
    pub fn factory(mut self, factory: impl AgentFactory) -> Self {
        self.factory = Some(Arc::new(factory));
        self.description = None;
        self
    }

    /// Who may attach, in this process and over local transports. The default is
    /// [`LocalPolicy`](crate::access::LocalPolicy).
    pub fn policy(mut self, policy: impl Policy) -> Self {
        self.admission = Admission::Custom(Arc::new(policy));
        self
    }

    /// The host's bounds.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }

    /// When a record becomes visible.
    pub fn durability(mut self, durability: Durability) -> Self {
        self.durability = durability;
        self
    }

    /// Serves sessions as they are, and writes nothing. Another process may be writing them
    /// meanwhile.
    pub fn read_only(mut self, read_only: bool) -> Self {
        self.read_only = read_only;
        self
    }

    /// Lets prompts outlive the host. Each is on disk once it is accepted. After a crash or
    /// [`Host::suspend`], the next host with this setting gives an interrupted turn a successor, by
    /// [`Agent::resume`], and runs the prompts that waited, in order. It does so as it starts, in
    /// the background.
    pub fn resume_turns(mut self, resume: bool) -> Self {
        self.resumes_turns = resume;
        self
    }

    /// The approver of a resumed prompt that had one of [your own](Approver::new), which cannot be
    /// stored. The default denies every call.
    pub fn resumed_approver(mut self, approver: Approver) -> Self {
        self.resumed_approver = Some(approver);
        self
    }

    /// Has the host [prune](Host::prune) its sessions in the background: when it starts, and then
    /// every hour, or as often as a shorter age calls for. A read-only host does not. With an age or a
    /// size of zero, opening the host is [`Error::Invalid`](crate::Error::Invalid).
    pub fn retention(mut self, retention: Retention) -> Self {
        self.retention = Some(retention);
        self
    }

    /// Whether the directory is only a cache, which even a read-only host fills.
    fn caches(&self) -> bool {
        (self.replication.as_ref()).is_some_and(|own| own.is_remote())
    }

    /// Keeps sessions in `dir`, which is created if need be.
    pub fn open(self, dir: impl AsRef<Path>) -> Result<Host> {
        let dir = dir.as_ref();
        let store = if self.read_only && !self.caches() {
            Directory::read_only(dir)
        } else {
            Directory::writable(dir)
        };
        let failed = |error| Error::io(format!("use the directory {}", dir.display()), error);
        let index = Index::new(dir, !self.read_only || self.keeps_index).map_err(failed)?;
        let index = Some(index).filter(|_| !self.caches());
        self.build(
            Box::new(store.map_err(failed)?),
            index,
            Options::default(),
            true,
        )
    }

    /// Keeps sessions in memory, for as long as the host lives.
    pub fn in_memory(self) -> Result<Host> {
        self.build(Box::new(Memory::default()), None, Options::default(), true)
    }

    /// Keeps sessions in a [store of your own](crate::store).
    pub fn open_store(self, store: impl crate::store::Store) -> Result<Host> {
        let store = Supplied::new(Box::new(store), !self.read_only);
        let options = Options {
            largest_segment: Supplied::LARGEST_SEGMENT,
            ..Options::default()
        };
        self.build(Box::new(store), None, options, true)
    }

    /// A host whose journals do nothing in the background, so that a simulation decides every call.
    #[cfg(test)]
    pub(crate) fn on(self, store: Box<dyn Backend>, options: Options) -> Host {
        self.build(store, None, options, false).unwrap()
    }

    pub(crate) fn build(
        self,
        store: Box<dyn Backend>,
        index: Option<Index>,
        options: Options,
        syncs_in_background: bool,
    ) -> Result<Host> {
        (self.retention.as_ref()).map_or(Ok(()), Retention::check_standing)?;
        let resuming = self
            .resumes_turns
            .then(|| self.resumed_approver.unwrap_or_else(Approver::deny_all));
        let env = Environment::new(
            self.factory,
            self.description,
            self.limits,
            self.durability,
            resuming,
        )?;
        let pools = syncs_in_background.then(|| Arc::clone(&env.pools));
        let registry = Registry::new(&env.limits, &env.pools);
        let packs = syncs_in_background && !self.read_only;
        let backlog = env.limits.pack_after.filter(|_| packs).map(Backlog::new);
        let options = Options {
            on_full_segment: (backlog.clone()).map(|own| Arc::new(move |id: &_| own.note(id)) as _),
            durability: self.durability,
            pools,
            pacer: Pacer::new(&env.limits),
            ..options
        };
        let weak = Arc::downgrade(&registry);
        let local = Local {
            store: store.into(),
            options,
            is_read_only: self.read_only,
            find_loaded: Arc::new(move |id| weak.upgrade()?.get(id)),
            index: index.map(Arc::new),
            backup: None,
            last_listing: Arc::default(),
            owners: Arc::default(),
        };
        let catalog = match &self.replication {
            Some(replication) => replication.catalog(local.clone(), self.resumes_turns)?,
            None => Arc::new(local.clone()),
        };
        env.accounts.count_with(InCatalog(Arc::downgrade(&catalog)));
        let local = Arc::new(local);
        let others = Arc::clone(&local);
        env.others
            .get_or_init(|| Arc::new(move |id| others.journal(id)));
        let packer = Arc::new(Packer {
            local: Arc::clone(&local),
            registry: Arc::clone(&registry),
            is_cache: catalog.is_remote(),
        });
        (backlog.iter()).for_each(|own| own.start(Arc::downgrade(&packer), &env.pools));
        let inner = Inner {
            packer,
            backlog,
            funnel: Funnel::new(&env.limits),
            admission: self.admission,
            read_only: self.read_only,
            closed: Latch::default(),
            on_closed: Mutex::default(),
            catalog,
            local,
            pruning: Mutex::default(),
            registry,
            creating: Creating::default(),
            held_ids: Default::default(),
            before_load: Default::default(),
            env,
        };
        let registry = Arc::downgrade(&inner.registry);
        // A session that was loaded before then may turn out to be another agent's, and is let go.
        inner.env.source.on_known.get_or_init(|| {
            Box::new(move || {
                for loaded in registry
                    .upgrade()
                    .iter()
                    .flat_map(|registry| registry.all())
                {
                    loaded.judge_unless_copy();
                    if let Some(session) = loaded
                        .has_unfinished()
                        .then(|| Session::new(&loaded))
                        .flatten()
                    {
                        session.resume_unfinished();
                    }
                }
            })
        });
        if let Some(retention) = self.retention.filter(|_| !self.read_only) {
            *inner.pruning.lock() = Some(inner.pruner().schedule(retention)?);
        }
        let host = Host::new(inner);
        (self.replication.iter()).try_for_each(|own| own.start(&host))?;
        host.resume_in_background(&host.inner.env.source);
        Ok(host)
    }
}

impl fmt::Debug for HostBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HostBuilder")
            .field("limits", &self.limits)
            .finish_non_exhaustive()
    }
}

struct Named<F> {
    description: Description,
    start: F,
}

impl<A: Agent, F: Fn(Context) -> Result<A, BoxError> + Send + Sync + 'static> AgentFactory
    for Named<F>
{
    fn describe(&self) -> Result<Description, BoxError> {
        Ok(self.description.clone())
    }

    fn start(&self, context: Context) -> Result<Box<dyn Agent>, BoxError> {
        Ok(Box::new((self.start)(context)?))
    }
}
