//! The bodies of the standard responses.

use std::path::Path;
use std::time::UNIX_EPOCH;

use serde_json::{Map, Value, json};

use crate::error::{Error, Result, RpcError};
use crate::host::{Host, SessionInfo};
use crate::id::{Epoch, Offset};
use crate::session::{Answer, StopReason, VENDOR};

const PAGE: usize = 100;

/// A guest learns neither how to log in nor why the agent cannot start, which may quote its stderr.
pub(super) fn initialize(host: &Host, is_guest: bool) -> Result<Value> {
    let inner = &host.inner;
    let description = if inner.read_only {
        Ok(None)
    } else {
        inner.env.description()
    };
    let description = if is_guest {
        description.unwrap_or(None)
    } else {
        description?
    };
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
    Ok(result.into())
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
        Err(Error::Rpc(error)) if error.code == RpcError::AUTH_REQUIRED => {
            Err(error.clone().into())
        }
        Err(Error::Rpc(error)) => Err(RpcError {
            code: RpcError::INTERNAL,
            ..error.clone()
        }
        .into()),
        Err(error) => Err(RpcError::new(RpcError::INTERNAL, error.to_string()).into()),
    }
}

/// A page's cursor is the place of its last session in the order, so sessions that come and go
/// shift nothing.
pub(super) fn list(host: &Host, params: &Map<String, Value>) -> Result<Value> {
    let text = |name: &str| match params.get(name) {
        None | Some(Value::Null) => Ok(None),
        Some(Value::String(text)) => Ok(Some(text.as_str())),
        Some(_) => Err(Error::Invalid(format!("`{name}` must be a string"))),
    };
    let place = |info: &SessionInfo| {
        let millis = info
            .updated
            .and_then(|time| time.duration_since(UNIX_EPOCH).ok())
            .unwrap_or_default()
            .as_millis();
        (millis, info.id.to_string())
    };
    let read_cursor = |cursor: &str| {
        cursor
            .split_once('.')
            .and_then(|(millis, id)| Some((millis.parse().ok()?, id.to_owned())))
    };
    let after = text("cursor")?
        .map(|cursor| {
            read_cursor(cursor).ok_or_else(|| Error::invalid("`cursor` is not one of ours"))
        })
        .transpose()?;
    let cwd = text("cwd")?.map(Path::new);
    let agent = if host.inner.read_only {
        None
    } else {
        host.inner.env.description()?.map(|ours| &ours.name)
    };

    let mut sessions = host.list()?.into_iter().filter(|info| {
        info.cwd
            .as_deref()
            .is_some_and(|theirs| cwd.is_none_or(|wanted| wanted == theirs))
            && agent
                .zip(info.agent.as_ref())
                .is_none_or(|(ours, theirs)| ours == theirs)
            && after.as_ref().is_none_or(|after| place(info) < *after)
    });
    let page: Vec<SessionInfo> = sessions.by_ref().take(PAGE).collect();
    let entry = |info: &SessionInfo| {
        let mut updated = String::new();
        // The formatter fails on a year past 9999.
        let stamp = info.updated.map(humantime::format_rfc3339_millis);
        let updated = stamp
            .and_then(|stamp| std::fmt::write(&mut updated, format_args!("{stamp}")).ok())
            .map(|()| updated);
        json!({"sessionId": info.id, "cwd": info.cwd, "title": info.title, "updatedAt": updated})
    };
    let mut result = json!({"sessions": page.iter().map(entry).collect::<Vec<_>>()});
    if let Some((millis, id)) = sessions.next().and(page.last()).map(place) {
        result["nextCursor"] = format!("{millis}.{id}").into();
    }
    Ok(result)
}

fn object<'a>(parent: &'a mut Map<String, Value>, name: &str) -> &'a mut Map<String, Value> {
    let member = parent.entry(name).or_insert(Value::Null);
    if !member.is_object() {
        *member = json!({});
    }
    member.as_object_mut().expect("it was just made an object")
}
