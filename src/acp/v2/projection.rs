//! One attach's records as the updates of version 2.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::activity::{Activity, State, failure};
use super::messages::{MessageId, Messages, Run};
use super::output::Output;
use super::settings::Settings;
use super::updates::{GivenId, Role, Update};
use super::{commands, tool_calls};
use crate::acp::fields::{fingerprint, parse, set, set_if_missing, take};
use crate::acp::frames::with_payload;
use crate::acp::projector::Projector;
use crate::acp::prompts::Prompts;
use crate::acp::stock::{self, sub_session};
use crate::acp::sub_agents::ANNOUNCEMENT;
use crate::acp::view::{Shown, View, asking_sub_agent};
use crate::journal::{Journal, Record};
use crate::session::{Loaded, given_title, kind};

/// Past this many, a message is no longer emptied first.
const MOST_REMEMBERED: usize = 1 << 18;

/// How an attach begins.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Opening {
    /// The response has come first, and has said all there is to say of the state.
    New,
    Resume,
    /// A resume with `replayFrom`.
    Replay,
}

pub(super) struct Start {
    pub(super) opening: Opening,
    pub(super) from: u64,
    pub(super) watermark: u64,
    pub(super) settings: Settings,
    /// Only then may it be told a dead agent's last words.
    pub(super) is_for_owner: bool,
}

pub(super) struct Projection {
    session: Arc<Loaded>,
    journal: Arc<Journal>,
    start: Start,
    output: Output,
    messages: Messages,
    /// As of the watermark, until the history has ended.
    activity: Activity,
    /// The state at the watermark.
    snapshot: Value,
    /// The options that the client was last sent.
    options: Vec<Value>,
    /// The fingerprints of the agent's own message ids in the history.
    seen: HashSet<u64>,
    view: View,
    /// What the history's usage comes to, to follow the response.
    usage: Option<Value>,
    chunk: String,
}

impl Projection {
    pub(super) fn new(session: &Arc<Loaded>, start: Start, output: Output, view: View) -> Self {
        let journal = Arc::clone(session.journal());
        let activity = Activity::at(&journal, start.watermark).ok();
        let snapshot = match &activity {
            Some(activity) => activity.snapshot(&journal, start.watermark),
            None => json!({"state": "unknown"}),
        };
        Self {
            session: Arc::clone(session),
            journal,
            options: start.settings.options(),
            start,
            output,
            messages: Messages::default(),
            activity: activity.unwrap_or_default(),
            snapshot,
            seen: HashSet::new(),
            view,
            usage: None,
            chunk: String::new(),
        }
    }

    fn is_live(&self, record: &Record<'_>) -> bool {
        record.offset().get() > self.start.watermark
    }

    /// `None` if it has not been seen, and there is no room to remember it.
    fn is_first_sight(&mut self, fingerprint: u64) -> Option<bool> {
        if self.seen.len() < MOST_REMEMBERED {
            Some(self.seen.insert(fingerprint))
        } else {
            self.seen.contains(&fingerprint).then_some(false)
        }
    }

    #[cold]
    fn announce(&mut self, out: &mut Vec<u8>, is_live: bool) {
        for one in std::mem::take(&mut self.view.announcements) {
            self.output.unplaced(out, one.under.as_deref(), &one.update);
            if is_live {
                self.write_child_state(out, &one.update);
            }
        }
    }

    /// Version 1 tells a sub-agent's state only to its parent.
    fn write_child_state(&mut self, out: &mut Vec<u8>, announcement: &Value) {
        if announcement["state"].is_object() {
            let child = announcement["sessionId"].to_string();
            let update = state_update(announcement["state"].clone());
            self.output.unplaced(out, Some(&child), &update);
        }
    }

    fn write_announcement(&mut self, out: &mut Vec<u8>, record: &Record<'_>) {
        let update = parse(record.payload());
        if self.is_live(record) && update["state"].is_object() {
            // The record's own frame is the last, and its state cannot precede the announcement.
            let bare = json!({"sessionUpdate": ANNOUNCEMENT, "sessionId": update["sessionId"]});
            if self.is_first_sight(fingerprint(update["sessionId"].as_str())) != Some(false) {
                self.output.unplaced(out, sub_session(record), &bare);
            }
            self.write_child_state(out, &update);
        }
        self.output.last(out, record, record.payload());
    }

    /// Each sub-agent has a replay of its own. One that is not idle is then announced as it is now.
    fn end_sub_agents_history(&mut self, out: &mut Vec<u8>) {
        let mut busy = Vec::new();
        for (child, parent, latest) in self.view.sub_agents.told() {
            if self.start.opening == Opening::Replay {
                self.output.unplaced(out, Some(child), &replay_complete());
            }
            if latest["state"]["state"]
                .as_str()
                .is_some_and(|state| state != "idle")
            {
                busy.push((parent.map(str::to_owned), latest.clone()));
            }
        }
        for (parent, latest) in busy {
            self.output.unplaced(out, parent.as_deref(), &latest);
            self.write_child_state(out, &latest);
        }
    }

    /// A message between agents or a summary is emptied before its chunks are replayed.
    fn write_streamed(&mut self, out: &mut Vec<u8>, record: &Record<'_>, name: &str) {
        let (whole, id, content) = match name.starts_with("compaction") {
            true => ("compaction_update", "compactionId", "summary"),
            false => ("session_message", "messageId", "content"),
        };
        let mut update = parse(record.payload());
        let entity = fingerprint((sub_session(record), whole, update[id].as_str()));
        if self.is_first_sight(entity) == Some(true) {
            if name == whole {
                set_if_missing(&mut update, content, json!([]));
                return self.output.last(out, record, &update.to_string());
            }
            let empty = json!({"sessionUpdate": whole, id: update[id], content: []});
            self.output.unplaced(out, sub_session(record), &empty);
        }
        self.output.last(out, record, record.payload());
    }

    /// It is a patch in version 2, where a null would clear what version 1 only leaves unsaid.
    fn usage(&mut self, record: &Record<'_>) -> Option<Value> {
        let mut update = parse(record.payload());
        let members = update.as_object_mut()?;
        members.retain(|_, value| !value.is_null());
        if self.is_live(record) {
            return Some(update);
        }
        if sub_session(record).is_none() {
            if let Some(cost) = self
                .usage
                .as_mut()
                .and_then(|earlier| take(earlier, "cost"))
            {
                set_if_missing(&mut update, "cost", cost);
            }
            self.usage = Some(update);
        }
        None
    }

    /// A client may still hold a message that is replayed, and would then have its text twice.
    #[cold]
    fn empty_message(&mut self, out: &mut Vec<u8>, record: &Record<'_>, role: Role, id: Value) {
        let update = json!({"sessionUpdate": role.whole_message(), "messageId": id, "content": []});
        self.output.unplaced(out, sub_session(record), &update);
    }

    fn write_named_chunk(&mut self, out: &mut Vec<u8>, record: &Record<'_>, role: Role, id: &str) {
        // After any other start, the message may have begun earlier.
        if self.start.from == 1
            && !self.is_live(record)
            && self.is_first_sight(fingerprint((sub_session(record), role, id))) == Some(true)
        {
            self.empty_message(out, record, role, parse(id));
        }
        self.output.last(out, record, record.payload());
    }

    #[inline]
    fn write_chunk(&mut self, out: &mut Vec<u8>, record: &Record<'_>, run: Run, id: GivenId<'_>) {
        if matches!(id, GivenId::Unusable) {
            let mut update = parse(record.payload());
            set(&mut update, "messageId", run.id.text());
            return self.output.last(out, record, &update.to_string());
        }
        self.chunk.clear();
        self.chunk.push_str(r#"{"messageId":""#);
        run.id.push_to(&mut self.chunk);
        self.chunk.push_str("\",");
        self.chunk.push_str(&record.payload()[1..]);
        self.output.last(out, record, &self.chunk);
        self.chunk.clear();
        self.chunk.shrink_to(4096);
    }

    fn write_update(&mut self, out: &mut Vec<u8>, record: &Record<'_>, name: &str) {
        let (is_live, is_own) = (self.is_live(record), sub_session(record).is_none());
        let stored = || parse(record.payload());
        let update = match name {
            "tool_call" | "tool_call_update" => Some(tool_calls::update(stored())),
            "plan" => Some(plan_update(stored())),
            commands::UPDATE => is_live.then(|| {
                let mut update = stored();
                commands::rewrite(&mut update);
                update
            }),
            "current_mode_update" | "config_option_update" if is_live && is_own => {
                self.start.settings.note(&stored());
                self.options_if_changed()
            }
            "config_option_update" if is_live => {
                Some(options_update(&Settings(stored()).options()))
            }
            "current_mode_update" | "config_option_update" => None,
            "usage_update" => self.usage(record),
            "session_info_update" if !is_live => None,
            ANNOUNCEMENT => return self.write_announcement(out, record),
            "session_message"
            | "session_message_chunk"
            | "compaction_update"
            | "compaction_summary_chunk"
                if !is_live && self.start.from == 1 =>
            {
                return self.write_streamed(out, record, name);
            }
            // These are ours to send.
            "replay_complete" => None,
            "state_update" if is_own => None,
            _ => return self.output.last(out, record, record.payload()),
        };
        self.output.all(out, record, Vec::from_iter(update));
    }

    fn options_if_changed(&mut self) -> Option<Value> {
        let before = std::mem::replace(&mut self.options, self.start.settings.options());
        (before != self.options).then(|| options_update(&self.options))
    }

    /// For a record that is no update.
    fn write_event(&mut self, out: &mut Vec<u8>, record: &Record<'_>) {
        let (mut updates, mut ending) = (Vec::new(), Value::Null);
        match record.kind() {
            kind::SESSION_SETTINGS if self.is_live(record) => {
                self.start.settings = Settings(parse(record.payload()));
                updates.extend(self.options_if_changed());
            }
            // Those who are asked apply the question's tool call, so every reader must.
            kind::PERMISSION_REQUESTED => {
                let mut question = parse(record.payload());
                self.view.request(&mut question);
                self.announce(out, self.is_live(record));
                let call = take(&mut question, "toolCall").map(tool_calls::update);
                match call.as_ref().zip(asking_sub_agent(&question)) {
                    Some((call, child)) => self.output.unplaced(out, Some(&child), call),
                    None => updates.extend(call),
                }
            }
            kind::TURN_COMPLETED => {
                ending = parse(record.payload());
                updates = self.loose_ends(record, &ending);
            }
            _ => {}
        }
        if self.is_live(record)
            && let Some(state) = self.activity.note(record)
        {
            let mut update = state_update(state.describe(&ending));
            if state == State::Idle
                && let Some(last_words) = self.last_words(record)
                && let Some(error) = update.get_mut("error")
            {
                error["data"]["stderr"] = last_words.into();
            }
            updates.push(update);
        }
        self.output.all(out, record, updates);
    }

    fn last_words(&self, ending: &Record<'_>) -> Option<String> {
        let turn = ending.turn().filter(|_| self.start.is_for_owner)?;
        self.session.last_words(turn)
    }

    /// What a turn that was cut short leaves in the conversation. The state does not do for that:
    /// it is not replayed, and tells only of the last turn to end.
    fn loose_ends(&self, record: &Record<'_>, ending: &Value) -> Vec<Value> {
        let status = match failure(ending) {
            Some(_) => "failed",
            None if ending["stopReason"] == "cancelled" => "cancelled",
            None => return Vec::new(),
        };
        let mut updates = tool_calls::end_open(&self.journal, record, status);
        if let Some(notice) = stock::failure_notice(record, false, |_| None) {
            let text = parse(&notice)["content"]["text"].take();
            updates.push(json!({
                "sessionUpdate": "agent_message", "messageId": MessageId::At(record.offset()).text(),
                "content": [{"type": "text", "text": text.as_str().map(str::trim)}],
            }));
        }
        updates
    }

    #[inline]
    fn write_shown(&mut self, out: &mut Vec<u8>, record: &Record<'_>) {
        let update = Update::of(record);
        let run = self.messages.note(&self.journal, record, update.as_ref());
        if !self.view.announcements.is_empty() {
            self.announce(out, self.is_live(record));
        }
        match (update, run) {
            (Some(Update::Chunk(role, GivenId::Text(id))), _) => {
                self.write_named_chunk(out, record, role, id);
            }
            (_, Some(run)) if run.is_withdrawn => {
                self.output.all(out, record, vec![withdrawn_block(record)]);
            }
            (Some(Update::Chunk(role, given)), Some(run)) => {
                if run.chunks == 1 && !self.is_live(record) {
                    self.empty_message(out, record, role, run.id.text().into());
                }
                self.write_chunk(out, record, run, given);
            }
            (Some(Update::Other(name)), _) => self.write_update(out, record, &name),
            _ => self.write_event(out, record),
        }
    }
}

impl Projector for Projection {
    fn write(&mut self, out: &mut Vec<u8>, record: &Record<'_>, _: &Mutex<Prompts>) {
        match self.view.show(record) {
            Shown::AsStored => self.write_shown(out, record),
            Shown::As(payload) => self.write_shown(out, &with_payload(record, &payload)),
            Shown::Not => self.output.all(out, record, Vec::new()),
        }
    }

    fn end_history(&mut self, out: &mut Vec<u8>) {
        self.output.stop_merging(out);
        if self.start.opening == Opening::Replay {
            self.output.unplaced(out, None, &replay_complete());
        }
        self.end_sub_agents_history(out);
        if self.start.opening != Opening::New
            && let Ok(Some(title)) = given_title(&self.journal)
        {
            let update = json!({"sessionUpdate": "session_info_update", "title": title});
            self.output.unplaced(out, None, &update);
        }
        // A new session is idle until it says otherwise.
        if self.start.opening != Opening::New || self.snapshot["state"] != "idle" {
            let update = state_update(self.snapshot.take());
            self.output.unplaced(out, None, &update);
        }
    }

    fn begin_live(&mut self, out: &mut Vec<u8>) {
        if let Some(update) = self.usage.take() {
            self.output.unplaced(out, None, &update);
        }
    }

    fn end_deleted(&mut self, out: &mut Vec<u8>) {
        if self.activity.state() != State::Idle {
            let update = state_update(json!({"state": "idle", "stopReason": "cancelled"}));
            self.output.unplaced(out, None, &update);
        }
    }

    fn request(&mut self, out: &mut Vec<u8>, method: &str, params: &mut Value) {
        self.view.request(params);
        self.announce(out, true);
        if method == "session/request_permission" {
            tool_calls::rewrite_question(params);
        }
    }
}

fn replay_complete() -> Value {
    json!({"sessionUpdate": "replay_complete"})
}

/// Version 2 forbids a user's message for a prompt that was not inserted, so a note quotes it.
fn withdrawn_block(record: &Record<'_>) -> Value {
    let mut block = take(&mut parse(record.payload()), "content").unwrap_or_default();
    if let Some(text) = block["text"].as_str() {
        block["text"] = format!("> {}", text.replace('\n', "\n> ")).into();
    }
    json!({
        "sessionUpdate": "agent_message", "messageId": MessageId::At(record.offset()).text(),
        "content": [{"type": "text", "text": "[This prompt waited, and was not run:]\n\n"}, block],
    })
}

fn state_update(mut state: Value) -> Value {
    set(&mut state, "sessionUpdate", "state_update");
    state
}

fn options_update(options: &[Value]) -> Value {
    json!({"sessionUpdate": "config_option_update", "configOptions": options})
}

/// Version 1 has one plan, which each update replaces.
fn plan_update(mut update: Value) -> Value {
    let entries = take(&mut update, "entries").unwrap_or(json!([]));
    set(&mut update, "sessionUpdate", "plan_update");
    let plan = json!({"type": "items", "planId": "rejoin-plan", "entries": entries});
    set(&mut update, "plan", plan);
    update
}
