//! Rewrites a request as version 1 before it is admitted, and its result as version 2.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::methods::{Version2, read_choice};
use super::settings::Settings;
use super::{hello, offered};
use crate::acp::connection::Connection;
use crate::acp::fields::{set_if_missing, take};
use crate::acp::outbox::Reply;
use crate::acp::request::Dialect;
use crate::acp::rider::{HistoryPolicy, Rider};
use crate::error::{Error, Result, RpcError};
use crate::id::{Epoch, Offset};

const OFFSET_CURSOR: &str = "_raxol/offset";
const LONGEST_KEY: usize = 255;

/// `None` for a request of version 1, which is left as it is.
pub(in crate::acp) fn adapt(
    connection: &Connection,
    name: &mut String,
    params: &mut Map<String, Value>,
    rider: &mut Rider,
    reply: &mut Reply,
) -> Result<Option<Arc<dyn Dialect>>> {
    if name == "initialize" && connection.service.offers_v2 {
        greet(connection, params)?;
    }
    let mut handshake = connection.handshake.lock();
    handshake.is_over |= name != "initialize" && reply.id().is_some();
    if !handshake.speaks_v2 {
        return Ok(None);
    }
    drop(handshake);
    if reply
        .id()
        .is_some_and(|id| !id.starts_with('"') && id.parse::<i64>().is_err())
    {
        let why = "an `id` is a string or an integer";
        return Err(RpcError::new(RpcError::INVALID_REQUEST, why).into());
    }
    offered::check(connection, name, params)?;
    params.retain(|name, value| name != "_meta" || value.is_object());
    let method = name.clone();
    reply.rewrite_with(move |result| rewrite_result(&method, result));
    let mut has_replay_from = false;
    match name.as_str() {
        "auth/login" => *name = "authenticate".to_owned(),
        "auth/logout" => *name = "logout".to_owned(),
        "session/new" | "session/fork" => rewrite_setup(params)?,
        "session/resume" | "_raxol/session.load" => {
            has_replay_from = take_replay_from(params, rider)?;
            if name == "session/resume" {
                if !has_replay_from && !rider.names_start {
                    rider.history = HistoryPolicy::Tip;
                }
                *name = "session/load".to_owned();
            }
            rewrite_setup(params)?;
        }
        "session/prompt" => take_key(params, rider)?,
        _ => {}
    }
    Ok(Some(Arc::new(Version2 { has_replay_from })))
}

/// A request that is refused leaves the connection as it was.
fn greet(connection: &Connection, params: &mut Map<String, Value>) -> Result<()> {
    let speaks_v2 = hello::agree(params)? == 2;
    if speaks_v2 {
        hello::rewrite_request(params)?;
    }
    let is_repeat = connection.offers.lock().is_some();
    let mut handshake = connection.handshake.lock();
    let refusal = |why| Err(RpcError::new(RpcError::INVALID_REQUEST, why).into());
    // Feeds keep the version that they began in.
    if is_repeat && speaks_v2 != handshake.speaks_v2 {
        return refusal("a connection cannot change its version");
    }
    if speaks_v2 && handshake.is_over {
        return refusal("`initialize` cannot follow another request");
    }
    handshake.speaks_v2 = speaks_v2;
    if speaks_v2 && !is_repeat {
        handshake.early = Some(String::new());
    }
    Ok(())
}

fn rewrite_setup(params: &mut Map<String, Value>) -> Result<()> {
    let entries = params
        .get_mut("configOptions")
        .and_then(Value::as_array_mut);
    for entry in entries
        .into_iter()
        .flatten()
        .filter_map(Value::as_object_mut)
    {
        read_choice(entry)?;
    }
    // A client that names no folder is no editor, and its silence takes no servers away.
    if params.contains_key("cwd") && params.get("mcpServers").is_none_or(Value::is_null) {
        params.insert("mcpServers".to_owned(), json!([]));
    }
    let servers = params.get_mut("mcpServers").and_then(Value::as_array_mut);
    for server in servers.into_iter().flatten() {
        if server["type"] == "stdio" {
            take(server, "type");
            set_if_missing(server, "args", json!([]));
            set_if_missing(server, "env", json!([]));
        } else if server["type"] == "http" {
            set_if_missing(server, "headers", json!([]));
        }
    }
    Ok(())
}

/// Moves the cursor into the rider, and returns whether there was one.
fn take_replay_from(params: &mut Map<String, Value>, rider: &mut Rider) -> Result<bool> {
    let cursor = params.shift_remove("replayFrom").unwrap_or_default();
    if cursor.is_null() {
        return Ok(false);
    }
    rider.history = HistoryPolicy::FromOffset;
    if cursor["type"] == "start" {
        (rider.from, rider.epoch) = (Offset::FIRST, None);
        return Ok(true);
    }
    if cursor["type"] != OFFSET_CURSOR {
        let why = format!("the type of `replayFrom` must be `start` or `{OFFSET_CURSOR}`");
        return Err(Error::Invalid(why));
    }
    let offset = cursor["offset"].as_u64().filter(|offset| *offset > 0);
    let no_offset = || Error::invalid("`replayFrom.offset` must be an integer from 1");
    rider.from = Offset(offset.ok_or_else(no_offset)?);
    match &cursor["epoch"] {
        Value::Null => {}
        Value::String(epoch) => rider.epoch = Some(Epoch::from(epoch.as_str())),
        _ => return Err(Error::invalid("`replayFrom.epoch` must be a string")),
    }
    rider.is_present = true;
    Ok(true)
}

fn take_key(params: &mut Map<String, Value>, rider: &mut Rider) -> Result<()> {
    match params.shift_remove("idempotencyKey") {
        None | Some(Value::Null) => Ok(()),
        Some(Value::String(key)) if (1..=LONGEST_KEY).contains(&key.chars().count()) => {
            rider.retry_key.get_or_insert(key);
            Ok(())
        }
        Some(_) => Err(Error::Invalid(format!(
            "`idempotencyKey` must be a string of 1 to {LONGEST_KEY} characters"
        ))),
    }
}

fn rewrite_result(method: &str, result: Result<Value>) -> Result<Value> {
    let mut result = match (method, result) {
        (_, Ok(result)) => result,
        // Version 2 promises it with every login, but to answer that it is done would be a lie.
        ("auth/logout", Err(Error::Rpc(error))) if error.code == RpcError::METHOD_NOT_FOUND => {
            return Err(RpcError::new(RpcError::INTERNAL, "the agent cannot log out").into());
        }
        (_, Err(error)) => return Err(error),
    };
    match method {
        "initialize" => hello::rewrite_response(&mut result),
        "session/new"
        | "session/fork"
        | "session/resume"
        | "_raxol/session.load"
        | "session/options" => {
            Settings::rewrite(&mut result);
        }
        // It was cancelled before it became a turn.
        "session/prompt" if result["messageId"].is_null() => return Err(Error::Cancelled),
        "auth/login" | "auth/logout" if result.is_null() => result = json!({}),
        _ => {}
    }
    Ok(result)
}
