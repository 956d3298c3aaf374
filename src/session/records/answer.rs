//! A turn's answer as its last record holds it, for a prompt that is sent again.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::kind;
use crate::error::{Death, Error, Result, RpcError};
use crate::id::{Offset, TurnId};
use crate::journal::Journal;
use crate::json;
use crate::session::prompt::{Answer, CancelReason, Outcome};

/// Further fields and error data that are larger than this are not kept.
const LARGEST: usize = 64 << 10;

/// What the record's other members do not say of the answer. `text` is the offset of its chunk.
pub(super) fn to_store(result: &Result<Answer>, text: Option<Offset>) -> Value {
    match result {
        Ok(answer) => {
            json!({"text": text, "fields": Some(answer.fields()).filter(|fields| json::size(fields) <= LARGEST)})
        }
        Err(Error::Cancelled) => json!({}),
        Err(Error::AgentDown(cause)) => {
            json!({"cause": Some(Death::of(cause).cause).filter(|cause| cause.len() <= LARGEST)})
        }
        Err(Error::TurnFailed(cause)) => {
            json!({"cause": Some(cause).filter(|cause| cause.len() <= LARGEST)})
        }
        Err(Error::Rpc(error)) => {
            json!({"rpcError": Some(error).filter(|error| json::size(error) <= LARGEST)})
        }
        Err(_) => json!({}),
    }
}

/// What became of a turn that is not open.
pub(crate) enum Fate {
    /// None of its work has run, and nobody cancelled it: it was waiting when its host stopped, or
    /// was turned away.
    NeverStarted,
    /// It has steered this turn, or one that this resumes, and the journal has no end for that.
    Joined(TurnId),
    Ended {
        result: Result<Answer>,
        reason: Option<CancelReason>,
        /// The turn whose records hold its prompt, unless that was withdrawn.
        prompted_in: Option<TurnId>,
        /// The turn that took it, if it steered one.
        joined: Option<TurnId>,
    },
}

/// It reads on from the turn's `turn_accepted`. A steering prompt that was taken has the fate of the
/// turn that took it.
pub(crate) fn fate_of(journal: &Journal, mut turn: TurnId, accepted_at: u64) -> Result<Fate> {
    journal.sync()?;
    let (mut cursor, mut has_started) = (journal.cursor(accepted_at)?, false);
    // `joined` is the id that the turn which took it was first accepted under.
    let (mut prompted_in, mut joined) = (None, None);
    while cursor.has_next() {
        let record = cursor.read()?;
        let payload = || serde_json::from_str::<Value>(record.payload()).unwrap_or_default();
        let id_in = |member: &Value| TurnId::deserialize(member).ok();
        if joined.is_some()
            && record.kind() == kind::TURN_ACCEPTED
            && id_in(&payload()["resumable"]["firstTurnId"]) == joined
        {
            turn = record.turn().unwrap_or(turn);
        }
        if record.turn() == Some(turn) {
            if record.kind() == kind::TURN_STEERED {
                prompted_in = Some(turn);
                turn = id_in(&payload()["into"]).unwrap_or(turn);
                joined = id_in(&payload()["firstTurnId"]).or(Some(turn));
            }
            if record.kind() == kind::TURN_STARTED && joined.is_none() {
                let start = payload();
                has_started = true;
                prompted_in = (start["withdrawn"] != true)
                    .then(|| TurnId::deserialize(&start["promptedIn"]).unwrap_or(turn));
            }
            if record.kind() == kind::TURN_COMPLETED {
                let ending = payload();
                if joined.is_some() && ending["willResume"] == true {
                    continue;
                }
                let was_not_run = ending["notRun"].is_string() && ending["outcome"] != "cancelled";
                if was_not_run && joined.is_none() {
                    return Ok(Fate::NeverStarted);
                }
                return Ok(Fate::Ended {
                    result: read(journal, &ending)?,
                    reason: CancelReason::deserialize(&ending["reason"]).ok(),
                    prompted_in,
                    joined: joined.map(|_| turn),
                });
            }
        }
    }
    if has_started {
        return Ok(Fate::Ended {
            result: Err(Error::TurnFailed("its end could not be stored".into())),
            reason: None,
            prompted_in,
            joined: None,
        });
    }
    Ok(joined.map_or(Fate::NeverStarted, |_| Fate::Joined(turn)))
}

fn read(journal: &Journal, ending: &Value) -> Result<Result<Answer>> {
    let stored = &ending["answer"];
    let cause = stored["cause"]
        .as_str()
        .or(ending["error"].as_str())
        .unwrap_or_default()
        .to_owned();
    Ok(match Outcome::deserialize(&ending["outcome"]) {
        Ok(Outcome::Completed) => {
            let chunk = stored["text"]
                .as_u64()
                .filter(|offset| (1..=journal.high()).contains(offset));
            let chunk: Option<Value> = chunk
                .map(|offset| {
                    journal.with_record(offset, |record| {
                        serde_json::from_str(record.payload()).unwrap_or_default()
                    })
                })
                .transpose()?;
            let text = chunk
                .as_ref()
                .and_then(|chunk| chunk["content"]["text"].as_str());
            let mut response: Map<String, Value> =
                stored["fields"].as_object().cloned().unwrap_or_default();
            response.insert("stopReason".to_owned(), ending["stopReason"].clone());
            Ok(Answer::from_response(response.into())
                .restored(text.unwrap_or_default(), &ending["usage"]))
        }
        Ok(Outcome::Cancelled | Outcome::Orphaned) => Err(Error::Cancelled),
        Ok(Outcome::AgentDown) => Err(Error::AgentDown(cause)),
        _ => {
            Err(RpcError::deserialize(&stored["rpcError"])
                .map_or(Error::TurnFailed(cause), Error::Rpc))
        }
    })
}
