//! The caller's side: a session, and the key to a turn that it has asked for.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;

use super::agent::Call;
use super::approval::Approver;
use super::attach::Attach;
use super::control::{Command, OnAnswer, Submission};
use super::core::Core;
use super::gate::Gate;
use super::mailbox::Mail;
use super::prompt::{Answer, Prompt};
use super::subscription::{Registration, Subscription};
use crate::access::Grant;
use crate::error::{Error, Result};
use crate::id::{Epoch, Offset, SessionId, TurnId};
use crate::journal::{Durability, RecordBuf};
use crate::threads;

/// When a turn is cancelled for taking too long. There is no default: one would kill long prompts
/// unasked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Deadline {
    /// It may take as long as it likes.
    Never,
    /// This long after it was asked for, waiting included.
    After(Duration),
    /// At this instant.
    At(Instant),
}

/// What [`PromptHandle::cancel_and_wait`] found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cancellation {
    /// The turn is answered, and its thread, if it had one, has ended.
    Stopped,
    /// The turn is answered, but its thread ignored the fence for the whole grace period and is
    /// still running.
    Abandoned,
    /// The turn was over already.
    NotFound,
}

/// An open session. It stays loaded while a handle, a turn or a subscriber exists.
///
/// It does not keep its [`Host`](crate::Host) alive. Once that is dropped or shut down, changes
/// fail with [`Error::Closed`].
///
/// ```
/// let host = rejoin::Host::builder().in_memory()?;
/// let session = host.create("/")?;
/// let offset = session.append("bookmark", r#"{"line":12}"#)?;
/// session.sync()?;
/// assert_eq!(session.latest("bookmark")?.map(|record| record.as_record().offset()), Some(offset));
/// # Ok::<(), rejoin::Error>(())
/// ```
pub struct Session {
    pub(crate) core: Arc<Core>,
}

impl Session {
    /// The session's id.
    pub fn id(&self) -> &SessionId {
        &self.core.id
    }

    /// The working directory that it was created with.
    pub fn cwd(&self) -> &Path {
        &self.core.created.cwd
    }

    /// The last offset that readers can see.
    pub fn high_watermark(&self) -> Offset {
        // If that fails, nothing more can be seen.
        drop(self.core.refresh());
        Offset(self.core.log.journal.high())
    }

    /// The present epoch.
    pub fn epoch(&self) -> Epoch {
        self.core.log.journal.with_state(|state| state.epoch())
    }

    /// Starts a turn. If this returns a handle, the prompt gets exactly one answer and one
    /// `turn_completed` record.
    pub fn prompt(
        &self,
        prompt: impl Into<Prompt>,
        approver: Approver,
        deadline: Deadline,
    ) -> Result<PromptHandle> {
        self.submit(prompt.into(), approver, deadline, || None)
    }

    /// `on_answer` is called if the prompt is accepted. What it returns runs on the control thread,
    /// with the offset of the turn's last record, and must not block.
    pub(crate) fn submit(
        &self,
        prompt: Prompt,
        approver: Approver,
        deadline: Deadline,
        on_answer: impl FnOnce() -> Option<OnAnswer>,
    ) -> Result<PromptHandle> {
        let core = self.writable()?;
        let deadline = match deadline {
            Deadline::Never => None,
            Deadline::After(duration) => threads::after(duration),
            Deadline::At(instant) => Some(instant),
        };
        let chunks = core.log.prompt_chunks(&prompt)?;
        if core.log.owed() >= core.env.limits.waiting_prompts {
            core.log.settle()?;
        }
        let permit = core.waiting.take()?;
        // Sent under the lock, so that the table hears of a turn before anyone can cancel it or
        // close the session.
        let mut usage = core.usage.lock();
        if usage.retired {
            return Err(core.log.journal.poison().cloned().unwrap_or(Error::Closed));
        }
        usage.last_turn = usage.last_turn.checked_add(1).ok_or(Error::Limit {
            name: "turns per session",
            value: u32::MAX as usize,
        })?;
        let gate = Arc::new(Gate::new(
            TurnId(usage.last_turn),
            approver,
            core.control.clone(),
        ));
        usage.turns.insert(gate.id, Arc::clone(&gate));
        core.send(Command::Prompt(Box::new(Submission {
            gate: Arc::clone(&gate),
            prompt,
            chunks,
            deadline,
            permit,
            on_answer: on_answer(),
        })));
        Ok(PromptHandle {
            core: Arc::clone(&self.core),
            gate,
            cancel_on_drop: true,
        })
    }

    /// Cancels every turn, running or waiting, and returns at once. It has no effect on later
    /// prompts.
    pub fn cancel(&self) {
        drop(self.cancel_all());
    }

    pub(crate) fn cancel_all(&self) -> Vec<PromptHandle> {
        let gates: Vec<Arc<Gate>> = self.core.usage.lock().turns.values().cloned().collect();
        // The last first, or a waiting prompt could start in the place of a running one.
        let cancel = |gate: Arc<Gate>| {
            gate.abort(Error::Cancelled);
            PromptHandle {
                core: Arc::clone(&self.core),
                gate,
                cancel_on_drop: false,
            }
        };
        gates.into_iter().rev().map(cancel).collect()
    }

    /// Appends a record of your own kind, whose payload is JSON text. With strict durability it
    /// waits for the sync.
    ///
    /// A kind is 1 to 64 ASCII letters, digits and characters of `_-./:`. Those that start with
    /// `session_`, `turn_`, `permission_` or `record_` are reserved.
    #[inline]
    pub fn append(&self, kind: &str, payload: &str) -> Result<Offset> {
        let core = self.writable()?;
        core.log
            .custom(kind, payload, core.env.durability == Durability::Strict)
    }

    /// Waits until everything appended so far is on disk. Concurrent callers share one sync.
    pub fn sync(&self) -> Result<()> {
        self.core.log.journal.sync()
    }

    /// The latest record of a kind, found without a scan.
    pub fn latest(&self, kind: &str) -> Result<Option<RecordBuf>> {
        self.core.refresh()?;
        self.core.log.latest(kind)
    }

    /// Hands a call to the agent, which is started if need be.
    pub(crate) fn call(&self, call: Call) {
        match self.writable().and_then(|core| core.waiting.take()) {
            Ok(permit) => self.core.send(Command::Mail(Mail::Call { call, permit })),
            Err(error) => call.settle(Err(error)),
        }
    }

    /// Starts the agent and waits until it is up.
    pub(crate) fn start_agent(&self) -> Result<()> {
        let (started, outcome) = crossbeam_channel::bounded(1);
        self.core.send(Command::Mail(Mail::Started(started)));
        crossbeam_channel::select_biased! {
            recv(outcome) -> outcome => outcome.unwrap_or(Err(Error::Closed)),
            recv(self.core.unloaded.channel()) -> _ => Err(Error::Closed),
        }
    }

    /// The attach algorithm after admission: register first, and only then read the watermark.
    pub(crate) fn subscribe(&self, grant: Grant, attach: &Attach) -> Result<Subscription> {
        Registration::new(&self.core, grant, attach)?.start(attach)
    }

    #[inline]
    pub(crate) fn writable(&self) -> Result<&Core> {
        self.core
            .refusal
            .as_ref()
            .map_or(Ok(&self.core), |refusal| Err(refusal.clone()))
    }
}

impl Clone for Session {
    fn clone(&self) -> Self {
        self.core.usage.lock().handles += 1;
        Self {
            core: Arc::clone(&self.core),
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let mut usage = self.core.usage.lock();
        usage.handles -= 1;
        usage.last_used = Instant::now();
        if usage.handles == 0 {
            self.core.reconsider();
        }
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Session").field(self.id()).finish()
    }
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
    core: Arc<Core>,
    gate: Arc<Gate>,
    cancel_on_drop: bool,
}

impl PromptHandle {
    /// The turn's id.
    pub fn id(&self) -> TurnId {
        self.gate.id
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
        self.gate.answered.wait_for(timeout);
        self.gate.ending.get().map(|ending| ending.result.clone())
    }

    /// Disconnects when the answer is there, for a `select!` of your own.
    pub fn answered(&self) -> &Receiver<()> {
        self.gate.answered.channel()
    }

    /// Fences the turn and returns at once.
    pub fn cancel(&self) {
        self.gate.abort(Error::Cancelled);
    }

    /// Cancels the turn and waits for its answer, which takes at most the grace period.
    pub fn cancel_and_wait(&self) -> Result<Cancellation> {
        let was_open = self.gate.abort(Error::Cancelled);
        if was_open && self.is_its_thread() {
            return Err(Error::WouldDeadlock);
        }
        self.gate.answered.wait();
        Ok(match self.gate.ending.get() {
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

    fn is_its_thread(&self) -> bool {
        self.gate.waits_for(std::thread::current().id())
    }

    /// The answer may need this very thread: the turn's own, the agent's, or that of a turn which
    /// it waits behind.
    fn would_deadlock(&self) -> bool {
        let in_agent = *self.core.agent_thread.lock() == Some(std::thread::current().id());
        let behind_us = || self.core.concurrency.load(SeqCst) == 1 && self.core.is_own_thread();
        !self.gate.answered.is_set() && (self.is_its_thread() || in_agent || behind_us())
    }
}

impl Drop for PromptHandle {
    fn drop(&mut self) {
        if self.cancel_on_drop {
            self.cancel();
        }
    }
}

impl fmt::Debug for PromptHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PromptHandle").field(&self.id()).finish()
    }
}
