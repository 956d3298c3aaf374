//! Keeps an agent's cursors anchored to what the client has been sent.
//!
//! A wrapped agent anchors to its echo of a prompt. The journal has the prompt itself, which clients
//! know by its turn.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::fields::{fingerprint, parse, set, take};
use super::lookback::scan_before;
use super::stock::{prompt_id, sub_session};
use crate::id::TurnId;
use crate::journal::{Journal, Record, Taint};
use crate::offers::Takes;
use crate::session::agent_cursor::Anchor;
use crate::session::{is_withdrawn_start, kind};

const MOST_REMEMBERED: usize = 1 << 16;

#[derive(Default)]
pub(super) struct Cursors {
    /// By the fingerprint of the agent's id for a user's message: its turn, or `None` if it is
    /// stored under that id.
    messages: HashMap<u64, Option<TurnId>>,
    /// The latest turn with a prompt. A resumed one has none.
    prompted: Option<TurnId>,
    withdrawn: Option<TurnId>,
    has_looked_back: bool,
    hidden: HashSet<u64>,
    /// Those whose place a fork could not find, and a sub-agent's.
    unforkable: HashSet<u64>,
}

impl Cursors {
    pub(super) fn note(&mut self, record: &Record<'_>) {
        let turn = match (record.kind(), record.taint()) {
            _ if is_withdrawn_start(record) => return self.withdrawn = record.turn(),
            (kind::SESSION_UPDATE, Taint::User) if record.turn() != self.withdrawn => {
                return self.prompted = record.turn();
            }
            (kind::PROMPT_ECHO, _) if record.turn() == self.prompted => record.turn(),
            (kind::SESSION_UPDATE, Taint::System)
                if record.payload().contains("user_message_chunk") =>
            {
                None
            }
            _ => return,
        };
        if self.messages.len() >= MOST_REMEMBERED {
            self.messages.clear();
        }
        let id = fingerprint(parse(record.payload())["messageId"].as_str());
        self.messages.insert(id, turn);
    }

    /// The update as this client is to have it. A cursor is hidden with what it is anchored to.
    /// `from` is the attach's first offset.
    pub(super) fn show(
        &mut self,
        record: &Record<'_>,
        takes: Takes,
        journal: &Journal,
        from: u64,
    ) -> Option<Value> {
        let mut update = parse(record.payload());
        let id = fingerprint((sub_session(record), update["cursorId"].as_str()));
        let is_unplaced = update["anchor"].is_object()
            && (sub_session(record).is_some() || Anchor::of(&update["anchor"]).is_none());
        if is_unplaced && self.unforkable.len() < MOST_REMEMBERED {
            self.unforkable.insert(id);
        }
        if let Some(capabilities) = update.get_mut("capabilities")
            && (is_unplaced || self.unforkable.contains(&id))
        {
            take(capabilities, "fork");
        }
        let is_shown = match update["anchor"]["type"].as_str() {
            Some("compaction") => takes.compaction,
            Some("session_message") => takes.sub_agents,
            Some("user_message") => self.anchor(&mut update["anchor"], journal, from),
            _ => !self.hidden.contains(&id),
        };
        if !is_shown && self.hidden.len() < MOST_REMEMBERED {
            self.hidden.insert(id);
        }
        is_shown.then_some(update)
    }

    /// Returns whether clients know the message.
    fn anchor(&mut self, anchor: &mut Value, journal: &Journal, from: u64) -> bool {
        let id = fingerprint(anchor["messageId"].as_str());
        if !self.messages.contains_key(&id) && !std::mem::replace(&mut self.has_looked_back, true) {
            let mut earlier = Self::default();
            scan_before(journal, from, |record| earlier.note(record));
            earlier.messages.extend(self.messages.drain());
            self.messages = earlier.messages;
        }
        if let Some(Some(turn)) = self.messages.get(&id) {
            set(anchor, "messageId", prompt_id(*turn));
        }
        self.messages.contains_key(&id)
    }
}
