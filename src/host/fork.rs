//! A new session with the history of another.

use std::path::Path;

use super::sessions::Host;
use crate::error::{Error, Result};
use crate::id::{Owner, SessionId};
use crate::journal::{Draft, Entry};
use crate::random::new_session_id;
use crate::session::copy::{self, ForkPoint};
use crate::session::{ChangeKind, Created, Reservation, kind};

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
        mut progress: impl FnMut(u64, u64),
    ) -> Result<SessionId> {
        self.fork_into(id, turn, None, &mut progress)
    }

    /// `cwd` takes the place of the original's folder.
    pub(crate) fn fork_into(
        &self,
        id: &SessionId,
        turn: Option<u64>,
        cwd: Option<&Path>,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<SessionId> {
        let inner = self.writable()?;
        if cwd.is_some_and(|cwd| !cwd.is_absolute()) {
            return Err(Error::invalid("`cwd` must be an absolute path"));
        }
        let original = self.journal(id)?;
        let last = match turn {
            Some(turn) => copy::end_of_turn(&original, turn)?,
            None => original.high(),
        };
        let created = Created::read(&original)?;
        let moved = cwd.map(|cwd| {
            let created = Created {
                cwd: cwd.to_owned(),
                ..created.clone()
            };
            serde_json::to_string(&created).map_err(Error::invalid)
        });
        let moved = moved.transpose()?;
        let fork = new_session_id()?;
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
        let is_foreign = original.latest(kind::SESSION_IMPORTED) > Some(last);
        copy::finish_fork(&draft, id, ForkPoint::of(id, draft.journal()), is_foreign)?;
        cwd.map_or(Ok(()), |cwd| copy::move_fork(&draft, cwd))?;
        self.publish(&fork, draft, arrival)?;
        progress(last, last);
        Ok(fork)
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
        Ok(())
    }
}
