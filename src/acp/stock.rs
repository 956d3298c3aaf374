//! What a client that knows only ACP is told of records that it could not read as they are.

use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::id::TurnId;
use crate::journal::Record;
use crate::session::{PROMPT_ID_PREFIX, SUB_SESSION};

pub(super) fn prompt_id(turn: TurnId) -> String {
    format!("{PROMPT_ID_PREFIX}{}", turn.get())
}

/// The update that says why a turn came to no end, from its last record. `None` if it did come to
/// one, or was cancelled while it ran.
pub(super) fn failure_notice(
    ending: &Record<'_>,
    is_unanswered: bool,
    last_words: impl FnOnce(TurnId) -> Option<String>,
) -> Option<String> {
    let payload: Value = serde_json::from_str(ending.payload()).ok()?;
    let mut text = match (payload["outcome"].as_str()?, payload["error"].as_str()) {
        _ if payload["notRun"].is_string() => {
            let why = payload["notRun"].as_str()?;
            format!("\n\n[The prompt was not run: {why}.]\n")
        }
        ("orphaned", _) if payload["closedBy"].is_string() => {
            "\n\n[The session was copied before this turn had ended.]\n".to_owned()
        }
        ("orphaned", _) => "\n\n[The turn was cut short: its host stopped.]\n".to_owned(),
        (_, Some(error)) => format!("\n\n[The turn failed: {error}]\n"),
        // An editor would join the prompt to the next one.
        ("cancelled", _) if is_unanswered => "\n\n[The turn was cancelled.]\n".to_owned(),
        _ => return None,
    };
    let details = payload["details"].as_str().map(str::to_owned);
    for words in details
        .into_iter()
        .chain(ending.turn().and_then(last_words))
    {
        // Indented, so that no editor takes them for Markdown.
        for line in [""].into_iter().chain(words.split(['\n', '\r'])) {
            text.extend(["    ", line, "\n"]);
        }
    }
    Some(
        json!({"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}})
            .to_string(),
    )
}

/// The JSON text of the session id that a sub-agent's update was sent under.
#[inline]
pub(super) fn sub_session<'a>(record: &Record<'a>) -> Option<&'a str> {
    let value = record
        .meta()?
        .strip_prefix("{\"")?
        .strip_prefix(SUB_SESSION)?
        .strip_prefix("\":")?;
    let id = serde_json::Deserializer::from_str(value)
        .into_iter::<&RawValue>()
        .next()?
        .ok()?;
    Some(id.get()).filter(|id| id.starts_with('"'))
}
