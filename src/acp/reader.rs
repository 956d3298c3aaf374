//! Reads a connection's lines, in order, and lets each through the one check of its rights.

use std::sync::{Arc, Weak};
use std::time::Duration;

use serde_json::{Map, Value};

use super::connection::{Asked, Connection};
use super::method::{Method, Need};
use super::outbox::{Out, Reply};
use super::request::{Dialect, Request, session_name};
use super::rider::Rider;
use super::service::AtEnd;
use super::v1::Version1;
#[cfg(feature = "acp-v2")]
use super::v2;
use super::{conforming, methods, options};
use crate::access::{Admission, Operation, Scope};
use crate::error::{Error, Result, RpcError};
use crate::id::SessionId;
use crate::jsonrpc::{Message, Reader, Rejection, Shape, Source};
use crate::session::{Approval, Decision};

/// How long the end of the input waits for requests in progress, such as a slow agent's start,
/// before a shutdown.
const LAST_REQUESTS: Duration = Duration::from_secs(3);

pub(super) fn run(connection: &Weak<Connection>, source: impl Source) {
    let mut reader = Reader::new(source);
    let bounds = |connection: Arc<Connection>| {
        (
            connection.line_limit(),
            connection.host().limits().json_depth,
        )
    };
    while let Some(((limit, limit_name), depth)) = connection.upgrade().map(bounds) {
        let read = reader.next(limit, limit_name, depth);
        let Some(connection) = connection.upgrade() else {
            return;
        };
        match read {
            Ok(Some(Ok(Message::Call { id, method, params }))) => {
                call(&connection, id, method, params)
            }
            Ok(Some(Ok(Message::Response { id, result }))) => respond(&connection, id, result),
            Ok(Some(Err(Rejection { id, error, shape }))) => match shape {
                Shape::Request => connection.outbox.refuse(&id, &error),
                Shape::Response => respond(&connection, &id, Err(error)),
                Shape::Notification => {}
            },
            Ok(None) | Err(_) => return finish(&connection),
        }
        connection.outbox.wait_for_room();
    }
}

fn finish(connection: &Connection) {
    if connection.info.at_end == AtEnd::ShutDown {
        connection.agent_workers.wait_until_done(LAST_REQUESTS);
        connection.workers.wait_until_done(LAST_REQUESTS);
        // The answers are written whatever comes of it, and a later call reports the same failure.
        drop(connection.host().shutdown());
    }
    connection.outbox.post(Out::End);
}

fn call(connection: &Arc<Connection>, id: Option<&str>, method: String, params: &str) {
    let request = match id.map(|id| (id, connection.requests.take())) {
        Some((id, Err(limit))) => return connection.outbox.refuse(id, &limit.into()),
        Some((id, Ok(permit))) => Some((id, permit)),
        None => None,
    };
    let mut reply = Reply::new(request, &connection.outbox);
    reply.span = span(id, &method);
    let _span = reply.span.clone().entered();
    if let Err(error) = dispatch(connection, method, params, &mut reply) {
        reply.send(Err(error));
    }
}

/// A client chooses both names, so only what looks like a name is logged.
fn span(id: Option<&str>, method: &str) -> tracing::Span {
    let is_name = |name: &&str| {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-./$:".contains(&byte);
        name.len() <= 64 && name.bytes().all(is_plain)
    };
    tracing::info_span!(
        "request",
        method = Some(method).filter(is_name),
        id = id.map(|id| id.trim_matches('"')).filter(is_name),
        session = tracing::field::Empty,
    )
}

fn dispatch(
    connection: &Arc<Connection>,
    mut name: String,
    params: &str,
    reply: &mut Reply,
) -> Result<()> {
    connection.note_use();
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
    let dialect: Arc<dyn Dialect> = Arc::new(Version1);
    #[cfg(feature = "acp-v2")]
    let (dialect, rider) = {
        let mut rider = rider;
        let adapted = v2::adapt(connection, &mut name, &mut params, &mut rider, reply)?;
        (adapted.unwrap_or(dialect), rider)
    };
    conforming::redirect(connection, &mut name, &mut params)?;
    let method = Method::named(&name);
    let grant = match method.need() {
        Need::Nothing => {
            return match method {
                Method::Initialize => methods::initialize(connection, &params, rider, reply),
                Method::CancelRequest => methods::cancel_request(connection, raw_params, reply),
                _ => methods::detach(connection, &params, reply),
            };
        }
        Need::AllSessions(operation) => connection.admit(None, &rider, operation)?,
        // The journal answers it, with what a load would tell.
        Need::Ownership if name == options::QUERY && session_name(&params).is_ok() => {
            connection.authorize(session_name(&params)?, &rider, Operation::Attach)?
        }
        Need::Ownership => match connection.admit(None, &rider, Operation::Administer)? {
            grant if grant.is_delegate => return Err(Error::Denied),
            grant => grant,
        },
        Need::Admission => {
            connection.admit(Some(session_name(&params)?), &rider, Operation::Attach)?
        }
        Need::InSession(operation) => {
            connection.authorize(session_name(&params)?, &rider, operation)?
        }
    };
    if grant.only_cancels && method != Method::Cancel {
        return Err(Error::Denied);
    }
    if grant.is_delegate {
        remove_setup(method, &mut params);
    }
    // The default policy admits nobody but the owner. Another's grant for one session may be a
    // guest's.
    let has_owners_rights = matches!(connection.info.admission, Admission::Local)
        || (grant.session().is_none() && grant.tenant().is_none());
    reply.is_for_owner = has_owners_rights && !connection.info.is_remote();
    // Only now, since what a stranger names may be anything.
    if !reply.span.is_disabled()
        && let Ok(session) = session_name(&params).and_then(str::parse::<SessionId>)
    {
        reply.span.record("session", session.as_str());
    }
    let connection = Arc::clone(connection);
    let request = Request {
        dialect,
        connection,
        method,
        name,
        params,
        bytes: raw_params.len(),
        rider,
        grant,
        has_waited: false,
    };
    conforming::prepare(&request, reply)?;
    Arc::clone(&request.dialect).serve(request, reply)
}

/// Any other field could set the agent up, as an MCP server's command does. The options are
/// [taken out](options::take_initial) later, and set one by one under the client's own rights.
fn remove_setup(method: Method, params: &mut Map<String, Value>) {
    let kept: &[&str] = match method {
        Method::New => &["cwd", "configOptions"],
        Method::Fork => &["sessionId", "cursorId", "configOptions"],
        _ => return,
    };
    params.retain(|name, _| kept.contains(&name.as_str()));
    params.insert("mcpServers".into(), Value::Array(Vec::new()));
}

/// Takes the client's response to a question or a request of ours.
fn respond(connection: &Connection, id: &str, result: Result<&str, RpcError>) {
    let asked = connection.asked.lock().take(id);
    let unreadable =
        |error: serde_json::Error| RpcError::new(RpcError::INTERNAL, error.to_string());
    match (
        asked,
        result.and_then(|result| serde_json::from_str::<Value>(result).map_err(unreadable)),
    ) {
        (Some(Asked::Request(request)), result) => request.respond(result),
        (Some(Asked::Stray(reply)), result) => drop(reply.send(result.map_err(Error::Rpc))),
        (
            Some(Asked::Question {
                question,
                scope,
                is_repeated,
            }),
            Ok(response),
        ) => {
            let mut approval = match (
                response["outcome"]["outcome"].as_str(),
                response["outcome"]["optionId"].as_str(),
            ) {
                (Some("selected"), Some(option)) => question
                    .call()
                    .resolve(&Decision::Select(option.to_owned())),
                (Some("cancelled"), _) if !is_repeated => Approval::cancelled(),
                (Some("selected" | "cancelled") | None, _) => return,
                // Version 2 lets a client have outcomes of its own. None of them approves.
                (Some(_), _) if connection.handshake.lock().speaks_v2 && !is_repeated => {
                    question.settle(Approval::cancelled());
                    return;
                }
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
