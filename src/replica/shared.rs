//! A host's sessions in a bucket that it shares: creating, opening and deleting them, and keeping
//! the directory a cache.

use std::collections::{HashMap, HashSet, VecDeque};
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use parking_lot::{Condvar, Mutex};

use super::adoption::{self, Adopt};
use super::bucket::Bucket;
use super::cache::{Cache, Cached};
use super::follower::Follower;
use super::head::Head;
use super::listing::Listed;
use super::mirror::Mirror;
use super::objects::is_outage;
use super::peers::{Beat, LOOKS};
use super::probe::FORMAT;
use super::site::{MOST_RACES, Site};
use super::standing::Standing;
use super::tenure::{Claim, Tenure};
use crate::catalog::BucketMetrics;
use crate::error::{Error, Result};
use crate::id::{Owner, SessionId};
use crate::journal::{Entry, Journal};
use crate::threads::{self, Latch, Quota, Task};

/// How long a shutdown waits to say that the host has left.
const FAREWELL: Duration = Duration::from_secs(2);

pub(crate) struct Shared {
    site: Arc<Site>,
    state: Mutex<State>,
    turn_ended: Condvar,
    housekeeping: Task,
    stopped: Latch,
    has_left: Latch,
    /// The threads that deliver cancels.
    pub(crate) cancels: Quota,
}

struct State {
    /// A closed session stays until it has been given back.
    open: HashMap<SessionId, (Arc<Follower>, Arc<Journal>)>,
    /// Those whose local files some thread is working on.
    busy: HashSet<SessionId>,
    cache: Cache,
    /// The local sessions that have yet to be compared with the bucket.
    unchecked: VecDeque<SessionId>,
}

/// The sole right to a session's local files.
struct Turn<'a>(&'a Shared, &'a SessionId);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.state.lock().busy.remove(self.1);
        self.0.turn_ended.notify_all();
    }
}

impl Shared {
    /// Fails if the bucket refuses this host's writes, or is unfit for them. If it only keeps
    /// them waiting, the host starts as in any outage.
    pub(super) fn start(site: Arc<Site>, cache_bytes: u64) -> Result<Arc<Self>> {
        let is_read_only = site.stores.is_read_only;
        if !is_read_only && let Err(error) = site.pulse.beat() {
            if !is_outage(&error) {
                return Err(error);
            }
            tracing::warn!(%error, "sessions can be read, but nothing can be written yet");
        }
        let state = State {
            open: HashMap::new(),
            busy: HashSet::new(),
            cache: Cache::new(cache_bytes),
            unchecked: Journal::ids(&*site.stores.local)?.into(),
        };
        let shared = Arc::new_cyclic(|this: &Weak<Self>| {
            let this = this.clone();
            Self {
                housekeeping: (site.pools).background_task(move || this.upgrade()?.keep_house()),
                site,
                state: Mutex::new(state),
                turn_ended: Condvar::new(),
                stopped: Latch::default(),
                has_left: Latch::default(),
                cancels: Quota::new("cancels on their way", 1024),
            }
        });
        if is_read_only {
            shared.has_left.set();
        } else {
            let own = Arc::clone(&shared);
            threads::spawn("heartbeat", move || own.keep_beating())?;
        }
        shared.housekeeping.wake();
        Ok(shared)
    }

    /// From now on it takes over from hosts that die, unless its settings forbid that.
    pub(crate) fn adopt_with(&self, adopt: Adopt) -> Result<()> {
        if !self.site.takes_over {
            return Ok(());
        }
        let site = Arc::clone(&self.site);
        threads::spawn("watch", move || adoption::watch(&site, &adopt)).map(drop)
    }

    fn keep_beating(&self) {
        let (site, mut is_failing) = (&self.site, false);
        let mut due =
            Instant::now() + (site.lease / LOOKS * 2).saturating_sub(site.pulse.silence());
        while !(self.stopped).wait_for(due.saturating_duration_since(Instant::now())) {
            let began = Instant::now();
            let beaten = site.pulse.beat();
            due = began + site.lease / LOOKS * if beaten.is_ok() { 2 } else { 1 };
            match &beaten {
                Ok(true) => {
                    let open = &self.state.lock().open;
                    for shipper in open.values().filter_map(|(open, _)| open.shipper()) {
                        shipper.wake();
                    }
                }
                Err(error) if !is_failing => tracing::warn!(%error, "the heartbeat has failed"),
                _ => {}
            }
            is_failing = beaten.is_err();
        }
        let leaves_work = site.leaves_work.load(SeqCst) || !self.state.lock().open.is_empty();
        // If this fails, the others find out after a lease.
        drop(site.pulse.leave(leaves_work));
        self.has_left.set();
    }

    fn turn<'a>(&'a self, id: &'a SessionId) -> Turn<'a> {
        let mut state = self.state.lock();
        while !state.busy.insert(id.clone()) {
            self.turn_ended.wait(&mut state);
        }
        Turn(self, id)
    }

    /// Like `turn`, once an earlier opening of the session is over.
    fn turn_when_closed<'a>(&'a self, id: &'a SessionId) -> Result<Turn<'a>> {
        let turn = self.turn(id);
        if let Some(earlier) = self.follower(id) {
            earlier.wait_until_done(self.site.patience())?;
        }
        Ok(turn)
    }

    fn follower(&self, id: &SessionId) -> Option<Arc<Follower>> {
        Some(Arc::clone(&self.state.lock().open.get(id)?.0))
    }

    /// Has an open copy take in all that was acknowledged before this call.
    pub(crate) fn catch_up(&self, id: &SessionId) -> Result<()> {
        self.follower(id).map_or(Ok(()), |open| open.catch_up())
    }

    /// The other host that held an open session at the last look, if that is alive.
    pub(crate) fn last_holder(&self, id: &SessionId) -> Result<Option<Beat>> {
        self.follower(id)
            .map_or(Ok(None), |open| open.last_holder())
    }

    /// The other host that holds a session, open here or not, if that is alive.
    pub(crate) fn holder(&self, id: &SessionId) -> Result<Option<Beat>> {
        self.site.holder(&self.site.bucket.live_head(id)?.head)
    }

    /// Runs `call` while no record comes into an open copy.
    pub(crate) fn standing_still<T>(&self, id: &SessionId, call: impl FnOnce() -> T) -> T {
        match self.follower(id) {
            Some(open) => open.standing_still(call),
            None => call(),
        }
    }

    pub(crate) fn listed(
        &self,
        cwd: Option<&Path>,
        owner: Option<&Owner>,
        after: Option<(u64, &SessionId)>,
        most: usize,
    ) -> Result<Vec<Listed>> {
        let tidies = !self.site.stores.is_read_only;
        self.site.bucket.listed(cwd, owner, after, most, tidies)
    }

    /// Disconnects when the host begins to shut down.
    pub(crate) fn closing(&self) -> &Receiver<()> {
        self.site.closing.channel()
    }

    pub(crate) fn check_open(&self) -> Result<()> {
        match self.site.closing.is_set() {
            true => Err(Error::Closed),
            false => Ok(()),
        }
    }

    /// Waits a short while, unless it is cancelled or the host shuts down.
    pub(crate) fn pause(&self, cancelled: &Receiver<()>) -> Result<()> {
        self.site.pause(cancelled)
    }

    /// Like `pause`, but fails once a caller has waited long enough for the bucket.
    pub(crate) fn pause_for_bucket(&self, since: Instant, cancelled: &Receiver<()>) -> Result<()> {
        if since.elapsed() > self.site.patience() {
            return Err(self.site.no_answer());
        }
        self.pause(cancelled)
    }

    pub(crate) fn no_answer(&self) -> Error {
        self.site.no_answer()
    }

    pub(crate) fn bucket(&self) -> &Bucket {
        &self.site.bucket
    }

    /// Makes a session that this host holds. It is [`Error::Locked`] if the id is taken.
    pub(crate) fn create(
        self: &Arc<Self>,
        id: &SessionId,
        first: &Entry<'_>,
    ) -> Result<Arc<Journal>> {
        let (site, stores, _turn) = (&self.site, &self.site.stores, self.turn_when_closed(id)?);
        let (claim, doubts) = (Claim::new(Some(&site.pulse.run))?, site.pulse.doubts());
        let created = Journal::create(&*stores.local, id, first, &stores.options)?;
        let founded = created.close().and_then(|()| {
            let journal = Journal::open_copy(&*stores.local, id, &stores.options)?;
            let tenure = site.patiently(|| {
                site.mark(id)?;
                Tenure::found(&site.bucket, id, &claim, &journal, 1)
            })?;
            Ok((journal, tenure))
        });
        let (journal, tenure) = founded.inspect_err(|_| drop(created.delete_closed()))?;
        let follower = self.follow(id, stores.mirror(id, Arc::clone(&journal), tenure.end()));
        match follower.hold_new(tenure, doubts) {
            Ok(()) => Ok(journal),
            Err(error) => journal.close().and(Err(error)),
        }
    }

    /// A copy that has all that was acknowledged, and follows until it is asked to write.
    pub(crate) fn open(self: &Arc<Self>, id: &SessionId) -> Result<Arc<Journal>> {
        let _turn = self.turn_when_closed(id)?;
        let mirror = self.site.patiently(|| self.open_mirror(id))?;
        let journal = Arc::clone(&mirror.journal);
        match self.follow(id, mirror).catch_up() {
            Ok(()) => Ok(journal),
            Err(error) => {
                drop(journal.close());
                Err(error)
            }
        }
    }

    fn open_mirror(&self, id: &SessionId) -> Result<Mirror> {
        let mirror = self.site.stores.open(id)?;
        if let Some(run) = &mirror.displaced {
            // Or it finds out when it next writes.
            drop(self.site.peers.recall(run));
        }
        Ok(mirror)
    }

    fn follow(self: &Arc<Self>, id: &SessionId, mirror: Mirror) -> Arc<Follower> {
        let (this, own_id) = (Arc::downgrade(self), id.clone());
        let on_done = move |is_whole: bool| {
            let Some(this) = this.upgrade() else { return };
            let closed = this.state.lock().open.remove(&own_id);
            match closed.filter(|_| is_whole) {
                Some((_, own)) => this.note_cached(&own_id, &own),
                // It must not be evicted before its last records are shipped or set aside.
                None => {
                    this.state.lock().unchecked.push_back(own_id);
                    this.housekeeping.wake();
                }
            }
        };
        let journal = Arc::clone(&mirror.journal);
        let follower = Follower::start(&self.site, id, mirror, Box::new(on_done));
        let mut state = self.state.lock();
        state.cache.remove(id);
        (state.open).insert(id.clone(), (Arc::clone(&follower), journal));
        follower
    }

    fn note_cached(&self, id: &SessionId, journal: &Journal) {
        if let Ok(cached) = Cached::new(&*self.site.stores.local, id, journal) {
            self.state.lock().cache.insert(cached);
            self.housekeeping.wake();
        }
    }

    /// Removes a session that this host has not loaded, whoever holds it. With `if_at`, only one
    /// that nobody holds and that ends at that offset, here too. Returns whether it did.
    pub(crate) fn delete(&self, id: &SessionId, if_at: Option<u64>) -> Result<bool> {
        let (site, _turn) = (&self.site, self.turn_when_closed(id)?);
        let local = &*site.stores.local;
        if if_at.is_some() && site.patiently(|| site.stores.has_unshipped(id))? {
            return Ok(false);
        }
        let delete_local = || match if_at {
            Some(high) => Journal::delete_unless_past(local, id, high, u64::MAX),
            None => Journal::delete(local, id).map(|()| true),
        };
        let head = match site.patiently(|| site.bucket.live_head(id)) {
            // It may never have been uploaded.
            Err(Error::UnknownSession) => return delete_local(),
            tagged => tagged?.head,
        };
        let may = |head: &Head, high| {
            if_at.is_none_or(|at| at == high && matches!(self.is_held(head), Ok(false)))
        };
        let mut deleted = Err(Error::Locked(id.clone()));
        for _ in 0..MOST_RACES {
            if matches!(deleted, Err(Error::Locked(_))) {
                deleted = site.patiently(|| site.bucket.delete_session(id, &may));
            }
        }
        if !deleted? {
            return Ok(false);
        }
        if let Some(run) = head.owner {
            // Or it finds out when it next writes.
            drop(site.peers.recall(&run));
        }
        self.state.lock().cache.remove(id);
        match delete_local() {
            Err(Error::UnknownSession) => Ok(true),
            removed => removed.map(|_| true),
        }
    }

    /// Has `rewrite` replace the records of a current copy, and puts that in the place of the
    /// bucket's. It is [`Error::Locked`] if another host holds the session, or writes meanwhile.
    pub(crate) fn rewrite(
        &self,
        id: &SessionId,
        rewrite: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()> {
        let (site, _turn) = (&self.site, self.turn_when_closed(id)?);
        if site.patiently(|| self.holder(id))?.is_some() {
            return Err(Error::Locked(id.clone()));
        }
        // A secret that could only be hidden is refused while it can still be found.
        site.patiently(|| site.bucket.erase_old_versions(id))?;
        let origin = || Ok(Journal::open_read_only(&*site.stores.local, id)?.epochs(1..=1));
        let mut replace = || {
            site.patiently(|| {
                let mut mirror = self.open_mirror(id)?;
                mirror.catch_up().and(mirror.journal.close())
            })?;
            rewrite()?;
            let rewritten: Result<_> = origin();
            site.patiently(|| self.check(id))?;
            if rewritten? != origin()? {
                return Err(Error::Locked(id.clone()));
            }
            site.patiently(|| site.bucket.erase_replaced(id))
        };
        self.state.lock().cache.remove(id);
        replace().inspect_err(|_| {
            self.state.lock().unchecked.push_back(id.clone());
            self.housekeeping.wake();
        })
    }

    /// Evicts or checks one local session. Returns when to come again.
    fn keep_house(&self) -> Option<Instant> {
        let mut state = self.state.lock();
        let surplus = state.cache.pop_surplus();
        let id = match &surplus {
            Some(surplus) => surplus.id.clone(),
            None => state.unchecked.pop_front()?,
        };
        drop(state);
        let _turn = self.turn(&id);
        let kept = match &surplus {
            _ if self.follower(&id).is_some() => Ok(()),
            Some(surplus) => surplus.evict(&*self.site.stores.local),
            None => self.check(&id),
        };
        match kept {
            Ok(()) | Err(Error::UnknownSession) => {}
            Err(error @ Error::Io { .. }) if surplus.is_none() => {
                tracing::warn!(session = %id, %error, "cannot compare it with the bucket yet");
                self.state.lock().unchecked.push_back(id.clone());
                return Some(Instant::now() + self.site.lease);
            }
            Err(error) => {
                tracing::warn!(session = %id, %error, "its local files are left as they are")
            }
        }
        Some(Instant::now())
    }

    /// For a session that has just been put in the directory.
    pub(crate) fn upload(&self, id: &SessionId) -> Result<()> {
        let _turn = self.turn_when_closed(id)?;
        self.site.patiently(|| self.check(id))
    }

    /// Uploads or sets aside what the bucket lacks of a local session, which may then be evicted.
    fn check(&self, id: &SessionId) -> Result<()> {
        let (bucket, stores) = (&self.site.bucket, &self.site.stores);
        let mut journal = Journal::open_read_only(&*stores.local, id)?;
        let standing = bucket.standing(id, &journal, journal.summary().appended)?;
        if !matches!(standing, Standing::Within(_)) {
            journal = self.open_mirror(id)?.journal;
            journal.close()?;
        }
        if !stores.is_read_only {
            // The directory may have been a backup's before it became a cache.
            journal.set_backup_note(None);
        }
        self.note_cached(id, &journal);
        Ok(())
    }

    pub(crate) fn verify(&self, id: &SessionId, progress: &mut dyn FnMut(u64, u64)) -> Result<u64> {
        self.site
            .patiently(|| self.site.bucket.verify(id, progress))
    }

    /// Whether a live host holds the session, going by a recent look.
    pub(crate) fn is_held(&self, head: &Head) -> Result<bool> {
        match &head.owner {
            Some(run) => Ok(self.site.peers.glance(run)?.is_some()),
            None => Ok(false),
        }
    }

    /// The id of this run of the host.
    pub(crate) fn run(&self) -> &str {
        &self.site.pulse.run
    }

    /// A proof for [`Beat::has_signed`].
    pub(crate) fn sign(&self, statement: &str) -> String {
        self.site.pulse.sign(statement)
    }

    /// Another host, if it is alive, going by a recent look.
    pub(crate) fn peer(&self, run: &str) -> Result<Option<Beat>> {
        self.site.peers.glance(run)
    }

    /// Another host that this one has seen, alive or not. It makes no request.
    pub(crate) fn once_seen(&self, run: &str) -> Option<Beat> {
        self.site.peers.once_seen(run)
    }

    /// The other hosts that were alive at the last look. It makes no request.
    pub(crate) fn peers(&self) -> Vec<Beat> {
        let mut peers = self.site.peers.alive();
        peers.retain(|peer| peer.run != self.run());
        peers
    }

    /// Whether this host's heartbeat is overdue, so that others may take it for dead.
    pub(crate) fn has_lapsed(&self) -> bool {
        self.site.pulse.has_lapsed()
    }

    /// A host that writes knows by its heartbeat. One that only reads has to ask.
    pub(crate) fn check_ready(&self) -> Result<()> {
        self.check_open()?;
        if self.site.stores.is_read_only {
            return self.site.bucket.get(FORMAT).map(drop);
        }
        match self.has_lapsed() || self.site.pulse.failure().is_some() {
            true => Err(self.site.no_answer()),
            false => Ok(()),
        }
    }

    pub(crate) fn metrics(&self) -> BucketMetrics {
        let (site, mut metrics) = (&self.site, self.site.traffic.read());
        metrics.heartbeat_age = (!site.stores.is_read_only).then(|| site.pulse.silence());
        let shippers: Vec<_> = (self.state.lock().open.values())
            .filter_map(|(open, _)| open.shipper().cloned())
            .collect();
        (shippers.iter()).for_each(|shipper| shipper.add_lag_to(&mut metrics));
        metrics
    }

    pub(crate) fn resumes_turns(&self) -> bool {
        self.site.resumes_turns
    }

    pub(crate) fn lease(&self) -> Duration {
        self.site.lease
    }

    /// The time between two looks of somebody who waits.
    pub(crate) fn short_while(&self) -> Duration {
        self.site.short_while()
    }

    /// Ends every wait for the bucket but those for records.
    pub(crate) fn begin_shutdown(&self) {
        self.site.closing.set();
    }

    /// Waits for the closed sessions to be given back. It fails if the bucket lacks records.
    pub(crate) fn finish_shutdown(&self) -> Result<()> {
        let followers = |state: &State| -> Vec<_> {
            (state.open.values().map(|(open, _)| Arc::clone(open))).collect()
        };
        let (open, mut patience, mut outcome) =
            (followers(&self.state.lock()), self.site.patience(), Ok(()));
        for follower in open {
            if let Err(error) = follower.wait_until_done(patience) {
                patience = Duration::ZERO;
                if follower.shipper().is_some_and(|own| own.lacks_records()) {
                    outcome = Err(error);
                }
            }
        }
        self.stopped.set();
        self.has_left.wait_for(FAREWELL);
        drop(self.site.pools.dismiss());
        let open = std::mem::take(&mut self.state.lock().open);
        drop(open);
        outcome
    }
}
