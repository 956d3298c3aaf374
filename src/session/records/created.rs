//! What a session is called, and where and by whom it was created.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::Result;
use crate::journal::Journal;

const TITLE_CHARS: usize = 80;

/// The payload of `session_created`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Created {
    pub(crate) cwd: PathBuf,
    /// `None` if the host had no agent, or if a repair lost this record.
    pub(crate) agent: Option<String>,
}

impl Created {
    pub(crate) fn read(journal: &Journal) -> Result<Self> {
        let stored =
            journal.with_record(1, |record| serde_json::from_str(record.payload()).ok())?;
        Ok(stored.unwrap_or_else(|| Self {
            cwd: "/".into(),
            agent: None,
        }))
    }
}

/// The agent's latest title, else the start of the first prompt.
pub(crate) fn title(journal: &Journal) -> Result<Option<String>> {
    let Some(offset) = journal.summary().headline else {
        return Ok(None);
    };
    let update: Value = journal.with_record(offset, |record| {
        serde_json::from_str(record.payload()).unwrap_or_default()
    })?;
    let given = update["title"].as_str().map(str::to_owned);
    Ok(given.or_else(|| update["content"]["text"].as_str().map(start_of)))
}

fn start_of(text: &str) -> String {
    let spaced = text
        .split_whitespace()
        .flat_map(|word| " ".chars().chain(word.chars()));
    spaced.skip(1).take(TITLE_CHARS).collect()
}
