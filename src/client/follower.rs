//! The client's thread: it turns the server's messages into events, and attaches again when the
//! connection is lost.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use serde_json::{Value, json};

use super::endpoint::Endpoint;
use super::event::ClientEvent;
use super::event_queue::EventQueue;
use super::incoming::{Incoming, ServerMessage, epoch_of};
use super::link::Link;
use super::outgoing::{OpenQuestion, Request, SentPrompt};
use super::retry::Retry;
use super::state::State;
use crate::error::{Error, Result, RpcError};
use crate::id::{Epoch, Offset, SessionId};
use crate::journal::RecordBuf;
use crate::jsonrpc;
use crate::session::{Answer, CloseReason, StopReason, ToolCall};

pub(super) const LOAD: &str = "_raxol/session.load";

pub(super) struct Follower {
    endpoint: Endpoint,
    next: Offset,
    /// The server's present epoch. It becomes ours with the first record that we get in it.
    next_epoch: Option<Epoch>,
    /// The server has announced an epoch during this attach, which the load's response must not
    /// replace.
    is_epoch_announced: bool,
    /// A new session has no history to wait for.
    is_new: bool,
    is_deleted: bool,
    retry: Retry,
    /// The prompts that wait for the next connection.
    to_resend: Vec<Arc<SentPrompt>>,
}

/// Why the client leaves a connection.
enum Ending {
    Reconnect,
    Final(Result<CloseReason>),
}

/// What comes of one message: the end of the connection, or perhaps an event.
type Step = ControlFlow<Ending, Option<ClientEvent>>;

impl Follower {
    pub(super) fn created(endpoint: Endpoint) -> Self {
        Self {
            is_new: true,
            ..Self::resuming(endpoint, Offset::FIRST)
        }
    }

    pub(super) fn resuming(endpoint: Endpoint, from: Offset) -> Self {
        Self {
            endpoint,
            next: from.max(Offset::FIRST),
            next_epoch: None,
            is_epoch_announced: false,
            is_new: false,
            is_deleted: false,
            retry: Retry::default(),
            to_resend: Vec::new(),
        }
    }

    /// Returns the server's epoch once the attach is accepted. A load tells it only after the
    /// history, which a lost connection may cut short, so it is asked for first.
    pub(super) fn attach(
        &mut self,
        link: &mut Link,
        session: &SessionId,
        epoch: Option<&Epoch>,
    ) -> Result<Epoch> {
        let params = |rider| json!({"sessionId": session, "_meta": self.endpoint.meta(rider)});
        let present = epoch_of(&link.call(LOAD, &params(json!({"historyPolicy": "none"})))?);
        let rider = json!({"fromOffset": self.next, "epoch": epoch});
        link.send(Request::Load, LOAD, &params(rider))?;
        if let ServerMessage::Response {
            result: Err(refusal),
            ..
        } = link.incoming.peek()?
        {
            return Err(refusal.clone());
        }
        self.next_epoch = Some(present.clone());
        self.is_epoch_announced = false;
        Ok(present)
    }

    pub(super) fn run(mut self, state: &State, mut incoming: Incoming, mut queue: EventQueue) {
        let mut emit = |event, size| queue.push(event, size, &state.dropped);
        if self.is_new {
            emit(ClientEvent::CaughtUp, 0);
        }
        let result = loop {
            let ending = self.follow(state, incoming, &mut emit);
            for event in self.disconnect(state) {
                emit(event, 0);
            }
            if let Ending::Final(result) = ending {
                break result;
            }
            emit(ClientEvent::Disconnected, 0);
            match self.reconnect(state) {
                Ok(next) => incoming = next,
                Err(refusal) => break Err(refusal),
            }
            for event in self.give_up() {
                emit(event, 0);
            }
        };
        for event in self.give_up() {
            emit(event, 0);
        }
        emit(ClientEvent::Closed(result), 0);
    }

    fn follow(
        &mut self,
        state: &State,
        mut incoming: Incoming,
        emit: &mut impl FnMut(ClientEvent, usize),
    ) -> Ending {
        while !state.is_closed()
            && let Ok(message) = incoming.next()
        {
            match self.handle(state, message) {
                Continue(Some(event)) => emit(event, incoming.peer.last_len()),
                Continue(None) => {}
                Break(ending) => return ending,
            }
            if self.is_deleted && !awaits_a_response(state) {
                break;
            }
        }
        match self.is_deleted {
            true => Ending::Final(Ok(CloseReason::Deleted)),
            false => Ending::Reconnect,
        }
    }

    fn reconnect(&mut self, state: &State) -> Result<Incoming> {
        while !state.dropped.wait_for(self.retry.next_pause()) {
            match self.connect(state) {
                Err(error) if self.retry.allows_after(&error) => {}
                settled => return settled,
            }
        }
        Err(Error::Closed)
    }

    fn connect(&mut self, state: &State) -> Result<Incoming> {
        let epoch = state.epoch.lock().clone();
        let mut link = Link::open(&self.endpoint)?;
        self.attach(&mut link, &state.session, Some(&epoch))?;
        if link.outgoing.knows_retry_keys {
            self.to_resend.sort_by_key(|prompt| prompt.number);
            let is_cancelled =
                |prompt: &SentPrompt| prompt.number < state.cancelled_below.load(Relaxed);
            self.to_resend
                .retain(|prompt| is_cancelled(prompt) || link.outgoing.prompt(prompt).is_err());
        }
        state.set_outgoing(link.outgoing)?;
        Ok(link.incoming)
    }

    fn handle(&mut self, state: &State, message: ServerMessage) -> Step {
        match message {
            ServerMessage::Record(record) => self.on_record(state, record),
            ServerMessage::Epoch(epoch) => {
                self.next_epoch = Some(epoch);
                self.is_epoch_announced = true;
                Continue(None)
            }
            ServerMessage::Closed(reason) => self.on_closed(reason),
            ServerMessage::Question { wire_id, call } => {
                let id = open_question(state, wire_id, Some(call.clone()));
                Continue(id.map(|id| ClientEvent::Question { id, call }))
            }
            ServerMessage::Form { wire_id, request } if self.endpoint.answers_forms => {
                let id = open_question(state, wire_id, None);
                Continue(id.map(|id| ClientEvent::Form { id, request }))
            }
            ServerMessage::Accepted { request, turn } => {
                let sent =
                    state.with_outgoing(|outgoing| match outgoing.requests.get_mut(request) {
                        Some(Request::Prompt(sent)) => Some(sent.number),
                        _ => None,
                    });
                Continue((sent.ok().flatten()).map(|prompt| ClientEvent::Accepted { prompt, turn }))
            }
            ServerMessage::Withdrawn { wire_id } => {
                let number = state.with_outgoing(|outgoing| outgoing.withdraw(&wire_id));
                Continue(number.ok().flatten().map(ClientEvent::Withdrawn))
            }
            ServerMessage::UnknownRequest { wire_id } | ServerMessage::Form { wire_id, .. } => {
                let line = jsonrpc::response(&wire_id, Err(&RpcError::method_not_found()));
                // It fails only if the server is not reading.
                drop(state.with_outgoing(|outgoing| outgoing.peer.send_urgent(line)));
                Continue(None)
            }
            ServerMessage::Response { wire_id, result } => {
                match state.with_outgoing(|outgoing| outgoing.requests.take(&wire_id)) {
                    Ok(Some(Request::Load)) => self.on_loaded(state, result),
                    Ok(Some(Request::Prompt(prompt))) => {
                        // A server that is going down may be leaving the turn to its successor.
                        if matches!(&result, Err(Error::Rpc(error)) if *error == RpcError::from(Error::Closed))
                        {
                            self.to_resend.push(prompt);
                            return Continue(None);
                        }
                        let result = result.and_then(answer);
                        Continue(Some(ClientEvent::Answer {
                            prompt: prompt.number,
                            result,
                        }))
                    }
                    Ok(Some(Request::Other(request))) => {
                        Continue(Some(ClientEvent::Response { request, result }))
                    }
                    _ => Continue(None),
                }
            }
            ServerMessage::Greeting(_) | ServerMessage::Ignored => Continue(None),
        }
    }

    fn on_record(&mut self, state: &State, record: Option<RecordBuf>) -> Step {
        let Some(record) = record.filter(|record| record.as_record().offset() == self.next) else {
            let why = format!("the server did not send record {}", self.next);
            return Break(Ending::Final(Err(Error::Invalid(why))));
        };
        self.next = self.next.next();
        self.retry.reset();
        if let Some(epoch) = self.next_epoch.take() {
            *state.epoch.lock() = epoch;
        }
        Continue(Some(ClientEvent::Record(record)))
    }

    fn on_loaded(&mut self, state: &State, result: Result<Value>) -> Step {
        match result {
            Ok(response) => {
                if !self.is_epoch_announced {
                    self.next_epoch = None;
                    *state.epoch.lock() = epoch_of(&response);
                }
                self.retry.reset();
                Continue(Some(ClientEvent::CaughtUp))
            }
            Err(error) if self.retry.allows_after(&error) => Break(Ending::Reconnect),
            Err(error) => Break(Ending::Final(Err(error))),
        }
    }

    /// Closes the connection, and returns the events that settle what was open on it.
    fn disconnect(&mut self, state: &State) -> Vec<ClientEvent> {
        let Some(mut outgoing) = state.take_outgoing() else {
            return Vec::new();
        };
        let mut events: Vec<_> = outgoing
            .questions
            .iter()
            .map(|question| ClientEvent::Withdrawn(question.number))
            .collect();
        for request in outgoing.requests.drain() {
            match request {
                Request::Prompt(prompt) => self.to_resend.push(prompt),
                Request::Other(request) => events.push(ClientEvent::Response {
                    request,
                    result: Err(Error::Disconnected),
                }),
                Request::Call | Request::Load => {}
            }
        }
        if !outgoing.knows_retry_keys {
            events.extend(self.give_up());
        }
        events
    }

    /// Answers the prompts that were not sent again.
    fn give_up(&mut self) -> Vec<ClientEvent> {
        let lost = |prompt: Arc<SentPrompt>| ClientEvent::Answer {
            prompt: prompt.number,
            result: Err(Error::Disconnected),
        };
        self.to_resend.drain(..).map(lost).collect()
    }

    fn on_closed(&mut self, reason: CloseReason) -> Step {
        match reason {
            // The answers to our prompts may still follow, and then the server disconnects.
            CloseReason::Shutdown => Continue(None),
            // If it was this client that deleted the session, the response follows.
            CloseReason::Deleted => {
                self.is_deleted = true;
                Continue(None)
            }
            CloseReason::Failed if self.retry.allows_after_failure(Instant::now()) => {
                Break(Ending::Reconnect)
            }
            reason => Break(Ending::Final(Ok(reason))),
        }
    }
}

fn awaits_a_response(state: &State) -> bool {
    let is_callers = |request: &Request| matches!(request, Request::Other(_));
    (state.with_outgoing(|outgoing| outgoing.requests.any(is_callers))).unwrap_or(false)
}

/// Returns the number that the caller is to know it by.
fn open_question(state: &State, wire_id: String, call: Option<ToolCall>) -> Option<u64> {
    let number = state.next_number();
    let question = OpenQuestion {
        number,
        wire_id,
        call,
    };
    let opened = state.with_outgoing(|outgoing| outgoing.questions.push(question));
    opened.ok().map(|()| number)
}

fn answer(response: Value) -> Result<Answer> {
    let answer = Answer::from_response(response);
    match answer.stop_reason() {
        StopReason::Cancelled => Err(Error::Cancelled),
        _ => Ok(answer),
    }
}
