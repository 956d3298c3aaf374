//! What a keeper is asked before ACP begins: a NUL and a line of JSON, answered by a line of JSON.
//! A connection that starts with any other byte is ACP from its start.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::launch::{Folder, Launch};
use crate::library_args::PruneRules;

/// An environment has at most a few MiB, and each of its bytes takes up to four here.
const LONGEST_LINE: u64 = 32 << 20;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// ACP follows, with this launch's agent.
    Launch {
        launch: Box<Launch>,
        is_editor: bool,
        #[serde(default)]
        acp_v2: bool,
    },
    /// ACP follows. A session that has no agent gets the latest of this name that was launched in
    /// this folder, and the reply has a launch if there is one.
    Join {
        folder: Folder,
        agent: Option<String>,
    },
    /// An editor is launching with other flags than this keeper has. The reply has a launch if the
    /// same command is in use here in that folder. If `may_end`, that folder's idle agents are
    /// ended first, and idle sessions let go.
    MakeWay {
        folder: Folder,
        command: Vec<OsString>,
        may_end: bool,
    },
    Remove {
        session: String,
    },
    Prune {
        rules: PruneRules,
        is_dry_run: bool,
    },
    Stop,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Reply {
    pub error: Option<String>,
    /// Lines for the user.
    pub notes: Vec<String>,
    pub has_launch: bool,
    pub is_ending: bool,
    /// Those that were pruned, as `ls --json` shows them.
    pub sessions: Vec<serde_json::Value>,
}

impl Request {
    pub fn send(&self, mut socket: &UnixStream, patience: Duration) -> io::Result<Reply> {
        socket.set_read_timeout(Some(patience))?;
        socket.set_write_timeout(Some(patience))?;
        socket.write_all(&[0])?;
        write_line(socket, self)?;
        // The keeper says nothing more until it is spoken to, so the buffer takes nothing else.
        let reply = read_line(&mut BufReader::new(socket))?;
        socket.set_read_timeout(None)?;
        socket.set_write_timeout(None)?;
        Ok(reply)
    }

    /// `None` if the client has begun with ACP.
    pub fn receive(input: &mut impl BufRead) -> io::Result<Option<Self>> {
        if input.fill_buf()?.first() != Some(&0) {
            return Ok(None);
        }
        input.consume(1);
        read_line(input).map(Some)
    }
}

pub fn write_line(mut socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    socket.write_all(&line)
}

fn read_line<T: DeserializeOwned>(input: &mut impl BufRead) -> io::Result<T> {
    let mut line = Vec::new();
    input.take(LONGEST_LINE).read_until(b'\n', &mut line)?;
    Ok(serde_json::from_slice(&line)?)
}
