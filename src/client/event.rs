//! What a client yields.

use serde_json::Value;

use crate::error::Result;
use crate::id::TurnId;
use crate::journal::RecordBuf;
use crate::session::{Answer, CloseReason, ToolCall};

/// What a [`Client`](crate::client::Client) yields.
#[derive(Debug)]
#[non_exhaustive]
pub enum ClientEvent {
    /// The next record.
    Record(RecordBuf),
    /// What follows is live. It comes after each attach, the first and those after a lost
    /// connection.
    CaughtUp,
    /// A permission request, for [`Client::choose`](crate::client::Client::choose).
    #[non_exhaustive]
    Question {
        /// Its id.
        id: u64,
        /// The call in question.
        call: ToolCall,
    },
    /// A form, for [`Client::fill`](crate::client::Client::fill). It comes only to an endpoint
    /// [with forms](crate::client::Endpoint::with_forms).
    #[non_exhaustive]
    Form {
        /// Its id.
        id: u64,
        /// The params of `elicitation/create`: `message` and `requestedSchema`.
        request: Value,
    },
    /// The question or form with this id needs no answer. One that a lost connection withdrew is asked
    /// again if it is open.
    Withdrawn(u64),
    /// One of this client's prompts has its id. It comes before the answer, perhaps after the
    /// prompt's first records, and again if the prompt is sent again.
    #[non_exhaustive]
    Accepted {
        /// What [`Client::prompt`](crate::client::Client::prompt) returned.
        prompt: u64,
        /// The id that its records have, and that [withdraws](crate::client::Client::withdraw) it.
        turn: TurnId,
    },
    /// The answer to one of this client's prompts. Its text came as records. A lost connection only
    /// delays it. It is `Error::Disconnected` if the prompt could not be sent again: it was
    /// cancelled, the client has closed, or the server knows no retry keys. Its `turn_completed`
    /// record then tells how it ended.
    #[non_exhaustive]
    Answer {
        /// What [`Client::prompt`](crate::client::Client::prompt) returned.
        prompt: u64,
        /// The answer.
        result: Result<Answer>,
    },
    /// The response to a [`Client::request`](crate::client::Client::request). It is
    /// `Error::Disconnected` if the connection was lost first.
    #[non_exhaustive]
    Response {
        /// What that call returned.
        request: u64,
        /// The response.
        result: Result<Value>,
    },
    /// The connection was lost, and the client is trying again.
    Disconnected,
    /// The last event: the server ended the attach for good, or refused to resume it. A session
    /// whose storage keeps failing ends with [`CloseReason::Failed`].
    Closed(Result<CloseReason>),
}
