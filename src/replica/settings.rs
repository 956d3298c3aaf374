//! Where and how a host replicates.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::objects::Objects;
use super::s3::{BucketCredentials, Renewal, S3, Source, Variables};
use super::traffic::Traffic;
use crate::error::{BoxError, Result};
use crate::threads::secrets;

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
    store: Store,
    pub(super) url: String,
    pub(crate) mode: ReplicationMode,
    pub(super) lease: Duration,
    pub(super) advertised: Option<String>,
    pub(super) cache_bytes: u64,
    pub(super) takes_over: bool,
}

#[derive(Clone)]
enum Store {
    S3(Box<S3>, Variables),
    #[cfg(test)]
    Simulated(Arc<dyn Objects>),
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
    /// For `s3://BUCKET/PREFIX`. It makes no request.
    ///
    /// The credentials, region and endpoint are those of the `REJOIN_STORE_*` variables, or else those
    /// that AWS's own tools would find: in variables, a profile, a `credential_process`, a web identity
    /// or a container's endpoint. They are renewed before they expire. With none, no host opens.
    ///
    /// No process that the library starts gets the bucket's own variables. If this call finds the
    /// credentials in `AWS_*` variables, none inherits those either, unless its `Command` sets them.
    pub fn new(url: &str) -> Result<Self> {
        let settings = Self::with_variables(url, |name| std::env::var(name).ok())?;
        if let Some(Ok(names)) = settings.s3().map(|s3| s3.renewal.check()) {
            secrets::withhold(names);
        }
        Ok(settings)
    }

    /// Like [`new`](Self::new), with `variable` in place of the process's environment.
    pub fn with_variables(url: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let variables = Variables::read(&variable);
        let s3 = S3::new(url, variables.clone())?;
        Ok(Self::of(Store::S3(Box::new(s3), variables), url))
    }

    /// Has the hosts that were opened with these settings, or a clone, take their credentials from
    /// newer variables. If those fail, the earlier ones are tried again. Variables that lead to another
    /// bucket or to no credentials are ignored, and so are all if the credentials come from elsewhere.
    pub fn renew_variables(&self, variable: impl Fn(&str) -> Option<String>) {
        let variables = Variables::read(&variable);
        if let Some(s3) = self
            .s3()
            .filter(|s3| s3.is_reached_by(&self.url, &variables))
        {
            s3.renewal.prefer(variables);
        }
    }

    /// Takes the credentials from `supply` alone. It is called on a thread of the library's: before
    /// the first request, before the last ones [expire](BucketCredentials::expiring), and when they are
    /// refused, but at most once a second. Requests wait for it only while there are no good ones.
    ///
    /// ```no_run
    /// use std::time::{Duration, SystemTime};
    /// use rejoin::{BucketCredentials, Replication};
    ///
    /// let bucket = Replication::new("s3://sessions")?.credentials(|| {
    ///     let id = std::fs::read_to_string("/run/secrets/bucket-id")?;
    ///     let secret = std::fs::read_to_string("/run/secrets/bucket-secret")?;
    ///     let expiry = SystemTime::now() + Duration::from_secs(3600);
    ///     Ok(BucketCredentials::new(id.trim(), secret.trim(), None).expiring(expiry))
    /// });
    /// # Ok::<(), rejoin::Error>(())
    /// ```
    pub fn credentials(
        self,
        supply: impl Fn() -> Result<BucketCredentials, BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.with_source(|_| Source::Supplied(Arc::new(supply)))
    }

    /// Takes the credentials from an EC2 instance's metadata service, which is otherwise never asked.
    pub fn instance_role(self) -> Self {
        self.with_source(Source::Instance)
    }

    fn with_source(mut self, source: impl FnOnce(Variables) -> Source) -> Self {
        match &mut self.store {
            Store::S3(s3, variables) => s3.renewal = Renewal::new(source(variables.clone())),
            #[cfg(test)]
            Store::Simulated(_) => {}
        }
        self
    }

    fn s3(&self) -> Option<&S3> {
        match &self.store {
            Store::S3(s3, _) => Some(s3),
            #[cfg(test)]
            Store::Simulated(_) => None,
        }
    }

    /// The store for one host, whose requests are counted in `traffic`. It makes no request.
    pub(super) fn objects(&self, traffic: &Arc<Traffic>) -> Result<Arc<dyn Objects>> {
        match &self.store {
            Store::S3(s3, _) => {
                s3.renewal.check()?;
                let mut own = S3::clone(s3);
                own.traffic = Arc::clone(traffic);
                Ok(Arc::new(own))
            }
            #[cfg(test)]
            Store::Simulated(objects) => Ok(Arc::clone(objects)),
        }
    }

    /// The bucket's own variables, for you to keep from the processes that you start yourself.
    pub const VARIABLES: &[&str] = &secrets::BUCKET_VARIABLES;

    #[cfg(test)]
    pub(super) fn on(objects: Arc<dyn Objects>, url: &str) -> Self {
        Self::of(Store::Simulated(objects), url)
    }

    fn of(store: Store, url: &str) -> Self {
        Self {
            store,
            url: url.to_owned(),
            mode: ReplicationMode::default(),
            lease: Duration::from_secs(15),
            advertised: None,
            cache_bytes: 10 << 30,
            takes_over: true,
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

    /// Whether this host closes or resumes the turns of hosts that have gone, as it does by
    /// default. A tool that only manages sessions leaves them to a host that can run them.
    pub fn take_over(mut self, takes_over: bool) -> Self {
        self.takes_over = takes_over;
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
