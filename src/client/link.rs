//! One connection of a client, up to the point where it follows a session.

use serde_json::Value;

use super::endpoint::Endpoint;
use super::incoming::{Incoming, ServerMessage};
use super::outgoing::{Outgoing, Request};
use crate::error::{Error, Result};
use crate::jsonrpc::Reason;
use crate::offers::Offers;
use crate::peer;
use crate::session::VENDOR;

pub(super) struct Link {
    pub(super) incoming: Incoming,
    pub(super) outgoing: Outgoing,
}

impl Link {
    pub(super) fn open(endpoint: &Endpoint) -> Result<Self> {
        let offers = match endpoint.answers_forms {
            true => Offers::questions().with_forms(),
            false => Offers::questions(),
        };
        let (peer, outgoing) = peer::open(endpoint.dial()?, &offers)?;
        let mut link = Self {
            incoming: Incoming { peer, peeked: None },
            outgoing: Outgoing::new(outgoing),
        };
        let hello = match link.next_response() {
            // History needs no agent, and whatever does need it fails with the same cause.
            Err(Error::Rpc(error)) if Reason::given_in(&error) == Some(Reason::AgentDown) => {
                // Only this library gives a reason.
                link.outgoing.knows_retry_keys = true;
                return Ok(link);
            }
            hello => hello?,
        };
        if hello["agentCapabilities"]["_meta"].get(VENDOR).is_none() {
            return Err(Error::invalid(
                "the server does not offer the reattach extension",
            ));
        }
        link.outgoing.knows_retry_keys =
            hello["agentCapabilities"]["_meta"][VENDOR]["retryKey"] == true;
        Ok(link)
    }

    /// A server that turns a connection away says why and closes it, so a failed write is left to
    /// the next read to report.
    pub(super) fn send(&mut self, request: Request, method: &str, params: &Value) -> Result<()> {
        match self.outgoing.request(request, method, params) {
            Err(Error::Disconnected) => Ok(()),
            sent => sent,
        }
    }

    /// Sends the only open request, and waits for its response.
    pub(super) fn call(&mut self, method: &str, params: &Value) -> Result<Value> {
        self.send(Request::Call, method, params)?;
        self.next_response()
    }

    fn next_response(&mut self) -> Result<Value> {
        loop {
            match self.incoming.next()? {
                ServerMessage::Greeting(result) => return result,
                // An error with no id is the server's refusal of the connection or the line.
                ServerMessage::Response { wire_id, result } => {
                    self.outgoing.requests.take(&wire_id);
                    return result;
                }
                _ => {}
            }
        }
    }
}
