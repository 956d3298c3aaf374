//! Tool calls, their diffs, and the questions about them.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::patch::git_patch;
use crate::acp::fields::{list_mut, parse, set, set_if_missing, take};
use crate::acp::lookback::fold_back;
use crate::acp::stock::sub_session;
use crate::acp::view::asking_sub_agent;
use crate::journal::{Journal, Record, Taint};
use crate::session::{is_tool_call_open, kind};

const MOST_OPEN: usize = 1024;
const LONGEST_ID: usize = 1024;

/// The update for a `tool_call`, a `tool_call_update`, or the `toolCall` of a question.
pub(super) fn update(mut call: Value) -> Value {
    rewrite(&mut call);
    set(&mut call, "sessionUpdate", "tool_call_update");
    call
}

fn rewrite(call: &mut Value) {
    // A null left a field as it was, and now would clear it.
    if let Some(members) = call.as_object_mut() {
        members.retain(|_, value| !value.is_null());
    }
    // Such a terminal is one of a version 1 client's own.
    if let Some(Value::Array(content)) = call.get_mut("content") {
        content.retain(|item| item["type"] != "terminal");
    }
    for item in list_mut(call, "content") {
        if item["type"] == "diff" {
            rewrite_diff(item);
        }
    }
}

fn rewrite_diff(diff: &mut Value) {
    let Some(Value::String(path)) = take(diff, "path") else {
        return;
    };
    let (old, new) = (take(diff, "oldText"), take(diff, "newText"));
    let old = old.as_ref().and_then(Value::as_str);
    let operation = if old.is_some() { "modify" } else { "add" };
    let change = json!({"operation": operation, "path": path, "fileType": "text"});
    set(diff, "changes", json!([change]));
    let new = new.as_ref().and_then(Value::as_str);
    if let Some(text) = new.and_then(|new| git_patch(&path, old, new)) {
        set(diff, "patch", json!({"format": "git_patch", "text": text}));
    }
}

pub(super) fn rewrite_question(params: &mut Value) {
    let mut call = take(params, "toolCall").unwrap_or_default();
    rewrite(&mut call);
    let title = call["title"].as_str().filter(|title| !title.is_empty());
    set_if_missing(params, "title", title.unwrap_or("Allow this tool call?"));
    set(
        params,
        "subject",
        json!({"type": "tool_call", "toolCall": call}),
    );
}

/// The updates that end the tool calls which a turn left open, given its last record. In version 1
/// that is the client's job.
pub(super) fn end_open(journal: &Journal, ending: &Record<'_>, status: &str) -> Vec<Value> {
    let note = |calls: &mut BTreeSet<String>, record: &Record<'_>| {
        let is_own = record.turn() == ending.turn() && sub_session(record).is_none();
        if is_own && record.kind() == kind::PERMISSION_REQUESTED {
            let question = parse(record.payload());
            if asking_sub_agent(&question).is_none() {
                note_call(calls, &question["toolCall"]);
            }
        } else if is_own && record.taint() == Taint::External {
            note_call(calls, &parse(record.payload()));
        }
        is_own && record.kind() == kind::TURN_STARTED
    };
    let end = |id| json!({"sessionUpdate": "tool_call_update", "toolCallId": id, "status": status});
    let calls = fold_back(journal, ending.offset().get(), note);
    calls.into_iter().map(end).collect()
}

fn note_call(open: &mut BTreeSet<String>, call: &Value) {
    let Some(id) = call["toolCallId"].as_str() else {
        return;
    };
    // A question may be the first that is heard of a call.
    let name = call["sessionUpdate"].as_str().unwrap_or("tool_call");
    let was_open = open.remove(id);
    if is_tool_call_open(name, call["status"].as_str(), was_open)
        && open.len() < MOST_OPEN
        && id.len() <= LONGEST_ID
    {
        open.insert(id.to_owned());
    }
}
