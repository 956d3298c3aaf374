//! What an agent is told of a turn that its host did not live to finish.

use super::tool_call::ToolCall;
use crate::id::{Offset, TurnId};

/// Where a turn stopped, for [`Agent::resume`](crate::Agent::resume). If the prompt has been
/// interrupted more than once, this covers all of its turns.
#[derive(Debug, Clone)]
pub struct Interrupted {
    pub(crate) turn: TurnId,
    /// The turn whose records hold the prompt.
    pub(crate) prompted_in: TurnId,
    pub(crate) started: Offset,
    pub(crate) stopped: Offset,
    pub(crate) has_run_tools: bool,
    pub(crate) unfinished_calls: Vec<ToolCall>,
}

impl Interrupted {
    /// The turn that was closed as orphaned.
    pub fn turn(&self) -> TurnId {
        self.turn
    }

    /// The prompt's first `turn_started`. From there, [`Context::history`](crate::Context::history)
    /// has all that is known to have happened.
    pub fn started(&self) -> Offset {
        self.started
    }

    /// The last record that the agent or a client added before the interruption.
    pub fn stopped(&self) -> Offset {
        self.stopped
    }

    /// Whether a tool call was approved or began to run. Only an approval is sure to be known after
    /// a power cut.
    pub fn has_run_tools(&self) -> bool {
        self.has_run_tools
    }

    /// The sensitive calls that were approved and did not finish. Each may have run wholly, in part
    /// or not at all. Their approvals cover no new call.
    pub fn unfinished_calls(&self) -> &[ToolCall] {
        &self.unfinished_calls
    }
}
