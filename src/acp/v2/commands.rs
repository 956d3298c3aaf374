//! The agent's slash commands.

use serde_json::{Value, json};

use super::updates::Update;
use crate::acp::fields::{list_mut, parse, set_if_missing, take};
use crate::acp::lookback::scan;
use crate::acp::stock::sub_session;
use crate::journal::{Record, Taint};
use crate::session::Loaded;

pub(super) const UPDATE: &str = "available_commands_update";

/// Only a wrapped agent's latest list is noted in the journal. Any other is looked for in this many
/// records at each end, so that a resume does not cost more as a session grows.
const SEARCHED: u64 = 16_384;

pub(super) fn rewrite(update: &mut Value) {
    for command in list_mut(update, "availableCommands") {
        set_if_missing(command, "type", "command");
        if let Some(input) = command.get_mut("input") {
            set_if_missing(input, "type", "text");
        }
    }
}

pub(super) fn latest(session: &Loaded, watermark: u64) -> Value {
    let stored = session.commands().or_else(|| {
        let is_list = |record: &Record<'_>| {
            record.taint() == Taint::System
                && sub_session(record).is_none()
                && Update::of(record).is_some_and(|update| update.is(UPDATE))
        };
        let (end, mut found) = (watermark + 1, None);
        let recent = end.saturating_sub(SEARCHED).max(1);
        for offsets in [1..recent.min(SEARCHED), recent..end] {
            // The session can be resumed without them.
            drop(scan(session.journal(), offsets, |record| {
                if is_list(record) {
                    found = Some(record.to_buf());
                }
            }));
        }
        found
    });
    let mut update = stored.map_or(Value::Null, |record| parse(record.as_record().payload()));
    rewrite(&mut update);
    let commands = take(&mut update, "availableCommands");
    commands.filter(Value::is_array).unwrap_or(json!([]))
}
