//! The bodies of the standard responses.

use std::fmt::Write;
use std::path::Path;

use serde_json::{Map, Value, json};

use crate::error::{Error, Result, RpcError};
use crate::host::{Host, PageQuery, Place, SessionInfo};
use crate::id::{Epoch, Offset};
use crate::session::{Answer, StopReason, VENDOR};

const PAGE: usize = 100;

/// It tells what is known of the agent by now. A peer on a network is not told how to log in.
pub(super) fn initialize(host: &Host, is_guest: bool) -> Value {
    let inner = &host.inner;
    let description = inner.env.describer.known().filter(|_| !inner.read_only);
    let mut result = description
        .map(|description| description.fields.clone())
        .unwrap_or_default();
    result.insert("protocolVersion".to_owned(), 1.into());
    if is_guest || !result.contains_key("authMethods") {
        result.insert("authMethods".to_owned(), json!([]));
    }
    let capabilities = object(&mut result, "agentCapabilities");
    capabilities.insert("loadSession".to_owned(), true.into());
    object(capabilities, "_meta")
        .insert(VENDOR.to_owned(), json!({"reattach": true, "epoch": true}));
    let sessions = object(capabilities, "sessionCapabilities");
    // Sessions are ours, so what else the agent can do with its own does not carry over.
    sessions.retain(|name, _| name == "additionalDirectories");
    let served = ["list", "resume", "close"]
        .into_iter()
        .chain((!inner.read_only).then_some("delete"));
    sessions.extend(served.map(|name| (name.to_owned(), json!({}))));
    result.into()
}

/// Whether a client with these capabilities can be sent `method`.
pub(super) fn is_offered(capabilities: &Value, method: &str) -> bool {
    match method.split_once('/') {
        Some(("fs", "read_text_file")) => capabilities["fs"]["readTextFile"] == true,
        Some(("fs", "write_text_file")) => capabilities["fs"]["writeTextFile"] == true,
        Some(("fs", _)) => false,
        Some(("terminal", _)) => capabilities["terminal"] == true,
        Some(("elicitation", _)) => capabilities["elicitation"].is_object(),
        _ => true,
    }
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
            response.shift_insert(0, "stopReason".to_owned(), json!(answer.stop_reason()));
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

/// It never waits for the agent. Until that has said who it is, every agent's sessions are listed.
pub(super) fn list(host: &Host, params: &Map<String, Value>) -> Result<Value> {
    let text = |name: &str| match params.get(name) {
        None | Some(Value::Null) => Ok(None),
        Some(Value::String(text)) => Ok(Some(text.as_str())),
        Some(_) => Err(Error::Invalid(format!("`{name}` must be a string"))),
    };
    let place =
        |cursor| read_cursor(cursor).ok_or_else(|| Error::invalid("`cursor` is not one of ours"));
    let description = host
        .inner
        .env
        .describer
        .known()
        .filter(|_| !host.inner.read_only);
    let page = host.page(&PageQuery {
        after: text("cursor")?.map(place).transpose()?,
        cwd: text("cwd")?.map(Path::new),
        agent: description.map(|ours| ours.name.as_str()),
        size: PAGE,
    })?;
    let mut result = json!({"sessions": page.sessions.iter().map(listed).collect::<Vec<_>>()});
    if let Some(Place { ts, id }) = page.next {
        result["nextCursor"] = format!("{ts}.{id}").into();
    }
    Ok(result)
}

fn read_cursor(cursor: &str) -> Option<Place> {
    let (ts, id) = cursor.split_once('.')?;
    Some(Place {
        ts: ts.parse().ok()?,
        id: id.parse().ok()?,
    })
}

fn listed(info: &SessionInfo) -> Value {
    let updated = info.updated.and_then(|time| {
        let mut text = String::new();
        // The formatter fails on a year past 9999.
        write!(text, "{}", humantime::format_rfc3339_millis(time))
            .ok()
            .map(|()| text)
    });
    json!({"sessionId": info.id, "cwd": info.cwd, "title": info.title, "updatedAt": updated})
}

fn object<'a>(parent: &'a mut Map<String, Value>, name: &str) -> &'a mut Map<String, Value> {
    let member = parent.entry(name).or_insert(Value::Null);
    if !member.is_object() {
        *member = json!({});
    }
    member.as_object_mut().expect("it was just made an object")
}
