//! Packs sessions: on request, and in the background once they are quiet.

use std::collections::{HashSet, VecDeque};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::registry::{Claim, Registry};
use crate::catalog::Local;
use crate::error::{Error, Result};
use crate::id::SessionId;
use crate::journal::{Journal, Options, Packing};
use crate::threads::{Pools, Task, unix_millis};

/// After each step the background rests this many times as long, waits for the disk included. So
/// it takes a tenth of one core at most.
const REST_FACTOR: u32 = 9;
/// Any further session is packed when it is next loaded.
const MOST_WAITING: usize = 1 << 16;
/// How soon a session that is being loaded or unloaded is tried again.
const RETRY_AFTER: Duration = Duration::from_millis(5);

/// The parts of a host that packing takes.
pub(super) struct Packer {
    pub(super) local: Arc<Local>,
    pub(super) registry: Arc<Registry>,
    /// The files of a bucket's cache are ours only while their session is loaded.
    pub(super) is_cache: bool,
}

/// An opening that holds a session's lock.
enum Writer<'a> {
    Loaded(Arc<Journal>),
    Opened(Arc<Journal>, #[expect(dead_code)] Claim<'a>),
}

impl Packer {
    /// Packs the records that a session has now.
    pub(super) fn pack(&self, id: &SessionId, progress: &mut dyn FnMut(u64, u64)) -> Result<()> {
        let (options, mut journal) = (&self.local.options, self.reader(id)?);
        let Some(goal) = journal.packable(options) else {
            return Ok(());
        };
        loop {
            self.registry.check_open()?;
            let mut packing = journal.begin_packing(goal, options)?;
            while packing.step()? {
                progress(packing.reach(), goal);
            }
            match self.store(id, packing)? {
                true => break,
                false => std::thread::sleep(RETRY_AFTER),
            }
            journal = self.reader(id)?;
        }
        progress(goal, goal);
        Ok(())
    }

    fn loaded(&self, id: &SessionId) -> Option<Arc<Journal>> {
        let journal = Arc::clone(self.registry.get(id)?.journal());
        (journal.is_copy() || !journal.is_following()).then_some(journal)
    }

    /// It is [`Error::Locked`] if there is work to do, and another process has the lock.
    fn reader(&self, id: &SessionId) -> Result<Arc<Journal>> {
        if let Some(journal) = self.loaded(id) {
            return Ok(journal);
        }
        let journal = Journal::open_read_only(&*self.local.store, id)?;
        if journal.packable(&self.local.options).is_some()
            && (self.is_cache || journal.has_writer()?)
            && !self.registry.is_claimed(id)
        {
            return self.loaded(id).ok_or_else(|| Error::Locked(id.clone()));
        }
        Ok(journal)
    }

    /// Returns whether its goal is reached. A session that is not loaded is locked only for this.
    fn store(&self, id: &SessionId, packing: Packing) -> Result<bool> {
        match self.writer(id)? {
            None => Ok(false),
            Some(Writer::Loaded(journal)) => match journal.store_pack(packing) {
                Err(Error::Closed) => Ok(false),
                stored => stored,
            },
            Some(Writer::Opened(journal, _)) => {
                let stored = journal.store_pack(packing);
                let closed = journal.close();
                stored.and_then(|is_reached| closed.map(|()| is_reached))
            }
        }
    }

    /// `None` while the session is being loaded or removed.
    fn writer<'a>(&'a self, id: &'a SessionId) -> Result<Option<Writer<'a>>> {
        if let Some(journal) = self.loaded(id) {
            return Ok(Some(Writer::Loaded(journal)));
        }
        // One that is loaded and only followed is another agent's.
        let claim = self.registry.claim_if_unloaded(id)?;
        match claim {
            None if self.registry.is_claimed(id) || self.registry.get(id).is_none() => Ok(None),
            Some(claim) if !self.is_cache => {
                let options = Options {
                    pools: None,
                    ..self.local.options.clone()
                };
                let journal = Journal::open(&*self.local.store, id, &options)?;
                Ok(Some(Writer::Opened(journal, claim)))
            }
            _ => match self.loaded(id) {
                Some(journal) => Ok(Some(Writer::Loaded(journal))),
                None => Err(Error::Locked(id.clone())),
            },
        }
    }
}

/// The sessions that wait to be packed in the background.
pub(super) struct Backlog {
    quiet_after: Duration,
    waiting: Mutex<Waiting>,
    task: OnceLock<Task>,
}

#[derive(Default)]
struct Waiting {
    /// With when each was noted, the oldest first.
    queue: VecDeque<(Instant, SessionId)>,
    ids: HashSet<SessionId>,
}

/// The session that the background is working on.
struct Job {
    id: SessionId,
    goal: u64,
    packing: Option<Packing>,
}

impl Backlog {
    pub(super) fn new(quiet_after: Duration) -> Arc<Self> {
        Arc::new(Self {
            quiet_after,
            waiting: Mutex::default(),
            task: OnceLock::new(),
        })
    }

    /// It works for as long as the host keeps `packer`.
    pub(super) fn start(self: &Arc<Self>, packer: Weak<Packer>, pools: &Pools) {
        let (this, mut job, mut rested_at) = (Arc::downgrade(self), None, Instant::now());
        let task = pools.background_task(move || {
            let began = Instant::now();
            if began < rested_at {
                return Some(rested_at);
            }
            let due = this.upgrade()?.step(&*packer.upgrade()?, &mut job);
            rested_at = Instant::now() + began.elapsed() * REST_FACTOR;
            due.map(|due| due.max(rested_at))
        });
        self.task.get_or_init(|| task);
    }

    /// The session may have something to pack. It never waits.
    pub(super) fn note(&self, id: &SessionId) {
        let waiting = &mut *self.waiting.lock();
        if waiting.ids.len() < MOST_WAITING && waiting.ids.insert(id.clone()) {
            waiting.queue.push_back((Instant::now(), id.clone()));
            if let Some(task) = self.task.get().filter(|_| waiting.queue.len() == 1) {
                task.wake();
            }
        }
    }

    /// Does a block's worth of work, or stores a pack. Returns when there is more to do.
    fn step(&self, packer: &Packer, job: &mut Option<Job>) -> Option<Instant> {
        let (id, next) = match job.take() {
            Some(job) => (job.id.clone(), advance(packer, job)),
            None => {
                let (mut waiting, now) = (self.waiting.lock(), Instant::now());
                let due = waiting.queue.front()?.0.checked_add(self.quiet_after)?;
                if due > now {
                    return Some(due);
                }
                let (_, id) = waiting.queue.pop_front()?;
                waiting.ids.remove(&id);
                drop(waiting);
                (id.clone(), self.plan(packer, id))
            }
        };
        match next {
            Ok(next) => *job = next,
            // It is gone, or whoever has it now will pack it.
            Err(Error::UnknownSession | Error::Locked(_) | Error::Closed) => {}
            Err(Error::Diverged { .. }) => self.note(&id),
            Err(error) => tracing::warn!(session = %id, %error, "cannot pack the session"),
        }
        Some(Instant::now())
    }

    /// A session that is still being written has its full segments packed, and comes again.
    fn plan(&self, packer: &Packer, id: SessionId) -> Result<Option<Job>> {
        let (journal, options) = (packer.reader(&id)?, &packer.local.options);
        let age = Duration::from_millis(unix_millis().abs_diff(journal.summary().ts));
        let mut goal = journal.packable(options);
        if goal.is_some() && age < self.quiet_after {
            self.note(&id);
            goal = journal.packable_while_busy(options);
        }
        let packing = None;
        Ok(goal.map(|goal| Job { id, goal, packing }))
    }
}

/// Returns the job unless it is done.
fn advance(packer: &Packer, mut job: Job) -> Result<Option<Job>> {
    let mut packing = match job.packing.take() {
        Some(packing) => packing,
        None => (packer.reader(&job.id)?).begin_packing(job.goal, &packer.local.options)?,
    };
    if packing.step()? {
        job.packing = Some(packing);
        return Ok(Some(job));
    }
    Ok((!packer.store(&job.id, packing)?).then_some(job))
}
