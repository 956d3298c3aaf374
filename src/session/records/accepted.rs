//! The record that a prompt gets before its turn begins, if it has a retry key, has to wait, or is
//! to be resumed.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::kind;
use crate::access::Actor;
use crate::error::{Error, Result};
use crate::id::TurnId;
use crate::journal::Journal;
use crate::session::prompt::Prompt;

const LONGEST_KEY: usize = 255;
const ABRIDGED_CHARS: usize = 4096;

/// The payload of `turn_accepted`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Accepted {
    pub(crate) turn_id: TurnId,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) retry: Option<Retry>,
    /// The offset of the latest earlier record that has a `retry`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) previous_retry: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) resumable: Option<Resumable>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) queued: Option<Queued>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) steers: bool,
}

/// A prompt that waits in a host that does not resume turns. If that host dies, the next one enters
/// it in the transcript as not run.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Queued {
    /// As in [`Resumable`].
    pub(crate) oldest_unfinished: Option<u64>,
    pub(crate) actor: Actor,
    pub(crate) prompt: Vec<Value>,
}

/// Digests, since every reader of the session sees the record.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Retry {
    /// Of the actor and the key.
    pub(crate) key: String,
    pub(crate) prompt: String,
}

/// What it takes to run the prompt in another process.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Resumable {
    /// The id that the prompt was first accepted under. A restart accepts it again under a new one.
    pub(crate) first_turn_id: TurnId,
    /// The first record of the oldest prompt that has no final answer yet, unless that is this one.
    pub(crate) oldest_unfinished: Option<u64>,
    pub(crate) actor: Actor,
    pub(crate) approver: String,
    /// In Unix milliseconds.
    pub(crate) deadline: Option<u64>,
    /// Where an editor has moved the session to.
    pub(crate) cwd: Option<PathBuf>,
    /// A digest of a wrapped agent's command and folder.
    pub(crate) launch: Option<String>,
    pub(crate) prompt: Vec<Value>,
}

impl Accepted {
    /// `None` if a repair has lost it.
    pub(crate) fn at(journal: &Journal, offset: u64) -> Result<Option<Self>> {
        if !(1..=journal.summary().appended).contains(&offset) {
            return Ok(None);
        }
        journal.with_record(offset, |record| {
            serde_json::from_str(record.payload())
                .ok()
                .filter(|_| record.kind() == kind::TURN_ACCEPTED)
        })
    }

    pub(crate) fn latest(journal: &Journal) -> Result<Option<(u64, Self)>> {
        let Some(offset) = journal.latest(kind::TURN_ACCEPTED) else {
            return Ok(None);
        };
        Ok(Self::at(journal, offset)?.map(|accepted| (offset, accepted)))
    }

    /// The offset of the latest record that has a `retry`. A fork's keys start anew.
    pub(crate) fn latest_retry(journal: &Journal) -> Result<Option<u64>> {
        let forked = journal.latest(kind::SESSION_FORKED);
        Ok(Self::latest(journal)?
            .filter(|(offset, _)| Some(*offset) > forked)
            .and_then(|(offset, latest)| latest.retry.map(|_| offset).or(latest.previous_retry)))
    }
}

impl Queued {
    pub(crate) fn of(prompt: &Prompt) -> Self {
        Self {
            oldest_unfinished: None,
            actor: prompt.actor().clone(),
            prompt: prompt.blocks().to_vec(),
        }
    }
}

/// One text block that stands for a prompt which cannot be stored whole.
pub(crate) fn abridged(blocks: &[Value]) -> Value {
    let mut characters = blocks
        .iter()
        .flat_map(|block| block["text"].as_str().unwrap_or("[attachment]").chars());
    let mut text: String = characters.by_ref().take(ABRIDGED_CHARS).collect();
    text.extend(characters.next().map(|_| '…'));
    json!({"type": "text", "text": text})
}

impl Retry {
    pub(crate) fn of(prompt: &Prompt) -> Result<Option<Self>> {
        let Some(key) = prompt.retry_key() else {
            return Ok(None);
        };
        // A client may write the same prompt's members in another order.
        let mut blocks = Value::from(prompt.blocks());
        blocks.sort_all_objects();
        Ok(Some(Self {
            key: key_digest(prompt.actor(), key)?,
            prompt: digest([blocks.to_string().as_bytes()]),
        }))
    }
}

pub(crate) fn is_retry_key(key: &str) -> bool {
    (1..=LONGEST_KEY).contains(&key.chars().count())
}

pub(crate) fn key_digest(actor: &Actor, key: &str) -> Result<String> {
    if !is_retry_key(key) {
        return Err(Error::invalid(
            "a retry key is a string of 1 to 255 characters",
        ));
    }
    Ok(digest([actor.id().as_bytes(), key.as_bytes()]))
}

/// The first 96 bits of SHA-256, in hex, over each part behind its length.
pub(crate) fn digest<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> String {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.len() as u64).to_le_bytes());
        hasher.update(part);
    }
    hex::encode(&hasher.finalize()[..12])
}
