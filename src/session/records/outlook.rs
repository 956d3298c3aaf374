//! How a session's last turn ended, and what waits behind the present one, without loading it.

use serde::Deserialize;

use super::kind;
use super::unfinished;
use crate::id::SessionId;
use crate::journal::{Journal, Record};
use crate::session::prompt::Outcome;

/// A record that cannot be read counts as absent here. Reading the session reports it.
fn latest<T: for<'a> Deserialize<'a>>(journal: &Journal, kind: &str) -> Option<T> {
    let parse = |record: Record<'_>| serde_json::from_str(record.payload()).ok();
    journal.with_record(journal.latest(kind)?, parse).ok()?
}

/// Of the turn that ended last. One that a dead process left open has ended too.
pub(crate) fn last_outcome(journal: &Journal, has_writer: bool) -> Option<Outcome> {
    #[derive(Deserialize)]
    struct Completed {
        outcome: Outcome,
    }
    if !has_writer && !journal.open_turns().is_empty() {
        return Some(Outcome::Orphaned);
    }
    Some(latest::<Completed>(journal, kind::TURN_COMPLETED)?.outcome)
}

/// How many prompts wait for their turn. With no writer, only those that are to be resumed do.
pub(crate) fn queued(journal: &Journal, has_writer: bool) -> usize {
    if unfinished::is_at_most_one_running(journal).unwrap_or(true) {
        return 0;
    }
    let prompts = unfinished::find_within(journal, usize::MAX).unwrap_or_default();
    let waiting = prompts.iter().filter(|prompt| prompt.waiting.is_some());
    waiting.filter(|own| has_writer || own.may_resume).count()
}

/// The session that it was forked from.
pub(crate) fn parent(journal: &Journal) -> Option<SessionId> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Forked {
        session_id: SessionId,
    }
    Some(latest::<Forked>(journal, kind::SESSION_FORKED)?.session_id)
}
