//! The caller's key to a turn.

use std::fmt;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use crossbeam_channel::Receiver;

use super::insertion::{Insertion, OnInsertion};
use super::open::OpenTurns;
use super::state::TurnState;
use crate::error::{Error, Result};
use crate::id::TurnId;
use crate::session::prompt::{Answer, CancelReason, Outcome};
use crate::session::role::Role;

/// What [`PromptHandle::cancel_and_wait`] found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cancellation {
    /// The turn is answered, and its thread, if it had one, has ended.
    Stopped,
    /// The turn is answered, but its work or [`Agent::prompt`](crate::Agent::prompt) did not return
    /// within the grace period, and that thread is still running.
    Abandoned,
    /// The turn was over already, or another has taken its steering prompt.
    NotFound,
}

/// The caller's key to a turn. It can wait and cancel, from any thread, and nothing else.
///
/// ```
/// use rejoin::{Approver, Cancellation, Deadline, Error, Host, agents::Counter};
///
/// let host = Host::builder().agent("counter", Counter::start).in_memory()?;
/// let turn = host.create("/")?.prompt("hold", Approver::allow_all(), Deadline::Never)?;
/// assert_eq!(turn.cancel_and_wait()?, Cancellation::Stopped);
/// assert!(matches!(turn.wait(), Err(Error::Cancelled)));
/// # Ok::<(), rejoin::Error>(())
/// ```
#[must_use = "dropping the handle cancels the turn; call `detach` to let it run"]
pub struct PromptHandle {
    turn: Arc<TurnState>,
    open_turns: Arc<OpenTurns>,
    cancel_on_drop: bool,
}

impl PromptHandle {
    pub(crate) fn new(turn: Arc<TurnState>, open_turns: &Arc<OpenTurns>) -> Self {
        turn.handles.fetch_add(1, SeqCst);
        Self {
            turn,
            open_turns: Arc::clone(open_turns),
            cancel_on_drop: true,
        }
    }

    /// The turn's id.
    pub fn id(&self) -> TurnId {
        self.turn.id
    }

    /// Waits for the answer. Its `turn_completed` record is then on disk.
    pub fn wait(&self) -> Result<Answer> {
        self.wait_timeout(Duration::MAX)
            .unwrap_or(Err(Error::Closed))
    }

    /// Waits for the answer, or returns `None` after `timeout`. The turn goes on.
    pub fn wait_timeout(&self, timeout: Duration) -> Option<Result<Answer>> {
        if !timeout.is_zero() && self.would_deadlock() {
            return Some(Err(Error::WouldDeadlock));
        }
        self.turn.answered.wait_for(timeout);
        self.turn.ending.get().map(|ending| ending.result.clone())
    }

    /// Waits until it is known which turn will answer the prompt. That is the running one if it has
    /// taken this [steering prompt](crate::Prompt::steering), and otherwise [its own](Self::id).
    pub fn wait_until_placed(&self) -> Result<TurnId> {
        let (tell, placed) = crossbeam_channel::bounded(1);
        self.when_placed(Box::new(move |turn| drop(tell.send(turn))));
        if placed.is_empty() && self.open_turns.is_own_thread() {
            return Err(Error::WouldDeadlock);
        }
        placed.recv().unwrap_or(Err(Error::Closed))
    }

    pub(crate) fn when_placed(&self, listener: OnInsertion) {
        self.turn.tracking.placement.tell(listener);
    }

    /// Disconnects when the answer is there, for a `select!` of your own.
    pub fn answered(&self) -> &Receiver<()> {
        self.turn.answered.channel()
    }

    /// Like [`answered`](Self::answered), for a `poll` loop. It is readable from then on; do not
    /// read it.
    pub fn descriptor(&self) -> Result<BorrowedFd<'_>> {
        self.turn.descriptor()
    }

    /// Why the answer is [`Error::Cancelled`]. `None` if it is anything else, or is not there yet.
    pub fn cancel_reason(&self) -> Option<CancelReason> {
        let ending = self.turn.ending.get()?;
        ending
            .reason
            .filter(|_| matches!(ending.result, Err(Error::Cancelled)))
    }

    /// The error that the agent failed the turn with, to downcast or to follow its `source()`.
    /// `None` if the turn ended otherwise, or has not ended.
    pub fn cause(&self) -> Option<&(dyn std::error::Error + Send + Sync + 'static)> {
        let has_failed = Outcome::of(&self.turn.ending.get()?.result) == Outcome::Failed;
        self.turn
            .cause
            .get()
            .filter(|_| has_failed)
            .map(|cause| &**cause)
    }

    /// Fences the turn and returns at once.
    pub fn cancel(&self) {
        self.turn.cancel(CancelReason::Requested);
    }

    /// Cancels the turn and waits for its answer, which takes at most the grace period.
    pub fn cancel_and_wait(&self) -> Result<Cancellation> {
        let was_open = self.turn.cancel(CancelReason::Requested);
        if self.turn.joined.get().is_some() {
            return Ok(Cancellation::NotFound);
        }
        if was_open && self.open_turns.key.role() == Some(Role::Turn(self.id())) {
            return Err(Error::WouldDeadlock);
        }
        self.turn.answered.wait();
        Ok(match self.turn.ending.get() {
            Some(ending) if was_open && ending.abandoned => Cancellation::Abandoned,
            _ if was_open => Cancellation::Stopped,
            _ => Cancellation::NotFound,
        })
    }

    /// Lets the turn run to its end with nobody waiting.
    pub fn detach(mut self) {
        self.cancel_on_drop = false;
    }

    /// The same key, except that dropping it does not cancel.
    pub(crate) fn detached(mut self) -> Self {
        self.cancel_on_drop = false;
        self
    }

    /// `tell` must not block. `high` gives the session's watermark, for any other listener that this
    /// finds waiting.
    #[cfg(feature = "capi")]
    pub(crate) fn on_answer(
        &self,
        high: impl FnOnce() -> crate::id::Offset,
        tell: impl FnOnce() + Send + 'static,
    ) -> Result<()> {
        (self.turn).add_listener(|| Some(Box::new(|_, _| tell())), high)
    }

    pub(crate) fn insertion(&self) -> Arc<Insertion> {
        Arc::clone(&self.turn.tracking.insertion)
    }

    pub(crate) fn wait_until_stored(&self) {
        if self.turn.tracking.first_turn.is_some() {
            self.turn.tracking.stored.wait();
        }
    }

    fn would_deadlock(&self) -> bool {
        !self.turn.answered.is_set() && self.open_turns.answer_needs_this_thread(self.id())
    }
}

impl Drop for PromptHandle {
    fn drop(&mut self) {
        if self.cancel_on_drop && self.turn.handles.fetch_sub(1, SeqCst) == 1 {
            self.turn.cancel(CancelReason::Dropped);
        }
    }
}

impl fmt::Debug for PromptHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PromptHandle").field(&self.id()).finish()
    }
}
