//! One of the keeper's hosts. Nearly always there is only one.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use parking_lot::Mutex;
use rejoin::web::{Door, Offer};
use rejoin::{Host, Limits, Replication, Server, SessionId};

use super::launch::Launch;
use crate::args::Serve;
use crate::hosting;

/// The flags that a `Host` is built with.
#[derive(Clone, PartialEq)]
pub struct Settings {
    /// The keyring, if it is the only way in.
    pub required_keyring: Option<PathBuf>,
    pub is_read_only: bool,
    is_strict: bool,
    resumes_turns: bool,
    store: Vec<OsString>,
    prune: Vec<String>,
}

impl Settings {
    pub fn of(flags: &Serve) -> Self {
        let access = &flags.access;
        Self {
            required_keyring: access.keyring.clone().filter(|_| access.require_token),
            is_read_only: access.read_only,
            is_strict: flags.strict,
            resumes_turns: flags.resume_turns,
            store: access.replicating.to_args().collect(),
            prune: flags.prune.to_args().collect(),
        }
    }
}

pub struct Storage {
    pub settings: Settings,
    /// It has no agent, and serves the page's sessions that have none.
    pub server: Server,
    door: Mutex<Option<Door>>,
}

impl Storage {
    pub fn open(
        dir: &Path,
        flags: &Serve,
        launch: &Launch,
        offers: impl Fn() -> Vec<Offer> + Send + Sync + 'static,
    ) -> Result<Self> {
        let policy = hosting::policy(&flags.access)?;
        let bucket =
            |url: &str| Replication::with_variables(url, |name| launch.bucket_variable(name));
        let host =
            hosting::builder(flags, Limits::default(), policy.as_ref(), true, bucket)?.open(dir)?;
        let server = Server::new(host).merge_replay(true);
        Ok(Self {
            settings: Settings::of(flags),
            door: Mutex::new(hosting::door(dir, &server, &flags.access, offers)?),
            server,
        })
    }

    pub fn host(&self) -> &Host {
        self.server.host()
    }

    /// Whether it has the session open, or remembers an agent for it.
    pub fn has(&self, session: &SessionId) -> bool {
        !self.settings.is_read_only
            && (self.host().holds(session) || self.host().agent_of(session).is_some())
    }

    /// Whether the session needs a token here that a host with those settings would not ask for.
    pub fn guards(&self, session: &SessionId, from: &Settings) -> bool {
        let required = &self.settings.required_keyring;
        required.is_some() && *required != from.required_keyring && self.has(session)
    }

    pub fn close(&self, signal: Option<i32>) -> rejoin::Result<()> {
        let closed = hosting::close(self.host(), signal);
        drop(self.door.lock().take());
        closed
    }
}
