//! A snapshot of counters, for a host's metrics.

use serde::Serialize;

use super::sessions::Host;
use crate::session::Outcome;

/// What [`Host::stats`] returns. The totals count from when the host was built.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// Sessions in memory now.
    pub sessions: u64,
    /// Turns that are running or waiting now.
    pub open_turns: u64,
    /// Turn threads now, abandoned ones included.
    pub turn_threads: u64,
    /// Threads of turns and agents that were given up on and are still running.
    pub abandoned_threads: u64,
    /// Subscribers now.
    pub subscribers: u64,
    /// How many records the slowest subscriber is behind.
    pub max_lag: u64,
    /// Total turns that ended with an answer.
    pub turns_completed: u64,
    /// Total turns that were cancelled.
    pub turns_cancelled: u64,
    /// Total turns that failed.
    pub turns_failed: u64,
    /// Total turns that ended with their agent's death.
    pub turns_agent_down: u64,
    /// Total turns that a dead process had left open.
    pub turns_orphaned: u64,
    /// Total denials of admission.
    pub denials: u64,
    /// Total syncs of records.
    pub syncs: u64,
}

impl Host {
    /// A snapshot of the host's counters.
    pub fn stats(&self) -> Stats {
        let inner = &*self.inner;
        let (sessions, meters) = (inner.registry.all(), &inner.env.meters);
        let lags: Vec<u64> = sessions.iter().flat_map(|loaded| loaded.lags()).collect();
        Stats {
            sessions: sessions.len() as u64,
            open_turns: sessions
                .iter()
                .map(|loaded| loaded.open_turns() as u64)
                .sum(),
            turn_threads: inner.env.turn_threads.used() as u64,
            abandoned_threads: meters.abandoned_threads(),
            subscribers: lags.len() as u64,
            max_lag: lags.into_iter().max().unwrap_or(0),
            turns_completed: meters.turns(Outcome::Completed),
            turns_cancelled: meters.turns(Outcome::Cancelled),
            turns_failed: meters.turns(Outcome::Failed),
            turns_agent_down: meters.turns(Outcome::AgentDown),
            turns_orphaned: meters.turns(Outcome::Orphaned),
            denials: inner.funnel.denials(),
            syncs: inner.local.options.syncs.micros.read().count(),
        }
    }
}
