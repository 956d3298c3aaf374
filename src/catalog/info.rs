//! What can be told of a session without loading it.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::Serialize;

use super::index::entry::{Entry, Hashes, State};
use crate::error::{Error, Result};
use crate::id::{Offset, Owner, SessionId};
use crate::journal::Journal;
use crate::session::{Created, LaunchTag, Outcome, OwnSession, is_archived, outlook, title};
use crate::threads::unix_millis;

/// A record that is younger may be on its way to a backup.
const UPLOAD_TIME: Duration = Duration::from_secs(5);

/// One line of [`Host::list`](crate::Host::list).
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct SessionInfo {
    /// The session's id.
    pub id: SessionId,
    /// The id of its latest turn, or 0 if it has none or is listed from a bucket.
    #[cfg_attr(not(feature = "web"), expect(dead_code))]
    pub(crate) last_turn: u32,
    /// What it is doing.
    pub state: SessionState,
    /// Whether some host has it open for writing.
    pub is_open: bool,
    /// Whether a client has archived it, which hides it from `session/list`.
    pub is_archived: bool,
    /// The title that a client gave, else the agent's latest, else the start of the first prompt.
    /// It is one line of at most 256 characters.
    pub title: Option<String>,
    /// The name of the agent that created it.
    pub agent: Option<String>,
    /// The tenant whose session it is.
    pub owner: Option<Owner>,
    /// Its working directory: the one that an editor last moved it to, else the first.
    pub cwd: Option<PathBuf>,
    /// The time of its last record.
    pub updated: Option<SystemTime>,
    /// Its last offset.
    pub high_watermark: Option<Offset>,
    /// The size of its files.
    pub bytes: u64,
    /// Why it cannot be read, if it is damaged.
    pub error: Option<Error>,
    /// How far its backup has got, if a host with a backup has had this directory.
    pub backup: Option<BackupInfo>,
    /// Whether it has had a turn.
    pub was_prompted: bool,
    /// How its last turn to end did so.
    pub outcome: Option<Outcome>,
    /// How many prompts wait for their turn.
    pub queued: usize,
    /// The session that it was forked from, which may be gone.
    pub parent: Option<SessionId>,
    /// How its latest agent was started, if its server [said](crate::Server::launched_as). A shared
    /// bucket's list leaves it empty.
    pub launch: LaunchTag,
    /// What counts against its owner's limit, however the session is stored.
    pub(crate) record_bytes: u64,
}

/// What a directory knows of one session's backup in a bucket.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct BackupInfo {
    /// The bucket's URL.
    pub store: String,
    /// The last offset that the bucket is known to have, or 0.
    pub high_watermark: Offset,
    /// Why the bucket lacks records. `None` if it has them all, or the last few seconds' are on
    /// their way.
    pub behind_because: Option<String>,
}

impl BackupInfo {
    fn read(journal: &Journal, is_open: bool) -> Option<Self> {
        let note = journal.backup_note()?;
        let age = Duration::from_millis(unix_millis().saturating_sub(journal.summary().ts));
        let is_overdue = !is_open || age > UPLOAD_TIME;
        let untried = || is_overdue.then(|| "no host has uploaded its latest records".to_owned());
        Some(Self {
            store: note.store,
            high_watermark: Offset(note.high),
            behind_because: (note.failure.or_else(untried)).filter(|_| note.high < journal.high()),
        })
    }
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
    /// A turn waits for an answer to a permission request or a form.
    WaitingForApproval,
    /// It cannot be opened. Damage deeper in a session is found only by reading it or by
    /// [`Host::verify`](crate::Host::verify).
    Damaged,
}

impl SessionInfo {
    pub(crate) fn read(id: &SessionId, journal: &Journal, bytes: u64) -> Result<Self> {
        let Created { cwd, agent, owner } = Created::as_moved(journal)?;
        let is_open = journal.has_writer()?;
        let open_turns = journal.open_turns();
        // Turns that a dead process left open are not running.
        let state = if !is_open || open_turns.is_empty() {
            SessionState::Idle
        } else if open_turns.iter().any(|(_, has_question)| *has_question) {
            SessionState::WaitingForApproval
        } else {
            SessionState::Running
        };
        Ok(Self {
            id: id.clone(),
            last_turn: journal.summary().last_turn,
            state,
            is_open,
            is_archived: is_archived(journal)?,
            title: title(journal)?,
            agent,
            owner,
            record_bytes: journal.summary().bytes,
            cwd: Some(cwd),
            updated: UNIX_EPOCH.checked_add(Duration::from_millis(journal.summary().ts)),
            high_watermark: Some(Offset(journal.high())),
            bytes,
            error: None,
            backup: BackupInfo::read(journal, is_open),
            was_prompted: journal.summary().last_turn > 0,
            outcome: outlook::last_outcome(journal, is_open),
            queued: outlook::queued(journal, is_open),
            parent: outlook::parent(journal),
            launch: LaunchTag::read(journal).unwrap_or_default(),
        })
    }

    pub(crate) fn damaged(id: &SessionId, error: Error, bytes: u64) -> Self {
        Self {
            id: id.clone(),
            last_turn: 0,
            state: SessionState::Damaged,
            is_open: false,
            is_archived: false,
            title: None,
            agent: None,
            owner: None,
            record_bytes: 0,
            cwd: None,
            updated: None,
            high_watermark: None,
            bytes,
            error: Some(error),
            backup: None,
            was_prompted: false,
            outcome: None,
            queued: 0,
            parent: None,
            launch: LaunchTag::default(),
        }
    }

    pub(crate) fn unadopted(id: SessionId, agent: &str, own: OwnSession) -> Self {
        Self {
            state: SessionState::Idle,
            title: own.title,
            agent: Some(agent.to_owned()),
            cwd: Some(own.cwd),
            updated: own.updated,
            error: None,
            was_prompted: true,
            ..Self::damaged(&id, Error::UnknownSession, 0)
        }
    }

    /// `updated` in Unix milliseconds.
    pub(crate) fn ts(&self) -> u64 {
        let elapsed = self
            .updated
            .and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        elapsed.unwrap_or_default().as_millis() as u64
    }

    /// Whether this is its folder, under whatever name.
    pub fn is_in_folder(&self, folder: impl AsRef<Path>) -> bool {
        self.is_in(Some(folder.as_ref()))
    }

    /// `None` stands for any.
    pub(crate) fn is_in(&self, folder: Option<&Path>) -> bool {
        let Some((own, folder)) = self.cwd.as_deref().zip(folder) else {
            return folder.is_none();
        };
        own == folder
            || own
                .canonicalize()
                .is_ok_and(|own| folder.canonicalize().is_ok_and(|other| own == other))
    }

    pub(super) fn index_entry(&self) -> Entry {
        Entry {
            id: self.id.clone(),
            ts: self.ts(),
            state: if self.is_open {
                State::Unsettled
            } else {
                State::Closed
            },
            hashes: Hashes::of(
                self.cwd.as_deref(),
                self.agent.as_deref(),
                self.owner.as_ref(),
            ),
        }
    }
}
