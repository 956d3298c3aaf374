//! The events of a feed. None holds any of a session's text, so all are of one small size.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::id::{Owner, SessionId, TurnId};
use crate::session::prompt::{CancelReason, Outcome};

/// What a [`Feed`](crate::Feed) gives.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
#[non_exhaustive]
pub enum FeedEvent {
    /// Something has happened to a session.
    Change(Change),
    /// The reader fell behind. The feed now starts again, as a new one does, with what is in
    /// progress. [`Host::list`](crate::Host::list) has the rest.
    Lagged {
        /// How many changes were dropped.
        missed: u64,
    },
    /// The host has shut down. Every later call gives this again.
    Closed,
}

/// One thing that happened to one session.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Change {
    /// The session.
    pub session: SessionId,
    /// Whom the session belongs to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<Owner>,
    /// What happened.
    pub kind: ChangeKind,
    pub(crate) ts: u64,
}

impl Change {
    /// When it happened, to the millisecond.
    pub fn time(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_millis(self.ts)
    }
}

/// What can happen to a session.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(
    tag = "type",
    rename_all = "snake_case",
    rename_all_fields = "camelCase"
)]
#[non_exhaustive]
pub enum ChangeKind {
    /// It was created, forked or imported.
    Created,
    /// It was given a title, which [`Host::info`](crate::Host::info) has.
    Renamed,
    /// A client hid it from `session/list`.
    Archived,
    /// A client brought it back.
    Unarchived,
    /// It was deleted or pruned.
    Removed,
    /// This host has opened it for writing.
    Loaded,
    /// This host has let go of it, so another process may open it.
    Unloaded,
    /// A turn has begun.
    #[non_exhaustive]
    TurnStarted {
        /// The turn.
        turn: TurnId,
    },
    /// A turn has ended. One that a dead process left open ends when its session is next loaded.
    #[non_exhaustive]
    TurnEnded {
        /// The turn.
        turn: TurnId,
        /// How it ended.
        outcome: Outcome,
        /// Why it was cancelled, if it was.
        reason: Option<CancelReason>,
        /// Whether its prompt goes on in a later turn.
        will_resume: bool,
        /// Whether anyone was attached, other than [in the background](crate::Attach::background).
        was_watched: bool,
    },
    /// A permission request or a form has been put to the session's clients.
    #[non_exhaustive]
    QuestionOpened {
        /// As [`Question::id`](crate::Question::id) or
        /// [`ClientRequest::id`](crate::ClientRequest::id) gives it.
        id: u64,
        /// Whether it is an `elicitation/create`.
        is_form: bool,
    },
    /// It was answered or withdrawn.
    #[non_exhaustive]
    QuestionClosed {
        /// The id that it was opened with.
        id: u64,
    },
}
