//! A factory, and what it has said of its agent. Asking may start a process, and fail or hang.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, select_biased};
use parking_lot::Mutex;
use serde_json::{Map, Value};

use super::traits::{AgentFactory, DEFAULT_CANCEL_GRACE, Description};
use super::wrapper::{Editor, Wrapper};
use crate::error::{Error, Result};
use crate::session::records::launch::LaunchTag;
use crate::threads::{self, Latch, contain};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// Tells apart the agents that are on a host at one time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AgentId(usize);

pub(crate) struct AgentSource {
    pub(crate) factory: Option<Arc<dyn AgentFactory>>,
    pub(crate) cancel_grace: Duration,
    /// The source that an editor's was made from. It learns what this one does.
    base: Option<Arc<Self>>,
    has_resumed: AtomicBool,
    known: OnceLock<Description>,
    state: Mutex<State>,
    /// All of a host's sources share it.
    closed: Arc<Latch>,
    /// Called once the description is known.
    pub(crate) on_known: OnceLock<Box<dyn Fn() + Send + Sync>>,
    /// What its sessions store of it. Only a base has one.
    pub(crate) tag: OnceLock<LaunchTag>,
}

#[derive(Default)]
struct State {
    /// All who ask meanwhile share it.
    running: Option<Arc<Attempt>>,
    /// When the latest attempt failed, and for how long strangers cannot start another.
    failed: Option<(Instant, Duration)>,
}

#[derive(Default)]
struct Attempt {
    failure: OnceLock<Error>,
    done: Latch,
}

impl AgentSource {
    pub(crate) fn new(
        factory: Option<Arc<dyn AgentFactory>>,
        known: Option<Description>,
        cancel_grace: Option<Duration>,
    ) -> Self {
        let factorys_grace = || contain(|| factory.as_ref().map(|factory| factory.cancel_grace()))?;
        Self {
            cancel_grace: cancel_grace
                .or_else(factorys_grace)
                .unwrap_or(DEFAULT_CANCEL_GRACE),
            factory,
            base: None,
            has_resumed: AtomicBool::new(false),
            known: known.map_or_else(OnceLock::new, OnceLock::from),
            state: Mutex::default(),
            closed: Arc::default(),
            on_known: OnceLock::new(),
            tag: OnceLock::new(),
        }
    }

    /// Another agent of the same host.
    pub(crate) fn beside(
        &self,
        factory: Arc<dyn AgentFactory>,
        cancel_grace: Option<Duration>,
    ) -> Self {
        Self {
            closed: Arc::clone(&self.closed),
            ..Self::new(Some(factory), None, cancel_grace)
        }
    }

    pub(crate) fn wrapper(&self) -> Option<Arc<dyn Wrapper<dyn AgentFactory>>> {
        self.factory.as_ref()?.hidden().0
    }

    /// The agent as this editor is to have it. `None` unless it is a wrapped one.
    pub(crate) fn for_editor(
        self: &Arc<Self>,
        hello: &Map<String, Value>,
        editor: Weak<dyn Editor>,
    ) -> Option<Arc<Self>> {
        let factory = self.wrapper()?.for_editor(hello, editor);
        Some(Arc::new(Self {
            base: Some(Arc::clone(self)),
            ..self.beside(factory, Some(self.cancel_grace))
        }))
    }

    /// The agent as no particular editor has it.
    pub(crate) fn base(&self) -> &Self {
        self.base.as_deref().unwrap_or(self)
    }

    /// The same for every editor of the agent.
    pub(crate) fn id(&self) -> AgentId {
        AgentId(std::ptr::from_ref(self.base()).addr())
    }

    /// True the first time that it is asked for this agent.
    pub(crate) fn begin_resuming(&self) -> bool {
        !self.base().has_resumed.swap(true, SeqCst)
    }

    /// Fails if it is known not to be the agent of this name. Any may serve a session that names
    /// none.
    pub(crate) fn check_name(&self, name: Option<&str>) -> Result<()> {
        match self.known().zip(name) {
            Some((ours, theirs)) if ours.name != theirs => {
                Err(Error::OtherAgent(theirs.to_owned()))
            }
            _ => Ok(()),
        }
    }

    /// The description, if it has been given. It never waits.
    pub(crate) fn known(&self) -> Option<&Description> {
        self.known.get()
    }

    /// Whether `describe` would return at once.
    pub(crate) fn is_settled(&self) -> bool {
        self.factory.is_none() || self.known().is_some()
    }

    /// Whether the agent has failed so recently that a stranger must not have it started again.
    pub(crate) fn is_backing_off(&self) -> bool {
        self.state
            .lock()
            .failed
            .is_some_and(|(at, pause)| at.elapsed() < pause)
    }

    /// `None` if the host has no agent.
    pub(crate) fn describe(self: &Arc<Self>) -> Result<Option<&Description>> {
        self.describe_until(&crossbeam_channel::never())
    }

    /// Like `describe`, but stops waiting when `cancelled` disconnects.
    pub(crate) fn describe_until(
        self: &Arc<Self>,
        cancelled: &Receiver<()>,
    ) -> Result<Option<&Description>> {
        let Some(factory) = self.factory.as_ref().filter(|_| self.known().is_none()) else {
            return Ok(self.known());
        };
        let attempt = self.attempt(factory)?;
        select_biased! {
            recv(attempt.done.channel()) -> _ => attempt.failure.get().cloned().map_or(Ok(self.known()), Err),
            recv(cancelled) -> _ => Err(Error::Cancelled),
            recv(self.closed.channel()) -> _ => Err(Error::Closed),
        }
    }

    /// Fails whoever is waiting, and starts no further attempt.
    pub(crate) fn close(&self) {
        self.closed.set();
    }

    /// It has a thread of its own, so that those who wait for it can leave.
    fn attempt(self: &Arc<Self>, factory: &Arc<dyn AgentFactory>) -> Result<Arc<Attempt>> {
        let mut state = self.state.lock();
        if let Some(running) = &state.running {
            return Ok(Arc::clone(running));
        }
        if self.closed.is_set() {
            return Err(Error::Closed);
        }
        let attempt = Arc::<Attempt>::default();
        if self.known().is_some() {
            attempt.done.set();
            return Ok(attempt);
        }
        let (this, own, factory) = (Arc::clone(self), Arc::clone(&attempt), Arc::clone(factory));
        threads::spawn("describe", move || {
            let described = contain(|| {
                factory
                    .describe()
                    .map_err(|error| Error::from_agent(&*error, Error::AgentDown))
            });
            this.settle(
                &own,
                described.unwrap_or_else(|| Err(Error::AgentDown("it panicked".into()))),
            );
            let base = this.base.as_ref().unwrap_or(&this);
            if let Some(description) = this.known() {
                base.known.get_or_init(|| description.clone());
                if let Some(on_known) = base.on_known.get() {
                    on_known();
                }
            }
            // Whoever has waited may count on being the last to hold the factory.
            drop((this, factory));
            own.done.set();
        })?;
        Ok(Arc::clone(state.running.insert(attempt)))
    }

    fn settle(&self, attempt: &Attempt, described: Result<Description>) {
        let mut state = self.state.lock();
        state.running = None;
        match described {
            Ok(description) => {
                self.known.get_or_init(|| description);
                state.failed = None;
            }
            Err(failure) => {
                attempt.failure.get_or_init(|| failure);
                let pause = state
                    .failed
                    .map_or(FIRST_PAUSE, |(_, pause)| LONGEST_PAUSE.min(pause * 2));
                state.failed = Some((Instant::now(), pause));
            }
        }
    }
}
