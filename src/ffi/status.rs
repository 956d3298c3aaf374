//! Numbered errors, and the last one of each thread.

use std::cell::RefCell;
use std::ffi::CString;
use std::{fmt, io};

use super::callbacks;
use crate::{BoxError, Error, RpcError};

/// REJOIN_OK or one of REJOIN_ERR_*. A number never changes its meaning; later releases may add
/// numbers.
pub type rejoin_status = i32;

/// Success.
pub const REJOIN_OK: rejoin_status = 0;
/// A required pointer is NULL.
pub const REJOIN_ERR_NULL: rejoin_status = 1;
/// Text is not UTF-8.
pub const REJOIN_ERR_UTF8: rejoin_status = 2;
/// An argument is malformed. Bad JSON is reported this way.
pub const REJOIN_ERR_INVALID: rejoin_status = 3;
/// The time ran out. Nothing was lost, and the call may be repeated.
pub const REJOIN_ERR_TIMEOUT: rejoin_status = 4;
/// The host, session, agent or subscription has closed.
pub const REJOIN_ERR_CLOSED: rejoin_status = 5;
/// The turn was cancelled, missed its deadline, or is over.
pub const REJOIN_ERR_CANCELLED: rejoin_status = 6;
/// There is no session with this id.
pub const REJOIN_ERR_UNKNOWN_SESSION: rejoin_status = 7;
/// The policy refused an attach, or a token is not valid.
pub const REJOIN_ERR_DENIED: rejoin_status = 8;
/// The approver did not allow a tool call.
pub const REJOIN_ERR_NOT_ALLOWED: rejoin_status = 9;
/// A limit was reached. The message names it.
pub const REJOIN_ERR_LIMIT: rejoin_status = 10;
/// A system call failed.
pub const REJOIN_ERR_IO: rejoin_status = 11;
/// Something that was synced can no longer be read.
pub const REJOIN_ERR_DAMAGED: rejoin_status = 12;
/// A later release wrote this session.
pub const REJOIN_ERR_NEWER_FORMAT: rejoin_status = 13;
/// Another host has the session open for writing.
pub const REJOIN_ERR_LOCKED: rejoin_status = 14;
/// The host or the session is read-only.
pub const REJOIN_ERR_READ_ONLY: rejoin_status = 15;
/// An agent of another name created the session.
pub const REJOIN_ERR_OTHER_AGENT: rejoin_status = 16;
/// The offset lies beyond the end of the journal.
pub const REJOIN_ERR_PAST_END: rejoin_status = 17;
/// The reader holds records that the journal has lost, and must start again from the first.
pub const REJOIN_ERR_DIVERGED: rejoin_status = 18;
/// The turn or a callback failed, or the agent left the turn unanswered.
pub const REJOIN_ERR_FAILED: rejoin_status = 19;
/// The agent died or could not start.
pub const REJOIN_ERR_AGENT_DOWN: rejoin_status = 20;
/// No attached client can serve the agent's request.
pub const REJOIN_ERR_NO_CLIENT: rejoin_status = 21;
/// The call would wait for the thread that made it.
pub const REJOIN_ERR_WOULD_DEADLOCK: rejoin_status = 22;
/// A JSON-RPC error. See rejoin_last_rpc_code.
pub const REJOIN_ERR_RPC: rejoin_status = 23;
/// The handle is past the point at which this call makes sense, or another thread is reading from
/// it.
pub const REJOIN_ERR_STATE: rejoin_status = 24;
/// A bug in the library was caught before it reached your code.
pub const REJOIN_ERR_PANIC: rejoin_status = 25;
/// This process was forked from one that had made a host, a client or a logger. Every call fails
/// so, and every *_free does nothing.
pub const REJOIN_ERR_FORKED: rejoin_status = 26;

pub(super) type Result<T = (), E = Failure> = std::result::Result<T, E>;

/// It is put into words only when C asks, so a timeout in a `poll` loop allocates nothing.
#[derive(Clone)]
pub(super) enum Failure {
    Library(Error),
    Null(&'static str),
    NotUtf8(&'static str),
    Plain(rejoin_status, &'static str),
    Worded(rejoin_status, String),
}

impl Failure {
    pub(super) fn timeout() -> Self {
        Self::Plain(REJOIN_ERR_TIMEOUT, "the time ran out")
    }

    pub(super) fn invalid(what: impl ToString) -> Self {
        Self::Worded(REJOIN_ERR_INVALID, what.to_string())
    }

    pub(super) fn io(action: &str, cause: io::Error) -> Self {
        Self::Worded(REJOIN_ERR_IO, format!("cannot {action}: {cause}"))
    }

    /// A failure of the C program's own.
    pub(super) fn reported(rpc_code: i32, message: &str) -> Self {
        match rpc_code {
            0 => Self::Worded(REJOIN_ERR_FAILED, message.to_owned()),
            code => Self::Library(RpcError::new(code, message).into()),
        }
    }

    pub(super) fn status(&self) -> rejoin_status {
        match self {
            Self::Library(error) => status_of(error),
            Self::Null(_) => REJOIN_ERR_NULL,
            Self::NotUtf8(_) => REJOIN_ERR_UTF8,
            Self::Plain(status, _) | Self::Worded(status, _) => *status,
        }
    }

    /// Makes this the thread's last error.
    #[cold]
    pub(super) fn record(self) -> rejoin_status {
        let status = self.status();
        // A thread that is exiting has lost its slot, and gets the number alone.
        let _ = LAST.try_with(|last| last.replace(Some((self, None))));
        status
    }

    pub(super) fn boxed(self) -> BoxError {
        match self {
            Self::Library(error) => error.into(),
            other => other.to_string().into(),
        }
    }
}

pub(super) fn status_of(error: &Error) -> rejoin_status {
    match error {
        Error::UnknownSession => REJOIN_ERR_UNKNOWN_SESSION,
        Error::Denied => REJOIN_ERR_DENIED,
        Error::Invalid(_) => REJOIN_ERR_INVALID,
        Error::Limit { .. } | Error::SizeOutOfReach { .. } => REJOIN_ERR_LIMIT,
        Error::Damaged { .. } => REJOIN_ERR_DAMAGED,
        Error::NewerFormat { .. } => REJOIN_ERR_NEWER_FORMAT,
        Error::Locked(_) => REJOIN_ERR_LOCKED,
        Error::ReadOnly => REJOIN_ERR_READ_ONLY,
        Error::OtherAgent(_) => REJOIN_ERR_OTHER_AGENT,
        Error::Io { .. } => REJOIN_ERR_IO,
        Error::PastEnd { .. } => REJOIN_ERR_PAST_END,
        Error::Diverged { .. } => REJOIN_ERR_DIVERGED,
        Error::Cancelled => REJOIN_ERR_CANCELLED,
        Error::TurnFailed(_) | Error::ToolFailed(_) => REJOIN_ERR_FAILED,
        Error::AgentDown(_) => REJOIN_ERR_AGENT_DOWN,
        Error::NotAllowed => REJOIN_ERR_NOT_ALLOWED,
        Error::NoClient => REJOIN_ERR_NO_CLIENT,
        Error::Closed | Error::Disconnected => REJOIN_ERR_CLOSED,
        Error::WouldDeadlock => REJOIN_ERR_WOULD_DEADLOCK,
        Error::Rpc(_) => REJOIN_ERR_RPC,
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Library(error)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Library(error) => error.fmt(f),
            Self::Null(name) => write!(f, "`{name}` is NULL"),
            Self::NotUtf8(name) => write!(f, "`{name}` is not UTF-8"),
            Self::Plain(_, words) => f.write_str(words),
            Self::Worded(_, words) => f.write_str(words),
        }
    }
}

thread_local! {
    pub(super) static LAST: RefCell<Option<(Failure, Option<CString>)>> = const { RefCell::new(None) };
}

/// Runs a callback that returns a status. If it passes on the status of its last failed call, that
/// error is the cause.
pub(super) fn outcome_of(callback: impl FnOnce() -> rejoin_status) -> Result<(), BoxError> {
    LAST.take();
    match callbacks::run(callback).ok_or(Error::Closed)? {
        REJOIN_OK => Ok(()),
        status => Err(match LAST.take() {
            Some((failure, _)) if failure.status() == status => failure.boxed(),
            _ => format!("a callback returned the status {status}").into(),
        }),
    }
}
