//! Closes the turns that a dead process left open.

use super::boundary::{Boundary, Sequel};
use super::kind;
use super::log::Log;
use super::tool_calls::OpenCalls;
use super::unfinished::Unfinished;
use crate::error::Result;
use crate::id::{Offset, TurnId};
use crate::session::tool_call::Approval;

/// Returns how many there were, and leaves in `unfinished` the prompts that are to go on. On a full
/// disk the turns' last records are owed, so that the history can still be read.
pub(crate) fn close(log: &Log, unfinished: &mut Vec<Unfinished>) -> Result<usize> {
    let orphans = log.journal.open_turns();
    if let [(turn, _)] = orphans[..]
        && unfinished.is_empty()
        && log.journal.latest(kind::AGENT_SESSION).is_some()
    {
        // A wrapped agent dies with its host.
        fail_calls(
            log,
            turn,
            &OpenCalls::of_latest_turn(&log.journal, turn).unwrap_or_default(),
        );
    }
    for prompt in unfinished.iter() {
        let Some(turn) = prompt.running else { continue };
        for request in prompt.questions.keys() {
            drop(log.permission_resolved(
                Some(turn),
                Offset(*request),
                &Approval::cancelled(),
                None,
            ));
        }
        fail_calls(log, turn, &prompt.open_calls);
    }
    for &(turn, _) in &orphans {
        let mut will_resume = false;
        if let Some(index) = unfinished
            .iter()
            .position(|prompt| prompt.running == Some(turn))
        {
            will_resume = !unfinished[index].was_cancelled && !unfinished[index].is_overdue();
            unfinished[index].note_orphaned(true);
            if !will_resume {
                unfinished.remove(index);
            }
        }
        log.owe(Boundary::orphaned(
            turn,
            Sequel {
                will_resume,
                leaves_unfinished: !unfinished.is_empty(),
                ..Sequel::default()
            },
        ));
    }
    match log.write_owed() {
        Err(error) if !error.is_out_of_space() => Err(error),
        _ => log.journal.sync().map(|()| orphans.len()),
    }
}

/// If these cannot be written, the turn is closed all the same.
fn fail_calls(log: &Log, turn: TurnId, calls: &OpenCalls) {
    for update in calls.failures() {
        drop(log.update(Some(turn), &update, None));
    }
}
