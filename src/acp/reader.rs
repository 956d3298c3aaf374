//! Reads a connection's lines, in order, and lets each through the one check of its rights.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use serde_json::{Map, Value};

use super::connection::{Asked, AtEnd, Connection};
use super::method::{Method, Need};
use super::methods::{self, Request};
use super::outbox::{Out, Reply};
use super::rider::Rider;
use crate::access::Scope;
use crate::error::{Error, Result, RpcError};
use crate::jsonrpc::{self, Message, Rejection, Shape};
use crate::jsonrpc::{Line, Source};
use crate::session::{Approval, Decision};

/// How long the end of the input waits for requests in progress, such as a slow agent's start,
/// before a shutdown.
const LAST_REQUESTS: Duration = Duration::from_secs(15);

pub(super) fn run(connection: &Weak<Connection>, mut source: impl Source) {
    let mut buffer = Vec::new();
    while let Some(limit) = connection
        .upgrade()
        .map(|connection| connection.line_limit())
    {
        buffer.clear();
        buffer.shrink_to(8 << 10);
        let line = source.read(&mut buffer, limit);
        let Some(connection) = connection.upgrade() else {
            return;
        };
        let handled = match line {
            Ok(Line::Whole) => handle(&connection, &buffer),
            Ok(Line::TooLong) => {
                let name = if limit == connection.host().limits().message_bytes {
                    "message_bytes"
                } else {
                    "guest_message_bytes"
                };
                Err(jsonrpc::over_limit(
                    &buffer,
                    &Error::Limit { name, value: limit },
                ))
            }
            Ok(Line::End) | Err(_) => return finish(&connection),
        };
        match handled {
            Err(Rejection {
                id,
                error,
                shape: Shape::Request,
            }) => connection.outbox.refuse(&id, &error),
            Err(Rejection {
                id,
                error,
                shape: Shape::Response,
            }) => respond(&connection, &id, Err(error)),
            _ => {}
        }
        connection.outbox.wait_for_room();
    }
}

fn finish(connection: &Connection) {
    if connection.terms.at_end == AtEnd::ShutDown {
        let (deadline, closed) = (
            Instant::now() + LAST_REQUESTS,
            &connection.host().inner.closed,
        );
        while connection.workers.used() > 0
            && Instant::now() < deadline
            && !closed.wait_for(Duration::from_millis(2))
        {}
        // The answers are written whatever comes of it, and a later call reports the same failure.
        drop(connection.host().shutdown());
    }
    connection.outbox.post(Out::End);
}

fn handle(connection: &Arc<Connection>, line: &[u8]) -> Result<(), Rejection> {
    let Some(line) = jsonrpc::clean(line, connection.host().limits().json_depth)? else {
        return Ok(());
    };
    match jsonrpc::parse(&line)? {
        Message::Response { id, result } => respond(connection, id, result),
        Message::Call { id, method, params } => {
            match id.map(|id| connection.requests.take().map(|permit| (id, permit))) {
                Some(Err(limit)) => connection
                    .outbox
                    .refuse(id.unwrap_or("null"), &limit.into()),
                request => {
                    let mut reply = Reply::new(request.and_then(Result::ok), &connection.outbox);
                    if let Err(error) = dispatch(connection, method, params, &mut reply) {
                        reply.send(Err(error));
                    }
                }
            }
        }
    }
    Ok(())
}

fn dispatch(
    connection: &Arc<Connection>,
    name: String,
    params: &str,
    reply: &mut Reply,
) -> Result<()> {
    let method = Method::named(&name);
    if reply.id().is_none() && !method.may_be_notification() {
        return Ok(());
    }
    if method != Method::Initialize && connection.offers.lock().is_none() {
        return Err(
            RpcError::new(RpcError::INVALID_REQUEST, "`initialize` must come first").into(),
        );
    }
    let raw_params = params;
    let mut params = match serde_json::from_str(params) {
        Ok(Value::Object(params)) => params,
        Ok(Value::Null) => Map::new(),
        Ok(_) => return Err(Error::invalid("params must be an object")),
        Err(flaw) => return Err(Error::Invalid(format!("params cannot be read: {flaw}"))),
    };
    let rider = Rider::take(&mut params);
    let session = || {
        params
            .get("sessionId")
            .and_then(Value::as_str)
            .ok_or_else(|| Error::invalid("`sessionId` must be a string"))
    };
    let grant = match method.need() {
        Need::Nothing => None,
        Need::Ownership => Some(connection.admit(None, &rider, Scope::Control)?),
        Need::Admission => Some(connection.admit(Some(session()?), &rider, Scope::Attach)?),
        Need::Scope(needed) => Some(connection.authorize(session()?, &rider, needed)?),
    };
    match grant {
        None => methods::serve_open(connection, method, &params, raw_params, reply),
        Some(grant) => methods::serve(
            Request {
                connection: Arc::clone(connection),
                method,
                name,
                params,
                rider,
                grant,
            },
            reply,
        ),
    }
}

/// Takes the client's response to a question or a request of ours.
fn respond(connection: &Connection, id: &str, result: Result<&str, RpcError>) {
    let asked = id
        .parse()
        .ok()
        .and_then(|id: u64| connection.asked.lock().remove(&id));
    let unreadable =
        |error: serde_json::Error| RpcError::new(RpcError::INTERNAL, error.to_string());
    match (
        asked,
        result.and_then(|result| serde_json::from_str::<Value>(result).map_err(unreadable)),
    ) {
        (Some(Asked::Request(request)), result) => request.respond(result),
        (Some(Asked::Question(question, scope)), Ok(response)) => {
            let mut approval = match (
                response["outcome"]["outcome"].as_str(),
                response["outcome"]["optionId"].as_str(),
            ) {
                (Some("selected"), Some(option)) => question
                    .call()
                    .resolve(&Decision::Select(option.to_owned())),
                (Some("cancelled"), _) => Approval::cancelled(),
                _ => return,
            };
            // Further fields could steer the agent, which is more than choosing among its options.
            approval.response = (scope >= Scope::Control).then_some(response);
            question.settle(approval);
        }
        // An error is no choice: the question stays open for another client, or for this one's next
        // attach.
        _ => {}
    }
}
