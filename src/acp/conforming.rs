//! The protocol's rules for all requests that name a session, whichever code serves them.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::connection::Connection;
use super::method::{CANCEL_SUB_AGENT, Method};
use super::outbox::Reply;
use super::request::Request;
use super::setup;
use crate::error::{Error, Result};
use crate::session::SUB_SESSION;

/// Turns a sub-agent's cancel into a request for the session that stores it, so that it needs the
/// rights of that one. Nothing else may name a sub-agent.
pub(super) fn redirect(
    connection: &Connection,
    name: &mut String,
    params: &mut Map<String, Value>,
) -> Result<()> {
    let Some(child) = params.get("sessionId").and_then(Value::as_str) else {
        return Ok(());
    };
    // An agent cannot take a session from a client by giving its id to a sub-agent.
    let is_attached = || child.parse().is_ok_and(|id| connection.is_attached(&id));
    let Some(root) = connection.roots.of(child).filter(|_| !is_attached()) else {
        return Ok(());
    };
    if Method::named(name) != Method::Cancel {
        return Err(Error::invalid("a sub-agent can only be cancelled"));
    }
    let meta = json!({SUB_SESSION: child});
    params.insert("_meta".to_owned(), meta);
    params.insert("sessionId".to_owned(), root.as_str().into());
    CANCEL_SUB_AGENT.clone_into(name);
    Ok(())
}

/// For a request that has been let through, so it tells nothing to one that is denied.
pub(super) fn prepare(request: &Request, reply: &mut Reply) -> Result<()> {
    let (method, takes) = (request.method, request.connection.takes());
    let named = request.params.get("sessionId").and_then(Value::as_str);
    let named = named.map(str::to_owned);
    reply.rewrite_with(move |result| match result {
        Ok(mut result) => {
            takes.trim_options(&mut result);
            Ok(result)
        }
        Err(Error::UnknownSession) if matches!(method, Method::Close | Method::Delete) => {
            Ok(json!({}))
        }
        Err(error) => Err(match named {
            Some(session) => error.naming(&session),
            None => error,
        }),
    });
    let (connection, id) = (&request.connection, request.session_id().ok());
    let checked = match method {
        Method::New | Method::Fork | Method::Load | Method::Resume | Method::OffsetLoad => {
            let agent = connection.agent_capabilities();
            setup::check(&request.params, &agent["sessionCapabilities"])
        }
        _ => Ok(()),
    };
    match (method, id) {
        // A prompt that follows must not run without the instructions that were refused.
        (Method::Load | Method::Resume | Method::OffsetLoad, Some(id)) => {
            connection.set_closed(&id, checked.is_err() && !connection.is_attached(&id));
        }
        (Method::Prompt | Method::Configure, Some(id)) if connection.has_closed(&id) => {
            return Err(Error::UnknownSession);
        }
        // A retry key may give a session again.
        (Method::New, _) if request.rider.retry_key.is_some() => reopen(connection, reply),
        _ => {}
    }
    checked
}

fn reopen(connection: &Arc<Connection>, reply: &mut Reply) {
    let connection = Arc::downgrade(connection);
    reply.rewrite_with(move |result| {
        let id = result
            .as_ref()
            .ok()
            .and_then(|new| new["sessionId"].as_str());
        if let Some((connection, Ok(id))) = connection.upgrade().zip(id.map(str::parse)) {
            connection.set_closed(&id, false);
        }
        result
    });
}
