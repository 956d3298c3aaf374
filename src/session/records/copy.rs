//! Makes a session of another's records. A copy is history only: no turn of it is open, and it has
//! no session in a wrapped agent.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::boundary::Boundary;
use super::created::{Created, is_archived};
use super::kind;
use super::launch::{self, LaunchTag};
use super::orphans::give_up;
use super::setup::{self, StoredSetup};
use super::tool_calls::OpenCalls;
use super::unfinished::find_within;
use crate::error::{Error, Result};
use crate::id::{Offset, SessionId, TurnId};
use crate::journal::{Draft, Entry, Journal, Nesting, Record, Taint};
use crate::json;
use crate::limits::Limits;

const MOST_AGENT_SESSIONS: usize = 64;

/// The payload of [`kind::AGENT_SESSION`].
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct AgentSession {
    /// `None` in a copy, until the agent has given it one.
    pub(crate) session_id: Option<String>,
    /// In a copy, what the agent knows of the copied turns.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) copied: Option<Copied>,
    /// The agent's sessions that this one has left behind, the oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) earlier: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Copied {
    /// Nothing. Its next prompt is to bring the transcript.
    Untold,
    /// Nothing, but it may fork the original's session for as long as that stays at this point.
    Forkable(ForkPoint),
    /// It has forked its own session.
    Forked,
}

/// Where a wrapped agent's session stands between two turns, or one of its cursors.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ForkPoint {
    pub(crate) session: SessionId,
    pub(crate) agent_session: String,
    last_turn: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) cursor: Option<String>,
}

impl AgentSession {
    pub(crate) fn of(record: Record<'_>) -> Self {
        serde_json::from_str(record.payload()).unwrap_or_default()
    }

    pub(crate) fn latest(journal: &Journal) -> Result<Self> {
        let stored = journal.latest(kind::AGENT_SESSION);
        stored.map_or(Ok(Self::default()), |at| journal.with_record(at, Self::of))
    }

    /// Of the agent's sessions that have been behind this one.
    pub(crate) fn ids(self) -> Vec<String> {
        let mut ids = self.earlier;
        ids.extend(self.session_id);
        ids.split_off(ids.len().saturating_sub(MOST_AGENT_SESSIONS))
    }

    pub(crate) fn to_json(&self) -> String {
        json!(self).to_string()
    }
}

impl ForkPoint {
    /// `None` during a turn, or if the agent does not hold the session's history.
    pub(crate) fn of(session: &SessionId, journal: &Journal) -> Option<Self> {
        Self::at(session, journal, None).filter(|_| journal.open_turns().is_empty())
    }

    /// `journal` ends at the cursor.
    pub(crate) fn at(session: &SessionId, journal: &Journal, cursor: Option<&str>) -> Option<Self> {
        let last_turn = journal.summary().last_turn;
        let stored = journal.latest(kind::AGENT_SESSION)?;
        let stored = journal.with_record(stored, AgentSession::of).ok()?;
        let point = Self {
            session: session.clone(),
            agent_session: stored.session_id?,
            last_turn,
            cursor: cursor.map(str::to_owned),
        };
        (stored.copied != Some(Copied::Untold)).then_some(point)
    }
}

/// The last offset of a fork through `turn`. Turn 0 stands for the time before the first.
pub(crate) fn end_of_turn(journal: &Journal, turn: u64) -> Result<u64> {
    let (high, last_turn) = (journal.high(), journal.summary().last_turn);
    if turn > u64::from(last_turn) {
        return Err(Error::Invalid(format!(
            "there is no turn {turn}; the session has had {last_turn}"
        )));
    }
    let mut cursor = journal.cursor(1)?;
    let (mut has_started, mut has_ended) = (turn == 0, false);
    while cursor.offset() <= high && cursor.has_next() {
        let record = cursor.read()?;
        // An agent may store its state when it hears that the turn has ended.
        let is_past = match turn {
            0 => record.turn().is_some(),
            _ => has_ended && kind::is_reserved(record.kind()),
        };
        if is_past {
            return Ok(record.offset().0 - 1);
        }
        if record.turn().map(TurnId::get) == Some(turn) {
            has_started |= record.kind() == kind::TURN_STARTED;
            has_ended |= record.kind() == kind::TURN_COMPLETED;
        }
    }
    match has_started || has_ended {
        true => Ok(high),
        false => Err(Error::Invalid(format!("turn {turn} has not run"))),
    }
}

/// Gives a record from a file the flags that its kind calls for, so that a file cannot choose them.
pub(crate) fn with_flags<'a>(entry: Entry<'a>, has_title: bool) -> Entry<'a> {
    let nesting = match (entry.kind, entry.turn) {
        (kind::TURN_STARTED | kind::PERMISSION_REQUESTED | kind::TURN_FORM_OPENED, Some(_)) => {
            Nesting::Enter
        }
        (kind::PERMISSION_RESOLVED | kind::TURN_FORM_CLOSED, Some(_)) => Nesting::Leave,
        (kind::TURN_COMPLETED, Some(_)) => Nesting::End,
        _ => Nesting::Level,
    };
    let member = |key| {
        json::clean_and_find(entry.payload, usize::MAX, Some(key))
            .ok()
            .and_then(|(_, found)| found)
    };
    let headline = entry.kind == kind::SESSION_UPDATE
        && match entry.taint {
            Taint::User if !has_title => {
                member("\"content\"").is_some_and(|content| content.contains(r#""type":"text""#))
            }
            Taint::System => {
                member("\"sessionUpdate\"") == Some("\"session_info_update\"")
                    && member("\"title\"").is_some()
            }
            _ => false,
        };
    Entry {
        nesting,
        headline,
        ..entry
    }
}

/// `point` is where the original's agent stands, if that is at the end of what was copied.
/// `is_foreign` says that the fork ends among records that were imported, and so lacks those that
/// disarmed them.
pub(crate) fn finish_fork(
    draft: &Draft,
    original: &SessionId,
    point: Option<ForkPoint>,
    is_foreign: bool,
) -> Result<()> {
    let journal = draft.journal();
    let last = Offset(journal.high());
    close_turns(journal, "fork")?;
    if is_foreign {
        disarm(journal, last, None)?;
    }
    if is_archived(journal)? {
        append(journal, kind::SESSION_ARCHIVED, r#"{"archived":false}"#)?;
    }
    let origin = json!({"sessionId": original, "offset": last});
    append(journal, kind::SESSION_FORKED, &origin.to_string())?;
    let point = point.filter(|_| !is_foreign);
    leave_agent_session(journal, point.map_or(Copied::Untold, Copied::Forkable))
}

/// Another agent is launched in another way, and has other modes, models and commands.
pub(crate) fn forget_agent(journal: &Journal) -> Result<()> {
    if journal.latest(kind::SESSION_LAUNCH).is_some() {
        launch::write(&LaunchTag::default(), |entry| journal.append(entry))?;
    }
    forget_settings(journal)
}

fn forget_settings(journal: &Journal) -> Result<()> {
    for kind in [kind::SESSION_SETTINGS, kind::AGENT_COMMANDS] {
        if journal.latest(kind).is_some() {
            append(journal, kind, "{}")?;
        }
    }
    Ok(())
}

/// The session's folder, unless only an imported file has named it.
pub(crate) fn settled_folder(journal: &Journal) -> Result<Option<PathBuf>> {
    let stored = StoredSetup::read(journal, &Created::read(journal)?.cwd)?;
    Ok((!stored.is_foreign).then_some(stored.cwd))
}

/// Overrides the moves that were copied with the history.
pub(crate) fn move_copy(draft: &Draft, cwd: &Path) -> Result<()> {
    let stored = StoredSetup::read(draft.journal(), &Created::read(draft.journal())?.cwd)?;
    if stored.cwd != cwd || stored.is_foreign {
        setup::write(cwd, &stored.fields, |entry| draft.journal().append(entry))?;
    }
    Ok(())
}

pub(crate) fn finish_import(draft: &Draft, key_id: Option<&str>, limits: &Limits) -> Result<()> {
    let journal = draft.journal();
    let last = Offset(journal.high());
    // Those that wait, and as much again for those that run.
    let unfinished = find_within(journal, limits.waiting_bytes.saturating_mul(2))?;
    close_turns(journal, "import")?;
    for prompt in &unfinished {
        for record in give_up(prompt, "the session was exported while it waited") {
            journal.append(&record.entry())?;
        }
    }
    leave_agent_session(journal, Copied::Untold)?;
    disarm(journal, last, key_id)
}

/// Puts the settings of records from a file out of force. Its last record marks where that is done.
fn disarm(journal: &Journal, last: Offset, key_id: Option<&str>) -> Result<()> {
    forget_settings(journal)?;
    let origin = json!({"offset": last, "signedBy": key_id});
    append(journal, kind::SESSION_IMPORTED, &origin.to_string())
}

/// Also drops the prompts that a host which resumes turns would run.
fn close_turns(journal: &Journal, closed_by: &str) -> Result<()> {
    if journal.latest(kind::TURN_ACCEPTED).is_some() {
        append(journal, kind::TURN_QUEUE_CLEARED, "{}")?;
    }
    let open = journal.open_turns();
    // Only the latest turn's calls are failed, as in a recovery: a wrapped agent runs one at a time.
    if let Some(&(latest, _)) = open.last() {
        for update in OpenCalls::of_latest_turn(journal, latest)?.failures() {
            journal.append(&Entry {
                turn: Some(latest),
                ..Entry::new(kind::SESSION_UPDATE, Taint::External, &update)
            })?;
        }
    }
    for (turn, _) in open {
        journal.append(&Boundary::left_behind(turn, closed_by).entry())?;
    }
    Ok(())
}

fn leave_agent_session(journal: &Journal, copied: Copied) -> Result<()> {
    if journal.latest(kind::AGENT_SESSION).is_none() {
        return Ok(());
    }
    let unbound = AgentSession {
        session_id: None,
        copied: (journal.summary().last_turn > 0).then_some(copied),
        earlier: Vec::new(),
    };
    append(journal, kind::AGENT_SESSION, &unbound.to_json())
}

fn append(journal: &Journal, kind: &str, payload: &str) -> Result<()> {
    journal
        .append(&Entry::new(kind, Taint::System, payload))
        .map(drop)
}
