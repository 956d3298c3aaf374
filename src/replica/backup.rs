//! Copies a host's sessions to a bucket that nothing waits for.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::backing::{HELD, Plan};
use super::objects::is_outage;
use super::probe::Probed;
use super::shipper::Shipper;
use super::site::{MOST_RACES, Site};
use super::tenure::is_lost;
use crate::catalog::BucketMetrics;
use crate::error::{Error, Result};
use crate::id::SessionId;
use crate::journal::Journal;
use crate::threads::Task;

/// How long a shutdown gives the last records. What is left goes at the next start.
const LAST_CHANCE: Duration = Duration::from_secs(2);

pub(crate) struct Backup {
    site: Arc<Site>,
    probed: Arc<Probed>,
    state: Mutex<State>,
    sweeper: Task,
    /// Keeps the sweeper from uploading records that are being replaced.
    uploading: Mutex<()>,
}

struct State {
    /// By the number of the opening, since a session may be opened again while its last is shipped.
    shippers: HashMap<u64, (SessionId, Arc<Shipper>)>,
    openings: u64,
    /// The sessions that the bucket may lack records of, with no shipper to see to it.
    behind: BTreeSet<SessionId>,
    /// Those that are tried again at `retry_at`.
    postponed: BTreeSet<SessionId>,
    retry_at: Option<Instant>,
    /// Why the bucket cannot be used. No request is made before `retry_at`.
    outage: Option<Error>,
}

enum Swept {
    Settled,
    Postponed,
}

impl Backup {
    /// It makes no request.
    pub(super) fn start(site: Arc<Site>, probed: Arc<Probed>) -> Result<Arc<Self>> {
        let state = State {
            shippers: HashMap::new(),
            openings: 0,
            behind: Journal::ids(&*site.stores.local)?.into_iter().collect(),
            postponed: BTreeSet::new(),
            retry_at: None,
            outage: None,
        };
        let backup = Arc::new_cyclic(|this: &Weak<Self>| {
            let this = this.clone();
            Self {
                sweeper: (site.pools).background_task(move || this.upgrade()?.sweep()),
                site,
                probed,
                state: Mutex::new(state),
                uploading: Mutex::default(),
            }
        });
        backup.sweeper.wake();
        Ok(backup)
    }

    /// Ships a journal that has just been opened for writing, until it is closed.
    pub(crate) fn ship(self: &Arc<Self>, id: &SessionId, journal: &Arc<Journal>) {
        let mut state = self.state.lock();
        state.openings += 1;
        let (this, opening, own_id) = (Arc::downgrade(self), state.openings, id.clone());
        let on_done = move |is_whole: bool| {
            let Some(this) = this.upgrade() else { return };
            this.state.lock().shippers.remove(&opening);
            if !is_whole {
                this.note_behind(own_id);
            }
        };
        let shipper = Shipper::start(&self.site, id, journal, None, 0, Box::new(on_done));
        journal.link_to(shipper.clone());
        state.behind.remove(id);
        state.shippers.insert(opening, (id.clone(), shipper));
    }

    pub(crate) fn note_behind(&self, id: SessionId) {
        self.state.lock().behind.insert(id);
        self.sweeper.wake();
    }

    /// Has `rewrite` replace a closed session's records, and puts the new ones in the place of the
    /// bucket's. If that fails, the sweeper goes on trying.
    pub(crate) fn replace(
        &self,
        id: &SessionId,
        rewrite: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()> {
        let shippers = Vec::from_iter(self.state.lock().shippers.values().cloned());
        let deadline = Instant::now() + self.site.lease;
        for (_, shipper) in shippers.iter().filter(|(own, _)| own == id) {
            shipper.wait_until_done_by(deadline);
        }
        let _alone = self.uploading.lock();
        rewrite()?;
        self.upload_now(id).map_err(|cause| {
            self.note_behind(id.clone());
            let action = format!("replace the backup of session {id}, which is redacted only here");
            Error::io(action, std::io::Error::other(cause))
        })
    }

    fn upload_now(&self, id: &SessionId) -> Result<()> {
        let (site, bucket) = (&self.site, &self.site.bucket);
        let journal = Journal::open_read_only(&*site.stores.local, id)?;
        let high = journal.summary().appended;
        for _ in 0..MOST_RACES {
            let uploaded = match site.plan_backup(id, &journal, high)? {
                Plan::Nothing => Ok(()),
                Plan::Upload(standing) => bucket.upload(id, &journal, high, standing),
                Plan::Wait => Err(bucket.unsettled(HELD)),
                Plan::Stop(cause) => Err(bucket.unfit(cause)),
            };
            if !uploaded.as_ref().is_err_and(is_lost) {
                uploaded.and_then(|()| bucket.erase_replaced(id))?;
                site.note_backed_up(&journal, high);
                return Ok(());
            }
        }
        Err(bucket.too_fast())
    }

    /// Uploads one session. Returns when to come again.
    fn sweep(&self) -> Option<Instant> {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        let is_due = (state.retry_at.take_if(|at| *at <= Instant::now())).is_some();
        if is_due && state.outage.is_none() {
            state.behind.append(&mut state.postponed);
        } else if is_due {
            // One is enough to learn whether the outage is over.
            state.behind.extend(state.postponed.pop_first());
        }
        let outage = state.outage.clone().filter(|_| !is_due);
        let is_shipped = |id: &SessionId| state.shippers.values().any(|(own, _)| own == id);
        let id = std::iter::from_fn(|| state.behind.pop_first()).find(|id| !is_shipped(id));
        drop(guard);
        // With nothing to upload, this still tells of a bucket that cannot be used.
        let usable = outage.map_or_else(
            || (self.probed.check_writable()).map_err(|cause| self.site.bucket.failed(cause)),
            Err,
        );
        let swept = match &id {
            Some(id) => self.see_to(id, usable),
            None => usable.map(|()| Swept::Settled),
        };
        let state = &mut *self.state.lock();
        if !matches!(swept, Ok(Swept::Settled)) {
            state.postponed.extend(id);
            (state.retry_at).get_or_insert_with(|| Instant::now() + self.site.lease);
        }
        match (
            std::mem::replace(&mut state.outage, swept.err()),
            &state.outage,
        ) {
            (None, Some(error)) => tracing::warn!(%error, "nothing is backed up for now"),
            (Some(_), None) => state.behind.append(&mut state.postponed),
            _ => {}
        }
        (!state.behind.is_empty())
            .then(Instant::now)
            .or(state.retry_at)
    }

    /// It fails only if the bucket cannot be used, since one session must not hold up the others.
    /// It takes no lock, so the host may open the session meanwhile.
    fn see_to(&self, session: &SessionId, usable: Result<()>) -> Result<Swept> {
        let _alone = self.uploading.lock();
        let journal = match Journal::open_read_only(&*self.site.stores.local, session) {
            Ok(journal) => journal,
            Err(Error::UnknownSession) => return usable.map(|()| Swept::Settled),
            Err(error) => return usable.map(|()| gave_up(session, &error)),
        };
        let note = |error: &Error| self.site.note_not_backed_up(&journal, error);
        usable.inspect_err(note)?;
        match self.upload(session, &journal) {
            // Another upload from this directory may have come between.
            Err(error) if is_lost(&error) => Ok(Swept::Postponed),
            Err(error) => {
                note(&error);
                match is_outage(&error) {
                    true => Err(error),
                    false => Ok(gave_up(session, &error)),
                }
            }
            swept => swept,
        }
    }

    fn upload(&self, session: &SessionId, journal: &Journal) -> Result<Swept> {
        let (site, high) = (&self.site, journal.durable()?);
        if high == 0 {
            return Ok(Swept::Settled);
        }
        match site.plan_backup(session, journal, high)? {
            Plan::Nothing => {}
            Plan::Upload(standing) => site.bucket.upload(session, journal, high, standing)?,
            Plan::Wait => {
                site.note_not_backed_up(journal, &HELD);
                return Ok(Swept::Postponed);
            }
            Plan::Stop(cause) => {
                tracing::warn!(%session, "it is not backed up: {cause}");
                site.note_not_backed_up(journal, &cause);
                return Ok(Swept::Settled);
            }
        }
        site.note_backed_up(journal, high);
        Ok(Swept::Settled)
    }

    pub(crate) fn metrics(&self) -> BucketMetrics {
        let mut metrics = self.site.traffic.read();
        let shippers: Vec<_> = self.state.lock().shippers.values().cloned().collect();
        (shippers.iter()).for_each(|(_, shipper)| shipper.add_lag_to(&mut metrics));
        metrics
    }

    pub(crate) fn shut_down(&self) {
        let deadline = Instant::now() + LAST_CHANCE;
        let shippers = std::mem::take(&mut self.state.lock().shippers);
        for (_, shipper) in shippers.values() {
            shipper.wait_until_done_by(deadline);
        }
        drop(self.site.pools.dismiss());
    }
}

/// For now, if it was a call that failed.
fn gave_up(session: &SessionId, error: &Error) -> Swept {
    tracing::warn!(%session, %error, "it is not backed up");
    match error {
        Error::Io { .. } => Swept::Postponed,
        _ => Swept::Settled,
    }
}
