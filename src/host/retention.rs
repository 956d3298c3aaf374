//! Removes old sessions, on request or now and then.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::Sender;

#[cfg(feature = "s3")]
use super::cluster::listing;
use super::index::entry::{Entry, State};
use super::index::file::Index;
use super::info::{SessionInfo, SessionState};
use super::registry::Registry;
use super::stored::Stored;
use crate::error::{Error, Result};
use crate::id::{Offset, SessionId};
use crate::journal::Journal;
use crate::session::{Environment, latest_if_any_unfinished};
use crate::threads;

/// The bounds on how often a host with a retention looks at its sessions.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60 * 60);

/// Which sessions [`Host::prune`](crate::Host::prune) removes. With no rule it removes none.
///
/// ```
/// use std::time::Duration;
///
/// let month = Duration::from_secs(30 * 24 * 60 * 60);
/// let retention = rejoin::Retention::new().older_than(month).max_bytes(5 << 30);
/// let host = rejoin::Host::builder().retention(retention).in_memory()?;
/// # Ok::<(), rejoin::Error>(())
/// ```
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Retention {
    older_than: Option<Duration>,
    max_bytes: Option<u64>,
    is_dry_run: bool,
}

impl Retention {
    /// No rule yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Removes each session whose last record is older than this.
    pub fn older_than(mut self, age: Duration) -> Self {
        self.older_than = Some(age);
        self
    }

    /// Removes the oldest sessions, whatever their age, until all together take at most this much.
    pub fn max_bytes(mut self, bytes: u64) -> Self {
        self.max_bytes = Some(bytes);
        self
    }

    /// Only tells what would be removed.
    pub fn dry_run(mut self, is_dry_run: bool) -> Self {
        self.is_dry_run = is_dry_run;
        self
    }

    pub(super) fn is_dry_run(&self) -> bool {
        self.is_dry_run
    }
}

/// The parts of a host that pruning takes. Its thread must not keep the host itself alive.
pub(super) struct Pruner {
    pub(super) stored: Stored,
    pub(super) registry: Arc<Registry>,
    pub(super) index: Option<Arc<Index>>,
    pub(super) env: Arc<Environment>,
}

/// The thread that prunes now and then. Dropping this ends and joins it.
pub(super) struct Schedule {
    stop: Option<Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl Drop for Schedule {
    fn drop(&mut self) {
        self.stop = None;
        if let Some(thread) = self.thread.take() {
            threads::join(thread);
        }
    }
}

impl Pruner {
    pub(super) fn schedule(self, retention: Retention) -> Result<Schedule> {
        let (stop, stopped) = crossbeam_channel::bounded(0);
        let age = retention.older_than.unwrap_or(LONGEST_PAUSE);
        let pause = age.clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        let thread = threads::spawn("prune", move || {
            loop {
                match self.prune(&retention, &mut |_, _| {}) {
                    Ok(pruned) => {
                        for info in pruned {
                            tracing::info!(session = %info.id, "pruned");
                        }
                    }
                    Err(Error::Closed) => return,
                    Err(error) => tracing::warn!(%error, "cannot prune the sessions"),
                }
                if !stopped.recv_timeout(pause).is_err_and(|e| e.is_timeout()) {
                    return;
                }
            }
        })?;
        Ok(Schedule {
            stop: Some(stop),
            thread: Some(thread),
        })
    }

    pub(super) fn prune(
        &self,
        retention: &Retention,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<Vec<SessionInfo>> {
        let ids = self.stored.ids()?;
        // Each session is looked at, and then judged.
        let (steps, mut sessions, mut total) = (2 * ids.len() as u64, Vec::new(), 0);
        for (step, id) in (1..).zip(&ids) {
            self.registry.check_open()?;
            let (bytes, info) = self.look_at(id);
            total += bytes;
            // One that cannot be read has no age, and may yet be repaired.
            sessions.extend(info);
            progress(step, steps);
        }
        sessions.sort_unstable_by(|a, b| (a.updated, &a.id).cmp(&(b.updated, &b.id)));
        let mut pruned = Vec::new();
        for (step, info) in (steps / 2 + 1..).zip(sessions) {
            let age = info.updated.and_then(|time| time.elapsed().ok());
            let is_old = retention.older_than.is_some_and(|most| age > Some(most));
            if !is_old && retention.max_bytes.is_none_or(|most| total <= most) {
                break;
            }
            if self.is_unused(&info) && (retention.is_dry_run || self.remove(&info)?) {
                total -= info.bytes;
                pruned.push(info);
            }
            progress(step, steps);
        }
        progress(steps, steps);
        Ok(pruned)
    }

    fn look_at(&self, id: &SessionId) -> (u64, Option<SessionInfo>) {
        #[cfg(feature = "s3")]
        if let Some(shared) = self.stored.shared() {
            let info = listing::info(shared, id).ok();
            return (info.as_ref().map_or(0, |info| info.bytes), info);
        }
        let bytes = Journal::size(&*self.stored.store, id).unwrap_or(0);
        let read = |journal: Arc<Journal>| SessionInfo::read(id, &journal, bytes);
        (bytes, self.stored.journal(id).and_then(read).ok())
    }

    /// Of a session that another process holds, nothing says who is attached.
    fn is_unused(&self, info: &SessionInfo) -> bool {
        #[cfg(feature = "s3")]
        if let Some(shared) = self.stored.shared() {
            let head = shared.bucket().live_head(&info.id);
            return !info.is_open && head.is_ok_and(|tagged| !tagged.head.about.unfinished);
        }
        let waits_to_resume = || {
            let journal = self.stored.journal(&info.id);
            let unfinished = journal.and_then(|journal| latest_if_any_unfinished(&journal));
            !matches!(unfinished, Ok(None))
        };
        info.state == SessionState::Idle
            && !waits_to_resume()
            && match self.registry.get(&info.id) {
                Some(loaded) => {
                    loaded.is_idle() && !(info.is_open && loaded.journal().is_following())
                }
                None => !info.is_open,
            }
    }

    /// False if the session has been used since it was looked at.
    fn remove(&self, info: &SessionInfo) -> Result<bool> {
        let id = &info.id;
        #[cfg(feature = "s3")]
        if let Some(shared) = self.stored.shared() {
            let (claim, high) = (self.registry.claim_if_idle(id)?, info.high_watermark);
            return match claim
                .zip(high)
                .map(|(_claim, high)| shared.delete(id, Some(high.0)))
            {
                None | Some(Err(Error::UnknownSession)) => Ok(false),
                Some(deleted) => deleted,
            };
        }
        let is_as_seen = || {
            let journal = self.stored.journal(id);
            journal.is_ok_and(|journal| Some(Offset(journal.high())) == info.high_watermark)
        };
        if !is_as_seen() {
            return Ok(false);
        }
        let Some(_claim) = self.registry.claim_if_idle(id)? else {
            return Ok(false);
        };
        let modified_before = self.index.as_ref().map(|index| index.modified());
        match Journal::delete(&*self.stored.store, id) {
            Err(Error::Locked(_) | Error::UnknownSession) => return Ok(false),
            deleted => deleted?,
        }
        self.env.assignments.forget(id);
        if let Some(index) = &self.index {
            index.note(&Entry::bare(id, State::Removed), modified_before);
        }
        Ok(true)
    }
}
