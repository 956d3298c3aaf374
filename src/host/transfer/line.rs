//! One record as a line of JSON.

use std::borrow::Cow;
use std::io::{self, Write};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::id::SessionId;
use crate::journal::{Record, Taint};

pub(super) const VERSION: u32 = 1;

/// It rides on the first line, so that every line is a record.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Header {
    pub(super) version: u32,
    pub(super) session_id: SessionId,
    /// Without it, a file that was cut between two lines would pass for a whole one.
    pub(super) records: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Line<'a> {
    pub(super) offset: u64,
    pub(super) ts: u64,
    #[serde(borrow)]
    pub(super) kind: Cow<'a, str>,
    pub(super) taint: Taint,
    #[serde(borrow)]
    pub(super) payload: &'a RawValue,
    pub(super) turn_id: Option<u32>,
    #[serde(borrow)]
    pub(super) meta: Option<&'a RawValue>,
}

pub(super) fn write(
    out: &mut Vec<u8>,
    record: &Record<'_>,
    header: Option<&Header>,
) -> io::Result<()> {
    out.push(b'{');
    if let Some(header) = header {
        write!(out, r#""export":{},"#, serde_json::to_string(header)?)?;
    }
    let (offset, ts, taint) = (record.offset(), record.ts(), record.taint().as_str());
    write!(out, r#""offset":{offset},"ts":{ts},"kind":"#)?;
    serde_json::to_writer(&mut *out, record.kind())?;
    write!(out, r#","taint":"{taint}","payload":{}"#, record.payload())?;
    if let Some(turn) = record.turn() {
        write!(out, r#","turnId":{turn}"#)?;
    }
    if let Some(meta) = record.meta() {
        write!(out, r#","meta":{meta}"#)?;
    }
    writeln!(out, "}}")
}
