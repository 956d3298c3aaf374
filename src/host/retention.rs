//! Removes old sessions, on request or now and then.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::Sender;

use super::registry::Registry;
use crate::catalog::{Catalog, SessionInfo};
use crate::error::{Error, Result};
use crate::session::Environment;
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
    /// If those that must be spared take more, this rule removes none.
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

    /// Elsewhere zero often means no limit. As a standing rule here it would wipe the history.
    pub(super) fn check_standing(&self) -> Result<()> {
        if self.older_than == Some(Duration::ZERO) || self.max_bytes == Some(0) {
            return Err(Error::invalid(
                "a retention of zero would remove every session; leave the rule out for no limit",
            ));
        }
        Ok(())
    }
}

/// The parts of a host that pruning takes. Its thread must not keep the host itself alive.
pub(super) struct Pruner {
    pub(super) catalog: Arc<dyn Catalog>,
    pub(super) registry: Arc<Registry>,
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
                    Ok(_) => {}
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
        let ids = self.catalog.ids()?;
        // Each session is looked at, and then judged.
        let (steps, mut sessions, mut total) = (2 * ids.len() as u64, Vec::new(), 0);
        for (step, id) in (1..).zip(&ids) {
            self.registry.check_open()?;
            let info = self.catalog.info(id).ok();
            total += info.as_ref().map_or(0, |info| info.bytes);
            // One that cannot be read has no age, and may yet be repaired.
            sessions.extend(info.filter(|info| info.error.is_none()));
            progress(step, steps);
        }
        sessions.sort_unstable_by(|a, b| (a.updated, &a.id).cmp(&(b.updated, &b.id)));
        let mut pruned = Vec::new();
        // Returns the bytes that this frees.
        let mut remove = |info: SessionInfo| {
            let is_removed = retention.is_dry_run || self.remove(&info)?;
            let freed = if is_removed { info.bytes } else { 0 };
            pruned.extend(is_removed.then_some(info));
            progress(steps / 2 + pruned.len() as u64, steps);
            Ok::<_, Error>(freed)
        };
        let is_unused = |info: &SessionInfo| self.catalog.is_unused(info);
        let is_old = |info: &SessionInfo| {
            let age = info.updated.and_then(|time| time.elapsed().ok());
            retention.older_than.is_some_and(|most| age > Some(most))
        };
        let mut sessions = sessions.into_iter().peekable();
        while let Some(info) = sessions.next_if(is_old) {
            if is_unused(&info) {
                total -= remove(info)?;
            }
        }
        // None goes for its size until enough are found. One that is used meanwhile needs a
        // substitute before the next goes.
        let max_bytes = retention.max_bytes.unwrap_or(u64::MAX);
        let (mut chosen, mut kept_bytes) = (VecDeque::new(), total);
        loop {
            while kept_bytes > max_bytes {
                let info = sessions.find(is_unused).ok_or(Error::SizeOutOfReach {
                    max_bytes,
                    kept_bytes,
                })?;
                kept_bytes -= info.bytes;
                chosen.push_back(info);
            }
            let Some(info) = chosen.pop_front() else {
                break;
            };
            kept_bytes += info.bytes;
            kept_bytes -= remove(info)?;
        }
        progress(steps, steps);
        Ok(pruned)
    }

    /// False if the session has been used since it was looked at.
    fn remove(&self, info: &SessionInfo) -> Result<bool> {
        let claim = self.registry.claim_if_idle(&info.id)?;
        let Some((_claim, high)) = claim.zip(info.high_watermark) else {
            return Ok(false);
        };
        let is_removed = self.catalog.delete_if_unchanged(info, high.get())?;
        if is_removed {
            tracing::info!(session = %info.id, "pruned");
            self.env.note_removed(&info.id, info.owner.as_ref());
        }
        Ok(is_removed)
    }
}
