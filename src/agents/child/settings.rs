//! Keeps the journal's copy of the agent's mode, model and config options current, so that a load
//! needs no agent.

use serde_json::{Map, Value, json};

use crate::session::Context;

pub(super) fn is_news(update_name: &str) -> bool {
    matches!(update_name, "current_mode_update" | "config_option_update")
}

pub(super) fn note_update(context: &Context, update: &Value) {
    change(context, |settings| {
        select(settings, "modes", "currentModeId", &update["currentModeId"]);
        replace_options(settings, update);
    });
}

/// Notes a call that the agent has accepted.
pub(super) fn note_call(context: &Context, method: &str, params: &Value, result: &Value) {
    match method {
        "session/set_mode" => change(context, |settings| {
            select(settings, "modes", "currentModeId", &params["modeId"])
        }),
        "session/set_model" => change(context, |settings| {
            select(settings, "models", "currentModelId", &params["modelId"])
        }),
        "session/set_config_option" => {
            change(context, |settings| replace_options(settings, result))
        }
        _ => {}
    }
}

/// Notes the response to `session/new`, `load` or `resume`.
pub(super) fn note_response(context: &Context, response: &Value) {
    let fields = response
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(name, value)| *name != "sessionId" && !value.is_null());
    change(context, |settings| {
        settings.extend(fields.map(|(name, value)| (name.clone(), value.clone())))
    });
}

/// The calls that bring a restarted agent from the settings that it reports back to those that
/// clients were shown.
pub(super) fn calls_to_restore(wanted: &Value, reported: &Value) -> Vec<(&'static str, Value)> {
    let selections = [
        ("session/set_mode", "modes", "currentModeId", "modeId"),
        ("session/set_model", "models", "currentModelId", "modelId"),
    ];
    let selections = selections
        .into_iter()
        .filter_map(|(method, group, current, param)| {
            let value = &wanted[group][current];
            (value.is_string() && *value != reported[group][current])
                .then(|| (method, json!({param: value})))
        });
    let all = |settings: &Value| {
        settings["configOptions"]
            .as_array()
            .cloned()
            .unwrap_or_default()
    };
    let present = all(reported);
    let is_set = |option: &Value| {
        present
            .iter()
            .any(|now| now["id"] == option["id"] && now["currentValue"] == option["currentValue"])
    };
    let options = all(wanted)
        .into_iter()
        .filter(|option| !is_set(option))
        .map(|option| {
            let mut params = json!({"configId": option["id"], "value": option["currentValue"]});
            if option["currentValue"].is_boolean() {
                params["type"] = "boolean".into();
            }
            ("session/set_config_option", params)
        });
    selections.chain(options).collect()
}

/// Whether the params of one of those calls are about the mode, which decides what the agent may do
/// unasked.
pub(super) fn sets_mode(settings: &Value, params: &Value) -> bool {
    let mut options = settings["configOptions"].as_array().into_iter().flatten();
    params["modeId"].is_string()
        || options.any(|option| option["id"] == params["configId"] && option["category"] == "mode")
}

/// Tells clients what the settings are now.
pub(super) fn announce(context: &Context) -> crate::Result<()> {
    let settings = Value::Object(context.settings()?);
    if let Some(mode) = settings["modes"]["currentModeId"].as_str() {
        context.update(&json!({"sessionUpdate": "current_mode_update", "currentModeId": mode}))?;
    }
    if let Some(options) = settings["configOptions"].as_array() {
        context
            .update(&json!({"sessionUpdate": "config_option_update", "configOptions": options}))?;
    }
    Ok(())
}

fn change(context: &Context, edit: impl FnOnce(&mut Map<String, Value>)) {
    let changed = context.settings().and_then(|mut settings| {
        edit(&mut settings);
        context.set_settings(&settings.into())
    });
    if let Err(error) = changed {
        tracing::warn!(session = %context.session_id(), %error, "the agent's settings were not stored");
    }
}

fn select(settings: &mut Map<String, Value>, group: &str, current: &str, value: &Value) {
    if let Some(group) = settings
        .get_mut(group)
        .and_then(Value::as_object_mut)
        .filter(|_| value.is_string())
    {
        group.insert(current.to_owned(), value.clone());
    }
}

fn replace_options(settings: &mut Map<String, Value>, from: &Value) {
    if from["configOptions"].is_array() {
        settings.insert("configOptions".to_owned(), from["configOptions"].clone());
    }
}
