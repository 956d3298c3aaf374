//! For an editor that shows updates only during a load or a prompt of its own, as CodeCompanion
//! does. What it would drop is kept for its next prompt.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use super::projector::Projector;
use super::prompts::Prompts;
use crate::id::SessionId;
use crate::journal::{Record, Taint};
use crate::jsonrpc;
use crate::session::{Loaded, kind};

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
    /// Frames, the oldest first.
    missed: VecDeque<Vec<u8>>,
    missed_bytes: usize,
    has_skipped: bool,
}

impl Inattentive {
    pub(super) fn new(inner: Box<dyn Projector>, session: &Arc<Loaded>, is_loading: bool) -> Self {
        Self {
            inner,
            session: Arc::clone(session),
            is_loading,
            ends_in_prompt: false,
            missed: VecDeque::new(),
            missed_bytes: 0,
            has_skipped: false,
        }
    }

    fn keep(&mut self, frames: Vec<u8>) {
        self.missed_bytes += frames.len();
        self.missed.push_back(frames);
        while self.missed_bytes > KEPT_BYTES
            && let Some(oldest) = self.missed.pop_front()
        {
            self.missed_bytes -= oldest.len();
            self.has_skipped = true;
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
            return self.inner.write(out, record, prompts);
        }
        if prompts.lock().has_any(self.session.id()) {
            self.prompted(out);
            return self.inner.write(out, record, prompts);
        }
        let start = out.len();
        self.inner.write(out, record, prompts);
        // It heeds titles, commands and options at any time.
        let is_state = record.kind() == kind::SESSION_UPDATE && record.taint() == Taint::System;
        if !is_state && out.len() > start {
            self.keep(out.split_off(start));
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
        out.extend(std::mem::take(&mut self.missed).into_iter().flatten());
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
    let params = json!({"sessionId": session, "update": update});
    out.extend(jsonrpc::call(None, "session/update", &params).bytes());
}
