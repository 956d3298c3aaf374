//! The threads of one turn: its work, and after a cancel its hooks.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;

use super::state::{TurnEvent, TurnState};
use super::work::{Job, Work};
use crate::error::{Error, Result};
use crate::session::meters::ThreadSlot;
use crate::session::prompt::Answer;
use crate::session::role::{Role, SessionKey};
use crate::threads::{self, contain};

#[derive(Default)]
pub(in crate::session) struct TurnThreads {
    /// Until it is started.
    pub(crate) job: Option<Job>,
    slot: Option<Arc<ThreadSlot>>,
    handles: Vec<JoinHandle<()>>,
    running: usize,
    /// They have reported their end, and have only to exit.
    exiting: Vec<JoinHandle<()>>,
    result: Option<Result<Answer>>,
}

impl TurnThreads {
    pub(crate) fn start(
        &mut self,
        key: SessionKey,
        work: Work,
        slot: Arc<ThreadSlot>,
        stack_bytes: usize,
    ) -> Result<()> {
        // A thread that cannot start drops its closure here, so the job stays outside it.
        let handed = Arc::new(Mutex::new(self.job.take()));
        let taken = Arc::clone(&handed);
        let turn = Arc::clone(&work.turn);
        let run = move || {
            let job = taken.lock().take()?;
            let result = contain(|| {
                work.check()
                    .and_then(|()| job(&work).map_err(|error| work.turn.failure(error)))
            });
            Some(result.unwrap_or_else(|| Err(Error::TurnFailed("its work panicked".into()))))
        };
        let builder = thread::Builder::new().stack_size(stack_bytes);
        let started = self.spawn(builder, "turn", key, &turn, slot, run);
        if started.is_err() {
            self.job = handed.lock().take();
        }
        started
    }

    /// Hooks are the agent's code and may block, so they get a thread, which the turn waits for
    /// like its work.
    pub(crate) fn fence(&mut self, key: SessionKey, turn: &Arc<TurnState>) {
        let mut control = turn.control.lock();
        turn.fence(&control);
        let Some(slot) = self.slot.clone() else {
            return;
        };
        let hooks = control.hooks.take();
        drop(control);
        if hooks.is_empty() {
            return;
        }
        let run = move || {
            for hook in hooks {
                contain(hook);
            }
            None
        };
        if let Err(error) = self.spawn(thread::Builder::new(), "hooks", key, turn, slot, run) {
            tracing::warn!(turn = %turn.id, %error, "cancel hooks were not run");
        }
    }

    fn spawn(
        &mut self,
        builder: thread::Builder,
        name: &str,
        key: SessionKey,
        turn: &Arc<TurnState>,
        slot: Arc<ThreadSlot>,
        run: impl FnOnce() -> Option<Result<Answer>> + Send + 'static,
    ) -> Result<()> {
        let (state, span) = (Arc::downgrade(turn), turn.span());
        let (turn, events) = (turn.id, turn.events.clone());
        let held = Arc::clone(&slot);
        let run = move || {
            key.assume(Role::Turn(turn));
            TurnState::enter(state);
            span.in_scope(run)
        };
        let report = move |result: Option<Option<Result<Answer>>>| {
            drop(held);
            events.send(TurnEvent::ThreadEnded {
                turn,
                result: result.flatten(),
            });
        };
        self.handles
            .push(threads::spawn_reporting(builder, name, run, report)?);
        self.slot = Some(slot);
        self.running += 1;
        Ok(())
    }

    /// Returns the work's result once all the threads have ended.
    pub(crate) fn thread_ended(
        &mut self,
        result: Option<Result<Answer>>,
    ) -> Option<Result<Answer>> {
        self.result = self.result.take().or(result);
        self.running -= 1;
        if self.running > 0 {
            return None;
        }
        self.exiting.append(&mut self.handles);
        self.slot = None;
        Some(
            self.result
                .take()
                .unwrap_or_else(|| Err(Error::TurnFailed("its work panicked".into()))),
        )
    }

    /// Gives up on those that are still running, and returns the others, to be joined.
    pub(crate) fn finish(self) -> Vec<JoinHandle<()>> {
        if let Some(slot) = self.slot {
            slot.abandon();
            tracing::warn!("a turn ignored its cancel, and its thread was abandoned");
        }
        self.exiting
    }
}
