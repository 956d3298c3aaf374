//! A loaded session: what its threads and handles share.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::thread::{JoinHandle, ThreadId};
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use parking_lot::Mutex;
use serde_json::{Map, Value};

use super::agent::{AgentFactory, Description};
use super::control::{self, Command};
use super::desk::Desk;
use super::gate::Gate;
use super::handle::Session;
use super::kind;
use super::log::{Created, Log};
use super::meters::Meters;
use super::prompt::Outcome;
use super::seat::CloseReason;
use crate::error::{Error, Result};
use crate::id::{SessionId, TurnId};
use crate::journal::{Durability, Journal};
use crate::limits::Limits;
use crate::threads::{self, Latch, Quota};

/// What all of a host's sessions have in common.
pub(crate) struct Environment {
    pub(crate) factory: Option<Arc<dyn AgentFactory>>,
    pub(crate) limits: Limits,
    pub(crate) durability: Durability,
    pub(crate) meters: Meters,
    pub(crate) turn_threads: Quota,
    /// Why a session was first unloaded with records that were not on disk.
    pub(crate) loss: OnceLock<Error>,
    description: OnceLock<Description>,
}

impl Environment {
    pub(crate) fn new(
        factory: Option<Arc<dyn AgentFactory>>,
        limits: Limits,
        durability: Durability,
    ) -> Self {
        let turn_threads = Quota::new("turn_threads", limits.turn_threads);
        let (meters, loss, description) = Default::default();
        Self {
            factory,
            limits,
            durability,
            meters,
            turn_threads,
            loss,
            description,
        }
    }

    /// `None` if the host has no agent.
    pub(crate) fn description(&self) -> Result<Option<&Description>> {
        let Some(factory) = self
            .factory
            .as_ref()
            .filter(|_| self.description.get().is_none())
        else {
            return Ok(self.description.get());
        };
        let described =
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| factory.describe()));
        let described = described.unwrap_or_else(|_| Err("it panicked".into()));
        let description = described.map_err(|error| Error::from_agent(error, Error::AgentDown))?;
        Ok(Some(self.description.get_or_init(|| description)))
    }

    pub(super) fn cancel_grace(&self) -> Duration {
        self.limits
            .cancel_grace
            .or_else(|| self.factory.as_ref().map(|factory| factory.cancel_grace()))
            .unwrap_or_default()
    }
}

pub(crate) struct Core {
    pub(crate) id: SessionId,
    pub(crate) created: Created,
    pub(crate) setup: Mutex<Map<String, Value>>,
    /// Set once the journal is closed and the threads are gone.
    pub(crate) unloaded: Latch,
    /// Why this session takes no changes, if it does not.
    pub(super) refusal: Option<Error>,
    pub(super) env: Arc<Environment>,
    pub(super) log: Log,
    pub(super) desk: Desk,
    pub(super) usage: Mutex<Usage>,
    /// Prompts and calls that the agent has not taken.
    pub(super) waiting: Quota,
    /// Subscriptions that exist, ended or not. Each may be parked at the bell.
    pub(super) readers: AtomicUsize,
    pub(super) concurrency: AtomicUsize,
    pub(super) agent_thread: Mutex<Option<ThreadId>>,
    pub(super) control: Sender<Command>,
    pub(super) reconsidering: AtomicBool,
    control_thread: OnceLock<ThreadId>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

/// What keeps a session loaded, besides its subscribers.
pub(super) struct Usage {
    pub(super) turns: BTreeMap<TurnId, Arc<Gate>>,
    pub(super) last_turn: u32,
    pub(super) handles: usize,
    pub(super) last_used: Instant,
    /// Once set, no handle and no turn is added.
    pub(super) retired: bool,
}

impl Core {
    /// Closes orphaned turns, and starts the control thread, which calls `on_unload` last. The
    /// journal is closed on failure.
    pub(crate) fn load(
        id: &SessionId,
        journal: Arc<Journal>,
        refusal: Option<Error>,
        env: &Arc<Environment>,
        on_unload: Box<dyn FnOnce(&Core) + Send>,
    ) -> Result<Session> {
        let log = Log::new(Arc::clone(&journal), &env.limits);
        let load = || {
            if journal.is_writable() {
                (0..log.close_orphans()?).for_each(|_| env.meters.count(Outcome::Orphaned));
            }
            let (control, commands) = crossbeam_channel::unbounded();
            let last_turn = journal.with_state(|state| state.last_turn);
            let core = Arc::new(Self {
                id: id.clone(),
                created: Created::read(&journal)?,
                setup: Mutex::default(),
                unloaded: Latch::default(),
                refusal,
                env: Arc::clone(env),
                log,
                desk: Desk::default(),
                usage: Mutex::new(Usage {
                    turns: BTreeMap::new(),
                    last_turn,
                    handles: 1,
                    last_used: Instant::now(),
                    retired: false,
                }),
                waiting: Quota::new("waiting_prompts", env.limits.waiting_prompts),
                readers: AtomicUsize::new(0),
                concurrency: AtomicUsize::new(1),
                agent_thread: Mutex::default(),
                control,
                reconsidering: AtomicBool::new(false),
                control_thread: OnceLock::new(),
                thread: Mutex::default(),
            });
            let own = Arc::clone(&core);
            *core.thread.lock() = Some(threads::spawn("session", move || {
                own.control_thread
                    .get_or_init(|| std::thread::current().id());
                control::run(&own, &commands);
                on_unload(&own);
                own.unloaded.set();
            })?);
            Ok(Session { core })
        };
        load().inspect_err(|_| drop(journal.close()))
    }

    /// A new handle, unless the session is on its way out.
    pub(crate) fn handle(self: &Arc<Self>) -> Option<Session> {
        let mut usage = self.usage.lock();
        let usable = !usage.retired && self.log.journal.poison().is_none();
        usage.handles += usize::from(usable);
        usable.then(|| Session {
            core: Arc::clone(self),
        })
    }

    pub(super) fn send(&self, command: Command) {
        // After the control thread has ended, a command is dropped, which fails whatever it
        // carries.
        drop(self.control.send(command));
    }

    /// Makes the control thread look at its timers again.
    pub(super) fn reconsider(&self) {
        if !self.reconsidering.swap(true, SeqCst) {
            self.send(Command::Reconsider);
        }
    }

    /// Since when nothing has used the session.
    pub(crate) fn idle_since(&self) -> Option<Instant> {
        self.idle(&self.usage.lock())
    }

    fn idle(&self, usage: &Usage) -> Option<Instant> {
        let unused = usage.handles == 0 && usage.turns.is_empty() && self.waiting.used() == 0;
        // What is owed is in memory only.
        let unused = unused && !self.log.owes();
        (unused && !usage.retired && self.desk.with_seats(<[_]>::is_empty))
            .then_some(usage.last_used)
    }

    /// Starts to unload the session if nothing is using it.
    pub(crate) fn retire_if_idle(&self) -> bool {
        let mut usage = self.usage.lock();
        let idle = self.idle(&usage).is_some();
        if idle {
            usage.retired = true;
            self.send(Command::Close(CloseReason::Shutdown));
        }
        idle
    }

    /// Starts to unload the session. Its turns are cancelled and answered first.
    pub(crate) fn retire(&self, reason: CloseReason) {
        self.usage.lock().retired = true;
        self.send(Command::Close(reason));
    }

    /// In a read-only opening, takes in what the writer has appended since. A session that cannot
    /// be followed is unloaded, so that its next opening starts afresh.
    pub(crate) fn refresh(&self) -> Result<()> {
        self.log.journal.refresh().inspect_err(|error| {
            tracing::warn!(session = %self.id, %error, "cannot follow the session");
            self.retire(if matches!(error, Error::UnknownSession) {
                CloseReason::Deleted
            } else {
                CloseReason::Failed
            });
        })
    }

    pub(crate) fn join(&self) {
        self.unloaded.wait();
        let thread = self.thread.lock().take();
        thread.into_iter().for_each(threads::join);
    }

    /// Whether this is one of the threads that the unloading of this session waits for.
    pub(crate) fn is_own_thread(&self) -> bool {
        let current = std::thread::current().id();
        self.control_thread.get() == Some(&current)
            || *self.agent_thread.lock() == Some(current)
            || self
                .usage
                .lock()
                .turns
                .values()
                .any(|gate| gate.waits_for(current))
    }

    pub(crate) fn journal(&self) -> &Arc<Journal> {
        &self.log.journal
    }

    pub(crate) fn open_turns(&self) -> usize {
        self.usage.lock().turns.len()
    }

    /// How many records each subscriber is behind.
    pub(crate) fn lags(&self) -> Vec<u64> {
        let end = self.log.journal.high() + 1;
        self.desk.with_seats(|seats| {
            seats
                .iter()
                .map(|seat| end.saturating_sub(seat.position.load(SeqCst)))
                .collect()
        })
    }

    pub(crate) fn settings(&self) -> Result<Map<String, Value>> {
        let stored = self.log.latest(kind::SESSION_SETTINGS)?;
        Ok(stored
            .and_then(|record| serde_json::from_str(record.as_record().payload()).ok())
            .unwrap_or_default())
    }
}
