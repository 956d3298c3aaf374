//! The client's side of the opening handshake.

use std::io::{self, BufReader};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use tungstenite::HandshakeError;
use tungstenite::http::Uri;
use tungstenite::protocol::Role;

use super::connection::{Connection, MessageSink, MessageSource};
use super::input::{Input, Wait};
use super::stream::Stream;
use crate::error::{Error, Result};
use crate::limits::Limits;

/// A `ws://` or `wss://` URL.
pub(crate) struct Url {
    #[cfg(feature = "tls")]
    tls: Option<super::tls::Connector>,
    pub(crate) scheme: String,
    /// `HOST:PORT`.
    pub(crate) address: String,
    /// With its query, which may hold a secret.
    path: String,
}

impl Url {
    pub(crate) fn parse(url: &str) -> Result<Self> {
        let invalid = || Error::invalid("the URL must be ws://HOST:PORT or wss://HOST:PORT");
        let uri: Uri = url.parse().map_err(|_| invalid())?;
        let (Some(scheme @ ("ws" | "wss")), Some(host)) = (uri.scheme_str(), uri.host()) else {
            return Err(invalid());
        };
        let is_secure = scheme == "wss";
        if is_secure && cfg!(not(feature = "tls")) {
            return Err(Error::invalid("a wss:// URL needs the feature `tls`"));
        }
        let port = uri.port_u16().unwrap_or(if is_secure { 443 } else { 80 });
        let path = uri.path_and_query().map(|path| path.as_str());
        Ok(Self {
            #[cfg(feature = "tls")]
            tls: is_secure
                .then(|| super::tls::Connector::new(host))
                .transpose()?,
            scheme: scheme.to_owned(),
            address: format!("{host}:{port}"),
            path: path.filter(|path| path.len() > 1).unwrap_or("/acp").into(),
        })
    }

    fn open(&self, silence: Duration) -> io::Result<Stream> {
        let socket = TcpStream::connect(&self.address)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(silence))?;
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            let plain = tls.connect(socket)?;
            plain.set_read_timeout(Some(silence))?;
            return Ok(Stream::new(plain));
        }
        Ok(Stream::new(socket))
    }

    pub(crate) fn connect(&self) -> io::Result<(MessageSource, MessageSink, Arc<Stream>)> {
        // The server pings, so a long silence means that the link is dead.
        let ping_interval = Limits::default().ping_interval;
        let silence = 3 * ping_interval;
        let socket = Arc::new(self.open(silence)?);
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
