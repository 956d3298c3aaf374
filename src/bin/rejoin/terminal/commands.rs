//! What a line that starts with a slash can be: the agent's commands, and ours.

use rejoin::client::{Choices, Setting};
use serde_json::Value;

use crate::transcript::{one_line, text};

const SETTINGS: [Setting; 2] = [Setting::Mode, Setting::Model];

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

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

impl Commands {
    fn all_settings(&self) -> impl Iterator<Item = Choices<'_>> {
        (SETTINGS.iter()).filter_map(|setting| setting.choices(&self.settings))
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
            let name = setting.setting.as_str();
            if typed.contains(' ') {
                for (id, about) in setting.all {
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
            let name = setting.setting.as_str();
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
        let setting = SETTINGS.iter().find(|setting| setting.as_str() == name)?;
        let Some(choices) = setting.choices(&self.settings) else {
            let is_the_agents = items(&self.offered).iter().any(|one| one["name"] == name);
            let refusal = format!("This agent offers no choice of {name}.");
            return (!is_the_agents).then_some(Action::Say(refusal));
        };
        Some(match choices.request(wanted) {
            Some((method, params)) => Action::Request(method, params),
            None => {
                let (current, ids) = (choices.current, choices.listed());
                Action::Say(format!("The {name} is {current}. `/{name}` takes: {ids}."))
            }
        })
    }
}
