//! Who is shown a wrapped agent's own sessions, and adopts one by naming it.

use std::path::PathBuf;
use std::sync::Arc;

use serde_json::Value;

use super::method::Method;
use super::request::Request;
use crate::error::{Error, Result};
use crate::id::SessionId;
use crate::session::AgentSource;

/// The agent keeps everybody's sessions under one account, so they are for the editor of the
/// host's owner alone. An agent that has yet to say who it is is not waited for.
pub(super) fn owners_agent(request: &Request) -> Option<Arc<AgentSource>> {
    let (connection, grant) = (&request.connection, &request.grant);
    let source = connection.editors_source.lock().clone()?;
    (source.wrapper().is_some()
        && source.is_settled()
        && grant.tenant().is_none()
        && !grant.is_guest
        && !grant.is_delegate
        && connection.is_owner(&request.rider))
    .then_some(source)
}

/// Runs `serve`, and again if the session was unknown and has now been adopted.
pub(super) fn or_adopt<T>(
    request: &Request,
    id: &SessionId,
    mut serve: impl FnMut() -> Result<T>,
) -> Result<T> {
    let served = serve();
    // Whoever has had records of ours does not mean the agent's: the session has been removed.
    if !matches!(served, Err(Error::UnknownSession)) || request.rider.names_start {
        return served;
    }
    let Some(source) = owners_agent(request) else {
        return served;
    };
    let cwd = request.params.get("cwd").and_then(Value::as_str);
    let cwd = cwd.map(PathBuf::from).filter(|cwd| cwd.is_absolute());
    let mut setup = request.params.clone();
    let is_load = matches!(request.method, Method::Load | Method::Resume);
    setup.retain(|name, _| is_load && name != "cursorId" && name != "replayFrom");
    (request.host()).adopt_from(&source, id, &cwd.unwrap_or("/".into()), setup)?;
    serve()
}
