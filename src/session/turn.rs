//! The agent's key to a turn.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use crossbeam_channel::{Sender, TrySendError};

use super::control::Command;
use super::gate::{Gate, MESSAGES};
use super::mailbox::Mail;
use super::prompt::Answer;
use super::table::Input;
use super::work::Work;
use crate::error::{BoxError, Error, Result};
use crate::id::TurnId;

/// The agent's key to a turn: the only thing that can answer it or start its work. Dropping it
/// fails the turn.
///
/// It cannot be made from an id:
///
/// ```compile_fail
/// fn forge(id: rejoin::TurnId) -> rejoin::Turn { id.into() }
/// ```
///
/// The caller's key cannot answer:
///
/// ```compile_fail
/// fn forge(handle: rejoin::PromptHandle) { handle.answer("done") }
/// ```
///
/// And work starts at most once:
///
/// ```compile_fail
/// fn twice(turn: rejoin::Turn) {
///     turn.start(|_| Ok("one".into()));
///     turn.start(|_| Ok("two".into()));
/// }
/// ```
#[must_use = "dropping a turn fails it"]
pub struct Turn {
    gate: Arc<Gate>,
    /// `None` once the turn is answered or started.
    mailbox: Option<Sender<Mail>>,
}

impl Turn {
    pub(super) fn new(gate: Arc<Gate>, mailbox: Sender<Mail>) -> Self {
        Self {
            gate,
            mailbox: Some(mailbox),
        }
    }

    /// The turn's id.
    pub fn id(&self) -> TurnId {
        self.gate.id
    }

    /// Answers the turn. If it has been cancelled meanwhile, the answer is dropped.
    pub fn answer(self, answer: impl Into<Answer>) {
        self.running().answer(answer);
    }

    /// Fails the turn. An [`RpcError::auth_required`](crate::RpcError::auth_required) reaches the
    /// client as it is.
    pub fn fail(self, error: impl Into<BoxError>) {
        self.running().fail(error);
    }

    /// Runs `work` on a thread that the session owns. What it returns is the answer.
    pub fn start(
        self,
        work: impl FnOnce(&Work) -> Result<Answer, BoxError> + Send + 'static,
    ) -> RunningTurn {
        self.gate.send(Command::Start {
            turn: self.id(),
            job: Box::new(work),
        });
        self.running()
    }

    fn running(mut self) -> RunningTurn {
        self.mailbox = None;
        RunningTurn {
            gate: Arc::clone(&self.gate),
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let Some(mailbox) = self.mailbox.take() else {
            return;
        };
        if std::thread::panicking() {
            // If this panic is the agent's death, nobody reads the mail, and the turn ends as
            // `AgentDown`.
            drop(mailbox.send(Mail::Dropped(Arc::clone(&self.gate))));
        } else {
            fail_dropped(&self.gate);
        }
    }
}

pub(super) fn fail_dropped(gate: &Gate) {
    gate.abort(Error::TurnFailed(
        "the agent dropped it without an answer".into(),
    ));
}

impl fmt::Debug for Turn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Turn").field(&self.id()).finish()
    }
}

/// The agent's key to a turn whose work has started. Dropping it leaves the answer to the work.
pub struct RunningTurn {
    gate: Arc<Gate>,
}

impl RunningTurn {
    /// The turn's id.
    pub fn id(&self) -> TurnId {
        self.gate.id
    }

    /// Sends a message to the work, for [`Work::recv`]. It never blocks: it fails if the turn is
    /// cancelled or over, or if 64 messages are unread.
    pub fn send(&self, message: impl Any + Send) -> Result<()> {
        if self.gate.fenced.is_set() {
            return Err(Error::Cancelled);
        }
        self.gate
            .channels()
            .to_work
            .0
            .try_send(Box::new(message))
            .map_err(|error| match error {
                TrySendError::Full(_) => Error::Limit {
                    name: "unread messages",
                    value: MESSAGES,
                },
                TrySendError::Disconnected(_) => Error::Cancelled,
            })
    }

    /// Stops the work as a cancel would, and then answers in its place.
    pub fn answer(self, answer: impl Into<Answer>) {
        self.gate.tell(Input::Reply {
            turn: self.id(),
            result: Ok(answer.into()),
        });
    }

    /// Stops the work as a cancel would, and then fails the turn.
    pub fn fail(self, error: impl Into<BoxError>) {
        self.gate.tell(Input::Reply {
            turn: self.id(),
            result: Err(failure(error.into())),
        });
    }
}

/// What a turn ends with when its agent gives this error. Only the session can say that the agent
/// is down.
pub(super) fn failure(error: BoxError) -> Error {
    match Error::from_agent(error, Error::TurnFailed) {
        kept @ (Error::TurnFailed(_) | Error::Rpc(_) | Error::Io { .. } | Error::Limit { .. }) => {
            kept
        }
        other => Error::TurnFailed(other.to_string()),
    }
}

impl fmt::Debug for RunningTurn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RunningTurn").field(&self.id()).finish()
    }
}
