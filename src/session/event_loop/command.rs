//! What the event loop is sent.

use std::sync::Arc;
use std::time::Instant;

use crate::error::Error;
use crate::session::agent::life::{AgentEvent, Life};
use crate::session::agent::thread::{Mail, Waiting};
use crate::session::prompt::Prompt;
use crate::session::recorder::Recorded;
use crate::session::records::log::PromptRecords;
use crate::session::subscribe::subscriber::CloseReason;
use crate::session::turn::key::Start;
use crate::session::turn::state::{OnAnswer, TurnEvent, TurnState};
use crate::session::usage::Lease;
use crate::threads::Permit;

pub(in crate::session) enum Command {
    Prompt(Box<Submission>),
    Turn(TurnEvent),
    Start(Start),
    Mail(Mail),
    Agent((Arc<Life>, AgentEvent)),
    Recorded(Recorded),
    Close(CloseReason),
}

pub(in crate::session) struct Submission {
    pub(in crate::session) turn: Arc<TurnState>,
    pub(in crate::session) prompt: Prompt,
    pub(in crate::session) records: PromptRecords,
    pub(in crate::session) deadline: Option<Instant>,
    pub(in crate::session) waiting: Waiting,
    /// Its place among its owner's turns.
    pub(in crate::session) share: Option<Permit>,
    pub(in crate::session) lease: Lease,
    /// It ends with this at once, and the agent never sees it.
    pub(in crate::session) refusal: Option<Error>,
    pub(in crate::session) on_answer: Option<OnAnswer>,
}
