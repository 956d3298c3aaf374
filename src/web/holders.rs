//! The gateway's side of the doors: who holds what, and who can serve a session.

use std::fs;
use std::io::{self, BufReader, ErrorKind};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::folder::Folder;
use super::holdings::{Agent, DOOR_PREFIX, Held, Holdings, Knock, read_line, write_line};
use crate::host::SessionInfo;
use crate::id::SessionId;
use crate::transport::connect_unix;

/// A holder that is paused must not stop the page for the others.
const PATIENCE: Duration = Duration::from_secs(1);

/// What was behind each door that answered.
#[derive(Default)]
pub(super) struct Holders(Vec<(PathBuf, Holdings)>);

pub(super) struct Route {
    door: PathBuf,
    agent: Option<Agent>,
}

impl Holders {
    pub(super) fn ask(folder: &Folder) -> Self {
        let entries = fs::read_dir(folder.doors()).into_iter().flatten().flatten();
        let doors =
            entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(DOOR_PREFIX));
        let answered =
            doors
                .map(|entry| entry.path())
                .filter_map(|door| match holdings_at(&door) {
                    Ok(holdings) => Some((door, holdings)),
                    Err(error) => {
                        // Its process was killed. One that was only about to listen makes the socket again.
                        if error.kind() == ErrorKind::ConnectionRefused {
                            drop(fs::remove_file(&door));
                        }
                        None
                    }
                });
        let mut all = Vec::from_iter(answered);
        all.sort_by(|one, other| one.0.cmp(&other.0));
        Self(all)
    }

    pub(super) fn sessions(&self) -> impl Iterator<Item = &Held> {
        self.0.iter().flat_map(|(_, holdings)| &holdings.sessions)
    }

    pub(super) fn agents(&self) -> impl Iterator<Item = &Agent> {
        let all = self.0.iter().flat_map(|(_, holdings)| &holdings.agents);
        all.filter(|agent| agent.is_sole || agent.name.is_some())
    }

    pub(super) fn is_asking(&self, id: &SessionId) -> bool {
        self.sessions()
            .any(|held| held.id == *id && held.question.is_some())
    }

    /// To its holder. If it has none, to one that runs its agent for its folder.
    pub(super) fn route_to(&self, session: &SessionInfo) -> Option<Route> {
        let suits = |agent: &Agent| {
            let is_named = agent.name == session.agent || (agent.is_sole && agent.name.is_none());
            is_named && (agent.is_sole || session.is_in(Some(&agent.cwd)))
        };
        let holder = self.0.iter().find_map(|(door, holdings)| {
            let held = holdings
                .sessions
                .iter()
                .find(|held| held.id == session.id)?;
            let suited = || holdings.agents.iter().rfind(|agent| suits(agent)).cloned();
            Some(Route {
                door: door.clone(),
                agent: held.agent.clone().or_else(suited),
            })
        });
        match holder {
            Some(route) => Some(route),
            None if session.is_open => None,
            None => self.route_by(suits),
        }
    }

    /// The folder must be spelled as the holder does.
    pub(super) fn route_for_new(&self, cwd: &Path, name: Option<&str>) -> Option<Route> {
        self.route_by(|agent| {
            agent.cwd == cwd
                && self.agents().any(|offered| offered == agent)
                && name.is_none_or(|name| agent.name.as_deref() == Some(name))
        })
    }

    fn route_by(&self, suits: impl Fn(&Agent) -> bool) -> Option<Route> {
        self.0.iter().find_map(|(door, holdings)| {
            let agent = holdings.agents.iter().rfind(|agent| suits(agent))?;
            Some(Route {
                door: door.clone(),
                agent: Some(agent.clone()),
            })
        })
    }
}

impl Route {
    pub(super) fn connect(self, token: &str) -> io::Result<UnixStream> {
        let (socket, token) = (connect_unix(self.door)?, token.to_owned());
        write_line(
            &socket,
            &Knock::Relay {
                token,
                agent: self.agent,
            },
        )?;
        Ok(socket)
    }
}

fn holdings_at(door: &Path) -> io::Result<Holdings> {
    let socket = connect_unix(door)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    write_line(&socket, &Knock::Holdings)?;
    read_line(&mut BufReader::new(&socket))
}
