//! The client's thread: it turns frames into events, and attaches again when the connection is
//! lost.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::time::Duration;

use crossbeam_channel::{Sender, select};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::endpoint::Endpoint;
use super::link::{self, Incoming, LOAD_ID, Link};
use super::{ClientEvent, Shared};
use crate::error::{Error, Result, RpcError};
use crate::id::{Epoch, Offset, SessionId, TurnId};
use crate::journal::{Entry, Record, RecordBuf, Taint};
use crate::jsonrpc::{self, Message};
use crate::session::{Answer, CloseReason, StopReason, ToolCall, VENDOR, kind};

const FIRST_RETRY: Duration = Duration::from_millis(20);
const LONGEST_RETRY: Duration = Duration::from_secs(3);

pub(super) struct Follower {
    endpoint: Endpoint,
    next: Offset,
    /// The server's present epoch. It becomes ours with the first record that we get in it.
    present: Option<Epoch>,
    /// A new session has no history to wait for.
    is_new: bool,
}

/// `Break` holds the last event, or `None` to connect again.
type Flow = ControlFlow<Option<Result<CloseReason>>>;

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
            present: None,
            is_new: false,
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
        let present = link::epoch(&link.call(
            "_raxol/session.load",
            &params(json!({"historyPolicy": "none"})),
        )?);
        link.send(
            LOAD_ID,
            "_raxol/session.load",
            &params(json!({"fromOffset": self.next, "epoch": epoch})),
        )?;
        if let Some(Message::Response {
            result: Err(refusal),
            ..
        }) = link.incoming.next()?
        {
            return Err(link::typed(refusal));
        }
        link.incoming.repeat = true;
        Ok(self.present.insert(present).clone())
    }

    pub(super) fn run(
        mut self,
        shared: &Shared,
        mut incoming: Incoming,
        events: &Sender<ClientEvent>,
    ) {
        let emit = |event| {
            select! {
                send(events, event) -> _ => {}
                recv(shared.dropped.channel()) -> _ => {}
            }
        };
        if self.is_new {
            emit(ClientEvent::CaughtUp);
        }
        let ending = loop {
            let ending = loop {
                let flow = match incoming.next() {
                    Ok(message) if !shared.dropped.is_set() => {
                        message.map_or(Flow::Continue(()), |m| self.handle(shared, m, &emit))
                    }
                    _ => Flow::Break(None),
                };
                if let Flow::Break(ending) = flow {
                    break ending;
                }
            };
            shared.hang_up.lock().take().as_ref().map(link::HangUp::now);
            let outgoing = shared.outgoing.lock().take();
            if let Some(outgoing) = outgoing {
                outgoing
                    .questions
                    .iter()
                    .for_each(|(id, ..)| emit(ClientEvent::Withdrawn(*id)));
                outgoing.prompts.iter().for_each(|&prompt| {
                    emit(ClientEvent::Answer {
                        prompt,
                        result: Err(Error::Disconnected),
                    })
                });
            }
            if let Some(ending) = ending {
                break ending;
            }
            emit(ClientEvent::Disconnected);
            match self.reconnect(shared) {
                Ok(link) => incoming = shared.adopt(link),
                Err(refusal) => break Err(refusal),
            }
        };
        emit(ClientEvent::Closed(ending));
    }

    fn reconnect(&mut self, shared: &Shared) -> Result<Link> {
        let mut pause = FIRST_RETRY;
        while !shared.dropped.wait_for(pause) {
            pause = LONGEST_RETRY.min(pause * 2);
            let epoch = shared.epoch.lock().clone();
            match Link::open(&self.endpoint).and_then(|mut link| {
                self.attach(&mut link, &shared.session, Some(&epoch))
                    .map(|_| link)
            }) {
                // A server that is restarting is unreachable, closed or locked out for a while.
                Err(Error::Io { .. }) => {}
                Err(Error::Rpc(error)) if !error.message.contains("damaged") => {}
                settled => return settled,
            }
        }
        Err(Error::Closed)
    }

    fn handle(
        &mut self,
        shared: &Shared,
        message: Message<'_>,
        emit: &impl Fn(ClientEvent),
    ) -> Flow {
        match message {
            Message::Call {
                id: None,
                method,
                params,
            } => return self.notified(shared, &method, params, emit),
            Message::Call {
                id: Some(wire_id),
                method,
                params,
            } => {
                let request = serde_json::from_str(params)
                    .ok()
                    .filter(|_| method == "session/request_permission");
                let question = request
                    .and_then(|request| ToolCall::from_request(request).ok())
                    .map(|call| (shared.next_id(), call));
                drop(shared.send(|outgoing| {
                    outgoing.questions.extend(
                        question
                            .clone()
                            .map(|(id, call)| (id, wire_id.to_owned(), call)),
                    );
                    question
                        .is_none()
                        .then(|| jsonrpc::response(wire_id, Err(&RpcError::method_not_found())))
                }));
                question
                    .into_iter()
                    .for_each(|(id, call)| emit(ClientEvent::Question { id, call }));
            }
            Message::Response { id, result } => {
                let result = result
                    .map(|result| serde_json::from_str::<Value>(result).unwrap_or_default())
                    .map_err(link::typed);
                match (id.parse::<u64>(), result) {
                    (Ok(LOAD_ID), Ok(response)) => {
                        self.present = None;
                        *shared.epoch.lock() = link::epoch(&response);
                        emit(ClientEvent::CaughtUp);
                    }
                    (Ok(LOAD_ID), Err(error)) => return Flow::Break(Some(Err(error))),
                    (Ok(prompt), result)
                        if shared
                            .outgoing
                            .lock()
                            .as_mut()
                            .is_some_and(|open| open.prompts.remove(&prompt)) =>
                    {
                        let answer = result.map(Answer::from_response);
                        let cancelled = answer
                            .as_ref()
                            .is_ok_and(|answer| answer.stop_reason() == StopReason::Cancelled);
                        emit(ClientEvent::Answer {
                            prompt,
                            result: if cancelled {
                                Err(Error::Cancelled)
                            } else {
                                answer
                            },
                        });
                    }
                    _ => {}
                }
            }
        }
        Flow::Continue(())
    }

    fn notified(
        &mut self,
        shared: &Shared,
        method: &str,
        params: &str,
        emit: &impl Fn(ClientEvent),
    ) -> Flow {
        match method {
            "session/update" | "_raxol/session.record" => match read_record(params) {
                Some(record) if record.as_record().offset() == self.next => {
                    self.next = self.next.next();
                    self.present
                        .take()
                        .into_iter()
                        .for_each(|epoch| *shared.epoch.lock() = epoch);
                    emit(ClientEvent::Record(record));
                }
                _ => {
                    return Flow::Break(Some(Err(Error::Invalid(format!(
                        "the server did not send record {}",
                        self.next
                    )))));
                }
            },
            "$/cancel_request" => {
                let wire_id =
                    serde_json::from_str::<Value>(params).unwrap_or_default()["requestId"]
                        .to_string();
                let withdrawn = shared.outgoing.lock().as_mut().and_then(|open| {
                    let index = open
                        .questions
                        .iter()
                        .position(|(_, other, _)| *other == wire_id)?;
                    Some(open.questions.remove(index).0)
                });
                withdrawn
                    .into_iter()
                    .for_each(|id| emit(ClientEvent::Withdrawn(id)));
            }
            "_raxol/session.closed" => {
                let reason = CloseReason::deserialize(
                    &serde_json::from_str::<Value>(params).unwrap_or_default()["reason"],
                );
                match reason.unwrap_or(CloseReason::Failed) {
                    // The answers to our prompts may still follow, and then the server hangs up.
                    CloseReason::Shutdown => {}
                    CloseReason::Failed => return Flow::Break(None),
                    reason => return Flow::Break(Some(Ok(reason))),
                }
            }
            _ => {}
        }
        Flow::Continue(())
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Position {
    offset: Offset,
    ts: u64,
    taint: Taint,
    turn_id: Option<TurnId>,
}

#[derive(Deserialize)]
struct Frame<'a> {
    kind: Option<String>,
    #[serde(borrow, alias = "update")]
    payload: &'a RawValue,
    #[serde(borrow, default, rename = "_meta")]
    meta: BTreeMap<String, &'a RawValue>,
}

fn read_record(params: &str) -> Option<RecordBuf> {
    let Frame {
        kind,
        payload,
        mut meta,
    } = serde_json::from_str(params).ok()?;
    let position = if kind.is_some() {
        params
    } else {
        meta.remove(VENDOR)?.get()
    };
    let Position {
        offset,
        ts,
        taint,
        turn_id,
    } = serde_json::from_str(position).ok()?;
    let meta = if meta.is_empty() {
        String::new()
    } else {
        serde_json::to_string(&meta).ok()?
    };
    let entry = Entry::new(
        kind.as_deref().unwrap_or(kind::SESSION_UPDATE),
        taint,
        payload.get(),
    );
    Some(
        Record {
            offset,
            ts,
            entry: Entry {
                turn: turn_id,
                meta: &meta,
                ..entry
            },
        }
        .to_buf(),
    )
}
