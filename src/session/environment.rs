//! What all of a host's sessions have in common.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use super::account::Account;
use super::accounts::Accounts;
use super::agent::context::Others;
use super::agent::source::AgentSource;
use super::agent::traits::{AgentFactory, Description};
use super::assignment::Assignments;
use super::early_cancels::EarlyCancels;
use super::feed::change::ChangeKind;
use super::feed::publisher::Publisher;
use super::meters::{Meters, ThreadSlot};
use super::turn::approver::Approver;
use crate::error::{Error, Result};
use crate::id::{Owner, SessionId};
use crate::journal::Durability;
use crate::limits::Limits;
use crate::threads::{Clock, Permit, Pools, Quota};

pub(crate) struct Environment {
    /// The host's own agent.
    pub(crate) source: Arc<AgentSource>,
    pub(crate) accounts: Accounts,
    pub(crate) assignments: Assignments,
    pub(crate) early_cancels: EarlyCancels,
    pub(crate) limits: Limits,
    pub(crate) clock: Clock,
    pub(crate) pools: Arc<Pools>,
    pub(crate) meters: Arc<Meters>,
    pub(crate) feed: Arc<Publisher>,
    pub(crate) turn_threads: Quota,
    /// Why a session was first unloaded with records that were not on disk.
    pub(crate) loss: OnceLock<Error>,
    /// If turns are resumed, the approver of those whose own could not be stored.
    pub(crate) resuming: Option<Approver>,
    /// The shutdown leaves turns to the next host.
    pub(crate) is_suspending: AtomicBool,
    pub(crate) others: OnceLock<Others>,
    pub(super) durability: Durability,
    agent_threads: Quota,
}

impl Environment {
    pub(crate) fn new(
        factory: Option<Arc<dyn AgentFactory>>,
        description: Option<Description>,
        limits: Limits,
        durability: Durability,
        resuming: Option<Approver>,
    ) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            source: Arc::new(AgentSource::new(factory, description, limits.cancel_grace)),
            accounts: Accounts::new(&limits),
            assignments: Assignments::default(),
            early_cancels: EarlyCancels::default(),
            pools: Arc::new(Pools::start(limits.disk_threads)?),
            clock: Clock::default(),
            meters: Arc::default(),
            feed: Arc::default(),
            turn_threads: Quota::new("turn_threads", limits.turn_threads),
            agent_threads: Quota::new("agent_threads", limits.agent_threads),
            loss: OnceLock::new(),
            resuming,
            is_suspending: AtomicBool::new(false),
            others: OnceLock::new(),
            limits,
            durability,
        }))
    }

    pub(crate) fn note_removed(&self, id: &SessionId, owner: Option<&Owner>) {
        self.assignments.forget(id);
        if let Some(account) = owner.and_then(|owner| self.accounts.get(owner)) {
            account.note_removed(id);
        }
        self.feed.publish(id, owner, ChangeKind::Removed);
    }

    pub(super) fn turn_slot(&self, share: Option<Arc<Permit>>) -> Result<Arc<ThreadSlot>> {
        Ok(ThreadSlot::new(
            &self.meters,
            self.turn_threads.take()?,
            share,
        ))
    }

    /// The limit refuses new agents. One that was suspended has turns and state to lose.
    pub(super) fn agent_slot(
        &self,
        is_suspended: bool,
        account: Option<&Account>,
    ) -> Result<Arc<ThreadSlot>> {
        let share = account.map(|account| account.take_agent(is_suspended));
        let share = share.transpose()?.map(Arc::new);
        let permit = if is_suspended {
            self.agent_threads.take_regardless()
        } else {
            self.agent_threads.take()?
        };
        Ok(ThreadSlot::new(&self.meters, permit, share))
    }
}
