//! Where and how a host replicates.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::objects::Objects;
use super::s3::S3;
use crate::error::Result;

/// The settings for [`HostBuilder::replicate`](crate::HostBuilder::replicate).
///
/// ```no_run
/// use rejoin::{Host, Replication, agents::Counter};
///
/// let bucket = Replication::new("s3://sessions/production")?.advertise("ws://10.0.0.5:7000");
/// let host = Host::builder().agent("counter", Counter::start).replicate(bucket).open("cache")?;
/// # Ok::<(), rejoin::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Replication {
    pub(super) objects: Arc<dyn Objects>,
    pub(super) url: String,
    pub(crate) mode: ReplicationMode,
    pub(super) lease: Duration,
    pub(super) advertised: Option<String>,
    pub(super) cache_bytes: u64,
}

/// What the bucket is to a host.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReplicationMode {
    /// The truth, which several hosts share. Whatever is acknowledged is there first, and the
    /// directory is a cache.
    #[default]
    Shared,
    /// A copy that nothing waits for. The directory is the truth, and what was acknowledged since
    /// the last upload is lost with it.
    Backup,
}

impl Replication {
    /// For `s3://BUCKET/PREFIX`. It reads `AWS_ACCESS_KEY_ID`, `AWS_SECRET_ACCESS_KEY`,
    /// `AWS_SESSION_TOKEN`, `AWS_REGION` or `AWS_DEFAULT_REGION`, and `AWS_ENDPOINT_URL_S3` or
    /// `AWS_ENDPOINT_URL`. It looks nowhere else for credentials, and makes no request.
    pub fn new(url: &str) -> Result<Self> {
        Self::with_variables(url, |name| std::env::var(name).ok())
    }

    /// Like [`new`](Self::new), with `variable` in place of the process's environment.
    pub fn with_variables(url: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        Ok(Self::on(Arc::new(S3::new(url, &variable)?), url))
    }

    pub(super) fn on(objects: Arc<dyn Objects>, url: &str) -> Self {
        Self {
            objects,
            url: url.to_owned(),
            mode: ReplicationMode::default(),
            lease: Duration::from_secs(15),
            advertised: None,
            cache_bytes: 10 << 30,
        }
    }

    /// What the bucket is to this host.
    pub fn mode(mut self, mode: ReplicationMode) -> Self {
        self.mode = mode;
        self
    }

    /// How soon after this host's death another takes its sessions, and how long an
    /// acknowledgement waits for the bucket: from 1 s to 1 h, and 15 s by default.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.lease = lease;
        self
    }

    /// The `ws://HOST:PORT` at which the other hosts reach this one's
    /// [listener](crate::Server::listen_websocket). Without it they cannot pass on prompts for the
    /// sessions that this one holds.
    pub fn advertise(mut self, url: impl Into<String>) -> Self {
        self.advertised = Some(url.into());
        self
    }

    /// How much the directory keeps of sessions that are not loaded: 10 GiB by default. Only what
    /// the bucket has is ever removed.
    pub fn cache_bytes(mut self, bytes: u64) -> Self {
        self.cache_bytes = bytes;
        self
    }
}

impl fmt::Debug for Replication {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replication")
            .field("url", &self.url)
            .field("mode", &self.mode)
            .finish_non_exhaustive()
    }
}
