//! Where a client connects, again and again if need be.

use std::fmt;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::{Value, json};

use super::link::HangUp;
use crate::error::{Error, Result};
use crate::jsonrpc::{Lines, Sink, Source, Writes};
use crate::session::VENDOR;
use crate::transport::{Shared, SocketSink, connect_unix};

type Halves = (Box<dyn Source>, Box<dyn Sink>, HangUp);

/// How to reach a server.
#[derive(Clone)]
pub struct Endpoint {
    name: String,
    dial: Arc<dyn Fn() -> io::Result<Halves> + Send + Sync>,
    token: Option<String>,
}

impl Endpoint {
    /// A Unix socket.
    pub fn unix(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        Self::new(path.display().to_string(), move || {
            let socket = Arc::new(connect_unix(&path)?);
            let source = Lines::new(Shared(Arc::clone(&socket)));
            Ok((
                Box::new(source),
                Box::new(SocketSink(Arc::clone(&socket))),
                HangUp(Some(socket)),
            ))
        })
    }

    /// A `ws://` URL. Its path is `/acp` if it has none.
    #[cfg(feature = "websocket")]
    pub fn websocket(url: &str) -> Result<Self> {
        use crate::transport::websocket::{Pulse, split};
        use tungstenite::{HandshakeError, http::Uri};

        let uri = url
            .parse::<Uri>()
            .ok()
            .filter(|uri| uri.scheme_str() == Some("ws") && uri.host().is_some());
        let uri = uri.ok_or_else(|| {
            Error::invalid("the URL must be ws://HOST:PORT; for TLS, connect through a tunnel")
        })?;
        let address = format!(
            "{}:{}",
            uri.host().unwrap_or_default(),
            uri.port_u16().unwrap_or(80)
        );
        let path = uri
            .path_and_query()
            .map(|path| path.as_str())
            .filter(|path| path.len() > 1)
            .unwrap_or("/acp");
        let url = format!("ws://{address}{path}");
        Ok(Self::new(format!("ws://{address}"), move || {
            let socket = Arc::new(std::net::TcpStream::connect(&address)?);
            socket.set_nodelay(true)?;
            // The server pings, so a long silence means that the link is dead.
            let interval = crate::Limits::default().ping_interval;
            socket.set_read_timeout(Some(3 * interval))?;
            tungstenite::client(&url, &*socket).map_err(|error| match error {
                HandshakeError::Failure(tungstenite::Error::Http(refusal)) => {
                    let why =
                        String::from_utf8_lossy(refusal.body().as_deref().unwrap_or_default());
                    let why: String = why
                        .chars()
                        .filter(|letter| !letter.is_control())
                        .take(200)
                        .collect();
                    io::Error::other(format!("{} {why}", refusal.status()))
                }
                other => io::Error::other(other.to_string()),
            })?;
            let (source, sink) = split(
                &socket,
                tungstenite::protocol::Role::Client,
                Arc::new(Pulse::new(interval)),
            );
            Ok((Box::new(source), Box::new(sink), HangUp(Some(socket))))
        }))
    }

    /// Any pair of streams, such as a child's pipes. `connect` is called for each connection.
    pub fn from_fn<R, W>(connect: impl Fn() -> io::Result<(R, W)> + Send + Sync + 'static) -> Self
    where
        R: Read + Send + 'static,
        W: Write + Send + 'static,
    {
        Self::new("the server".to_owned(), move || {
            let (reader, writer) = connect()?;
            Ok((
                Box::new(Lines::new(reader)),
                Box::new(Writes(writer)),
                HangUp(None),
            ))
        })
    }

    /// Presents this `RXC1` token with each attach.
    #[must_use]
    pub fn with_token(mut self, token: impl Into<String>) -> Self {
        self.token = Some(token.into().trim().to_owned());
        self
    }

    fn new(name: String, dial: impl Fn() -> io::Result<Halves> + Send + Sync + 'static) -> Self {
        Self {
            name,
            dial: Arc::new(dial),
            token: None,
        }
    }

    /// The `_meta` of a request, from the other fields of its rider.
    pub(super) fn meta(&self, mut rider: Value) -> Value {
        self.token
            .as_ref()
            .inspect(|token| rider["capability"] = token.as_str().into());
        json!({VENDOR: rider})
    }

    pub(super) fn dial(&self) -> Result<Halves> {
        (self.dial)().map_err(|error| Error::io(format!("connect to {}", self.name), error))
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Endpoint").field(&self.name).finish()
    }
}
