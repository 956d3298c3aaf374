//! A profile of AWS's shared files, `~/.aws/config` and `~/.aws/credentials`.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use ini::{Ini, ParseOption};

use super::variables::Variables;
use crate::error::{Error, Result};

pub(super) const OWN_PROFILE: &str = "REJOIN_STORE_PROFILE";

pub(super) struct Profile {
    pub(super) name: String,
    settings: HashMap<String, String>,
}

impl Profile {
    /// One that a variable names must exist. The default one may be empty.
    pub(super) fn read(variables: &Variables) -> Result<Self> {
        let named = variables.first_of(&[OWN_PROFILE, "AWS_PROFILE"]);
        let name = named.map_or("default", |(_, name)| name);
        let (mut settings, mut exists) = (HashMap::new(), false);
        for (variable, file) in [
            ("AWS_CONFIG_FILE", "config"),
            ("AWS_SHARED_CREDENTIALS_FILE", "credentials"),
        ] {
            let is_its = |section: &str| match section.split_once(char::is_whitespace) {
                Some(("profile", own)) if file == "config" => own.trim_start() == name,
                _ => section == name && (file != "config" || name == "default"),
            };
            let Some(path) = path(variables, variable, file) else {
                continue;
            };
            for (_, section) in (read(&path)?.iter()).filter(|(own, _)| own.is_some_and(is_its)) {
                exists = true;
                let set = section.iter().filter(|(_, value)| !value.is_empty());
                settings.extend(set.map(|(key, value)| (key.to_lowercase(), value.to_owned())));
            }
        }
        match named {
            Some((variable, _)) if !exists => Err(Error::Invalid(format!(
                "{variable} names the profile {name:?}, which AWS's files do not have"
            ))),
            _ => Ok(Self {
                name: name.to_owned(),
                settings,
            }),
        }
    }

    pub(super) fn empty() -> Self {
        Self {
            name: String::new(),
            settings: HashMap::new(),
        }
    }

    /// A nested setting, such as `addressing_style` under `s3`, goes by its own name.
    pub(super) fn get(&self, setting: &str) -> Option<&str> {
        self.settings.get(setting).map(String::as_str)
    }
}

fn path(variables: &Variables, variable: &str, file: &str) -> Option<PathBuf> {
    let in_home = |rest: &str| Some(Path::new(variables.get("HOME")?).join(rest));
    match variables.get(variable) {
        Some(path) => (path.strip_prefix("~/")).map_or(Some(path.into()), in_home),
        None => in_home(&format!(".aws/{file}")),
    }
}

fn read(path: &Path) -> Result<Ini> {
    // A command keeps its quotes and backslashes.
    let verbatim = ParseOption {
        enabled_quote: false,
        enabled_escape: false,
        ..ParseOption::default()
    };
    match Ini::load_from_file_opt(path, verbatim) {
        Ok(ini) => Ok(ini),
        Err(ini::Error::Io(error)) if error.kind() == ErrorKind::NotFound => Ok(Ini::new()),
        Err(ini::Error::Io(error)) => Err(Error::io(format!("read {}", path.display()), error)),
        // Its message may quote a secret.
        Err(ini::Error::Parse(error)) => Err(Error::Invalid(format!(
            "{} cannot be read at line {}",
            path.display(),
            error.line
        ))),
    }
}
