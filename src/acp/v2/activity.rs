//! The session's state, which follows from its open turns and their open questions.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::acp::fields::parse;
use crate::acp::lookback::scan;
use crate::error::{Result, RpcError};
use crate::id::TurnId;
use crate::journal::{Journal, Nesting, Record};
use crate::session::kind;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    Idle,
    Running,
    RequiresAction,
}

#[derive(Default)]
pub(super) struct Activity {
    /// For each open turn, one more than its open questions.
    depths: BTreeMap<TurnId, u32>,
}

impl Activity {
    /// As it was after the record at `watermark`.
    pub(super) fn at(journal: &Journal, watermark: u64) -> Result<Self> {
        // Turns that a dead process left open are not running.
        if journal.is_following() && !journal.has_writer()? {
            return Ok(Self::default());
        }
        let (appended, depths) = journal.turn_depths();
        if appended > journal.high() {
            journal.sync()?;
        }
        let mut since = Vec::new();
        scan(journal, watermark + 1..appended + 1, |record| {
            since.extend(change(record));
        })?;
        let mut activity = Self { depths };
        for (turn, nesting) in since.into_iter().rev() {
            // A turn's questions are resolved before its end.
            let inverse = match nesting {
                Nesting::Enter => Nesting::Leave,
                _ => Nesting::Enter,
            };
            activity.apply(turn, inverse);
        }
        Ok(activity)
    }

    /// Returns the new state, if the record has changed it.
    pub(super) fn note(&mut self, record: &Record<'_>) -> Option<State> {
        let ((turn, nesting), before) = (change(record)?, self.state());
        self.apply(turn, nesting);
        Some(self.state()).filter(|state| *state != before)
    }

    fn apply(&mut self, turn: TurnId, nesting: Nesting) {
        let depth = self.depths.remove(&turn).unwrap_or(0);
        let depth = match nesting {
            Nesting::Enter => depth.saturating_add(1),
            Nesting::Leave => depth.saturating_sub(1),
            Nesting::Level => depth,
            Nesting::End => 0,
        };
        if depth > 0 {
            self.depths.insert(turn, depth);
        }
    }

    pub(super) fn state(&self) -> State {
        if self.depths.is_empty() {
            State::Idle
        } else if self.depths.values().all(|depth| *depth > 1) {
            State::RequiresAction
        } else {
            State::Running
        }
    }

    /// The state, which if idle tells how the last turn up to `watermark` ended.
    pub(super) fn snapshot(&self, journal: &Journal, watermark: u64) -> Value {
        let ending = journal
            .latest(kind::TURN_COMPLETED)
            .filter(|offset| *offset <= watermark)
            .and_then(|offset| journal.with_record(offset, |end| parse(end.payload())).ok());
        self.state().describe(&ending.unwrap_or_default())
    }
}

fn change(record: &Record<'_>) -> Option<(TurnId, Nesting)> {
    let nesting = Some(record.entry.nesting).filter(|nesting| *nesting != Nesting::Level);
    record.turn().zip(nesting)
}

impl State {
    /// `ending` is the payload of the latest `turn_completed`, or null.
    pub(super) fn describe(self, ending: &Value) -> Value {
        match (self, failure(ending), ending["stopReason"].as_str()) {
            (Self::Running, ..) => json!({"state": "running"}),
            (Self::RequiresAction, ..) => json!({"state": "requires_action"}),
            (Self::Idle, Some(error), _) => {
                json!({"state": "idle", "stopReason": "error", "error": error})
            }
            (Self::Idle, None, Some(reason)) => json!({"state": "idle", "stopReason": reason}),
            (Self::Idle, None, None) => json!({"state": "idle"}),
        }
    }
}

/// The JSON-RPC error of a turn that came to no end, unless someone cancelled it.
pub(super) fn failure(ending: &Value) -> Option<Value> {
    let outcome = ending["outcome"].as_str()?;
    let message = match (outcome, ending["reason"].as_str()) {
        ("orphaned", _) if ending["notRun"].is_string() => "the prompt was not run",
        ("orphaned", _) => "the turn was cut short: its host stopped",
        ("cancelled", Some("deadline")) => "the turn missed its deadline",
        _ => ending["error"].as_str()?,
    };
    let code = ending["code"].as_i64().unwrap_or(RpcError::INTERNAL.into());
    Some(json!({"code": code, "message": message, "data": {"outcome": outcome}}))
}
