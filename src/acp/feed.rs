//! One attach on the wire: its records, its response, and whatever must wait for its cursor.

use std::collections::{BTreeMap, HashMap, VecDeque};

use serde_json::{Value, json};

use super::connection::{Asked, Connection};
use super::outbox::{Attachment, Audience, Held, Postponed, Then};
use super::projector::Projector;
use crate::error::{Error, Result};
use crate::id::{Epoch, SessionId};
use crate::jsonrpc::{self, cancel_request};
use crate::session::{CloseReason, Event, Question, Subscription, VENDOR};

/// How much is gathered for one write.
pub(super) const BATCH_BYTES: usize = 64 << 10;
/// A feed yields after this many records even if it has sent none of them.
const BATCH_RECORDS: usize = 4096;
const MOST_REPEATED: usize = 256;

pub(super) enum Progress {
    Idle,
    Busy,
    Ended(CloseReason),
}

pub(super) struct Feed {
    session: SessionId,
    subscription: Subscription,
    audience: Audience,
    projector: Box<dyn Projector>,
    /// The response, until it is sent.
    response: Option<Postponed>,
    /// A new session's response comes before its frames; a load's, after its history.
    responds_first: bool,
    held: VecDeque<Held>,
    /// The epoch that the client was last told.
    epoch: Epoch,
    /// The wire ids of the questions and requests that were sent.
    asked: HashMap<u64, u64>,
    /// The questions among those.
    questions: BTreeMap<u64, Question>,
    /// The earlier wire ids of the questions that were put again, the oldest first.
    repeated: VecDeque<u64>,
    failure: Option<Error>,
}

impl Feed {
    pub(super) fn new(attachment: Attachment, projector: Box<dyn Projector>) -> Self {
        let Attachment {
            session,
            subscription,
            audience,
            is_new,
            response,
            ..
        } = attachment;
        Self {
            session,
            epoch: subscription.epoch().clone(),
            subscription,
            audience,
            projector,
            response: Some(response),
            responds_first: is_new,
            held: VecDeque::new(),
            asked: HashMap::new(),
            questions: BTreeMap::new(),
            repeated: VecDeque::new(),
            failure: None,
        }
    }

    pub(super) fn hold(&mut self, line: Held) {
        self.held.push_back(line);
    }

    /// Takes over the lines that an earlier attach was holding.
    pub(super) fn inherit(&mut self, mut earlier: VecDeque<Held>) {
        earlier.append(&mut self.held);
        self.held = earlier;
    }

    pub(super) fn session(&self) -> &SessionId {
        &self.session
    }

    pub(super) fn has_responded(&self) -> bool {
        self.response.is_none()
    }

    /// Adds about one batch to `out`. `Idle` means that the pump is woken when there is more.
    pub(super) fn fill(&mut self, connection: &Connection, out: &mut Vec<u8>) -> Progress {
        self.subscription.take_wakeup();
        let start = out.len();
        let progress = self.add_batch(connection, out);
        if self.epoch != *self.subscription.epoch() && self.audience == Audience::OffsetAware {
            // Another process has begun to write. The client learns that ahead of its records.
            self.epoch = self.subscription.epoch().clone();
            let params = json!({"sessionId": self.session(), "epoch": self.epoch});
            out.splice(
                start..start,
                jsonrpc::call(None, "_raxol/session.epoch", &params).into_bytes(),
            );
        }
        progress
    }

    fn add_batch(&mut self, connection: &Connection, out: &mut Vec<u8>) -> Progress {
        if self.responds_first {
            self.respond(out, Ok(()));
        }
        for record in self.subscription.records().take(BATCH_RECORDS) {
            self.projector.write(out, &record, &connection.prompts);
            if out.len() >= BATCH_BYTES {
                break;
            }
        }
        if self.has_responded() {
            let passed = self
                .held
                .iter()
                .take_while(|held| held.after < self.subscription.next_offset())
                .count();
            for held in self.held.drain(..passed) {
                if matches!(held.then, Then::Detach(_)) {
                    // Nothing of a session follows the response that closes it.
                    for (_, wire_id) in self.asked.drain() {
                        withdraw(connection, out, wire_id);
                    }
                }
                release(connection, out, held);
            }
        }
        match self.subscription.try_recv() {
            Ok(None) => return Progress::Idle,
            Ok(Some(Event::Record(record))) => {
                self.projector.write(out, &record, &connection.prompts)
            }
            Ok(Some(Event::CaughtUp)) => self.catch_up(out),
            Ok(Some(Event::Question(question))) => self.ask(connection, out, question),
            Ok(Some(Event::Request(request))) => {
                let (method, mut params) = (request.method().to_owned(), request.params().clone());
                if method == "elicitation/create" {
                    self.projector.request(out, &method, &mut params);
                    self.identify(&mut params, request.id(), None);
                }
                let id = (!request.is_notification())
                    .then(|| self.remember(connection, request.id(), Asked::Request(request)));
                out.extend(jsonrpc::call(id, &method, &params).bytes());
            }
            Ok(Some(Event::Withdrawn(id))) => {
                self.questions.remove(&id);
                if self.questions.is_empty() {
                    self.forget_repeated(connection);
                }
                if let Some(wire_id) = self.asked.remove(&id) {
                    withdraw(connection, out, wire_id);
                }
            }
            Ok(Some(Event::Closed(reason))) => return Progress::Ended(reason),
            Err(error) => {
                tracing::warn!(%error, "an attach failed");
                self.failure = Some(error);
                return Progress::Ended(CloseReason::Failed);
            }
        }
        Progress::Busy
    }

    fn ask(&mut self, connection: &Connection, out: &mut Vec<u8>, question: Question) {
        let mut params = question.call().request().clone();
        params["sessionId"] = self.session().as_str().into();
        (self.projector).request(out, "session/request_permission", &mut params);
        self.identify(&mut params, question.id(), Some(question.request()));
        let scope = self.subscription.grant().scope();
        self.questions.insert(question.id(), question.clone());
        let id = self.remember(
            connection,
            question.id(),
            Asked::Question {
                question,
                scope,
                is_repeated: false,
            },
        );
        out.extend(jsonrpc::call(Some(id), "session/request_permission", &params).bytes());
    }

    /// A request's id is new on each connection. By this one a client knows a question again, and
    /// so can send an answer that a lost link swallowed. By its record's offset the client finds
    /// out whether that answer counted.
    fn identify(&self, params: &mut Value, id: u64, request: Option<u64>) {
        if let Some(params) = params.as_object_mut()
            && self.audience == Audience::OffsetAware
        {
            let meta = params.entry("_meta").or_insert(Value::Null);
            if !meta.is_object() {
                *meta = json!({});
            }
            meta[VENDOR] = json!({"questionId": format!("{}.{id}", self.subscription.epoch())});
            if let Some(request) = request {
                meta[VENDOR]["request"] = request.into();
            }
        }
    }

    /// Some editors ignore a question that comes while they have no prompt open.
    pub(super) fn ask_again(&mut self, connection: &Connection, out: &mut Vec<u8>) {
        if self.audience != Audience::Stock {
            return;
        }
        self.projector.prompted(out);
        for (id, question) in std::mem::take(&mut self.questions) {
            if question.is_open() {
                if let Some(wire_id) = self.asked.remove(&id) {
                    self.supersede(connection, out, wire_id);
                }
                self.ask(connection, out, question);
            }
        }
    }

    fn supersede(&mut self, connection: &Connection, out: &mut Vec<u8>, wire_id: u64) {
        let mut asked = connection.asked.lock();
        if let Some(Asked::Question { is_repeated, .. }) = asked.get_mut(wire_id) {
            *is_repeated = true;
            out.extend(cancel_request(wire_id).bytes());
            self.repeated.push_back(wire_id);
        }
        let surplus = self.repeated.len().saturating_sub(MOST_REPEATED);
        for oldest in self.repeated.drain(..surplus) {
            asked.remove(oldest);
        }
    }

    fn forget_repeated(&mut self, connection: &Connection) {
        for wire_id in self.repeated.drain(..) {
            connection.asked.lock().remove(wire_id);
        }
    }

    fn catch_up(&mut self, out: &mut Vec<u8>) {
        self.projector.end_history(out);
        self.respond(out, Ok(()));
        self.projector.begin_live(out);
    }

    fn respond(&mut self, out: &mut Vec<u8>, outcome: Result<()>) {
        if let Some(line) = self
            .response
            .take()
            .and_then(|response| response.line(outcome))
        {
            out.extend(line.text.bytes());
        }
    }

    /// Returns the id for the wire.
    fn remember(&mut self, connection: &Connection, id: u64, asked: Asked) -> u64 {
        let wire_id = connection.asked.lock().open(asked);
        self.asked.insert(id, wire_id);
        wire_id
    }

    /// Says goodbye, unless a newer attach takes over. Returns the lines that were waiting for the
    /// cursor.
    pub(super) fn end(
        mut self,
        connection: &Connection,
        out: &mut Vec<u8>,
        reason: CloseReason,
        is_replaced: bool,
    ) -> VecDeque<Held> {
        connection.forget_attach(self.session(), &self.subscription.detacher());
        self.forget_repeated(connection);
        for (_, wire_id) in self.asked.drain() {
            withdraw(connection, out, wire_id);
        }
        if reason == CloseReason::Deleted {
            self.projector.end_deleted(out);
        }
        // A load that fails is told why by its error.
        let is_told = self.failure.is_some() && !self.has_responded();
        if reason != CloseReason::Detached && !is_replaced && !is_told {
            let params = json!({"sessionId": self.session(), "reason": reason});
            out.extend(jsonrpc::call(None, "_raxol/session.closed", &params).bytes());
        }
        let error = self.failure.take().unwrap_or(match reason {
            CloseReason::Revoked => Error::Denied,
            CloseReason::Deleted => Error::UnknownSession,
            CloseReason::Detached => Error::Cancelled,
            _ => Error::Closed,
        });
        self.respond(out, Err(error));
        self.held
    }
}

pub(super) fn release(connection: &Connection, out: &mut Vec<u8>, held: Held) {
    out.extend(held.line.text.bytes());
    match held.then {
        Then::Nothing => {}
        Then::Detach(attach) => attach.detach(),
        Then::ForgetPrompt(key) => connection.prompts.lock().forget(&key),
    }
}

/// A client that has answered is not told.
fn withdraw(connection: &Connection, out: &mut Vec<u8>, id: u64) {
    let unanswered = connection.asked.lock().remove(id);
    if unanswered.is_some() {
        out.extend(cancel_request(id).bytes());
    }
}
