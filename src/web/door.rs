//! A holder's side: the socket through which the gateway reaches its sessions.

use std::io::BufReader;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;

use super::admission::OneToken;
use super::folder::Folder;
use super::holdings::{Agent, DOOR_PREFIX, Held, Holdings, Knock, read_line, write_line};
use super::reports;
use super::tokens::Tokens;
use crate::error::Result;
use crate::jsonrpc::Lines;
use crate::random::random_hex;
use crate::session::{Feed, Loaded};
use crate::threads::{self, Latch, Quota};
use crate::transport::{Listener, Server, SocketReader, SocketSink, listen_unix_with, unix_peer};

/// How often it is looked whether a gateway wants a door.
pub(super) const LOOK_INTERVAL: Duration = Duration::from_secs(1);
const KNOCK_TIMEOUT: Duration = Duration::from_secs(5);

/// An agent that a device may start sessions with.
#[derive(Debug, Clone)]
pub struct Offer {
    /// The folder that it runs in.
    pub cwd: PathBuf,
    /// A server that has it.
    pub server: Server,
}

/// It has a socket only in a data directory where a door has been looked for, and until it is dropped.
#[derive(Debug)]
pub struct Door {
    closing: Arc<Latch>,
    thread: Option<JoinHandle<()>>,
}

struct Porter {
    tokens: Tokens,
    server: Server,
    offers: Box<dyn Fn() -> Vec<Offer> + Send + Sync>,
    visitors: Quota,
    /// For the first gateway, which would otherwise miss what happens before it finds the door.
    first_feed: Mutex<Option<Feed>>,
}

impl Door {
    /// `offers` gives the agents that are there at that moment, the latest last.
    pub fn open(
        dir: &Path,
        server: &Server,
        offers: impl Fn() -> Vec<Offer> + Send + Sync + 'static,
    ) -> Result<Self> {
        let (folder, closing) = (Folder::of(dir), Arc::<Latch>::default());
        let (doors, closed) = (folder.doors(), Arc::clone(&closing));
        let path = doors.join(format!("{DOOR_PREFIX}{}.sock", random_hex::<8>()?));
        let porter = Arc::new(Porter {
            tokens: Tokens(folder),
            server: server.clone(),
            offers: Box::new(offers),
            visitors: Quota::new("connections", server.host().limits().connections),
            first_feed: Mutex::new(Some(server.host().feed())),
        });
        let thread = threads::spawn("door", move || {
            let mut listener = None;
            while !closed.is_set() {
                if doors.exists() && !path.exists() {
                    let bound = Arc::clone(&porter).listen(&path);
                    listener = bound
                        .inspect_err(|error| tracing::debug!(%error, "no door"))
                        .ok();
                }
                closed.wait_for(LOOK_INTERVAL);
            }
            drop(listener);
        })?;
        Ok(Self {
            closing,
            thread: Some(thread),
        })
    }
}

impl Drop for Door {
    fn drop(&mut self) {
        self.closing.set();
        if let Some(thread) = self.thread.take() {
            threads::join(thread);
        }
    }
}

impl Porter {
    fn listen(self: Arc<Self>, path: &Path) -> Result<Listener> {
        listen_unix_with(path, move |socket| {
            let (porter, permit) = (Arc::clone(&self), self.visitors.take().ok()?);
            Some(Box::new(move || {
                if let Err(error) = porter.serve(socket) {
                    tracing::debug!(%error, "a connection from the gateway failed");
                }
                drop(permit);
            }))
        })
    }

    fn serve(&self, socket: Arc<UnixStream>) -> Result<()> {
        let mut input = BufReader::new(SocketReader(Arc::clone(&socket)));
        socket.set_read_timeout(Some(KNOCK_TIMEOUT))?;
        let (token, agent, forms, links) = match read_line(&mut input)? {
            Knock::Relay {
                token,
                agent,
                forms,
                links,
            } => (token, agent, forms, links),
            Knock::Holdings => return Ok(write_line(&socket, &self.holdings())?),
            Knock::Local if self.has_sole_agent() => {
                socket.set_read_timeout(None)?;
                let info = self.server.info(unix_peer(&socket));
                return (self.server).serve_as(info, Lines::new(input), &mut SocketSink(socket));
            }
            Knock::Local => return Ok(()),
            Knock::Feed => {
                let feed = self.first_feed.lock().take();
                let feed = feed.unwrap_or_else(|| self.server.host().feed());
                return reports::send(feed, &socket, || self.agents(&(self.offers)()));
            }
        };
        socket.set_read_timeout(None)?;
        let mut offers = (self.offers)().into_iter();
        let offer = offers.rfind(|offer| Some(self.agent_of(offer)) == agent);
        let server = offer.as_ref().map_or(&self.server, |offer| &offer.server);
        let policy = OneToken::new(self.tokens.clone(), Arc::default());
        policy.adopt(&token)?;
        if forms && policy.token().is_some() {
            server.expect_forms(links);
        }
        server.serve_as(policy.info(), Lines::new(input), &mut SocketSink(socket))
    }

    fn agent_of(&self, offer: &Offer) -> Agent {
        Agent {
            name: offer.server.agent_name().map(str::to_owned),
            cwd: offer.cwd.clone(),
            launch: offer.server.launch(),
            is_sole: self.has_sole_agent(),
            takes_images: offer.server.takes_images(),
        }
    }

    fn has_sole_agent(&self) -> bool {
        self.server.host().inner.env.source.factory.is_some()
    }

    fn agents(&self, offers: &[Offer]) -> Vec<Agent> {
        // JSON has no place for a path that is not UTF-8.
        let named = offers.iter().filter(|offer| offer.cwd.to_str().is_some());
        named.map(|offer| self.agent_of(offer)).collect()
    }

    fn holdings(&self) -> Holdings {
        let offers = (self.offers)();
        let agent_for = |session: &Loaded| {
            let agent = self.agent_of(offers.iter().find(|offer| offer.server.runs(session))?);
            agent.cwd.to_str().is_some().then_some(agent)
        };
        let held = |session: &Arc<Loaded>| Held {
            agent: agent_for(session),
            id: session.id().clone(),
        };
        let loaded = self.server.host().all_loaded();
        let own = loaded
            .iter()
            .filter(|session| !session.journal().is_following());
        Holdings {
            agents: self.agents(&offers),
            sessions: own.map(held).collect(),
            takes_local: self.has_sole_agent(),
        }
    }
}
