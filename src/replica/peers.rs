//! The other hosts, as their heartbeats show them. Only progress depends on what is judged here.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use ed25519_dalek::{Signature, VerifyingKey};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::bucket::{Bucket, beat_to_json, from_json};
use super::objects::Condition;
use crate::error::Result;

pub(super) const HOSTS: &str = "hosts/";
/// A host looks at the others this many times in a lease, and beats half as often.
pub(super) const LOOKS: u32 = 6;
/// Past this many, the hosts that nobody has asked about lately are forgotten.
const MOST_SIGHTINGS: usize = 4096;

/// What a host stores to say that it is alive.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Beat {
    /// The id of this run of the host.
    pub(crate) run: String,
    pub(crate) count: u64,
    pub(super) lease_ms: u32,
    pub(crate) url: Option<String>,
    /// The run's public Ed25519 key, in hex.
    pub(super) key: String,
    pub(super) has_left: bool,
    /// Raised by another host, to have this one check what it holds.
    pub(super) recalls: u64,
}

pub(super) struct Peers {
    bucket: Bucket,
    lease: Duration,
    sightings: Mutex<HashMap<String, Sighting>>,
    /// The first heartbeat seen of each of the latest runs, alive or not, the oldest first.
    ever_seen: Mutex<VecDeque<Beat>>,
    /// Some thread keeps looking at every host, so no look could find anything newer.
    is_watched: AtomicBool,
}

struct Sighting {
    beat: Beat,
    at: Instant,
    /// For how long its count has been seen to stand still.
    still: Duration,
}

impl Beat {
    /// Whether the run has made `proof`, in hex, for this statement.
    pub(crate) fn has_signed(&self, statement: &str, proof: &str) -> bool {
        let (mut key, mut signature) = ([0; 32], [0; 64]);
        hex::decode_to_slice(&self.key, &mut key).is_ok()
            && hex::decode_to_slice(proof, &mut signature).is_ok()
            && VerifyingKey::from_bytes(&key).is_ok_and(|key| {
                let signature = Signature::from_bytes(&signature);
                key.verify_strict(statement.as_bytes(), &signature).is_ok()
            })
    }

    fn lease(&self) -> Duration {
        Duration::from_millis(self.lease_ms.into())
    }
}

impl Sighting {
    /// The last beat may have been seen one look late, so one look less makes a whole lease.
    fn if_alive(&self) -> Option<Beat> {
        let is_alive = !self.beat.has_left && self.still < self.beat.lease() / LOOKS * (LOOKS - 1);
        is_alive.then(|| self.beat.clone())
    }
}

impl Peers {
    pub(super) fn new(bucket: &Bucket, lease: Duration) -> Self {
        Self {
            bucket: bucket.clone(),
            lease,
            sightings: Mutex::default(),
            ever_seen: Mutex::default(),
            is_watched: AtomicBool::new(false),
        }
    }

    fn read(&self, run: &str) -> Result<Option<(Beat, String)>> {
        // The id may be a stranger's, and becomes part of a key.
        if !(1..=64).contains(&run.len()) || !run.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Ok(None);
        }
        let Some(object) = self.bucket.get(&format!("{HOSTS}{run}"))? else {
            return Ok(None);
        };
        let beat = from_json::<Beat>(&object.bytes).ok();
        let unreadable = || self.bucket.unfit(format!("{HOSTS}{run} is unreadable"));
        let beat = beat.filter(|beat| beat.run == run).ok_or_else(unreadable)?;
        Ok(Some((beat, object.tag)))
    }

    /// Reads a run's heartbeat. `None` if the run is over.
    pub(super) fn look(&self, run: &str) -> Result<Option<Beat>> {
        let read = self.read(run)?;
        let (mut sightings, at) = (self.sightings.lock(), Instant::now());
        let (last, Some((beat, _))) = (sightings.remove(run), read) else {
            return Ok(None);
        };
        if last.is_none() && self.once_seen(run).is_none() {
            let mut ever_seen = self.ever_seen.lock();
            if ever_seen.len() >= MOST_SIGHTINGS {
                ever_seen.pop_front();
            }
            ever_seen.push_back(beat.clone());
        }
        let last = last.filter(|last| last.beat.count == beat.count);
        let still = last.map_or(Duration::ZERO, |last| {
            // After a long gap the bucket may have been out of that host's reach too.
            let gap = at - last.at;
            let is_long = gap > beat.lease().max(self.lease) / 2;
            last.still + if is_long { beat.lease() / LOOKS } else { gap }
        });
        if sightings.len() >= MOST_SIGHTINGS {
            sightings.retain(|_, other| at - other.at < self.lease);
        }
        let sighting = Sighting { beat, at, still };
        let beat = sighting.if_alive();
        sightings.insert(run.to_owned(), sighting);
        Ok(beat)
    }

    /// A heartbeat of the run, though it may have stopped since. It makes no request.
    pub(super) fn once_seen(&self, run: &str) -> Option<Beat> {
        let ever_seen = self.ever_seen.lock();
        ever_seen.iter().rfind(|beat| beat.run == run).cloned()
    }

    /// Those that were alive at the last look. It makes no request.
    pub(super) fn alive(&self) -> Vec<Beat> {
        let sightings = self.sightings.lock();
        sightings.values().filter_map(Sighting::if_alive).collect()
    }

    /// From now on the caller keeps looking at these runs, which are all that there are.
    pub(super) fn watch(&self, runs: &[String]) {
        self.sightings.lock().retain(|run, _| runs.contains(run));
        self.is_watched.store(true, SeqCst);
    }

    /// Like `look`, but a recent one will do. While the hosts are watched that is the latest, so
    /// that they still reach each other when the bucket is gone.
    pub(super) fn glance(&self, run: &str) -> Result<Option<Beat>> {
        let is_watched = self.is_watched.load(SeqCst);
        let is_recent = |sighting: &&Sighting| is_watched || sighting.at.elapsed() < self.lease / 3;
        let recent = (self.sightings.lock().get(run))
            .filter(is_recent)
            .map(Sighting::if_alive);
        recent.map_or_else(|| self.look(run), Ok)
    }

    /// Makes the run's next beat fail, which has it check every session that it holds.
    pub(super) fn recall(&self, run: &str) -> Result<()> {
        // It may beat between the read and the write, but not twice in a row.
        for _ in 0..2 {
            let Some((mut beat, tag)) = self.read(run)? else {
                break;
            };
            beat.recalls = beat.recalls.wrapping_add(1);
            let (key, bytes) = (format!("{HOSTS}{run}"), beat_to_json(&beat)?);
            if (self.bucket.put_if(&key, &bytes, Condition::Tag(&tag))?).is_some() {
                break;
            }
        }
        Ok(())
    }
}
