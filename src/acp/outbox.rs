//! The way to a connection's pump. Posting never blocks; the reader waits instead while too much is
//! unsent.

use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};
use parking_lot::{Condvar, Mutex};
use serde_json::Value;

use super::feed::Feed;
use crate::error::{Error, Result, RpcError};
use crate::id::{Offset, SessionId};
use crate::jsonrpc;
use crate::session::Detacher;
use crate::threads::Permit;

const MOST_UNSENT_BYTES: usize = 1 << 20;

pub(super) enum Out {
    Now(Unsent),
    Held(SessionId, Held),
    Attach(Box<Feed>),
    /// The reader has come to the end of its input.
    End,
}

/// A line that leaves once the session's cursor has passed `after`, or at once if there is no such
/// cursor.
pub(super) struct Held {
    pub(super) after: Offset,
    pub(super) line: Unsent,
    pub(super) then: Then,
}

pub(super) enum Then {
    Nothing,
    ForgetPrompt(PromptKey),
    Detach(Detacher),
}

/// A request's id, and a number that tells it from another with the same id.
pub(super) type PromptKey = (Box<str>, u64);

/// A line that counts towards the backlog until it is dropped.
pub(super) struct Unsent {
    pub(super) text: String,
    _charge: Charge,
    _request: Option<Permit>,
}

/// A share of the backlog, returned on drop.
pub(super) struct Charge {
    bytes: usize,
    backlog: Arc<Backlog>,
}

#[derive(Default)]
struct Backlog {
    bytes: Mutex<usize>,
    shrunk: Condvar,
}

impl Drop for Charge {
    fn drop(&mut self) {
        *self.backlog.bytes.lock() -= self.bytes;
        self.backlog.shrunk.notify_one();
    }
}

#[derive(Clone)]
pub(super) struct Outbox {
    queue: Sender<Out>,
    pub(super) doorbell: Sender<()>,
    backlog: Arc<Backlog>,
}

impl Outbox {
    /// Also returns the queue's other end and the doorbell's.
    pub(super) fn new() -> (Self, Receiver<Out>, Receiver<()>) {
        let (queue, queued) = crossbeam_channel::unbounded();
        let (doorbell, rung) = crossbeam_channel::bounded(1);
        (
            Self {
                queue,
                doorbell,
                backlog: Arc::default(),
            },
            queued,
            rung,
        )
    }

    pub(super) fn post(&self, out: Out) {
        // If the pump has gone, so has the client.
        drop(self.queue.send(out));
        self.ring();
    }

    pub(super) fn ring(&self) {
        let _ = self.doorbell.try_send(());
    }

    /// Answers what could not be accepted as a request.
    pub(super) fn refuse(&self, id: &str, error: &RpcError) {
        self.post(Out::Now(
            self.unsent(jsonrpc::response(id, Err(error)), None),
        ));
    }

    /// A pump that ends drops what it has not sent, so this ends too.
    pub(super) fn wait_for_room(&self) {
        self.backlog
            .shrunk
            .wait_while(&mut self.backlog.bytes.lock(), |bytes| {
                *bytes > MOST_UNSENT_BYTES
            });
    }

    fn unsent(&self, text: String, request: Option<Permit>) -> Unsent {
        Unsent {
            _charge: self.charge(text.len()),
            text,
            _request: request,
        }
    }

    fn charge(&self, bytes: usize) -> Charge {
        *self.backlog.bytes.lock() += bytes;
        Charge {
            bytes,
            backlog: Arc::clone(&self.backlog),
        }
    }
}

/// The duty to answer one request. If it is dropped, the client still gets an error.
pub(super) struct Reply {
    /// `None` for a notification, and once answered.
    request: Option<(Box<str>, Permit)>,
    outbox: Outbox,
}

impl Reply {
    pub(super) fn new(request: Option<(&str, Permit)>, outbox: &Outbox) -> Self {
        Self {
            request: request.map(|(id, permit)| (id.into(), permit)),
            outbox: outbox.clone(),
        }
    }

    pub(super) fn id(&self) -> Option<&str> {
        self.request.as_ref().map(|(id, _)| &**id)
    }

    pub(super) fn charge(&self, bytes: usize) -> Charge {
        self.outbox.charge(bytes)
    }

    /// Moves the duty out, and leaves one that answers nothing.
    pub(super) fn take(&mut self) -> Self {
        Self {
            request: self.request.take(),
            outbox: self.outbox.clone(),
        }
    }

    pub(super) fn send(&mut self, result: Result<Value>) {
        self.line(result)
            .into_iter()
            .for_each(|line| self.outbox.post(Out::Now(line)));
    }

    pub(super) fn send_after(
        &mut self,
        session: SessionId,
        after: Offset,
        result: Result<Value>,
        then: Then,
    ) {
        if let Some(line) = self.line(result) {
            self.outbox
                .post(Out::Held(session, Held { after, line, then }));
        }
    }

    pub(super) fn line(&mut self, result: Result<Value>) -> Option<Unsent> {
        let (id, permit) = self.request.take()?;
        Some(self.outbox.unsent(
            jsonrpc::response(&id, result.map_err(RpcError::from).as_ref()),
            Some(permit),
        ))
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        if self.request.is_some() {
            self.send(Err(Error::Closed));
        }
    }
}
