//! The flags of `search`, `fork`, `export`, `import`, `redact` and `prune`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow, ensure};
use bytesize::ByteSize;
use clap::{ArgGroup, Args, ValueEnum};
use rejoin::{Owner, Retention};
use serde::{Deserialize, Serialize};

#[derive(Args)]
pub struct Search {
    /// The text, in any case; several words are one phrase
    #[arg(required = true)]
    pub words: Vec<String>,
    /// Only the sessions of this folder
    #[arg(long, value_name = "DIR", num_args = 0..=1, default_missing_value = ".")]
    pub cwd: Option<PathBuf>,
    /// Only this tenant's sessions
    #[arg(long, value_name = "NAME")]
    pub tenant: Option<Owner>,
    /// Only what is newer: an age such as 3d, or a time in UTC such as 2026-03-01
    #[arg(long, value_name = "WHEN", value_parser = since)]
    pub since: Option<SystemTime>,
    /// Print one JSON object per match
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Fork {
    #[command(flatten)]
    pub bucket: crate::store::Bucket,
    /// A session id, or a unique prefix of one
    pub session: String,
    /// The last turn to keep, counted from 1 [default: all]
    #[arg(long, value_name = "N")]
    pub turn: Option<u64>,
    /// The folder that the fork goes on in [default: the original's]
    #[arg(long, value_name = "DIR", value_parser = folder)]
    pub cwd: Option<PathBuf>,
    /// Print a JSON object
    #[arg(long)]
    pub json: bool,
    /// The named agent that the fork goes on with
    #[arg(long = "agent", value_name = "NAME", conflicts_with = "agent")]
    pub named: Option<String>,
    /// The command of the agent that the fork goes on with [default: the original's agent]
    #[arg(last = true, value_name = "AGENT")]
    pub agent: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    /// The conversation, to read
    Markdown,
    /// One record on each line
    Jsonl,
    /// The records, with a checksum
    Archive,
}

#[derive(Args)]
pub struct Export {
    #[command(flatten)]
    pub bucket: crate::store::Bucket,
    /// A session id, or a unique prefix of one
    pub session: String,
    /// [default: markdown on stdout and for .md, jsonl for .jsonl, else archive]
    #[arg(long)]
    pub format: Option<Format>,
    /// The same as --format jsonl
    #[arg(long, conflicts_with = "format")]
    pub json: bool,
    /// Write this file in place of stdout
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Sign the archive: the key's id in the importer's keyring
    #[arg(long, requires = "key")]
    pub kid: Option<String>,
    /// The private key
    #[arg(long, value_name = "FILE", requires = "kid")]
    pub key: Option<PathBuf>,
    /// Take out the secrets in this file, one on each line; - for stdin
    #[arg(long, value_name = "FILE")]
    pub redact: Option<PathBuf>,
}

#[derive(Args)]
pub struct Redact {
    #[command(flatten)]
    pub bucket: crate::store::Bucket,
    /// With `backup`, redact the directory's session and replace its backup [default: backup if the session has one there, else shared]
    #[arg(long, value_name = "MODE", requires = "store")]
    pub store_mode: Option<crate::store::Mode>,
    /// A session id, or a unique prefix of one
    pub session: String,
    /// Print a JSON object
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Import {
    #[command(flatten)]
    pub bucket: crate::store::Bucket,
    /// JSON lines or an archive, or - for stdin
    pub file: PathBuf,
    /// Make it this tenant's, under a new id and in --cwd [default: the id and the tenant that it had]
    #[arg(long, value_name = "NAME", requires = "cwd")]
    pub tenant: Option<Owner>,
    /// Take only an archive that one of these keys has signed
    #[arg(long, value_name = "FILE")]
    pub keyring: Option<PathBuf>,
    /// The folder that the session goes on in [default: the one that it had]
    #[arg(long, value_name = "DIR", value_parser = folder)]
    pub cwd: Option<PathBuf>,
    /// Print a JSON object
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
#[command(group(ArgGroup::new("rule").required(true).multiple(true)))]
pub struct Prune {
    #[command(flatten)]
    pub bucket: crate::store::Bucket,
    /// Remove the sessions that have had no record for this long, such as 30d
    #[arg(long, value_name = "AGE", value_parser = age, group = "rule")]
    pub older_than: Option<Duration>,
    /// Remove the oldest sessions until all take at most this, such as 5GB
    #[arg(long, value_name = "SIZE", value_parser = size, group = "rule")]
    pub max_size: Option<u64>,
    /// Only print what would be removed
    #[arg(long)]
    pub dry_run: bool,
    /// Print one JSON object per session
    #[arg(long)]
    pub json: bool,
}

/// Which sessions are removed, by a host now and then or by `prune` at once.
#[derive(Args, Clone, Default, Serialize, Deserialize)]
pub struct PruneRules {
    /// Now and then, remove the unused sessions that are older than this, such as 30d
    #[arg(long = "prune-older-than", value_name = "AGE", value_parser = standing_age)]
    pub older_than: Option<Duration>,
    /// Now and then, remove the oldest unused sessions until all take at most this, such as 5GB
    #[arg(long = "prune-max-size", value_name = "SIZE", value_parser = standing_size)]
    pub max_size: Option<u64>,
}

impl PruneRules {
    /// `None` if there is no rule.
    pub fn retention(&self) -> Option<Retention> {
        let by_age = self.older_than.map(|age| Retention::new().older_than(age));
        match self.max_size {
            Some(bytes) => Some(by_age.unwrap_or_default().max_bytes(bytes)),
            None => by_age,
        }
    }

    /// These flags again, for the keeper.
    pub fn to_args(&self) -> impl Iterator<Item = String> {
        let age = self.older_than.map(|age| age.as_millis());
        let age = age.map(|millis| format!("--prune-older-than={millis}ms"));
        let size = self
            .max_size
            .map(|size| format!("--prune-max-size={size}B"));
        age.into_iter().chain(size)
    }
}

/// A folder for a session to go on in.
pub fn folder(text: &str) -> Result<PathBuf> {
    let folder = std::fs::canonicalize(text).ok().filter(|own| own.is_dir());
    folder.context("this folder does not exist")
}

const NOT_ZERO: &str = "zero would remove every session; leave the flag out for no limit";

fn standing_age(text: &str) -> Result<Duration> {
    let age = age(text)?;
    ensure!(age.as_millis() > 0, NOT_ZERO);
    Ok(age)
}

fn standing_size(text: &str) -> Result<u64> {
    let size = size(text)?;
    ensure!(size > 0, NOT_ZERO);
    Ok(size)
}

fn age(text: &str) -> Result<Duration> {
    // Whoever meant six months by `6m` would lose nearly everything.
    let mut units = text.split(|c: char| !c.is_alphabetic());
    ensure!(
        !units.any(|unit| unit == "m"),
        "`m` could mean two things; write `min` or `months`"
    );
    Ok(humantime::parse_duration(text)?)
}

pub fn size(text: &str) -> Result<u64> {
    ensure!(
        text.ends_with(char::is_alphabetic),
        "give a unit, as in 5GB"
    );
    Ok(text.parse::<ByteSize>().map_err(|why| anyhow!(why))?.0)
}

fn since(text: &str) -> Result<SystemTime> {
    if let Ok(age) = humantime::parse_duration(text) {
        return Ok(SystemTime::now().checked_sub(age).unwrap_or(UNIX_EPOCH));
    }
    ["", ":00", "T00:00:00"]
        .iter()
        .find_map(|rest| humantime::parse_rfc3339_weak(&format!("{text}{rest}")).ok())
        .context("give an age such as 3d, or a time in UTC such as 2026-03-01")
}
