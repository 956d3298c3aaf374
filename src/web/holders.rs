//! The gateway's side of the doors: who holds what, and who can serve a session.

use std::fs;
use std::io::{self, BufReader, ErrorKind};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::door::LOOK_INTERVAL;
use super::folder::Folder;
use super::holdings::{Agent, DOOR_PREFIX, Holdings, Knock, Wanted, read_line, write_line};
use crate::client::Endpoint;
use crate::error::{Error, Result};
use crate::id::SessionId;
use crate::offers::Offers;
use crate::transport::connect_unix;

/// A holder that is paused must not stop the page for the others.
pub(super) const PATIENCE: Duration = Duration::from_secs(1);

/// What was behind each door that answered.
pub(super) struct Holders(Vec<(PathBuf, Holdings)>);

#[derive(Clone, PartialEq)]
pub(super) struct Route {
    pub(super) door: PathBuf,
    pub(super) agent: Option<Agent>,
}

impl Holders {
    pub(super) fn ask(folder: &Folder) -> Self {
        let answered =
            doors(folder).filter_map(|door| Some((door.clone(), holdings_at(&door).ok()?)));
        let mut all = Vec::from_iter(answered);
        all.sort_by(|one, other| one.0.cmp(&other.0));
        Self(all)
    }

    /// `None` if it is there, and does not answer in time.
    pub(super) fn ask_one(door: &Path) -> Option<Self> {
        match holdings_at(door) {
            Ok(holdings) => Some(Self(vec![(door.to_owned(), holdings)])),
            Err(error) if error.kind() == ErrorKind::WouldBlock => None,
            Err(_) => Some(Self(Vec::new())),
        }
    }

    /// To one that runs the agent of a session which nobody holds.
    pub(super) fn route_to_agent(&self, wanted: Wanted<'_>) -> Option<Route> {
        wanted.pick(self.agents()).map(Route::of)
    }

    pub(super) fn route_to_holder(&self, wanted: Wanted<'_>) -> Option<Route> {
        self.0.iter().find_map(|(door, holdings)| {
            let mut sessions = holdings.sessions.iter();
            let held = sessions.find(|held| held.id == wanted.session.id)?;
            let suited = || wanted.pick_from(&holdings.agents);
            Some(Route {
                door: door.clone(),
                agent: held.agent.clone().or_else(suited),
            })
        })
    }

    /// To the latest such agent. The folder must be spelled as the holder does.
    pub(super) fn route_in(&self, cwd: &Path, is_it: impl Fn(&Agent) -> bool) -> Option<Route> {
        self.route_to(|agent| agent.cwd == cwd && is_it(agent))
    }

    pub(super) fn route_to(&self, is_it: impl Fn(&Agent) -> bool) -> Option<Route> {
        let mut agents = self.agents().rev();
        agents.find(|(_, agent)| is_it(agent)).map(Route::of)
    }

    fn agents(&self) -> impl DoubleEndedIterator<Item = (&PathBuf, &Agent)> {
        let holders = self.0.iter().rev();
        holders.flat_map(|(door, own)| own.agents.iter().map(move |agent| (door, agent)))
    }
}

impl Route {
    fn of((door, agent): (&PathBuf, &Agent)) -> Self {
        Self {
            door: door.clone(),
            agent: Some(agent.clone()),
        }
    }

    pub(super) fn connect(self, token: &str, offers: &Offers) -> io::Result<UnixStream> {
        let (token, agent) = (token.to_owned(), self.agent);
        let (forms, links) = (offers.answers_forms(), offers.opens_links());
        knock(
            &self.door,
            &Knock::Relay {
                token,
                agent,
                forms,
                links,
            },
        )
    }
}

/// To the `rejoin serve` that has the session open, for a command of the same user. `None` if no
/// door leads to it. It waits a few seconds, since a holder opens its door only once one is wanted.
pub fn server_of(folder: &Folder, session: &SessionId) -> Result<Option<Endpoint>> {
    let failed = |error| Error::io(format!("create {}", folder.doors().display()), error);
    folder.create().map_err(failed)?;
    let deadline = Instant::now() + 3 * LOOK_INTERVAL;
    let has_it = |own: &Holdings| own.sessions.iter().any(|held| held.id == *session);
    loop {
        let Holders(holders) = Holders::ask(folder);
        if let Some((door, holdings)) = holders.into_iter().find(|(_, own)| has_it(own)) {
            let connect = move || {
                let socket = knock(&door, &Knock::Local)?;
                Ok((socket.try_clone()?, socket))
            };
            return Ok(holdings.takes_local.then(|| Endpoint::from_fn(connect)));
        }
        if Instant::now() >= deadline {
            return Ok(None);
        }
        std::thread::sleep(LOOK_INTERVAL / 20);
    }
}

pub(super) fn doors(folder: &Folder) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder.doors()).into_iter().flatten().flatten();
    let doors =
        entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(DOOR_PREFIX));
    doors.map(|entry| entry.path())
}

pub(super) fn knock(door: &Path, knock: &Knock) -> io::Result<UnixStream> {
    let socket = connect_unix(door).inspect_err(|error| {
        // Its process was killed. One that was only about to listen makes the socket again.
        if error.kind() == ErrorKind::ConnectionRefused {
            drop(fs::remove_file(door));
        }
    })?;
    write_line(&socket, knock).map(|()| socket)
}

fn holdings_at(door: &Path) -> io::Result<Holdings> {
    let socket = knock(door, &Knock::Holdings)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    read_line(&mut BufReader::new(&socket))
}
