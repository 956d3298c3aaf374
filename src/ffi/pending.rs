//! The caller's key to a turn.

use std::ffi::c_int;
use std::os::fd::AsRawFd;
use std::ptr;

use super::answer::rejoin_answer;
use super::approver::rejoin_approver;
use super::boundary::{
    CBytes, REJOIN_FOREVER, duration, free, give, into_handle, put, status, value,
};
use super::prompt::rejoin_prompt;
use super::ready::Watched;
use super::session::rejoin_session;
use super::status::{Failure, Result, rejoin_status};
use super::user_data::may_wait;
use crate::{Cancellation, Deadline, Prompt, PromptHandle};

/// What rejoin_pending_cancel_and_wait found.
pub type rejoin_cancellation = i32;
/// The turn is answered, and its thread, if it had one, has ended.
pub const REJOIN_CANCEL_STOPPED: rejoin_cancellation = 0;
/// The turn is answered, but its work ignored the cancel for the whole grace period and is still
/// running.
pub const REJOIN_CANCEL_ABANDONED: rejoin_cancellation = 1;
/// The turn was over already.
pub const REJOIN_CANCEL_NOT_FOUND: rejoin_cancellation = 2;

/// The caller's key to a turn. It can wait and cancel, and nothing else.
pub struct rejoin_pending {
    /// First, so that a queue does not tell of the cancel that dropping `turn` is.
    _watched: Option<Watched>,
    pub(super) turn: PromptHandle,
}

impl rejoin_pending {
    pub(super) fn watched(turn: PromptHandle, watched: Watched) -> Self {
        Self {
            _watched: Some(watched),
            turn,
        }
    }
}

fn ask(
    session: &rejoin_session,
    prompt: Prompt,
    approver: &rejoin_approver,
    millis: u64,
) -> Result<rejoin_pending> {
    let deadline = if millis == REJOIN_FOREVER {
        Deadline::Never
    } else {
        Deadline::After(duration(millis))
    };
    Ok(rejoin_pending {
        _watched: None,
        turn: (session.session).prompt(prompt, approver.0.clone(), deadline)?,
    })
}

/// Starts a turn, which gets exactly one answer. It is cancelled `deadline_ms` from now, unless
/// that is REJOIN_FOREVER.
/// Threads: any. Ownership: gives `out`; the turn shares the approver's user data.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_session_prompt(
    session: Option<&rejoin_session>,
    prompt: Option<&rejoin_prompt>,
    approver: Option<&rejoin_approver>,
    deadline_ms: u64,
    out: Option<&mut *mut rejoin_pending>,
) -> rejoin_status {
    give(out, || {
        check!(session, prompt, approver);
        ask(session, prompt.prompt.clone(), approver, deadline_ms)
    })
}

/// Like rejoin_session_prompt, for a prompt of one text block.
/// Threads: any. Ownership: gives `out`; the turn shares the approver's user data.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_session_prompt_text(
    session: Option<&rejoin_session>,
    text: CBytes,
    approver: Option<&rejoin_approver>,
    deadline_ms: u64,
    out: Option<&mut *mut rejoin_pending>,
) -> rejoin_status {
    give(out, || {
        check!(session, text, approver);
        ask(session, Prompt::new(text), approver, deadline_ms)
    })
}

/// Frees the handle, and cancels the turn if it is still open and no retry of it holds another.
/// Threads: exclusive. Ownership: takes `pending`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_pending_free(pending: Option<Box<rejoin_pending>>) {
    free(pending);
}

/// Frees the handle and lets the turn run to its end.
/// Threads: exclusive. Ownership: takes `pending`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_pending_detach(pending: Option<Box<rejoin_pending>>) -> rejoin_status {
    status(|| {
        check!(pending);
        pending.turn.detach();
        Ok(())
    })
}

/// The turn's id, as its records carry it.
/// Threads: any. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_pending_turn_id(pending: Option<&rejoin_pending>) -> u64 {
    value(|| {
        check!(pending);
        Ok(pending.turn.id().get())
    })
}

/// Waits for the answer, and may be repeated. After REJOIN_ERR_TIMEOUT or REJOIN_ERR_WOULD_DEADLOCK
/// the turn goes on. A turn that has no answer gives its error, such as REJOIN_ERR_CANCELLED,
/// REJOIN_ERR_FAILED or REJOIN_ERR_AGENT_DOWN.
/// Threads: any. Ownership: gives `answer_or_null`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_pending_wait(
    pending: Option<&rejoin_pending>,
    timeout_ms: u64,
    mut answer_or_null: Option<&mut *mut rejoin_answer>,
) -> rejoin_status {
    put(answer_or_null.as_deref_mut(), ptr::null_mut());
    status(|| {
        check!(pending);
        let mut result = pending.turn.wait_timeout(duration(0));
        if result.is_none() && timeout_ms > 0 {
            may_wait()?;
            result = pending.turn.wait_timeout(duration(timeout_ms));
        }
        let answer = result.ok_or_else(Failure::timeout)??;
        if let Some(out) = answer_or_null {
            *out = into_handle(answer.into());
        }
        Ok(())
    })
}

/// A descriptor for your own poll loop. It becomes readable, and stays so, once rejoin_pending_wait
/// has the answer with a timeout of 0. Do not read or close it.
/// Threads: any. Ownership: lends the descriptor for the life of `pending`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_pending_descriptor(
    pending: Option<&rejoin_pending>,
    descriptor: Option<&mut c_int>,
) -> rejoin_status {
    status(|| {
        check!(pending, descriptor);
        *descriptor = pending.turn.descriptor()?.as_raw_fd();
        Ok(())
    })
}

/// Cancels the turn and returns at once.
/// Threads: any. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_pending_cancel(pending: Option<&rejoin_pending>) -> rejoin_status {
    status(|| {
        check!(pending);
        pending.turn.cancel();
        Ok(())
    })
}

/// Cancels the turn and waits for its end, which takes at most the cancel grace. After
/// REJOIN_ERR_WOULD_DEADLOCK the turn is cancelled all the same.
/// Threads: any. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_pending_cancel_and_wait(
    pending: Option<&rejoin_pending>,
    found_or_null: Option<&mut rejoin_cancellation>,
) -> rejoin_status {
    status(|| {
        check!(pending);
        may_wait().inspect_err(|_| pending.turn.cancel())?;
        let found = match pending.turn.cancel_and_wait()? {
            Cancellation::Stopped => REJOIN_CANCEL_STOPPED,
            Cancellation::Abandoned => REJOIN_CANCEL_ABANDONED,
            Cancellation::NotFound => REJOIN_CANCEL_NOT_FOUND,
        };
        put(found_or_null, found);
        Ok(())
    })
}
