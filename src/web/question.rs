//! What the journal knows of one permission request: the call that it is about, and how it ended.

use std::sync::Arc;

use serde_json::{Value, json};

use super::items;
use crate::error::{Error, Result};
use crate::journal::{Journal, Record};
use crate::session::kind;
use crate::transcript::{Transcript, is_fresh_start};

/// A request often has only the id of a call that was announced any number of records earlier.
pub(super) fn look_up(journal: Arc<Journal>, request: u64) -> Result<Value> {
    let mut asked = Value::Null;
    if (1..=journal.high()).contains(&request) {
        asked = journal.with_record(request, |record| match record.kind() {
            kind::PERMISSION_REQUESTED => payload(&record),
            _ => Value::Null,
        })?;
    }
    let id = asked["toolCall"]["toolCallId"].as_str();
    let id = id.ok_or_else(|| Error::invalid("`request` is not a permission request's offset"))?;
    let (end, resolved) = resolution(&journal, request)?;
    let call = Transcript::new(journal, end).call_in_last_turn(id)?;
    Ok(json!({"toolCall": items::tool_call(&call), "resolved": resolved}))
}

/// The offset before which the request was open, and its `permission_resolved`, or null.
fn resolution(journal: &Journal, request: u64) -> Result<(u64, Value)> {
    let mut cursor = journal.cursor(request)?;
    while cursor.has_next() {
        let record = cursor.read()?;
        match record.kind() {
            kind::PERMISSION_RESOLVED if payload(&record)["request"] == request => {
                return Ok((record.offset().get(), payload(&record)));
            }
            _ if is_fresh_start(&record) => return Ok((record.offset().get(), Value::Null)),
            _ => {}
        }
    }
    Ok((cursor.offset(), Value::Null))
}

fn payload(record: &Record<'_>) -> Value {
    serde_json::from_str(record.payload()).unwrap_or_default()
}
