//! The threads of one turn: its work, and after a cancel its hooks.

use std::cell::OnceCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, JoinHandle};

use crossbeam_channel::Sender;
use parking_lot::Mutex;

use super::control::Command;
use super::core::Core;
use super::gate::{Gate, State};
use super::meters::Meters;
use super::prompt::Answer;
use super::turn::failure;
use super::work::Work;
use crate::error::{BoxError, Error, Result};
use crate::id::TurnId;
use crate::threads::{self, Permit};

pub(super) type Job = Box<dyn FnOnce(&Work) -> Result<Answer, BoxError> + Send>;

#[derive(Default)]
pub(super) struct Crew {
    /// Until it is started.
    pub(super) job: Option<Job>,
    shift: Option<Arc<Shift>>,
    threads: Vec<JoinHandle<()>>,
    running: usize,
    result: Option<Result<Answer>>,
}

/// Lasts as long as any of the turn's threads, so that abandoned ones stay counted.
struct Shift {
    work: Work,
    _permit: Permit,
}

impl Drop for Shift {
    fn drop(&mut self) {
        if self.work.gate.state.lock().was_abandoned {
            self.work
                .core
                .env
                .meters
                .abandoned_threads
                .fetch_sub(1, SeqCst);
        }
    }
}

/// Tells the control thread that one of the turn's threads has ended. It must own nothing of the
/// host's, such as an approver, whose destructor could not use thread-locals any more.
struct Farewell {
    control: Sender<Command>,
    turn: TurnId,
    result: Option<Result<Answer>>,
}

impl Drop for Farewell {
    fn drop(&mut self) {
        drop(self.control.send(Command::ThreadEnded {
            turn: self.turn,
            result: self.result.take(),
        }));
    }
}

/// The control thread joins this one once it is told, so it must not be told while the agent's
/// thread-locals are still being destroyed. They go in reverse order of first use, and the farewell
/// is used first.
fn serve(shift: Arc<Shift>, duty: impl FnOnce(&Work) -> Option<Result<Answer>>) {
    thread_local!(static FAREWELL: OnceCell<Farewell> = const { OnceCell::new() });
    FAREWELL.with(|farewell| {
        let gate = &shift.work.gate;
        gate.enlist();
        farewell.get_or_init(|| Farewell {
            control: gate.control.clone(),
            turn: gate.id,
            result: duty(&shift.work),
        });
    });
}

impl Crew {
    pub(super) fn start(&mut self, core: &Arc<Core>, gate: &Arc<Gate>) -> Result<()> {
        let work = Work {
            core: Arc::clone(core),
            gate: Arc::clone(gate),
        };
        let shift = Arc::new(Shift {
            work,
            _permit: core.env.turn_threads.take()?,
        });
        let (own, builder) = (
            Arc::clone(&shift),
            thread::Builder::new().stack_size(core.env.limits.turn_stack_bytes),
        );
        // A thread that cannot start drops its closure here, so the job stays outside it.
        let handed = Arc::new(Mutex::new(self.job.take()));
        let taken = Arc::clone(&handed);
        let started = threads::spawn_with(builder, "turn", move || {
            let Some(job) = taken.lock().take() else {
                return;
            };
            serve(own, |work| {
                let result = catch_unwind(AssertUnwindSafe(|| {
                    work.check().and_then(|()| job(work).map_err(failure))
                }));
                Some(result.unwrap_or_else(|_| Err(Error::TurnFailed("its work panicked".into()))))
            });
        });
        self.threads
            .push(started.inspect_err(|_| self.job = handed.lock().take())?);
        self.shift = Some(shift);
        self.running += 1;
        Ok(())
    }

    /// Hooks are the agent's code and may block, so they get a thread, which the turn waits for
    /// like its work.
    pub(super) fn fence(&mut self, gate: &Gate) {
        let hooks = {
            let mut state = gate.state.lock();
            gate.fence(&mut state);
            std::mem::take(&mut state.hooks)
        };
        let Some(shift) = self.shift.clone().filter(|_| !hooks.is_empty()) else {
            return;
        };
        let run = move || {
            serve(shift, |_| {
                hooks
                    .into_iter()
                    .for_each(|hook| drop(catch_unwind(AssertUnwindSafe(hook))));
                None
            });
        };
        match threads::spawn("hooks", run) {
            Ok(thread) => {
                self.threads.push(thread);
                self.running += 1;
            }
            Err(error) => tracing::warn!(turn = %gate.id, %error, "cancel hooks were not run"),
        }
    }

    /// Returns the work's result once all the threads have ended.
    pub(super) fn thread_ended(
        &mut self,
        result: Option<Result<Answer>>,
    ) -> Option<Result<Answer>> {
        self.result = self.result.take().or(result);
        self.running -= 1;
        if self.running > 0 {
            return None;
        }
        self.threads.drain(..).for_each(threads::join);
        self.shift = None;
        self.result.take()
    }

    /// The crew must outlive the lock on `state`, which the end of its shift takes.
    pub(super) fn dismiss(&mut self, state: &mut State, abandoned: bool, meters: &Meters) {
        if abandoned && self.shift.is_some() {
            state.was_abandoned = true;
            meters.abandoned_threads.fetch_add(1, SeqCst);
            tracing::warn!("a turn ignored its cancel, and its thread was abandoned");
        }
    }
}
