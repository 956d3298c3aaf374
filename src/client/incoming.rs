//! What the server sends, decoded.

use serde::Deserialize;
use serde_json::Value;

use super::record::read_record;
use crate::error::{Error, Result, RpcError};
use crate::id::{Epoch, Offset, TurnId};
use crate::journal::RecordBuf;
use crate::jsonrpc::{self, Message};
use crate::peer::{self, Heard};
use crate::session::{CloseReason, ToolCall, VENDOR};

pub(super) enum ServerMessage {
    Greeting(Result<Value>),
    /// `None` if the frame is malformed.
    Record(Option<RecordBuf>),
    /// The epoch of the records that follow.
    Epoch(Epoch),
    Closed(CloseReason),
    Question {
        wire_id: String,
        call: ToolCall,
    },
    Form {
        wire_id: String,
        request: Value,
    },
    Accepted {
        request: u64,
        turn: TurnId,
    },
    Withdrawn {
        wire_id: String,
    },
    UnknownRequest {
        wire_id: String,
    },
    Response {
        wire_id: String,
        result: Result<Value>,
    },
    Ignored,
}

/// The reading half of a connection.
pub(super) struct Incoming {
    pub(super) peer: peer::Incoming,
    pub(super) peeked: Option<ServerMessage>,
}

impl Incoming {
    /// It fails only when the connection is lost.
    pub(super) fn next(&mut self) -> Result<ServerMessage> {
        if let Some(message) = self.peeked.take() {
            return Ok(message);
        }
        Ok(match self.peer.next()? {
            Heard::Greeting(result) => ServerMessage::Greeting(read_result(result)),
            Heard::Message(message) => decode(message),
            // If it was a record, the next one shows the gap.
            Heard::Garbled => ServerMessage::Ignored,
        })
    }

    /// Waits for the next message, and leaves it to be taken.
    pub(super) fn peek(&mut self) -> Result<&ServerMessage> {
        let message = self.next()?;
        Ok(self.peeked.insert(message))
    }
}

fn read_result(result: Result<&str, RpcError>) -> Result<Value> {
    serde_json::from_str(result.map_err(typed)?).map_err(Error::invalid)
}

fn decode(message: Message<'_>) -> ServerMessage {
    match message {
        Message::Response { id, result } => ServerMessage::Response {
            wire_id: id.to_owned(),
            result: read_result(result),
        },
        Message::Call {
            id: Some(id),
            method,
            params,
        } => {
            let wire_id = id.to_owned();
            match (method.as_str(), ToolCall::from_request(value(params))) {
                ("session/request_permission", Ok(call)) => {
                    ServerMessage::Question { wire_id, call }
                }
                ("elicitation/create", _) => ServerMessage::Form {
                    wire_id,
                    request: value(params),
                },
                _ => ServerMessage::UnknownRequest { wire_id },
            }
        }
        Message::Call { method, params, .. } => {
            decode_notification(&method, params).unwrap_or(ServerMessage::Ignored)
        }
    }
}

fn decode_notification(method: &str, params: &str) -> Option<ServerMessage> {
    Some(match method {
        "session/update" | "_raxol/session.record" => ServerMessage::Record(read_record(params)),
        "_raxol/session.epoch" => ServerMessage::Epoch(value(params)["epoch"].as_str()?.into()),
        "_raxol/session.closed" => ServerMessage::Closed(
            CloseReason::deserialize(&value(params)["reason"]).unwrap_or(CloseReason::Failed),
        ),
        "_rejoin/prompt.accepted" => {
            let params = value(params);
            ServerMessage::Accepted {
                request: params["requestId"].as_u64()?,
                turn: TurnId::deserialize(&params["turnId"]).ok()?,
            }
        }
        "$/cancel_request" => ServerMessage::Withdrawn {
            wire_id: jsonrpc::cancelled_id(params)?.to_owned(),
        },
        _ => return None,
    })
}

fn value(params: &str) -> Value {
    serde_json::from_str(params).unwrap_or_default()
}

/// The epoch in the response to a load or to `session/new`.
pub(super) fn epoch_of(response: &Value) -> Epoch {
    response["_meta"][VENDOR]["epoch"]
        .as_str()
        .unwrap_or_default()
        .into()
}

/// The errors that a caller may want to tell apart get their own variants back.
fn typed(error: RpcError) -> Error {
    let data = error.data.as_deref().unwrap_or(&Value::Null);
    match (error.code, data["highWatermark"].as_u64().map(Offset)) {
        (RpcError::NOT_FOUND, _) => Error::UnknownSession,
        _ if error.is_denial() => Error::Denied,
        (RpcError::INVALID_PARAMS, Some(high_watermark)) if data["reason"] == "diverged" => {
            Error::Diverged { high_watermark }
        }
        (RpcError::INVALID_PARAMS, Some(high_watermark)) => Error::PastEnd { high_watermark },
        _ => Error::Rpc(error),
    }
}
