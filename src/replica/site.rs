//! What all of one host's replicated sessions share.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, select};

use super::bucket::Bucket;
use super::head::Head;
use super::mirror::Stores;
use super::objects::is_outage;
use super::peers::{Beat, LOOKS, Peers};
use super::pulse::Pulse;
use super::settings::Replication;
use super::traffic::Traffic;
use crate::error::{Error, Result};
use crate::id::SessionId;
use crate::threads::{Latch, Pools};

/// Each makes one request at a time, and holds at most one pack.
const THREADS: usize = 32;
/// How often a host tries for a head that others keep changing.
pub(super) const MOST_RACES: usize = 16;
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

pub(super) struct Site {
    pub(super) stores: Stores,
    pub(super) bucket: Bucket,
    pub(super) lease: Duration,
    pub(super) pulse: Pulse,
    pub(super) peers: Peers,
    pub(super) traffic: Arc<Traffic>,
    /// Apart from the host's, whose threads wait for these.
    pub(super) pools: Pools,
    pub(super) resumes_turns: bool,
    pub(super) takes_over: bool,
    /// Set when the host begins to shut down.
    pub(super) closing: Latch,
    /// Some session is still marked as this run's, for another host to go on with.
    pub(super) leaves_work: AtomicBool,
}

/// Marks the sessions that a run may hold, so that others can find them after its death.
pub(super) fn marks_of(run: &str) -> String {
    format!("held/{run}/")
}

impl Site {
    pub(super) fn new(
        settings: &Replication,
        stores: Stores,
        traffic: Arc<Traffic>,
        resumes_turns: bool,
    ) -> Result<Arc<Self>> {
        let bucket = stores.bucket.clone();
        Ok(Arc::new(Self {
            lease: settings.lease,
            pulse: Pulse::new(&bucket, settings)?,
            peers: Peers::new(&bucket, settings.lease),
            pools: Pools::start(THREADS)?,
            resumes_turns,
            takes_over: settings.takes_over,
            closing: Latch::default(),
            leaves_work: AtomicBool::new(false),
            bucket,
            stores,
            traffic,
        }))
    }

    /// The other host that holds this session, if it is alive.
    pub(super) fn holder(&self, head: &Head) -> Result<Option<Beat>> {
        let other = head.owner.as_ref().filter(|run| **run != self.pulse.run);
        other.map_or(Ok(None), |run| self.peers.look(run))
    }

    pub(super) fn mark(&self, id: &SessionId) -> Result<()> {
        let key = format!("{}{id}", marks_of(&self.pulse.run));
        self.bucket.put(&key, &[])
    }

    pub(super) fn unmark(&self, id: &SessionId) -> Result<()> {
        let key = format!("{}{id}", marks_of(&self.pulse.run));
        self.bucket.delete(&key)
    }

    /// How long a caller waits for the bucket. It is less once the bucket has been gone for a
    /// lease, so that waiting callers do not pile up.
    pub(super) fn patience(&self) -> Duration {
        if self.pulse.silence() > 2 * self.lease {
            self.lease / 3
        } else {
            self.lease
        }
    }

    /// Calls `attempt` again while the bucket is out of reach, for as long as a caller waits.
    pub(super) fn patiently<T>(&self, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        let deadline = Instant::now() + self.patience();
        loop {
            match attempt() {
                Err(error) if is_outage(&error) && Instant::now() < deadline => {
                    self.pause(&crossbeam_channel::never())?
                }
                outcome => return outcome,
            }
        }
    }

    /// The time between two looks of somebody who waits.
    pub(super) fn short_while(&self) -> Duration {
        LONGEST_PAUSE.min(self.lease / (2 * LOOKS))
    }

    pub(super) fn pause(&self, cancelled: &Receiver<()>) -> Result<()> {
        select! {
            recv(cancelled) -> _ => Err(Error::Cancelled),
            recv(self.closing.channel()) -> _ => Err(Error::Closed),
            default(self.short_while()) => Ok(()),
        }
    }

    /// The heartbeat knows best why a wait for the bucket has come to nothing.
    pub(super) fn no_answer(&self) -> Error {
        let cause = "the store is out of reach (it does not answer)";
        (self.pulse.failure()).unwrap_or_else(|| {
            self.bucket
                .failed(io::Error::new(ErrorKind::TimedOut, cause))
        })
    }
}
