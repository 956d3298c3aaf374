//! What the event loop holds.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use crossbeam_channel::Receiver;

use super::command::Command;
use crate::id::TurnId;
use crate::session::agent::context::SessionParts;
use crate::session::agent::life::AgentCall;
use crate::session::agent::thread::{AgentThread, Leftover, Waiting};
use crate::session::assignment::Assignment;
use crate::session::environment::Environment;
use crate::session::post::Inbox;
use crate::session::prompt::Prompt;
use crate::session::recorder::Job;
use crate::session::records::log::PromptRecords;
use crate::session::subscribe::subscriber::CloseReason;
use crate::session::turn::state::{OnAnswer, TurnState};
use crate::session::turn::table::Table;
use crate::session::turn::threads::TurnThreads;
use crate::session::usage::Lease;
use crate::threads::Permit;

/// A turn that is in the table.
pub(super) struct Open {
    pub(super) turn: Arc<TurnState>,
    /// Until the recorder is sent them.
    pub(super) records: Option<PromptRecords>,
    /// Until the agent is sent it.
    pub(super) prompt: Option<(Prompt, Waiting)>,
    pub(super) threads: TurnThreads,
    /// Its threads hold it too, so one that is abandoned stays counted.
    pub(super) share: Option<Arc<Permit>>,
    pub(super) lease: Lease,
    pub(super) on_answer: Option<OnAnswer>,
    /// The host is leaving it to the next one.
    pub(super) is_suspended: bool,
    /// There was no thread for its work.
    pub(super) is_turned_away: bool,
}

/// A turn whose answer the recorder has yet to give.
pub(super) struct Finishing {
    pub(super) tells_agent: bool,
    /// A prompt that never reached the agent keeps its place until the agent hears of its end.
    pub(super) waiting: Option<Waiting>,
}

/// How far a steering prompt has come on its way to the agent.
#[derive(Clone, Copy)]
pub(super) enum Offer {
    /// Its `turn_accepted` has to precede the record that says it was taken.
    Unstored,
    Due,
    MadeTo(TurnId),
}

pub(in crate::session) struct EventLoop {
    pub(super) env: Arc<Environment>,
    pub(super) parts: SessionParts,
    pub(super) assignment: Assignment,
    pub(super) inbox: Arc<Inbox<Command>>,
    pub(super) commands: Receiver<Command>,
    pub(super) recorder: Arc<Inbox<Job>>,
    pub(super) table: Table,
    pub(super) open: HashMap<TurnId, Open>,
    pub(super) finishing: HashMap<TurnId, Finishing>,
    /// The prompts that wait to steer a running turn.
    pub(super) offers: BTreeMap<TurnId, Offer>,
    pub(super) agent: Option<AgentThread>,
    /// The call that the agent was in at a cancel, and when it counts as stuck there.
    pub(super) watched: Option<(AgentCall, Instant)>,
    pub(super) leftovers: Vec<Leftover>,
    pub(super) closing: Option<CloseReason>,
    /// Once the agent has been told to stop for good: until when it is waited for.
    pub(super) agent_deadline: Option<Option<Instant>>,
}
