//! Finds the prompts that were stored on acceptance and have no final answer, and how far each got.

use std::collections::{BTreeMap, HashMap, VecDeque};

use serde_json::Value;

use super::accepted::{Accepted, Queued, Resumable, Retry};
use super::kind;
use super::tool_calls::{
    LONGEST_ID, MOST_OPEN, OpenCalls, ToolUpdate, failed_tool_call, is_tool_call_open,
};
use crate::error::{Error, Result};
use crate::id::{Offset, TurnId};
use crate::journal::{Journal, Record, Taint};
use crate::session::interrupted::Interrupted;
use crate::session::tool_call::ToolCall;
use crate::threads::unix_millis;

/// A prompt that crashes its host each time must not do so for ever.
const MOST_CRASHES: u32 = 3;
/// Nor may one that restarts its host in good order, this often within `RESTART_LOOP_MILLIS`.
const MOST_INTERRUPTIONS: usize = 5;
const RESTART_LOOP_MILLIS: u64 = 10 * 60 * 1000;
/// After this long, what was asked may no longer be wanted.
const STALE_MILLIS: u64 = 24 * 60 * 60 * 1000;
const TITLE_CHARS: usize = 1024;

pub(crate) struct Unfinished {
    pub(crate) resumable: Resumable,
    /// False if it was only [`Queued`]. Then `resumable` has just the actor and the prompt.
    pub(crate) may_resume: bool,
    pub(crate) retry: Option<Retry>,
    /// The offset at which the prompt was first accepted.
    pub(crate) first_record: u64,
    first_record_bytes: usize,
    /// `None` if it has only ever waited.
    pub(crate) interrupted: Option<Interrupted>,
    /// The turn that it was last accepted under, if that has not begun.
    pub(super) waiting: Option<TurnId>,
    /// The turn that the journal has open for it.
    pub(super) running: Option<TurnId>,
    /// How many of its blocks the transcript has.
    pub(super) shown_blocks: usize,
    crashes: u32,
    /// The times of the latest ones.
    interruptions: VecDeque<u64>,
    /// When a host was last known to work on the session's turns.
    last_worked: u64,
    pub(super) was_cancelled: bool,
    /// From here on, what becomes of its tool calls is the doing of the host's exit.
    is_suspending: bool,
    /// The latest open calls to fail: where, the call, and whether it was known to run.
    failed_calls: VecDeque<(u64, ToolCall, bool)>,
    pub(super) questions: BTreeMap<u64, Option<ToolCall>>,
    pub(super) open_calls: OpenCalls,
}

/// The latest prompt that was accepted, if it is to be resumed, unless the latest turn to end left
/// none unfinished. It reads two records.
pub(crate) fn latest_if_any_unfinished(journal: &Journal) -> Result<Option<(u64, Resumable)>> {
    Ok(latest_accepted(journal)?.and_then(|(offset, latest)| Some((offset, latest.resumable?))))
}

fn latest_accepted(journal: &Journal) -> Result<Option<(u64, Accepted)>> {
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
    Ok(Accepted::at(journal, accepted)?.map(|latest| (accepted, latest)))
}

/// Whether it is sure, from two records, that no prompt waits.
pub(super) fn is_at_most_one_running(journal: &Journal) -> Result<bool> {
    let Some((_, latest)) = latest_accepted(journal)? else {
        return Ok(true);
    };
    let oldest = (latest.resumable.map(|own| own.oldest_unfinished))
        .or(latest.queued.map(|own| own.oldest_unfinished));
    let is_running = || (journal.open_turns().iter()).any(|(turn, _)| *turn == latest.turn_id);
    Ok(oldest.is_none_or(|oldest| oldest.is_none() && is_running()))
}

/// In the order in which they were accepted. It reads from the oldest of them on.
pub(crate) fn find(journal: &Journal) -> Result<Vec<Unfinished>> {
    scan(journal, true, usize::MAX)
}

/// Like [`find`], for a session whose turns are not to go on, and whose records may be a
/// stranger's. It does not follow what the turns did, and holds at most `most_bytes` of prompts.
pub(crate) fn find_within(journal: &Journal, most_bytes: usize) -> Result<Vec<Unfinished>> {
    scan(journal, false, most_bytes)
}

/// An offset before which no prompt that is still unfinished was accepted. `None` if there is none.
pub(crate) fn oldest_unfinished(journal: &Journal) -> Result<Option<u64>> {
    Ok(latest_accepted(journal)?.and_then(|(offset, latest)| {
        let resumable = latest.resumable.map(|own| own.oldest_unfinished);
        let oldest = resumable.or(latest.queued.map(|own| own.oldest_unfinished))?;
        Some(oldest.unwrap_or(offset).clamp(1, offset))
    }))
}

fn scan(journal: &Journal, follows_progress: bool, most_bytes: usize) -> Result<Vec<Unfinished>> {
    let Some(oldest) = oldest_unfinished(journal)? else {
        return Ok(Vec::new());
    };
    let (mut cursor, mut scan) = (journal.cursor(oldest)?, Scan::default());
    while cursor.has_next() {
        let record = cursor.read()?;
        if follows_progress || record.kind().starts_with("turn_") {
            scan.note(&record);
        }
        if scan.bytes > most_bytes {
            return Err(Error::Limit {
                name: "bytes of unfinished prompts",
                value: most_bytes,
            });
        }
    }
    let dated = |prompt| Unfinished {
        last_worked: scan.last_worked,
        ..prompt
    };
    Ok(scan.prompts.into_values().map(dated).collect())
}

#[derive(Default)]
struct Scan {
    /// By their first turn id.
    prompts: BTreeMap<TurnId, Unfinished>,
    /// From each turn that may yet have records to its prompt's first turn id.
    firsts: HashMap<TurnId, TurnId>,
    bytes: usize,
    last_worked: u64,
}

impl Scan {
    fn note(&mut self, record: &Record<'_>) {
        let Some(turn) = record.turn() else { return };
        let is_tidying = is_tidying(record);
        if !is_tidying {
            self.last_worked = record.ts();
        }
        if record.kind() == kind::TURN_ACCEPTED {
            return self.note_accepted(turn, record);
        }
        let Some(first) = self.firsts.get(&turn).copied() else {
            return;
        };
        let Some(prompt) = self.prompts.get_mut(&first) else {
            return;
        };
        let payload = || parse(record);
        match record.kind() {
            kind::TURN_STARTED => {
                prompt.was_cancelled |= payload()["withdrawn"] == true;
                prompt.note_start(turn, record.offset());
            }
            kind::TURN_STOPPING if payload()["suspended"] == true => {
                prompt.note_suspension(payload()["after"].as_u64().unwrap_or(u64::MAX));
            }
            kind::TURN_STOPPING => prompt.was_cancelled = true,
            kind::TURN_COMPLETED | kind::TURN_STEERED => {
                self.firsts.remove(&turn);
                let ending = payload();
                if ending["willResume"] == true {
                    prompt.note_orphaned(ending["suspended"] != true, record.ts());
                } else {
                    self.bytes -= prompt.first_record_bytes;
                    self.prompts.remove(&first);
                }
            }
            _ => prompt.note_progress(record, is_tidying),
        }
    }

    fn note_accepted(&mut self, turn: TurnId, record: &Record<'_>) {
        let Ok(Accepted {
            retry,
            resumable,
            queued,
            ..
        }) = serde_json::from_str(record.payload())
        else {
            return;
        };
        let may_resume = resumable.is_some();
        let as_resumable = |Queued { actor, prompt, .. }| Resumable {
            first_turn_id: turn,
            oldest_unfinished: None,
            actor,
            approver: String::new(),
            deadline: None,
            cwd: None,
            launch: None,
            prompt,
        };
        let Some(resumable) = resumable.or(queued.map(as_resumable)) else {
            return;
        };
        let first = resumable.first_turn_id;
        let prompt = self.prompts.entry(first).or_insert_with(|| {
            self.bytes += record.payload().len();
            Unfinished {
                resumable,
                may_resume,
                retry,
                first_record: record.offset().get(),
                first_record_bytes: record.payload().len(),
                interrupted: None,
                waiting: None,
                running: None,
                shown_blocks: 0,
                crashes: 0,
                interruptions: VecDeque::new(),
                last_worked: 0,
                was_cancelled: false,
                is_suspending: false,
                failed_calls: VecDeque::new(),
                questions: BTreeMap::new(),
                open_calls: OpenCalls::default(),
            }
        });
        if let Some(superseded) = prompt.waiting.replace(turn) {
            self.firsts.remove(&superseded);
        }
        self.firsts.insert(turn, first);
    }
}

fn parse(record: &Record<'_>) -> Value {
    serde_json::from_str(record.payload()).unwrap_or_default()
}

/// Whether a later host may have written it, in closing a turn that a dead one left open.
fn is_tidying(record: &Record<'_>) -> bool {
    match record.kind() {
        kind::TURN_COMPLETED => {
            let ending = parse(record);
            ending["outcome"] == "orphaned" && ending["suspended"] != true
        }
        kind::PERMISSION_RESOLVED => {
            let resolved = parse(record);
            resolved["allowed"] != true && resolved["actor"].is_null()
        }
        _ => {
            record.payload().ends_with(r#""status":"failed"}"#)
                && ToolUpdate::of(record)
                    .is_some_and(|call| record.payload() == failed_tool_call(&call.tool_call_id))
        }
    }
}

impl Unfinished {
    pub(super) fn is_overdue(&self) -> bool {
        self.resumable
            .deadline
            .is_some_and(|deadline| deadline <= unix_millis())
    }

    /// Why it must not start by itself at `now`, in Unix milliseconds.
    pub(crate) fn objection(&self, now: u64) -> Option<String> {
        let times = &self.interruptions;
        let is_looping = times.len() == MOST_INTERRUPTIONS
            && (times.back().zip(times.front()))
                .is_some_and(|(last, first)| last.saturating_sub(*first) <= RESTART_LOOP_MILLIS);
        if self.crashes >= MOST_CRASHES {
            Some(format!(
                "its host crashed {} times while it ran, so it is not resumed again",
                self.crashes
            ))
        } else if is_looping {
            Some(format!(
                "it was interrupted {MOST_INTERRUPTIONS} times within ten minutes, so it is not resumed again"
            ))
        } else {
            let stale = "the work stopped over 24 hours ago, so it does not go on by itself";
            (now.saturating_sub(self.last_worked) > STALE_MILLIS).then(|| stale.to_owned())
        }
    }

    pub(super) fn note_orphaned(&mut self, by_a_crash: bool, at: u64) {
        self.crashes += u32::from(by_a_crash && !self.is_suspending);
        if self.interruptions.len() == MOST_INTERRUPTIONS {
            self.interruptions.pop_front();
        }
        self.interruptions.push_back(at);
        (self.running, self.is_suspending) = (None, false);
        (self.questions, self.open_calls) = (BTreeMap::new(), OpenCalls::default());
    }

    /// The calls that failed `after` it began were cut by it.
    fn note_suspension(&mut self, after: u64) {
        self.is_suspending = true;
        let Some(so_far) = &mut self.interrupted else {
            return;
        };
        for (_, call, was_running) in self.failed_calls.drain(..).filter(|own| own.0 > after) {
            match was_running {
                true => keep(&mut so_far.unfinished_calls, call),
                false => keep(&mut so_far.announced_calls, call),
            }
        }
    }

    fn note_start(&mut self, turn: TurnId, offset: Offset) {
        (self.waiting, self.running) = (None, Some(turn));
        let so_far = self.interrupted.get_or_insert(Interrupted {
            turn,
            prompted_in: turn,
            started: offset,
            stopped: offset,
            has_run_tools: false,
            unfinished_calls: Vec::new(),
            announced_calls: Vec::new(),
            corrections: Vec::new(),
        });
        (so_far.turn, so_far.stopped) = (turn, offset);
    }

    fn note_progress(&mut self, record: &Record<'_>, is_tidying: bool) {
        let Some(so_far) = &mut self.interrupted else {
            return;
        };
        if record.kind() == kind::PERMISSION_REQUESTED && self.questions.len() < MOST_OPEN {
            let call = ToolCall::from_request(parse(record)).ok();
            let call = call.map(|call| so_far.note_question(call));
            self.questions.insert(record.offset().get(), call);
        } else if record.kind() == kind::PERMISSION_RESOLVED {
            let resolved = parse(record);
            let call = resolved["request"]
                .as_u64()
                .and_then(|request| self.questions.remove(&request)?);
            if resolved["allowed"] == true {
                so_far.has_run_tools = true;
                if let Some(call) = call {
                    so_far.take_call(call.id());
                    keep(&mut so_far.unfinished_calls, call);
                }
            }
        } else if record.kind() == kind::SESSION_UPDATE && record.taint() == Taint::User {
            let is_first_turn = so_far.turn == so_far.prompted_in;
            if is_first_turn && self.shown_blocks < self.resumable.prompt.len() {
                self.shown_blocks += 1;
            } else {
                if so_far.corrections.len() == MOST_OPEN {
                    so_far.corrections.remove(0);
                }
                so_far.corrections.push(record.offset());
            }
        } else if let Some(update) = ToolUpdate::of(record) {
            self.open_calls.note(&update);
            let (id, has_failed) = (
                &update.tool_call_id,
                update.status.as_deref() == Some("failed"),
            );
            if is_tidying || self.is_suspending && has_failed {
                return;
            }
            let was_running =
                has_failed && so_far.unfinished_calls.iter().any(|call| call.id() == id);
            if has_failed && let Some(call) = so_far.take_call(id) {
                if self.failed_calls.len() == MOST_OPEN {
                    self.failed_calls.pop_front();
                }
                self.failed_calls
                    .push_back((record.offset().get(), call, was_running));
            }
            so_far.note_call(&update);
        }
        if !is_tidying {
            so_far.stopped = record.offset();
        }
    }
}

fn keep(calls: &mut Vec<ToolCall>, call: ToolCall) {
    if calls.len() < MOST_OPEN {
        calls.push(call);
    }
}

fn take(calls: &mut Vec<ToolCall>, id: &str) -> Option<ToolCall> {
    let place = calls.iter().position(|call| call.id() == id)?;
    Some(calls.remove(place))
}

impl Interrupted {
    fn take_call(&mut self, id: &str) -> Option<ToolCall> {
        take(&mut self.unfinished_calls, id).or_else(|| take(&mut self.announced_calls, id))
    }

    /// A call that asks has not run by itself. Returns it with the title that it was announced
    /// under, which a question may leave out.
    fn note_question(&mut self, call: ToolCall) -> ToolCall {
        let announced = take(&mut self.announced_calls, call.id());
        let mut known = announced.iter().chain(&self.unfinished_calls);
        match known.find(|known| known.id() == call.id() && call.title().is_empty()) {
            Some(known) => call.with_field("title", known.title().into()),
            None => call,
        }
    }

    fn note_call(&mut self, update: &ToolUpdate) {
        let (id, status) = (&update.tool_call_id, update.status.as_deref());
        self.has_run_tools |= matches!(status, Some("in_progress" | "completed"));
        if !is_tool_call_open(&update.session_update, status, true) {
            self.take_call(id);
            return;
        }
        let is_running = status == Some("in_progress");
        let is_unfinished = self.unfinished_calls.iter().any(|call| call.id() == id);
        if !is_unfinished && id.len() <= LONGEST_ID {
            let is_new = is_running || update.session_update == "tool_call";
            let new = || ToolCall::new("").with_field("toolCallId", id.as_str().into());
            if let Some(call) = self.take_call(id).or_else(|| is_new.then(new)) {
                match is_running {
                    true => keep(&mut self.unfinished_calls, call),
                    false => keep(&mut self.announced_calls, call),
                }
            }
        }
        // An approved call keeps the title that was approved.
        let mut calls = (self.unfinished_calls.iter_mut()).chain(&mut self.announced_calls);
        if let Some(title) = update.title.as_str()
            && let Some(call) = calls.find(|call| call.id() == id && !call.is_sensitive())
        {
            let title: String = title.chars().take(TITLE_CHARS).collect();
            *call = call.clone().with_field("title", title.into());
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::journal::Entry;

    #[test]
    fn a_call_that_a_suspension_failed_ahead_of_its_record_is_unfinished() {
        let call = |id, status| {
            let update = json!({"sessionUpdate": "tool_call", "toolCallId": id, "status": status});
            (kind::SESSION_UPDATE, update)
        };
        let queued = json!({"actor": {"id": "local"}, "prompt": []});
        let records = [
            (kind::TURN_ACCEPTED, json!({"turnId": 1, "queued": queued})),
            (kind::TURN_STARTED, json!({})),
            call("broken", "in_progress"),
            call("cut", "in_progress"),
            call("broken", "failed"),
            call("cut", "failed"),
            (kind::TURN_STOPPING, json!({"suspended": true, "after": 5})),
        ];
        let mut scan = Scan::default();
        for (offset, (kind, payload)) in (1..).map(Offset).zip(records) {
            let payload = payload.to_string();
            let entry = Entry {
                turn: Some(TurnId(1)),
                ..Entry::new(kind, Taint::External, &payload)
            };
            scan.note(&Record {
                entry,
                offset,
                ts: 0,
            });
        }
        let interrupted = scan.prompts[&TurnId(1)].interrupted.as_ref().unwrap();
        let calls = interrupted.unfinished_calls().iter().map(ToolCall::id);
        assert_eq!(calls.collect::<Vec<_>>(), ["cut"]);
    }
}
