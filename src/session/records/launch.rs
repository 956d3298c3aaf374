//! How a session's agent was started, as far as that may be stored.
//!
//! It is the record's `meta`, which goes to no client.

use std::cmp::Reverse;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::accepted::digest;
use super::kind;
use crate::error::Result;
use crate::journal::{Entry, Journal, Record, Taint};

/// Few enough that a digest cannot confirm a guess at a secret among a command's arguments.
const COMMAND_DIGITS: usize = 6;

/// Tells one way of starting an agent from another, so that a session can go on as it began. It has
/// digests in place of the command, the folder and the flags.
///
/// Give it to [`Server::launched_as`](crate::Server::launched_as), and find it again in
/// [`SessionInfo::launch`](crate::SessionInfo::launch).
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LaunchTag {
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    command: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    folder: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    flags: Option<String>,
    listens: bool,
}

/// How well a launch suits a session. The greater is the better.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LaunchFit {
    has_name: bool,
    has_command: bool,
    has_flags: bool,
}

impl LaunchTag {
    /// Of `command`, started in `folder`. `flags` are whatever else sets it apart.
    pub fn new(command: &[OsString], folder: &Path, flags: &[OsString]) -> Self {
        let of_command = |(program, arguments): (&OsString, &[OsString])| {
            // A named agent's program is stored by its absolute path.
            let program = match program.as_encoded_bytes().contains(&b'/') {
                true => folder.join(program).components().collect(),
                false => Path::new(program).to_owned(),
            };
            let arguments = arguments.iter().map(OsString::as_os_str);
            let words = [program.as_os_str()].into_iter().chain(arguments);
            digest(words.map(OsStr::as_encoded_bytes))[..COMMAND_DIGITS].to_owned()
        };
        let command = command.split_first().map(of_command);
        Self {
            name: None,
            folder: (command.is_some()).then(|| digest([folder.as_os_str().as_encoded_bytes()])),
            command,
            flags: (!flags.is_empty())
                .then(|| digest(flags.iter().map(|flag| flag.as_encoded_bytes()))),
            listens: false,
        }
    }

    /// Says which named agent it is.
    #[must_use]
    pub fn with_name(mut self, name: Option<String>) -> Self {
        self.name = name;
        self
    }

    /// Says whether its flags let others reach its sessions.
    #[must_use]
    pub fn with_listener(mut self, listens: bool) -> Self {
        self.listens = listens;
        self
    }

    /// The named agent, if it was one.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// Whether it tells of a command.
    pub fn has_command(&self) -> bool {
        self.command.is_some()
    }

    /// How well `launch` suits a session that has this tag. `None` unless it is the same named
    /// agent, or has the same command and no listener that the session did not have.
    pub fn fit(&self, launch: &Self) -> Option<LaunchFit> {
        self.compare(launch)
            .filter(|fit| fit.has_name || fit.has_command)
    }

    /// The first of the launches that [`fit`](Self::fit) best, each given with a value of yours.
    pub fn best_fit<'a, T>(
        &self,
        launches: impl IntoIterator<Item = (T, &'a Self)>,
    ) -> Option<(T, LaunchFit)> {
        let fitting = (launches.into_iter()).filter_map(|(own, tag)| Some((own, self.fit(tag)?)));
        fitting.min_by_key(|(_, fit)| Reverse(*fit))
    }

    /// Like [`fit`](Self::fit), for a launch that has been made, and so has a folder's environment.
    /// In the session's folder, any command of the session's agent fits a little.
    pub fn fit_running(
        &self,
        launch: &Self,
        is_in_folder: bool,
        is_same_agent: bool,
    ) -> Option<LaunchFit> {
        match self.fit(launch) {
            Some(fit) if is_in_folder || self.folder == launch.folder => Some(fit),
            _ => (self.compare(launch)).filter(|_| is_in_folder && is_same_agent),
        }
    }

    /// Whether a session that has this tag was last with `launch`, or one that differs from it only
    /// in its folder and environment.
    pub fn was_with(&self, launch: &Self) -> bool {
        let is_same_agent =
            self.command == launch.command || (self.name.is_some() && self.name == launch.name);
        is_same_agent && self.flags == launch.flags
    }

    fn compare(&self, launch: &Self) -> Option<LaunchFit> {
        let fit = LaunchFit {
            has_name: self.name.is_some() && self.name == launch.name,
            has_command: self.command.is_some() && self.command == launch.command,
            has_flags: self.flags == launch.flags,
        };
        (fit.has_name || fit.has_flags || !launch.listens).then_some(fit)
    }

    /// An imported file chooses no agent, and a fork is behind no listener until it is taken to one.
    pub(crate) fn read(journal: &Journal) -> Result<Self> {
        let offset = journal.latest(kind::SESSION_LAUNCH);
        let Some(at) = offset.filter(|_| offset > journal.latest(kind::SESSION_IMPORTED)) else {
            return Ok(Self::default());
        };
        let parse = |record: Record<'_>| serde_json::from_str(record.meta()?).ok();
        let mut tag: Self = journal.with_record(at, parse)?.unwrap_or_default();
        if tag.listens && offset < journal.latest(kind::SESSION_FORKED) {
            (tag.flags, tag.listens) = (None, false);
        }
        Ok(tag)
    }
}

/// Gives `append` the record for this tag.
pub(crate) fn write<T>(tag: &LaunchTag, append: impl FnOnce(&Entry<'_>) -> T) -> T {
    append(&Entry {
        meta: &json!(tag).to_string(),
        ..Entry::new(kind::SESSION_LAUNCH, Taint::System, "{}")
    })
}
