//! Sends a client what a session's records do to its items, in place of the records.
//!
//! A frame only says how far the journal has come. The records are read from the disk, as the
//! history is, so an item is the same live and later.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::gateway::Gateway;
use super::items::{self, LARGE_BYTES, Size};
use crate::error::Result;
use crate::id::{Offset, SessionId, TurnId};
use crate::journal::{Cursor, Journal};
use crate::jsonrpc;
use crate::session::kind;
use crate::threads::{Permit, Quota};
use crate::transcript::{Body, Change, Fold, Item, Transcript};

const MOST_SESSIONS: usize = 4096;
/// The updates that are part of no item, and that a client shows beside the conversation.
const STATE_UPDATES: [&str; 5] = [
    "available_commands_update",
    "config_option_update",
    "current_mode_update",
    "session_info_update",
    "usage_update",
];

/// The attaches of one connection whose rider has `items`.
pub(super) struct Following {
    gateway: Arc<Gateway>,
    followers: Mutex<HashMap<SessionId, Arc<Mutex<Follower>>>>,
    quota: Quota,
}

struct Follower {
    gateway: Arc<Gateway>,
    session: SessionId,
    /// The client's number for this attach, by which it knows an earlier one's messages.
    attach: u64,
    /// The first record that the client has not been told of. From the tip, the first frame says.
    next: Option<u64>,
    /// Opened for the first record, since most attaches of an inbox get none.
    reading: Option<(Arc<Journal>, Cursor, Fold)>,
    _permit: Permit,
}

/// A run of one session's frames that have been taken, with the offset after them.
#[derive(Default)]
pub(super) struct Due(Option<(Arc<Mutex<Follower>>, u64)>);

#[derive(Deserialize)]
struct Frame<'a> {
    method: &'a str,
    #[serde(borrow)]
    params: Params<'a>,
}

#[derive(Deserialize)]
struct Params<'a> {
    #[serde(rename = "sessionId")]
    session: &'a str,
    offset: Option<u64>,
    kind: Option<String>,
    update: Option<Update>,
    #[serde(rename = "_meta")]
    meta: Option<Meta>,
}

#[derive(Deserialize)]
struct Update {
    #[serde(rename = "sessionUpdate", default)]
    kind: Value,
}

#[derive(Deserialize)]
struct Meta {
    #[serde(rename = "raxol.io")]
    position: Position,
}

#[derive(Deserialize)]
struct Position {
    offset: u64,
}

impl Following {
    pub(super) fn new(gateway: &Arc<Gateway>) -> Self {
        Self {
            gateway: Arc::clone(gateway),
            followers: Mutex::default(),
            quota: Quota::new("sessions followed on one connection", MOST_SESSIONS),
        }
    }

    /// For an attach with this rider, which replaces any earlier one.
    pub(super) fn begin(&self, session: &SessionId, rider: &Value) -> Result<()> {
        self.end(session);
        let Some(attach) = rider["items"].as_u64() else {
            return Ok(());
        };
        let from = rider["fromOffset"].as_u64().unwrap_or(1).max(1);
        let follower = Follower {
            gateway: Arc::clone(&self.gateway),
            session: session.clone(),
            attach,
            next: (rider["historyPolicy"] != "tip").then_some(from),
            reading: None,
            _permit: self.quota.take()?,
        };
        let follower = Arc::new(Mutex::new(follower));
        self.followers.lock().insert(session.clone(), follower);
        Ok(())
    }

    pub(super) fn end(&self, session: &SessionId) {
        self.followers.lock().remove(session);
    }

    /// Whether items stand in for this line. If not, `batch` has gained all that must precede it.
    pub(super) fn takes(&self, line: &str, due: &mut Due, batch: &mut String) -> bool {
        let mut is_taken = false;
        if let Some((follower, Frame { method, params })) = self.read(line) {
            let offset = params
                .offset
                .or(params.meta.map(|meta| meta.position.offset));
            let next = match (method, offset) {
                ("_raxol/session.caught_up", next) => next,
                ("session/update", Some(offset)) => {
                    let kind = params.update.map(|update| update.kind).unwrap_or_default();
                    is_taken = !STATE_UPDATES.iter().any(|own| kind == *own);
                    Some(offset + 1)
                }
                ("_raxol/session.record", Some(offset)) => {
                    let is_state = matches!(
                        params.kind.as_deref(),
                        Some(kind::SESSION_SETTINGS | kind::TURN_COMPLETED)
                    );
                    is_taken = line.len() > LARGE_BYTES && !is_state;
                    Some(offset + 1)
                }
                _ => None,
            };
            if let Some(next) = next {
                if !matches!(&due.0, Some((known, _)) if Arc::ptr_eq(known, &follower)) {
                    due.write(batch);
                    let mut own = follower.lock();
                    own.next = own.next.or(offset);
                }
                due.0 = Some((follower, next));
            }
        }
        if !is_taken {
            due.write(batch);
        }
        is_taken
    }

    fn read<'a>(&self, line: &'a str) -> Option<(Arc<Mutex<Follower>>, Frame<'a>)> {
        if self.followers.lock().is_empty() {
            return None;
        }
        let frame: Frame<'a> = serde_json::from_str(line).ok()?;
        let session: SessionId = frame.params.session.parse().ok()?;
        Some((Arc::clone(self.followers.lock().get(&session)?), frame))
    }
}

impl Due {
    /// Adds one `_rejoin/items` for the whole run.
    pub(super) fn write(&mut self, batch: &mut String) {
        let Some((follower, until)) = self.0.take() else {
            return;
        };
        let mut follower = follower.lock();
        let told = follower.advance(until);
        let mut params = told.unwrap_or_else(|error| json!({"error": error.to_string()}));
        params["sessionId"] = json!(follower.session);
        params["attach"] = follower.attach.into();
        *batch += &jsonrpc::call(None, "_rejoin/items", &params);
    }
}

impl Follower {
    fn advance(&mut self, until: u64) -> Result<Value> {
        let from = self.next.unwrap_or(until);
        if until <= from {
            return Ok(json!({"from": from, "next": from, "changes": []}));
        }
        let (journal, mut cursor, mut fold) = match self.reading.take() {
            Some(reading) => reading,
            None => {
                let journal = self.gateway.journal(&self.session)?;
                let (cursor, fold) = Transcript::new(Arc::clone(&journal), from).follow()?;
                (journal, cursor, fold)
            }
        };
        if journal.high() + 1 < until {
            journal.refresh()?;
        }
        let (mut changes, mut last_turn) = (Changes::default(), None);
        while cursor.offset() < until && cursor.has_next() {
            let record = cursor.read()?;
            last_turn = last_turn.max(record.turn());
            fold.push(&record, |change| changes.note(change));
        }
        let (next, changes) = (cursor.offset(), changes.draw(&fold));
        (self.next, self.reading) = (Some(next), Some((journal, cursor, fold)));
        let last_turn = last_turn.map_or(0, TurnId::get);
        Ok(json!({"from": from, "next": next, "lastTurn": last_turn, "changes": changes}))
    }
}

/// At most one for each item, however many records changed it.
#[derive(Default)]
struct Changes(BTreeMap<Offset, Pending>);

enum Pending {
    Text {
        text: String,
        is_open: bool,
    },
    /// The item is open, and is sent as the last record leaves it.
    Open,
    Whole(Option<Value>),
}

impl Changes {
    fn note(&mut self, change: Change<'_>) {
        match change {
            Change::Began(item) | Change::Block(item, _) | Change::Revised(item) => {
                self.0.insert(item.offset, Pending::Open);
            }
            Change::Text(item, more) => {
                let pending = self.of(item);
                if let Pending::Text { text, .. } = pending {
                    text.push_str(more);
                    if text.len() > LARGE_BYTES && matches!(item.body, Body::ToolCall(_)) {
                        *pending = Pending::Open;
                    }
                }
            }
            Change::Whole(item) => match (self.of(&item), &item.body) {
                (
                    Pending::Text { is_open, .. },
                    Body::Prompt(_) | Body::Message(_) | Body::Thought(_),
                ) => *is_open = false,
                (pending, _) => *pending = Pending::Whole(items::item(&item, Size::Brief)),
            },
        }
    }

    fn of(&mut self, item: &Item) -> &mut Pending {
        self.0.entry(item.offset).or_insert(Pending::Text {
            text: String::new(),
            is_open: true,
        })
    }

    fn draw(mut self, fold: &Fold) -> Value {
        // A question adds what it says to its call, and the fold reports no change of that.
        for asked in fold
            .open()
            .filter(|item| matches!(item.body, Body::Question(_)))
        {
            let is_about = |item: &&Item| matches!((&asked.body, &item.body), (Body::Question(own), Body::ToolCall(call)) if own.call.id == call.id);
            if self.0.contains_key(&asked.offset)
                && let Some(call) = fold.open().find(is_about)
            {
                self.0.insert(call.offset, Pending::Open);
            }
        }
        let drawn = self
            .0
            .into_iter()
            .filter_map(|(offset, pending)| match pending {
                Pending::Text { text, is_open } => {
                    Some(json!({"offset": offset, "text": text, "isOpen": is_open}))
                }
                Pending::Open => {
                    items::item(fold.open().find(|item| item.offset == offset)?, Size::Brief)
                }
                Pending::Whole(item) => item,
            });
        drawn.collect()
    }
}
