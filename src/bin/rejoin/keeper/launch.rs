//! How an editor has started its agent. It holds secrets, so a keeper keeps it in memory only.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use rejoin::{LaunchTag, Replication};
use serde::{Deserialize, Serialize};

use crate::args::Serve;

/// These differ from one window, shell or login to the next, and say nothing about the agent.
const VOLATILE: &[&str] = &[
    "_",
    "ALACRITTY_LOG",
    "ALACRITTY_SOCKET",
    "ALACRITTY_WINDOW_ID",
    "COLUMNS",
    "DESKTOP_STARTUP_ID",
    "GIO_LAUNCHED_DESKTOP_FILE_PID",
    "GNOME_TERMINAL_SCREEN",
    "GNOME_TERMINAL_SERVICE",
    "GPG_TTY",
    "INVOCATION_ID",
    "ITERM_SESSION_ID",
    "JOURNAL_STREAM",
    "KITTY_PID",
    "KITTY_WINDOW_ID",
    "LINES",
    "NVIM",
    "OLDPWD",
    "PWD",
    "SHLVL",
    "SSH_CLIENT",
    "SSH_CONNECTION",
    "SSH_TTY",
    "STY",
    "SYSTEMD_EXEC_PID",
    "TERM",
    "TERM_PROGRAM",
    "TERM_PROGRAM_VERSION",
    "TERM_SESSION_ID",
    "TMUX",
    "TMUX_PANE",
    "WEZTERM_PANE",
    "WINDOW",
    "WINDOWID",
    "XDG_ACTIVATION_TOKEN",
    "XDG_SESSION_ID",
    "ZELLIJ",
    "ZELLIJ_PANE_ID",
    "ZELLIJ_SESSION_NAME",
];

/// It has no `Debug`, so that it cannot end up in a log.
#[derive(Clone, Serialize, Deserialize)]
pub struct Launch {
    /// Empty for the built-in counter.
    pub command: Vec<OsString>,
    pub folder: Folder,
    pub cancel_grace: Option<Duration>,
    pub idle_exit: Option<Duration>,
    pub acp_v2: bool,
    /// Those that decide who gets in and how sessions are stored, as on a command line.
    pub flags: Vec<OsString>,
    pub tag: LaunchTag,
    /// The bucket's own. They do not make a launch differ.
    bucket_variables: Vec<(String, String)>,
    cwd: OsString,
    /// Sorted.
    environment: Vec<(OsString, OsString)>,
    /// Of the program and of each argument that is a file, such as a script. An upgrade changes
    /// them.
    files: Vec<FileVersion>,
}

/// A folder that has been removed and made again under its name is another.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Folder {
    device: u64,
    inode: u64,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct FileVersion {
    inode: u64,
    size: u64,
    modified: (i64, i64),
}

impl Folder {
    pub fn at(path: &Path) -> Result<Self> {
        let found = path
            .metadata()
            .with_context(|| format!("cannot use the folder {}", path.display()))?;
        Ok(Self {
            device: found.dev(),
            inode: found.ino(),
        })
    }
}

impl Launch {
    /// With this process's environment, but for the bucket's own variables.
    pub fn new(args: &Serve, cwd: &Path) -> Result<Self> {
        let mut environment: Vec<_> = std::env::vars_os().collect();
        environment.retain(|(name, _)| !Replication::VARIABLES.iter().any(|own| name == own));
        environment.sort_unstable();
        let search_path = std::env::var_os("PATH").unwrap_or_default();
        let program = args.agent.first().and_then(|program| {
            std::env::split_paths(&search_path)
                .find_map(|folder| version(cwd.join(folder).join(program)))
        });
        let named = args
            .agent
            .iter()
            .filter_map(|argument| version(cwd.join(argument)));
        let bucket_variables = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
            .filter(|(name, _)| Replication::VARIABLES.contains(&name.as_str()));
        Ok(Self {
            command: args.agent.clone(),
            folder: Folder::at(cwd)?,
            cancel_grace: args.cancel_grace,
            idle_exit: args.idle_exit,
            acp_v2: args.acp_v2,
            flags: args.hosting_args()?,
            tag: args.tag(cwd)?,
            bucket_variables: bucket_variables.collect(),
            cwd: cwd.into(),
            environment,
            files: program.into_iter().chain(named).collect(),
        })
    }

    pub fn cwd(&self) -> &Path {
        Path::new(&self.cwd)
    }

    /// Whether `cwd` is still the folder that it was launched in.
    pub fn has_its_folder(&self) -> bool {
        Folder::at(self.cwd()).is_ok_and(|present| present == self.folder)
    }

    pub fn parsed_flags(&self) -> Result<Serve> {
        Serve::from_flags(self.flags.iter().cloned())
    }

    pub fn bucket_variable(&self, name: &str) -> Option<String> {
        let found = self.bucket_variables.iter().find(|(own, _)| own == name);
        found.map(|(_, value)| value.clone()).or_else(|| {
            let (_, value) = self.environment.iter().find(|(own, _)| own == name)?;
            value.to_str().map(str::to_owned)
        })
    }

    /// Whether one process of the agent can serve both.
    pub fn is_like(&self, other: &Self) -> bool {
        (
            &self.command,
            &self.cwd,
            self.folder,
            &self.files,
            self.cancel_grace,
        ) == (
            &other.command,
            &other.cwd,
            other.folder,
            &other.files,
            other.cancel_grace,
        ) && self.tag == other.tag
            && self.lasting_variables().eq(other.lasting_variables())
    }

    fn lasting_variables(&self) -> impl Iterator<Item = &(OsString, OsString)> {
        self.environment
            .iter()
            .filter(|(name, _)| !VOLATILE.iter().any(|volatile| name == volatile))
    }

    /// `None` for the built-in counter.
    pub fn to_command(&self) -> Option<Command> {
        let (program, arguments) = self.command.split_first()?;
        let mut command = Command::new(program);
        command
            .args(arguments)
            .current_dir(&self.cwd)
            .env_clear()
            .envs(self.environment.iter().cloned());
        Some(command)
    }
}

fn version(path: PathBuf) -> Option<FileVersion> {
    let found = path.metadata().ok().filter(|found| found.is_file())?;
    Some(FileVersion {
        inode: found.ino(),
        size: found.size(),
        modified: (found.mtime(), found.mtime_nsec()),
    })
}
