//! Whether the records of a file continue a stored session, and what of the stored one outlasts
//! them.

use serde_json::Value;

use super::copy::AgentSession;
use super::created::Created;
use super::kind;
use super::launch::{self, LaunchTag};
use super::setup::{self, StoredSetup};
use crate::error::{Error, Result};
use crate::id::SessionId;
use crate::journal::{Entry, Journal, Record, Taint};

/// What opening, naming or importing a session writes.
const HOUSEKEEPING: &[&str] = &[
    kind::AGENT_COMMANDS,
    kind::AGENT_SESSION,
    kind::SESSION_ARCHIVED,
    kind::SESSION_IMPORTED,
    kind::SESSION_LAUNCH,
    kind::SESSION_SETTINGS,
    kind::SESSION_SETUP,
    kind::SESSION_TITLE,
    kind::TURN_QUEUE_CLEARED,
];

/// Fails unless `file` has all of the stored conversation, and more. Returns the last offset that
/// they share.
pub(crate) fn check(id: &SessionId, stored: &Journal, file: &Journal) -> Result<u64> {
    let shared = shared_records(stored, file)?;
    let why = if shared == 0 {
        "the file holds another session"
    } else if !goes_on_after(file, shared)? {
        "the file adds nothing to it"
    } else if goes_on_after(stored, shared)? {
        "it has gone on here as well as in the file. To keep both, fork it, remove it, and import again"
    } else {
        return Ok(shared);
    };
    Err(Error::Invalid(format!(
        "session {id} exists already, and is never overwritten: {why}"
    )))
}

fn shared_records(stored: &Journal, file: &Journal) -> Result<u64> {
    let (mut ours, mut theirs) = (stored.cursor(1)?, file.cursor(1)?);
    let mut shared = 0;
    while ours.has_next() && theirs.has_next() {
        // Flags are left out, since an import derives them anew.
        let [ours, theirs] = [ours.read()?, theirs.read()?].map(|Record { ts, entry, .. }| {
            let text = (entry.kind, entry.payload, entry.meta);
            (ts, entry.turn, entry.taint, text)
        });
        if ours != theirs {
            break;
        }
        shared += 1;
    }
    Ok(shared)
}

/// Whether anything was said or stored after this offset, other than by an import that ended there.
fn goes_on_after(journal: &Journal, shared: u64) -> Result<bool> {
    let mut last = shared;
    if let Some(import) = journal.latest(kind::SESSION_IMPORTED) {
        let origin = journal.with_record(import, |record| record.payload().parse::<Value>())?;
        if (origin.unwrap_or_default()["offset"].as_u64()).is_some_and(|end| end <= shared) {
            last = last.max(import);
        }
    }
    let mut cursor = journal.cursor(last + 1)?;
    while cursor.has_next() {
        let record = cursor.read()?;
        let is_state = record.kind() == kind::SESSION_UPDATE
            && (record.taint(), record.turn()) == (Taint::System, None);
        if !is_state && !HOUSEKEEPING.contains(&record.kind()) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Puts back in force what was set on this machine, once the file's settings are out of force.
pub(crate) fn carry_over(stored: &Journal, extended: &Journal, shared: u64) -> Result<()> {
    // Without it, the list would not say that the backup lacks the new records.
    if let Some(mut note) = stored.backup_note() {
        note.high = note.high.min(shared);
        extended.set_backup_note(Some(&note));
    }
    let labels = [kind::SESSION_TITLE, kind::SESSION_ARCHIVED].map(|kind| stored.latest(kind));
    let newer_labels = labels.into_iter().flatten().filter(|at| *at > shared);
    for offset in newer_labels.chain(stored.latest(kind::SESSION_SETTINGS)) {
        stored.with_record(offset, |record| extended.append(&record.entry))??;
    }
    let own = StoredSetup::read(stored, &Created::read(stored)?.cwd)?;
    if !own.is_foreign {
        setup::write(&own.cwd, &own.fields, |entry| extended.append(entry))?;
    }
    let tag = LaunchTag::read(stored)?;
    if tag != LaunchTag::default() {
        launch::write(&tag, |entry| extended.append(entry))?;
    }
    let unbound = AgentSession {
        earlier: AgentSession::latest(stored)?.ids(),
        ..AgentSession::latest(extended)?
    };
    if !unbound.earlier.is_empty() {
        let payload = unbound.to_json();
        extended.append(&Entry::new(kind::AGENT_SESSION, Taint::System, &payload))?;
    }
    Ok(())
}
