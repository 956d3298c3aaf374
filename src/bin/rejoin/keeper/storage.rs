//! One of the keeper's hosts. Nearly always there is only one.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use parking_lot::Mutex;
use rejoin::web::{Door, Offer};
use rejoin::{Host, Limits, Replication, Server, SessionId};

use super::guards::Guards;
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
    packs: bool,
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
            packs: !flags.no_pack,
            store: access.replicating.to_args().collect(),
            prune: flags.prune.to_args().collect(),
        }
    }

    pub fn writes_a_bucket(&self) -> bool {
        !self.store.is_empty() && !self.is_read_only
    }

    /// False if the session needs a token that `host`, which has these settings, would not ask for.
    pub fn admit(&self, dir: &Path, host: &Host, session: &SessionId) -> bool {
        // One that it holds was checked as it was loaded, and a cancel must not wait for the disk.
        host.holds(session) || Guards::of(dir).admit(session, self.required_keyring.as_deref())
    }
}

/// It denies a guarded session also where no load would notice, as in a fork or a delete.
pub fn guarded(server: &Server, dir: &Path, settings: &Settings) -> Server {
    let (dir, settings, host) = (dir.to_owned(), settings.clone(), server.host().clone());
    (server.clone()).only_for(move |session| settings.admit(&dir, &host, session))
}

pub struct Storage {
    pub settings: Settings,
    /// It has no agent, and serves the page's sessions that have none.
    pub server: Server,
    door: Mutex<Option<Door>>,
    replication: Option<Replication>,
}

impl Storage {
    pub fn open(
        dir: &Path,
        flags: &Serve,
        launch: &Launch,
        offers: impl Fn() -> Vec<Offer> + Send + Sync + 'static,
    ) -> Result<Self> {
        let policy = hosting::policy(&flags.access)?;
        let mut replication = None;
        let bucket = |url: &str| {
            Replication::with_variables(url, |name| launch.bucket_variable(name))
                .inspect(|own| replication = Some(own.clone()))
        };
        let host =
            hosting::builder(flags, Limits::default(), policy.as_ref(), true, bucket)?.open(dir)?;
        let settings = Settings::of(flags);
        let server = guarded(&Server::new(host).merge_replay(true), dir, &settings);
        Ok(Self {
            settings,
            door: Mutex::new(hosting::door(dir, &server, &flags.access, offers)?),
            server,
            replication,
        })
    }

    pub fn take_credentials_of(&self, launch: &Launch) {
        (self.replication.iter())
            .for_each(|own| own.renew_variables(|name| launch.bucket_variable(name)));
    }

    pub fn host(&self) -> &Host {
        self.server.host()
    }

    /// Whether it has the session open, or remembers an agent for it.
    pub fn has(&self, session: &SessionId) -> bool {
        !self.settings.is_read_only
            && (self.host().holds(session) || self.host().agent_of(session).is_some())
    }

    pub fn close(&self, signal: Option<i32>) -> rejoin::Result<()> {
        let closed = hosting::close(self.host(), signal);
        drop(self.door.lock().take());
        closed
    }
}
