//! The server's side of the opening handshake.

use std::io::{self, BufRead, BufReader};
use std::time::{Duration, Instant};

use tungstenite::error::ProtocolError;
use tungstenite::handshake::machine::TryParse;
use tungstenite::handshake::server::{Request, create_response, write_response};
use tungstenite::http::{HeaderValue, StatusCode, header};

use super::input::Input;
use crate::access::{Peer, Transport};
use crate::random::random_hex;
use crate::transport::socket::send_all;

const MOST_REQUEST_BYTES: usize = 64 << 10;
/// The request is parsed from its start after each read, so the reads are bounded too.
const MOST_READS: usize = 512;
/// How long a client that is refused gets to read why.
pub(super) const REFUSAL_TIMEOUT: Duration = Duration::from_secs(1);

/// An HTTP error. It never quotes the request, which may hold a token.
pub(super) struct Refusal {
    status: StatusCode,
    why: String,
}

impl Refusal {
    pub(super) fn new(status: StatusCode, why: impl ToString) -> Self {
        Self {
            status,
            why: why.to_string(),
        }
    }

    /// Sends the response, and waits up to `timeout` for the client to close.
    pub(super) fn send(&self, input: &mut Input, timeout: Duration) {
        let Self { status, why } = self;
        let headers = match *status {
            StatusCode::UPGRADE_REQUIRED => {
                "Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\nConnection: Upgrade, close"
            }
            _ => "Connection: close",
        };
        let length = why.len();
        let response =
            format!("HTTP/1.1 {status}\r\n{headers}\r\nContent-Length: {length}\r\n\r\n{why}");
        if send_all(input.socket(), response.as_bytes()).is_ok() {
            input.discard_until_end(Instant::now() + timeout);
        }
    }
}

/// Reads the request and answers it. `None` if it was refused, or `answer` had a response for it.
pub(super) fn accept(
    input: &mut BufReader<Input>,
    origins: &[String],
    answer: impl FnOnce(&Request) -> Option<Vec<u8>>,
) -> io::Result<Option<Peer>> {
    let request = read_request(input)?;
    if let Some(response) = request.as_ref().and_then(answer) {
        send_all(input.get_ref().socket(), &response)?;
        let deadline = Instant::now() + REFUSAL_TIMEOUT;
        input.get_mut().discard_until_end(deadline);
        return Ok(None);
    }
    let checked = request
        .ok_or_else(not_an_upgrade)
        .and_then(|request| Ok((respond(&request, origins)?, request)));
    match checked {
        Ok((response, request)) => {
            send_all(input.get_ref().socket(), &response)?;
            Ok(Some(peer(&request)))
        }
        Err(refusal) => {
            tracing::debug!(why = refusal.why, "an upgrade was refused");
            refusal.send(input.get_mut(), REFUSAL_TIMEOUT);
            Ok(None)
        }
    }
}

/// `None` if it is malformed or too long. What follows the request stays in `input`.
fn read_request(input: &mut BufReader<Input>) -> io::Result<Option<Request>> {
    let mut head = Vec::new();
    for _ in 0..MOST_READS {
        let known = head.len();
        head.extend_from_slice(input.fill_buf()?);
        if head.len() == known {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        match Request::try_parse(&head) {
            Ok(Some((len, request))) => {
                input.consume(len.saturating_sub(known));
                return Ok(Some(request));
            }
            Ok(None) if head.len() <= MOST_REQUEST_BYTES => input.consume(head.len() - known),
            _ => break,
        }
    }
    Ok(None)
}

fn not_an_upgrade() -> Refusal {
    Refusal::new(StatusCode::BAD_REQUEST, "this is not a WebSocket upgrade")
}

fn respond(request: &Request, origins: &[String]) -> Result<Vec<u8>, Refusal> {
    if request.uri().path() != "/acp" {
        return Err(Refusal::new(StatusCode::NOT_FOUND, "the path is /acp"));
    }
    let headers = request.headers();
    let mut response = create_response(request).map_err(|error| match error {
        tungstenite::Error::Protocol(ProtocolError::MissingSecWebSocketVersionHeader)
            if headers.contains_key(header::SEC_WEBSOCKET_VERSION) =>
        {
            Refusal::new(StatusCode::UPGRADE_REQUIRED, "the WebSocket version is 13")
        }
        _ => not_an_upgrade(),
    })?;
    // A browser lets any page open a WebSocket to localhost, but always says whose page it is.
    let is_allowed = |origin: &HeaderValue| {
        origins
            .iter()
            .any(|allowed| allowed.as_bytes().eq_ignore_ascii_case(origin.as_bytes()))
    };
    if !headers.get_all(header::ORIGIN).iter().all(is_allowed) {
        let why = "this origin is not allowed";
        return Err(Refusal::new(StatusCode::FORBIDDEN, why));
    }
    let id = random_hex::<16>().map_err(internal)?;
    let id = id.parse().map_err(internal)?;
    response.headers_mut().insert("acp-connection-id", id);
    let mut bytes = Vec::new();
    write_response(&mut bytes, &response).map_err(internal)?;
    Ok(bytes)
}

fn internal(error: impl ToString) -> Refusal {
    Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error)
}

fn peer(request: &Request) -> Peer {
    let peer = Peer::new(Transport::WebSocket);
    let credentials = request
        .headers()
        .get(header::AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.split_once(' '));
    match credentials {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => {
            peer.with_token(token.trim())
        }
        _ => peer,
    }
}
