//! What the caller, the agent, the work, the event loop and the recorder share of one turn.

use std::any::Any;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;

use super::approver::Approver;
use super::group::ProcessGroup;
use super::table::Input;
use crate::error::{Error, Result};
use crate::id::{Offset, TurnId};
use crate::session::post::Post;
use crate::session::prompt::Answer;
use crate::threads::Latch;

/// How many messages may be on their way in each direction.
pub(crate) const MESSAGES: usize = 64;

/// A value sent between an agent and a turn's work. Get yours back with `downcast`.
pub type Message = Box<dyn Any + Send>;

pub(crate) type Hook = Box<dyn FnOnce() + Send>;

/// What the event loop hears of a turn.
pub(crate) enum TurnEvent {
    Input(Input),
    /// The turn's work, with its result, or its cancel hooks have run to their end.
    ThreadEnded {
        turn: TurnId,
        result: Option<Result<Answer>>,
    },
    /// Taking one from `unread` lets the work send another.
    Message {
        turn: TurnId,
        message: Message,
        unread: Receiver<()>,
    },
    /// The agent's key was dropped by a panic, which may be the agent's death.
    DroppedInPanic(TurnId),
}

pub(crate) struct TurnState {
    pub(crate) id: TurnId,
    pub(crate) approver: Approver,
    pub(in crate::session) events: Post<TurnEvent>,
    /// Never held while anything is waited for, so a cancel always gets it.
    pub(crate) control: Mutex<Control>,
    /// Held by whoever appends for the turn, so that nothing slips in behind its last record.
    pub(crate) writing: Mutex<Writing>,
    /// Set under `control`, together with `fenced`.
    is_fenced: AtomicBool,
    pub(crate) fenced: Latch,
    pub(crate) ending: OnceLock<Ending>,
    /// Set after `ending`.
    pub(crate) answered: Latch,
    /// Made on first use, since most turns exchange no messages.
    channels: OnceLock<Channels>,
}

#[derive(Default)]
pub(crate) struct Control {
    /// The table has decided the answer.
    pub(crate) is_decided: bool,
    pub(crate) hooks: Vec<Hook>,
    pub(crate) group: Option<Arc<ProcessGroup>>,
}

#[derive(Default)]
pub(crate) struct Writing {
    /// The turn's last record is being written, or has been.
    pub(crate) is_sealed: bool,
    /// The permission requests that have no outcome yet.
    pub(crate) questions: Vec<Offset>,
    /// An update that storage refused. It fails the turn, whatever the work makes of it.
    pub(crate) storage_failure: Option<Error>,
}

pub(crate) struct Ending {
    pub(crate) result: Result<Answer>,
    pub(crate) abandoned: bool,
}

pub(crate) struct Channels {
    pub(crate) to_work: (Sender<Message>, Receiver<Message>),
    /// Holds one unit for each message that the agent has not taken yet.
    pub(crate) to_agent: (Sender<()>, Receiver<()>),
}

impl TurnState {
    pub(in crate::session) fn new(id: TurnId, approver: Approver, events: Post<TurnEvent>) -> Self {
        Self {
            id,
            approver,
            events,
            control: Mutex::default(),
            writing: Mutex::default(),
            is_fenced: AtomicBool::new(false),
            fenced: Latch::default(),
            ending: OnceLock::new(),
            answered: Latch::default(),
            channels: OnceLock::new(),
        }
    }

    pub(crate) fn channels(&self) -> &Channels {
        self.channels.get_or_init(|| Channels {
            to_work: crossbeam_channel::bounded(MESSAGES),
            to_agent: crossbeam_channel::bounded(MESSAGES),
        })
    }

    pub(crate) fn tell(&self, input: Input) {
        self.events.send(TurnEvent::Input(input));
    }

    #[inline]
    pub(crate) fn is_fenced(&self) -> bool {
        self.is_fenced.load(SeqCst)
    }

    /// Fences the turn on the calling thread, and returns false if it was over already.
    pub(crate) fn abort(&self, cause: Error) -> bool {
        let control = self.control.lock();
        // The table hears first, so that nothing which the fence sets off can reach it earlier.
        if !self.is_fenced() {
            self.tell(Input::Abort {
                turn: self.id,
                cause,
            });
            self.fence(&control);
        }
        !control.is_decided
    }

    pub(crate) fn fence(&self, control: &Control) {
        self.is_fenced.store(true, SeqCst);
        self.fenced.set();
        if let Some(group) = &control.group {
            group.kill();
        }
    }
}
