//! What a line that starts with a slash can be: the agent's commands, and ours.

use serde_json::{Value, json};

use crate::transcript::{one_line, text};

/// A setting's category among the config options, and its names where it is a group of its own.
struct Names {
    category: &'static str,
    group: &'static str,
    choices: &'static str,
    choice_id: &'static str,
    current: &'static str,
    method: &'static str,
    param: &'static str,
}

const SETTINGS: [Names; 2] = [
    Names {
        category: "mode",
        group: "modes",
        choices: "availableModes",
        choice_id: "id",
        current: "currentModeId",
        method: "session/set_mode",
        param: "modeId",
    },
    Names {
        category: "model",
        group: "models",
        choices: "availableModels",
        choice_id: "modelId",
        current: "currentModelId",
        method: "session/set_model",
        param: "modelId",
    },
];

/// Each one's name, what follows it, and what it does.
const OWN: [(&str, &str, &str); 4] = [
    ("help", "", "Show the keys and commands"),
    ("queue", "", "List the prompts that wait"),
    ("steer", "TEXT", "Send TEXT into the running turn"),
    (
        "withdraw",
        "[N]",
        "Withdraw the waiting prompt #N, or the latest",
    ),
];

const KEYS: [(&str, &str); 8] = [
    ("Enter", "Send; during a turn the prompt waits"),
    ("Ctrl-S", "Send into the running turn"),
    ("Alt-Enter", "Add a line"),
    ("Up, Down", "Recall a prompt"),
    ("Tab", "Complete a command"),
    ("Ctrl-C", "Cancel the turn and the prompts that wait"),
    ("Ctrl-D", "Leave; the turn goes on"),
    ("Ctrl-L", "Clear the screen"),
];

#[derive(Default)]
pub struct Commands {
    /// The payload of the latest `session_settings` record.
    pub settings: Value,
    /// The agent's `availableCommands`.
    pub offered: Value,
}

pub struct Suggestion {
    pub line: String,
    pub about: String,
}

pub enum Action {
    Say(String),
    ListQueue,
    Steer(String),
    /// With what follows the command.
    Withdraw(String),
    Request(&'static str, Value),
}

struct Setting<'a> {
    names: &'static Names,
    /// Its id, if it is a config option.
    option: Option<&'a Value>,
    current: &'a str,
    /// Ids and names.
    choices: Vec<(&'a str, &'a str)>,
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

impl Commands {
    fn setting(&self, names: &'static Names) -> Option<Setting<'_>> {
        let mut options = items(&self.settings["configOptions"]).iter();
        if let Some(option) = options.find(|option| option["category"] == names.category) {
            let groups = items(&option["options"]).iter();
            let choices = groups.flat_map(|entry| match entry.get("options") {
                Some(grouped) => items(grouped),
                None => std::slice::from_ref(entry),
            });
            let choices = choices.map(|choice| (text(&choice["value"]), text(&choice["name"])));
            return Some(Setting {
                names,
                option: Some(&option["id"]),
                current: text(&option["currentValue"]),
                choices: choices.collect(),
            });
        }
        let group = &self.settings[names.group];
        let choices = items(&group[names.choices]).iter();
        let choices = choices.map(|choice| (text(&choice[names.choice_id]), text(&choice["name"])));
        Some(Setting {
            names,
            option: None,
            current: group[names.current].as_str()?,
            choices: choices.collect(),
        })
    }

    fn all_settings(&self) -> impl Iterator<Item = Setting<'_>> {
        SETTINGS.iter().filter_map(|names| self.setting(names))
    }

    /// The present mode and model.
    pub fn summary(&self) -> Vec<String> {
        let settings = self.all_settings();
        settings.map(|setting| one_line(setting.current)).collect()
    }

    pub fn suggestions(&self, typed: &str) -> Vec<Suggestion> {
        if !typed.starts_with('/') {
            return Vec::new();
        }
        let mut all = Vec::new();
        let mut suggest = |line: String, about: &str| {
            if line.starts_with(typed) && line.trim_end() != typed.trim_end() {
                let about = one_line(about);
                all.push(Suggestion { line, about });
            }
        };
        for setting in self.all_settings() {
            let name = setting.names.category;
            if typed.contains(' ') {
                for (id, about) in setting.choices {
                    suggest(format!("/{name} {id}"), about);
                }
            } else {
                suggest(format!("/{name} "), &format!("Show or change the {name}"));
            }
        }
        for (name, _, about) in OWN {
            suggest(format!("/{name} "), about);
        }
        for (name, about) in self.agents_own() {
            suggest(format!("/{name} "), about);
        }
        all
    }

    /// The names and descriptions of the agent's commands that none of ours hides.
    fn agents_own(&self) -> impl Iterator<Item = (&str, &str)> {
        let all = items(&self.offered).iter();
        all.map(|command| (text(&command["name"]), text(&command["description"])))
            .filter(|(name, _)| OWN.iter().all(|own| own.0 != *name))
    }

    fn help(&self) -> String {
        let own = OWN.map(|(name, rest, about)| (format!("/{name} {rest}"), about.to_owned()));
        let settings = self.all_settings().map(|setting| {
            let name = setting.names.category;
            (
                format!("/{name} [ID]"),
                format!("Show or change the {name}"),
            )
        });
        let keys = KEYS.map(|(key, about)| (key.to_owned(), about.to_owned()));
        let rows = keys.into_iter().chain(own).chain(settings);
        let mut help: Vec<_> = rows
            .map(|(typed, about)| format!("{typed:<15} {about}"))
            .collect();
        let agents: Vec<_> = (self.agents_own())
            .map(|own| format!("/{}", one_line(own.0)))
            .collect();
        if !agents.is_empty() {
            help.push(format!("The agent's commands: {}", agents.join(" ")));
        }
        help.join("\n")
    }

    /// What all the suggestions start with.
    pub fn completion(&self, typed: &str) -> Option<String> {
        let lines = self.suggestions(typed).into_iter().map(|one| one.line);
        lines.reduce(|common, line| {
            let pairs = common.chars().zip(line.chars());
            pairs.map_while(|(a, b)| (a == b).then_some(a)).collect()
        })
    }

    /// `None` if the line is for the agent.
    pub fn action(&self, line: &str) -> Option<Action> {
        let line = line.trim().strip_prefix('/')?;
        let (name, wanted) = line.split_once([' ', '\n']).unwrap_or((line, ""));
        let wanted = wanted.trim();
        match name {
            "help" => return Some(Action::Say(self.help())),
            "queue" => return Some(Action::ListQueue),
            "steer" if wanted.is_empty() => {
                return Some(Action::Say(
                    "`/steer` takes the message to send.".to_owned(),
                ));
            }
            "steer" => return Some(Action::Steer(wanted.to_owned())),
            "withdraw" => return Some(Action::Withdraw(wanted.to_owned())),
            _ => {}
        }
        let names = SETTINGS.iter().find(|names| names.category == name)?;
        let Some(setting) = self.setting(names) else {
            let is_the_agents = items(&self.offered).iter().any(|one| one["name"] == name);
            let refusal = format!("This agent offers no choice of {name}.");
            return (!is_the_agents).then_some(Action::Say(refusal));
        };
        let chosen = setting.choices.iter().find(|(id, title)| {
            !wanted.is_empty() && (*id == wanted || title.eq_ignore_ascii_case(wanted))
        });
        Some(match (chosen, setting.option) {
            (Some((id, _)), Some(option)) => Action::Request(
                "session/set_config_option",
                json!({"configId": option, "value": id}),
            ),
            (Some((id, _)), None) => Action::Request(names.method, json!({names.param: id})),
            (None, _) => {
                let ids: Vec<&str> = setting.choices.iter().map(|(id, _)| *id).collect();
                let (current, ids) = (setting.current, ids.join(", "));
                Action::Say(format!("The {name} is {current}. `/{name}` takes: {ids}."))
            }
        })
    }
}
