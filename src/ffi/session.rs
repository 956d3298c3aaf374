//! An open session.

use std::ffi::{CString, c_char};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::boundary::{CBytes, CText, c_string, free, give, give_raw, put, status, value};
use super::host::rejoin_host;
use super::record::{self, rejoin_record};
use super::status::rejoin_status;
use crate::Session;

/// An open session. It stays loaded while a handle, a turn or a subscription exists.
pub struct rejoin_session {
    pub(super) session: Session,
    id: CString,
    /// Counted for the prompts that are still on their way to the session.
    pub(super) cancels: Arc<AtomicU64>,
}

impl From<Session> for rejoin_session {
    fn from(session: Session) -> Self {
        Self {
            id: c_string(session.id().as_str()),
            session,
            cancels: Arc::default(),
        }
    }
}

/// Creates a session, which is on disk when this returns, and starts its agent. `cwd` is an
/// absolute path.
/// Threads: any. Ownership: gives `out`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_session_new(
    host: Option<&rejoin_host>,
    cwd: CText,
    out: Option<&mut *mut rejoin_session>,
) -> rejoin_status {
    give(out, || {
        check!(host, cwd);
        Ok(host.host().create(cwd)?.into())
    })
}

/// Like rejoin_session_new, but the same key, of 1 to 255 characters, gives the same session.
/// Threads: any. Ownership: gives `out`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_session_new_with_retry_key(
    host: Option<&rejoin_host>,
    cwd: CText,
    key: CText,
    out: Option<&mut *mut rejoin_session>,
) -> rejoin_status {
    give(out, || {
        check!(host, cwd, key);
        Ok(host.host().create_with_retry_key(cwd, key)?.into())
    })
}

/// Opens a stored session. If a process died with it open, this recovers it and closes its open
/// turns.
/// Threads: any. Ownership: gives `out`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_session_open(
    host: Option<&rejoin_host>,
    session_id: CText,
    out: Option<&mut *mut rejoin_session>,
) -> rejoin_status {
    give(out, || {
        check!(host, session_id);
        Ok(host.host().open(&session_id.parse()?)?.into())
    })
}

/// The session's turns and subscriptions go on.
/// Threads: exclusive. Ownership: takes `session`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_session_free(session: Option<Box<rejoin_session>>) {
    free(session);
}

/// The session's id, of at most 128 characters.
/// Threads: any. Ownership: lends the result for the life of `session`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_session_id(session: Option<&rejoin_session>) -> *const c_char {
    value(|| {
        check!(session);
        Ok(session.id.as_ptr())
    })
}

/// The last offset that readers can see.
/// Threads: any. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_session_high_watermark(session: Option<&rejoin_session>) -> u64 {
    value(|| {
        check!(session);
        Ok(session.session.high_watermark().get())
    })
}

/// Appends a record whose payload is JSON. With strict durability it waits for the sync. A kind is
/// 1 to 64 ASCII letters, digits and characters of "_-.:/". The prefixes session_, turn_,
/// permission_ and record_ are reserved. A session may have 256 kinds of your own.
/// Threads: any. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_session_append(
    session: Option<&rejoin_session>,
    kind: CBytes,
    payload: CBytes,
    offset_or_null: Option<&mut u64>,
) -> rejoin_status {
    status(|| {
        check!(session, kind, payload);
        put(offset_or_null, session.session.append(kind, payload)?.get());
        Ok(())
    })
}

/// Like rejoin_session_append for each of `count` payloads, but faster, and no other record comes
/// between them. If one is refused, none is stored. It gives the last one's offset.
/// Threads: any. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_session_append_batch(
    session: Option<&rejoin_session>,
    kind: CBytes,
    payloads: *const CBytes,
    count: usize,
    offset_or_null: Option<&mut u64>,
) -> rejoin_status {
    status(|| {
        check!(session, kind);
        // SAFETY: The header asks for `count` strings at `payloads`, which last for the call.
        let payloads = unsafe { CBytes::texts(payloads, count, "payloads") }?;
        let last = session.session.append_batch(kind, &payloads)?;
        put(offset_or_null, last.get());
        Ok(())
    })
}

/// Waits until everything appended so far is on disk.
/// Threads: any. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_session_sync(session: Option<&rejoin_session>) -> rejoin_status {
    status(|| {
        check!(session);
        Ok(session.session.sync()?)
    })
}

/// The latest record of a kind, found without a scan. If there is none, it succeeds and gives NULL.
/// Threads: any. Ownership: gives `out`, for rejoin_record_free.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_session_latest(
    session: Option<&rejoin_session>,
    kind: CBytes,
    out: Option<&mut *mut rejoin_record>,
) -> rejoin_status {
    give_raw(out, || {
        check!(session, kind);
        Ok(record::owned(session.session.latest(kind)?))
    })
}

/// Cancels every turn, running or waiting, and returns at once. Later prompts are not affected.
/// Threads: any. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_session_cancel(session: Option<&rejoin_session>) -> rejoin_status {
    status(|| {
        check!(session);
        session.cancels.fetch_add(1, SeqCst);
        session.session.cancel();
        Ok(())
    })
}
