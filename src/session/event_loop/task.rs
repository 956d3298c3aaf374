//! The loop itself: its commands, its timers and its end.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use crossbeam_channel::Receiver;

use super::command::Command;
use super::state::EventLoop;
use crate::error::Error;
use crate::id::TurnId;
use crate::session::agent::context::SessionParts;
use crate::session::assignment::Assignment;
use crate::session::environment::Environment;
use crate::session::post::Inbox;
use crate::session::prompt::CancelReason;
use crate::session::recorder::{Job, Recorded};
use crate::session::subscribe::subscriber::CloseReason;
use crate::session::turn::key::Start;
use crate::session::turn::table::{Input, Table};
use crate::threads::contain;

/// How many commands are handled before the other sessions get their turn.
const BATCH: usize = 256;

impl EventLoop {
    pub(in crate::session) fn start(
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
            offers: BTreeMap::new(),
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
        self.offer_steering();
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

    pub(super) fn handle(&mut self, command: Command) {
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
            Command::Recorded(Recorded::Steers(turn)) => self.on_steering_stored(turn),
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

    fn close(&mut self, reason: CloseReason) {
        self.closing.get_or_insert(reason);
        self.parts.usage.retire();
        self.parts.open_turns.close();
        self.abort_all();
    }

    pub(super) fn abort_all(&mut self) {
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
