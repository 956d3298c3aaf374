//! The client's side of the opening handshake.

use std::io::{self, BufReader};
use std::net::TcpStream;
use std::sync::Arc;

use tungstenite::HandshakeError;
use tungstenite::http::Uri;
use tungstenite::protocol::Role;

use super::connection::{Connection, MessageSink, MessageSource};
use super::input::{Input, Wait};
use crate::error::{Error, Result};
use crate::limits::Limits;

/// A `ws://` URL.
pub(crate) struct Url {
    /// `HOST:PORT`.
    pub(crate) address: String,
    /// With its query, which may hold a secret.
    path: String,
}

impl Url {
    pub(crate) fn parse(url: &str) -> Result<Self> {
        let invalid =
            || Error::invalid("the URL must be ws://HOST:PORT; for TLS, connect through a tunnel");
        let uri: Uri = url.parse().map_err(|_| invalid())?;
        let (Some("ws"), Some(host)) = (uri.scheme_str(), uri.host()) else {
            return Err(invalid());
        };
        let path = uri.path_and_query().map(|path| path.as_str());
        Ok(Self {
            address: format!("{host}:{}", uri.port_u16().unwrap_or(80)),
            path: path.filter(|path| path.len() > 1).unwrap_or("/acp").into(),
        })
    }

    pub(crate) fn connect(&self) -> io::Result<(MessageSource, MessageSink, Arc<TcpStream>)> {
        let socket = Arc::new(TcpStream::connect(&self.address)?);
        socket.set_nodelay(true)?;
        // The server pings, so a long silence means that the link is dead.
        let ping_interval = Limits::default().ping_interval;
        let silence = 3 * ping_interval;
        socket.set_read_timeout(Some(silence))?;
        match tungstenite::client(format!("ws://{}{}", self.address, self.path), &*socket) {
            Ok(_) => {}
            Err(HandshakeError::Failure(tungstenite::Error::Http(refusal))) => {
                let body = String::from_utf8_lossy(refusal.body().as_deref().unwrap_or_default());
                let printable = body.chars().filter(|letter| !letter.is_control());
                let why: String = printable.take(200).collect();
                return Err(io::Error::other(format!("{} {why}", refusal.status())));
            }
            Err(other) => return Err(io::Error::other(other.to_string())),
        }
        let input = BufReader::new(Input::new(&socket, Wait::For(silence)));
        let (source, sink) = Connection::new(input, Role::Client).split(ping_interval);
        Ok((source, sink, socket))
    }
}
