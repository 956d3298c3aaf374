//! Checks what a request sets a session up with. A load is answered from the journal, so the agent
//! would meet a flaw only with the next prompt, and with each one after it.

use std::collections::HashSet;
use std::path::Path;

use serde_json::{Map, Value, json};

use super::fields::list;
use super::request::Request;
use crate::error::{Error, Result, RpcError};
use crate::session::{Call, Session, TRY_SETUP};

const SYSTEM_PROMPT: &str = "systemPrompt";

/// `offered` is the agent's `sessionCapabilities`. A field that it does not advertise is its own
/// business.
pub(super) fn check(params: &Map<String, Value>, offered: &Value) -> Result<()> {
    let given = |name: &str, capability: &str| {
        let value = params.get(name).filter(|value| !value.is_null());
        value.filter(|_| offered[capability].is_object())
    };
    if let Some(folders) = given("additionalDirectories", "additionalDirectories")
        && !folders
            .as_array()
            .is_some_and(|all| all.iter().all(is_absolute))
    {
        return Err(Error::invalid(
            "`additionalDirectories` must be an array of absolute paths",
        ));
    }
    if let Some(prompt) = given(SYSTEM_PROMPT, SYSTEM_PROMPT) {
        check_system_prompt(prompt, &offered[SYSTEM_PROMPT]["mode"])?;
    }
    given("configOptions", "options").map_or(Ok(()), check_options)
}

/// Whether a load brings a system prompt that the agent advertises, and has yet to be shown. Another
/// host's session is not taken over for that.
pub(super) fn needs_trial(request: &Request, session: &Session) -> bool {
    let is_new = |own: &Value| !own.is_null() && !session.loaded.has_in_setup(SYSTEM_PROMPT, own);
    request.params.get(SYSTEM_PROMPT).is_some_and(is_new)
        && !session.loaded.is_copy()
        && request.connection.agent_capabilities()["sessionCapabilities"][SYSTEM_PROMPT].is_object()
}

/// Fails if a wrapped agent refuses to open the session as it is set up now. The history is served
/// without an agent, so one that is down or wants a login refuses nothing.
pub(super) fn trial(session: &Session) -> Result<()> {
    if session.loaded.source().wrapper().is_none() {
        return Ok(());
    }
    let (answer, answered) = crossbeam_channel::bounded(1);
    session.call(Call::request(TRY_SETUP, json!({}), move |result| {
        drop(answer.send(result));
    }));
    match answered.recv() {
        Ok(Err(Error::Rpc(error))) if error.code != RpcError::AUTH_REQUIRED => Err(error.into()),
        _ => {
            // For the settings that the agent opened it with. The attach reports a failure.
            drop(session.sync());
            Ok(())
        }
    }
}

pub(super) fn is_absolute(path: &Value) -> bool {
    path.as_str()
        .is_some_and(|path| Path::new(path).is_absolute())
}

fn check_system_prompt(prompt: &Value, further_modes: &Value) -> Result<()> {
    let is_offered =
        |mode: &str| mode == "append" || (mode != "_meta" && further_modes[mode].is_object());
    if !prompt["mode"].as_str().is_some_and(is_offered) {
        return Err(Error::invalid(
            "`systemPrompt.mode` must be `append`, or one that the agent advertises",
        ));
    }
    let is_text = |block: &Value| block["type"] == "text" && block["text"].is_string();
    match list(&prompt["content"]) {
        blocks @ [_, ..] if blocks.iter().all(is_text) => Ok(()),
        _ => Err(Error::invalid(
            "`systemPrompt.content` must be one or more text blocks",
        )),
    }
}

fn check_options(entries: &Value) -> Result<()> {
    let entries = entries.as_array();
    let mut ids = HashSet::new();
    for entry in entries.ok_or_else(|| Error::invalid("`configOptions` must be an array"))? {
        let has_value = match entry["type"] == "boolean" {
            true => entry["value"].is_boolean(),
            false => entry["value"].is_string(),
        };
        let Some(id) = entry["configId"].as_str().filter(|_| has_value) else {
            return Err(Error::invalid(
                "an entry of `configOptions` needs a `configId`, and a `value` of its `type`",
            ));
        };
        if !ids.insert(id) {
            return Err(Error::invalid(
                "two entries of `configOptions` have one `configId`",
            ));
        }
    }
    Ok(())
}
