//! An agent's mode and model, which ACP has in two forms.

use serde_json::{Value, json};

/// Something that an agent lets its user choose.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Setting {
    /// How it works, and what it asks before.
    Mode,
    /// Its language model.
    Model,
}

/// A setting's names where it is a group of its own, and no config option.
struct Group {
    name: &'static str,
    choices: &'static str,
    choice_id: &'static str,
    current: &'static str,
    method: &'static str,
    param: &'static str,
}

/// The present value of a [`Setting`], and those that it may take.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Choices<'a> {
    /// Which setting it is.
    pub setting: Setting,
    /// The id of the present one.
    pub current: &'a str,
    /// The id and the name of each.
    pub all: Vec<(&'a str, &'a str)>,
    /// Its id, if it is a config option.
    option: Option<&'a Value>,
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

impl Setting {
    /// Its category among the config options.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Mode => "mode",
            Self::Model => "model",
        }
    }

    fn group(self) -> Group {
        match self {
            Self::Mode => Group {
                name: "modes",
                choices: "availableModes",
                choice_id: "id",
                current: "currentModeId",
                method: "session/set_mode",
                param: "modeId",
            },
            Self::Model => Group {
                name: "models",
                choices: "availableModels",
                choice_id: "modelId",
                current: "currentModelId",
                method: "session/set_model",
                param: "modelId",
            },
        }
    }

    /// `settings` is the payload of a `session_settings` record, or the response to a load. `None`
    /// if the agent offers no choice.
    pub fn choices(self, settings: &Value) -> Option<Choices<'_>> {
        let mut options = items(&settings["configOptions"]).iter();
        if let Some(option) = options.find(|option| option["category"] == self.as_str()) {
            let groups = items(&option["options"]).iter();
            let all = groups.flat_map(|entry| match entry.get("options") {
                Some(grouped) => items(grouped),
                None => std::slice::from_ref(entry),
            });
            return Some(Choices {
                setting: self,
                option: Some(&option["id"]),
                current: text(&option["currentValue"]),
                all: Vec::from_iter(all.map(|one| (text(&one["value"]), text(&one["name"])))),
            });
        }
        let names = self.group();
        let group = &settings[names.name];
        let all = items(&group[names.choices]).iter();
        Some(Choices {
            setting: self,
            option: None,
            current: group[names.current].as_str()?,
            all: Vec::from_iter(all.map(|one| (text(&one[names.choice_id]), text(&one["name"])))),
        })
    }
}

impl Choices<'_> {
    /// The method and params, for [`Client::request`](super::Client::request), that change to the
    /// one with this id or name. `None` if there is none.
    pub fn request(&self, wanted: &str) -> Option<(&'static str, Value)> {
        let all = || self.all.iter().filter(|_| !wanted.is_empty());
        let by_name = || all().find(|(_, name)| name.eq_ignore_ascii_case(wanted));
        let (id, _) = all().find(|(id, _)| *id == wanted).or_else(by_name)?;
        let group = self.setting.group();
        Some(match self.option {
            Some(option) => (
                "session/set_config_option",
                json!({"configId": option, "value": id}),
            ),
            None => (group.method, json!({group.param: id})),
        })
    }

    /// The ids, with commas between them.
    pub fn listed(&self) -> String {
        Vec::from_iter(self.all.iter().map(|(id, _)| *id)).join(", ")
    }
}
