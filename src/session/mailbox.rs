//! The agent's thread. Whatever the agent does there, it cannot hold up the control thread.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};

use super::agent::{Agent, AgentFactory, Call, Context, Message};
use super::control::Command;
use super::core::Core;
use super::gate::Gate;
use super::prompt::{Outcome, Prompt};
use super::turn::{Turn, fail_dropped};
use crate::error::{Error, Result};
use crate::id::TurnId;
use crate::threads::{self, Latch, Permit};

/// The channel has no bound of its own: a prompt's or a call's permit, or a message's unit, bounds
/// each kind of mail.
pub(super) enum Mail {
    Prompt {
        prompt: Prompt,
        gate: Arc<Gate>,
        permit: Permit,
    },
    Message {
        turn: TurnId,
        message: Message,
        unit: Receiver<()>,
    },
    Ended {
        turn: TurnId,
        outcome: Outcome,
        permit: Option<Permit>,
    },
    Call {
        call: Call,
        permit: Permit,
    },
    /// Answered once the agent has started, or has failed to.
    Started(Sender<Result<()>>),
    /// A `Turn` was dropped by a panic.
    Dropped(Arc<Gate>),
    Discard(Vec<Leftover>),
    Stop,
}

pub(super) type Leftover = Box<dyn Send>;

pub(super) fn discard(leftovers: Vec<Leftover>) {
    leftovers
        .into_iter()
        .for_each(|leftover| drop(catch_unwind(AssertUnwindSafe(|| drop(leftover)))));
}

pub(super) struct AgentThread {
    pub(super) mailbox: Sender<Mail>,
    pub(super) gone: Arc<Latch>,
    exited: Receiver<()>,
    thread: JoinHandle<()>,
}

impl AgentThread {
    pub(super) fn start(core: &Arc<Core>) -> Result<Self> {
        let factory = core
            .env
            .factory
            .clone()
            .ok_or_else(|| Error::AgentDown("this host has no agent".into()))?;
        let (mailbox, mail) = crossbeam_channel::unbounded();
        let (exit, exited) = crossbeam_channel::bounded::<()>(0);
        let context = Context {
            core: Arc::clone(core),
            gone: Arc::default(),
        };
        let (gone, own_mailbox) = (Arc::clone(&context.gone), mailbox.clone());
        let thread = threads::spawn("agent", move || {
            let _exit = exit;
            let cause = live(&*factory, &context, &mail, &own_mailbox);
            // What is still in the mail is failed with the cause.
            if let Some(cause) = cause {
                context.report(cause.clone());
                mail.iter()
                    .take_while(|mail| !matches!(mail, Mail::Stop))
                    .for_each(|mail| refuse(mail, &cause));
            }
        })?;
        Ok(Self {
            mailbox,
            gone,
            exited,
            thread,
        })
    }

    pub(super) fn post(&self, mail: Mail) {
        // The thread reads until `Stop`, which is the last mail.
        drop(self.mailbox.send(mail));
    }

    pub(super) fn dismiss(&self) {
        self.post(Mail::Stop);
    }

    /// Lets the agent read its mail and go. One that is stuck is left behind.
    pub(super) fn stop(self, grace: Duration) {
        self.dismiss();
        let exited = self
            .exited
            .recv_timeout(grace)
            .is_err_and(|error| error.is_disconnected());
        self.gone.set();
        if exited {
            threads::join(self.thread);
        } else {
            tracing::warn!("an agent did not stop, and its thread was left behind");
        }
    }
}

/// Returns the cause of the agent's death, or `None` if it was told to stop.
fn live(
    factory: &dyn AgentFactory,
    context: &Context,
    mail: &Receiver<Mail>,
    mailbox: &Sender<Mail>,
) -> Option<Error> {
    let panicked = || Error::AgentDown("it panicked".into());
    context
        .core
        .agent_thread
        .lock()
        .replace(std::thread::current().id());
    let start = || {
        factory
            .start(context.clone())
            .map(|agent| (agent.concurrency(), agent))
    };
    let (concurrency, mut agent) = match catch_unwind(AssertUnwindSafe(start)) {
        Ok(Ok(started)) => started,
        Ok(Err(error)) => match Error::from_agent(error, Error::AgentDown) {
            kept @ (Error::AgentDown(_) | Error::Rpc(_)) => return Some(kept),
            other => return Some(Error::AgentDown(other.to_string())),
        },
        Err(_) => return Some(panicked()),
    };
    context.core.send(Command::AgentReady {
        agent: Arc::clone(&context.gone),
        concurrency,
    });
    let served = catch_unwind(AssertUnwindSafe(|| {
        serve(&mut *agent, context, mail, mailbox)
    }));
    if served.is_err() {
        // The death is reported before the agent is dropped, or the turns that it holds would end
        // as merely dropped.
        context.report(panicked());
    }
    drop(catch_unwind(AssertUnwindSafe(|| drop(agent))));
    served.err().map(|_| panicked())
}

fn serve(agent: &mut dyn Agent, context: &Context, mail: &Receiver<Mail>, mailbox: &Sender<Mail>) {
    for mail in mail {
        match mail {
            Mail::Stop => return,
            mail if context.gone.is_set() => refuse(mail, &Error::AgentDown("it has died".into())),
            Mail::Prompt {
                prompt,
                gate,
                permit,
            } => {
                drop(permit);
                // One that was cancelled in the mail is not shown; the notice of its end follows.
                if !gate.fenced.is_set() {
                    agent.prompt(prompt, Turn::new(gate, mailbox.clone()));
                }
            }
            Mail::Message {
                turn,
                message,
                unit,
            } => {
                let _freed = unit.try_recv();
                agent.message(turn, message);
            }
            Mail::Ended {
                turn,
                outcome,
                permit,
            } => {
                drop(permit);
                agent.turn_ended(turn, outcome);
            }
            Mail::Call { call, permit } => {
                drop(permit);
                agent.call(call);
            }
            Mail::Started(started) => drop(started.send(Ok(()))),
            Mail::Dropped(gate) => fail_dropped(&gate),
            Mail::Discard(leftovers) => discard(leftovers),
        }
    }
}

pub(super) fn refuse(mail: Mail, cause: &Error) {
    match mail {
        Mail::Call { call, .. } => call.settle(Err(cause.clone())),
        Mail::Started(started) => drop(started.send(Err(cause.clone()))),
        Mail::Discard(leftovers) => discard(leftovers),
        // The table ends the turns.
        _ => {}
    }
}
