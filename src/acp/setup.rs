//! Checks what a request sets a session up with. A load is answered from the journal, so the agent
//! would meet a flaw only with the next prompt, and with each one after it.

use std::collections::HashSet;
use std::path::Path;

use serde_json::{Map, Value};

use super::fields::list;
use crate::error::{Error, Result};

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
    if let Some(prompt) = given("systemPrompt", "systemPrompt") {
        check_system_prompt(prompt, &offered["systemPrompt"]["mode"])?;
    }
    given("configOptions", "options").map_or(Ok(()), check_options)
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
