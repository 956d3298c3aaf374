//! One attach on the wire: its records, its response, and whatever must wait for its cursor.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::{Value, json};

use super::connection::{Asked, Connection};
use super::frames::Frames;
use super::merge::Merger;
use super::outbox::{Charge, Held, Reply, Then};
use crate::error::{Error, Result};
use crate::id::{Offset, SessionId};
use crate::journal::{Record, Taint};
use crate::jsonrpc;
use crate::session::{CloseReason, Event, Subscription, kind};

/// How much is gathered for one write.
pub(super) const BATCH_BYTES: usize = 64 << 10;
/// A feed yields after this many records even if it has sent none of them.
const BATCH_RECORDS: usize = 4096;
/// What an unanswered load counts for in the backlog, so that a client which does not read cannot
/// pile them up.
const UNANSWERED_BYTES: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Audience {
    /// It knows only ACP, so it gets only updates.
    Stock,
    OffsetAware,
}

pub(super) enum Progress {
    Idle,
    Busy,
    Ended(CloseReason),
}

pub(super) struct Feed {
    subscription: Subscription,
    projection: Projection,
    /// The response, until it is sent.
    response: Option<(Reply, Value, Charge)>,
    /// A new session's response comes before its frames; a load's, after its history.
    responds_first: bool,
    pub(super) held: VecDeque<Held>,
    /// The wire ids of the questions and requests that were sent.
    asked: HashMap<u64, u64>,
    failure: Option<Error>,
}

struct Projection {
    session: SessionId,
    audience: Audience,
    watermark: Offset,
    frames: Frames,
    /// Only during a stock client's history.
    merger: Option<Merger>,
}

impl Projection {
    #[inline]
    fn write(&mut self, connection: &Connection, out: &mut Vec<u8>, record: &Record<'_>) {
        if self.audience == Audience::Stock
            && (record.kind() != kind::SESSION_UPDATE || self.is_echo(connection, record))
        {
            return;
        }
        match &mut self.merger {
            Some(merger) => merger.write(&self.frames, out, record),
            None => self.frames.write(out, record),
        }
    }

    /// An editor shows its own prompt as it sends it.
    #[inline]
    fn is_echo(&self, connection: &Connection, record: &Record<'_>) -> bool {
        record.taint() == Taint::User
            && record.offset() > self.watermark
            && record.turn().is_some_and(|turn| {
                connection
                    .prompts
                    .lock()
                    .turns
                    .contains(&(self.session.clone(), turn))
            })
    }
}

impl Feed {
    pub(super) fn before_response(
        session: &SessionId,
        subscription: Subscription,
        audience: Audience,
        merges: bool,
        reply: Reply,
        result: Value,
    ) -> Self {
        let projection = Projection {
            session: session.clone(),
            audience,
            watermark: subscription.high_watermark(),
            frames: Frames::new(session),
            merger: merges.then(Merger::default),
        };
        let (held, asked) = Default::default();
        let charge = reply.charge(UNANSWERED_BYTES + result.to_string().len());
        Self {
            subscription,
            projection,
            response: Some((reply, result, charge)),
            responds_first: false,
            held,
            asked,
            failure: None,
        }
    }

    pub(super) fn after_response(
        session: &SessionId,
        subscription: Subscription,
        audience: Audience,
        reply: Reply,
        result: Value,
    ) -> Self {
        Self {
            responds_first: true,
            ..Self::before_response(session, subscription, audience, false, reply, result)
        }
    }

    pub(super) fn session(&self) -> &SessionId {
        &self.projection.session
    }

    pub(super) fn has_responded(&self) -> bool {
        self.response.is_none()
    }

    /// Adds about one batch to `out`. `Idle` means that the doorbell rings when there is more.
    pub(super) fn fill(&mut self, connection: &Connection, out: &mut Vec<u8>) -> Progress {
        if self.responds_first {
            self.respond(out, Ok(()));
        }
        for record in self.subscription.records().take(BATCH_RECORDS) {
            self.projection.write(connection, out, &record);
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
            self.held
                .drain(..passed)
                .for_each(|held| release(connection, out, held));
        }
        match self.subscription.try_recv() {
            Ok(None) => return Progress::Idle,
            Ok(Some(Event::Record(record))) => self.projection.write(connection, out, &record),
            Ok(Some(Event::CaughtUp)) => self.catch_up(out),
            Ok(Some(Event::Question(question))) => {
                let mut params = question.call().request().clone();
                params["sessionId"] = self.session().as_str().into();
                let scope = self.subscription.grant().scope();
                let id = self.remember(connection, question.id(), Asked::Question(question, scope));
                out.extend(jsonrpc::call(Some(id), "session/request_permission", &params).bytes());
            }
            Ok(Some(Event::Request(request))) => {
                let (method, params) = (request.method().to_owned(), request.params().clone());
                let id = (!request.is_notification())
                    .then(|| self.remember(connection, request.id(), Asked::Request(request)));
                out.extend(jsonrpc::call(id, &method, &params).bytes());
            }
            Ok(Some(Event::Withdrawn(errand))) => self
                .asked
                .remove(&errand)
                .into_iter()
                .for_each(|id| withdraw(connection, out, id)),
            Ok(Some(Event::Closed(reason))) => return Progress::Ended(reason),
            Err(error) => {
                tracing::warn!(%error, "an attach failed");
                self.failure = Some(error);
                return Progress::Ended(CloseReason::Failed);
            }
        }
        Progress::Busy
    }

    fn catch_up(&mut self, out: &mut Vec<u8>) {
        let projection = &mut self.projection;
        projection
            .merger
            .take()
            .into_iter()
            .for_each(|mut merger| merger.flush(&projection.frames, out));
        if projection.audience == Audience::OffsetAware && !self.responds_first {
            let params =
                json!({"sessionId": projection.session, "offset": projection.watermark.next()});
            out.extend(jsonrpc::call(None, "_raxol/session.caught_up", &params).bytes());
        }
        self.respond(out, Ok(()));
    }

    fn respond(&mut self, out: &mut Vec<u8>, outcome: Result<()>) {
        if let Some(line) = self
            .response
            .take()
            .and_then(|(mut reply, result, _)| reply.line(outcome.map(|()| result)))
        {
            out.extend(line.text.bytes());
        }
    }

    fn remember(&mut self, connection: &Connection, errand: u64, asked: Asked) -> u64 {
        let id = connection.next_id.fetch_add(1, Relaxed);
        connection.asked.lock().insert(id, asked);
        self.asked.insert(errand, id);
        id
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
        let mut attached = connection.attached.lock();
        if attached
            .get(self.session())
            .is_some_and(|current| Arc::ptr_eq(&current.seat, &self.subscription.detacher().seat))
        {
            attached.remove(self.session());
        }
        drop(attached);
        self.asked
            .drain()
            .for_each(|(_, id)| withdraw(connection, out, id));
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
        Then::ForgetPrompt(key) => {
            let mut prompts = connection.prompts.lock();
            if let Some((session, turn)) = prompts.by_request.remove(&key) {
                prompts.turns.remove(&(session, turn.id()));
            }
        }
    }
}

/// A client that has answered is not told.
fn withdraw(connection: &Connection, out: &mut Vec<u8>, id: u64) {
    let unanswered = connection.asked.lock().remove(&id);
    if unanswered.is_some() {
        out.extend(jsonrpc::call(None, "$/cancel_request", &json!({"requestId": id})).bytes());
    }
}
