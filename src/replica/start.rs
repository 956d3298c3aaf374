//! Starts a host's replication in the mode that its settings name.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use super::backup::Backup;
use super::bucket::Bucket;
use super::mirror::Stores;
use super::probe::Probed;
use super::settings::{Replication, ReplicationMode};
use super::shared::Shared;
use super::site::Site;
use crate::error::{Error, Result};
use crate::journal::{Backend, Options};

const LEASES: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(3600);

pub(crate) enum Replica {
    Shared(Arc<Shared>),
    Backup(Arc<Backup>),
}

impl Replica {
    pub(crate) fn start(
        settings: &Replication,
        local: &Arc<dyn Backend>,
        options: &Options,
        is_read_only: bool,
        resumes_turns: bool,
    ) -> Result<Self> {
        if !LEASES.contains(&settings.lease) {
            return Err(Error::invalid("a lease is from 1 to 3600 seconds"));
        }
        let is_websocket = |url: &String| url.starts_with("ws://") || url.starts_with("wss://");
        if !settings.advertised.iter().all(is_websocket) {
            return Err(Error::invalid(
                "the advertised URL must be ws://HOST:PORT or wss://HOST:PORT",
            ));
        }
        let traffic = Arc::default();
        let probed = Arc::new(Probed::new(settings.objects(&traffic)?));
        let stores = Stores {
            bucket: Bucket::new(probed.clone(), &settings.url),
            local: Arc::clone(local),
            options: options.clone(),
            is_read_only,
        };
        let site = Site::new(settings, stores, traffic, resumes_turns)?;
        match settings.mode {
            ReplicationMode::Shared => {
                (probed.check_format()).map_err(|cause| site.bucket.failed(cause))?;
                Shared::start(site, settings.cache_bytes).map(Self::Shared)
            }
            ReplicationMode::Backup if is_read_only => {
                Err(Error::invalid("a read-only host makes no backup"))
            }
            ReplicationMode::Backup => Backup::start(site, probed).map(Self::Backup),
        }
    }
}
