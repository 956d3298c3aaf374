//! Refuses what `initialize` did not advertise. Version 1 leaves that to the agent.

use std::collections::HashSet;

use serde_json::{Map, Value};

use crate::acp::connection::Connection;
use crate::acp::fields::list;
use crate::acp::method::STEERING;
use crate::acp::responses;
use crate::acp::setup::is_absolute;
use crate::error::{Error, Result, RpcError};
use crate::offers::content_capability;

/// It goes by the request alone, so it tells nothing of any session.
pub(super) fn check(
    connection: &Connection,
    method: &str,
    params: &Map<String, Value>,
) -> Result<()> {
    let field = |name| params.get(name).unwrap_or(&Value::Null);
    if let Some(path) = capability_of(method) {
        let offered = responses::initialize(connection.host(), &connection.source(), false);
        if !(offered["agentCapabilities"].pointer(path)).is_some_and(Value::is_object) {
            return Err(RpcError::method_not_found().into());
        }
    }
    match method {
        "authenticate" | "logout" | "session/load" | "session/set_mode" | "session/set_model"
        | "tool_call/cancel" | "terminal/cancel" | "mcp/message" => {
            Err(RpcError::method_not_found().into())
        }
        "session/prompt" | STEERING => {
            check_content(field("prompt"), &connection.agent_capabilities())
        }
        "session/list" | "session/options" => check_folder(field("cwd")),
        "session/new" | "session/fork" | "session/resume" | "_raxol/session.load" => {
            check_folder(field("cwd"))?;
            check_servers(field("mcpServers"), &connection.agent_capabilities())
        }
        _ => Ok(()),
    }
}

/// Where version 1 advertises it.
fn capability_of(method: &str) -> Option<&'static str> {
    Some(match method {
        "session/delete" => "/sessionCapabilities/delete",
        "session/fork" => "/sessionCapabilities/fork",
        "session/archive" | "session/unarchive" => "/sessionCapabilities/archive",
        "session/set_title" => "/sessionCapabilities/title",
        "session/options" => "/sessionCapabilities/options",
        "providers/list" | "providers/set" | "providers/disable" => "/providers",
        "quota/status" => "/quota",
        "auth/status" => "/auth/status",
        _ => return None,
    })
}

fn check_content(blocks: &Value, agent: &Value) -> Result<()> {
    let mut needed = list(blocks).iter().filter_map(content_capability);
    match needed.find(|name| agent["promptCapabilities"][name] != true) {
        Some(name) => Err(Error::Invalid(format!(
            "the agent does not advertise `{name}` for prompts"
        ))),
        None => Ok(()),
    }
}

fn check_folder(cwd: &Value) -> Result<()> {
    match cwd.is_null() || is_absolute(cwd) {
        true => Ok(()),
        false => Err(Error::invalid("`cwd` must be an absolute path")),
    }
}

fn check_servers(servers: &Value, agent: &Value) -> Result<()> {
    let mut names = HashSet::new();
    for server in list(servers) {
        let has_http = agent["mcpCapabilities"]["http"] == true;
        if server["type"] != "stdio" && !(server["type"] == "http" && has_http) {
            return Err(Error::invalid(
                "an MCP server's `type` must be a transport that the agent advertises",
            ));
        }
        if !names.insert(server["name"].as_str()) {
            return Err(Error::invalid("two MCP servers have one `name`"));
        }
    }
    Ok(())
}
