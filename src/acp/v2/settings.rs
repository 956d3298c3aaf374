//! Config options. Version 2 has nothing else, so an agent's modes and models become options too.

use serde_json::{Value, json};

use crate::acp::fields::{list, list_mut, rename, set, take};

/// A setting that version 1 has beside the options.
pub(super) struct Group {
    /// The category of its option, and the id of one that we make.
    category: &'static str,
    label: &'static str,
    field: &'static str,
    current: &'static str,
    choices: &'static str,
    choice_id: &'static str,
    pub(super) method: &'static str,
    pub(super) param: &'static str,
}

const MODES: Group = Group {
    category: "mode",
    label: "Mode",
    field: "modes",
    current: "currentModeId",
    choices: "availableModes",
    choice_id: "id",
    method: "session/set_mode",
    param: "modeId",
};
const MODELS: Group = Group {
    category: "model",
    label: "Model",
    field: "models",
    current: "currentModelId",
    choices: "availableModels",
    choice_id: "modelId",
    method: "session/set_model",
    param: "modelId",
};
const GROUPS: [&Group; 2] = [&MODES, &MODELS];

/// As version 1 has them.
pub(super) struct Settings(pub(super) Value);

impl Settings {
    /// Rewrites the settings in a response that attaches.
    pub(super) fn rewrite(result: &mut Value) {
        let options = Self(result.clone()).options();
        for group in GROUPS {
            take(result, group.field);
        }
        set(result, "configOptions", options);
    }

    /// As version 2 has them.
    pub(super) fn options(&self) -> Vec<Value> {
        let made = GROUPS.into_iter().filter_map(|group| self.made(group));
        let given = list(&self.0["configOptions"]).iter().cloned();
        made.chain(given.filter_map(rewrite_option)).collect()
    }

    /// Takes in an update, or the result of setting an option.
    pub(super) fn note(&mut self, news: &Value) {
        if news["configOptions"].is_array() {
            set(&mut self.0, "configOptions", news["configOptions"].clone());
        }
        if news[MODES.current].is_string() {
            self.select(&MODES, &news[MODES.current]);
        }
    }

    pub(super) fn select(&mut self, group: &Group, value: &Value) {
        if let Some(stored) = self.0.get_mut(group.field) {
            set(stored, group.current, value.clone());
        }
        for option in list_mut(&mut self.0, "configOptions") {
            if option["category"] == group.category && offers(option, value) {
                set(option, "currentValue", value.clone());
            }
        }
    }

    /// If we made the option with this id: what it stands for, and whether it has this value.
    pub(super) fn group_of(&self, id: &Value, value: &Value) -> Option<(&'static Group, bool)> {
        let group = GROUPS.into_iter().find(|group| *id == group.category)?;
        Some((group, offers(&self.made(group)?, value)))
    }

    fn made(&self, group: &Group) -> Option<Value> {
        let is_twin =
            |option: &Value| option["category"] == group.category || option["id"] == group.category;
        let stored = &self.0[group.field];
        let choice = |choice: &Value| {
            let id = choice[group.choice_id].as_str()?;
            let mut made = json!({"value": id, "name": choice["name"].as_str().unwrap_or(id)});
            if let Some(description) = choice["description"].as_str() {
                made["description"] = description.into();
            }
            Some(made)
        };
        let choices: Vec<Value> = list(&stored[group.choices])
            .iter()
            .filter_map(choice)
            .collect();
        if choices.is_empty() || list(&self.0["configOptions"]).iter().any(is_twin) {
            return None;
        }
        Some(json!({
            "configId": group.category, "name": group.label, "category": group.category,
            "type": "select", "currentValue": stored[group.current].as_str()?, "options": choices,
        }))
    }
}

fn offers(option: &Value, value: &Value) -> bool {
    let mut choices = list(&option["options"]).iter();
    choices.any(|choice| choice.get("value") == Some(value) || offers(choice, value))
}

/// Version 2 allows no empty list of choices.
fn rewrite_option(mut option: Value) -> Option<Value> {
    rename(&mut option, "id", "configId");
    if let Some(Value::Array(choices)) = option.get_mut("options") {
        choices.retain(|choice| choice["group"].is_null() || !list(&choice["options"]).is_empty());
        for choice in choices {
            rename(choice, "group", "groupId");
        }
    }
    (option["type"] != "select" || !list(&option["options"]).is_empty()).then_some(option)
}
