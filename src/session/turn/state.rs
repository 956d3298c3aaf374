//! What the caller, the agent, the work, the event loop and the recorder share of one turn.

use std::any::Any;
use std::cell::OnceCell;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;
use tracing::Span;

use super::approver::Approver;
use super::group::ProcessGroup;
use super::hooks::Hooks;
use super::insertion::{Insertion, MOST_LISTENERS, too_many_listeners};
use super::table::Input;
use crate::error::{BoxError, Error, Result};
use crate::id::{Offset, TurnId};
use crate::session::interrupted::Interrupted;
use crate::session::post::Post;
use crate::session::prompt::{Answer, CancelReason, Outcome, StopReason};
use crate::session::records::boundary::Ending;
use crate::threads::{Latch, Readiness};

/// How many messages may be on their way in each direction.
pub(crate) const MESSAGES: usize = 64;

/// Is given the answer and the offset of the turn's last record. It must not block.
pub(crate) type OnAnswer = Box<dyn FnOnce(&Result<Answer>, Offset) + Send>;

/// A value sent between an agent and a turn's work. Get yours back with `downcast`.
pub type Message = Box<dyn Any + Send>;

thread_local!(static CURRENT: OnceCell<Weak<TurnState>> = const { OnceCell::new() });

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
    /// The agent has let go of a steering prompt.
    NotTaken(TurnId),
    /// The agent's key was dropped by a panic, which may be the agent's death.
    DroppedInPanic(TurnId),
}

pub(crate) struct TurnState {
    pub(crate) id: TurnId,
    pub(crate) accepted: Instant,
    pub(crate) approver: Approver,
    pub(in crate::session) events: Post<TurnEvent>,
    /// Never held while anything is waited for, so a cancel always gets it.
    pub(crate) control: Mutex<Control>,
    /// Held by whoever appends for the turn, so that nothing slips in behind its last record.
    pub(crate) writing: Mutex<Writing>,
    /// Set under `control`, together with `fenced`.
    is_fenced: AtomicBool,
    pub(crate) fenced: Latch,
    /// The first reason to cancel it. It is set before the fence.
    pub(crate) cancel_reason: OnceLock<CancelReason>,
    /// The first error of the agent's own, as it was given.
    pub(crate) cause: OnceLock<BoxError>,
    /// What a wrapped agent answered after a cancel. A client is told its usage.
    pub(crate) late_answer: OnceLock<Answer>,
    pub(crate) tracking: Tracking,
    /// The running turn that has taken this steering prompt. It is set under `control`.
    pub(crate) joined: OnceLock<Arc<TurnState>>,
    /// The callers' handles that have not been dropped. One that is detached stays counted.
    pub(super) handles: AtomicUsize,
    /// Of those who have sent the prompt again. `ending` is set before they are taken.
    listeners: Mutex<Vec<OnAnswer>>,
    pub(crate) ending: OnceLock<Ending>,
    /// Set after `ending`.
    pub(crate) answered: Latch,
    readiness: Readiness,
    /// Given up with the answer, since a handle may be kept long after that.
    pub(crate) span: Mutex<Span>,
    /// Made on first use, since most turns exchange no messages.
    channels: OnceLock<Channels>,
}

/// What the journal knows of a prompt before its turn begins.
#[derive(Default)]
pub(crate) struct Tracking {
    pub(crate) has_key: bool,
    /// If it is to be resumed, the id that it was first accepted under.
    pub(crate) first_turn: Option<TurnId>,
    /// It had to wait, in a host that does not resume turns.
    pub(crate) is_queued: bool,
    /// The journal on disk says that a tool call of a turn that is to be resumed has begun.
    pub(crate) has_stored_a_call: AtomicBool,
    /// If this turn goes on with an orphaned one.
    pub(crate) interrupted: Option<Interrupted>,
    /// Set when a prompt that is to be resumed is on disk, or has failed to get there.
    pub(crate) stored: Latch,
    /// Its caller is told of its insertion, so that has to be on disk.
    pub(crate) wants_receipt: bool,
    pub(crate) insertion: Arc<Insertion>,
    /// It is offered to a turn that was open when it came.
    pub(crate) steers: bool,
    /// Settled with the turn that will answer it.
    pub(crate) placement: Insertion,
}

impl Tracking {
    /// For a prompt that joins no other turn.
    pub(crate) fn settle(&self, prompted_in: Result<TurnId>) {
        self.placement.settle(prompted_in.clone());
        self.insertion.settle(prompted_in);
    }

    pub(crate) fn has_record(&self) -> bool {
        self.has_key || self.is_queued || self.first_turn.is_some()
    }
}

#[derive(Default)]
pub(crate) struct Control {
    /// The table has decided the answer.
    pub(crate) is_decided: bool,
    /// The agent has been shown the prompt.
    pub(crate) is_delivered: bool,
    /// It can no longer be withdrawn, nor join another turn.
    pub(crate) has_left_queue: bool,
    /// It has been passed to a wrapped agent, which has yet to say whether it takes it.
    pub(crate) is_in_transit: bool,
    pub(crate) hooks: Hooks,
    pub(crate) group: Option<Arc<ProcessGroup>>,
}

#[derive(Default)]
pub(crate) struct Writing {
    /// The turn's last record is being written, or has been.
    pub(crate) is_sealed: bool,
    /// The permission requests that have no outcome yet.
    pub(crate) questions: Vec<Offset>,
    /// The forms that are open, by their first records.
    pub(crate) forms: Vec<Offset>,
    /// An update that storage refused. It fails the turn, whatever the work makes of it.
    pub(crate) storage_failure: Option<Error>,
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
            accepted: Instant::now(),
            approver,
            cancel_reason: OnceLock::new(),
            cause: OnceLock::new(),
            readiness: Readiness::default(),
            span: Mutex::new(Span::none()),
            events,
            control: Mutex::default(),
            writing: Mutex::default(),
            is_fenced: AtomicBool::new(false),
            fenced: Latch::default(),
            late_answer: OnceLock::new(),
            tracking: Tracking::default(),
            joined: OnceLock::new(),
            handles: AtomicUsize::new(0),
            listeners: Mutex::default(),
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

    pub(crate) fn span(&self) -> Span {
        self.span.lock().clone()
    }

    pub(crate) fn tell(&self, input: Input) {
        self.events.send(TurnEvent::Input(input));
    }

    #[inline]
    pub(crate) fn is_fenced(&self) -> bool {
        self.is_fenced.load(SeqCst)
    }

    /// Whether the agent may be shown the prompt. The turn's end knows for sure if it was.
    pub(crate) fn deliver_unless_fenced(&self) -> bool {
        let mut control = self.control.lock();
        control.is_delivered = !self.is_fenced();
        control.is_delivered
    }

    /// Returns false if it has joined another turn.
    pub(crate) fn leave_queue(&self) -> bool {
        self.control.lock().has_left_queue = true;
        self.joined.get().is_none()
    }

    /// Cancels it if it still waits, and returns whether it did.
    pub(crate) fn withdraw(&self) -> bool {
        let control = self.control.lock();
        let waits = !(control.has_left_queue || control.is_in_transit || self.is_fenced());
        if waits {
            self.note_cancel(CancelReason::Requested);
            self.abort_under(&control, Error::Cancelled);
        }
        waits
    }

    /// Takes it out of the queue for `running`, unless it no longer waits.
    pub(super) fn join(&self, running: &Arc<Self>) -> bool {
        let mut control = self.control.lock();
        let waits = !(control.has_left_queue || self.is_fenced());
        if waits {
            self.joined.get_or_init(|| Arc::clone(running));
            control.is_decided = true;
            self.abort_under(&control, Error::Cancelled);
        }
        waits
    }

    /// Makes the calling thread one of this turn's.
    pub(crate) fn enter(turn: Weak<Self>) {
        CURRENT.with(|current| drop(current.set(turn)));
    }

    /// Runs a write that does not go through `Work`, unless the calling thread is that of a turn
    /// which has ended without it. The turn cannot end meanwhile.
    pub(crate) fn unless_abandoned<T>(write: impl FnOnce() -> Result<T>) -> Result<T> {
        let Ok(Some(turn)) = CURRENT.try_with(|current| current.get().map(Weak::upgrade)) else {
            return write();
        };
        let turn = turn.ok_or(Error::Cancelled)?;
        let writing = turn.writing.lock();
        if writing.is_sealed {
            Err(Error::Cancelled)
        } else {
            write()
        }
    }

    /// What the turn ends with when its agent gives this error. Only the session can say that the
    /// agent is down.
    pub(crate) fn failure(&self, error: BoxError) -> Error {
        let failure = match Error::from_agent(&*error, Error::TurnFailed) {
            kept @ (Error::TurnFailed(_)
            | Error::Rpc(_)
            | Error::Io { .. }
            | Error::Limit { .. }) => kept,
            other => Error::TurnFailed(other.shareable_text()),
        };
        if !self.is_fenced() {
            drop(self.cause.set(error));
        }
        failure
    }

    /// For a turn that ended before this was made.
    pub(crate) fn end_as(&self, ending: Ending) {
        if let Some(reason) = ending.reason {
            self.note_cancel(reason);
        }
        let mut control = self.control.lock();
        control.is_decided = true;
        self.fence(&control);
        self.ending.get_or_init(|| ending);
        self.announce_answer();
    }

    /// If the turn has its answer, the listener is called now, with the offset that `last` gives.
    pub(crate) fn add_listener(
        &self,
        listener: impl FnOnce() -> Option<OnAnswer>,
        last: impl FnOnce() -> Offset,
    ) -> Result<()> {
        let mut listeners = self.listeners.lock();
        if listeners.len() >= MOST_LISTENERS {
            return Err(too_many_listeners());
        }
        listeners.extend(listener());
        drop(listeners);
        if self.ending.get().is_some() {
            self.tell_listeners(None, last());
        }
        Ok(())
    }

    /// Follows the setting of `ending`.
    pub(crate) fn tell_listeners(&self, first: Option<OnAnswer>, last: Offset) {
        let Some(Ending { result, .. }) = self.ending.get() else {
            return;
        };
        let late = self
            .late_answer
            .get()
            .filter(|_| matches!(result, Err(Error::Cancelled)));
        let late = late.map(|answer| Ok(answer.clone().with_stop_reason(StopReason::Cancelled)));
        let listeners = std::mem::take(&mut *self.listeners.lock());
        for listener in first.into_iter().chain(listeners) {
            listener(late.as_ref().unwrap_or(result), last);
        }
    }

    /// Follows the setting of `ending`.
    pub(crate) fn announce_answer(&self) {
        let span = std::mem::replace(&mut *self.span.lock(), Span::none());
        if let Some(ending) = self.ending.get() {
            span.record(
                "outcome",
                tracing::field::debug(Outcome::of(&ending.result)),
            );
        }
        drop(span);
        self.answered.set();
        self.readiness.set();
    }

    pub(crate) fn descriptor(&self) -> Result<BorrowedFd<'_>> {
        self.readiness.descriptor(|| self.answered.is_set())
    }

    /// Like `abort`.
    pub(crate) fn cancel(&self, reason: CancelReason) -> bool {
        self.note_cancel(reason);
        self.abort(Error::Cancelled)
    }

    pub(crate) fn note_cancel(&self, reason: CancelReason) {
        if !self.is_fenced() {
            self.cancel_reason.get_or_init(|| reason);
        }
    }

    /// Fences the turn on the calling thread, and returns false if it was over already.
    pub(crate) fn abort(&self, cause: Error) -> bool {
        let control = self.control.lock();
        self.abort_under(&control, cause);
        !control.is_decided
    }

    fn abort_under(&self, control: &Control, cause: Error) {
        // The table hears first, so that nothing which the fence sets off can reach it earlier.
        if !self.is_fenced() {
            self.tell(Input::Abort {
                turn: self.id,
                cause,
            });
            self.fence(control);
        }
    }

    pub(crate) fn fence(&self, control: &Control) {
        self.is_fenced.store(true, SeqCst);
        self.fenced.set();
        if let Some(group) = &control.group {
            group.kill();
        }
    }
}
