//! A connection's prompts whose answer has not left yet.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use crate::id::{SessionId, TurnId};
use crate::session::PromptHandle;
use crate::threads::Latch;

/// A request's id, and a number that tells it from another with the same id.
pub(super) type PromptKey = (Box<str>, u64);

#[derive(Default)]
pub(super) struct Prompts {
    by_request: BTreeMap<PromptKey, (SessionId, Stage)>,
    turns: HashSet<(SessionId, TurnId)>,
    count: u64,
    /// Forwarded ones that a `session/cancel` covers.
    stopped: HashSet<PromptKey>,
}

enum Stage {
    /// It waits for its session to be opened. A cancel sets the latch.
    Queued(Arc<Latch>),
    Started(PromptHandle),
    /// Its turn runs on the host with this run, which is told when the latch is set.
    Forwarded(Arc<Latch>, TurnId, String),
}

impl Prompts {
    /// Returns its key, and what a cancel sets until it has started.
    pub(super) fn queue(&mut self, request: &str, session: &SessionId) -> (PromptKey, Arc<Latch>) {
        self.count += 1;
        let (key, cancelled) = ((request.into(), self.count), Arc::<Latch>::default());
        self.by_request.insert(
            PromptKey::clone(&key),
            (session.clone(), Stage::Queued(Arc::clone(&cancelled))),
        );
        (key, cancelled)
    }

    pub(super) fn start(&mut self, key: &PromptKey, turn: PromptHandle) {
        let Some((session, stage)) = self.by_request.get_mut(key) else {
            return;
        };
        if matches!(stage, Stage::Queued(cancelled) if cancelled.is_set()) {
            turn.cancel();
        }
        self.turns.insert((session.clone(), turn.id()));
        *stage = Stage::Started(turn.detached());
    }

    pub(super) fn has_any(&self, session: &SessionId) -> bool {
        self.by_request.values().any(|(own, _)| own == session)
    }

    pub(super) fn forget(&mut self, key: &PromptKey) {
        self.stopped.remove(key);
        let turn = match self.by_request.remove(key) {
            Some((session, Stage::Started(turn))) => (session, turn.id()),
            Some((session, Stage::Forwarded(_, turn, _))) => (session, turn),
            _ => return,
        };
        self.turns.remove(&turn);
    }

    pub(super) fn note_forwarded(&mut self, key: &PromptKey, turn: TurnId, run: &str) {
        if let Some((session, stage)) = self.by_request.get(key)
            && let Stage::Queued(cancelled) | Stage::Forwarded(cancelled, ..) = stage
        {
            if self.is_stopped(key) {
                // The cancel may have got there first.
                cancelled.set();
            }
            let (session, stage) = (
                session.clone(),
                Stage::Forwarded(Arc::clone(cancelled), turn, run.to_owned()),
            );
            self.forget(key);
            self.turns.insert((session.clone(), turn));
            self.by_request.insert(key.clone(), (session, stage));
        }
    }

    /// Keeps the forwarded prompts of a session from being sent again, to their holder's successor.
    /// That would run one whose key is free, and perhaps after it has had the cancel.
    pub(super) fn stop_forwarded(&mut self, session: &SessionId, through: Option<TurnId>) {
        for (key, (_, stage)) in self.by_request.iter().filter(|(_, own)| own.0 == *session) {
            if let Stage::Forwarded(_, turn, _) = stage
                && through.is_none_or(|last| *turn <= last)
            {
                self.stopped.insert(key.clone());
            }
        }
    }

    pub(super) fn is_stopped(&self, key: &PromptKey) -> bool {
        self.stopped.contains(key)
    }

    /// The turns that a request has on other hosts.
    pub(super) fn forwarded(&self, request: &str) -> impl Iterator<Item = (&SessionId, TurnId)> {
        let keys = (request.into(), 0)..=(request.into(), u64::MAX);
        (self.by_request.range(keys)).filter_map(|(_, (session, stage))| match stage {
            Stage::Forwarded(_, turn, _) => Some((session, *turn)),
            _ => None,
        })
    }

    /// Whether a prompt that came before `key` was last sent to another host than this run.
    pub(super) fn has_stranded(
        &self,
        session: &SessionId,
        key: Option<&PromptKey>,
        run: &str,
    ) -> bool {
        self.by_request.iter().any(|(other, (own, stage))| {
            matches!(stage, Stage::Forwarded(.., to) if to != run)
                && own == session
                && key.is_none_or(|key| other.1 < key.1)
        })
    }

    /// The latest of this connection's turns in a session.
    pub(super) fn last_turn(&self, session: &SessionId) -> Option<TurnId> {
        let own = self.turns.iter().filter(|(own, _)| own == session);
        own.map(|(_, turn)| *turn).max()
    }

    pub(super) fn cancel_request(&self, request: &str) {
        for (_, (_, stage)) in self
            .by_request
            .range((request.into(), 0)..=(request.into(), u64::MAX))
        {
            match stage {
                Stage::Queued(cancelled) => cancelled.set(),
                Stage::Started(turn) => turn.cancel(),
                Stage::Forwarded(cancelled, ..) => cancelled.set(),
            }
        }
    }

    /// Cancels those that the session does not know of yet.
    pub(super) fn cancel_queued(&self, session: &SessionId) {
        for (_, stage) in self.by_request.values().filter(|(own, _)| own == session) {
            if let Stage::Queued(cancelled) = stage {
                cancelled.set();
            }
        }
    }

    pub(super) fn has_begun(&self, session: &SessionId, turn: TurnId) -> bool {
        self.turns.contains(&(session.clone(), turn))
    }
}
