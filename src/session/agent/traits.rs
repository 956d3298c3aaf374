//! What an agent implements.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value, json};

use super::call::Call;
use super::context::Context;
use super::wrapper::Wrapper;
use crate::error::{BoxError, Result, RpcError};
use crate::id::TurnId;
use crate::session::interrupted::Interrupted;
use crate::session::prompt::{Outcome, Prompt};
use crate::session::turn::key::Turn;
use crate::session::turn::state::Message;
use crate::session::turn::steering::Steering;

pub(crate) const DEFAULT_CANCEL_GRACE: Duration = Duration::from_secs(2);

pub(crate) const CANNOT_RESUME: &str =
    "it was interrupted after a tool call, and this agent cannot go on from there";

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

    /// A turn has begun that goes on with one which its host did not live to finish. Only a host
    /// that [resumes turns](crate::HostBuilder::resume_turns) calls it.
    ///
    /// By default it calls `prompt` if no tool had run, and otherwise fails the turn, since only
    /// the agent can know what is safe to do again.
    fn resume(&mut self, prompt: Prompt, interrupted: Interrupted, turn: Turn) {
        if interrupted.has_run_tools() {
            turn.fail(CANNOT_RESUME);
        } else {
            self.prompt(prompt, turn);
        }
    }

    /// The user has sent a message into a turn that runs. [Take](Steering::take) it now, or
    /// [send](crate::RunningTurn::send) it to the work, to be taken before the model's next step.
    ///
    /// By default it is dropped, and then runs as the next turn.
    fn steer(&mut self, steering: Steering) {
        drop(steering);
    }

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

    /// The agent has had nothing to do for a moment. To give up its thread, it moves its state into
    /// an agent that is `Send`, usually of the same type, and returns that. `self` is then dropped,
    /// and the next call goes to the new one, on another thread. Turns that are running go on.
    ///
    /// By default an agent keeps its thread for as long as its session is loaded.
    ///
    /// ```
    /// use rejoin::{Agent, Prompt, Turn};
    ///
    /// #[derive(Default)]
    /// struct Notes(Vec<String>);
    ///
    /// impl Agent for Notes {
    ///     fn prompt(&mut self, prompt: Prompt, turn: Turn) {
    ///         self.0.push(prompt.text());
    ///         turn.answer(format!("{} notes", self.0.len()));
    ///     }
    ///
    ///     fn suspend(&mut self) -> Option<Box<dyn Agent + Send>> {
    ///         Some(Box::new(std::mem::take(self)))
    ///     }
    /// }
    /// ```
    fn suspend(&mut self) -> Option<Box<dyn Agent + Send>> {
        None
    }
}

impl<A: Agent + ?Sized> Agent for Box<A> {
    fn prompt(&mut self, prompt: Prompt, turn: Turn) {
        (**self).prompt(prompt, turn);
    }

    fn resume(&mut self, prompt: Prompt, interrupted: Interrupted, turn: Turn) {
        (**self).resume(prompt, interrupted, turn);
    }

    fn steer(&mut self, steering: Steering) {
        (**self).steer(steering);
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

    fn suspend(&mut self) -> Option<Box<dyn Agent + Send>> {
        (**self).suspend()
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

    /// How long a cancelled turn's work may take to stop before it is abandoned. It is asked once,
    /// when the host is built.
    fn cancel_grace(&self) -> Duration {
        DEFAULT_CANCEL_GRACE
    }

    /// The host has answered every turn and is shutting down.
    fn shutdown(&self) {}

    /// Not part of the API: only the library can name its result.
    #[doc(hidden)]
    fn hidden(&self) -> Hidden {
        Hidden(None)
    }
}

/// What makes a factory a [`Wrapper`], out of reach of other crates.
pub struct Hidden(pub(crate) Option<Arc<dyn Wrapper<dyn AgentFactory>>>);

impl fmt::Debug for Hidden {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hidden").finish_non_exhaustive()
    }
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

    fn hidden(&self) -> Hidden {
        (**self).hidden()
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
