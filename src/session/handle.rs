//! A handle to a loaded session.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::agent::call::Call;
use super::agent::thread::{Mail, Waiting};
use super::environment::Environment;
use super::event_loop::Command;
use super::loaded::{Loaded, Notices};
use super::subscribe::attach::Attach;
use super::subscribe::subscription::{Registration, Subscription};
use super::turn::state::TurnState;
use super::usage::Lease;
use crate::access::Grant;
use crate::error::{Error, Result};
use crate::id::{Epoch, Offset, Owner, SessionId};
use crate::journal::{Durability, Journal, RecordBuf};
use crate::json;

/// When a turn is cancelled for taking too long. There is no default: one would kill long prompts
/// unasked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Deadline {
    /// It may take as long as it likes.
    Never,
    /// This long after it was asked for, waiting included.
    After(Duration),
    /// At this instant.
    At(Instant),
}

/// An open session. It stays loaded while a handle, a turn or a subscriber exists.
///
/// It does not keep its [`Host`](crate::Host) alive. Once that is dropped or shut down, changes
/// fail with [`Error::Closed`].
///
/// ```
/// let host = rejoin::Host::builder().in_memory()?;
/// let session = host.create("/")?;
/// let offset = session.append("bookmark", r#"{"line":12}"#)?;
/// session.sync()?;
/// assert_eq!(session.latest("bookmark")?.map(|record| record.as_record().offset()), Some(offset));
/// # Ok::<(), rejoin::Error>(())
/// ```
#[derive(Clone)]
pub struct Session {
    pub(crate) loaded: Arc<Loaded>,
    pub(super) lease: Lease,
}

impl Session {
    /// Closes the turns that a dead process left open. The journal is closed on failure.
    pub(crate) fn load(
        id: &SessionId,
        journal: Arc<Journal>,
        env: &Arc<Environment>,
        notices: Notices,
    ) -> Result<Self> {
        let (loaded, lease) = Loaded::load(id, journal, env, notices)?;
        Ok(Self { loaded, lease })
    }

    /// `None` if the session is on its way out.
    pub(crate) fn new(loaded: &Arc<Loaded>) -> Option<Self> {
        if loaded.journal().poison().is_some() {
            return None;
        }
        Some(Self {
            lease: loaded.usage.lease()?,
            loaded: Arc::clone(loaded),
        })
    }

    /// The session's id.
    pub fn id(&self) -> &SessionId {
        self.loaded.id()
    }

    /// The working directory that it was created with.
    pub fn cwd(&self) -> &Path {
        &self.loaded.created().cwd
    }

    /// The tenant whose session it is.
    pub fn owner(&self) -> Option<&Owner> {
        self.loaded.created().owner.as_ref()
    }

    /// The last offset that readers can see.
    pub fn high_watermark(&self) -> Offset {
        // If that fails, nothing more can be seen.
        drop(self.loaded.refresh());
        Offset(self.loaded.journal().high())
    }

    /// The present epoch.
    pub fn epoch(&self) -> Epoch {
        self.loaded.journal().epoch()
    }

    pub(super) fn take_place(&self, bytes: usize) -> Result<Waiting> {
        (self.loaded.parts.account.iter()).try_for_each(|account| account.check_bytes())?;
        let [count, size] = &self.loaded.waiting;
        Ok([count.take()?, size.take_many(bytes)?])
    }

    /// Appends a record of your own kind, whose payload is JSON text. With strict durability it
    /// waits for the sync.
    ///
    /// A kind is 1 to 64 ASCII letters, digits and characters of `_-./:`. Those that start with
    /// `session_`, `turn_`, `permission_` or `record_` are reserved. A session has at most 256
    /// kinds, those of the library included, so put ids in the payload.
    #[inline]
    pub fn append(&self, kind: &str, payload: &str) -> Result<Offset> {
        let loaded = &*self.loaded;
        let waits = loaded.env.durability == Durability::Strict;
        if loaded.usage.has_fast_path() {
            return loaded.parts.log.custom(None, kind, payload, waits);
        }
        self.append_after_checks(kind, payload, waits)
    }

    #[cold]
    fn append_after_checks(&self, kind: &str, payload: &str, waits: bool) -> Result<Offset> {
        self.loaded.check_writable()?;
        TurnState::unless_abandoned(|| self.loaded.parts.log.custom(None, kind, payload, waits))
    }

    /// Like [`append`](Self::append) for each payload, but faster, and no other record comes between
    /// them. They get one time, and wake readers once. Returns the last one's offset, or the high
    /// watermark if there is none.
    ///
    /// After a payload is refused or the disk is full, none of them is stored. A crash may keep
    /// only the first few. Together they may take 1 GiB.
    pub fn append_batch(&self, kind: &str, payloads: &[impl AsRef<str>]) -> Result<Offset> {
        let (loaded, payloads) = (&*self.loaded, &mut payloads.iter().map(AsRef::as_ref));
        let last = if loaded.usage.has_fast_path() {
            loaded.parts.log.custom_batch(kind, payloads)?
        } else {
            loaded.check_writable()?;
            TurnState::unless_abandoned(|| loaded.parts.log.custom_batch(kind, payloads))?
        };
        if loaded.env.durability == Durability::Strict {
            self.sync()?;
        }
        Ok(last)
    }

    /// Waits until everything appended so far is on disk. Concurrent callers share one sync.
    pub fn sync(&self) -> Result<()> {
        self.loaded.journal().sync()
    }

    /// The latest record of a kind, found without a scan.
    pub fn latest(&self, kind: &str) -> Result<Option<RecordBuf>> {
        self.loaded.refresh()?;
        self.loaded.parts.log.latest(kind)
    }

    /// Hands a call to the agent, which is started if need be.
    pub(crate) fn call(&self, call: Call) {
        match self
            .loaded
            .check_writable()
            .and_then(|()| self.take_place(json::size(call.params())))
        {
            Ok(waiting) => {
                let lease = self.lease.clone();
                self.loaded.commands.send(Command::Mail(Mail::Call {
                    call,
                    waiting,
                    lease,
                }));
            }
            Err(error) => call.settle(Err(error)),
        }
    }

    /// Starts the agent and waits until it is up.
    pub(crate) fn start_agent(&self) -> Result<()> {
        let (started, outcome) = crossbeam_channel::bounded(1);
        self.loaded
            .commands
            .send(Command::Mail(Mail::Started(started)));
        crossbeam_channel::select_biased! {
            recv(outcome) -> outcome => outcome.unwrap_or(Err(Error::Closed)),
            recv(self.loaded.unloaded.channel()) -> _ => Err(Error::Closed),
        }
    }

    /// The attach algorithm after admission: register first, and only then read the watermark.
    pub(crate) fn subscribe(&self, grant: Grant, attach: &Attach) -> Result<Subscription> {
        (self.loaded.journal()).overtake(attach.epoch.as_ref(), attach.from.0 - 1)?;
        let registration = self.register(grant, attach)?;
        self.loaded.refresh()?;
        registration.start(attach)
    }

    pub(super) fn register(&self, grant: Grant, attach: &Attach) -> Result<Registration> {
        let Loaded {
            parts,
            commands,
            recorder,
            ..
        } = &*self.loaded;
        let can_expire = grant.expiry().is_some();
        let registration =
            Registration::new(&parts.subscribers, self.lease.clone(), grant, attach)?;
        if can_expire {
            commands.wake();
        }
        if parts.log.journal.is_following() {
            recorder.wake();
        }
        Ok(registration)
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Session").field(self.id()).finish()
    }
}
