//! The agent's thread. Whatever the agent does there, it cannot hold up the event loop.
//!
//! The thread is started by mail. If the agent can be [suspended](Agent::suspend), it ends when the
//! mail does.

use std::sync::{Arc, LazyLock, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;

use super::call::Call;
use super::context::Context;
use super::life::AgentEvent;
use super::traits::{Agent, AgentFactory};
use crate::error::{Error, Result};
use crate::id::TurnId;
use crate::session::meters::ThreadSlot;
use crate::session::post::Post;
use crate::session::prompt::{Outcome, Prompt};
use crate::session::role::{Role, SessionKey};
use crate::session::turn::key::{Start, Turn, fail_dropped};
use crate::session::turn::state::{Message, TurnState};
use crate::session::turn::steering::Steering;
use crate::session::usage::Lease;
use crate::threads::{self, Permit, Quota, contain};

/// How long the thread waits for more mail before it asks the agent to let it go.
const LINGER: Duration = Duration::from_millis(10);
/// Only so many do, or a host that prompts many sessions in a row would have a thread for each.
static LINGERING: LazyLock<Quota> = LazyLock::new(|| Quota::new("lingering agents", 8));

/// A prompt's or a call's place among those that wait for the agent: by count, and by bytes.
pub(crate) type Waiting = [Permit; 2];

/// Something of the host's that is no longer needed. Even dropping it runs the host's code.
pub(crate) type Leftover = Box<dyn Send>;

/// The channel has no bound of its own: `Waiting` and a work's unread messages bound the mail.
pub(in crate::session) enum Mail {
    Prompt {
        prompt: Prompt,
        turn: Arc<TurnState>,
        waiting: Waiting,
    },
    Steer(Steering),
    Message {
        turn: TurnId,
        message: Message,
        unread: Receiver<()>,
    },
    Ended {
        turn: TurnId,
        outcome: Outcome,
        waiting: Option<Waiting>,
    },
    Call {
        call: Call,
        waiting: Waiting,
        lease: Lease,
    },
    /// Answered once the agent has started, or has failed to.
    Started(Sender<Result<()>>),
    /// An agent that lives to read this was not killed by the panic that dropped its key.
    DroppedInPanic(Arc<TurnState>),
    Discard(Vec<Leftover>),
    /// The last mail.
    Stop,
}

impl Mail {
    pub(crate) fn refuse(self, cause: &Error) {
        match self {
            Self::Call { call, .. } => call.settle(Err(cause.clone())),
            Self::Started(started) => drop(started.send(Err(cause.clone()))),
            // The table ends the turns.
            _ => {}
        }
    }
}

pub(crate) fn discard(leftovers: Vec<Leftover>) {
    for leftover in leftovers {
        contain(|| drop(leftover));
    }
}

/// One agent's life, as the event loop holds it.
pub(in crate::session) struct AgentThread {
    mailbox: Sender<Mail>,
    shared: Arc<Shared>,
    /// Of the latest thread.
    slot: Weak<ThreadSlot>,
    handle: Option<JoinHandle<()>>,
}

struct Shared {
    key: SessionKey,
    factory: Arc<dyn AgentFactory>,
    context: Context,
    starts: Post<Start>,
    mail: Receiver<Mail>,
    rest: Mutex<Rest>,
}

#[derive(Default)]
struct Rest {
    has_thread: bool,
    suspended: Option<Box<dyn Agent + Send>>,
}

enum Exit {
    Stopped,
    Suspended,
}

impl AgentThread {
    pub(crate) fn new(
        key: SessionKey,
        factory: Arc<dyn AgentFactory>,
        context: Context,
        starts: Post<Start>,
    ) -> Self {
        let (mailbox, mail) = crossbeam_channel::unbounded();
        let shared = Shared {
            key,
            factory,
            context,
            starts,
            mail,
            rest: Mutex::default(),
        };
        Self {
            mailbox,
            shared: Arc::new(shared),
            slot: Weak::new(),
            handle: None,
        }
    }

    pub(crate) fn context(&self) -> &Context {
        &self.shared.context
    }

    /// If it has no thread and none can be started, the agent is as good as dead: see `bury`.
    pub(crate) fn post(
        &mut self,
        mail: Mail,
        take_slot: impl FnOnce(bool) -> Result<Arc<ThreadSlot>>,
    ) -> Result<()> {
        drop(self.mailbox.send(mail));
        let mut rest = self.shared.rest.lock();
        if rest.has_thread {
            return Ok(());
        }
        let slot = take_slot(rest.suspended.is_some())?;
        self.slot = Arc::downgrade(&slot);
        let shared = Arc::clone(&self.shared);
        let life = Arc::clone(self.context().life());
        let report = move |exit: Option<Exit>| {
            drop(slot);
            if !matches!(exit, Some(Exit::Suspended)) {
                life.report(AgentEvent::Exited);
            }
        };
        self.handle = Some(threads::spawn_reporting(
            thread::Builder::new(),
            "agent",
            move || shared.run(),
            report,
        )?);
        rest.has_thread = true;
        Ok(())
    }

    /// Refuses the mail of an agent that got no thread, and returns what is left of it.
    pub(crate) fn bury(self, cause: &Error) -> Leftover {
        let mut rest: Vec<Mail> = Vec::new();
        for mail in self.shared.mail.try_iter() {
            match mail {
                Mail::Call { .. } | Mail::Started(_) => mail.refuse(cause),
                other => rest.push(other),
            }
        }
        Box::new((rest, self.shared))
    }

    /// It has reported `Exited`, so this does not wait.
    pub(crate) fn join(mut self) {
        if let Some(handle) = self.handle.take() {
            threads::join(handle);
        }
    }

    /// Gives up on a thread that is stuck, and returns the mail that it has not taken. It stays
    /// counted until it ends.
    pub(crate) fn abandon(self) -> Vec<Mail> {
        let unread = self.shared.mail.try_iter().collect();
        let life = self.context().life();
        life.stopping.set();
        life.gone.set();
        if let Some(slot) = self.slot.upgrade() {
            slot.abandon();
            tracing::warn!("an agent did not return in time, and its thread was abandoned");
        }
        unread
    }
}

impl Shared {
    fn run(&self) -> Exit {
        self.key.assume(Role::Agent);
        let cause = match self.wake_agent() {
            Ok(mut agent) => {
                let exit = contain(|| self.serve(&mut agent));
                if exit.is_none() {
                    // Before the agent is dropped, or the turns that it holds would end as merely
                    // dropped.
                    self.context.report(panicked());
                }
                contain(|| drop(agent));
                match exit {
                    Some(exit) => return exit,
                    None => panicked(),
                }
            }
            Err(cause) => {
                self.context.report(cause.clone());
                cause
            }
        };
        for mail in self
            .mail
            .iter()
            .take_while(|mail| !matches!(mail, Mail::Stop))
        {
            contain(|| mail.refuse(&cause));
        }
        Exit::Stopped
    }

    fn wake_agent(&self) -> Result<Box<dyn Agent>> {
        if let Some(suspended) = self.rest.lock().suspended.take() {
            return Ok(suspended);
        }
        let start = || match self.factory.start(self.context.clone()) {
            Ok(agent) => Ok((agent.concurrency(), agent)),
            Err(error) => Err(match Error::from_agent(&*error, Error::AgentDown) {
                kept @ (Error::AgentDown(_) | Error::Rpc(_)) => kept,
                other => Error::AgentDown(other.to_string()),
            }),
        };
        let (concurrency, agent) = contain(start).ok_or_else(panicked)??;
        self.context
            .life()
            .report(AgentEvent::Ready { concurrency });
        Ok(agent)
    }

    fn serve(&self, agent: &mut Box<dyn Agent>) -> Exit {
        loop {
            let mail = match LINGERING.take() {
                Ok(_place) => self.mail.recv_timeout(LINGER).ok(),
                Err(_) => self.mail.try_recv().ok(),
            };
            let mail = match mail {
                Some(mail) => mail,
                None => {
                    if self.suspend(agent) {
                        return Exit::Suspended;
                    }
                    self.mail.recv().unwrap_or(Mail::Stop)
                }
            };
            match mail {
                Mail::Stop => return Exit::Stopped,
                Mail::Discard(leftovers) => discard(leftovers),
                mail if self.context.is_gone() => {
                    mail.refuse(&Error::AgentDown("it has died".into()))
                }
                mail => {
                    let prompt = if let Mail::Prompt { turn, .. } = &mail {
                        Some(turn.id)
                    } else {
                        None
                    };
                    self.context.life().begin_call(prompt);
                    self.deliver(&mut **agent, mail);
                    self.context.life().end_call();
                }
            }
        }
    }

    /// Returns whether the thread may end.
    fn suspend(&self, agent: &mut Box<dyn Agent>) -> bool {
        let Some(successor) = agent.suspend() else {
            return false;
        };
        // The old one is gone before its successor can be called.
        *agent = Box::new(Vacant);
        let mut rest = self.rest.lock();
        if self.mail.is_empty() {
            *rest = Rest {
                has_thread: false,
                suspended: Some(successor),
            };
            return true;
        }
        *agent = successor;
        false
    }

    fn deliver(&self, agent: &mut dyn Agent, mail: Mail) {
        match mail {
            Mail::Prompt {
                prompt,
                turn,
                waiting,
            } => {
                drop(waiting);
                // One that was cancelled in the mail is not shown; the notice of its end follows.
                if turn.deliver_unless_fenced() {
                    let _span = turn.span().entered();
                    let interrupted = turn.tracking.interrupted.clone();
                    let turn = Turn::new(turn, self.starts.clone());
                    match interrupted {
                        Some(interrupted) => agent.resume(prompt, interrupted, turn),
                        None => agent.prompt(prompt, turn),
                    }
                }
            }
            Mail::Message {
                turn,
                message,
                unread,
            } => {
                let _freed = unread.try_recv();
                agent.message(turn, message);
            }
            Mail::Ended {
                turn,
                outcome,
                waiting,
            } => {
                drop(waiting);
                agent.turn_ended(turn, outcome);
            }
            Mail::Call {
                call,
                waiting,
                lease,
            } => {
                drop(waiting);
                agent.call(call);
                drop(lease);
            }
            Mail::Steer(steering) => agent.steer(steering),
            Mail::Started(started) => drop(started.send(Ok(()))),
            Mail::DroppedInPanic(turn) => fail_dropped(&turn),
            Mail::Discard(_) | Mail::Stop => {}
        }
    }
}

/// Stands in for an agent that has been handed on. It is given no mail.
struct Vacant;

impl Agent for Vacant {
    fn prompt(&mut self, _prompt: Prompt, _turn: Turn) {}
}

fn panicked() -> Error {
    Error::AgentDown("it panicked".into())
}
