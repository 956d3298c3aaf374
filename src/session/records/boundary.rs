//! The records that open and close turns and questions, and that can be owed to a full disk.

use serde_json::{Value, json};

use super::{answer, kind};
use crate::access::Actor;
use crate::error::{Error, Result, RpcError};
use crate::id::{Offset, TurnId};
use crate::journal::{Entry, Nesting, Record, Taint};
use crate::session::prompt::{Answer, CancelReason, Outcome, StopReason};
use crate::session::tool_call::Approval;

const ERROR_CHARS: usize = 4096;

/// A prompt that ends while it waits has its turn in the middle of another's.
pub(crate) fn is_withdrawn_start(record: &Record<'_>) -> bool {
    record.kind() == kind::TURN_STARTED
        && (record.payload().parse()).is_ok_and(|start: Value| start["withdrawn"] == true)
}

/// What a turn's caller gets, and its last record says.
#[derive(Clone)]
pub(crate) struct Ending {
    pub(crate) result: Result<Answer>,
    pub(crate) abandoned: bool,
    /// It counts only if the result is `Cancelled`.
    pub(crate) reason: Option<CancelReason>,
    /// The host is leaving the prompt to the next one.
    pub(crate) is_suspended: bool,
    /// The agent never got the prompt, or its work got no thread.
    pub(crate) is_not_run: bool,
}

impl Ending {
    pub(crate) fn outcome(&self) -> Outcome {
        if self.is_suspended {
            Outcome::Orphaned
        } else {
            Outcome::of(&self.result)
        }
    }
}

/// What a turn's last record says for a later process. By default, nothing.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sequel {
    pub(crate) will_resume: bool,
    /// Some prompt that is to be resumed still has no final answer.
    pub(crate) leaves_unfinished: bool,
    pub(crate) keeps_answer: bool,
}

/// What a turn's first record says of its prompt.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    Prompt,
    /// It ended while it waited, so the agent never sees it.
    Withdrawn,
    Resumed {
        orphan: TurnId,
        prompted_in: TurnId,
    },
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
    pub(super) fn started(turn: TurnId, actor: &Actor, origin: Origin) -> Self {
        let mut payload = json!({"turnId": turn, "actor": actor});
        match origin {
            Origin::Prompt => {}
            Origin::Withdrawn => payload["withdrawn"] = true.into(),
            Origin::Resumed {
                orphan,
                prompted_in,
            } => {
                payload["resumes"] = json!(orphan);
                payload["promptedIn"] = json!(prompted_in);
            }
        }
        Self {
            kind: kind::TURN_STARTED,
            taint: Taint::User,
            turn: Some(turn),
            nesting: Nesting::Enter,
            payload: payload.to_string(),
            is_derived: false,
        }
    }

    pub(super) fn prompt_block(turn: TurnId, block: &Value) -> Self {
        Self {
            kind: kind::SESSION_UPDATE,
            taint: Taint::User,
            turn: Some(turn),
            nesting: Nesting::Level,
            payload: prompt_chunk(block),
            is_derived: false,
        }
    }

    /// `text` is the offset of the answer's own chunk.
    pub(super) fn ended(
        turn: TurnId,
        ending: &Ending,
        sequel: Sequel,
        text: Option<Offset>,
    ) -> Self {
        let Ending {
            result,
            abandoned,
            reason,
            is_suspended,
            is_not_run,
        } = ending;
        if *is_suspended {
            let mut payload = orphan_payload(turn);
            payload["suspended"] = true.into();
            return Self::completed(
                turn,
                payload,
                Sequel {
                    will_resume: true,
                    ..sequel
                },
            );
        }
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
        if let Err(Error::Rpc(error)) = result {
            payload["code"] = error.code.into();
            if let Some(details) = details(error) {
                payload["details"] = details.into();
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
        if *is_not_run {
            payload["notRun"] = match (payload.get("error"), reason) {
                (Some(error), _) => error.clone(),
                (None, Some(CancelReason::Deadline)) => "its deadline passed".into(),
                (None, Some(CancelReason::Shutdown)) => "its host shut down".into(),
                (None, _) => "it was cancelled".into(),
            };
        }
        if sequel.keeps_answer {
            payload["answer"] = answer::to_store(result, text);
        }
        Self::completed(turn, payload, sequel)
    }

    pub(super) fn orphaned(turn: TurnId, sequel: Sequel) -> Self {
        Self::completed(turn, orphan_payload(turn), sequel)
    }

    /// Closes the turn of a prompt that was left waiting.
    pub(super) fn not_run(turn: TurnId, why: &str, sequel: Sequel) -> Self {
        let mut payload = orphan_payload(turn);
        payload["notRun"] = why.into();
        Self::completed(turn, payload, sequel)
    }

    pub(super) fn queue_cleared() -> Self {
        Self {
            kind: kind::TURN_QUEUE_CLEARED,
            taint: Taint::System,
            turn: None,
            nesting: Nesting::Level,
            payload: "{}".to_owned(),
            is_derived: false,
        }
    }

    /// Closes a turn in a copy of its session.
    pub(super) fn left_behind(turn: TurnId, closed_by: &str) -> Self {
        let mut payload = orphan_payload(turn);
        payload["closedBy"] = closed_by.into();
        Self::completed(turn, payload, Sequel::default())
    }

    pub(super) fn resolved(
        turn: Option<TurnId>,
        request: Offset,
        approval: &Approval,
        actor: Option<&Actor>,
    ) -> Self {
        let mut payload = json!({
            "request": request,
            "outcome": approval.outcome(),
            "allowed": approval.is_allowed(),
            "actor": actor,
        });
        if approval.is_withdrawn {
            payload["withdrawn"] = true.into();
        }
        Self {
            kind: kind::PERMISSION_RESOLVED,
            taint: Taint::User,
            turn,
            nesting: turn.map_or(Nesting::Level, |_| Nesting::Leave),
            payload: payload.to_string(),
            is_derived: false,
        }
    }

    fn completed(turn: TurnId, mut payload: Value, sequel: Sequel) -> Self {
        for (name, holds) in [
            ("willResume", sequel.will_resume),
            ("unfinished", sequel.leaves_unfinished),
        ] {
            if holds {
                payload[name] = true.into();
            }
        }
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

pub(super) fn prompt_chunk(block: &Value) -> String {
    format!(r#"{{"sessionUpdate":"user_message_chunk","content":{block}}}"#)
}

/// Agents often say only "Internal error", and give the cause in `data`.
fn details(error: &RpcError) -> Option<String> {
    let data = error.data.as_deref()?;
    let text = match [data, &data["details"], &data["message"]].map(Value::as_str) {
        [Some(text), ..] | [_, Some(text), _] | [.., Some(text)] => text.to_owned(),
        _ if data.as_object().is_some_and(|fields| fields.is_empty()) => return None,
        _ => data.to_string(),
    };
    (!error.message.contains(&text)).then(|| text.chars().take(ERROR_CHARS).collect())
}

fn orphan_payload(turn: TurnId) -> Value {
    json!({"turnId": turn, "outcome": Outcome::Orphaned, "stopReason": StopReason::Cancelled})
}
