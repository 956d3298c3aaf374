//! Finds the prompts that were accepted for resuming and have no final answer, and how far each
//! got.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use super::accepted::{Accepted, Resumable, Retry};
use super::kind;
use super::tool_calls::{MOST_OPEN, OpenCalls, ToolUpdate, failed_tool_call};
use crate::error::Result;
use crate::id::{Offset, TurnId};
use crate::journal::{Journal, Record};
use crate::session::interrupted::Interrupted;
use crate::session::tool_call::ToolCall;
use crate::threads::unix_millis;

pub(crate) struct Unfinished {
    pub(crate) resumable: Resumable,
    pub(crate) retry: Option<Retry>,
    /// The offset at which the prompt was first accepted.
    pub(crate) first_record: u64,
    /// `None` if it has only ever waited.
    pub(crate) interrupted: Option<Interrupted>,
    /// The turn that the journal has open for it.
    pub(crate) running: Option<TurnId>,
    pub(crate) crashes: u32,
    pub(crate) was_cancelled: bool,
    /// From here on, what becomes of its tool calls is the doing of the host's exit.
    is_suspending: bool,
    pub(crate) questions: BTreeMap<u64, Option<ToolCall>>,
    pub(crate) open_calls: OpenCalls,
}

/// The latest prompt that was accepted, unless the latest turn to end left none unfinished. It
/// reads two records.
pub(crate) fn latest_if_any_unfinished(journal: &Journal) -> Result<Option<(u64, Resumable)>> {
    let Some(accepted) = journal.latest(kind::TURN_ACCEPTED) else {
        return Ok(None);
    };
    if journal.latest(kind::TURN_QUEUE_CLEARED) > Some(accepted) {
        return Ok(None);
    }
    let leaves_some = |record: Record<'_>| {
        serde_json::from_str::<Value>(record.payload())
            .is_ok_and(|ending| ending["unfinished"] == true)
    };
    if let Some(ended) = journal
        .latest(kind::TURN_COMPLETED)
        .filter(|ended| *ended > accepted)
        && !journal.with_record(ended, leaves_some)?
    {
        return Ok(None);
    }
    Ok(Accepted::at(journal, accepted)?.and_then(|latest| Some((accepted, latest.resumable?))))
}

/// In the order in which they were accepted. It reads from the oldest of them on.
pub(crate) fn find(journal: &Journal) -> Result<Vec<Unfinished>> {
    let Some((offset, latest)) = latest_if_any_unfinished(journal)? else {
        return Ok(Vec::new());
    };
    let mut cursor = journal.cursor(latest.oldest_unfinished.unwrap_or(offset).clamp(1, offset))?;
    let mut scan = Scan::default();
    while cursor.has_next() {
        scan.note(&cursor.read()?);
    }
    Ok(scan.prompts.into_values().collect())
}

#[derive(Default)]
struct Scan {
    /// By their first turn id.
    prompts: BTreeMap<TurnId, Unfinished>,
    /// From each turn that may yet have records to its prompt's first turn id.
    firsts: HashMap<TurnId, TurnId>,
}

impl Scan {
    fn note(&mut self, record: &Record<'_>) {
        let Some(turn) = record.turn() else { return };
        if record.kind() == kind::TURN_ACCEPTED {
            return self.note_accepted(turn, record);
        }
        let Some(first) = self.firsts.get(&turn).copied() else {
            return;
        };
        let Some(prompt) = self.prompts.get_mut(&first) else {
            return;
        };
        let payload = || serde_json::from_str::<Value>(record.payload()).unwrap_or_default();
        match record.kind() {
            kind::TURN_STARTED => prompt.note_start(turn, record.offset()),
            kind::TURN_STOPPING if payload()["suspended"] == true => prompt.is_suspending = true,
            kind::TURN_STOPPING => prompt.was_cancelled = true,
            kind::TURN_COMPLETED => {
                self.firsts.remove(&turn);
                let ending = payload();
                if ending["willResume"] == true {
                    prompt.note_orphaned(ending["suspended"] != true);
                } else {
                    self.prompts.remove(&first);
                }
            }
            _ => prompt.note_progress(record),
        }
    }

    fn note_accepted(&mut self, turn: TurnId, record: &Record<'_>) {
        let Ok(Accepted {
            retry,
            resumable: Some(resumable),
            ..
        }) = serde_json::from_str(record.payload())
        else {
            return;
        };
        self.firsts.insert(turn, resumable.first_turn_id);
        self.prompts
            .entry(resumable.first_turn_id)
            .or_insert_with(|| Unfinished {
                resumable,
                retry,
                first_record: record.offset().get(),
                interrupted: None,
                running: None,
                crashes: 0,
                was_cancelled: false,
                is_suspending: false,
                questions: BTreeMap::new(),
                open_calls: OpenCalls::default(),
            });
    }
}

impl Unfinished {
    pub(crate) fn is_overdue(&self) -> bool {
        self.resumable
            .deadline
            .is_some_and(|deadline| deadline <= unix_millis())
    }

    pub(crate) fn note_orphaned(&mut self, by_a_crash: bool) {
        self.crashes += u32::from(by_a_crash && !self.is_suspending);
        (self.running, self.is_suspending) = (None, false);
        (self.questions, self.open_calls) = (BTreeMap::new(), OpenCalls::default());
    }

    fn note_start(&mut self, turn: TurnId, offset: Offset) {
        self.running = Some(turn);
        let so_far = self.interrupted.get_or_insert(Interrupted {
            turn,
            prompted_in: turn,
            started: offset,
            stopped: offset,
            has_run_tools: false,
            unfinished_calls: Vec::new(),
        });
        (so_far.turn, so_far.stopped) = (turn, offset);
    }

    fn note_progress(&mut self, record: &Record<'_>) {
        let Some(so_far) = &mut self.interrupted else {
            return;
        };
        let payload = || serde_json::from_str::<Value>(record.payload()).unwrap_or_default();
        if record.kind() == kind::PERMISSION_REQUESTED && self.questions.len() < MOST_OPEN {
            self.questions.insert(
                record.offset().get(),
                ToolCall::from_request(payload()).ok(),
            );
        } else if record.kind() == kind::PERMISSION_RESOLVED {
            let resolved = payload();
            let call = resolved["request"]
                .as_u64()
                .and_then(|request| self.questions.remove(&request)?);
            if resolved["allowed"] == true {
                so_far.has_run_tools = true;
                so_far
                    .unfinished_calls
                    .extend(call.filter(|_| so_far.unfinished_calls.len() < MOST_OPEN));
            } else if resolved["actor"].is_null() {
                return;
            }
        } else if let Some(update) = ToolUpdate::of(record) {
            self.open_calls.note(&update);
            let status = update.status.as_deref();
            if status == Some("failed")
                && (self.is_suspending
                    || record.payload() == failed_tool_call(&update.tool_call_id))
            {
                return;
            }
            so_far.has_run_tools |= matches!(status, Some("in_progress" | "completed"));
            if matches!(status, Some("completed" | "failed")) {
                so_far
                    .unfinished_calls
                    .retain(|call| call.id() != update.tool_call_id);
            }
        }
        so_far.stopped = record.offset();
    }
}
