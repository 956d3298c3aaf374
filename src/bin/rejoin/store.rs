//! Where a command finds sessions: a directory, or an S3 bucket.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use clap::{Args, ValueEnum};
use rejoin::{Host, Replication, ReplicationMode};
use tempfile::TempDir;

/// The flags of a command that hosts sessions.
#[derive(Args, Clone, Default, PartialEq)]
pub struct Replicating {
    /// Keep sessions in s3://BUCKET/PREFIX, with credentials, region and endpoint from REJOIN_STORE_*, or from where AWS's tools find them
    #[arg(long, value_name = "URL")]
    pub store: Option<String>,
    /// Take the bucket's credentials from the EC2 instance's metadata service
    #[arg(long, requires = "store")]
    pub instance_role: bool,
    /// What the bucket is to this host [default: shared]
    #[arg(long, value_name = "MODE", requires = "store")]
    pub store_mode: Option<Mode>,
    /// The ws:// or wss:// URL at which other hosts reach this one's --listen
    #[arg(long, value_name = "URL", requires = "store", requires = "listen")]
    pub advertise: Option<String>,
    /// How soon another host takes over from this one if it dies [default: 15]
    #[arg(long, value_name = "SECONDS", requires = "store")]
    pub lease: Option<f64>,
    /// How much the directory keeps of sessions that are not in use [default: 10GiB]
    #[arg(long, value_name = "SIZE", requires = "store")]
    pub cache_size: Option<ByteSize>,
}

#[derive(ValueEnum, Clone, Copy, PartialEq)]
pub enum Mode {
    /// The truth: whatever is acknowledged is there first, and any host serves any session
    Shared,
    /// A copy that nothing waits for: it works offline, and may lack the latest records
    Backup,
}

impl Replicating {
    /// `bucket` finds the credentials for a URL.
    pub fn settings(
        &self,
        bucket: impl FnOnce(&str) -> rejoin::Result<Replication>,
    ) -> Result<Option<Replication>> {
        let Some(url) = &self.store else {
            return Ok(None);
        };
        let mut settings = with_role(bucket(url)?, self.instance_role);
        if self.store_mode == Some(Mode::Backup) {
            crate::report::note(
                "This is a backup: nothing waits for it, so it may lack the latest records.",
            );
            settings = settings.mode(ReplicationMode::Backup);
        }
        if let Some(url) = &self.advertise {
            settings = settings.advertise(url);
        }
        if let Some(seconds) = self.lease {
            settings = settings.lease(Duration::try_from_secs_f64(seconds).context("--lease")?);
        }
        if let Some(size) = self.cache_size {
            settings = settings.cache_bytes(size.as_u64());
        }
        Ok(Some(settings))
    }

    pub fn to_args(&self) -> impl Iterator<Item = OsString> {
        let is_backup = self.store_mode == Some(Mode::Backup);
        let values = [
            ("store", self.store.clone()),
            ("store-mode", is_backup.then(|| "backup".to_owned())),
            ("advertise", self.advertise.clone()),
            ("lease", self.lease.map(|seconds| seconds.to_string())),
            (
                "cache-size",
                self.cache_size.map(|size| size.as_u64().to_string()),
            ),
        ];
        (values.into_iter())
            .filter_map(|(flag, value)| Some(format!("--{flag}={}", value?).into()))
            .chain(self.instance_role.then(|| "--instance-role".into()))
    }
}

fn with_role(settings: Replication, asks_instance: bool) -> Replication {
    match asks_instance {
        true => settings.instance_role(),
        false => settings,
    }
}

/// The flag of a command that looks at sessions.
#[derive(Args, Default)]
pub struct Bucket {
    /// Use the sessions in s3://BUCKET/PREFIX, and not those in the directory
    #[arg(long, value_name = "URL")]
    pub store: Option<String>,
    /// Take the bucket's credentials from the EC2 instance's metadata service
    #[arg(long, requires = "store")]
    instance_role: bool,
}

pub enum Source {
    Directory(PathBuf),
    /// It has a cache of its own, so that it neither uploads a directory nor disturbs its server.
    Bucket(Replication, TempDir),
}

impl Bucket {
    pub fn url(&self) -> Option<&str> {
        self.store.as_deref()
    }

    pub fn settings(&self, url: &str) -> Result<Replication> {
        Ok(with_role(Replication::new(url)?, self.instance_role))
    }

    pub fn or(&self, dir: impl FnOnce() -> Result<PathBuf>) -> Result<Source> {
        let Some(url) = &self.store else {
            return dir().map(Source::Directory);
        };
        let cache = tempfile::tempdir().context("cannot make a folder for the cache")?;
        Ok(Source::Bucket(
            self.settings(url)?.cache_bytes(1 << 30).take_over(false),
            cache,
        ))
    }
}

impl Source {
    pub fn open(&self, is_read_only: bool) -> Result<Host> {
        // A tenant's limits are its server's, and do not bind whoever runs the command.
        let mut limits = rejoin::Limits::default();
        (limits.sessions_per_owner, limits.bytes_per_owner) = (usize::MAX, u64::MAX);
        let builder = Host::builder().read_only(is_read_only).limits(limits);
        Ok(match self {
            Self::Directory(dir) => builder.open(dir)?,
            Self::Bucket(settings, cache) => {
                builder.replicate(settings.clone()).open(cache.path())?
            }
        })
    }

    pub fn dir(&self) -> Option<&Path> {
        match self {
            Self::Directory(dir) => Some(dir),
            Self::Bucket(..) => None,
        }
    }
}
