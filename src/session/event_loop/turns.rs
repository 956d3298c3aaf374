//! Takes a turn from its acceptance to its answer, as the table decides.

use std::sync::Arc;

use super::command::Submission;
use super::state::{EventLoop, Finishing, Offer, Open};
use crate::error::{Death, Error, Result};
use crate::id::TurnId;
use crate::session::agent::thread::Mail;
use crate::session::prompt::{Answer, CancelReason, Outcome};
use crate::session::recorder::{Finish, Job};
use crate::session::records::boundary::{Ending, Origin};
use crate::session::turn::state::{TurnEvent, TurnState};
use crate::session::turn::table::{Effect, Input};
use crate::session::turn::threads::TurnThreads;
use crate::session::turn::work::Work;
use crate::threads::contain;

impl EventLoop {
    pub(super) fn accept(&mut self, submission: Submission) {
        let Submission {
            turn,
            prompt,
            records,
            deadline,
            waiting,
            share,
            lease,
            on_answer,
            refusal,
        } = submission;
        let id = turn.id;
        let input = if turn.tracking.steers {
            // The recorder got it first, and its report may have come already.
            let offer = if turn.tracking.stored.is_set() {
                Offer::Due
            } else {
                Offer::Unstored
            };
            self.offers.insert(id, offer);
            Input::Steer { turn: id, deadline }
        } else {
            Input::Prompt { turn: id, deadline }
        };
        let open = Open {
            turn,
            records: Some(records),
            prompt: Some((prompt, waiting)),
            threads: TurnThreads::default(),
            share: share.map(Arc::new),
            lease,
            on_answer,
            is_suspended: false,
            is_turned_away: false,
        };
        self.open.insert(id, open);
        self.table.handle(input, self.env.clock.now());
        if let Some(cause) = refusal {
            self.feed(Input::Abort { turn: id, cause });
        }
        if self.closing.is_some() {
            self.abort_all();
        }
        self.carry_out();
    }

    pub(super) fn on_turn_event(&mut self, event: TurnEvent) {
        match event {
            TurnEvent::Input(input) => self.feed(input),
            TurnEvent::ThreadEnded { turn, result } => {
                let open = self.open.get_mut(&turn);
                if let Some(result) = open.and_then(|open| open.threads.thread_ended(result)) {
                    self.feed(Input::WorkEnded { turn, result });
                }
            }
            TurnEvent::Message {
                turn,
                message,
                unread,
            } if self.table.is_working(turn) => {
                self.tell_agent(Mail::Message {
                    turn,
                    message,
                    unread,
                });
            }
            TurnEvent::Message { message, .. } => self.leftovers.push(message),
            TurnEvent::NotTaken(turn) => self.defer(turn),
            TurnEvent::DroppedInPanic(turn) => {
                if let Some(open) = self.open.get(&turn) {
                    self.tell_agent(Mail::DroppedInPanic(Arc::clone(&open.turn)));
                }
            }
        }
    }

    pub(super) fn feed(&mut self, input: Input) {
        self.table.handle(input, self.env.clock.now());
        self.carry_out();
    }

    pub(super) fn carry_out(&mut self) {
        while let Some(effect) = self.table.poll() {
            match effect {
                Effect::Begin(turn) => self.begin(turn),
                Effect::Spawn(turn) => {
                    if let Err(cause) = self.spawn(turn) {
                        (self.open.entry(turn)).and_modify(|open| open.is_turned_away = true);
                        self.table.handle(
                            Input::WorkEnded {
                                turn,
                                result: Err(cause),
                            },
                            self.env.clock.now(),
                        );
                    }
                }
                Effect::Overdue(turn) => {
                    if let Some(open) = self.open.get(&turn) {
                        open.turn.note_cancel(CancelReason::Deadline);
                    }
                }
                Effect::Fence(turn) => {
                    if let Some(open) = self.open.get_mut(&turn) {
                        let is_cancelled = open.turn.cancel_reason.get().is_some();
                        if open.turn.tracking.first_turn.is_some() && is_cancelled {
                            // Its work may take a while to stop, and a crash meanwhile must not
                            // revive it.
                            self.recorder.send(Job::Stopping {
                                turn,
                                is_suspended: open.is_suspended,
                                after: self.parts.log.journal.high(),
                            });
                        }
                        open.threads.fence(self.parts.open_turns.key, &open.turn);
                    }
                }
                Effect::Finish {
                    turn,
                    result,
                    abandoned,
                    tell,
                } => self.finish(turn, result, abandoned, tell),
            }
        }
    }

    /// A prompt that is left to the next host goes on waiting, and one that has joined another turn
    /// has its records there.
    pub(super) fn begin(&mut self, id: TurnId) {
        if let Some(open) = self.open.get_mut(&id)
            && open.turn.leave_queue()
            && !open.is_suspended
            && let Some(mut records) = open.records.take()
        {
            if records.origin == Origin::Prompt && open.turn.cancel_reason.get().is_some() {
                records.origin = Origin::Withdrawn;
            }
            self.recorder
                .send(Job::Begin(Arc::clone(&open.turn), records));
        }
    }

    /// Hands a prompt that is in the journal to the agent, unless its turn has ended meanwhile.
    pub(super) fn deliver(&mut self, id: TurnId) -> Result<()> {
        if self.open.get(&id).is_none_or(|open| open.turn.is_fenced()) {
            return Ok(());
        }
        self.ensure_agent()?;
        if let Some(open) = self.open.get_mut(&id)
            && let Some((prompt, waiting)) = open.prompt.take()
        {
            let turn = Arc::clone(&open.turn);
            self.tell_agent(Mail::Prompt {
                prompt,
                turn,
                waiting,
            });
        }
        Ok(())
    }

    fn spawn(&mut self, turn: TurnId) -> Result<()> {
        let Some(open) = self.open.get_mut(&turn) else {
            return Ok(());
        };
        let work = Work {
            turn: Arc::clone(&open.turn),
            log: Arc::clone(&self.parts.log),
            subscribers: Arc::clone(&self.parts.subscribers),
            approval_timeout: self.env.limits.approval_timeout,
        };
        let stack_bytes = self.env.limits.turn_stack_bytes;
        open.threads.start(
            self.parts.open_turns.key,
            work,
            self.env.turn_slot(open.share.clone())?,
            stack_bytes,
        )
    }

    pub(super) fn finish(
        &mut self,
        id: TurnId,
        result: Result<Answer>,
        abandoned: bool,
        tells_agent: bool,
    ) {
        let Some(Open {
            turn,
            prompt,
            mut threads,
            share,
            lease,
            on_answer,
            records,
            is_suspended,
            is_turned_away,
        }) = self.open.remove(&id)
        else {
            return;
        };
        // Before the answer, so that whoever has that finds room for the next prompt.
        drop(share);
        if abandoned {
            self.parts.usage.close_fast_path();
        }
        if let Some(call) = self.agent_call() {
            if abandoned && call.prompt == Some(id) {
                self.replace_agent();
            } else if matches!(result, Err(Error::Cancelled))
                && self.watched.is_none_or(|(other, _)| other != call)
            {
                self.watched = self.agent_deadline_from_now().map(|due| (call, due));
            }
        }
        if let Err(Error::AgentDown(cause)) = &result
            && let Some(last_words) = Death::of(cause).last_words
        {
            *self.parts.last_words.lock() = Some((id, last_words.to_owned()));
        }
        let mut control = turn.control.lock();
        let has_run = control.is_delivered && !is_turned_away;
        let ending = Ending {
            result: if is_suspended {
                Err(Error::Closed)
            } else {
                result
            },
            is_suspended,
            is_not_run: !has_run && turn.tracking.interrupted.is_none(),
            abandoned,
            reason: turn.cancel_reason.get().copied(),
        };
        // The fence kills the turn's processes, which one that ends well leaves running.
        let spared = control.group.take_if(|_| ending.result.is_ok());
        turn.fence(&control);
        control.is_decided = true;
        let killed = control.group.take();
        let hooks = control.hooks.take();
        drop(control);
        drop((spared, killed));
        self.leftovers.push(Box::new((hooks, threads.job.take())));
        let waiting = prompt.map(|(_, waiting)| waiting);
        self.finishing.insert(
            id,
            Finishing {
                tells_agent: tells_agent && turn.joined.get().is_none(),
                waiting,
            },
        );
        let threads = contain(|| threads.finish()).unwrap_or_default();
        self.recorder.send(Job::Finish(Box::new(Finish {
            threads,
            turn,
            ending,
            has_begun: records.is_none(),
            on_answer,
            lease,
        })));
    }

    pub(super) fn on_answered(&mut self, turn: Arc<TurnState>, outcome: Outcome) {
        if let Some(Finishing {
            tells_agent: true,
            waiting,
        }) = self.finishing.remove(&turn.id)
        {
            self.tell_agent(Mail::Ended {
                turn: turn.id,
                outcome,
                waiting,
            });
        }
        // It holds the caller's approver and the unread messages.
        self.leftovers.push(Box::new(turn));
    }
}
