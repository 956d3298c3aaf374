//! What one holder's sessions are doing, as its reports say, and what a person should be told of.

use std::collections::{HashMap, HashSet};

use super::holdings::Agent;
use super::reports::Report;
use crate::catalog::SessionState;
use crate::id::{SessionId, TurnId};
use crate::session::{CancelReason, Change, ChangeKind, FeedEvent, Outcome};

/// A question, or the end of a turn that nobody watched. It has none of a session's content.
#[derive(Debug, Clone, PartialEq)]
#[allow(missing_docs)]
pub enum Event {
    /// With its time in Unix milliseconds and its id, which together are the same in every feed.
    Question(SessionId, u64, u64),
    TurnEnded(SessionId, TurnId, Outcome),
}

#[derive(Default)]
pub(super) struct Activity {
    pub(super) agents: Vec<Agent>,
    /// The sessions that it writes.
    held: HashMap<SessionId, InProgress>,
}

#[derive(Default)]
struct InProgress {
    turns: HashSet<TurnId>,
    questions: HashSet<u64>,
}

/// What a report has brought.
#[derive(Default)]
pub(super) struct News {
    /// The sessions whose entries in the list may differ now.
    pub(super) changed: HashSet<SessionId>,
    /// So may any other's.
    pub(super) changes_all: bool,
    pub(super) events: Vec<Event>,
}

impl Activity {
    /// A turn that ended before `since`, in Unix milliseconds, is no news.
    pub(super) fn apply(&mut self, report: Report, since: u64) -> News {
        let mut news = News {
            changes_all: self.agents != report.agents,
            ..News::default()
        };
        self.agents = report.agents;
        // After a lag the open questions come again, and are no news.
        let (mut opened, mut known) = (Vec::new(), HashSet::new());
        for event in report.events {
            let FeedEvent::Change(Change {
                session, kind, ts, ..
            }) = event
            else {
                tracing::warn!(?event, "some ends of turns may not be notified");
                for (session, was) in self.held.drain() {
                    known.extend(was.questions.into_iter().map(|id| (session.clone(), id)));
                }
                known.retain(|question| !opened.iter().any(|(new, _)| new == question));
                opened.clear();
                news.changes_all = true;
                continue;
            };
            self.note(&session, kind);
            match kind {
                ChangeKind::QuestionOpened { id, .. } => opened.push(((session.clone(), id), ts)),
                ChangeKind::TurnEnded {
                    turn,
                    outcome,
                    reason,
                    will_resume: false,
                    was_watched: false,
                    ..
                } if ts >= since && reason != Some(CancelReason::Requested) => {
                    news.events
                        .push(Event::TurnEnded(session.clone(), turn, outcome));
                }
                _ => {}
            }
            news.changed.insert(session);
        }
        for (question, ts) in opened {
            let (session, id) = &question;
            let is_open = (self.held.get(session)).is_some_and(|now| now.questions.contains(id));
            if is_open && known.insert(question.clone()) {
                news.events
                    .push(Event::Question(question.0, ts, question.1));
            }
        }
        news
    }

    fn note(&mut self, session: &SessionId, kind: ChangeKind) {
        match (kind, self.held.get_mut(session)) {
            (ChangeKind::Loaded, _) => drop(self.held.insert(session.clone(), Default::default())),
            (ChangeKind::Unloaded, _) => drop(self.held.remove(session)),
            (ChangeKind::TurnStarted { turn }, Some(now)) => drop(now.turns.insert(turn)),
            (ChangeKind::TurnEnded { turn, .. }, Some(now)) => drop(now.turns.remove(&turn)),
            (ChangeKind::QuestionOpened { id, .. }, Some(now)) => drop(now.questions.insert(id)),
            (ChangeKind::QuestionClosed { id }, Some(now)) => drop(now.questions.remove(&id)),
            _ => {}
        }
    }

    /// `None` if this holder does not write the session.
    pub(super) fn state_of(&self, session: &SessionId) -> Option<SessionState> {
        Some(match self.held.get(session)? {
            now if !now.questions.is_empty() => SessionState::WaitingForApproval,
            now if !now.turns.is_empty() => SessionState::Running,
            _ => SessionState::Idle,
        })
    }

    pub(super) fn running(&self) -> Vec<(SessionId, TurnId)> {
        let all = self.held.iter();
        all.flat_map(|(session, now)| now.turns.iter().map(|turn| (session.clone(), *turn)))
            .collect()
    }

    pub(super) fn waiting(&self) -> impl Iterator<Item = &SessionId> {
        let all = self.held.iter();
        all.filter_map(|(session, now)| (!now.questions.is_empty()).then_some(session))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_lag_only_new_questions_are_news() {
        let session: SessionId = "a".parse().expect("an id");
        let change = |kind| {
            let session = session.clone();
            FeedEvent::Change(Change {
                owner: None,
                session,
                kind,
                ts: 0,
            })
        };
        let opened = |id| change(ChangeKind::QuestionOpened { id, is_form: false });
        let mut activity = Activity::default();
        let mut apply = |events| {
            let agents = Vec::new();
            activity.apply(Report { agents, events }, 0).events.len()
        };
        let (loaded, lagged) = (change(ChangeKind::Loaded), FeedEvent::Lagged { missed: 1 });
        assert_eq!(apply(vec![loaded.clone(), opened(1)]), 1);
        let again = vec![opened(2), lagged, loaded, opened(1), opened(2), opened(3)];
        assert_eq!(apply(again), 2);
        let closed = change(ChangeKind::QuestionClosed { id: 4 });
        assert_eq!(apply(vec![opened(4), closed]), 0);
    }
}
