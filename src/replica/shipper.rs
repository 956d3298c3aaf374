//! Decides when a session's records go to the bucket, and lets callers wait for them.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::backing::{HELD, Plan};
use super::head::About;
use super::peers::LOOKS;
use super::site::Site;
use super::tenure::{Tenure, is_lost};
use crate::catalog::BucketMetrics;
use crate::error::{Error, Result};
use crate::id::SessionId;
use crate::journal::{Durability, Journal, Link};
use crate::threads::Task;

/// How long records that nobody waits for are gathered, and how often a head may change.
const INTERVAL: Duration = Duration::from_secs(1);
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
/// With this many objects to delete, that goes before shipping.
const MOST_GARBAGE: usize = 64;

/// It is told whether the bucket has every record.
pub(super) type OnDone = Box<dyn FnOnce(bool) + Send>;

pub(super) struct Shipper {
    site: Arc<Site>,
    is_backup: bool,
    progress: Mutex<Progress>,
    changed: Condvar,
    task: Task,
}

#[derive(Clone)]
struct Progress {
    synced: u64,
    shipped: u64,
    /// The highest offset that a caller has waited for.
    wanted: u64,
    /// When the records after `shipped` go, if nobody waits for them.
    due: Instant,
    /// The host's count of doubts when the session was last known to be its own.
    confirmed: u64,
    is_closed: bool,
    /// Why the latest step failed.
    failure: Option<Error>,
    is_done: bool,
}

/// The side that only the task touches.
struct Work {
    site: Arc<Site>,
    id: SessionId,
    journal: Arc<Journal>,
    /// A backup has none until it has something to add.
    tenure: Option<Tenure>,
    described: Instant,
    is_released: bool,
    backoff: Duration,
    not_before: Instant,
    on_done: OnDone,
}

enum Next {
    Now,
    At(Instant),
    Rest,
    Done,
}

impl Shipper {
    /// With no tenure it makes a backup. `confirmed` is the host's count of doubts from before the
    /// tenure began. Everything in the journal must be synced.
    pub(super) fn start(
        site: &Arc<Site>,
        id: &SessionId,
        journal: &Arc<Journal>,
        tenure: Option<Tenure>,
        confirmed: u64,
        on_done: OnDone,
    ) -> Arc<Self> {
        let now = Instant::now();
        let (is_backup, shipped) = (tenure.is_none(), tenure.as_ref().map_or(0, Tenure::high));
        let progress = Progress {
            synced: journal.summary().appended,
            shipped,
            wanted: 0,
            due: now + INTERVAL,
            confirmed,
            is_closed: false,
            failure: None,
            is_done: false,
        };
        let mut work = Some(Work {
            site: Arc::clone(site),
            id: id.clone(),
            journal: Arc::clone(journal),
            tenure,
            described: now - INTERVAL,
            is_released: false,
            backoff: Duration::ZERO,
            not_before: now,
            on_done,
        });
        let shipper = Arc::new_cyclic(|this: &Weak<Self>| {
            let this = this.clone();
            Self {
                site: Arc::clone(site),
                is_backup,
                progress: Mutex::new(progress),
                changed: Condvar::new(),
                task: (site.pools).disk_task(move || this.upgrade()?.run(&mut work)),
            }
        });
        shipper.wake();
        shipper
    }

    pub(super) fn wake(&self) {
        self.task.wake();
    }

    /// Waits until the session is given back or lost, for as long as that gets on.
    pub(super) fn wait_until_done(&self, patience: Duration) -> Result<()> {
        self.wait(patience, |progress| progress.is_done)
    }

    pub(super) fn wait_until_done_by(&self, deadline: Instant) {
        let is_busy = |progress: &mut Progress| !progress.is_done;
        (self.changed).wait_while_until(&mut self.progress.lock(), is_busy, deadline);
    }

    pub(super) fn lacks_records(&self) -> bool {
        let progress = self.progress.lock();
        progress.shipped < progress.synced
    }

    pub(super) fn add_lag_to(&self, metrics: &mut BucketMetrics) {
        let progress = self.progress.lock();
        if progress.shipped < progress.synced {
            metrics.unshipped_records += progress.synced - progress.shipped;
            // They became due an interval after they were synced.
            let lag = (Instant::now() + INTERVAL).saturating_duration_since(progress.due);
            metrics.shipping_lag = metrics.shipping_lag.max(lag);
        }
    }

    fn wait(&self, patience: Duration, is_over: impl Fn(&Progress) -> bool) -> Result<()> {
        let mut progress = self.progress.lock();
        let (mut shipped, mut deadline) = (progress.shipped, Instant::now() + patience);
        while !is_over(&progress) {
            if progress.shipped > shipped {
                (shipped, deadline) = (progress.shipped, Instant::now() + patience);
            }
            if progress.is_done || Instant::now() >= deadline {
                let failure = progress.failure.clone();
                return Err(failure.unwrap_or_else(|| self.site.no_answer()));
            }
            self.changed.wait_until(&mut progress, deadline);
        }
        Ok(())
    }

    /// Returns when to come again.
    fn run(&self, unfinished: &mut Option<Work>) -> Option<Instant> {
        let work = unfinished.as_mut()?;
        let progress = self.progress.lock().clone();
        let is_given_up = self.is_backup && progress.is_closed && progress.failure.is_some();
        if !is_given_up && Instant::now() < work.not_before {
            return Some(work.not_before);
        }
        let stepped = match is_given_up {
            true => Ok(Next::Done),
            false => self.step(work, &progress),
        };
        let next = match stepped {
            Ok(next) => {
                if self.progress.lock().failure.take().is_some() && !is_given_up {
                    tracing::info!(session = %work.id, "its records reach the bucket again");
                }
                work.backoff = Duration::ZERO;
                next
            }
            // Another upload from this directory may have come between, so it compares again.
            Err(error) if self.is_backup && is_lost(&error) => {
                work.tenure = None;
                match progress.is_closed {
                    true => Next::Done,
                    false => self.back_off(work),
                }
            }
            Err(error) => self.on_failure(work, error),
        };
        match next {
            Next::Now => Some(Instant::now()),
            Next::At(due) => Some(due),
            Next::Rest => None,
            Next::Done => {
                let appended = work.journal.summary().appended;
                let is_whole = self.progress.lock().shipped >= appended;
                (unfinished.take()?.on_done)(is_whole);
                self.progress.lock().is_done = true;
                self.changed.notify_all();
                None
            }
        }
    }

    fn on_failure(&self, work: &mut Work, error: Error) -> Next {
        let was_failing = self
            .progress
            .lock()
            .failure
            .replace(error.clone())
            .is_some();
        let session = &work.id;
        if self.is_backup {
            self.site.note_not_backed_up(&work.journal, &error);
        }
        // The local files may have gone with their session, or be damaged. That does not pass.
        if !is_lost(&error) && !matches!(error, Error::Damaged { .. }) {
            if !was_failing {
                tracing::warn!(%session, %error, "its records do not reach the bucket for now");
            }
            return self.back_off(work);
        }
        if !self.is_backup && !work.is_released {
            tracing::warn!(%session, %error, "this host no longer holds the session");
            work.journal.fence(error);
        }
        Next::Done
    }

    fn back_off(&self, work: &mut Work) -> Next {
        let longest = if self.is_backup { 1 } else { LOOKS };
        work.backoff = (2 * work.backoff).clamp(FIRST_BACKOFF, self.site.lease / longest);
        work.not_before = Instant::now() + work.backoff;
        Next::At(work.not_before)
    }

    /// Does the most pressing thing, in a few requests.
    fn step(&self, work: &mut Work, progress: &Progress) -> Result<Next> {
        let Work {
            site, id, journal, ..
        } = work;
        let (now, doubts) = (Instant::now(), site.pulse.doubts());
        let is_behind = progress.shipped < progress.synced;
        let is_strict = !self.is_backup && site.stores.options.durability == Durability::Strict;
        let is_awaited = progress.wanted > progress.shipped || is_strict;
        let ships = is_behind && (is_awaited || progress.is_closed || progress.due <= now);
        let Some(tenure) = &mut work.tenure else {
            if !ships {
                return Ok(match (is_behind, progress.is_closed) {
                    (true, _) => Next::At(progress.due),
                    (false, true) => Next::Done,
                    (false, false) => Next::Rest,
                });
            }
            work.tenure = match site.plan_backup(id, journal, progress.synced)? {
                Plan::Nothing => None,
                Plan::Upload(standing) => {
                    Some((site.bucket).claim_for_upload(id, journal, progress.synced, standing)?)
                }
                Plan::Wait => return Err(site.bucket.unsettled(HELD)),
                // The sweep that follows says why.
                Plan::Stop(_) => return Ok(Next::Done),
            };
            let shipped = work.tenure.as_ref().map_or(progress.synced, Tenure::high);
            self.note_shipped(journal, shipped, progress.synced);
            return Ok(Next::Now);
        };
        if progress.confirmed != doubts && !work.is_released {
            tenure.confirm()?;
            site.mark(id)?;
            self.progress.lock().confirmed = doubts;
        } else if tenure.garbage() >= MOST_GARBAGE {
            tenure.collect()?;
        } else if ships && !tenure.must_pack() {
            tenure.ship(journal, progress.synced)?;
            if is_strict {
                journal.show(tenure.high());
            }
            self.note_shipped(journal, tenure.high(), progress.synced);
        } else if progress.is_closed && !is_behind && !work.is_released {
            tenure.release(journal)?;
            work.is_released = true;
        } else if tenure.should_pack() {
            tenure.pack(journal)?;
            work.described = now;
        } else if tenure.garbage() > 0 {
            tenure.collect()?;
        } else if work.is_released {
            if !self.is_backup && site.resumes_turns && tenure.head().about.unfinished {
                site.leaves_work.store(true, SeqCst);
            } else if !self.is_backup {
                site.unmark(id)?;
            }
            return Ok(Next::Done);
        } else {
            let stale_after = staleness(tenure, journal, site.lease)?;
            let stale_at = stale_after.map(|after| work.described + after);
            if stale_at.is_none_or(|stale_at| stale_at > now) {
                let due = stale_at
                    .into_iter()
                    .chain(is_behind.then_some(progress.due));
                return Ok(due.min().map_or(Next::Rest, Next::At));
            }
            tenure.describe(journal)?;
            work.described = now;
        }
        Ok(Next::Now)
    }

    /// `meant` is how far the step was to go.
    fn note_shipped(&self, journal: &Journal, shipped: u64, meant: u64) {
        if self.is_backup {
            self.site.note_backed_up(journal, shipped);
        }
        let mut progress = self.progress.lock();
        progress.shipped = shipped;
        if shipped >= meant {
            progress.due = Instant::now() + INTERVAL;
        }
        self.changed.notify_all();
    }
}

/// How long after its last change the head is to be written again, if it is out of date.
fn staleness(tenure: &Tenure, journal: &Journal, lease: Duration) -> Result<Option<Duration>> {
    let head = tenure.head();
    if head.high == tenure.high() {
        return Ok(None);
    }
    let about = About {
        ts: head.about.ts,
        record_bytes: head.about.record_bytes,
        ..About::of(journal, tenure.high())?
    };
    Ok(Some(if about == head.about { lease } else { INTERVAL }))
}

impl Link for Shipper {
    fn note_synced(&self, high: u64) -> bool {
        let mut progress = self.progress.lock();
        if progress.shipped >= progress.synced {
            progress.due = Instant::now() + INTERVAL;
            self.wake();
        }
        progress.synced = high;
        !self.is_backup
    }

    fn wait_for(&self, offset: u64) -> Result<()> {
        let mut progress = self.progress.lock();
        if self.is_backup || offset <= progress.shipped {
            return Ok(());
        }
        progress.wanted = progress.wanted.max(offset);
        drop(progress);
        self.wake();
        self.wait(self.site.patience(), |progress| offset <= progress.shipped)
    }

    fn close(&self) {
        self.progress.lock().is_closed = true;
        self.wake();
    }

    fn is_in_doubt(&self) -> bool {
        let pulse = &self.site.pulse;
        // In this order, since a beat raises its doubt before it ends a lapse.
        !self.is_backup && (pulse.has_lapsed() || self.progress.lock().confirmed != pulse.doubts())
    }
}
