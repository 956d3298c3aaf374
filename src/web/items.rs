//! An item as the JSON that the page draws.

use serde_json::{Value, json};

use crate::transcript::{Block, Body, Ending, Item, Message, Note, Part, ToolCall};

/// A second's worth, on a link of 256 kbit/s.
pub(super) const LARGE_BYTES: usize = 32 << 10;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Size {
    /// Without a large attachment, a large call's input and output, or a question's copy of its call.
    Brief,
    Whole,
}

/// `None` for an item that the page does not show.
pub(super) fn item(item: &Item, size: Size) -> Option<Value> {
    let mut left_out = 0;
    let mut message = |own: &Message| {
        let blocks = own.blocks.iter().map(|own| match own {
            Block::Other(raw) if size == Size::Brief && raw.get().len() > LARGE_BYTES => {
                left_out += raw.get().len();
                json!({"type": block(own)["type"], "leftOut": raw.get().len()})
            }
            _ => block(own),
        });
        let blocks = Value::from_iter(blocks);
        json!({"actor": own.author, "continues": own.continues, "blocks": blocks})
    };
    let (kind, data) = match &item.body {
        Body::Prompt(prompt) => ("user", message(prompt)),
        Body::Message(own) => ("agent", message(own)),
        Body::Thought(thought) => ("thought", message(thought)),
        Body::ToolCall(call) if size == Size::Brief && item.bytes() > LARGE_BYTES => {
            left_out = item.bytes();
            ("tool", headline(call))
        }
        Body::ToolCall(call) => ("tool", tool_call(call)),
        Body::Plan(plan) => {
            let steps = plan.steps.iter();
            let steps =
                steps.map(|step| json!({"content": step.text, "status": step.status.as_str()}));
            let entries = Value::from_iter(steps);
            (
                "plan",
                json!({"entries": entries, "content": plan.text, "isRemoved": plan.is_removed}),
            )
        }
        Body::Question(question) => {
            let mut data = json!({"toolCallId": question.call.id, "title": question.call.title});
            match size {
                Size::Brief => left_out = item.bytes(),
                Size::Whole => data["call"] = tool_call(&question.call),
            }
            if let Some(verdict) = &question.verdict {
                data["allowed"] = verdict.is_allowed.into();
                data["withdrawn"] = verdict.is_withdrawn.into();
                data["actor"] = json!(verdict.actor);
                data["choice"] = json!(verdict.choice);
            }
            ("decision", data)
        }
        Body::Compaction(own) => {
            let summary = Value::from_iter(own.summary.blocks.iter().map(block));
            (
                "compaction",
                json!({"status": own.status.as_str(), "summary": summary, "error": own.error}),
            )
        }
        Body::Ending(own) => ("ending", ending(own)?),
        Body::Note(Note::Forked(origin)) => ("forked", json!({"parent": origin})),
        Body::Note(Note::Imported) => ("imported", Value::Null),
        Body::Note(Note::QueueCleared) => ("cleared", Value::Null),
        Body::Note(Note::Redacted) => ("redacted", Value::Null),
        Body::Note(Note::Lost) => ("lost", Value::Null),
        Body::Note(Note::Notice(notice)) => ("notice", json!(notice)),
        Body::Note(Note::Mode(_) | Note::Title(_)) => return None,
    };
    let mut drawn = json!({"offset": item.offset, "ts": item.ts, "turnId": item.turn, "isOpen": item.is_open, "type": kind});
    drawn["data"] = data;
    if left_out > 0 {
        drawn["leftOut"] = left_out.into();
    }
    Some(drawn)
}

fn block(block: &Block) -> Value {
    match block {
        Block::Text(text) => json!({"type": "text", "text": text}),
        Block::Other(raw) => raw.get().parse().unwrap_or_default(),
    }
}

fn headline(call: &ToolCall) -> Value {
    json!({"toolCallId": call.id, "title": call.title, "status": call.status.as_str(), "isAmendment": call.is_amendment})
}

/// In ACP's words, as a question has it.
pub(super) fn tool_call(call: &ToolCall) -> Value {
    let content = call.content.iter().map(|part| match part {
        Part::Block(own) => json!({"type": "content", "content": block(own)}),
        Part::Diff(diff) => {
            json!({"type": "diff", "path": diff.path, "oldText": diff.old, "newText": diff.new})
        }
        Part::Other(raw) => raw.get().parse().unwrap_or_default(),
    });
    let mut data = headline(call);
    data["streamed"] = call.streamed.as_str().into();
    if !call.content.is_empty() {
        data["content"] = content.collect();
    }
    for (name, raw) in [
        ("rawInput", &call.input),
        ("locations", &call.locations),
        ("rawOutput", &call.raw_output),
    ] {
        if let Some(raw) = raw {
            data[name] = raw.get().parse().unwrap_or_default();
        }
    }
    data
}

/// In the words of a `turn_completed` record.
fn ending(ending: &Ending) -> Option<Value> {
    Some(match ending {
        Ending::Completed => return None,
        Ending::Stopped(reason) => json!({"outcome": "completed", "stopReason": reason}),
        Ending::Cancelled(reason) => json!({"outcome": "cancelled", "reason": reason}),
        Ending::NotRun(why) => json!({"notRun": why}),
        Ending::Orphaned { will_resume } => {
            json!({"outcome": "orphaned", "willResume": will_resume})
        }
        Ending::LeftBehind(copy) => json!({"outcome": "orphaned", "closedBy": copy}),
        Ending::Failed { error, details } => {
            json!({"outcome": "failed", "error": error, "details": details})
        }
    })
}
