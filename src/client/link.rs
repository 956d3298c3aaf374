//! One connection of a client, up to the point where it follows a session.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

use serde_json::{Value, json};

use super::endpoint::Endpoint;
use crate::error::{Error, Result, RpcError};
use crate::id::{Epoch, Offset};
use crate::jsonrpc::{self, Message};
use crate::jsonrpc::{Line, Sink, Source};
use crate::session::VENDOR;

/// The id of the calls that are waited for, one at a time.
const CALL_ID: u64 = 0;
pub(super) const LOAD_ID: u64 = 1;
pub(super) const FIRST_FREE_ID: u64 = 2;
/// The largest record, and its frame.
const LONGEST_LINE: usize = (1 << 30) + 4096;

/// Makes a blocked read return.
pub(super) struct HangUp(pub(super) Option<Arc<dyn AsFd + Send + Sync>>);

impl HangUp {
    /// Returns whether this transport can.
    pub(super) fn now(&self) -> bool {
        self.0
            .as_ref()
            .map(|socket| rustix::net::shutdown(socket.as_fd(), rustix::net::Shutdown::Both))
            .is_some()
    }
}

pub(super) struct Incoming {
    source: Box<dyn Source>,
    line: Vec<u8>,
    /// The line was looked at, and is to be read again.
    pub(super) repeat: bool,
}

impl Incoming {
    /// `None` for a line that is no message.
    pub(super) fn next(&mut self) -> Result<Option<Message<'_>>> {
        if !std::mem::take(&mut self.repeat) {
            self.line.clear();
            self.line.shrink_to(64 << 10);
            match self
                .source
                .read(&mut self.line, LONGEST_LINE)
                .map_err(lost)?
            {
                Line::Whole => {}
                Line::TooLong => {
                    return Err(Error::Limit {
                        name: "message_bytes",
                        value: LONGEST_LINE,
                    });
                }
                Line::End => return Err(lost(io::ErrorKind::UnexpectedEof.into())),
            }
        }
        Ok(str::from_utf8(&self.line)
            .ok()
            .and_then(|line| jsonrpc::parse(line.trim()).ok()))
    }
}

pub(super) struct Link {
    pub(super) incoming: Incoming,
    pub(super) sink: Box<dyn Sink>,
    pub(super) hang_up: HangUp,
}

impl Link {
    pub(super) fn open(endpoint: &Endpoint) -> Result<Self> {
        let (source, sink, hang_up) = endpoint.dial()?;
        let mut link = Self {
            incoming: Incoming {
                source,
                line: Vec::new(),
                repeat: false,
            },
            sink,
            hang_up,
        };
        let info = json!({"name": "rejoin", "version": env!("CARGO_PKG_VERSION")});
        let hello = link.call(
            "initialize",
            &json!({"protocolVersion": 1, "clientCapabilities": {}, "clientInfo": info}),
        )?;
        if hello["agentCapabilities"]["_meta"].get(VENDOR).is_none() {
            return Err(Error::invalid(
                "the server does not offer the reattach extension",
            ));
        }
        Ok(link)
    }

    pub(super) fn send(&mut self, id: u64, method: &str, params: &Value) -> Result<()> {
        self.sink
            .write(jsonrpc::call(Some(id), method, params).as_bytes())
            .map_err(lost)
    }

    pub(super) fn call(&mut self, method: &str, params: &Value) -> Result<Value> {
        // A server that turns a connection away says why and hangs up, so a failed write is left to
        // the read to report.
        if self.send(CALL_ID, method, params).is_err() {
            self.sink.close();
        }
        loop {
            // An error with no id is the server's refusal of the connection or the line.
            if let Some(Message::Response { result, .. }) = self.incoming.next()? {
                return serde_json::from_str(result.map_err(typed)?).map_err(Error::invalid);
            }
        }
    }
}

fn lost(error: io::Error) -> Error {
    Error::io("talk to the server", error)
}

pub(super) fn epoch(response: &Value) -> Epoch {
    response["_meta"][VENDOR]["epoch"]
        .as_str()
        .unwrap_or_default()
        .into()
}

/// The errors that a caller may want to tell apart get their own variants back.
pub(super) fn typed(error: RpcError) -> Error {
    let data = error.data.as_deref().unwrap_or(&Value::Null);
    match (error.code, data["highWatermark"].as_u64().map(Offset)) {
        (RpcError::NOT_FOUND, _) => Error::UnknownSession,
        (RpcError::AUTH_REQUIRED, _) if error.message == Error::Denied.to_string() => Error::Denied,
        (RpcError::INVALID_PARAMS, Some(high_watermark)) if data["reason"] == "diverged" => {
            Error::Diverged { high_watermark }
        }
        (RpcError::INVALID_PARAMS, Some(high_watermark)) => Error::PastEnd { high_watermark },
        _ => Error::Rpc(error),
    }
}
