//! The checks of a bucket at start: its format, and that it honours conditions.

use serde_json::{Map, Value};

use super::batch::Flaw;
use super::bucket::{Bucket, from_json, to_json};
use super::objects::Condition;
use crate::error::Result;
use crate::random::random_hex;
use crate::threads;

const FORMAT: &str = "format";
const RACERS: usize = 3;

/// Returns whether the bucket has been written by a host.
pub(super) fn check_format(bucket: &Bucket) -> Result<bool> {
    let stored = bucket.get(FORMAT)?;
    match stored.map(|object| from_json::<Map<String, Value>>(&object.bytes)) {
        None => Ok(false),
        Some(Ok(_)) => Ok(true),
        Some(Err(Flaw::Newer(version))) => Err(bucket.unfit(format!(
            "it is in format version {version}, which is newer than this release reads"
        ))),
        Some(Err(Flaw::Damaged)) => Err(bucket.unfit("its object `format` is not rejoin's")),
    }
}

/// Fails unless this host may write the bucket, and a fence holds there.
pub(super) fn check_writable(bucket: &Bucket) -> Result<()> {
    let is_marked = check_format(bucket)?;
    let key = format!("probes/{}", random_hex::<8>()?);
    let is_honoured = honours_conditions(bucket, &key)?;
    bucket.delete(&key)?;
    if !is_honoured {
        return Err(bucket.unfit(
            "the store does not honour conditional writes (If-None-Match and If-Match), so it could not keep two hosts from writing one session",
        ));
    }
    if !is_marked {
        bucket.put_if(FORMAT, &to_json(&Map::new())?, Condition::Absent)?;
    }
    Ok(())
}

fn honours_conditions(bucket: &Bucket, key: &str) -> Result<bool> {
    let Some(first) = race(bucket, key, None)? else {
        return Ok(false);
    };
    Ok(race(bucket, key, Some(&first))?.is_some_and(|second| second != first))
}

/// Returns the winner's tag, if there is only one winner.
fn race(bucket: &Bucket, key: &str, tag: Option<&str>) -> Result<Option<String>> {
    let (done, outcomes) = crossbeam_channel::bounded(RACERS);
    for _ in 0..RACERS {
        let (bucket, done, body) = (bucket.clone(), done.clone(), random_hex::<8>()?);
        let (key, tag) = (key.to_owned(), tag.map(str::to_owned));
        threads::spawn("probe", move || {
            let condition = tag.as_deref().map_or(Condition::Absent, Condition::Tag);
            let put = bucket.put_if(&key, body.as_bytes(), condition);
            drop(done.send(put.map(|tag| tag.map(|_| body))));
        })?;
    }
    drop(done);
    let winners: Vec<String> = outcomes
        .iter()
        .filter_map(Result::transpose)
        .collect::<Result<_>>()?;
    // A winner whose reply was lost is told that it has lost, so there may seem to be none.
    let stored = bucket.get(key)?;
    let stored = stored.filter(|stored| winners.iter().all(|body| body.as_bytes() == stored.bytes));
    Ok(stored.map(|stored| stored.tag))
}
