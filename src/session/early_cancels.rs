//! Cancels that came before their prompts had turns on this host: while a session had no agent yet,
//! or another holder. They keep those prompts from being resumed.

use std::collections::VecDeque;

use parking_lot::Mutex;

use super::records::unfinished::Unfinished;
use crate::id::{SessionId, TurnId};

const MOST: usize = 4096;

/// The prompts that a cancel is for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Aim {
    /// All of them, unless those up to this turn are over. Its sender knew of no later one.
    All(TurnId),
    Through(TurnId),
    Only(TurnId),
}

impl Aim {
    /// `oldest` is the first turn of the oldest prompt that is unfinished.
    pub(super) fn covers(self, prompt: &Unfinished, oldest: TurnId) -> bool {
        let first = prompt.resumable.first_turn_id;
        let latest = prompt.interrupted.as_ref().map(|so_far| so_far.turn);
        match self {
            Self::All(known) => oldest <= known,
            Self::Through(last) => first <= last,
            Self::Only(turn) => first == turn || latest == Some(turn),
        }
    }
}

#[derive(Default)]
pub(crate) struct EarlyCancels(Mutex<VecDeque<(SessionId, Aim)>>);

impl EarlyCancels {
    pub(crate) fn note(&self, id: &SessionId, aim: Aim) {
        let (mut noted, cancel) = (self.0.lock(), (id.clone(), aim));
        noted.retain(|other| *other != cancel);
        if noted.len() >= MOST {
            noted.pop_front();
        }
        noted.push_back(cancel);
    }

    pub(super) fn take(&self, id: &SessionId) -> Vec<Aim> {
        let mut aims = Vec::new();
        self.0.lock().retain(|(own, aim)| {
            aims.extend((own == id).then_some(*aim));
            own != id
        });
        aims
    }
}
