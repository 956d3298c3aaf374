//! The crate's one error type.

use std::io;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::id::{Offset, Owner, SessionId};

/// A chain of sources may be a circle.
const MOST_SOURCES: usize = 32;

/// The result of a call into this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Whatever an agent, an approver or a policy fails with.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a call failed, or why a turn has no answer.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There is no session with this id.
    #[error("unknown session")]
    UnknownSession,
    /// Admission failed. The reason goes to the log only.
    #[error("attach denied")]
    Denied,
    /// An argument is malformed.
    #[error("{0}")]
    Invalid(String),
    /// A limit was reached.
    #[error("over the limit `{name}` of {value}")]
    #[non_exhaustive]
    Limit {
        /// The field of [`Limits`](crate::Limits), or for a bound that is fixed, what it counts.
        name: &'static str,
        /// Its value.
        value: usize,
    },
    /// Pruning could not get down to the size, so it removed no session for that rule.
    #[error(
        "the sessions cannot be pruned to {max_bytes} bytes, since those that are in use or damaged take {kept_bytes}; none was removed for its size"
    )]
    #[non_exhaustive]
    SizeOutOfReach {
        /// What was asked for.
        max_bytes: u64,
        /// What the sessions that must be spared take.
        kept_bytes: u64,
    },
    /// Something that was synced can no longer be read.
    #[error("session {session} is damaged at offset {offset}: {cause}")]
    #[non_exhaustive]
    Damaged {
        /// The session.
        session: SessionId,
        /// The first record that cannot be trusted.
        offset: Offset,
        /// What is wrong there.
        cause: String,
    },
    /// A later release wrote this session.
    #[error(
        "session {session} is stored in format version {version}, which is newer than this release reads"
    )]
    #[non_exhaustive]
    NewerFormat {
        /// The session.
        session: SessionId,
        /// Its format version.
        version: u32,
    },
    /// Another host has this session open for writing.
    #[error("session {0} is held by another process, or by another host in this one")]
    Locked(SessionId),
    /// The host or the session is read-only.
    #[error("the session is read-only")]
    ReadOnly,
    /// Only the agent that created a session, named here, may be prompted in it.
    #[error("the session was created by a different agent, `{0}`")]
    OtherAgent(String),
    /// A system call failed.
    #[error("cannot {action}: {cause}")]
    #[non_exhaustive]
    Io {
        /// What was being done.
        action: String,
        /// What the system said.
        cause: Arc<io::Error>,
        #[doc(hidden)]
        #[source]
        origin: Origin,
    },
    /// The wanted offset lies beyond the end of the journal.
    #[error("the offset is past the end of the journal, which is at {high_watermark}")]
    #[non_exhaustive]
    PastEnd {
        /// The last offset in the journal.
        high_watermark: Offset,
    },
    /// The reader holds records that the journal has lost, and must start again from the first.
    #[error("the journal has diverged from what was received; load it from the start")]
    #[non_exhaustive]
    Diverged {
        /// The last offset in the journal.
        high_watermark: Offset,
    },
    /// The turn was cancelled, missed its deadline, or is over.
    /// [`PromptHandle::cancel_reason`](crate::PromptHandle::cancel_reason) tells which.
    #[error("cancelled")]
    Cancelled,
    /// The turn's work failed or panicked, or the agent dropped the turn. The text has that of each
    /// source of the error, and [`PromptHandle::cause`](crate::PromptHandle::cause) the error
    /// itself.
    #[error("the turn failed: {0}")]
    TurnFailed(String),
    /// The agent died or could not start.
    #[error("the agent is down: {0}")]
    AgentDown(String),
    /// The approver did not allow a tool call.
    #[error("permission denied")]
    NotAllowed,
    /// A tool call was allowed, and failed.
    #[error("a tool failed: {0}")]
    ToolFailed(String),
    /// No attached client can serve the agent's request.
    #[error("no capable client is attached")]
    NoClient,
    /// The host or the session has closed.
    #[error("the session is closed, or its host was shut down or dropped")]
    Closed,
    /// The call would wait for the thread that made it.
    #[error("this call would wait for its own thread")]
    WouldDeadlock,
    /// A [client](crate::client::Client) has no connection, or lost it before the answer came.
    #[error("there is no connection")]
    Disconnected,
    /// An error from a peer, or one for a peer. If a turn fails with it, an ACP client gets it as
    /// it is.
    #[error(transparent)]
    Rpc(#[from] RpcError),
}

/// Makes `source()` the `io::Error` itself, which can be downcast to, where an `Arc` cannot.
#[derive(Debug, Clone)]
pub struct Origin(Arc<io::Error>);

impl std::ops::Deref for Origin {
    type Target = io::Error;

    fn deref(&self) -> &io::Error {
        &self.0
    }
}

/// The two parts of an [`Error::AgentDown`]. Its public text has `cause` as the first line, and
/// nothing but this type joins or splits that.
pub(crate) struct Death<'a> {
    /// For anyone who may read the session.
    pub(crate) cause: &'a str,
    /// They may quote the agent's stderr, and so keys. Only the owner sees them, and they are never
    /// stored.
    pub(crate) last_words: Option<&'a str>,
}

impl<'a> Death<'a> {
    pub(crate) fn of(text: &'a str) -> Self {
        let parts = text.split_once('\n');
        Self {
            cause: parts.map_or(text, |(cause, _)| cause),
            last_words: parts.map(|(_, words)| words),
        }
    }
}

impl From<Death<'_>> for Error {
    fn from(Death { cause, last_words }: Death<'_>) -> Self {
        Self::AgentDown(last_words.map_or(cause.to_owned(), |words| format!("{cause}\n{words}")))
    }
}

impl Error {
    pub(crate) fn io(action: impl Into<String>, cause: impl Into<io::Error>) -> Self {
        let cause = Arc::new(cause.into());
        Self::Io {
            action: action.into(),
            origin: Origin(Arc::clone(&cause)),
            cause,
        }
    }

    pub(crate) fn invalid(what: impl ToString) -> Self {
        Self::Invalid(what.to_string())
    }

    /// The text for anyone who may read the session.
    pub(crate) fn shareable_text(&self) -> String {
        match self {
            Self::AgentDown(text) => Self::AgentDown(Death::of(text).cause.into()).to_string(),
            other => other.to_string(),
        }
    }

    /// Whether the process lacks descriptors or memory.
    pub(crate) fn is_scarcity(&self) -> bool {
        use rustix::io::Errno;
        matches!(self, Self::Io { cause, .. } if cause.kind() == io::ErrorKind::OutOfMemory
            || matches!(Errno::from_io_error(cause), Some(Errno::MFILE | Errno::NFILE)))
    }

    pub(crate) fn is_out_of_space(&self) -> bool {
        use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        matches!(self, Self::Io { cause, .. } if matches!(cause.kind(), StorageFull | QuotaExceeded | FileTooLarge))
    }

    /// Keeps our own errors as they are, and hands the text of any other to `wrap`, with that of
    /// its sources.
    pub(crate) fn from_agent(
        error: &(dyn std::error::Error + 'static),
        wrap: fn(String) -> Self,
    ) -> Self {
        if let Some(ours) = error.downcast_ref::<Self>() {
            return ours.clone();
        }
        if let Some(rpc) = error.downcast_ref::<RpcError>() {
            return Self::Rpc(rpc.clone());
        }
        let mut text = error.to_string();
        for source in
            std::iter::successors(error.source(), |error| error.source()).take(MOST_SOURCES)
        {
            let cause = source
                .downcast_ref::<Self>()
                .map_or_else(|| source.to_string(), Self::shareable_text);
            if !text.contains(&cause) {
                text = format!("{text}: {cause}");
            }
        }
        wrap(text)
    }

    /// For a client that asked for `session`. An agent's own error has an id that it does not know.
    pub(crate) fn naming(self, session: &str) -> Self {
        match self {
            Self::UnknownSession => {
                let data = serde_json::json!({"sessionId": session});
                Self::Rpc(RpcError::from(self).with_data(data))
            }
            Self::Rpc(mut error) => {
                let named = (error.data.as_mut()).and_then(|data| data.get_mut("sessionId"));
                if let Some(named) = named.filter(|named| named.is_string()) {
                    *named = session.into();
                }
                Self::Rpc(error)
            }
            other => other,
        }
    }
}

impl FromStr for SessionId {
    type Err = Error;

    /// Text that cannot be an id is an [`Error::UnknownSession`].
    fn from_str(text: &str) -> Result<Self> {
        Self::checked(text).ok_or(Error::UnknownSession)
    }
}

impl FromStr for Owner {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::checked(text).ok_or_else(|| Error::invalid(Self::RULE))
    }
}

impl From<io::Error> for Error {
    fn from(cause: io::Error) -> Self {
        Self::io("complete an I/O call", cause)
    }
}

/// A JSON-RPC error object.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct RpcError {
    /// The error's code.
    pub code: i32,
    /// One sentence for a person.
    pub message: String,
    /// Details for a program.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data: Option<Box<Value>>,
}

impl RpcError {
    /// The line is not JSON.
    pub const PARSE: i32 = -32700;
    /// The message is no request, or is over a limit.
    pub const INVALID_REQUEST: i32 = -32600;
    /// The method is not served.
    pub const METHOD_NOT_FOUND: i32 = -32601;
    /// The params are wrong.
    pub const INVALID_PARAMS: i32 = -32602;
    /// The request was fine, and failed.
    pub const INTERNAL: i32 = -32603;
    /// A login or a grant is needed.
    pub const AUTH_REQUIRED: i32 = -32000;
    /// There is no such session or file.
    pub const NOT_FOUND: i32 = -32002;
    /// The request was cancelled.
    pub const CANCELLED: i32 = -32800;

    /// An error with no `data`.
    pub fn new(code: i32, message: impl Into<String>) -> Self {
        Self {
            code,
            message: message.into(),
            data: None,
        }
    }

    /// The answer to a method that is not served.
    pub fn method_not_found() -> Self {
        Self::new(Self::METHOD_NOT_FOUND, "method not found")
    }

    /// The answer that makes a client offer the agent's ways to log in.
    pub fn auth_required() -> Self {
        Self::new(Self::AUTH_REQUIRED, "authentication required")
    }

    /// Adds details.
    #[must_use]
    pub fn with_data(mut self, data: Value) -> Self {
        self.data = Some(Box::new(data));
        self
    }
}
