//! What an agent is given.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use crossbeam_channel::Receiver;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::error::{Error, Result};
use crate::id::{Offset, SessionId, TurnId};
use crate::journal::RecordBuf;
use crate::session::post::Post;
use crate::session::records::created::Created;
use crate::session::records::log::Log;
use crate::session::subscribe::registry::Subscribers;
use crate::session::turn::open::OpenTurns;
use crate::threads::Latch;

/// What an agent can reach of its session. It outlasts any one agent.
#[derive(Clone)]
pub(crate) struct SessionParts {
    pub(crate) created: Arc<Created>,
    pub(crate) setup: Arc<Mutex<Map<String, Value>>>,
    pub(crate) log: Arc<Log>,
    pub(crate) subscribers: Arc<Subscribers>,
    pub(crate) open_turns: Arc<OpenTurns>,
}

/// Tells one agent of a session from its successors.
#[derive(Default)]
pub(crate) struct Life {
    /// It has been told to stop, and may still read its mail and write.
    pub(crate) stopping: Latch,
    /// It has died or stopped, and can write nothing.
    pub(crate) gone: Latch,
}

/// What the event loop hears of an agent.
pub(crate) enum AgentEvent {
    Ready {
        life: Arc<Life>,
        concurrency: usize,
    },
    Died {
        life: Arc<Life>,
        cause: Error,
    },
    /// Its thread has ended for good.
    Exited {
        life: Arc<Life>,
    },
}

/// An agent's access to its session, outside any turn. Once that agent has stopped, writes fail
/// with [`Error::Closed`].
///
/// An agent that keeps its state across restarts:
///
/// ```
/// use rejoin::{Agent, Approver, BoxError, Context, Deadline, Host, Prompt, Turn};
///
/// struct Tally(Context, u64);
///
/// fn start(context: Context) -> Result<Tally, BoxError> {
///     let count = context.latest("tally")?.map_or(Ok(0), |record| record.as_record().payload().parse())?;
///     Ok(Tally(context, count))
/// }
///
/// impl Agent for Tally {
///     fn prompt(&mut self, _prompt: Prompt, turn: Turn) {
///         match self.0.append("tally", &(self.1 + 1).to_string()) {
///             Ok(_) => {
///                 self.1 += 1;
///                 turn.answer(self.1.to_string());
///             }
///             Err(error) => turn.fail(error),
///         }
///     }
/// }
///
/// # let dir = tempfile::tempdir().unwrap();
/// let open = || Host::builder().agent("tally", start).open(&dir);
/// let id = open()?.create("/")?.id().clone();
/// for expected in ["1", "2"] {
///     let host = open()?;
///     assert_eq!(host.open(&id)?.prompt("next", Approver::deny_all(), Deadline::Never)?.wait()?.text(), expected);
/// }
/// # Ok::<(), rejoin::Error>(())
/// ```
#[derive(Clone)]
pub struct Context {
    parts: SessionParts,
    life: Arc<Life>,
    events: Post<AgentEvent>,
}

impl Context {
    pub(in crate::session) fn new(parts: SessionParts, events: Post<AgentEvent>) -> Self {
        Self {
            parts,
            life: Arc::default(),
            events,
        }
    }

    /// The session's id.
    pub fn session_id(&self) -> &SessionId {
        &self.parts.log.session
    }

    /// The working directory that the session was created with.
    pub fn cwd(&self) -> &Path {
        &self.parts.created.cwd
    }

    /// `mcpServers` and the other fields of the owner's latest `session/new`, `load` or `resume`.
    /// They hold secrets, so they are kept in memory only.
    pub fn setup(&self) -> Map<String, Value> {
        self.parts.setup.lock().clone()
    }

    /// Appends a record of your own kind, as [`Session::append`](crate::Session::append) does, but
    /// never waits for a sync. One that precedes a turn's answer is on disk with it.
    pub fn append(&self, kind: &str, payload: &str) -> Result<Offset> {
        self.alive()?.log.custom(kind, payload, false)
    }

    /// The latest record of a kind, found without a scan. This is how an agent restores its state.
    pub fn latest(&self, kind: &str) -> Result<Option<RecordBuf>> {
        self.parts.log.latest(kind)
    }

    /// Emits an ACP session update that belongs to no turn.
    pub fn update(&self, update: &impl Serialize) -> Result<Offset> {
        self.alive()?.log.update_value(None, update)
    }

    /// Emits an update that is JSON text already, with the `_meta` object of its notification.
    pub fn update_json(&self, update: &str, meta: Option<&str>) -> Result<Offset> {
        self.alive()?.log.update(None, update, meta)
    }

    /// Stores the fields that the responses to `session/new`, `load` and `resume` are to have, such
    /// as `modes` and `configOptions`. Call it whenever they change: a load is answered from the
    /// journal, not by the agent.
    pub fn set_settings(&self, settings: &Value) -> Result<()> {
        self.alive()?.log.set_settings(settings)
    }

    /// What `set_settings` last stored, in this process or an earlier one.
    pub fn settings(&self) -> Result<Map<String, Value>> {
        self.parts.log.settings()
    }

    /// Calls a method of a controlling client, as [`Work::request`](crate::Work::request) does.
    pub fn request(&self, method: &str, params: Value) -> Result<Value> {
        self.request_until(method, params, &crossbeam_channel::never())
    }

    pub(crate) fn request_until(
        &self,
        method: &str,
        params: Value,
        withdrawn: &Receiver<()>,
    ) -> Result<Value> {
        self.alive()?
            .subscribers
            .request(method, params, [self.life.gone.channel(), withdrawn])
    }

    /// Sends a notification to a controlling client, if one is attached. It is not journaled.
    pub fn notify(&self, method: &str, params: Value) -> Result<()> {
        self.alive()?.subscribers.notify(method, params)
    }

    /// Reports that the agent has died. Its open turns end with [`Error::AgentDown`], and the next
    /// prompt starts a new agent. Their callers get all of `cause`, and the journal its first line.
    pub fn die(&self, cause: impl Into<String>) {
        self.report(Error::AgentDown(cause.into()));
    }

    pub(super) fn report(&self, cause: Error) {
        self.events.send(AgentEvent::Died {
            life: Arc::clone(&self.life),
            cause,
        });
    }

    /// What can tell the event loop of this agent, and holds nothing of the host's.
    pub(super) fn reporter(&self) -> (Arc<Life>, Post<AgentEvent>) {
        (Arc::clone(&self.life), self.events.clone())
    }

    pub(in crate::session) fn life(&self) -> &Arc<Life> {
        &self.life
    }

    /// Disconnects when the agent is told to stop, so that it need not finish a slow start.
    pub(crate) fn stopping(&self) -> &Receiver<()> {
        self.life.stopping.channel()
    }

    /// The turn of the latest prompt that the session has accepted.
    pub(crate) fn last_turn(&self) -> TurnId {
        self.parts.open_turns.last_id()
    }

    /// Whether both were given to the same agent.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.life, &other.life)
    }

    pub(super) fn is_gone(&self) -> bool {
        self.life.gone.is_set()
    }

    fn alive(&self) -> Result<&SessionParts> {
        if self.is_gone() {
            Err(Error::Closed)
        } else {
            Ok(&self.parts)
        }
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Context").field(self.session_id()).finish()
    }
}
