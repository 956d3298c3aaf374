//! Finds the tool calls that a turn has left open.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::json;

use super::kind;
use crate::error::Result;
use crate::id::TurnId;
use crate::journal::{Journal, Taint};

const MOST_OPEN: usize = 1024;
const LONGEST_ID: usize = 1024;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Update {
    session_update: String,
    tool_call_id: String,
    status: Option<String>,
}

/// Whether a tool call is running after an update. One that gives no status leaves that as it is,
/// and a new call is pending.
pub(crate) fn is_tool_call_open(name: &str, status: Option<&str>, was_open: bool) -> bool {
    status.map_or(was_open || name == "tool_call", |status| {
        matches!(status, "pending" | "in_progress")
    })
}

/// The update that closes a tool call whose agent has died.
pub(crate) fn failed_tool_call(id: &str) -> String {
    json!({"sessionUpdate": "tool_call_update", "toolCallId": id, "status": "failed"}).to_string()
}

/// It reads from the start of the latest turn, so `turn` must be that.
pub(super) fn left_open(journal: &Journal, turn: TurnId) -> Result<BTreeSet<String>> {
    let mut open = BTreeSet::new();
    let Some(start) = journal.latest(kind::TURN_STARTED) else {
        return Ok(open);
    };
    let mut cursor = journal.cursor(start)?;
    while cursor.has_next() {
        let record = cursor.read()?;
        if record.turn() == Some(turn)
            && record.taint() == Taint::External
            && let Ok(Update {
                session_update,
                tool_call_id,
                status,
            }) = serde_json::from_str(record.payload())
        {
            let was_open = open.remove(&tool_call_id);
            if is_tool_call_open(&session_update, status.as_deref(), was_open)
                && open.len() < MOST_OPEN
                && tool_call_id.len() <= LONGEST_ID
            {
                open.insert(tool_call_id);
            }
        }
    }
    Ok(open)
}
