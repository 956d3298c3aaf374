//! The agent's mode, model and config options. An agent may show its mode or its model twice, as a
//! group and as an option; here the two always agree.

use serde_json::{Map, Value, json};

/// A setting that has a group of its own beside its option.
struct Twin {
    category: &'static str,
    group: &'static str,
    current: &'static str,
    method: &'static str,
    param: &'static str,
}

const MODE: Twin = Twin {
    category: "mode",
    group: "modes",
    current: "currentModeId",
    method: "session/set_mode",
    param: "modeId",
};
const MODEL: Twin = Twin {
    category: "model",
    group: "models",
    current: "currentModelId",
    method: "session/set_model",
    param: "modelId",
};

/// The fields of a response to `session/new`, but for the id.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Settings(Value);

impl Settings {
    pub(super) fn new(mut fields: Map<String, Value>) -> Self {
        fields.retain(|name, value| name != "sessionId" && !value.is_null());
        Self(fields.into())
    }

    pub(super) fn of_response(response: &Value) -> Self {
        Self::new(response.as_object().cloned().unwrap_or_default())
    }

    pub(super) fn as_value(&self) -> &Value {
        &self.0
    }

    pub(super) fn is_update(name: &str) -> bool {
        matches!(name, "current_mode_update" | "config_option_update")
    }

    pub(super) fn note_update(&mut self, update: &Value) {
        self.select(&MODE, &update["currentModeId"]);
        self.replace_options(update);
    }

    /// Notes a call that the agent has accepted.
    pub(super) fn note_call(&mut self, method: &str, params: &Value, result: &Value) {
        if let Some(twin) = [MODE, MODEL].iter().find(|twin| twin.method == method) {
            self.select(twin, &params[twin.param]);
        } else if method == "session/set_config_option" {
            self.replace_options(result);
        }
    }

    /// What the agent left out of a response to a restore is as it was before, as far as we know.
    /// Returns whether its mode is among that.
    pub(super) fn fill_in(&mut self, before: &Self) -> bool {
        let had_mode = self.mode().is_some();
        for (name, value) in before.0.as_object().into_iter().flatten() {
            if self.0.get(name).is_none() {
                self.0[name] = value.clone();
            }
        }
        !had_mode && self.mode().is_some()
    }

    /// `None` if there is none, or if an earlier release stored two that disagree.
    pub(super) fn mode(&self) -> Option<&Value> {
        let group = Some(&self.0[MODE.group][MODE.current]).filter(|mode| mode.is_string());
        let option = self.option_of(&MODE).map(|option| &option["currentValue"]);
        match (group, option) {
            (Some(group), Some(option)) if group != option && self.offers(&MODE, group) => None,
            _ => group.or(option),
        }
    }

    pub(super) fn has_mode(&self) -> bool {
        self.0[MODE.group][MODE.current].is_string() || self.option_of(&MODE).is_some()
    }

    /// The next call that takes the agent from these settings towards `wanted`, and that `is_new`
    /// accepts. The model goes first, since it resets the options that depend on it, and the mode
    /// last, so that nothing can reset that.
    pub(super) fn next_call(
        &self,
        wanted: &Self,
        mut is_new: impl FnMut(&Value) -> bool,
    ) -> Option<(&'static str, Value)> {
        let of_category = |category: Option<&'static str>| {
            let rank = |option: &Value| {
                [MODE, MODEL]
                    .into_iter()
                    .map(|twin| twin.category)
                    .find(|twin| option["category"] == *twin)
            };
            wanted
                .options()
                .filter(move |option| rank(option) == category)
                .filter_map(|option| self.call_for_option(option))
        };
        let models = of_category(Some(MODEL.category)).chain(self.call_for_group(&MODEL, wanted));
        let modes = self
            .call_for_group(&MODE, wanted)
            .into_iter()
            .chain(of_category(Some(MODE.category)));
        let modes = modes.filter(|_| wanted.mode().is_some());
        models
            .chain(of_category(None))
            .chain(modes)
            .find(|(_, params)| is_new(params))
    }

    /// The call that sets the mode, whatever the agent is thought to be in.
    pub(super) fn call_for_mode(&self) -> Option<(&'static str, Value)> {
        let blank = Self::new(Map::new());
        let by_option = || {
            Some((
                "session/set_config_option",
                option_params(self.option_of(&MODE)?),
            ))
        };
        self.mode()
            .and_then(|_| blank.call_for_group(&MODE, self).or_else(by_option))
    }

    /// The updates that take a client from `shown` to these settings.
    pub(super) fn updates_since(&self, shown: &Self) -> Vec<Value> {
        let mut updates = Vec::new();
        let mode = &self.0[MODE.group][MODE.current];
        if mode.is_string() && *mode != shown.0[MODE.group][MODE.current] {
            updates.push(json!({"sessionUpdate": "current_mode_update", "currentModeId": mode}));
        }
        let options = &self.0["configOptions"];
        if options.is_array() && *options != shown.0["configOptions"] {
            updates
                .push(json!({"sessionUpdate": "config_option_update", "configOptions": options}));
        }
        updates
    }

    fn options(&self) -> impl Iterator<Item = &Value> {
        self.0["configOptions"].as_array().into_iter().flatten()
    }

    fn option_of(&self, twin: &Twin) -> Option<&Value> {
        self.options()
            .find(|option| option["category"] == twin.category)
    }

    /// Whether the twin's option has this value among its choices, which may be in groups. Some
    /// agents spell a model one way in the option and another in the group.
    fn offers(&self, twin: &Twin, value: &Value) -> bool {
        fn has(choices: &Value, value: &Value) -> bool {
            let mut choices = choices["options"].as_array().into_iter().flatten();
            choices.any(|choice| choice["value"] == *value || has(choice, value))
        }
        self.option_of(twin)
            .is_some_and(|option| has(option, value))
    }

    fn call_for_option(&self, wanted: &Value) -> Option<(&'static str, Value)> {
        let present = self.options().find(|option| option["id"] == wanted["id"])?;
        (present["currentValue"] != wanted["currentValue"])
            .then(|| ("session/set_config_option", option_params(wanted)))
    }

    fn call_for_group(&self, twin: &Twin, wanted: &Self) -> Option<(&'static str, Value)> {
        let value = &wanted.0[twin.group][twin.current];
        (value.is_string() && *value != self.0[twin.group][twin.current])
            .then(|| (twin.method, json!({twin.param: value})))
    }

    fn select(&mut self, twin: &Twin, value: &Value) {
        if !value.is_string() {
            return;
        }
        if let Some(group) = self.0.get_mut(twin.group).and_then(Value::as_object_mut) {
            group.insert(twin.current.to_owned(), value.clone());
        }
        if self.offers(twin, value)
            && let Some(options) = self.0["configOptions"].as_array_mut()
            && let Some(option) = options
                .iter_mut()
                .find(|option| option["category"] == twin.category)
        {
            option["currentValue"] = value.clone();
        }
    }

    fn replace_options(&mut self, from: &Value) {
        if !from["configOptions"].is_array() {
            return;
        }
        self.0["configOptions"] = from["configOptions"].clone();
        for twin in [MODE, MODEL] {
            // The option leads only where it speaks of the same values as the group.
            if self.offers(&twin, &self.0[twin.group][twin.current])
                && let Some(value) = self
                    .option_of(&twin)
                    .map(|option| option["currentValue"].clone())
            {
                self.select(&twin, &value);
            }
        }
    }
}

fn option_params(option: &Value) -> Value {
    let mut params = json!({"configId": option["id"], "value": option["currentValue"]});
    if option["currentValue"].is_boolean() {
        params["type"] = "boolean".into();
    }
    params
}
