//! A new session with the history of another.

use std::path::PathBuf;

use super::sessions::Host;
use crate::error::{Error, Result};
use crate::id::{Owner, SessionId};
use crate::journal::{Draft, Entry};
use crate::random::new_session_id;
use crate::session::copy::{self, ForkPoint};
use crate::session::{ChangeKind, Created, Reservation, agent_cursor, digest, kind};

/// How many records are copied between two reports of progress.
pub(super) const PROGRESS_STEP: u64 = 1 << 12;

/// A fork or an import that is being drafted.
pub(super) struct Arrival {
    owner: Option<Owner>,
    reservation: Option<Reservation>,
    /// The directory's time before the draft's folder was added.
    modified_before: Option<u64>,
}

impl Arrival {
    /// Fails once the draft is more than its owner has room for.
    pub(super) fn check_size(&self, draft: &Draft) -> Result<()> {
        (self.reservation.iter()).try_for_each(|own| own.grow_to(draft.journal().summary().bytes))
    }
}

/// How a fork is to differ from its original, for [`Host::fork_with`].
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Fork {
    pub(crate) turn: Option<u64>,
    /// One of the agent's, in place of a turn.
    pub(crate) cursor: Option<String>,
    pub(crate) cwd: Option<PathBuf>,
    pub(crate) agent: Option<String>,
    /// The digest of a retry key and its actor.
    pub(crate) key: Option<String>,
}

impl Fork {
    /// All turns, in the same folder and for the same agent.
    pub fn new() -> Self {
        Self::default()
    }

    /// The last turn to keep, counted from 1.
    pub fn turn(mut self, turn: u64) -> Self {
        self.turn = Some(turn);
        self
    }

    /// The fork goes on in this absolute directory.
    pub fn cwd(mut self, cwd: impl Into<PathBuf>) -> Self {
        self.cwd = Some(cwd.into());
        self
    }

    /// The fork belongs to the agent whose [`Description`](crate::Description) has this name. If
    /// that is another than the original's, it starts with its own mode and model.
    pub fn agent(mut self, name: impl Into<String>) -> Self {
        self.agent = Some(name.into());
        self
    }

    /// With a key it is a digest of all that was asked for, so nothing else has to remember the key.
    fn id_for(&self, original: &SessionId) -> Result<SessionId> {
        let Some(key) = &self.key else {
            return new_session_id();
        };
        let asked = serde_json::json!([key, original, self.turn, self.cursor, self.agent]);
        let cwd = self
            .cwd
            .as_deref()
            .map(|cwd| cwd.as_os_str().as_encoded_bytes());
        digest([
            b"fork".as_slice(),
            asked.to_string().as_bytes(),
            cwd.unwrap_or_default(),
        ])
        .parse()
    }
}

impl Host {
    /// Makes a new session that holds this one's history through `turn`, or all of it, and returns
    /// its id. Turns count from 1. `progress` is given the records done and their total.
    ///
    /// The fork has the original's [owner](crate::Owner), and counts against that one's limits.
    ///
    /// The original may be running, in any process, and is not changed. In the fork, turns that
    /// were open are closed and waiting prompts dropped. An agent finds its records as of that
    /// turn, and a [wrapped](crate::agents::ChildAgent) one gets a session of its own.
    ///
    /// ```
    /// use rejoin::{Approver, Deadline, Host, Session, agents::Counter};
    ///
    /// let host = Host::builder().agent("counter", Counter::start).in_memory()?;
    /// let ask = |session: &Session, text: &str| {
    ///     session.prompt(text, Approver::allow_all(), Deadline::Never)?.wait()
    /// };
    /// let session = host.create("/")?;
    /// ask(&session, "increment")?;
    /// ask(&session, "increment")?;
    /// let fork = host.fork(session.id(), Some(1), |_, _| {})?;
    /// assert_eq!(ask(&host.open(&fork)?, "get")?.text(), "count: 1");
    /// # Ok::<(), rejoin::Error>(())
    /// ```
    pub fn fork(
        &self,
        id: &SessionId,
        turn: Option<u64>,
        progress: impl FnMut(u64, u64),
    ) -> Result<SessionId> {
        self.fork_with(
            id,
            &Fork {
                turn,
                ..Fork::new()
            },
            progress,
        )
    }

    /// Like [`fork`](Self::fork), but the fork may go to another folder or another agent.
    pub fn fork_with(
        &self,
        id: &SessionId,
        changes: &Fork,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<SessionId> {
        let (turn, cwd) = (changes.turn, changes.cwd.as_deref());
        let at = changes.cursor.as_deref();
        let inner = self.writable()?;
        if cwd.is_some_and(|cwd| !cwd.is_absolute()) {
            return Err(Error::invalid("`cwd` must be an absolute path"));
        }
        let fork = changes.id_for(id)?;
        let _alone = inner.creating.enter(&fork);
        if changes.key.is_some() && self.journal(&fork).is_ok() {
            return Ok(fork.clone());
        }
        let original = self.journal(id)?;
        let place = at.map(|at| agent_cursor::find(&original, at)).transpose()?;
        let last = match (turn, &place) {
            (Some(_), Some(_)) => return Err(Error::invalid("give a `turn` or a `cursorId`")),
            (Some(turn), None) => copy::end_of_turn(&original, turn)?,
            (None, Some(place)) => place.last,
            (None, None) => original.high(),
        };
        let is_foreign = original.latest(kind::SESSION_IMPORTED) > Some(last);
        // It ends before the record that overrode the file's folder.
        let settled = (is_foreign && cwd.is_none()).then(|| copy::settled_folder(&original));
        let settled = settled.transpose()?.flatten();
        let cwd = cwd.or(settled.as_deref());
        let mut created = Created::read(&original)?;
        let is_handed_over = changes.agent.is_some() && changes.agent != created.agent;
        created.cwd = cwd.map_or(created.cwd, PathBuf::from);
        created.agent = changes.agent.clone().or(created.agent);
        let moved = (cwd.is_some() || is_handed_over).then(|| serde_json::to_string(&created));
        let moved = moved.transpose().map_err(Error::invalid)?;
        let arrival = self.expect(&fork, created.owner)?;
        let mut draft = Draft::new(inner.store(), &fork, &inner.local.options)?;
        let mut cursor = original.cursor(1)?;
        while cursor.offset() <= last && cursor.has_next() {
            let record = cursor.read()?;
            let entry = match &moved {
                Some(payload) if record.kind() == kind::SESSION_CREATED => Entry {
                    payload,
                    ..record.entry
                },
                _ => record.entry,
            };
            draft.append(&entry, record.ts)?;
            if record.offset.0.is_multiple_of(PROGRESS_STEP) {
                progress(record.offset.0, last);
            }
        }
        let point = match place {
            Some(place) => ForkPoint::at(id, draft.journal(), at)
                .filter(|point| place.agent_session.as_ref() == Some(&point.agent_session)),
            None => ForkPoint::of(id, draft.journal()),
        };
        let point = point.filter(|_| !is_handed_over);
        copy::finish_fork(&draft, id, point, is_foreign)?;
        if is_handed_over {
            copy::forget_agent(draft.journal())?;
        }
        cwd.map_or(Ok(()), |cwd| copy::move_copy(&draft, cwd))?;
        self.publish(&fork, draft, arrival)?;
        progress(last, last);
        Ok(fork.clone())
    }

    /// For before a copy is drafted. It fails if the owner has no room for another session.
    pub(super) fn expect(&self, id: &SessionId, owner: Option<Owner>) -> Result<Arrival> {
        Ok(Arrival {
            reservation: self.inner.reserve(id, owner.as_ref())?,
            owner,
            modified_before: self.inner.local.modified(),
        })
    }

    pub(super) fn publish(&self, id: &SessionId, draft: Draft, arrival: Arrival) -> Result<()> {
        let (inner, bytes) = (&*self.inner, draft.journal().summary().bytes);
        arrival.check_size(&draft)?;
        let _claim = inner.registry.claim_if_idle(id)?;
        inner.catalog.publish(id, draft)?;
        let owner = arrival.owner.as_ref();
        (inner.local).note_published(id, owner, arrival.modified_before);
        if let Some(reservation) = arrival.reservation {
            reservation.keep(bytes);
        }
        inner.env.feed.publish(id, owner, ChangeKind::Created);
        inner.backlog.iter().for_each(|own| own.note(id));
        Ok(())
    }
}
