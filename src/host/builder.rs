//! Sets up a host.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use super::registry::Registry;
use super::{Host, Inner};
use crate::access::{Admission, Funnel, Policy};
use crate::error::{BoxError, Error, Result};
use crate::journal::{Directory, Durability, Memory, Options, Store};
use crate::limits::Limits;
use crate::session::{Agent, AgentFactory, Context, Description, Environment};
use crate::threads::Latch;

/// Sets up a [`Host`]. With no agent, a host can still store, read and serve sessions.
#[derive(Default)]
#[must_use]
pub struct HostBuilder {
    factory: Option<Arc<dyn AgentFactory>>,
    admission: Admission,
    limits: Limits,
    durability: Durability,
    read_only: bool,
}

impl HostBuilder {
    /// The agent, by its name and the function that starts one for a session. To tell clients its
    /// version too, give a [`factory`](Self::factory).
    pub fn agent<A: Agent>(
        self,
        name: &str,
        start: impl Fn(Context) -> Result<A, BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.factory(Named {
            name: name.to_owned(),
            start,
        })
    }

    /// The agent, by a factory of your own.
    pub fn factory(mut self, factory: impl AgentFactory) -> Self {
        self.factory = Some(Arc::new(factory));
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

    /// Keeps sessions in `dir`, which is created if need be.
    pub fn open(self, dir: impl AsRef<Path>) -> Result<Host> {
        let dir = dir.as_ref();
        let store = if self.read_only {
            Directory::read_only(dir)
        } else {
            Directory::writable(dir)
        };
        let store = store
            .map_err(|error| Error::io(format!("use the directory {}", dir.display()), error))?;
        Ok(self.on(Box::new(store), Options::default()))
    }

    /// Keeps sessions in memory, for as long as the host lives.
    pub fn in_memory(self) -> Result<Host> {
        Ok(self.on(Box::new(Memory::default()), Options::default()))
    }

    pub(crate) fn on(self, store: Box<dyn Store>, options: Options) -> Host {
        let inner = Inner {
            funnel: Funnel::new(&self.limits),
            admission: self.admission,
            read_only: self.read_only,
            closed: Latch::default(),
            store,
            options: Options {
                durability: self.durability,
                ..options
            },
            registry: Arc::new(Registry::new(&self.limits)),
            env: Arc::new(Environment::new(self.factory, self.limits, self.durability)),
        };
        Host {
            inner: Arc::new(inner),
        }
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
    name: String,
    start: F,
}

impl<A: Agent, F: Fn(Context) -> Result<A, BoxError> + Send + Sync + 'static> AgentFactory
    for Named<F>
{
    fn describe(&self) -> Result<Description, BoxError> {
        Ok(Description::new(&self.name, "unknown"))
    }

    fn start(&self, context: Context) -> Result<Box<dyn Agent>, BoxError> {
        Ok(Box::new((self.start)(context)?))
    }
}
