//! A session's options outside `session/set_config_option`: those that a load or a fork begins
//! with, and those that a client asks about beforehand.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::connection::Lane;
use super::method::Method;
use super::outbox::Reply;
use super::request::Request;
use super::routing::route_now;
use crate::access::{Grant, Operation};
use crate::error::{Error, Result, RpcError};
use crate::session::Session;

pub(super) const QUERY: &str = "session/options";
const SET_OPTION: &str = "session/set_config_option";

fn are_offered(request: &Request) -> bool {
    request.connection.agent_capabilities()["sessionCapabilities"]["options"].is_object()
}

/// Answers for a stored session as a load would, from the journal. The agent would have to resume
/// it, with its MCP servers.
pub(super) fn query(request: Request, reply: &mut Reply) -> Result<()> {
    if !are_offered(&request) {
        return Err(RpcError::method_not_found().into());
    }
    let id = request.session_id()?;
    request.defer(Lane::Session(id.clone()), reply, move |request, reply| {
        let settings = request.host().open_to_read(&id)?.loaded.settings()?;
        reply.send(Ok(settings.into()));
        Ok(())
    })
}

/// Takes the initial values out of a load or a fork. They apply once, and are no part of the setup
/// that the agent gets again after each restart. A delegate's never reach the agent as they came.
pub(super) fn take_initial(request: &mut Request) -> Vec<Value> {
    let is_offered = are_offered(request);
    let is_ours = is_offered || request.grant.is_delegate;
    let entries = is_ours.then(|| request.params.shift_remove("configOptions"));
    match entries.flatten().filter(|_| is_offered) {
        // An editor that only reconnects must not undo what was chosen since.
        Some(Value::Array(entries)) if request.rider.setup_as_of.is_none() => entries,
        _ => Vec::new(),
    }
}

/// The values of a `session/new`. The owner's also stay in its params.
pub(super) fn initial_of_new(request: &mut Request) -> Vec<Value> {
    if request.grant.is_delegate {
        return take_initial(request);
    }
    let entries = request.params.get("configOptions");
    (entries.and_then(Value::as_array).cloned()).unwrap_or_default()
}

/// The agent gets the owner's values with its `session/new`, but does not know the options that
/// stand for its modes and models.
pub(super) fn apply_to_new(
    request: &Request,
    session: &Session,
    entries: Vec<Value>,
) -> Result<()> {
    match are_offered(request) {
        true if request.grant.is_delegate => apply(request, session, entries),
        true => set_each(request, session, entries, |name| name != SET_OPTION),
        false => Ok(()),
    }
}

/// Sets each as its client could after the response, and waits for that. One that cannot be set is
/// ignored, as the protocol says: the response tells the values that hold.
pub(super) fn apply(request: &Request, session: &Session, entries: Vec<Value>) -> Result<()> {
    set_each(request, session, entries, |_| true)
}

fn set_each(
    request: &Request,
    session: &Session,
    entries: Vec<Value>,
    is_wanted: fn(&str) -> bool,
) -> Result<()> {
    let (connection, id) = (&request.connection, session.id().as_str());
    for entry in entries {
        let Value::Object(mut params) = entry else {
            continue;
        };
        params.retain(|name, _| matches!(name.as_str(), "configId" | "type" | "value"));
        params.insert("sessionId".to_owned(), id.into());
        let Ok(name) = request
            .dialect
            .setter(session.loaded.settings()?, &mut params)
        else {
            continue;
        };
        let name = name.unwrap_or(SET_OPTION);
        if !is_wanted(name) {
            continue;
        }
        let Ok(grant) = connection.authorize(id, &request.rider, Operation::Configure) else {
            break;
        };
        match call(as_call(request, name, params, grant)) {
            Ok(_) | Err(Error::Rpc(_)) => {}
            // The history is served without an agent.
            Err(_) => break,
        }
        if !session.loaded.is_copy() {
            session.sync()?;
        }
    }
    Ok(())
}

fn as_call(request: &Request, name: &str, params: Map<String, Value>, grant: Grant) -> Request {
    Request {
        dialect: Arc::clone(&request.dialect),
        connection: Arc::clone(&request.connection),
        method: Method::Configure,
        name: name.to_owned(),
        params,
        bytes: 0,
        rider: request.rider.clone(),
        grant,
        has_waited: true,
    }
}

/// The host that has relayed it reads the new settings from the bucket, and has no attach here that
/// would hold the response back until they are there.
pub(super) fn set_for_relay(request: Request, reply: &mut Reply) -> Result<()> {
    let id = request.session_id()?;
    request.defer(Lane::Session(id.clone()), reply, move |request, reply| {
        let session = request.open_for_agent(&id, &crossbeam_channel::never())?;
        let result = call(request)?;
        session.sync()?;
        reply.send(Ok(result));
        Ok(())
    })
}

fn call(request: Request) -> Result<Value> {
    let (reply, result) = Reply::unsent(&request.connection.requests, &request.connection.outbox)?;
    route_now(request, reply, |request, reply| {
        let session =
            request.open_for_agent(&request.session_id()?, &crossbeam_channel::never())?;
        request.hand_to_agent(&session, reply)
    });
    result.recv().unwrap_or(Err(Error::Closed))
}
