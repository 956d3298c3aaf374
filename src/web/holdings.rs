//! What the gateway asks at a door, in one line of JSON, and what it is told.

use std::io::{self, BufRead, Read};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::catalog::SessionInfo;
use crate::id::SessionId;
use crate::session::{LaunchFit, LaunchTag};
use crate::transport::send_all;

/// The version of this exchange begins a door's name.
pub(super) const DOOR_PREFIX: &str = "v1-";
const LONGEST_LINE: u64 = 16 << 20;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Knock {
    /// It is answered with [`Holdings`].
    Holdings,
    /// It is answered with reports, for as long as the connection lasts.
    Feed,
    /// ACP follows. A session that has no agent yet gets this one.
    Relay {
        token: String,
        agent: Option<Agent>,
        /// What the client can be asked, for an agent that no editor has started.
        #[serde(default)]
        forms: bool,
        #[serde(default)]
        links: bool,
    },
    /// ACP follows, as on a socket of the holder's own. A keeper hangs up, since it has such a
    /// socket, and chooses an agent there.
    Local,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Holdings {
    /// The latest is last.
    pub(super) agents: Vec<Agent>,
    pub(super) sessions: Vec<Held>,
    /// Whether it answers [`Knock::Local`].
    #[serde(default)]
    pub(super) takes_local: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Agent {
    /// `None` until it has been started.
    pub(super) name: Option<String>,
    pub(super) cwd: PathBuf,
    #[serde(default)]
    pub(super) launch: LaunchTag,
    /// It is its process's only agent, and takes the sessions of every folder.
    pub(super) is_sole: bool,
    /// `None` until it has been started.
    #[serde(default)]
    pub(super) takes_images: Option<bool>,
}

impl Agent {
    /// Whether a device may start a session with it.
    pub(super) fn is_offered(&self) -> bool {
        self.is_sole || self.name.is_some()
    }

    /// What the page calls it.
    pub(super) fn label(&self) -> Option<&str> {
        self.launch.name().or(self.name.as_deref())
    }
}

/// A session in search of an agent.
#[derive(Clone, Copy)]
pub(super) struct Wanted<'a> {
    pub(super) session: &'a SessionInfo,
    /// How well a named agent suits it, which is rather started than less is taken.
    pub(super) at_least: Option<LaunchFit>,
}

impl Wanted<'_> {
    /// The latest of those that suit it best, if any does.
    pub(super) fn pick<'a, T>(
        self,
        agents: impl IntoIterator<Item = (T, &'a Agent)>,
    ) -> Option<(T, &'a Agent)> {
        let session = self.session;
        let rank = |agent: &Agent| {
            let is_same_agent = agent.name == session.agent;
            if agent.is_sole {
                return (is_same_agent || agent.name.is_none()).then_some(self.at_least);
            }
            let is_in_folder = session.is_in(Some(&agent.cwd));
            let fit = (session.launch).fit_running(&agent.launch, is_in_folder, is_same_agent);
            (fit.is_some() && fit >= self.at_least).then_some(fit)
        };
        let ranked = (agents.into_iter()).filter_map(|own| Some((rank(own.1)?, own)));
        ranked.max_by_key(|(rank, _)| *rank).map(|(_, own)| own)
    }

    pub(super) fn pick_from(self, agents: &[Agent]) -> Option<Agent> {
        let (_, agent) = self.pick(agents.iter().enumerate())?;
        Some(agent.clone())
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Held {
    pub(super) id: SessionId,
    /// An editor may use one launch for sessions in any folder.
    pub(super) agent: Option<Agent>,
}

pub(super) fn write_line(socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    send_all(socket, &line)
}

pub(super) fn read_line<T: DeserializeOwned>(input: &mut impl BufRead) -> io::Result<T> {
    let mut line = Vec::new();
    input.take(LONGEST_LINE).read_until(b'\n', &mut line)?;
    Ok(serde_json::from_slice(&line)?)
}
