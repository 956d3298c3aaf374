//! The bodies of the standard responses.

use std::fmt::Write;
use std::path::Path;
use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::service::Service;
use crate::catalog::{PageQuery, Place, SessionInfo};
use crate::error::{Error, Result, RpcError};
use crate::host::Host;
use crate::id::{Epoch, Offset, Owner};
use crate::session::{AgentSource, Answer, StopReason, VENDOR};

const PAGE: usize = 100;

/// It tells what is known of the agent by now. A peer on a network is not told how to log in.
pub(super) fn initialize(host: &Host, source: &AgentSource, is_guest: bool) -> Value {
    let inner = &host.inner;
    let description = source.known().filter(|_| !inner.read_only);
    let mut result = description
        .map(|description| description.fields.clone())
        .unwrap_or_default();
    result.insert("protocolVersion".to_owned(), 1.into());
    if is_guest || !result.contains_key("authMethods") {
        result.insert("authMethods".to_owned(), json!([]));
    }
    let capabilities = object(&mut result, "agentCapabilities");
    capabilities.insert("loadSession".to_owned(), true.into());
    object(capabilities, "_meta").insert(
        VENDOR.to_owned(),
        json!({"reattach": true, "epoch": true, "retryKey": true, "queue": true}),
    );
    let sessions = object(capabilities, "sessionCapabilities");
    for name in ["list", "resume", "close", "status"] {
        sessions.insert(name.to_owned(), json!({}));
    }
    for name in ["delete", "fork", "title", "archive"] {
        sessions.shift_remove(name);
        if !inner.read_only {
            sessions.insert(name.to_owned(), json!({}));
        }
    }
    result.into()
}

pub(super) fn attached(mut settings: Map<String, Value>, high: Offset, epoch: &Epoch) -> Value {
    object(&mut settings, "_meta").insert(
        VENDOR.to_owned(),
        json!({"highWatermark": high, "epoch": epoch}),
    );
    settings.into()
}

pub(super) fn prompt(result: &Result<Answer>) -> Result<Value> {
    match result {
        Ok(answer) => {
            let mut response = answer.fields().clone();
            response.shift_insert(0, "stopReason".to_owned(), answer.stop_reason_as_given());
            Ok(response.into())
        }
        Err(Error::Cancelled) => Ok(json!({"stopReason": StopReason::Cancelled})),
        Err(kept @ (Error::Rpc(_) | Error::AgentDown(_))) => Err(kept.clone()),
        Err(error) => Err(RpcError {
            code: RpcError::INTERNAL,
            ..error.clone().into()
        }
        .into()),
    }
}

/// Until the agent has said who it is, every agent's sessions are listed. `owners_agent` adds its own.
pub(super) fn list(
    service: &Service,
    source: &AgentSource,
    owner: Option<&Owner>,
    owners_agent: Option<&Arc<AgentSource>>,
    params: &Map<String, Value>,
) -> Result<Value> {
    let (host, hides_unprompted) = (&service.host, service.hides_unprompted);
    let text = |name: &str| match params.get(name) {
        None | Some(Value::Null) => Ok(None),
        Some(Value::String(text)) => Ok(Some(text.as_str())),
        Some(_) => Err(Error::Invalid(format!("`{name}` must be a string"))),
    };
    let description = source.known().filter(|_| !host.inner.read_only);
    let is_archived = match text("archived")? {
        None | Some("exclude") => Some(false),
        Some("only") => Some(true),
        Some("include") => None,
        Some(_) => {
            return Err(Error::invalid(
                "`archived` must be `exclude`, `include` or `only`",
            ));
        }
    };
    let query = PageQuery {
        after: text("cursor")?.map(Place::parse).transpose()?,
        // A tenant's client knows only its own machine's folders, and must not probe ours.
        cwd: text("cwd")?.map(Path::new).filter(|_| owner.is_none()),
        owner,
        agent: description.map(|ours| ours.name.as_str()),
        hides_unprompted,
        is_archived,
        size: PAGE,
    };
    let mut page = host.page(&query)?;
    if let Some(agent) = owners_agent {
        host.add_adoptable(agent, &query, &mut page);
    }
    page.sessions.retain(|info| service.is_for(&info.id));
    let mut result = json!({"sessions": page.sessions.iter().map(listed).collect::<Vec<_>>()});
    if let Some(place) = page.next {
        result["nextCursor"] = place.to_string().into();
    }
    Ok(result)
}

fn listed(info: &SessionInfo) -> Value {
    if let Some(error) = &info.error {
        // ACP requires a folder, and most clients show only the title.
        return json!({
            "sessionId": info.id,
            "cwd": "/",
            "archived": false,
            "title": format!("Damaged session {}", info.id),
            "_meta": {VENDOR: {"error": error.to_string()}},
        });
    }
    let updated = info.updated.and_then(|time| {
        let mut text = String::new();
        // The formatter fails on a year past 9999.
        write!(text, "{}", humantime::format_rfc3339_millis(time))
            .ok()
            .map(|()| text)
    });
    let mut entry = json!({"sessionId": info.id, "cwd": info.cwd, "archived": info.is_archived});
    // Some editors crash on a null.
    for (name, text) in [("title", info.title.clone()), ("updatedAt", updated)] {
        if let Some(text) = text {
            entry[name] = text.into();
        }
    }
    entry
}

fn object<'a>(parent: &'a mut Map<String, Value>, name: &str) -> &'a mut Map<String, Value> {
    let member = parent.entry(name).or_insert(Value::Null);
    if !member.is_object() {
        *member = json!({});
    }
    member.as_object_mut().expect("it was just made an object")
}
