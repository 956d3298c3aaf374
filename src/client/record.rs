//! Reads a record back out of its frame.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::id::{Offset, TurnId};
use crate::journal::{Entry, Record, RecordBuf, Taint};
use crate::session::{VENDOR, kind};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Position {
    offset: Offset,
    ts: u64,
    taint: Taint,
    turn_id: Option<TurnId>,
}

#[derive(Deserialize)]
struct Frame<'a> {
    kind: Option<String>,
    #[serde(borrow, alias = "update")]
    payload: &'a RawValue,
    #[serde(borrow, default, rename = "_meta")]
    meta: BTreeMap<String, &'a RawValue>,
}

/// Takes the params of `session/update` or of `_raxol/session.record`.
pub(super) fn read_record(params: &str) -> Option<RecordBuf> {
    let Frame {
        kind,
        payload,
        mut meta,
    } = serde_json::from_str(params).ok()?;
    let position = if kind.is_some() {
        params
    } else {
        meta.remove(VENDOR)?.get()
    };
    let Position {
        offset,
        ts,
        taint,
        turn_id,
    } = serde_json::from_str(position).ok()?;
    let meta = if meta.is_empty() {
        String::new()
    } else {
        serde_json::to_string(&meta).ok()?
    };
    let entry = Entry::new(
        kind.as_deref().unwrap_or(kind::SESSION_UPDATE),
        taint,
        payload.get(),
    );
    Some(
        Record {
            offset,
            ts,
            entry: Entry {
                turn: turn_id,
                meta: &meta,
                ..entry
            },
        }
        .to_buf(),
    )
}
