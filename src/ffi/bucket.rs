//! The options of `rejoin_config_set_bucket`.

use serde::Deserialize;

use super::boundary::{duration, parse_options};
use super::status::Failure;
use crate::{Replication, ReplicationMode};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Options {
    mode: Option<Mode>,
    lease_ms: Option<u64>,
    advertise: Option<String>,
    cache_bytes: Option<u64>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
enum Mode {
    Shared,
    Backup,
}

pub(super) fn replication(url: &str, options: &str) -> Result<Replication, Failure> {
    let options: Options = parse_options(options)?;
    let mut replication = Replication::new(url)?;
    if options.mode == Some(Mode::Backup) {
        replication = replication.mode(ReplicationMode::Backup);
    }
    if let Some(millis) = options.lease_ms {
        replication = replication.lease(duration(millis));
    }
    if let Some(url) = options.advertise {
        replication = replication.advertise(url);
    }
    if let Some(bytes) = options.cache_bytes {
        replication = replication.cache_bytes(bytes);
    }
    Ok(replication)
}
