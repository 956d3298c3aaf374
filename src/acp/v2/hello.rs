//! The two halves of `initialize`.

use serde_json::{Map, Value, json};

use super::fields::{list_mut, rename, set, set_if_missing, take};
use crate::error::{Error, Result};

/// The session capabilities whose methods and fields are the same in both versions.
const SHARED: [&str; 7] = [
    "additionalDirectories",
    "archive",
    "delete",
    "fork",
    "status",
    "systemPrompt",
    "title",
];

/// Of what every version 2 client understands, the agent is offered only boolean options. The rest
/// would put updates in the journal that a version 1 client cannot show.
pub(super) fn rewrite_request(params: &mut Map<String, Value>) -> Result<()> {
    let info = params.shift_remove("info").unwrap_or_default();
    if !info["name"].is_string() {
        return Err(Error::invalid("version 2 needs `info`, with a `name`"));
    }
    let mut theirs = params.shift_remove("capabilities").unwrap_or_default();
    let mut offers = json!({
        "auth": {"terminal": theirs["auth"]["terminal"].is_object()},
        "session": {"configOptions": {"boolean": {}}},
    });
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
    let capabilities = json!({"session": session, "_meta": given["_meta"]});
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
