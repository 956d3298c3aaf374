//! Starts the session's agent, posts its mail, and replaces it when it is stuck.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use super::command::Command;
use super::state::EventLoop;
use crate::error::{Error, Result};
use crate::session::agent::context::Context;
use crate::session::agent::life::{AgentCall, AgentEvent, Life};
use crate::session::agent::thread::{AgentThread, Mail, discard};
use crate::session::recorder::Recorded;
use crate::session::turn::table::{Input, LEAST_AGENT_GRACE};
use crate::threads;

impl EventLoop {
    pub(super) fn on_agent_event(&mut self, life: &Life, event: AgentEvent) {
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

    /// Has the leftovers dropped on the agent's thread, or on one of their own.
    pub(super) fn dispose(&mut self) {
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

    pub(super) fn ensure_agent(&mut self) -> Result<()> {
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

    pub(super) fn tell_agent(&mut self, mail: Mail) {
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

    pub(super) fn agent_call(&self) -> Option<AgentCall> {
        self.agent.as_ref()?.context().life().current_call()
    }

    pub(super) fn agent_deadline_from_now(&self) -> Option<Instant> {
        self.env
            .clock
            .now()
            .checked_add(self.table.grace.max(LEAST_AGENT_GRACE))
    }

    /// Abandons an agent that is stuck. The turns that it holds end, and the prompts and calls that
    /// it never took go to a new one.
    pub(super) fn replace_agent(&mut self) {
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

    pub(super) fn is_current(&self, life: &Arc<Life>) -> bool {
        self.agent
            .as_ref()
            .is_some_and(|agent| Arc::ptr_eq(agent.context().life(), life))
    }

    /// Lets the agent read its mail and go. One that is stuck is left behind.
    pub(super) fn stop_agent(&mut self, now: Instant) {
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
}
