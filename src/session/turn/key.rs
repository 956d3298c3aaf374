//! The agent's key to a turn.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use crossbeam_channel::TrySendError;

use super::state::{MESSAGES, TurnEvent, TurnState};
use super::table::Input;
use super::work::{Job, Work};
use crate::error::{BoxError, Error, Result};
use crate::id::TurnId;
use crate::session::post::Post;
use crate::session::prompt::Answer;

/// Asks the event loop to start a turn's work.
pub(crate) struct Start {
    pub(crate) turn: TurnId,
    pub(crate) job: Job,
}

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
    state: Arc<TurnState>,
    /// `None` once the turn is answered or started.
    starts: Option<Post<Start>>,
}

impl Turn {
    pub(in crate::session) fn new(state: Arc<TurnState>, starts: Post<Start>) -> Self {
        Self {
            state,
            starts: Some(starts),
        }
    }

    /// The turn's id.
    pub fn id(&self) -> TurnId {
        self.state.id
    }

    /// Answers the turn. If it has been cancelled meanwhile, the answer is dropped.
    pub fn answer(self, answer: impl Into<Answer>) {
        self.running().answer(answer);
    }

    /// Fails the turn. An [`RpcError`](crate::RpcError) reaches an ACP client as it is.
    pub fn fail(self, error: impl Into<BoxError>) {
        self.running().fail(error);
    }

    /// Runs `work` on a thread that the session owns. What it returns is the answer.
    pub fn start(
        self,
        work: impl FnOnce(&Work) -> Result<Answer, BoxError> + Send + 'static,
    ) -> RunningTurn {
        if let Some(starts) = &self.starts {
            let (turn, job) = (self.id(), Box::new(work));
            // If the agent has ended, the work is dropped here, and its destructor may panic.
            crate::threads::contain(|| starts.send(Start { turn, job }));
        }
        self.running()
    }

    fn running(mut self) -> RunningTurn {
        self.starts = None;
        RunningTurn {
            state: Arc::clone(&self.state),
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        match self.starts {
            None => {}
            Some(_) if std::thread::panicking() => {
                self.state.events.send(TurnEvent::DroppedInPanic(self.id()))
            }
            Some(_) => fail_dropped(&self.state),
        }
    }
}

pub(crate) fn fail_dropped(state: &TurnState) {
    state.abort(Error::TurnFailed(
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
    state: Arc<TurnState>,
}

impl RunningTurn {
    /// The turn's id.
    pub fn id(&self) -> TurnId {
        self.state.id
    }

    /// Sends a message to the work, for [`Work::recv`]. It never blocks: it fails if the turn is
    /// cancelled or over, or if 64 messages are unread.
    pub fn send(&self, message: impl Any + Send) -> Result<()> {
        if self.state.is_fenced() {
            return Err(Error::Cancelled);
        }
        self.state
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
        self.state.tell(Input::Reply {
            turn: self.id(),
            result: Ok(answer.into()),
        });
    }

    /// Stops the work as a cancel would, and then fails the turn.
    pub fn fail(self, error: impl Into<BoxError>) {
        self.state.tell(Input::Reply {
            turn: self.id(),
            result: Err(self.state.failure(error.into())),
        });
    }
}

impl fmt::Debug for RunningTurn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RunningTurn").field(&self.id()).finish()
    }
}
