//! What an agent implements, and what it is given.

use std::any::Any;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Receiver;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::control::Command;
use super::core::Core;
use super::prompt::{Outcome, Prompt};
use super::turn::Turn;
use crate::error::{BoxError, Error, Result, RpcError};
use crate::id::{Offset, SessionId, TurnId};
use crate::journal::RecordBuf;
use crate::threads::Latch;

/// A value sent between an agent and a turn's work. Get yours back with `downcast`.
pub type Message = Box<dyn Any + Send>;

/// The agent of one session. It runs on a thread of its own and is called one method at a time, so
/// a method should return soon and leave slow things to [`Turn::start`]. If one panics the agent is
/// dead, and the next prompt starts a new one.
///
/// ```
/// use rejoin::{Agent, Approver, Deadline, Host, Prompt, Turn};
///
/// struct Shout;
///
/// impl Agent for Shout {
///     fn prompt(&mut self, prompt: Prompt, turn: Turn) {
///         turn.answer(prompt.text().to_uppercase());
///     }
/// }
///
/// let host = Host::builder().agent("shout", |_context| Ok(Shout)).in_memory()?;
/// let turn = host.create("/")?.prompt("hello", Approver::deny_all(), Deadline::Never)?;
/// assert_eq!(turn.wait()?.text(), "HELLO");
/// # Ok::<(), rejoin::Error>(())
/// ```
pub trait Agent: 'static {
    /// A turn has begun. Answer it, start its work, or keep it for later.
    fn prompt(&mut self, prompt: Prompt, turn: Turn);

    /// How many turns may be open at once. Further prompts wait in order. It is asked once, at the
    /// start.
    fn concurrency(&self) -> usize {
        1
    }

    /// A turn's work has [sent](crate::Work::send) a message.
    fn message(&mut self, turn: TurnId, message: Message) {
        let _ = (turn, message);
    }

    /// A turn has ended other than by [`Turn::answer`] or [`Turn::fail`], so forget it. The id may
    /// be of a prompt that was cancelled while it waited, and never came.
    fn turn_ended(&mut self, turn: TurnId, outcome: Outcome) {
        let _ = (turn, outcome);
    }

    /// A client has called `session/set_mode`, `session/set_config_option`, or an extension method
    /// for this session.
    fn call(&mut self, call: Call) {
        call.respond(Err(RpcError::method_not_found()));
    }
}

impl<A: Agent + ?Sized> Agent for Box<A> {
    fn prompt(&mut self, prompt: Prompt, turn: Turn) {
        (**self).prompt(prompt, turn);
    }

    fn concurrency(&self) -> usize {
        (**self).concurrency()
    }

    fn message(&mut self, turn: TurnId, message: Message) {
        (**self).message(turn, message);
    }

    fn turn_ended(&mut self, turn: TurnId, outcome: Outcome) {
        (**self).turn_ended(turn, outcome);
    }

    fn call(&mut self, call: Call) {
        (**self).call(call);
    }
}

/// Starts a session's [`Agent`], and speaks for it where there is no session.
///
/// [`HostBuilder::agent`](crate::HostBuilder::agent) makes one from a closure. Implement it to
/// offer a login, further capabilities, or extension methods that name no session.
///
/// ```
/// use rejoin::{Agent, AgentFactory, BoxError, Context, Description, Host, agents::Counter};
///
/// struct Versioned;
///
/// impl AgentFactory for Versioned {
///     fn describe(&self) -> Result<Description, BoxError> {
///         Ok(Description::new("counter", "1.2.0"))
///     }
///
///     fn start(&self, context: Context) -> Result<Box<dyn Agent>, BoxError> {
///         Ok(Box::new(Counter::start(context)?))
///     }
/// }
///
/// let chosen_at_run_time: Box<dyn AgentFactory> = Box::new(Versioned);
/// Host::builder().factory(chosen_at_run_time).in_memory()?.create("/")?;
/// # Ok::<(), rejoin::Error>(())
/// ```
pub trait AgentFactory: Send + Sync + 'static {
    /// What the agent is. It is asked when first needed, and again only if it failed.
    fn describe(&self) -> Result<Description, BoxError>;

    /// Starts the agent of a session, on that agent's own thread. For a new session, an error
    /// undoes the creation.
    fn start(&self, context: Context) -> Result<Box<dyn Agent>, BoxError>;

    /// A client has called `authenticate`, `logout`, or an extension method that names no session.
    /// This may block.
    fn call(&self, call: Call) {
        call.respond(Err(RpcError::method_not_found()));
    }

    /// How long a cancelled turn's work may take to stop before it is abandoned.
    fn cancel_grace(&self) -> Duration {
        Duration::from_secs(2)
    }

    /// The host has answered every turn and is shutting down.
    fn shutdown(&self) {}
}

impl<F: AgentFactory + ?Sized> AgentFactory for Box<F> {
    fn describe(&self) -> Result<Description, BoxError> {
        (**self).describe()
    }

    fn start(&self, context: Context) -> Result<Box<dyn Agent>, BoxError> {
        (**self).start(context)
    }

    fn call(&self, call: Call) {
        (**self).call(call);
    }

    fn cancel_grace(&self) -> Duration {
        (**self).cancel_grace()
    }

    fn shutdown(&self) {
        (**self).shutdown();
    }
}

/// What clients are told of an agent when they connect.
#[derive(Debug, Clone, PartialEq)]
#[must_use]
pub struct Description {
    pub(crate) name: String,
    pub(crate) fields: Map<String, Value>,
}

impl Description {
    /// The name is stored with each session, and only an agent of that name may be prompted in it.
    pub fn new(name: &str, version: &str) -> Self {
        Self {
            name: name.to_owned(),
            fields: Map::new(),
        }
        .with_field("agentInfo", json!({"name": name, "version": version}))
    }

    /// Sets a field of the `initialize` response, such as `authMethods` or `agentCapabilities`. The
    /// library adds the session capabilities that it provides itself.
    pub fn with_field(mut self, name: impl Into<String>, value: Value) -> Self {
        self.fields.insert(name.into(), value);
        self
    }
}

pub(crate) type Respond = Box<dyn FnOnce(Result<Value>) + Send>;

/// A client's request or notification. It may be answered later, from any thread. Dropping it fails
/// it.
pub struct Call {
    method: String,
    params: Value,
    respond: Option<Respond>,
}

impl Call {
    pub(crate) fn new(method: &str, params: Value, respond: Option<Respond>) -> Self {
        Self {
            method: method.to_owned(),
            params,
            respond,
        }
    }

    /// The ACP method.
    pub fn method(&self) -> &str {
        &self.method
    }

    /// Its params.
    pub fn params(&self) -> &Value {
        &self.params
    }

    /// Whether the client expects no response.
    pub fn is_notification(&self) -> bool {
        self.respond.is_none()
    }

    /// Sends the response, after whatever the session has journaled so far.
    pub fn respond(self, result: Result<Value, RpcError>) {
        self.settle(result.map_err(Error::Rpc));
    }

    pub(crate) fn settle(mut self, result: Result<Value>) {
        if let Some(respond) = self.respond.take() {
            respond(result);
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if let Some(respond) = self.respond.take() {
            respond(Err(RpcError::new(
                RpcError::INTERNAL,
                "the agent gave no answer",
            )
            .into()));
        }
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Call").field(&self.method).finish()
    }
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
    pub(super) core: Arc<Core>,
    /// Set when this agent has died or been stopped. It also tells this agent from its successors.
    pub(super) gone: Arc<Latch>,
}

impl Context {
    /// The session's id.
    pub fn session_id(&self) -> &SessionId {
        &self.core.id
    }

    /// The working directory that the session was created with.
    pub fn cwd(&self) -> &Path {
        &self.core.created.cwd
    }

    /// `mcpServers` and the other fields of the owner's latest `session/new`, `load` or `resume`.
    /// They hold secrets, so they are kept in memory only.
    pub fn setup(&self) -> Map<String, Value> {
        self.core.setup.lock().clone()
    }

    /// Appends a record of your own kind, as [`Session::append`](crate::Session::append) does, but
    /// never waits for a sync. One that precedes a turn's answer is on disk with it.
    pub fn append(&self, kind: &str, payload: &str) -> Result<Offset> {
        self.alive()?.log.custom(kind, payload, false)
    }

    /// The latest record of a kind, found without a scan. This is how an agent restores its state.
    pub fn latest(&self, kind: &str) -> Result<Option<RecordBuf>> {
        self.core.log.latest(kind)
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
        self.alive()?.log.settings(settings)
    }

    /// What `set_settings` last stored, in this process or an earlier one.
    pub fn settings(&self) -> Result<Map<String, Value>> {
        self.core.settings()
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
            .desk
            .request(&self.core, method, params, [self.gone.channel(), withdrawn])
    }

    /// Sends a notification to a controlling client, if one is attached. It is not journaled.
    pub fn notify(&self, method: &str, params: Value) -> Result<()> {
        self.alive()?
            .desk
            .send(&self.core, method, params, None)
            .map(drop)
    }

    /// Reports that the agent has died. Its open turns end with [`Error::AgentDown`], and the next
    /// prompt starts a new agent. Their callers get all of `cause`, and the journal its first line.
    pub fn die(&self, cause: impl Into<String>) {
        self.report(Error::AgentDown(cause.into()));
    }

    pub(super) fn report(&self, cause: Error) {
        self.core.send(Command::AgentDied {
            agent: Arc::clone(&self.gone),
            cause,
        });
    }

    /// The turn of the latest prompt that the session has accepted.
    pub(crate) fn last_turn(&self) -> TurnId {
        TurnId(self.core.usage.lock().last_turn)
    }

    /// Whether both were given to the same agent.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.gone, &other.gone)
    }

    fn alive(&self) -> Result<&Core> {
        if self.gone.is_set() {
            Err(Error::Closed)
        } else {
            Ok(&self.core)
        }
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Context").field(self.session_id()).finish()
    }
}
