//! Takes a session to another agent, or to another folder.

use std::path::Path;

use serde_json::json;

use super::endpoint::Endpoint;
use super::handle::Client;
use super::link::Link;
use crate::error::{Error, Result};
use crate::id::SessionId;

impl Client {
    /// Forks a session through `turn`, or all of it, for the server's agent, whichever agent had
    /// the original. `cwd` takes the place of the original's folder. A token for one session does
    /// not allow this.
    pub fn fork(
        endpoint: &Endpoint,
        session: &SessionId,
        turn: Option<u64>,
        cwd: Option<&Path>,
    ) -> Result<SessionId> {
        let meta = endpoint.meta(json!({"turn": turn, "handOver": true, "historyPolicy": "tip"}));
        let cwd = cwd.map(as_text).transpose()?;
        let params = json!({"sessionId": session, "cwd": cwd, "mcpServers": [], "_meta": meta});
        let forked = Link::open(endpoint)?.call("session/fork", &params)?;
        forked["sessionId"].as_str().unwrap_or_default().parse()
    }

    /// Has the session go on in the absolute directory `cwd` from its next turn, as an editor does
    /// by loading it there. A server ignores this from anyone but its owner.
    pub fn move_to(endpoint: &Endpoint, session: &SessionId, cwd: impl AsRef<Path>) -> Result<()> {
        let meta = endpoint.meta(json!({"historyPolicy": "tip"}));
        let params = json!({"sessionId": session, "cwd": as_text(cwd.as_ref())?, "_meta": meta});
        Link::open(endpoint)?
            .call("session/load", &params)
            .map(drop)
    }
}

fn as_text(cwd: &Path) -> Result<&str> {
    (cwd.to_str().filter(|_| cwd.is_absolute()))
        .ok_or_else(|| Error::invalid("`cwd` must be an absolute path in UTF-8"))
}
