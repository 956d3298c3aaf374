//! What can be told of a session without loading it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::Serialize;

use super::Host;
use crate::error::{Error, Result};
use crate::id::{Offset, SessionId};
use crate::journal::Journal;
use crate::session::{Created, title};

/// One line of [`Host::list`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct SessionInfo {
    /// The session's id.
    pub id: SessionId,
    /// What it is doing.
    pub state: SessionState,
    /// Whether some host has it open for writing.
    pub is_open: bool,
    /// The agent's latest title, else the start of the first prompt.
    pub title: Option<String>,
    /// The name of the agent that created it.
    pub agent: Option<String>,
    /// The working directory that it was created with.
    pub cwd: Option<PathBuf>,
    /// The time of its last record.
    pub updated: Option<SystemTime>,
    /// Its last offset.
    pub high_watermark: Option<Offset>,
    /// The size of its files.
    pub bytes: u64,
    /// Why it cannot be read, if it is damaged.
    pub error: Option<Error>,
}

/// What a session is doing, in this process or another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SessionState {
    /// No turn is running.
    Idle,
    /// A turn is running.
    Running,
    /// A turn waits for an answer to a permission request.
    WaitingForApproval,
    /// It cannot be opened. Damage deeper in a session is found only by reading it or by
    /// [`Host::verify`].
    Damaged,
}

impl Host {
    /// The ids of the stored sessions, in no order. Unlike `list`, it does not look into them, so a
    /// folder that is no session may be among them.
    pub fn ids(&self) -> Result<Vec<SessionId>> {
        self.inner
            .store
            .ids()
            .map_err(|error| Error::io("list the sessions", error))
    }

    /// Every stored session, the most recently updated first. It loads none of them and writes
    /// nothing.
    pub fn list(&self) -> Result<Vec<SessionInfo>> {
        let mut sessions: Vec<SessionInfo> = self
            .ids()?
            .iter()
            .filter_map(|id| self.info(id).ok())
            .collect();
        sessions.sort_unstable_by(|a, b| (b.updated, &b.id).cmp(&(a.updated, &a.id)));
        Ok(sessions)
    }

    /// What `list` says of one session.
    pub fn info(&self, id: &SessionId) -> Result<SessionInfo> {
        let store = &*self.inner.store;
        let blank = SessionInfo {
            id: id.clone(),
            state: SessionState::Damaged,
            is_open: false,
            title: None,
            agent: None,
            cwd: None,
            updated: None,
            high_watermark: None,
            bytes: Journal::size(store, id).unwrap_or(0),
            error: None,
        };
        let journal = match self
            .inner
            .registry
            .get(id)
            .filter(|core| core.journal().is_writable())
        {
            Some(core) => Ok(Arc::clone(core.journal())),
            None => Journal::open_read_only(store, id),
        };
        match journal.and_then(|journal| describe(&journal, blank.clone())) {
            Err(Error::UnknownSession) => Err(Error::UnknownSession),
            Err(error) => Ok(SessionInfo {
                error: Some(error),
                ..blank
            }),
            info => info,
        }
    }
}

fn describe(journal: &Arc<Journal>, blank: SessionInfo) -> Result<SessionInfo> {
    let Created { cwd, agent } = Created::read(journal)?;
    let (ts, depth) =
        journal.with_state(|state| (state.ts, state.open_turns.values().max().copied()));
    let is_open = journal.has_writer()?;
    let state = match depth {
        // Turns that a dead process left open are not running.
        Some(depth) if is_open => {
            [SessionState::Running, SessionState::WaitingForApproval][usize::from(depth > 1)]
        }
        _ => SessionState::Idle,
    };
    let updated = UNIX_EPOCH.checked_add(Duration::from_millis(ts));
    Ok(SessionInfo {
        state,
        is_open,
        title: title(journal)?,
        agent,
        cwd: Some(cwd),
        updated,
        high_watermark: Some(Offset(journal.high())),
        ..blank
    })
}
