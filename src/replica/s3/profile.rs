//! A profile of AWS's shared files, `~/.aws/config` and `~/.aws/credentials`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::variables::Variables;
use crate::error::{Error, Result};

pub(super) const OWN_PROFILE: &str = "REJOIN_STORE_PROFILE";

/// A nested setting is `s3.addressing_style`.
type Settings = HashMap<String, String>;

#[derive(Default)]
pub(super) struct Profile {
    pub(super) name: String,
    settings: Settings,
}

impl Profile {
    /// One that a variable names must exist. The default one may be empty.
    pub(super) fn read(variables: &Variables) -> Result<Self> {
        let named = variables.first_of(&[OWN_PROFILE, "AWS_PROFILE", "AWS_DEFAULT_PROFILE"]);
        let name = named.map_or("default", |(_, name)| name);
        let config = read(path(variables, "AWS_CONFIG_FILE", "config"))?;
        let keys = read(path(
            variables,
            "AWS_SHARED_CREDENTIALS_FILE",
            "credentials",
        ))?;
        let in_config = (config.iter()).filter(|(own, _)| {
            is_section(own, "profile", name) || (own == name && name == "default")
        });
        let own: Vec<_> = (in_config.chain(keys.iter().filter(|(own, _)| own == name))).collect();
        if let Some((variable, _)) = named.filter(|_| own.is_empty()) {
            return Err(Error::Invalid(format!(
                "{variable} names the profile {name:?}, which AWS's files do not have"
            )));
        }
        let mut settings: Settings = own.iter().flat_map(|(_, own)| own.clone()).collect();
        if let Some(services) = settings.get("services") {
            let section = (config.iter()).find(|(own, _)| is_section(own, "services", services));
            let (_, endpoints) = section.ok_or_else(|| {
                Error::Invalid(format!(
                    "the profile {name:?} names the services {services:?}, which AWS's files do not have"
                ))
            })?;
            settings.extend(endpoints.clone());
        }
        Ok(Self {
            name: name.to_owned(),
            settings,
        })
    }

    pub(super) fn get(&self, setting: &str) -> Option<&str> {
        self.settings.get(setting).map(String::as_str)
    }

    /// What is nested under the service's name, or else set for all.
    pub(super) fn get_for(&self, service: &str, setting: &str) -> Option<&str> {
        (self.get(&format!("{service}.{setting}"))).or(self.get(setting))
    }
}

fn is_section(header: &str, kind: &str, name: &str) -> bool {
    (header.split_once(char::is_whitespace))
        .is_some_and(|(own, rest)| own == kind && rest.trim().trim_matches(['"', '\'']) == name)
}

/// With a leading `~/` read as a shell does.
pub(super) fn expand(variables: &Variables, path: &str) -> PathBuf {
    match variables.get("HOME").zip(path.strip_prefix("~/")) {
        Some((home, rest)) => Path::new(home).join(rest),
        None => path.into(),
    }
}

fn path(variables: &Variables, variable: &str, file: &str) -> PathBuf {
    let usual = format!("~/.aws/{file}");
    expand(variables, variables.get(variable).unwrap_or(&usual))
}

/// A service often has a home that it may not look into, which is as good as an empty one.
fn read(path: PathBuf) -> Result<Vec<(String, Settings)>> {
    if !path.exists() {
        return Ok(Vec::new());
    }
    let name = path.display();
    let bytes = std::fs::read(&path).map_err(|error| Error::io(format!("read {name}"), error))?;
    // The line itself may hold a secret.
    parse(&String::from_utf8_lossy(&bytes))
        .map_err(|line| Error::Invalid(format!("{name} cannot be read at line {line}")))
}

/// The sections, or the number of a bad line. This is not quite INI: a line that is indented further
/// than a setting belongs to it, and a value keeps its quotes, backslashes and `#`.
fn parse(text: &str) -> Result<Vec<(String, Settings)>, usize> {
    let mut sections: Vec<(String, Settings)> = Vec::new();
    let mut above: Option<(usize, String)> = None;
    for (number, line) in (1_usize..).zip(text.trim_start_matches('\u{feff}').lines()) {
        let (indent, line) = (line.len() - line.trim_start().len(), line.trim());
        if line.is_empty() || line.starts_with(['#', ';']) {
            continue;
        }
        above.take_if(|(own, _)| indent <= *own);
        if let Some(header) = line.strip_prefix('[') {
            let (header, _comment) = header.split_once(']').ok_or(number)?;
            sections.push((header.trim().to_owned(), Settings::new()));
            above = None;
            continue;
        }
        let (_, settings) = sections.last_mut().ok_or(number)?;
        if let Some(value) = above.as_ref().and_then(|(_, key)| settings.get_mut(key)) {
            value.extend([" ", line]);
            continue;
        }
        let (key, value) = line.split_once(['=', ':']).ok_or(number)?;
        let mut key = key.trim().to_lowercase();
        match &above {
            Some((_, outer)) => key = format!("{outer}.{key}"),
            None => above = Some((indent, key.clone())),
        }
        if !value.trim().is_empty() {
            settings.insert(key, value.trim().to_owned());
        }
    }
    Ok(sections)
}
