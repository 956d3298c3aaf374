//! What an agent is given.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use crossbeam_channel::Receiver;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Map, Value};

use super::history::History;
use super::life::{AgentEvent, Life};
use super::setup::Setup;
use super::wrapper::Launch;
use crate::error::{Error, Result};
use crate::id::{Offset, Owner, SessionId, TurnId};
use crate::journal::{Journal, RecordBuf};
use crate::session::account::Account;
use crate::session::records::copy::ForkPoint;
use crate::session::records::created::Created;
use crate::session::records::log::Log;
use crate::session::records::scratch::with_json;
use crate::session::subscribe::registry::{Reach, Subscribers};
use crate::session::tool_call::{Approval, ToolCall};
use crate::session::turn::approver::Patience;
use crate::session::turn::open::OpenTurns;
use crate::session::turn::state::TurnState;
use crate::session::usage::{Lease, Usage};
use crate::threads;

/// Opens another session of the host to read.
pub(crate) type Others = Arc<dyn Fn(&SessionId) -> Result<Arc<Journal>> + Send + Sync>;

/// What an agent can reach of its session. It outlasts any one agent.
#[derive(Clone)]
pub(crate) struct SessionParts {
    pub(crate) created: Arc<Created>,
    /// Of the session's owner, if it has one.
    pub(crate) account: Option<Arc<Account>>,
    pub(crate) setup: Arc<Mutex<Setup>>,
    pub(crate) usage: Arc<Usage>,
    /// Whether the latest prompt left its questions to the clients.
    pub(crate) asks_clients: Arc<AtomicBool>,
    pub(crate) approval_timeout: Duration,
    /// The end of a dead agent's stderr, and the turn that it died in.
    pub(crate) last_words: Arc<Mutex<Option<(TurnId, String)>>>,
    pub(crate) others: Option<Others>,
    pub(crate) log: Arc<Log>,
    pub(crate) subscribers: Arc<Subscribers>,
    pub(crate) open_turns: Arc<OpenTurns>,
}

/// An agent's access to its session, outside any turn. Once that agent has stopped, writes fail
/// with [`Error::Closed`]. From the thread of a turn that was abandoned they fail with
/// [`Error::Cancelled`].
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
    cwd: Arc<Path>,
}

impl Context {
    pub(in crate::session) fn new(parts: SessionParts, life: Arc<Life>) -> Self {
        let moved = parts.setup.lock().cwd.clone();
        let cwd = moved.as_deref().unwrap_or(&parts.created.cwd).into();
        Self { parts, life, cwd }
    }

    /// The session's id.
    pub fn session_id(&self) -> &SessionId {
        &self.parts.log.session
    }

    /// The tenant whose session it is.
    pub fn owner(&self) -> Option<&Owner> {
        self.parts.created.owner.as_ref()
    }

    /// The session's working directory when this agent was started.
    pub fn cwd(&self) -> &Path {
        &self.cwd
    }

    /// The session's working directory now. An editor moves a session by loading it in another.
    pub fn present_cwd(&self) -> PathBuf {
        let named = self.parts.setup.lock().cwd.clone();
        named.unwrap_or_else(|| self.first_cwd().to_owned())
    }

    /// The folder that the session was created in.
    pub(crate) fn first_cwd(&self) -> &Path {
        &self.parts.created.cwd
    }

    /// Whether only an imported file has named the session's folder.
    pub(crate) fn has_foreign_cwd(&self) -> bool {
        self.parts.setup.lock().is_foreign
    }

    /// `mcpServers` and the other fields of the owner's latest `session/new`, `load` or `resume`.
    /// `additionalDirectories` and `systemPrompt` outlive the host. The rest may hold secrets, and
    /// is kept in memory only.
    pub fn setup(&self) -> Map<String, Value> {
        self.parts.setup.lock().fields.clone()
    }

    pub(crate) fn has_subscribers(&self) -> bool {
        !self.parts.subscribers.is_empty()
    }

    pub(crate) fn launch(&self) -> Option<Launch> {
        self.parts.setup.lock().launch.clone()
    }

    /// `None` if the session is on its way out.
    pub(crate) fn keep_loaded(&self) -> Option<Lease> {
        self.parts.usage.lease()
    }

    /// Asks the clients about a call that belongs to no turn. After a prompt that brought an
    /// approver of its own, they have no say.
    pub(crate) fn ask_permission(
        &self,
        call: &ToolCall,
        withdrawn: &Receiver<()>,
    ) -> Result<Approval> {
        let parts = &self.parts;
        let Some(_lease) = self
            .keep_loaded()
            .filter(|_| parts.asks_clients.load(SeqCst))
        else {
            return Ok(Approval::cancelled());
        };
        let request = self.write(|log| log.permission_requested(None, call.request()))?;
        let patience = Patience {
            stops: [self.stopping(), withdrawn],
            deadline: threads::after(parts.approval_timeout),
        };
        let (approval, actor) = parts
            .subscribers
            .ask(request, call, patience.stops, patience.deadline)
            .unzip();
        let approval = approval.unwrap_or_else(|| patience.undecided());
        // Also if the agent has died meanwhile, or the question would seem open for ever.
        parts
            .log
            .permission_resolved(None, request, &approval, actor.as_ref())?;
        parts.log.journal.sync()?;
        Ok(approval)
    }

    /// Appends a record of your own kind, as [`Session::append`](crate::Session::append) does, but
    /// never waits for a sync. One that precedes a turn's answer is on disk with it.
    pub fn append(&self, kind: &str, payload: &str) -> Result<Offset> {
        self.write(|log| log.custom(None, kind, payload, false))
    }

    /// The latest record of a kind, found without a scan. This is how an agent restores its state.
    pub fn latest(&self, kind: &str) -> Result<Option<RecordBuf>> {
        self.parts.log.latest(kind)
    }

    /// The session's records from this offset to the present, for rebuilding a model's context. In
    /// [`Agent::prompt`](crate::Agent::prompt) they include the prompt in hand.
    ///
    /// ```
    /// use rejoin::{Context, Offset, Result, Taint, kind};
    ///
    /// fn prompts_so_far(context: &Context) -> Result<Vec<String>> {
    ///     let (mut history, mut prompts) = (context.history(Offset::FIRST)?, Vec::new());
    ///     while let Some(record) = history.next_record()? {
    ///         if record.kind() == kind::SESSION_UPDATE && record.taint() == Taint::User {
    ///             prompts.push(record.payload().to_owned());
    ///         }
    ///     }
    ///     Ok(prompts)
    /// }
    /// ```
    pub fn history(&self, from: Offset) -> Result<History> {
        History::new(&self.parts.log.journal, from)
    }

    /// Whether the session that this one was forked from has had no turn since.
    pub(crate) fn is_original_at(&self, point: &ForkPoint) -> bool {
        let others = self.parts.others.as_ref();
        let original = others.and_then(|open| open(&point.session).ok());
        let present = original.and_then(|original| ForkPoint::of(&point.session, &original));
        present.as_ref() == Some(point)
    }

    /// Emits an ACP session update that belongs to no turn.
    pub fn update(&self, update: &impl Serialize) -> Result<Offset> {
        with_json(update, |update| self.update_json(update, None))
    }

    /// Emits an update that is JSON text already, with the `_meta` object of its notification.
    pub fn update_json(&self, update: &str, meta: Option<&str>) -> Result<Offset> {
        self.write(|log| log.update(None, update, meta))
    }

    /// Stores the fields that the responses to `session/new`, `load` and `resume` are to have, such
    /// as `modes` and `configOptions`. Call it whenever they change: a load is answered from the
    /// journal, not by the agent.
    pub fn set_settings(&self, settings: &Value) -> Result<()> {
        self.write(|log| log.set_settings(settings))
    }

    /// What `set_settings` last stored, in this process or an earlier one.
    pub fn settings(&self) -> Result<Map<String, Value>> {
        self.parts.log.settings()
    }

    /// Calls a method of a controlling client, as [`Work::request`](crate::Work::request) does.
    pub fn request(&self, method: &str, params: Value) -> Result<Value> {
        self.request_until(method, params, Reach::Present, &crossbeam_channel::never())
    }

    pub(crate) fn request_until(
        &self,
        method: &str,
        params: Value,
        reach: Reach,
        withdrawn: &Receiver<()>,
    ) -> Result<Value> {
        self.alive()?.subscribers.request(
            method,
            params,
            reach,
            [self.life.gone.channel(), withdrawn],
        )
    }

    /// Sends a notification to a controlling client, if one is attached. It is not journaled.
    pub fn notify(&self, method: &str, params: Value) -> Result<()> {
        self.alive()?.subscribers.notify(method, params)
    }

    /// Reports that the agent has died. Its open turns end with [`Error::AgentDown`], and the next
    /// prompt starts a new agent. Their callers get all of `cause`, and the journal its first line.
    pub fn die(&self, cause: impl Into<String>) {
        if self.alive().is_ok() {
            self.report(Error::AgentDown(cause.into()));
        }
    }

    pub(super) fn report(&self, cause: Error) {
        self.life.report(AgentEvent::Died(cause));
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

    /// Says that the rest of the present call waits only for what `stopping` interrupts. A cancel
    /// then neither waits for the call nor takes the agent for stuck.
    pub(crate) fn excuse_call(&self) {
        self.life.end_call();
    }

    fn write<T>(&self, write: impl FnOnce(&Log) -> Result<T>) -> Result<T> {
        if self.is_gone() {
            return Err(Error::Closed);
        }
        TurnState::unless_abandoned(|| write(&self.parts.log))
    }

    fn alive(&self) -> Result<&SessionParts> {
        self.write(|_| Ok(&self.parts))
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Context").field(self.session_id()).finish()
    }
}
