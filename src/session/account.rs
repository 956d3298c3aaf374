//! What one owner uses of a host, and its limits.
//!
//! The sizes of its sessions are a cache of the catalogue. This host keeps them current as it
//! creates and removes sessions and as their turns end, and a recount brings in what other hosts
//! have done. An append knows nothing of them.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Serialize;

use crate::error::{Error, Result};
use crate::id::{Owner, SessionId};
use crate::limits::Limits;
use crate::threads::{self, Permit, Quota};

/// Up to this many sessions are one request to a bucket, so they are counted anew for each new one.
const COUNTED_EACH_TIME: usize = 1000;
const RECOUNT_AFTER: Duration = Duration::from_secs(60);
/// The owner may have made room through another host.
const RECOUNT_AFTER_REFUSAL: Duration = Duration::from_secs(1);
/// The pause between two recounts in the background is at least this many times as long as one.
const RECOUNT_PAUSE: u32 = 50;

/// What one [`Owner`] uses, as its [`Limits`] count it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct OwnerUsage {
    /// Its stored sessions.
    pub sessions: u64,
    /// The size of their records.
    pub bytes: u64,
    /// Its turns in this host that run, wait or were abandoned.
    pub open_turns: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct Size {
    pub(crate) bytes: u64,
    /// While the catalogue gives the same one, the session has not changed.
    pub(crate) stamp: Option<u64>,
}

pub(crate) type Sizes = HashMap<SessionId, Size>;

/// Counts an owner's sessions in the catalogue.
pub(crate) trait Census: Send + Sync {
    /// Unless it `is_thorough`, it takes from `known` all that are not known to have changed.
    fn count(&self, owner: &Owner, known: &Sizes, is_thorough: bool) -> Result<Sizes>;
}

/// What all of a host's accounts have in common.
pub(super) struct Terms {
    pub(super) limits: Limits,
    pub(super) census: OnceLock<Box<dyn Census>>,
    /// The threads that recount in the background.
    pub(super) recounts: Quota,
}

/// Several owners may share one.
#[derive(Default)]
pub(super) struct Totals {
    pub(super) turns: AtomicU64,
    pub(super) turn_micros: AtomicU64,
    pub(super) refusals: AtomicU64,
}

pub(crate) struct Account {
    owner: Owner,
    terms: Arc<Terms>,
    pub(super) totals: Arc<Totals>,
    turns: Quota,
    agents: Quota,
    /// It is never held while the disk is waited for.
    ledger: Mutex<Ledger>,
    counting: Mutex<()>,
}

#[derive(Default)]
struct Ledger {
    sessions: HashMap<SessionId, Line>,
    bytes: u64,
    /// When the latest count began.
    counted: Option<Instant>,
    /// When the latest thorough one began, and how long it took.
    recounted: Option<(Instant, Duration)>,
}

#[derive(Clone, Copy)]
struct Line {
    size: Size,
    /// When this host last changed it. A count that began earlier knows less.
    noted: Option<Instant>,
    /// It is being made, so no count can find it.
    is_reserved: bool,
}

/// A place for a session that is being made. It is given back unless it is kept.
pub(crate) struct Reservation {
    account: Arc<Account>,
    /// `None` once there is nothing to give back.
    session: Option<SessionId>,
}

impl Account {
    pub(super) fn new(owner: &Owner, terms: &Arc<Terms>, totals: Arc<Totals>) -> Self {
        let (limits, half) = (&terms.limits, |all: usize| (all / 2).max(1));
        let turns = limits.turns_per_owner.min(half(limits.turn_threads));
        Self {
            owner: owner.clone(),
            terms: Arc::clone(terms),
            totals,
            turns: Quota::new("turns_per_owner", turns),
            agents: Quota::new("agent threads of one owner", half(limits.agent_threads)),
            ledger: Mutex::default(),
            counting: Mutex::default(),
        }
    }

    /// As of the latest count, and what this host has done since.
    pub(crate) fn usage(&self) -> OwnerUsage {
        let ledger = self.ledger.lock();
        OwnerUsage {
            sessions: ledger.sessions.len() as u64,
            bytes: ledger.bytes,
            open_turns: self.turns.used() as u64,
        }
    }

    /// An abandoned thread outlasts its session.
    pub(super) fn has_threads(&self) -> bool {
        self.turns.used() + self.agents.used() > 0
    }

    pub(super) fn is_counted(&self) -> bool {
        self.ledger.lock().counted.is_some()
    }

    /// It waits for the disk the first time.
    pub(super) fn count_once(&self) -> Result<()> {
        match self.is_counted() {
            true => Ok(()),
            false => self.count(false),
        }
    }

    pub(crate) fn count(&self, is_thorough: bool) -> Result<()> {
        let asked = Instant::now();
        let _alone = self.counting.lock();
        let (ledger, began) = (self.ledger.lock(), Instant::now());
        if !is_thorough && ledger.counted > Some(asked) {
            return Ok(());
        }
        let is_thorough = is_thorough || ledger.counted.is_none();
        let known = (ledger.sessions.iter()).map(|(id, line)| (id.clone(), line.size));
        let known: Sizes = known.collect();
        drop(ledger);
        let census = self.terms.census.get().ok_or(Error::Closed)?;
        let found = census.count(&self.owner, &known, is_thorough)?;

        let ledger = &mut *self.ledger.lock();
        let is_gone = |id: &SessionId| known.contains_key(id) && !ledger.sessions.contains_key(id);
        let found: Vec<_> = found.into_iter().filter(|(id, _)| !is_gone(id)).collect();
        (ledger.sessions).retain(|_, line| line.is_reserved || line.noted >= Some(began));
        for (id, size) in found {
            ledger.sessions.entry(id).or_insert(Line {
                size,
                noted: None,
                is_reserved: false,
            });
        }
        ledger.bytes = ledger.sessions.values().map(|line| line.size.bytes).sum();
        ledger.counted = Some(began);
        if is_thorough {
            ledger.recounted = Some((began, began.elapsed()));
        }
        Ok(())
    }

    /// Never waits. It has the sessions counted anew if the latest count is older than `age`.
    fn recount_soon(self: &Arc<Self>, age: Duration) {
        let mut ledger = self.ledger.lock();
        let is_due = |(began, took): &&mut (Instant, Duration)| {
            began.elapsed() > age.max(took.saturating_mul(RECOUNT_PAUSE))
        };
        let Some((began, _)) = ledger.recounted.as_mut().filter(is_due) else {
            return;
        };
        let Ok(permit) = self.terms.recounts.take() else {
            return;
        };
        *began = Instant::now();
        drop(ledger);
        let account = Arc::clone(self);
        // If there is no thread, the next one that is due tries again.
        drop(threads::spawn("recount", move || {
            if let Err(error) = account.count(true) {
                tracing::debug!(owner = %account.owner, %error, "cannot count its sessions");
            }
            drop(permit);
        }));
    }

    /// Fails if the owner has as many sessions or bytes as it may. It waits for the disk.
    pub(crate) fn reserve(self: &Arc<Self>, session: &SessionId) -> Result<Reservation> {
        if self.ledger.lock().sessions.len() <= COUNTED_EACH_TIME {
            self.count(false)?;
        }
        self.check_bytes()?;
        let (mut ledger, most) = (self.ledger.lock(), self.terms.limits.sessions_per_owner);
        // The id is taken, which whoever makes the session is about to find.
        let is_new = !ledger.sessions.contains_key(session);
        if is_new && ledger.sessions.len() >= most {
            drop(ledger);
            return Err(self.out_of_room("sessions_per_owner", most));
        }
        ledger.sessions.entry(session.clone()).or_insert(Line {
            size: Size {
                bytes: 0,
                stamp: None,
            },
            noted: None,
            is_reserved: true,
        });
        Ok(Reservation {
            account: Arc::clone(self),
            session: is_new.then(|| session.clone()),
        })
    }

    /// It never waits.
    pub(super) fn check_bytes(self: &Arc<Self>) -> Result<()> {
        let most = self.terms.limits.bytes_per_owner;
        if self.ledger.lock().bytes >= most {
            let most = most.try_into().unwrap_or(usize::MAX);
            return Err(self.out_of_room("bytes_per_owner", most));
        }
        self.recount_soon(RECOUNT_AFTER);
        Ok(())
    }

    fn out_of_room(self: &Arc<Self>, name: &'static str, value: usize) -> Error {
        self.recount_soon(RECOUNT_AFTER_REFUSAL);
        self.note_refusal();
        Error::Limit { name, value }
    }

    fn note_refusal(&self) {
        self.totals.refusals.fetch_add(1, Relaxed);
    }

    pub(super) fn take_turn(&self) -> Result<Permit> {
        self.turns.take().inspect_err(|_| self.note_refusal())
    }

    /// For a prompt that was within the limit when it was accepted.
    pub(super) fn resume_turn(&self) -> Permit {
        self.turns.take_regardless()
    }

    /// The limit refuses new agents, and none that was suspended.
    pub(super) fn take_agent(&self, is_suspended: bool) -> Result<Permit> {
        match is_suspended {
            true => Ok(self.agents.take_regardless()),
            false => self.agents.take().inspect_err(|_| self.note_refusal()),
        }
    }

    pub(super) fn note_turn(&self, took: Duration) {
        self.totals.turns.fetch_add(1, Relaxed);
        (self.totals.turn_micros).fetch_add(took.as_micros() as u64, Relaxed);
    }

    pub(super) fn note_size(&self, session: &SessionId, bytes: u64) {
        let ledger = &mut *self.ledger.lock();
        if let Some(line) = ledger.sessions.get_mut(session) {
            ledger.bytes = ledger.bytes - line.size.bytes + bytes;
            (line.size.bytes, line.noted) = (bytes, Some(Instant::now()));
        }
    }

    pub(super) fn note_removed(&self, session: &SessionId) {
        let mut ledger = self.ledger.lock();
        if let Some(line) = ledger.sessions.remove(session) {
            ledger.bytes -= line.size.bytes;
        }
    }
}

impl Reservation {
    /// Fails if a copy of this size does not fit.
    pub(crate) fn grow_to(&self, bytes: u64) -> Result<()> {
        (self.session.iter()).for_each(|session| self.account.note_size(session, bytes));
        self.account.check_bytes()
    }

    /// The session is in the catalogue now, with this size.
    pub(crate) fn keep(mut self, bytes: u64) {
        if let Some(session) = self.session.take() {
            self.account.note_size(&session, bytes);
            let mut ledger = self.account.ledger.lock();
            (ledger.sessions.entry(session)).and_modify(|line| line.is_reserved = false);
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        (self.session.iter()).for_each(|session| self.account.note_removed(session));
    }
}
