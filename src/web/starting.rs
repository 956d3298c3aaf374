//! The named agents, which the gateway can have started. It knows their names, and no command.

use std::path::Path;

use crate::catalog::SessionInfo;
use crate::error::Result;
use crate::id::SessionId;
use crate::session::{LaunchFit, LaunchTag};

/// What the gateway asks of the command that runs it.
pub trait Starter: Send + Sync {
    /// The named agents that a device may use, as they are now.
    fn agents(&self) -> Vec<LaunchTag>;

    /// Returns once a holder has this agent for this folder.
    fn start(&self, name: &str, cwd: &Path) -> Result<()>;

    /// Whether the session demands a token that no device has.
    fn is_guarded(&self, session: &SessionId) -> bool;

    /// What a person can do for a session that has no agent to go on with.
    fn remedy(&self, session: &SessionInfo) -> String;
}

/// The first of the agents that suit the session best.
pub(super) fn best_named<'a>(
    agents: &'a [LaunchTag],
    session: &SessionInfo,
) -> Option<(&'a str, LaunchFit)> {
    let named = agents.iter().filter_map(|tag| Some((tag.name()?, tag)));
    session.launch.best_fit(named)
}
