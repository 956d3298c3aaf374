//! What the caller, the agent, the work and the control thread share of one turn.

use std::sync::{Arc, OnceLock};
use std::thread::ThreadId;

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;

use super::agent::Message;
use super::approval::Approver;
use super::control::Command;
use super::group::ProcessGroup;
use super::prompt::Answer;
use super::table::Input;
use crate::error::{Error, Result};
use crate::id::{Offset, TurnId};
use crate::threads::Latch;

/// How many messages may be on their way in each direction.
pub(super) const MESSAGES: usize = 64;

pub(super) type Hook = Box<dyn FnOnce() + Send>;

pub(crate) struct Gate {
    pub(super) id: TurnId,
    pub(super) approver: Approver,
    pub(super) control: Sender<Command>,
    pub(super) state: Mutex<State>,
    pub(super) fenced: Latch,
    pub(super) answered: Latch,
    pub(super) ending: OnceLock<Ending>,
    /// The threads of its work and of its cancel hooks.
    threads: Mutex<Vec<ThreadId>>,
    /// Made on first use, since most turns exchange no messages.
    channels: OnceLock<Channels>,
}

/// Whoever journals for the turn holds this meanwhile, so nothing can slip in behind its last
/// record.
#[derive(Default)]
pub(super) struct State {
    pub(super) is_fenced: bool,
    pub(super) is_sealed: bool,
    pub(super) was_abandoned: bool,
    pub(super) hooks: Vec<Hook>,
    pub(super) group: Option<Arc<ProcessGroup>>,
    /// The permission requests that have no outcome yet.
    pub(super) questions: Vec<Offset>,
    /// An update that storage refused. It fails the turn, whatever the work makes of it.
    pub(super) storage_failure: Option<Error>,
}

pub(super) struct Ending {
    pub(super) result: Result<Answer>,
    pub(super) abandoned: bool,
}

pub(super) struct Channels {
    pub(super) to_work: (Sender<Message>, Receiver<Message>),
    /// Holds one unit for each message that the agent has not taken yet.
    pub(super) to_agent: (Sender<()>, Receiver<()>),
}

impl Gate {
    pub(super) fn new(id: TurnId, approver: Approver, control: Sender<Command>) -> Self {
        let (state, fenced, answered, ending, threads, channels) = Default::default();
        Self {
            id,
            approver,
            control,
            state,
            fenced,
            answered,
            ending,
            threads,
            channels,
        }
    }

    /// Notes that the turn's answer waits for the calling thread.
    pub(super) fn enlist(&self) {
        self.threads.lock().push(std::thread::current().id());
    }

    pub(super) fn waits_for(&self, thread: ThreadId) -> bool {
        self.threads.lock().contains(&thread)
    }

    pub(super) fn channels(&self) -> &Channels {
        let bounded = || Channels {
            to_work: crossbeam_channel::bounded(MESSAGES),
            to_agent: crossbeam_channel::bounded(MESSAGES),
        };
        self.channels.get_or_init(bounded)
    }

    pub(super) fn tell(&self, input: Input) {
        self.send(Command::Turn(input));
    }

    pub(super) fn send(&self, command: Command) {
        // The control thread ends only once every turn has been answered.
        drop(self.control.send(command));
    }

    /// Fences the turn on the calling thread, and returns false if it was over already.
    pub(crate) fn abort(&self, cause: Error) -> bool {
        let mut state = self.state.lock();
        // The table hears first, so that nothing which the fence sets off can reach it earlier.
        if !state.is_fenced {
            self.tell(Input::Abort {
                turn: self.id,
                cause,
            });
            self.fence(&mut state);
        }
        !state.is_sealed
    }

    pub(super) fn fence(&self, state: &mut State) {
        state.is_fenced = true;
        self.fenced.set();
        state.group.as_ref().inspect(|group| group.kill());
    }
}
