//! Who decides on a turn's tool calls.

use std::ffi::c_void;
use std::sync::LazyLock;

use crossbeam_channel::Receiver;
use parking_lot::Mutex;

use super::boundary::{CText, duration, free, give, status, value};
use super::callbacks;
use super::status::rejoin_status;
use super::tool::rejoin_tool_call;
use super::user_data::{UserData, rejoin_destructor};
use crate::{Approver, Decision, Error};

/// An approver's choice. A value that is not listed denies.
pub type rejoin_decision = i32;
#[allow(dead_code, reason = "it is for the header")]
pub const REJOIN_DENY: rejoin_decision = 0;
/// Allow this call once.
pub const REJOIN_ALLOW: rejoin_decision = 1;
/// The option that was given to rejoin_approval_select.
pub const REJOIN_SELECTED: rejoin_decision = 2;

/// Decides on a turn's tool calls.
pub struct rejoin_approver(pub(super) Approver);

/// One decision in progress.
pub struct rejoin_approval {
    cancelled: Receiver<()>,
    selected: Mutex<Option<String>>,
}

/// Decides on one tool call. It runs on the thread that asked, so it holds up only that turn; turns
/// that share an approver may call it at the same time. `call` and `approval` last until it
/// returns.
pub type rejoin_approver_callback = Option<
    extern "C-unwind" fn(
        user_data: *mut c_void,
        call: &rejoin_tool_call,
        approval: &rejoin_approval,
    ) -> rejoin_decision,
>;

/// An approver of your own.
/// Threads: any. Ownership: takes `user_data`, until this handle and those of its turns are freed;
/// gives `out`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_approver_new(
    callback: rejoin_approver_callback,
    user_data: *mut c_void,
    destroy: rejoin_destructor,
    out: Option<&mut *mut rejoin_approver>,
) -> rejoin_status {
    let data = UserData::new(user_data, destroy);
    give(out, || {
        check!(callback);
        Ok(rejoin_approver(Approver::new(move |call, cancelled| {
            let approval = rejoin_approval {
                cancelled: cancelled.clone(),
                selected: Mutex::default(),
            };
            let call = call.clone().into();
            Ok(
                match callbacks::run(|| callback(data.get(), &call, &approval)) {
                    Some(REJOIN_ALLOW) => Decision::Allow,
                    Some(REJOIN_SELECTED) => approval
                        .selected
                        .into_inner()
                        .map_or(Decision::Deny, Decision::Select),
                    _ => Decision::Deny,
                },
            )
        })))
    })
}

/// Turns that use it go on doing so.
/// Threads: exclusive. Ownership: takes `approver`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_approver_free(approver: Option<Box<rejoin_approver>>) {
    free(approver);
}

/// Allows every call.
/// Threads: any. Ownership: the result is static.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_approver_allow_all() -> Option<&'static rejoin_approver> {
    static APPROVER: LazyLock<rejoin_approver> =
        LazyLock::new(|| rejoin_approver(Approver::allow_all()));
    value(|| Ok(Some(&*APPROVER)))
}

/// Denies every call.
/// Threads: any. Ownership: the result is static.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_approver_deny_all() -> Option<&'static rejoin_approver> {
    static APPROVER: LazyLock<rejoin_approver> =
        LazyLock::new(|| rejoin_approver(Approver::deny_all()));
    value(|| Ok(Some(&*APPROVER)))
}

/// Denies sensitive calls and allows the rest.
/// Threads: any. Ownership: the result is static.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_approver_deny_sensitive() -> Option<&'static rejoin_approver> {
    static APPROVER: LazyLock<rejoin_approver> =
        LazyLock::new(|| rejoin_approver(Approver::deny_sensitive()));
    value(|| Ok(Some(&*APPROVER)))
}

/// Puts sensitive calls to the session's clients and subscribers, waiting for one if need be, and
/// allows the rest.
/// Threads: any. Ownership: the result is static.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_approver_ask_clients() -> Option<&'static rejoin_approver> {
    static APPROVER: LazyLock<rejoin_approver> =
        LazyLock::new(|| rejoin_approver(Approver::ask_clients()));
    value(|| Ok(Some(&*APPROVER)))
}

/// Sleeps, or returns REJOIN_ERR_CANCELLED as soon as the turn is cancelled. An approver that waits
/// should call it.
/// Threads: any. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_approval_sleep(
    approval: Option<&rejoin_approval>,
    milliseconds: u64,
) -> rejoin_status {
    status(|| {
        check!(approval);
        let is_cancelled = approval
            .cancelled
            .recv_timeout(duration(milliseconds))
            .is_err_and(|e| e.is_disconnected());
        if is_cancelled {
            Err(Error::Cancelled.into())
        } else {
            Ok(())
        }
    })
}

/// Names the option that REJOIN_SELECTED stands for. One that the call did not offer denies.
/// Threads: any. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_approval_select(
    approval: Option<&rejoin_approval>,
    option_id: CText,
) -> rejoin_status {
    status(|| {
        check!(approval, option_id);
        *approval.selected.lock() = Some(option_id.to_owned());
        Ok(())
    })
}
