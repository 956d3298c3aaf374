//! Starts named agents for the page.

use std::path::{Path, PathBuf};

use anyhow::Result;
use rejoin::crossbeam_channel::{Sender, bounded};
use rejoin::web::Starter;
use rejoin::{Error, LaunchTag, SessionId, SessionInfo};

use crate::args::Serve;
use crate::keeper::Guards;
use crate::{named, onward};

pub struct KeeperStarter {
    dir: PathBuf,
    /// To a thread of ours. A keeper that one of the library's started would inherit its blocked
    /// signals.
    orders: Sender<Order>,
}

struct Order {
    name: String,
    cwd: PathBuf,
    done: Sender<Result<()>>,
}

impl KeeperStarter {
    pub fn new(dir: &Path) -> Result<Self> {
        let ((orders, received), own) = (bounded(0), dir.to_owned());
        std::thread::Builder::new().spawn(move || {
            for Order { name, cwd, done } in received {
                let launch = |serve| onward::launch(&own, &serve, &cwd).map(drop);
                drop(done.send(named::resolve(&own, &Serve::named(name)).and_then(launch)));
            }
        })?;
        let dir = dir.to_owned();
        Ok(Self { dir, orders })
    }
}

impl Starter for KeeperStarter {
    fn agents(&self) -> Vec<LaunchTag> {
        let mut agents = named::usable(&self.dir, Path::new("/")).unwrap_or_default();
        agents.retain(|(serve, _)| !serve.access.require_token);
        agents.into_iter().map(|(_, tag)| tag).collect()
    }

    fn start(&self, name: &str, cwd: &Path) -> rejoin::Result<()> {
        let ((done, started), name, cwd) = (bounded(1), name.to_owned(), cwd.to_owned());
        drop(self.orders.send(Order { name, cwd, done }));
        let started = started.recv().map_err(|_| Error::Closed)?;
        started.map_err(|error| Error::AgentDown(crate::report::describe(&error)))
    }

    fn is_guarded(&self, session: &SessionId) -> bool {
        !Guards::of(&self.dir).admit(session, None)
    }

    fn remedy(&self, session: &SessionInfo) -> String {
        match self.is_guarded(&session.id) {
            true => "This session demands a token, so it can only be read here.".to_owned(),
            false => onward::remedy(session),
        }
    }
}
