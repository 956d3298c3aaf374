//! Closes the turns that a dead process left open, and those of the prompts that it left waiting
//! and that are not to run.

use super::boundary::{Boundary, Origin, Sequel};
use super::kind;
use super::log::Log;
use super::tool_calls::OpenCalls;
use super::unfinished::{self, Unfinished};
use crate::error::Result;
use crate::id::{Offset, TurnId};
use crate::session::tool_call::Approval;
use crate::threads::unix_millis;

/// Returns how many turns were open, and the prompts that are to go on, which are none unless the
/// host `resumes`. On a full disk the records are owed, so that the history can still be read.
pub(crate) fn close(log: &Log, resumes: bool) -> Result<(usize, Vec<Unfinished>)> {
    let (orphans, mut unfinished) = (log.journal.open_turns(), unfinished::find(&log.journal)?);
    let owe = |mut boundary: Boundary| {
        boundary.is_derived = true;
        log.owe(boundary);
    };
    if let [(turn, _)] = orphans[..]
        && unfinished.iter().all(|prompt| prompt.running.is_none())
        && log.journal.latest(kind::AGENT_SESSION).is_some()
    {
        // A wrapped agent dies with its host.
        fail_calls(
            log,
            turn,
            &OpenCalls::of_latest_turn(&log.journal, turn).unwrap_or_default(),
        );
    }
    for prompt in &unfinished {
        let Some(turn) = prompt.running else { continue };
        if (prompt.interrupted.as_ref()).is_some_and(|so_far| so_far.prompted_in == turn) {
            // The process may have died between a turn's start and its prompt's last block.
            for block in prompt.resumable.prompt.iter().skip(prompt.shown_blocks) {
                owe(Boundary::prompt_block(turn, block));
            }
        }
        for request in prompt.questions.keys() {
            drop(log.permission_resolved(
                Some(turn),
                Offset(*request),
                &Approval::withdrawn(),
                None,
            ));
        }
        fail_calls(log, turn, &prompt.open_calls);
    }
    let may_go_on = |prompt: &Unfinished| resumes && prompt.may_resume;
    for &(turn, _) in &orphans {
        let mut will_resume = false;
        if let Some(index) = unfinished
            .iter()
            .position(|prompt| prompt.running == Some(turn))
        {
            let prompt = &mut unfinished[index];
            will_resume = may_go_on(prompt) && !prompt.was_cancelled && !prompt.is_overdue();
            prompt.note_orphaned(true, unix_millis());
            if !will_resume {
                unfinished.remove(index);
            }
        }
        owe(Boundary::orphaned(
            turn,
            Sequel {
                will_resume,
                leaves_unfinished: !unfinished.is_empty(),
                ..Sequel::default()
            },
        ));
    }
    let (going_on, given_up): (Vec<_>, Vec<_>) = unfinished.into_iter().partition(may_go_on);
    for prompt in &given_up {
        give_up(prompt, "its host stopped while it waited").for_each(owe);
    }
    if !given_up.is_empty() && going_on.is_empty() {
        owe(Boundary::queue_cleared());
    }
    match log.write_owed() {
        Err(error) if !error.is_out_of_space() => Err(error),
        _ => log.journal.sync().map(|()| (orphans.len(), going_on)),
    }
}

/// The records of the turn that a prompt was waiting to begin, if it was. They leave the other
/// prompts unfinished, in case of a crash before theirs are written.
pub(super) fn give_up(prompt: &Unfinished, why: &str) -> impl Iterator<Item = Boundary> {
    let sequel = Sequel {
        leaves_unfinished: true,
        ..Sequel::default()
    };
    let (actor, mut records) = (&prompt.resumable.actor, Vec::new());
    match (prompt.waiting, &prompt.interrupted) {
        (None, _) => {}
        (Some(turn), None) => {
            let blocks = prompt.resumable.prompt.iter();
            records.push(Boundary::started(turn, actor, Origin::Withdrawn));
            records.extend(blocks.map(|block| Boundary::prompt_block(turn, block)));
            records.push(Boundary::not_run(turn, why, sequel));
        }
        // Its retry key points at this turn, and must stay used: an earlier one has run.
        (Some(turn), Some(earlier)) => {
            let origin = Origin::Resumed {
                orphan: earlier.turn,
                prompted_in: earlier.prompted_in,
            };
            records.push(Boundary::started(turn, actor, origin));
            records.push(Boundary::orphaned(turn, sequel));
        }
    }
    records.into_iter()
}

/// If these cannot be written, the turn is closed all the same.
fn fail_calls(log: &Log, turn: TurnId, calls: &OpenCalls) {
    for update in calls.failures() {
        drop(log.update(Some(turn), &update, None));
    }
}
