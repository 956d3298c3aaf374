//! The session's task on the control threads. It feeds the table of turns and carries out its
//! effects. It never waits for the disk, and never runs the host's code.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use crossbeam_channel::Receiver;

use super::agent::context::{Context, SessionParts};
use super::agent::life::{AgentCall, AgentEvent, Life};
use super::agent::thread::{AgentThread, Leftover, Mail, Waiting, discard};
use super::assignment::Assignment;
use super::environment::Environment;
use super::post::Inbox;
use super::prompt::{Answer, CancelReason, Outcome, Prompt};
use super::recorder::{Finish, Job, Recorded};
use super::records::boundary::{Ending, Origin};
use super::records::log::PromptRecords;
use super::subscribe::subscriber::CloseReason;
use super::turn::key::Start;
use super::turn::state::{OnAnswer, TurnEvent, TurnState};
use super::turn::table::{Effect, Input, LEAST_AGENT_GRACE, Table};
use super::turn::threads::TurnThreads;
use super::turn::work::Work;
use super::usage::Lease;
use crate::error::{Death, Error, Result};
use crate::id::TurnId;
use crate::threads::{self, Permit, contain};

/// How many commands are handled before the other sessions get their turn.
const BATCH: usize = 256;

pub(super) enum Command {
    Prompt(Box<Submission>),
    Turn(TurnEvent),
    Start(Start),
    Mail(Mail),
    Agent((Arc<Life>, AgentEvent)),
    Recorded(Recorded),
    Close(CloseReason),
}

pub(super) struct Submission {
    pub(super) turn: Arc<TurnState>,
    pub(super) prompt: Prompt,
    pub(super) records: PromptRecords,
    pub(super) deadline: Option<Instant>,
    pub(super) waiting: Waiting,
    /// Its place among its owner's turns.
    pub(super) share: Option<Permit>,
    pub(super) lease: Lease,
    /// It ends with this at once, and the agent never sees it.
    pub(super) refusal: Option<Error>,
    pub(super) on_answer: Option<OnAnswer>,
}

/// A turn that is in the table.
struct Open {
    turn: Arc<TurnState>,
    /// Until the recorder is sent them.
    records: Option<PromptRecords>,
    /// Until the agent is sent it.
    prompt: Option<(Prompt, Waiting)>,
    threads: TurnThreads,
    /// Its threads hold it too, so one that is abandoned stays counted.
    share: Option<Arc<Permit>>,
    lease: Lease,
    on_answer: Option<OnAnswer>,
    /// The host is leaving it to the next one.
    is_suspended: bool,
    /// There was no thread for its work.
    is_turned_away: bool,
}

/// A turn whose answer the recorder has yet to give.
struct Finishing {
    tells_agent: bool,
    /// A prompt that never reached the agent keeps its place until the agent hears of its end.
    waiting: Option<Waiting>,
}

pub(super) struct EventLoop {
    env: Arc<Environment>,
    parts: SessionParts,
    assignment: Assignment,
    inbox: Arc<Inbox<Command>>,
    commands: Receiver<Command>,
    recorder: Arc<Inbox<Job>>,
    table: Table,
    open: HashMap<TurnId, Open>,
    finishing: HashMap<TurnId, Finishing>,
    agent: Option<AgentThread>,
    /// The call that the agent was in at a cancel, and when it counts as stuck there.
    watched: Option<(AgentCall, Instant)>,
    leftovers: Vec<Leftover>,
    closing: Option<CloseReason>,
    /// Once the agent has been told to stop for good: until when it is waited for.
    agent_deadline: Option<Option<Instant>>,
}

impl EventLoop {
    pub(super) fn start(
        env: &Arc<Environment>,
        parts: SessionParts,
        assignment: Assignment,
        (inbox, commands): (Arc<Inbox<Command>>, Receiver<Command>),
        recorder: &Arc<Inbox<Job>>,
    ) {
        let (key, journal) = (parts.open_turns.key, Arc::clone(&parts.log.journal));
        let mut event_loop = Some(Self {
            env: Arc::clone(env),
            parts,
            assignment,
            inbox: Arc::clone(&inbox),
            commands,
            recorder: Arc::clone(recorder),
            table: Table::new(env.source.cancel_grace),
            open: HashMap::new(),
            finishing: HashMap::new(),
            agent: None,
            watched: None,
            leftovers: Vec::new(),
            closing: None,
            agent_deadline: None,
        });
        let task = env
            .pools
            .control_task(move || key.as_task(|| Self::run(&mut event_loop)));
        journal.on_poison(task.clone());
        inbox.read_by(task);
    }

    fn run(this: &mut Option<Self>) -> Option<Instant> {
        let event_loop = this.as_mut()?;
        let due = contain(|| event_loop.step()).unwrap_or_else(|| {
            event_loop.give_up();
            Some(Instant::now())
        });
        if event_loop.is_drained() && event_loop.agent.is_none() {
            this.take()?.unload();
            return None;
        }
        due
    }

    /// Returns when to come again.
    fn step(&mut self) -> Option<Instant> {
        if self.closing.is_none() && self.parts.log.journal.poison().is_some() {
            self.close(CloseReason::Failed);
        }
        for _ in 0..BATCH {
            let Ok(command) = self.commands.try_recv() else {
                break;
            };
            self.handle(command);
        }
        let now = self.env.clock.now();
        if let Some((call, _)) = self.watched.take_if(|(_, due)| *due <= now)
            && self.agent_call() == Some(call)
        {
            self.replace_agent();
        }
        self.table.tick(now);
        self.carry_out();
        self.dispose();
        if self.is_drained() {
            self.stop_agent(now);
        }
        let expiry = self
            .parts
            .subscribers
            .revoke_expired()
            .map(|left| now + left);
        let more = (!self.commands.is_empty()).then_some(now);
        let watch = self.watched.map(|(_, due)| due);
        let timers = [
            more,
            expiry,
            watch,
            self.table.next_timer(),
            self.agent_deadline.flatten(),
        ];
        timers
            .into_iter()
            .flatten()
            .min()
            .map(|due| self.env.clock.to_real(due))
    }

    fn handle(&mut self, command: Command) {
        match command {
            Command::Prompt(submission) => self.accept(*submission),
            Command::Turn(event) => self.on_turn_event(event),
            Command::Start(Start { turn, job }) => match self.open.get_mut(&turn) {
                Some(open) => {
                    open.threads.job = Some(job);
                    self.feed(Input::StartWork { turn });
                }
                None => self.leftovers.push(Box::new(job)),
            },
            Command::Mail(mail) => match self.ensure_agent() {
                Ok(()) => self.tell_agent(mail),
                Err(cause) => mail.refuse(&cause),
            },
            Command::Agent((life, event)) if self.is_current(&life) => {
                self.on_agent_event(&life, event)
            }
            Command::Agent(_) => {}
            Command::Recorded(Recorded::Begun(turn, begun)) => {
                if let Err(cause) = begun.and_then(|()| self.deliver(turn)) {
                    self.feed(Input::Abort { turn, cause });
                }
            }
            Command::Recorded(Recorded::Answered(turn, outcome)) => self.on_answered(turn, outcome),
            Command::Recorded(Recorded::CannotFollow(error)) => {
                self.close(CloseReason::of_lost_session(&error))
            }
            Command::Close(reason) => self.close(reason),
        }
    }

    fn accept(&mut self, submission: Submission) {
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
        self.table
            .handle(Input::Prompt { turn: id, deadline }, self.env.clock.now());
        if let Some(cause) = refusal {
            self.feed(Input::Abort { turn: id, cause });
        }
        if self.closing.is_some() {
            self.abort_all();
        }
        self.carry_out();
    }

    fn on_turn_event(&mut self, event: TurnEvent) {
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
            TurnEvent::DroppedInPanic(turn) => {
                if let Some(open) = self.open.get(&turn) {
                    self.tell_agent(Mail::DroppedInPanic(Arc::clone(&open.turn)));
                }
            }
        }
    }

    fn on_agent_event(&mut self, life: &Life, event: AgentEvent) {
        match event {
            AgentEvent::EnteredPrompt(turn) => self.feed(Input::InPrompt {
                turn,
                is_inside: true,
            }),
            AgentEvent::LeftPrompt(turn) => self.feed(Input::InPrompt {
                turn,
                is_inside: false,
            }),
            AgentEvent::Ready { concurrency } => {
                let limits = &self.env.limits;
                let most = limits.turn_threads.saturating_add(limits.waiting_prompts);
                let concurrency = concurrency.min(most).max(1);
                self.parts.open_turns.concurrency.store(concurrency, SeqCst);
                self.feed(Input::AgentReady { concurrency });
            }
            AgentEvent::Died(cause) => {
                self.watched = None;
                self.parts.open_turns.concurrency.store(1, SeqCst);
                life.gone.set();
                life.stopping.set();
                self.tell_agent(Mail::Stop);
                // An agent that is being waited for is dropped when its thread has ended.
                if self.agent_deadline.is_none() {
                    self.agent = None;
                }
                self.feed(Input::AgentDied { cause });
                tracing::warn!(session = %self.parts.log.session, "the agent is down");
            }
            AgentEvent::Exited => {
                life.gone.set();
                if let Some(agent) = self.agent.take() {
                    agent.join();
                }
            }
        }
    }

    fn feed(&mut self, input: Input) {
        self.table.handle(input, self.env.clock.now());
        self.carry_out();
    }

    fn carry_out(&mut self) {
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

    /// A prompt that is left to the next host goes on waiting.
    fn begin(&mut self, id: TurnId) {
        if let Some(open) = self.open.get_mut(&id).filter(|open| !open.is_suspended)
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
    fn deliver(&mut self, id: TurnId) -> Result<()> {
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

    fn finish(&mut self, id: TurnId, result: Result<Answer>, abandoned: bool, tells_agent: bool) {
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
                tells_agent,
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

    fn on_answered(&mut self, turn: Arc<TurnState>, outcome: Outcome) {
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

    /// Has the leftovers dropped on the agent's thread, or on one of their own.
    fn dispose(&mut self) {
        if self.leftovers.is_empty() {
            return;
        }
        let leftovers = std::mem::take(&mut self.leftovers);
        if self.agent.is_some() && self.agent_deadline.is_none() {
            return self.tell_agent(Mail::Discard(leftovers));
        }
        match self.env.turn_threads.take() {
            Ok(permit) => drop(threads::spawn("discard", move || {
                discard(leftovers);
                drop(permit);
            })),
            Err(_) => discard(leftovers),
        }
    }

    fn ensure_agent(&mut self) -> Result<()> {
        if self.closing.is_some() {
            return Err(Error::Closed);
        }
        let source = self
            .assignment
            .source()
            .unwrap_or_else(|| Arc::clone(&self.env.source));
        self.table.grace = source.cancel_grace;
        if self.agent.is_none() {
            let no_agent = || Error::AgentDown("this host has no agent".into());
            let factory = source.factory.clone().ok_or_else(no_agent)?;
            let context = Context::new(
                self.parts.clone(),
                Life::new(self.inbox.post(Command::Agent)),
            );
            let starts = self.inbox.post(Command::Start);
            self.agent = Some(AgentThread::new(
                self.parts.open_turns.key,
                factory,
                context,
                starts,
            ));
        }
        Ok(())
    }

    fn tell_agent(&mut self, mail: Mail) {
        let Some(agent) = &mut self.agent else {
            return self.leftovers.push(Box::new(mail));
        };
        let slot =
            |is_suspended| (self.env).agent_slot(is_suspended, self.parts.account.as_deref());
        if let Err(cause) = agent.post(mail, slot)
            && let Some(agent) = self.agent.take()
        {
            agent.context().life().gone.set();
            self.leftovers.push(agent.bury(&cause));
            self.feed(Input::AgentDied { cause });
        }
    }

    fn agent_call(&self) -> Option<AgentCall> {
        self.agent.as_ref()?.context().life().current_call()
    }

    fn agent_deadline_from_now(&self) -> Option<Instant> {
        self.env
            .clock
            .now()
            .checked_add(self.table.grace.max(LEAST_AGENT_GRACE))
    }

    /// Abandons an agent that is stuck. The turns that it holds end, and the prompts and calls that
    /// it never took go to a new one.
    fn replace_agent(&mut self) {
        let Some(agent) = self.agent.take() else {
            return;
        };
        self.watched = None;
        let mut calls = Vec::new();
        for mail in agent.abandon() {
            match mail {
                Mail::Prompt {
                    prompt,
                    turn,
                    waiting,
                } if self.open.contains_key(&turn.id) => {
                    self.open
                        .entry(turn.id)
                        .and_modify(|open| open.prompt = Some((prompt, waiting)));
                    calls.push(Command::Recorded(Recorded::Begun(turn.id, Ok(()))));
                }
                Mail::Call { .. } | Mail::Started(_) => calls.push(Command::Mail(mail)),
                other => self.leftovers.push(Box::new(other)),
            }
        }
        for open in self.open.values().filter(|open| open.prompt.is_none()) {
            open.turn.abort(Error::AgentDown(
                "it was stuck, and has been abandoned".into(),
            ));
        }
        for finishing in self.finishing.values_mut() {
            finishing.tells_agent = false;
        }
        for command in calls {
            self.handle(command);
        }
    }

    fn is_current(&self, life: &Arc<Life>) -> bool {
        self.agent
            .as_ref()
            .is_some_and(|agent| Arc::ptr_eq(agent.context().life(), life))
    }

    fn close(&mut self, reason: CloseReason) {
        self.closing.get_or_insert(reason);
        self.parts.usage.retire();
        self.parts.open_turns.close();
        self.abort_all();
    }

    fn abort_all(&mut self) {
        let suspends = self.env.is_suspending.load(SeqCst);
        for open in self.open.values_mut() {
            let is_stopping = open.turn.is_fenced() || open.turn.cancel_reason.get().is_some();
            open.is_suspended |=
                suspends && open.turn.tracking.first_turn.is_some() && !is_stopping;
            open.turn.note_cancel(CancelReason::Shutdown);
        }
        let cause = self
            .parts
            .log
            .journal
            .poison()
            .cloned()
            .unwrap_or(Error::Cancelled);
        self.feed(Input::AbortAll { cause });
    }

    /// After a panic the table cannot be trusted, so every turn is failed without it.
    fn give_up(&mut self) {
        self.table = Table::new(self.table.grace);
        let open: Vec<TurnId> = self.open.keys().copied().collect();
        for turn in open {
            self.begin(turn);
            let result = Err(Error::TurnFailed("the session's task panicked".into()));
            self.finish(turn, result, false, true);
        }
        self.close(CloseReason::Failed);
    }

    /// Whether it is closing, and every turn has been answered.
    fn is_drained(&self) -> bool {
        self.closing.is_some() && self.finishing.is_empty() && self.parts.open_turns.count() == 0
    }

    /// Lets the agent read its mail and go. One that is stuck is left behind.
    fn stop_agent(&mut self, now: Instant) {
        let Some(agent) = &self.agent else { return };
        let life = Arc::clone(agent.context().life());
        match self.agent_deadline {
            None => {
                self.agent_deadline = Some(self.agent_deadline_from_now());
                life.stopping.set();
                self.tell_agent(Mail::Stop);
            }
            Some(Some(deadline)) if deadline <= now => {
                if let Some(agent) = self.agent.take() {
                    self.leftovers.push(Box::new(agent.abandon()));
                }
            }
            Some(_) => {}
        }
    }

    fn unload(mut self) {
        for command in self.commands.try_iter() {
            match command {
                Command::Mail(mail) => mail.refuse(&Error::Closed),
                other => self.leftovers.push(Box::new(other)),
            }
        }
        self.dispose();
        let recorder = Arc::clone(&self.recorder);
        let reason = self.closing.unwrap_or(CloseReason::Shutdown);
        contain(|| drop(self));
        recorder.send(Job::Close(reason));
    }
}
