//! What a read from a subscription, a client or a queue can find.

use super::status::{Failure, REJOIN_ERR_CLOSED};
use crate::CloseReason;

/// What a read found. Skip an event that you do not know.
pub type rejoin_event = i32;
/// Nothing: the read failed.
pub const REJOIN_EVENT_NONE: rejoin_event = 0;
/// One record or more.
pub const REJOIN_EVENT_RECORD: rejoin_event = 1;
/// History has ended, and what follows is live. It comes once, unless the attach ends first.
pub const REJOIN_EVENT_CAUGHT_UP: rejoin_event = 2;
/// A permission request. See rejoin_subscription_take_question.
pub const REJOIN_EVENT_QUESTION: rejoin_event = 3;
/// A question or a request needs no answer any more. See rejoin_subscription_withdrawn.
pub const REJOIN_EVENT_WITHDRAWN: rejoin_event = 4;
/// A request or notification from the agent, if the attach "serves" its method. See
/// rejoin_subscription_take_request.
pub const REJOIN_EVENT_REQUEST: rejoin_event = 5;
/// The first event of a client, and of an attach in the "background".
pub const REJOIN_EVENT_ATTACHED: rejoin_event = 6;
/// The answer to one of a client's prompts. Its text came as records. From a queue: the `pending`
/// that came with this tag has its answer.
pub const REJOIN_EVENT_ANSWER: rejoin_event = 7;
/// A client has lost its connection and is trying again. REJOIN_EVENT_CAUGHT_UP follows its return.
pub const REJOIN_EVENT_DISCONNECTED: rejoin_event = 8;
/// From a queue: the subscription with this tag may have an event.
pub const REJOIN_EVENT_READABLE: rejoin_event = 9;
/// From a queue: a rejoin_queue_call has ended.
pub const REJOIN_EVENT_RESULT: rejoin_event = 10;
/// From a queue: a rejoin_queue_prompt has become a turn, or by its status was refused.
pub const REJOIN_EVENT_ACCEPTED: rejoin_event = 11;
/// From a queue: something has happened to a session, or the feed has lagged.
pub const REJOIN_EVENT_FEED: rejoin_event = 12;

/// Why a subscription ended.
pub type rejoin_close_reason = i32;
/// No read has found it closed.
pub const REJOIN_CLOSE_NONE: rejoin_close_reason = 0;
/// By rejoin_subscription_close.
pub const REJOIN_CLOSE_DETACHED: rejoin_close_reason = 1;
/// The host closed. Every record was delivered first.
pub const REJOIN_CLOSE_SHUTDOWN: rejoin_close_reason = 2;
/// The session was deleted.
pub const REJOIN_CLOSE_DELETED: rejoin_close_reason = 3;
/// Its grant expired.
pub const REJOIN_CLOSE_REVOKED: rejoin_close_reason = 4;
/// The session's storage failed.
pub const REJOIN_CLOSE_FAILED: rejoin_close_reason = 5;

/// The reason's number, and what a read fails with.
pub(super) fn closed(reason: CloseReason) -> (rejoin_close_reason, Failure) {
    let (number, words) = match reason {
        CloseReason::Detached => (REJOIN_CLOSE_DETACHED, "the subscription was closed"),
        CloseReason::Shutdown => (REJOIN_CLOSE_SHUTDOWN, "the host has closed"),
        CloseReason::Deleted => (REJOIN_CLOSE_DELETED, "the session was deleted"),
        CloseReason::Revoked => (REJOIN_CLOSE_REVOKED, "the grant has expired"),
        CloseReason::Failed => (REJOIN_CLOSE_FAILED, "the session's storage failed"),
    };
    (number, Failure::Plain(REJOIN_ERR_CLOSED, words))
}
