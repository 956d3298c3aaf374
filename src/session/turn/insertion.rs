//! Whether a prompt has its place in the transcript, for a caller that is told so ahead of the
//! answer.

use parking_lot::Mutex;

use crate::error::{Error, Result};
use crate::id::TurnId;

/// How often a prompt may be sent again while its turn is open.
pub(super) const MOST_LISTENERS: usize = 4096;

/// Is given the turn whose records hold the prompt, once they are on disk. It must not block.
pub(crate) type OnInsertion = Box<dyn FnOnce(Result<TurnId>) + Send>;

#[derive(Default)]
pub(crate) struct Insertion(Mutex<State>);

#[derive(Default)]
struct State {
    outcome: Option<Result<TurnId>>,
    listeners: Vec<OnInsertion>,
}

impl Insertion {
    /// Only the first outcome counts.
    pub(crate) fn settle(&self, outcome: Result<TurnId>) {
        let mut state = self.0.lock();
        let outcome = state.outcome.get_or_insert(outcome).clone();
        let listeners = std::mem::take(&mut state.listeners);
        drop(state);
        for listener in listeners {
            listener(outcome.clone());
        }
    }

    pub(crate) fn tell(&self, listener: OnInsertion) {
        let mut state = self.0.lock();
        let outcome = match &state.outcome {
            Some(outcome) => outcome.clone(),
            None if state.listeners.len() < MOST_LISTENERS => {
                return state.listeners.push(listener);
            }
            None => Err(too_many_listeners()),
        };
        drop(state);
        listener(outcome);
    }
}

pub(super) fn too_many_listeners() -> Error {
    Error::Limit {
        name: "retries of an open turn",
        value: MOST_LISTENERS,
    }
}
