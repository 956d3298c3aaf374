//! The records that say what became of a steering prompt.

use serde_json::json;

use super::kind;
use super::log::Log;
use crate::error::Result;
use crate::id::{Offset, TurnId};
use crate::journal::{Entry, Record, Taint};
use crate::session::prompt::Prompt;

/// With the id that a prompt was accepted under, it makes the prompt's `messageId`.
pub(crate) const PROMPT_ID_PREFIX: &str = "rejoin-turn-";
const CHUNK_START: &str = r#"{"sessionUpdate":"user_message_chunk","messageId":""#;

impl Log {
    /// `first` is the id that `into` was first accepted under. The blocks were checked when the
    /// prompt was accepted.
    pub(crate) fn steered(
        &self,
        own: TurnId,
        into: TurnId,
        first: Option<TurnId>,
        prompt: &Prompt,
    ) -> Result<Offset> {
        let mut payload = json!({"turnId": own, "into": into, "actor": prompt.actor()});
        if let Some(first) = first {
            payload["firstTurnId"] = json!(first);
        }
        let payload = payload.to_string();
        let chunks: Vec<String> = (prompt.blocks().iter())
            .map(|block| format!(r#"{CHUNK_START}{PROMPT_ID_PREFIX}{own}","content":{block}}}"#))
            .collect();
        let marker = Entry {
            turn: Some(own),
            ..Entry::new(kind::TURN_STEERED, Taint::User, &payload)
        };
        let blocks = chunks.iter().map(|chunk| Entry {
            turn: Some(into),
            ..Entry::new(kind::SESSION_UPDATE, Taint::User, chunk)
        });
        self.write_owed()?;
        self.journal.append_all([marker].into_iter().chain(blocks))
    }

    pub(crate) fn deferred(&self, turn: TurnId) -> Result<Offset> {
        self.write_owed()?;
        let payload = json!({"turnId": turn}).to_string();
        self.journal.append(&Entry {
            turn: Some(turn),
            ..Entry::new(kind::TURN_DEFERRED, Taint::System, &payload)
        })
    }
}

/// The id of the steering prompt that a chunk of the user's is a block of.
pub(crate) fn steering_prompt_of(record: &Record<'_>) -> Option<TurnId> {
    let id = record.payload().strip_prefix(CHUNK_START)?;
    let (number, _) = id.strip_prefix(PROMPT_ID_PREFIX)?.split_once('"')?;
    number.parse().ok().map(TurnId)
}
