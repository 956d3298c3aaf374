//! The list of stored sessions.

use std::ffi::{CString, c_char};
use std::time::UNIX_EPOCH;

use super::boundary::{c_string, free, give, nullable, value};
use super::host::rejoin_host;
use super::status::{Failure, REJOIN_OK, rejoin_status, status_of};
use crate::{Offset, SessionInfo, SessionState};

/// What a session is doing, in this process or another.
pub type rejoin_session_state = i32;
pub const REJOIN_SESSION_IDLE: rejoin_session_state = 0;
pub const REJOIN_SESSION_RUNNING: rejoin_session_state = 1;
pub const REJOIN_SESSION_WAITING_FOR_APPROVAL: rejoin_session_state = 2;
pub const REJOIN_SESSION_DAMAGED: rejoin_session_state = 3;

/// One stored session. Only the library makes these, and a later release may add fields at the end.
#[repr(C)]
pub struct rejoin_session_info {
    id: *const c_char,
    /// The agent's latest title, else the start of the first prompt, else NULL.
    title: *const c_char,
    /// The agent that created it, or NULL.
    agent: *const c_char,
    /// NULL if it cannot be read.
    cwd: *const c_char,
    /// Why it cannot be read, or NULL.
    error: *const c_char,
    /// The time of its last record, in Unix milliseconds.
    updated_ms: u64,
    /// Its last offset.
    high_watermark: u64,
    /// The size of its files.
    bytes: u64,
    state: rejoin_session_state,
    /// The number that goes with `error`.
    status: rejoin_status,
}

/// A snapshot of the stored sessions, the most recently updated first.
pub struct rejoin_session_list(Vec<Listed>);

struct Listed {
    info: rejoin_session_info,
    _texts: [Option<CString>; 5],
}

impl From<SessionInfo> for Listed {
    fn from(info: SessionInfo) -> Self {
        let cwd = info.cwd.map(|cwd| cwd.display().to_string());
        let texts = [
            Some(info.id.to_string()),
            info.title,
            info.agent,
            cwd,
            info.error.as_ref().map(|e| e.to_string()),
        ]
        .map(|text| text.as_deref().map(c_string));
        let [id, title, agent, cwd, error] = texts.each_ref().map(nullable);
        let updated = info
            .updated
            .and_then(|time| time.duration_since(UNIX_EPOCH).ok())
            .unwrap_or_default();
        let info = rejoin_session_info {
            id,
            title,
            agent,
            cwd,
            error,
            updated_ms: updated.as_millis().try_into().unwrap_or(u64::MAX),
            high_watermark: info.high_watermark.map_or(0, Offset::get),
            bytes: info.bytes,
            state: match info.state {
                SessionState::Idle => REJOIN_SESSION_IDLE,
                SessionState::Running => REJOIN_SESSION_RUNNING,
                SessionState::WaitingForApproval => REJOIN_SESSION_WAITING_FOR_APPROVAL,
                SessionState::Damaged => REJOIN_SESSION_DAMAGED,
            },
            status: info.error.as_ref().map_or(REJOIN_OK, status_of),
        };
        Self {
            info,
            _texts: texts,
        }
    }
}

/// Lists the stored sessions. It loads none of them and writes nothing.
/// Threads: any. Ownership: gives `out`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_session_list_new(
    host: Option<&rejoin_host>,
    out: Option<&mut *mut rejoin_session_list>,
) -> rejoin_status {
    give(out, || {
        check!(host);
        Ok(rejoin_session_list(
            host.host().list()?.into_iter().map(Listed::from).collect(),
        ))
    })
}

/// Threads: exclusive. Ownership: takes `list`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_session_list_free(list: Option<Box<rejoin_session_list>>) {
    free(list);
}

/// How many sessions it holds.
/// Threads: any. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_session_list_count(list: Option<&rejoin_session_list>) -> usize {
    value(|| {
        check!(list);
        Ok(list.0.len())
    })
}

/// One session, or NULL if `index` is past the end.
/// Threads: any. Ownership: lends the result for the life of `list`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_session_list_get(
    list: Option<&rejoin_session_list>,
    index: usize,
) -> Option<&rejoin_session_info> {
    value(|| {
        check!(list);
        let listed = list
            .0
            .get(index)
            .ok_or_else(|| Failure::invalid("`index` is past the end of the list"))?;
        Ok(Some(&listed.info))
    })
}
