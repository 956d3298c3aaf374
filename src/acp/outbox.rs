//! The way to a connection's pump. Posting never blocks; the reader waits instead while too much is
//! unsent.

use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};
use parking_lot::{Condvar, Mutex};
use serde_json::Value;
use tracing::Span;

use super::projector::Projector;
use super::prompts::PromptKey;
use super::sub_agents::Roots;
use super::woken::{Waker, Woken};
use crate::error::{Error, Result, RpcError};
use crate::id::{Offset, SessionId};
use crate::journal::Wake;
use crate::offers::Takes;
use crate::session::{Detacher, Subscription};
use crate::threads::{Permit, Quota};
use crate::{json, jsonrpc};

const MOST_UNSENT_BYTES: usize = 1 << 20;
/// Past this, what the agent sends outside any session is dropped.
const MOST_STRAY_BYTES: usize = 8 << 20;
/// What an unanswered load counts for in the backlog, so that a client which does not read cannot
/// pile them up.
pub(super) const UNANSWERED_LOAD_BYTES: usize = 4096;

pub(super) enum Out {
    Now(Unsent),
    Held(SessionId, Held),
    Attach(Box<Attachment>, Box<dyn Projector>),
    /// Puts the session's open questions to a stock client once more.
    AskAgain(SessionId),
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

/// A subscription for the pump to send.
pub(super) struct Attachment {
    pub(super) session: SessionId,
    pub(super) subscription: Subscription,
    pub(super) waker: Arc<Waker>,
    pub(super) audience: Audience,
    pub(super) takes: Takes,
    pub(super) roots: Arc<Roots>,
    /// A new session's response comes before its frames; a load's, after its history.
    pub(super) is_new: bool,
    /// Whether adjacent text chunks of the history are joined.
    pub(super) merges: bool,
    pub(super) response: Postponed,
    /// Only then may it be told a dead agent's last words.
    pub(super) is_for_owner: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Audience {
    /// It knows only ACP, so it gets only updates.
    Stock,
    OffsetAware,
}

/// A response whose result is known, and which may yet become an error.
pub(super) struct Postponed {
    reply: Reply,
    result: Value,
    _charge: Charge,
}

impl Postponed {
    #[cfg(feature = "acp-v2")]
    pub(super) fn result(&mut self) -> &mut Value {
        &mut self.result
    }

    pub(super) fn line(mut self, outcome: Result<()>) -> Option<Unsent> {
        self.reply.line(outcome.map(|()| self.result))
    }
}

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
    pub(super) woken: Arc<Woken>,
    backlog: Arc<Backlog>,
}

impl Outbox {
    /// The calling thread is the pump, and is given the other end of the queue.
    pub(super) fn new() -> (Self, Receiver<Out>) {
        let (queue, queued) = crossbeam_channel::unbounded();
        let outbox = Self {
            queue,
            woken: Woken::new(),
            backlog: Arc::default(),
        };
        (outbox, queued)
    }

    pub(super) fn post(&self, out: Out) {
        // If the pump has gone, so has the client.
        drop(self.queue.send(out));
        self.wake_pump();
    }

    pub(super) fn wake_pump(&self) {
        self.woken.wake();
    }

    /// Answers what could not be accepted as a request.
    pub(super) fn refuse(&self, id: &str, error: &RpcError) {
        self.post(Out::Now(
            self.unsent(jsonrpc::response(id, Err(error)), None),
        ));
    }

    /// Sends a line of the agent's, unless the client is far behind. Returns whether it did.
    pub(super) fn offer(&self, line: String) -> bool {
        let has_room = *self.backlog.bytes.lock() < MOST_STRAY_BYTES;
        if has_room {
            self.post(Out::Now(self.unsent(line, None)));
        }
        has_room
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

type Rewrite = Box<dyn FnOnce(Result<Value>) -> Result<Value> + Send>;

/// The duty to answer one request. If it is dropped, the client still gets an error.
pub(super) struct Reply {
    /// `None` for a notification, and once answered.
    request: Option<(Box<str>, Permit)>,
    outbox: Outbox,
    /// They are applied to the result, the last first.
    rewrites: Vec<Rewrite>,
    /// Where the result goes in place of the client.
    diverted: Option<Sender<Result<Value>>>,
    /// Only then may an error quote the agent's stderr.
    pub(super) is_for_owner: bool,
    /// The request's, which so lasts until it is answered.
    pub(super) span: Span,
}

impl Reply {
    pub(super) fn new(request: Option<(&str, Permit)>, outbox: &Outbox) -> Self {
        let request = request.map(|(id, permit)| (id.into(), permit));
        Self {
            request,
            outbox: outbox.clone(),
            rewrites: Vec::new(),
            diverted: None,
            is_for_owner: false,
            span: Span::none(),
        }
    }

    /// For a request that we make in the client's name. Its result goes to the receiver.
    pub(super) fn unsent(
        requests: &Quota,
        outbox: &Outbox,
    ) -> Result<(Self, Receiver<Result<Value>>)> {
        let (sender, result) = crossbeam_channel::bounded(1);
        let mut reply = Self::new(Some(("null", requests.take()?)), outbox);
        reply.diverted = Some(sender);
        Ok((reply, result))
    }

    pub(super) fn rewrite_with(
        &mut self,
        rewrite: impl FnOnce(Result<Value>) -> Result<Value> + Send + 'static,
    ) {
        self.rewrites.push(Box::new(rewrite));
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
            rewrites: std::mem::take(&mut self.rewrites),
            diverted: self.diverted.take(),
            is_for_owner: self.is_for_owner,
            span: self.span.clone(),
        }
    }

    pub(super) fn send(&mut self, result: Result<Value>) {
        if let Some(line) = self.line(result) {
            self.outbox.post(Out::Now(line));
        }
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

    pub(super) fn postpone(self, result: Value) -> Postponed {
        Postponed {
            _charge: self.charge(UNANSWERED_LOAD_BYTES + json::size(&result)),
            reply: self,
            result,
        }
    }

    fn line(&mut self, result: Result<Value>) -> Option<Unsent> {
        let (id, permit) = self.request.take()?;
        if let Some(own) = self.diverted.take() {
            drop(own.send(result));
            return None;
        }
        let rewrites = self.rewrites.drain(..).rev();
        let result = rewrites.fold(result, |result, rewrite| rewrite(result));
        let result = result.map_err(|error| match error {
            Error::AgentDown(_) if self.is_for_owner => RpcError {
                message: error.to_string(),
                ..error.into()
            },
            error => error.into(),
        });
        Some(
            self.outbox
                .unsent(jsonrpc::response(&id, result.as_ref()), Some(permit)),
        )
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        if self.request.is_some() {
            self.send(Err(Error::Closed));
        }
    }
}
