//! An open session of a shared bucket. It follows the holder until it is asked to write.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use parking_lot::Mutex;

use super::bucket::Tagged;
use super::mirror::Mirror;
use super::objects::is_outage;
use super::peers::{Beat, LOOKS};
use super::shipper::{OnDone, Shipper};
use super::site::{MOST_RACES, Site};
use super::tenure::{Claim, Tenure};
use crate::error::{Error, Result};
use crate::id::SessionId;
use crate::journal::Link;
use crate::threads::{Latch, Task};

/// With no turn open and nothing new for this long, a session is looked at less often.
const QUIET_AFTER: Duration = Duration::from_secs(5);

pub(super) struct Follower {
    site: Arc<Site>,
    id: SessionId,
    /// Held while the bucket is read or the session taken. `None` once it writes, or is closed.
    mirror: Mutex<Option<Mirror>>,
    /// The holder's run, as last read.
    owner: Mutex<Option<String>>,
    shipper: OnceLock<Arc<Shipper>>,
    /// Why the copy can no longer be filled.
    failure: OnceLock<Error>,
    is_watched: AtomicBool,
    is_polling: AtomicBool,
    is_closed: AtomicBool,
    /// An attempt to take the session has failed, and may have left this host's name in its head.
    may_have_claimed: AtomicBool,
    on_done: Mutex<Option<OnDone>>,
    done: Arc<Latch>,
    task: Task,
}

struct Polls {
    last_news: Instant,
    last_head: Instant,
    due: Instant,
}

impl Follower {
    /// Links the mirror's journal to it.
    pub(super) fn start(
        site: &Arc<Site>,
        id: &SessionId,
        mirror: Mirror,
        on_done: OnDone,
    ) -> Arc<Self> {
        let (journal, now) = (Arc::clone(&mirror.journal), Instant::now());
        let mut polls = Polls {
            last_news: now,
            last_head: now,
            due: now + site.short_while(),
        };
        let done = Arc::<Latch>::default();
        let own_done = Arc::clone(&done);
        let follower = Arc::new_cyclic(|this: &Weak<Self>| {
            let this = this.clone();
            Self {
                site: Arc::clone(site),
                id: id.clone(),
                mirror: Mutex::new(Some(mirror)),
                owner: Mutex::default(),
                shipper: OnceLock::new(),
                failure: OnceLock::new(),
                is_watched: AtomicBool::new(false),
                is_polling: AtomicBool::new(false),
                is_closed: AtomicBool::new(false),
                may_have_claimed: AtomicBool::new(false),
                on_done: Mutex::new(Some(Box::new(move |is_whole| {
                    on_done(is_whole);
                    own_done.set();
                }))),
                done,
                task: (site.pools).background_task(move || this.upgrade()?.run(&mut polls)),
            }
        });
        journal.link_to(follower.clone());
        follower
    }

    pub(super) fn shipper(&self) -> Option<&Arc<Shipper>> {
        self.shipper.get()
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed.load(SeqCst)
    }

    /// Waits until a closed session has been given back.
    pub(super) fn wait_until_done(&self, patience: Duration) -> Result<()> {
        match self.shipper() {
            Some(shipper) => shipper.wait_until_done(patience),
            None if self.done.wait_for(patience) => Ok(()),
            None => Err(self.site.no_answer()),
        }
    }

    /// Takes in all that was acknowledged before this call.
    pub(super) fn catch_up(&self) -> Result<()> {
        self.site.patiently(|| match &mut *self.mirror.lock() {
            Some(mirror) => self.read(mirror).map(drop),
            None => Ok(()),
        })
    }

    fn read(&self, mirror: &mut Mirror) -> Result<Tagged> {
        if let Some(failure) = self.failure.get() {
            return Err(failure.clone());
        }
        let read = mirror.catch_up();
        match &read {
            Ok(tagged) => self.owner.lock().clone_from(&tagged.head.owner),
            Err(Error::Io { .. }) if mirror.journal.poison().is_none() => {}
            Err(error) => drop(self.failure.set(error.clone())),
        }
        read
    }

    /// Runs `call` while no record comes in.
    pub(super) fn standing_still<T>(&self, call: impl FnOnce() -> T) -> T {
        let _unless_busy = self.mirror.try_lock_for(self.site.short_while());
        call()
    }

    /// The other host that held it at the last look, if that is alive.
    pub(super) fn last_holder(&self) -> Result<Option<Beat>> {
        let owner = self.owner.lock().clone();
        let other = owner.filter(|run| *run != self.site.pulse.run && self.shipper().is_none());
        other.map_or(Ok(None), |run| self.site.peers.glance(&run))
    }

    /// Takes the session, or returns the live host that holds it.
    fn try_to_take(&self) -> Result<Option<Beat>> {
        let mut guard = self.mirror.lock();
        for _ in 0..MOST_RACES {
            let Some(mirror) = guard.as_mut().filter(|_| !self.is_closed()) else {
                return self.shipper().map(|_| None).ok_or(Error::Closed);
            };
            let seen = self.read(mirror)?;
            if let Some(holder) = self.site.holder(&seen.head)? {
                return Ok(Some(holder));
            }
            let (site, doubts) = (&self.site, self.site.pulse.doubts());
            self.may_have_claimed.store(true, SeqCst);
            site.mark(&self.id)?;
            let claim = Claim::new(Some(&site.pulse.run))?;
            let taken = Tenure::take(&site.bucket, &self.id, &claim, &seen);
            match taken.and_then(|tenure| self.hold(&mut guard, tenure, doubts)) {
                Err(Error::Locked(_)) => {}
                held => {
                    let was_anothers = (seen.head.owner).is_some_and(|run| run != site.pulse.run);
                    (site.traffic.takeovers)
                        .fetch_add((was_anothers && held.is_ok()).into(), SeqCst);
                    return held.map(|()| None);
                }
            }
        }
        Err(self.site.bucket.too_fast())
    }

    /// For a session that this host has just put in the bucket.
    pub(super) fn hold_new(&self, tenure: Tenure, doubts: u64) -> Result<()> {
        self.may_have_claimed.store(true, SeqCst);
        self.hold(&mut self.mirror.lock(), tenure, doubts)
    }

    fn hold(&self, slot: &mut Option<Mirror>, tenure: Tenure, doubts: u64) -> Result<()> {
        let mirror = slot.as_mut().ok_or(Error::Closed)?;
        mirror.begin_writing(&tenure)?;
        let on_done = self.on_done.lock().take().ok_or(Error::Closed)?;
        let (site, journal) = (&self.site, &mirror.journal);
        let shipper = Shipper::start(site, &self.id, journal, Some(tenure), doubts, on_done);
        let shipper = self.shipper.get_or_init(|| shipper);
        if self.is_closed() {
            shipper.close();
        }
        tracing::debug!(session = %self.id, "this host holds the session");
        *slot = None;
        Ok(())
    }

    /// Returns when to come again.
    fn run(&self, polls: &mut Polls) -> Option<Instant> {
        let (site, now) = (&self.site, Instant::now());
        let again = now + site.short_while();
        let Some(mut guard) = self.mirror.try_lock() else {
            return Some(again);
        };
        let mirror = guard.as_mut()?;
        if self.may_have_claimed.load(SeqCst) {
            if site
                .disclaim(&self.id)
                .is_err_and(|error| is_outage(&error))
            {
                return Some(now + site.lease / LOOKS);
            }
            self.may_have_claimed.store(false, SeqCst);
        }
        if self.is_closed() {
            *guard = None;
            // A copy that a redaction has replaced is not left in the cache.
            let has_diverged = matches!(self.failure.get(), Some(Error::Diverged { .. }));
            self.on_done.lock().take()?(!has_diverged);
            return None;
        }
        if now < polls.due {
            return Some(polls.due);
        }
        if !self.is_watched.swap(false, SeqCst) {
            self.is_polling.store(false, SeqCst);
            return None;
        }
        let high = mirror.journal.high();
        if now - polls.last_head >= site.lease || mirror.has_news().unwrap_or(false) {
            polls.last_head = now;
            // What cannot pass is kept for `watch` to report.
            drop(self.read(mirror));
        }
        if mirror.journal.high() > high || !mirror.journal.open_turns().is_empty() {
            polls.last_news = now;
        }
        let is_quiet = now - polls.last_news > QUIET_AFTER;
        polls.due = Instant::now() + site.short_while() * if is_quiet { 4 } else { 1 };
        Some(polls.due)
    }
}

impl Site {
    /// Gives up a claim that may have been made, so that no host waits for this one in vain.
    pub(super) fn disclaim(&self, id: &SessionId) -> Result<()> {
        let own = self.bucket.head(id)?;
        if let Some(own) = own.filter(|own| own.head.owner.as_ref() == Some(&self.pulse.run)) {
            match Tenure::take(&self.bucket, id, &Claim::new(None)?, &own) {
                Ok(_) | Err(Error::Locked(_)) => {}
                Err(error) => return Err(error),
            }
        }
        self.unmark(id)
    }
}

impl Link for Follower {
    fn note_synced(&self, high: u64) -> bool {
        (self.shipper()).is_none_or(|shipper| shipper.note_synced(high))
    }

    fn wait_for(&self, offset: u64) -> Result<()> {
        (self.shipper()).map_or(Ok(()), |shipper| shipper.wait_for(offset))
    }

    fn close(&self) {
        self.is_closed.store(true, SeqCst);
        match self.shipper() {
            Some(shipper) => shipper.close(),
            None => self.task.wake(),
        }
    }

    fn is_in_doubt(&self) -> bool {
        self.shipper().is_some_and(|shipper| shipper.is_in_doubt())
    }

    fn watch(&self) -> Result<()> {
        self.is_watched.store(true, SeqCst);
        if !self.is_polling.swap(true, SeqCst) {
            self.task.wake();
        }
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    fn fill_until(&self, is_enough: &dyn Fn() -> bool) -> Result<()> {
        let began = Instant::now();
        loop {
            // Asked first, since a holder ships its last records before it goes.
            let may_grow = self.last_holder()?.is_some() && began.elapsed() < self.site.lease;
            self.catch_up()?;
            if is_enough() || !may_grow {
                return Ok(());
            }
            self.site.pause(&crossbeam_channel::never())?;
        }
    }

    /// A holder is known to be alive only by a beat that comes after the request.
    fn take(&self, cancelled: &Receiver<()>) -> Result<()> {
        if self.site.stores.is_read_only {
            return Err(Error::ReadOnly);
        }
        let mut first: Option<Beat> = None;
        let taken = loop {
            let holder = match self.site.patiently(|| self.try_to_take()) {
                Ok(Some(holder)) => holder,
                other => break other.map(drop),
            };
            let first = first.get_or_insert_with(|| holder.clone());
            if (&first.run, first.count) != (&holder.run, holder.count) {
                break Err(Error::Locked(self.id.clone()));
            }
            if let Err(stopped) = self.site.pause(cancelled) {
                break Err(stopped);
            }
        };
        if taken.is_err() {
            self.task.wake();
        }
        taken
    }
}
