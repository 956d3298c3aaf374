//! For an editor that shows updates only during a load or a prompt of its own, as CodeCompanion
//! does. What it would drop is kept for its next prompt.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use super::projector::Projector;
use super::prompts::Prompts;
use super::stock::sub_session;
use crate::id::SessionId;
use crate::journal::{Record, Taint};
use crate::jsonrpc;
use crate::session::{Loaded, is_tool_call_open, kind};

const KEPT_BYTES: usize = 1 << 20;
const ASKING: &str = "\n\n[The agent is waiting for your answer. Send a message, such as \"go on\", to see its question.]\n";
const WORKING: &str =
    "\n\n[The agent is still working. Send a message, such as \"go on\", to see the rest.]\n";
const SILENT: &str = "[The agent wrote no answer.]\n";
const SKIPPED: &str =
    "[Some of what came meanwhile is left out. Load the session again to see it.]\n\n";

/// No capability says so.
pub(super) fn is_inattentive(hello: &Map<String, Value>) -> bool {
    (hello.get("clientInfo")).is_some_and(|info| info["name"] == "CodeCompanion.nvim")
}

pub(super) struct Inattentive {
    inner: Box<dyn Projector>,
    session: Arc<Loaded>,
    /// The editor has asked for the history, and shows it.
    is_loading: bool,
    /// The agent has written nothing since the latest prompt.
    ends_in_prompt: bool,
    /// The agent has written live in the present turn.
    is_in_answer: bool,
    /// The oldest first.
    missed: VecDeque<Missed>,
    missed_bytes: usize,
    has_skipped: bool,
}

struct Missed {
    /// The open tool call of the history that these belong to.
    call: Option<String>,
    frames: Vec<u8>,
}

impl Inattentive {
    pub(super) fn new(inner: Box<dyn Projector>, session: &Arc<Loaded>, is_loading: bool) -> Self {
        Self {
            inner,
            session: Arc::clone(session),
            is_loading,
            ends_in_prompt: false,
            is_in_answer: false,
            missed: VecDeque::new(),
            missed_bytes: 0,
            has_skipped: false,
        }
    }

    fn keep(&mut self, call: Option<String>, frames: Vec<u8>) {
        self.missed_bytes += frames.len();
        self.missed.push_back(Missed { call, frames });
        while self.missed_bytes > KEPT_BYTES
            && let Some(oldest) = self.missed.pop_front()
        {
            self.missed_bytes -= oldest.frames.len();
            self.has_skipped |= !self.is_loading;
        }
    }

    /// The editor drops a history's tool calls, but needs those that are still open: a later
    /// update or a question may give no more than the id, without the title or the diff.
    fn keep_open_calls(&mut self, record: &Record<'_>) {
        if record.kind() == kind::TURN_COMPLETED {
            self.missed.clear();
            self.missed_bytes = 0;
        }
        if record.taint() != Taint::External || sub_session(record).is_some() {
            return;
        }
        let update: Value = record.payload().parse().unwrap_or_default();
        let Some(id) = update["toolCallId"].as_str() else {
            return;
        };
        let is_its = |missed: &Missed| missed.call.as_deref() == Some(id);
        let name = update["sessionUpdate"].as_str().unwrap_or_default();
        let was_open = self.missed.iter().any(is_its);
        if is_tool_call_open(name, update["status"].as_str(), was_open) {
            let mut frame = Vec::new();
            notify(&mut frame, self.session.id(), &update);
            self.keep(Some(id.to_owned()), frame);
        } else if was_open {
            self.missed.retain(|missed| !is_its(missed));
            self.missed_bytes = self.missed.iter().map(|own| own.frames.len()).sum();
        }
    }

    /// The editor shows all as one answer, so the end of another's turn gets a blank line.
    fn write_live(&mut self, out: &mut Vec<u8>, record: &Record<'_>, prompts: &Mutex<Prompts>) {
        self.inner.write(out, record, prompts);
        self.is_in_answer |= record.taint() == Taint::Agent;
        if record.kind() == kind::TURN_COMPLETED
            && std::mem::take(&mut self.is_in_answer)
            && let Some(turn) = record.turn()
            && !prompts.lock().has_begun(self.session.id(), turn)
        {
            say(out, self.session.id(), "\n\n");
        }
    }
}

impl Projector for Inattentive {
    fn write(&mut self, out: &mut Vec<u8>, record: &Record<'_>, prompts: &Mutex<Prompts>) {
        if self.is_loading {
            self.ends_in_prompt = match record.taint() {
                Taint::User => self.ends_in_prompt || record.kind() == kind::SESSION_UPDATE,
                Taint::Agent => self.ends_in_prompt && !is_message(record),
                _ => self.ends_in_prompt,
            };
            self.keep_open_calls(record);
            return self.inner.write(out, record, prompts);
        }
        if prompts.lock().has_any(self.session.id()) {
            self.prompted(out);
            return self.write_live(out, record, prompts);
        }
        let start = out.len();
        self.write_live(out, record, prompts);
        // It heeds titles, commands and options at any time.
        let is_state = record.kind() == kind::SESSION_UPDATE && record.taint() == Taint::System;
        if !is_state && out.len() > start {
            self.keep(None, out.split_off(start));
        }
    }

    /// After a history that ends in a prompt, the editor takes all its prompts for unsent ones.
    fn end_history(&mut self, out: &mut Vec<u8>) {
        self.inner.end_history(out);
        if !std::mem::take(&mut self.is_loading) {
            return;
        }
        let open_turns = self.session.journal().open_turns();
        let note = match open_turns.iter().map(|(_, is_asking)| *is_asking).max() {
            Some(true) => ASKING,
            Some(false) => WORKING,
            None if self.ends_in_prompt => SILENT,
            None => return,
        };
        say(out, self.session.id(), note);
    }

    fn begin_live(&mut self, out: &mut Vec<u8>) {
        self.inner.begin_live(out);
    }

    fn end_deleted(&mut self, out: &mut Vec<u8>) {
        self.inner.end_deleted(out);
    }

    fn request(&mut self, out: &mut Vec<u8>, method: &str, params: &mut Value) {
        self.inner.request(out, method, params);
    }

    fn prompted(&mut self, out: &mut Vec<u8>) {
        if std::mem::take(&mut self.has_skipped) {
            say(out, self.session.id(), SKIPPED);
        }
        out.extend(self.missed.drain(..).flat_map(|missed| missed.frames));
        self.missed_bytes = 0;
    }
}

fn is_message(record: &Record<'_>) -> bool {
    let update: Value = record.payload().parse().unwrap_or_default();
    update["sessionUpdate"] == "agent_message_chunk" && update["content"]["text"] != ""
}

fn say(out: &mut Vec<u8>, session: &SessionId, text: &str) {
    let content = json!({"type": "text", "text": text});
    let update = json!({"sessionUpdate": "agent_message_chunk", "content": content});
    notify(out, session, &update);
}

fn notify(out: &mut Vec<u8>, session: &SessionId, update: &Value) {
    let params = json!({"sessionId": session, "update": update});
    out.extend(jsonrpc::call(None, "session/update", &params).bytes());
}
