//! What the keeper is asked before ACP begins: a line of JSON, answered by a line of JSON.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use rejoin::{LaunchFit, LaunchTag};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::launch::Launch;
use crate::args::Serve;
use crate::library_args::PruneRules;

/// An environment has at most a few MiB, and each of its bytes takes up to four here.
const LONGEST_LINE: u64 = 32 << 20;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// ACP follows, with this launch's agent.
    Launch(Box<Launch>),
    /// ACP follows, if the keeper has the session or an agent for it. A session that has no agent
    /// gets the launch that is most as `wanted`.
    Join {
        session: String,
        wanted: Option<Box<Wanted>>,
    },
    Remove {
        session: String,
    },
    /// Unloads the session unless it is in use, so that another process can write it.
    Release {
        session: String,
    },
    Pack {
        session: String,
    },
    Redact {
        session: String,
        secrets: Vec<String>,
    },
    Prune {
        rules: PruneRules,
        is_dry_run: bool,
    },
    Stop,
}

/// What a stored session says of its agent.
#[derive(Clone, Serialize, Deserialize)]
pub struct Wanted {
    pub launch: LaunchTag,
    pub cwd: Option<OsString>,
    pub agent: Option<String>,
    /// How well a named agent suits it, which the caller would rather start than take less.
    pub at_least: Option<LaunchFit>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Reply {
    pub error: Option<String>,
    /// Lines for the user.
    pub notes: Vec<String>,
    /// Whether a request about one session has found what it needs here.
    pub has_session: bool,
    /// Whether a `Join` has found an agent too.
    pub has_agent: bool,
    /// Those that were pruned, or whose work a stop cancels, as `ls --json` shows them.
    pub sessions: Vec<serde_json::Value>,
    pub redaction: Option<rejoin::Redaction>,
}

impl Request {
    pub fn launch(args: &Serve, cwd: &Path) -> anyhow::Result<Self> {
        Ok(Self::Launch(Box::new(Launch::new(args, cwd)?)))
    }

    pub fn send(&self, socket: &UnixStream, patience: Duration) -> io::Result<Reply> {
        // These take as long as the session is large.
        let is_long = matches!(self, Self::Pack { .. } | Self::Redact { .. });
        socket.set_read_timeout(Some(patience).filter(|_| !is_long))?;
        socket.set_write_timeout(Some(patience))?;
        write_line(socket, self)?;
        // The keeper says nothing more until it is spoken to, so the buffer takes nothing else.
        let reply = read_line(&mut BufReader::new(socket))?;
        socket.set_read_timeout(None)?;
        socket.set_write_timeout(None)?;
        Ok(reply)
    }
}

pub fn write_line(mut out: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    out.write_all(&line)
}

pub fn read_line<T: DeserializeOwned>(input: &mut impl BufRead) -> io::Result<T> {
    let mut line = Vec::new();
    input.take(LONGEST_LINE).read_until(b'\n', &mut line)?;
    Ok(serde_json::from_slice(&line)?)
}
