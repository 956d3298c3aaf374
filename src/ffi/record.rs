//! A record, as C reads it.

use std::ptr;

use super::boundary::{free, into_handle, rejoin_str};
use crate::{Record, RecordBuf, Taint, TurnId};

/// Where a record's content came from.
pub type rejoin_taint = i32;
/// The library or the host.
pub const REJOIN_TAINT_SYSTEM: rejoin_taint = 0;
/// A person's prompt or choice.
pub const REJOIN_TAINT_USER: rejoin_taint = 1;
/// The model's messages, thoughts and plans.
pub const REJOIN_TAINT_AGENT: rejoin_taint = 2;
/// Tool calls, whose content anyone may have written.
pub const REJOIN_TAINT_EXTERNAL: rejoin_taint = 3;

/// One record, whose checksum has been verified. Its layout is fixed.
#[repr(C)]
pub struct rejoin_record {
    /// Its place in the session. Offsets start at 1 and have no gaps.
    offset: u64,
    /// When it was appended, in Unix milliseconds.
    time_ms: u64,
    /// Its turn, or 0.
    turn_id: u64,
    /// Such as "session_update" or "turn_completed".
    kind: rejoin_str,
    /// JSON on one line.
    payload: rejoin_str,
    /// The `_meta` object that came with it, or empty.
    meta: rejoin_str,
    taint: rejoin_taint,
}

impl rejoin_record {
    /// The details of an event that is no record.
    pub(super) fn of_payload(payload: &str) -> Self {
        Self {
            offset: 0,
            time_ms: 0,
            turn_id: 0,
            kind: rejoin_str::default(),
            payload: rejoin_str::lend(payload),
            meta: rejoin_str::default(),
            taint: REJOIN_TAINT_SYSTEM,
        }
    }
}

impl From<Record<'_>> for rejoin_record {
    #[inline]
    fn from(record: Record<'_>) -> Self {
        Self {
            offset: record.offset().get(),
            time_ms: record.ts(),
            turn_id: record.turn().map_or(0, TurnId::get),
            kind: rejoin_str::lend(record.kind()),
            payload: rejoin_str::lend(record.payload()),
            meta: rejoin_str::lend(record.meta().unwrap_or_default()),
            taint: match record.taint() {
                Taint::System => REJOIN_TAINT_SYSTEM,
                Taint::User => REJOIN_TAINT_USER,
                Taint::Agent => REJOIN_TAINT_AGENT,
                Taint::External => REJOIN_TAINT_EXTERNAL,
            },
        }
    }
}

/// The view comes first, so a pointer to the whole is a pointer to it.
#[repr(C)]
struct Owned {
    view: rejoin_record,
    _text: RecordBuf,
}

pub(super) fn owned(record: Option<RecordBuf>) -> *mut rejoin_record {
    record.map_or(ptr::null_mut(), |text| {
        into_handle(Owned {
            view: text.as_record().into(),
            _text: text,
        })
        .cast()
    })
}

/// Frees a record from rejoin_session_latest or rejoin_context_latest, and no other.
/// Threads: exclusive. Ownership: takes `record`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rejoin_record_free(record: *mut rejoin_record) {
    if !record.is_null() {
        // SAFETY: Both functions get the pointer from `owned`.
        free(unsafe { Box::from_raw(record.cast::<Owned>()) });
    }
}
