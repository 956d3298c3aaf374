//! The options of `rejoin_config_set_bucket`, and credentials from a callback.

use std::ffi::{CStr, c_char, c_void};

use serde::Deserialize;

use super::boundary::{duration, parse_options};
use super::status::{Failure, outcome_of, rejoin_status};
use super::user_data::UserData;
use crate::{BucketCredentials, Replication, ReplicationMode};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Options {
    mode: Option<Mode>,
    lease_ms: Option<u64>,
    advertise: Option<String>,
    cache_bytes: Option<u64>,
    instance_role: Option<bool>,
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
    if options.instance_role == Some(true) {
        replication = replication.instance_role();
    }
    Ok(replication)
}

pub(super) fn with_credentials(
    replication: Replication,
    callback: extern "C-unwind" fn(*mut c_void, *mut c_char, usize) -> rejoin_status,
    data: UserData,
) -> Replication {
    replication.credentials(move || {
        let mut json = vec![0; 64 << 10];
        outcome_of(|| callback(data.get(), json.as_mut_ptr().cast(), json.len()))?;
        Ok(BucketCredentials::from_json(
            CStr::from_bytes_until_nul(&json)?.to_bytes(),
        )?)
    })
}
