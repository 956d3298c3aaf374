//! The two halves of `initialize`.

use serde_json::{Map, Value, json};

use crate::acp::fields::{list_mut, rename, set, set_if_missing, take};
use crate::error::{Error, Result, RpcError};

/// The session capabilities whose methods and fields are the same in both versions.
const SHARED: [&str; 8] = [
    "additionalDirectories",
    "archive",
    "delete",
    "fork",
    "options",
    "status",
    "systemPrompt",
    "title",
];

const UNSUPPORTED_VERSION: i32 = -32022;

/// The highest version that we serve, up to the one that is asked for.
pub(super) fn agree(params: &Map<String, Value>) -> Result<u64> {
    let wanted = params.get("protocolVersion").and_then(Value::as_u64);
    match wanted.filter(|wanted| *wanted <= u16::MAX.into()) {
        Some(0) => Err(RpcError {
            data: Some(Box::new(json!({"requested": 0, "supported": [1, 2]}))),
            ..RpcError::new(
                UNSUPPORTED_VERSION,
                "version 0 of the protocol is not served",
            )
        }
        .into()),
        Some(wanted) => Ok(wanted.min(2)),
        None => Err(Error::invalid(
            "`protocolVersion` must be an integer from 0 to 65535",
        )),
    }
}

/// The agent is offered what every version 2 client understands.
pub(super) fn rewrite_request(params: &mut Map<String, Value>) -> Result<()> {
    let info = params.shift_remove("info").unwrap_or_default();
    if !info["name"].is_string() {
        return Err(Error::invalid("version 2 needs `info`, with a `name`"));
    }
    let mut theirs = params.shift_remove("capabilities").unwrap_or_default();
    let mut offers = json!({
        "auth": {"terminal": theirs["auth"]["terminal"].is_object()},
        "plan": {},
        "subagents": {},
        "session": {"configOptions": {"boolean": {}}, "compaction": {}, "cursors": {}, "notices": {}},
    });
    if theirs["session"]["promptSuggestions"].is_object() {
        offers["session"]["promptSuggestions"] = theirs["session"]["promptSuggestions"].take();
    }
    for name in ["elicitation", "_meta"] {
        if let Some(offer) = take(&mut theirs, name).filter(Value::is_object) {
            offers[name] = offer;
        }
    }
    params.insert("protocolVersion".to_owned(), 1.into());
    params.insert("clientInfo".to_owned(), info);
    params.insert("clientCapabilities".to_owned(), offers);
    Ok(())
}

pub(super) fn rewrite_response(result: &mut Value) {
    set(result, "protocolVersion", 2);
    let mut info = take(result, "agentInfo")
        .filter(Value::is_object)
        .unwrap_or(json!({"version": env!("CARGO_PKG_VERSION")}));
    set_if_missing(&mut info, "name", "rejoin");
    set_if_missing(&mut info, "version", "unknown");
    set(result, "info", info);

    let given = take(result, "agentCapabilities").unwrap_or_default();
    let prompts = ["image", "audio", "embeddedContext"];
    let mut session = json!({
        "prompt": flags(&given["promptCapabilities"], &prompts),
        "mcp": flags(&given["mcpCapabilities"], &["http"]),
    });
    session["mcp"]["stdio"] = json!({});
    for name in SHARED {
        if given["sessionCapabilities"][name].is_object() {
            session[name] = given["sessionCapabilities"][name].clone();
        }
    }
    let mut capabilities = json!({"session": session, "_meta": given["_meta"]});
    for name in ["providers", "quota"] {
        if given[name].is_object() {
            capabilities[name] = given[name].clone();
        }
    }
    if given["auth"]["status"].is_object() {
        capabilities["auth"] = json!({"status": given["auth"]["status"]});
    }
    set(result, "capabilities", capabilities);

    for method in list_mut(result, "authMethods") {
        rename(method, "id", "methodId");
        set_if_missing(method, "type", "agent");
        if let Some(variables) = method["env"].as_object() {
            let variable = |(name, value)| json!({"name": name, "value": value});
            let variables: Vec<Value> = variables.iter().map(variable).collect();
            set(method, "env", variables);
        }
    }
}

fn flags(given: &Value, names: &[&str]) -> Value {
    let offered = names.iter().filter(|name| given[**name] == true);
    offered.map(|name| (*name, json!({}))).collect()
}
