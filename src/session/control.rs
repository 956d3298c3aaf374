//! The session's own thread. It feeds the table and carries out its effects, and never runs the
//! agent's code.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, select};

use super::agent::Message;
use super::approval::Approval;
use super::core::Core;
use super::crew::{Crew, Job};
use super::gate::{Ending, Gate};
use super::mailbox::{AgentThread, Leftover, Mail, discard, refuse};
use super::prompt::{Answer, Outcome, Prompt};
use super::seat::CloseReason;
use super::table::{Effect, Input, Table};
use crate::error::{Error, Result};
use crate::id::{Offset, TurnId};
use crate::threads::{self, Latch, Permit, alarm};

/// How many commands are handled before the turns that ended among them share one sync.
const BATCH: usize = 256;
/// How often a read-only opening looks for another process's records while someone is attached.
const FOLLOW_INTERVAL: Duration = Duration::from_millis(50);
/// How often the records that a full disk refused are tried again.
const SETTLE_INTERVAL: Duration = Duration::from_secs(1);
/// However short the cancel grace is, an agent gets this long to read its last mail and store its
/// state.
const LEAST_AGENT_GRACE: Duration = Duration::from_secs(2);

pub(crate) type OnAnswer = Box<dyn FnOnce(&Result<Answer>, Offset) + Send>;

/// The channel has no bound of its own, so that nobody waits to cancel. Each open turn sends a
/// bounded number.
pub(super) enum Command {
    Prompt(Box<Submission>),
    Turn(Input),
    Start {
        turn: TurnId,
        job: Job,
    },
    /// The turn's work, with its result, or its cancel hooks have run to their end.
    ThreadEnded {
        turn: TurnId,
        result: Option<Result<Answer>>,
    },
    Message {
        turn: TurnId,
        message: Message,
        unit: Receiver<()>,
    },
    Mail(Mail),
    AgentReady {
        agent: Arc<Latch>,
        concurrency: usize,
    },
    AgentDied {
        agent: Arc<Latch>,
        cause: Error,
    },
    Reconsider,
    Close(CloseReason),
}

pub(super) struct Submission {
    pub(super) gate: Arc<Gate>,
    pub(super) prompt: Prompt,
    pub(super) chunks: Vec<String>,
    pub(super) deadline: Option<Instant>,
    pub(super) permit: Permit,
    pub(super) on_answer: Option<OnAnswer>,
}

struct Open {
    gate: Arc<Gate>,
    /// Until the agent is sent it.
    unsent: Option<(Prompt, Permit)>,
    chunks: Vec<String>,
    on_answer: Option<OnAnswer>,
    crew: Crew,
}

/// A turn whose last record is written but not yet synced.
struct Finished {
    open: Open,
    ending: Ending,
    tell: bool,
}

struct Control<'a> {
    core: &'a Arc<Core>,
    table: Table,
    open: HashMap<TurnId, Open>,
    finished: Vec<Finished>,
    /// The agent's closures and messages that will not be used. Even dropping them runs its code,
    /// so not here.
    leftovers: Vec<Leftover>,
    agent: Option<AgentThread>,
    closing: Option<CloseReason>,
    /// The watermark when idleness was last judged. An agent that is still writing is not idle.
    idle_high: u64,
}

pub(super) fn run(core: &Arc<Core>, commands: &Receiver<Command>) {
    let (table, idle_high) = (Table::new(core.env.cancel_grace()), core.log.journal.high());
    let mut control = Control {
        core,
        table,
        open: HashMap::new(),
        finished: Vec::new(),
        leftovers: Vec::new(),
        agent: None,
        closing: None,
        idle_high,
    };
    let never = crossbeam_channel::never();
    let mut poisoned = core.log.journal.poisoned();
    while control.closing.is_none() || !control.table.is_empty() {
        let timer = alarm(
            control
                .keep_house()
                .into_iter()
                .chain(control.table.next_timer())
                .min(),
        );
        select! {
            recv(commands) -> first => {
                first.into_iter().chain(commands.try_iter().take(BATCH)).for_each(|command| control.handle(command));
            }
            recv(poisoned) -> _ => {
                poisoned = &never;
                core.retire(CloseReason::Failed);
            }
            recv(timer) -> _ => control.table.tick(Instant::now()),
        }
        control.carry_out();
        control.answer_finished();
        control.dispose();
    }
    control.unload();
}

impl Control<'_> {
    fn handle(&mut self, command: Command) {
        match command {
            Command::Prompt(submission) => {
                let Submission {
                    gate,
                    prompt,
                    chunks,
                    deadline,
                    permit,
                    on_answer,
                } = *submission;
                let turn = gate.id;
                self.open.insert(
                    turn,
                    Open {
                        gate,
                        unsent: Some((prompt, permit)),
                        chunks,
                        on_answer,
                        crew: Crew::default(),
                    },
                );
                self.feed(Input::Prompt { turn, deadline });
            }
            Command::Turn(input) => self.feed(input),
            Command::Start { turn, job } => match self.open.get_mut(&turn) {
                Some(open) => {
                    open.crew.job = Some(job);
                    self.feed(Input::StartWork { turn });
                }
                None => self.leftovers.push(Box::new(job)),
            },
            Command::ThreadEnded { turn, result } => {
                if let Some(result) = self
                    .open
                    .get_mut(&turn)
                    .and_then(|open| open.crew.thread_ended(result))
                {
                    self.feed(Input::WorkEnded { turn, result });
                }
            }
            Command::Message {
                turn,
                message,
                unit,
            } if self.table.is_working(turn) => {
                self.tell_agent(Mail::Message {
                    turn,
                    message,
                    unit,
                });
            }
            Command::Message { message, .. } => self.leftovers.push(message),
            Command::Mail(mail) => match self.agent() {
                Ok(agent) => agent.post(mail),
                Err(cause) => refuse(mail, &cause),
            },
            Command::AgentReady { agent, concurrency } if self.is_current(&agent) => {
                let limits = &self.core.env.limits;
                let concurrency = concurrency.clamp(
                    1,
                    limits
                        .turn_threads
                        .saturating_add(limits.waiting_prompts)
                        .max(1),
                );
                self.core.concurrency.store(concurrency, SeqCst);
                self.feed(Input::AgentReady { concurrency });
            }
            Command::AgentDied { agent, cause } if self.is_current(&agent) => {
                tracing::warn!(session = %self.core.id, "the agent is down");
                agent.set();
                self.agent.take().inspect(AgentThread::dismiss);
                self.feed(Input::AgentDied { cause });
            }
            Command::AgentReady { .. } | Command::AgentDied { .. } => {}
            Command::Reconsider => {
                self.core.reconsidering.store(false, SeqCst);
                self.core.usage.lock().last_used = Instant::now();
            }
            Command::Close(reason) => {
                self.closing.get_or_insert(reason);
                self.feed(Input::AbortAll {
                    cause: self
                        .core
                        .log
                        .journal
                        .poison()
                        .cloned()
                        .unwrap_or(Error::Cancelled),
                });
            }
        }
    }

    fn feed(&mut self, input: Input) {
        self.table.handle(input, Instant::now());
        self.carry_out();
    }

    fn carry_out(&mut self) {
        while let Some(effect) = self.table.poll() {
            let failure = match effect {
                Effect::Begin(turn) => self
                    .begin(turn)
                    .err()
                    .map(|cause| Input::Abort { turn, cause }),
                Effect::Deliver(turn) => self
                    .deliver(turn)
                    .err()
                    .map(|cause| Input::Abort { turn, cause }),
                Effect::Spawn(turn) => {
                    let started = self
                        .open
                        .get_mut(&turn)
                        .map(|open| open.crew.start(self.core, &open.gate));
                    started.and_then(Result::err).map(|cause| Input::WorkEnded {
                        turn,
                        result: Err(cause),
                    })
                }
                Effect::Fence(turn) => {
                    self.open
                        .get_mut(&turn)
                        .into_iter()
                        .for_each(|open| open.crew.fence(&open.gate));
                    None
                }
                Effect::Finish {
                    turn,
                    result,
                    abandoned,
                    tell,
                } => {
                    self.finish(turn, Ending { result, abandoned }, tell);
                    None
                }
            };
            failure
                .into_iter()
                .for_each(|input| self.table.handle(input, Instant::now()));
        }
    }

    fn begin(&mut self, turn: TurnId) -> Result<()> {
        let Some(Open {
            unsent: Some((prompt, _)),
            chunks,
            gate,
            ..
        }) = self.open.get_mut(&turn)
        else {
            return Ok(());
        };
        self.core
            .log
            .turn_started(turn, prompt, &std::mem::take(chunks))
            .inspect_err(|_| gate.fence(&mut gate.state.lock()))
    }

    fn deliver(&mut self, turn: TurnId) -> Result<()> {
        if self
            .open
            .get(&turn)
            .is_none_or(|open| open.gate.fenced.is_set())
        {
            return Ok(());
        }
        // The agent hears of the turns that have ended before it is given the next.
        self.answer_finished();
        self.agent()?;
        if let Some(open) = self.open.get_mut(&turn)
            && let Some((prompt, permit)) = open.unsent.take()
        {
            let gate = Arc::clone(&open.gate);
            self.tell_agent(Mail::Prompt {
                prompt,
                gate,
                permit,
            });
        }
        Ok(())
    }

    fn finish(&mut self, turn: TurnId, mut ending: Ending, tell: bool) {
        let Some(mut open) = self.open.remove(&turn) else {
            return;
        };
        {
            let mut state = open.gate.state.lock();
            // The fence kills the turn's processes, which one that ends well leaves running.
            drop(state.group.take_if(|_| ending.result.is_ok()));
            self.leftovers.push(Box::new((
                std::mem::take(&mut state.hooks),
                open.crew.job.take(),
            )));
            open.gate.fence(&mut state);
            state.is_sealed = true;
            state.group = None;
            open.crew
                .dismiss(&mut state, ending.abandoned, &self.core.env.meters);
            for request in std::mem::take(&mut state.questions) {
                // If this fails, so does the record below, which is the one that counts.
                drop(self.core.log.permission_resolved(
                    turn,
                    request,
                    &Approval::cancelled(),
                    None,
                ));
            }
            if let Some(failure) = state.storage_failure.take() {
                ending.result = Err(failure);
            }
        }
        self.core
            .log
            .turn_completed(turn, &mut ending.result, ending.abandoned);
        self.finished.push(Finished { open, ending, tell });
    }

    fn answer_finished(&mut self) {
        if self.finished.is_empty() {
            return;
        }
        let journal = &self.core.log.journal;
        let synced = journal.sync();
        let last = Offset(journal.high());
        for Finished {
            open,
            mut ending,
            tell,
        } in std::mem::take(&mut self.finished)
        {
            let Open {
                gate,
                unsent,
                on_answer,
                crew,
                ..
            } = open;
            drop(crew);
            ending.result = synced.clone().and(ending.result);
            let (turn, outcome) = (gate.id, Outcome::of(&ending.result));
            tracing::debug!(session = %self.core.id, %turn, ?outcome, abandoned = ending.abandoned, "turn ended");
            self.core.env.meters.count(outcome);
            {
                let mut usage = self.core.usage.lock();
                usage.turns.remove(&turn);
                usage.last_used = Instant::now();
            }
            let result = &gate.ending.get_or_init(|| ending).result;
            on_answer
                .into_iter()
                .for_each(|answer| answer(result, last));
            gate.answered.set();
            if tell {
                self.tell_agent(Mail::Ended {
                    turn,
                    outcome,
                    permit: unsent.map(|(_, permit)| permit),
                });
            }
            // It holds the caller's approver and the unread messages.
            self.leftovers.push(Box::new(gate));
        }
    }

    fn dispose(&mut self) {
        if self.leftovers.is_empty() {
            return;
        }
        let leftovers = std::mem::take(&mut self.leftovers);
        match &self.agent {
            Some(agent) => agent.post(Mail::Discard(leftovers)),
            None => {
                let permit = self.core.env.turn_threads.take();
                let run = move || discard(leftovers);
                match permit {
                    Ok(permit) => drop(threads::spawn("discard", move || {
                        run();
                        drop(permit);
                    })),
                    Err(_) => run(),
                }
            }
        }
    }

    fn agent(&mut self) -> Result<&AgentThread> {
        let agent = match self.agent.take() {
            Some(agent) => agent,
            None if self.closing.is_some() => return Err(Error::Closed),
            None => AgentThread::start(self.core)?,
        };
        Ok(self.agent.insert(agent))
    }

    fn tell_agent(&self, mail: Mail) {
        self.agent.as_ref().inspect(|agent| agent.post(mail));
    }

    fn is_current(&self, agent: &Arc<Latch>) -> bool {
        self.agent
            .as_ref()
            .is_some_and(|current| Arc::ptr_eq(&current.gone, agent))
    }

    /// Does what is due besides the table's timers, and returns when to come again.
    fn keep_house(&mut self) -> Option<Instant> {
        let (core, now) = (self.core, Instant::now());
        let journal = &core.log.journal;
        let expiry = core.desk.revoke_expired().map(|left| now + left);
        let following = self.closing.is_none()
            && !journal.is_writable()
            && !core.desk.with_seats(<[_]>::is_empty);
        if following {
            drop(core.refresh());
        }
        let owing = core.log.settle().is_err().then(|| now + SETTLE_INTERVAL);
        let timeout = core.env.limits.idle_timeout;
        let mut unload_at = core
            .idle_since()
            .and_then(|since| since.checked_add(timeout));
        let unchanged = std::mem::replace(&mut self.idle_high, journal.high()) == journal.high();
        if unload_at.is_some_and(|due| due <= now) {
            unload_at = if unchanged && core.retire_if_idle() {
                None
            } else {
                now.checked_add(timeout)
            };
        }
        // Mail that the agent has yet to take ends without a word to this thread.
        let busy = (core.waiting.used() > 0)
            .then(|| now.checked_add(timeout.max(FOLLOW_INTERVAL)))
            .flatten();
        [
            expiry,
            following.then(|| now + FOLLOW_INTERVAL),
            owing,
            unload_at,
            busy,
        ]
        .into_iter()
        .flatten()
        .min()
    }

    fn unload(mut self) {
        let core = self.core;
        self.agent
            .take()
            .into_iter()
            .for_each(|agent| agent.stop(core.env.cancel_grace().max(LEAST_AGENT_GRACE)));
        let settled = core.log.settle();
        if let Err(error) = settled.clone().and(core.log.journal.close()) {
            // A checkpoint that could not be stored is no loss.
            settled
                .err()
                .or(core.log.journal.poison().cloned())
                .map(|cause| core.env.loss.set(cause));
            tracing::warn!(session = %core.id, %error, "the session did not close cleanly; it recovers when opened");
        }
        core.desk
            .close(self.closing.unwrap_or(CloseReason::Shutdown));
        tracing::debug!(session = %core.id, "session unloaded");
    }
}
