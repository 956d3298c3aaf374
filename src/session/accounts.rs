//! The accounts of a host's owners, of which it keeps a bounded number, and their metrics.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::account::{Account, Census, OwnerUsage, Terms, Totals};
use crate::id::Owner;
use crate::limits::Limits;
use crate::threads::Quota;

/// How many accounts that nothing uses are kept, beside the metered ones.
const MOST_UNUSED: usize = 1024;
const RECOUNTS_AT_ONCE: usize = 2;

/// One entry of [`Metrics::owners`](crate::Metrics::owners). The totals count from when the host
/// was built.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct OwnerMetrics {
    /// `None` stands for all owners beyond [`Limits::metered_owners`].
    pub owner: Option<Owner>,
    /// What it uses, as of the host's latest count.
    pub usage: OwnerUsage,
    /// Total turns that have ended.
    pub turns: u64,
    /// Their total time from prompt to answer, in microseconds.
    pub turn_micros: u64,
    /// Total requests that were over one of its limits.
    pub refusals: u64,
}

pub(crate) struct Accounts {
    terms: Arc<Terms>,
    state: Mutex<State>,
    others_totals: Arc<Totals>,
}

#[derive(Default)]
struct State {
    /// The first to come. They stay, so that their totals never fall.
    metered: BTreeMap<Owner, Arc<Account>>,
    others: HashMap<Owner, Arc<Account>>,
    /// How many others were in use when the unused ones were last dropped.
    in_use: usize,
}

impl Accounts {
    pub(super) fn new(limits: &Limits) -> Self {
        Self {
            terms: Arc::new(Terms {
                limits: limits.clone(),
                census: Default::default(),
                recounts: Quota::new("recounts", RECOUNTS_AT_ONCE),
            }),
            state: Mutex::default(),
            others_totals: Arc::default(),
        }
    }

    pub(crate) fn count_with(&self, census: impl Census + 'static) {
        self.terms.census.get_or_init(|| Box::new(census));
    }

    /// It never waits.
    pub(crate) fn of(&self, owner: &Owner) -> Arc<Account> {
        let mut state = self.state.lock();
        if let Some(account) = state.get(owner) {
            return account;
        }
        let open = |totals| Arc::new(Account::new(owner, &self.terms, totals));
        if state.metered.len() < self.terms.limits.metered_owners {
            let entry = state.metered.entry(owner.clone());
            return Arc::clone(entry.or_insert(open(Arc::default())));
        }
        if state.others.len() >= state.in_use + MOST_UNUSED {
            (state.others).retain(|_, own| Arc::strong_count(own) > 1 || own.has_threads());
            state.in_use = state.others.len();
        }
        let account = open(Arc::clone(&self.others_totals));
        Arc::clone(state.others.entry(owner.clone()).or_insert(account))
    }

    /// `None` if the host has nothing in memory about this owner.
    pub(super) fn get(&self, owner: &Owner) -> Option<Arc<Account>> {
        self.state.lock().get(owner)
    }

    pub(crate) fn metrics(&self) -> Vec<OwnerMetrics> {
        let entry = |owner, usage, totals: &Totals| OwnerMetrics {
            owner,
            usage,
            turns: totals.turns.load(Relaxed),
            turn_micros: totals.turn_micros.load(Relaxed),
            refusals: totals.refusals.load(Relaxed),
        };
        let state = self.state.lock();
        let mut all: Vec<_> = (state.metered.iter())
            .map(|(owner, own)| entry(Some(owner.clone()), own.usage(), &own.totals))
            .collect();
        if !state.others.is_empty() {
            let mut sum = OwnerUsage::default();
            for usage in state.others.values().map(|account| account.usage()) {
                sum.sessions += usage.sessions;
                sum.bytes += usage.bytes;
                sum.open_turns += usage.open_turns;
            }
            all.push(entry(None, sum, &self.others_totals));
        }
        all
    }
}

impl State {
    fn get(&self, owner: &Owner) -> Option<Arc<Account>> {
        (self.metered.get(owner).or_else(|| self.others.get(owner))).cloned()
    }
}
