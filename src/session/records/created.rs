//! What a session is called, and where and by whom it was created.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::kind;
use super::setup::StoredSetup;
use crate::error::Result;
use crate::id::Owner;
use crate::journal::{Journal, Record};

/// An agent's title may be as long as any record, and a list holds many.
const TITLE_CHARS: usize = 256;
const PROMPT_CHARS: usize = 80;

/// The payload of `session_created`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Created {
    pub(crate) cwd: PathBuf,
    /// `None` if the host had no agent, or if a repair lost this record.
    pub(crate) agent: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) owner: Option<Owner>,
}

impl Created {
    pub(crate) fn read(journal: &Journal) -> Result<Self> {
        let stored =
            journal.with_record(1, |record| serde_json::from_str(record.payload()).ok())?;
        Ok(stored.unwrap_or_else(|| Self {
            cwd: "/".into(),
            ..Self::default()
        }))
    }

    /// With the folder that an editor last moved it to.
    pub(crate) fn as_moved(journal: &Journal) -> Result<Self> {
        let created = Self::read(journal)?;
        let cwd = StoredSetup::read(journal, &created.cwd)?.cwd;
        Ok(Self { cwd, ..created })
    }
}

/// The title that a client gave, else the agent's latest, else the start of the first prompt.
pub(crate) fn title(journal: &Journal) -> Result<Option<String>> {
    title_by(journal, title_in)
}

/// Like `title`, with `read` in the place of `title_in`.
pub(crate) fn title_by(
    journal: &Journal,
    read: impl FnOnce(&Record<'_>) -> Option<String>,
) -> Result<Option<String>> {
    match (journal.latest(kind::SESSION_TITLE)).or(journal.summary().headline) {
        Some(offset) => journal.with_record(offset, |record| read(&record)),
        None => Ok(None),
    }
}

pub(crate) fn title_in(record: &Record<'_>) -> Option<String> {
    let payload: Value = serde_json::from_str(record.payload()).ok()?;
    let given = payload["title"].as_str().map(bounded_title);
    let prompt = payload["content"]["text"].as_str();
    given.or_else(|| prompt.map(|text| one_line(text, PROMPT_CHARS)))
}

/// The title that a client gave, else the agent's latest.
#[cfg(feature = "acp-v2")]
pub(crate) fn given_title(journal: &Journal) -> Result<Option<String>> {
    title_by(journal, |record| {
        let payload: Value = serde_json::from_str(record.payload()).ok()?;
        payload["title"].as_str().map(bounded_title)
    })
}

pub(crate) fn bounded_title(title: &str) -> String {
    one_line(title, TITLE_CHARS)
}

pub(crate) fn is_archived(journal: &Journal) -> Result<bool> {
    Ok(payload_at(journal, journal.latest(kind::SESSION_ARCHIVED))?["archived"] == true)
}

fn payload_at(journal: &Journal, offset: Option<u64>) -> Result<Value> {
    offset.map_or(Ok(Value::Null), |offset| {
        journal.with_record(offset, |record| {
            serde_json::from_str(record.payload()).unwrap_or_default()
        })
    })
}

pub(crate) fn one_line(text: &str, most_chars: usize) -> String {
    let spaced = text
        .split_whitespace()
        .flat_map(|word| " ".chars().chain(word.chars()));
    spaced.skip(1).take(most_chars).collect()
}
