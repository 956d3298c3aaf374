//! The writing half of a connection, and what is open on it.

use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, json};

use crate::error::Result;
use crate::jsonrpc::{self, Pending};
use crate::peer;
use crate::session::{Decision, ToolCall};
use crate::threads::Permit;

/// Dropping it writes what is queued and closes the connection. That may wait, so it must not be
/// done under a lock.
pub(super) struct Outgoing {
    pub(super) peer: peer::Outgoing,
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
    /// `None` for a form.
    pub(super) call: Option<ToolCall>,
}

impl Outgoing {
    pub(super) fn new(peer: peer::Outgoing) -> Self {
        Self {
            peer,
            requests: Pending::default(),
            questions: Vec::new(),
            knows_retry_keys: false,
        }
    }

    pub(super) fn request(
        &mut self,
        request: Request,
        method: &str,
        params: &impl Serialize,
    ) -> Result<()> {
        let id = self.requests.open(request);
        let sent = self.peer.send(jsonrpc::call(Some(id), method, params));
        if sent.is_err() {
            self.requests.remove(id);
        }
        sent
    }

    pub(super) fn prompt(&mut self, prompt: &Arc<SentPrompt>) -> Result<()> {
        self.request(
            Request::Prompt(Arc::clone(prompt)),
            "session/prompt",
            &prompt.params,
        )
    }

    pub(super) fn choose(&mut self, number: u64, decision: &Decision) -> Result<()> {
        self.answer(number, |call| {
            Some(json!({"outcome": call?.resolve(decision).outcome()}))
        })
    }

    pub(super) fn fill(&mut self, number: u64, response: &Value) -> Result<()> {
        self.answer(number, |call| call.is_none().then(|| response.clone()))
    }

    fn answer(
        &mut self,
        number: u64,
        result: impl FnOnce(Option<&ToolCall>) -> Option<Value>,
    ) -> Result<()> {
        if let Some(question) = self.questions.iter().find(|open| open.number == number)
            && let Some(result) = result(question.call.as_ref())
        {
            self.peer
                .send_urgent(jsonrpc::response(&question.wire_id, Ok(&result)))?;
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

impl Drop for Outgoing {
    fn drop(&mut self) {
        self.peer.hang_up();
    }
}
