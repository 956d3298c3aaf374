//! The agent's key to a message that the user has sent into a running turn.

use std::fmt;
use std::sync::Arc;

use super::state::{TurnEvent, TurnState};
use crate::id::TurnId;
use crate::session::prompt::Prompt;
use crate::session::records::log::Log;

/// A [steering prompt](Prompt::steering), on offer to a turn that runs. Keep it, on any thread,
/// until that turn can act on it, and then [`take`](Self::take) it. If it is dropped, or the turn
/// ends first, the prompt runs next as a turn of its own.
pub struct Steering {
    prompt: Prompt,
    own: Offered,
    running: Arc<TurnState>,
    log: Arc<Log>,
}

/// Dropping it lets the prompt go on, if that still waits.
struct Offered(Arc<TurnState>);

impl Steering {
    pub(in crate::session) fn new(
        prompt: &Prompt,
        own: &Arc<TurnState>,
        running: &Arc<TurnState>,
        log: &Arc<Log>,
    ) -> Self {
        Self {
            prompt: prompt.clone(),
            own: Offered(Arc::clone(own)),
            running: Arc::clone(running),
            log: Arc::clone(log),
        }
    }

    /// The turn that it is to steer.
    pub fn turn(&self) -> TurnId {
        self.running.id
    }

    /// What the user says. Act on it only once it is taken.
    pub fn prompt(&self) -> &Prompt {
        &self.prompt
    }

    /// Journals it as the user's message in the running turn, whose answer is then its answer too.
    /// It is `None` if the user has withdrawn it, the turn is ending, or storage has failed.
    pub fn take(self) -> Option<Prompt> {
        let Offered(own) = &self.own;
        let mut writing = self.running.writing.lock();
        if writing.is_sealed || self.running.is_fenced() || !own.join(&self.running) {
            return None;
        }
        let first = self.running.tracking.first_turn;
        let stored = (self.log).steered(own.id, self.running.id, first, &self.prompt);
        if let Err(error) = stored {
            writing.storage_failure.get_or_insert_with(|| error.clone());
            drop(writing);
            self.running.abort(error);
            return None;
        }
        Some(self.prompt)
    }

    /// Whether it has been withdrawn, or has begun as a turn of its own.
    pub(crate) fn is_void(&self) -> bool {
        let Offered(own) = &self.own;
        own.is_fenced() || own.control.lock().has_left_queue
    }

    /// From now on it cannot be withdrawn, since a wrapped agent may have it. Returns false if it
    /// no longer waits.
    pub(crate) fn begin_transit(&self) -> bool {
        let Offered(own) = &self.own;
        let mut control = own.control.lock();
        control.is_in_transit = !(control.has_left_queue || own.is_fenced());
        control.is_in_transit
    }
}

impl Drop for Offered {
    fn drop(&mut self) {
        self.0.control.lock().is_in_transit = false;
        self.0.events.send(TurnEvent::NotTaken(self.0.id));
    }
}

impl fmt::Debug for Steering {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Steering").field(&self.turn()).finish()
    }
}
