//! Copies a host's sessions to a bucket that nothing waits for.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::probe::Probed;
use super::shipper::Shipper;
use super::site::Site;
use super::tenure::is_lost;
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
}

struct State {
    /// By the number of the opening, since a session may be opened again while its last is shipped.
    shippers: HashMap<u64, Arc<Shipper>>,
    openings: u64,
    /// The sessions that the bucket may lack records of, with no shipper to see to it.
    behind: BTreeSet<SessionId>,
    not_before: Instant,
    is_failing: bool,
}

impl Backup {
    /// It makes no request.
    pub(super) fn start(site: Arc<Site>, probed: Arc<Probed>) -> Result<Arc<Self>> {
        let state = State {
            shippers: HashMap::new(),
            openings: 0,
            behind: Journal::ids(&*site.stores.local)?.into_iter().collect(),
            not_before: Instant::now(),
            is_failing: false,
        };
        let backup = Arc::new_cyclic(|this: &Weak<Self>| {
            let this = this.clone();
            Self {
                sweeper: (site.pools).background_task(move || this.upgrade()?.sweep()),
                site,
                probed,
                state: Mutex::new(state),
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
        state.shippers.insert(opening, shipper);
    }

    pub(crate) fn note_behind(&self, id: SessionId) {
        self.state.lock().behind.insert(id);
        self.sweeper.wake();
    }

    /// Uploads one session. Returns when to come again.
    fn sweep(&self) -> Option<Instant> {
        let mut state = self.state.lock();
        if Instant::now() < state.not_before {
            return Some(state.not_before);
        }
        let id = state.behind.pop_first();
        drop(state);
        // With nothing to upload, this still tells of a bucket that cannot be used.
        let checked =
            (self.probed.check_writable()).map_err(|cause| self.site.bucket.failed(cause));
        let swept = checked.and_then(|()| id.as_ref().map_or(Ok(()), |id| self.upload(id)));
        let mut state = self.state.lock();
        match (swept, id) {
            (Err(error @ Error::Io { .. }), id) => {
                if !std::mem::replace(&mut state.is_failing, true) {
                    tracing::warn!(%error, "nothing is backed up for now");
                }
                state.behind.extend(id);
                state.not_before = Instant::now() + self.site.lease;
                return Some(state.not_before);
            }
            (Err(Error::UnknownSession) | Ok(()), _) | (_, None) => {}
            (Err(error), Some(session)) if is_lost(&error) => {
                tracing::warn!(%session, "it is not backed up: another host has written the bucket's copy")
            }
            (Err(error), Some(session)) => tracing::warn!(%session, %error, "it is not backed up"),
        }
        state.is_failing = false;
        (!state.behind.is_empty()).then(Instant::now)
    }

    /// It takes no lock, so the host may open the session meanwhile.
    fn upload(&self, id: &SessionId) -> Result<()> {
        let journal = match Journal::open_read_only(&*self.site.stores.local, id) {
            // One unreadable folder must not hold up the others.
            Err(error @ Error::Io { .. }) => return Err(Error::invalid(error)),
            opened => opened?,
        };
        match journal.durable()? {
            0 => Ok(()),
            high => self.site.bucket.upload(id, &journal, high),
        }
    }

    pub(crate) fn shut_down(&self) {
        let deadline = Instant::now() + LAST_CHANCE;
        let shippers = std::mem::take(&mut self.state.lock().shippers);
        for shipper in shippers.values() {
            shipper.wait_until_done_by(deadline);
        }
        drop(self.site.pools.dismiss());
    }
}
