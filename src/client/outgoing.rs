//! The writing half of a connection, and what is open on it.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::jsonrpc::{self, Pending, Sink, Writer};
use crate::session::{Decision, ToolCall};
use crate::threads::Permit;

pub(super) const MOST_UNSENT_BYTES: usize = 64 << 20;
/// How long a closing connection waits for the server to take one more message.
const CLOSE_PATIENCE: Duration = Duration::from_secs(5);

/// Dropping it writes what is queued and closes the connection. That may wait, so it must not be
/// done under a lock.
pub(super) struct Outgoing {
    writer: Writer,
    socket: Option<Arc<dyn AsFd + Send + Sync>>,
    pub(super) requests: Pending<Request>,
    pub(super) questions: Vec<OpenQuestion>,
    /// The server runs a prompt once, however often it is sent.
    pub(super) knows_retry_keys: bool,
}

/// What a response is for.
pub(super) enum Request {
    /// A call that is waited for, before the session is followed.
    Call,
    Load,
    Prompt(Arc<SentPrompt>),
    /// Any other of the caller's, with the number that it knows it by.
    Other(u64),
}

/// It is kept until it is answered, to be sent again on the next connection.
pub(super) struct SentPrompt {
    /// What the caller knows it by.
    pub(super) number: u64,
    pub(super) params: Value,
    pub(super) _bytes: Permit,
}

pub(super) struct OpenQuestion {
    /// What the caller knows it by.
    pub(super) number: u64,
    pub(super) wire_id: String,
    pub(super) call: ToolCall,
}

impl Outgoing {
    pub(super) fn start(
        sink: Box<dyn Sink>,
        socket: Option<Arc<dyn AsFd + Send + Sync>>,
    ) -> Result<Self> {
        let limit_name = "bytes that the server has not read";
        Ok(Self {
            writer: Writer::start("client-out", sink, limit_name, MOST_UNSENT_BYTES)?,
            socket,
            requests: Pending::default(),
            questions: Vec::new(),
            knows_retry_keys: false,
        })
    }

    /// Whether dropping it ends a read that is blocked on the other half.
    pub(super) fn can_interrupt_reads(&self) -> bool {
        self.socket.is_some()
    }

    pub(super) fn request(
        &mut self,
        request: Request,
        method: &str,
        params: &impl Serialize,
    ) -> Result<()> {
        let id = self.requests.open(request);
        let sent = self.writer.send(jsonrpc::call(Some(id), method, params));
        if sent.is_err() {
            self.requests.remove(id);
        }
        sent.map_err(for_caller)
    }

    pub(super) fn prompt(&mut self, prompt: &Arc<SentPrompt>) -> Result<()> {
        self.request(
            Request::Prompt(Arc::clone(prompt)),
            "session/prompt",
            &prompt.params,
        )
    }

    pub(super) fn send_urgent(&self, line: String) -> Result<()> {
        self.writer.send_urgent(line).map_err(for_caller)
    }

    pub(super) fn choose(&mut self, number: u64, decision: &Decision) -> Result<()> {
        if let Some(question) = self.questions.iter().find(|open| open.number == number) {
            let result = json!({"outcome": question.call.resolve(decision).outcome()});
            self.send_urgent(jsonrpc::response(&question.wire_id, Ok(&result)))?;
            self.questions.retain(|open| open.number != number);
        }
        Ok(())
    }

    /// Returns the question's number if it was open.
    pub(super) fn withdraw(&mut self, wire_id: &str) -> Option<u64> {
        let is_it = |open: &OpenQuestion| open.wire_id == wire_id;
        let index = self.questions.iter().position(is_it)?;
        Some(self.questions.remove(index).number)
    }
}

/// The writer fails with `Io` once a write has failed.
fn for_caller(error: Error) -> Error {
    match error {
        Error::Io { .. } => Error::Disconnected,
        other => other,
    }
}

impl Drop for Outgoing {
    fn drop(&mut self) {
        self.writer.close_and_wait(CLOSE_PATIENCE);
        if let Some(socket) = &self.socket {
            // It fails only if the connection has ended already.
            let _ = rustix::net::shutdown(socket.as_fd(), rustix::net::Shutdown::Both);
        }
    }
}
