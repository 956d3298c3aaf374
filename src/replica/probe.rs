//! The checks of a bucket before a host first writes it: its format, and that it honours conditions.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use serde_json::{Map, Value};

use super::batch::{Flaw, VERSION};
use super::bucket::{from_json, to_json};
use super::objects::{Condition, Object, Objects};
use crate::random::random_hex;
use crate::threads;

pub(super) const FORMAT: &str = "format";
const RACERS: usize = 3;
/// The kind of a failure that no later probe may overturn.
const UNFIT: ErrorKind = ErrorKind::Unsupported;

/// A store that is given no write until it has passed the probe.
pub(super) struct Probed {
    objects: Arc<dyn Objects>,
    /// When the latest probe ended, and how. It is held during one.
    latest: Mutex<Option<(Instant, io::Result<()>)>>,
    /// The key of a probe that could not be deleted. No other is made until it has been.
    leftover: Mutex<Option<String>>,
}

impl Probed {
    pub(super) fn new(objects: Arc<dyn Objects>) -> Self {
        Self {
            objects,
            latest: Mutex::default(),
            leftover: Mutex::default(),
        }
    }

    /// Returns whether the bucket has been written by a host of this format.
    pub(super) fn check_format(&self) -> io::Result<bool> {
        let stored = self.objects.get(FORMAT)?;
        let flaw = match stored.map(|object| from_json::<Map<String, Value>>(&object.bytes)) {
            None => return Ok(false),
            Some(Ok(mark)) => return Ok(mark["version"] == VERSION),
            Some(Err(Flaw::Newer(version))) => {
                format!("it is in format version {version}, which is newer than this release reads")
            }
            Some(Err(Flaw::Damaged)) => "its object `format` is not rejoin's".into(),
        };
        Err(io::Error::new(UNFIT, flaw))
    }

    /// Fails unless this host may write the bucket, and a fence holds there. Callers that come
    /// during a probe share its outcome.
    pub(super) fn check_writable(&self) -> io::Result<()> {
        let asked = Instant::now();
        let mut latest = self.latest.lock();
        latest.take_if(|(ended, outcome)| {
            *ended < asked && outcome.as_ref().is_err_and(|error| error.kind() != UNFIT)
        });
        let (_, outcome) = latest.get_or_insert_with(|| {
            let outcome = self.probe();
            (Instant::now(), outcome)
        });
        let copy = |error: &io::Error| io::Error::new(error.kind(), error.to_string());
        outcome.as_ref().copied().map_err(copy)
    }

    fn probe(&self) -> io::Result<()> {
        let is_marked = self.check_format()?;
        let key = format!("probes/{}", random_hex::<8>().map_err(io::Error::other)?);
        self.delete_leftover()?;
        *self.leftover.lock() = Some(key.clone());
        let is_honoured = self.honours_conditions(&key);
        let deleted = self.delete_leftover();
        if !is_honoured? {
            let cause = "the store does not honour conditional writes (If-None-Match and If-Match), so it could not keep two hosts from writing one session";
            return Err(io::Error::new(UNFIT, cause));
        }
        deleted?;
        if !is_marked {
            let mark = to_json(&Map::new()).map_err(io::Error::other)?;
            // Raising it keeps older releases from starting. A later one's mark must stay.
            let old = self.objects.get(FORMAT)?;
            let condition = old
                .as_ref()
                .map_or(Condition::Absent, |old| Condition::Tag(&old.tag));
            if !self.check_format()? {
                self.objects.put(FORMAT, &mark, condition)?;
            }
        }
        Ok(())
    }

    fn delete_leftover(&self) -> io::Result<()> {
        let mut leftover = self.leftover.lock();
        leftover
            .iter()
            .try_for_each(|key| self.objects.delete(key))?;
        *leftover = None;
        Ok(())
    }

    fn honours_conditions(&self, key: &str) -> io::Result<bool> {
        let Some(first) = self.race(key, None)? else {
            return Ok(false);
        };
        Ok((self.race(key, Some(&first))?).is_some_and(|second| second != first))
    }

    /// Returns the winner's tag, if there is only one winner.
    fn race(&self, key: &str, tag: Option<&str>) -> io::Result<Option<String>> {
        let (done, outcomes) = crossbeam_channel::bounded(RACERS);
        // Writes that take turns only cost time: two show whether the condition holds.
        for _ in 0..if self.objects.is_paced() { 2 } else { RACERS } {
            let body = random_hex::<8>().map_err(io::Error::other)?;
            let (objects, done) = (Arc::clone(&self.objects), done.clone());
            let (key, tag) = (key.to_owned(), tag.map(str::to_owned));
            let racer = move || {
                let condition = tag.as_deref().map_or(Condition::Absent, Condition::Tag);
                let put = objects.put(&key, body.as_bytes(), condition);
                drop(done.send(put.map(|tag| tag.map(|_| body))));
            };
            threads::spawn("probe", racer).map_err(io::Error::other)?;
        }
        drop(done);
        // All are waited for, so that none writes after the key has been deleted.
        let winners: Vec<_> = outcomes.iter().filter_map(Result::transpose).collect();
        let winners: Vec<String> = winners.into_iter().collect::<io::Result<_>>()?;
        // A winner whose reply was lost is told that it has lost, so there may seem to be none.
        let is_only = |stored: &Object| winners.iter().all(|body| body.as_bytes() == stored.bytes);
        Ok((self.objects.get(key)?.filter(is_only)).map(|stored| stored.tag))
    }
}

impl Objects for Probed {
    fn get(&self, key: &str) -> io::Result<Option<Object>> {
        self.objects.get(key)
    }

    fn put(&self, key: &str, bytes: &[u8], condition: Condition<'_>) -> io::Result<Option<String>> {
        self.check_writable()?;
        self.objects.put(key, bytes, condition)
    }

    fn delete(&self, key: &str) -> io::Result<()> {
        self.check_writable()?;
        self.objects.delete(key)
    }

    fn list(&self, prefix: &str, after: Option<&str>, most: usize) -> io::Result<Vec<String>> {
        self.objects.list(prefix, after, most)
    }

    fn erase_old_versions(&self, prefix: &str) -> io::Result<()> {
        self.check_writable()?;
        self.objects.erase_old_versions(prefix)
    }
}
