//! The records that open and close turns and questions.

use serde_json::{Value, json};

use super::kind;
use crate::access::Actor;
use crate::error::{Error, Result};
use crate::id::{Offset, TurnId};
use crate::journal::{Entry, Nesting, Taint};
use crate::session::prompt::{Answer, CancelReason, Outcome, StopReason};
use crate::session::tool_call::Approval;

const ERROR_CHARS: usize = 4096;

/// What a turn's caller gets, and its last record says.
pub(crate) struct Ending {
    pub(crate) result: Result<Answer>,
    pub(crate) abandoned: bool,
    /// It counts only if the result is `Cancelled`.
    pub(crate) reason: Option<CancelReason>,
}

pub(crate) struct Boundary {
    kind: &'static str,
    taint: Taint,
    /// `None` for a question between turns.
    turn: Option<TurnId>,
    nesting: Nesting,
    payload: String,
    /// If it is never written, the next opening writes it.
    pub(super) is_derived: bool,
}

impl Boundary {
    pub(super) fn started(turn: TurnId, actor: &Actor) -> Self {
        Self {
            kind: kind::TURN_STARTED,
            taint: Taint::User,
            turn: Some(turn),
            nesting: Nesting::Enter,
            payload: json!({"turnId": turn, "actor": actor}).to_string(),
            is_derived: false,
        }
    }

    pub(super) fn ended(turn: TurnId, ending: &Ending) -> Self {
        let Ending {
            result,
            abandoned,
            reason,
        } = ending;
        let mut payload = json!({"turnId": turn, "outcome": Outcome::of(result)});
        match result {
            Ok(answer) => payload["stopReason"] = answer.stop_reason_as_given(),
            Err(Error::Cancelled) => payload["stopReason"] = json!(StopReason::Cancelled),
            Err(error) => {
                payload["error"] = error
                    .shareable_text()
                    .chars()
                    .take(ERROR_CHARS)
                    .collect::<String>()
                    .into();
            }
        }
        if let Some(usage) = result.as_ref().ok().and_then(Answer::usage) {
            payload["usage"] = json!(usage);
        }
        if let (Err(Error::Cancelled), Some(reason)) = (result, reason) {
            payload["reason"] = json!(reason);
        }
        if *abandoned {
            payload["abandoned"] = true.into();
        }
        Self::completed(turn, &payload)
    }

    pub(super) fn orphaned(turn: TurnId) -> Self {
        let payload = json!({"turnId": turn, "outcome": Outcome::Orphaned, "stopReason": StopReason::Cancelled});
        Self {
            is_derived: true,
            ..Self::completed(turn, &payload)
        }
    }

    pub(super) fn resolved(
        turn: Option<TurnId>,
        request: Offset,
        approval: &Approval,
        actor: Option<&Actor>,
    ) -> Self {
        let payload = json!({
            "request": request,
            "outcome": approval.outcome(),
            "allowed": approval.is_allowed(),
            "actor": actor,
        });
        Self {
            kind: kind::PERMISSION_RESOLVED,
            taint: Taint::User,
            turn,
            nesting: turn.map_or(Nesting::Level, |_| Nesting::Leave),
            payload: payload.to_string(),
            is_derived: false,
        }
    }

    fn completed(turn: TurnId, payload: &Value) -> Self {
        Self {
            kind: kind::TURN_COMPLETED,
            taint: Taint::System,
            turn: Some(turn),
            nesting: Nesting::End,
            payload: payload.to_string(),
            is_derived: false,
        }
    }

    pub(super) fn entry(&self) -> Entry<'_> {
        Entry {
            turn: self.turn,
            nesting: self.nesting,
            ..Entry::new(self.kind, self.taint, &self.payload)
        }
    }
}
