//! Where a client connects, again and again if need be.

use std::fmt;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::jsonrpc::{Lines, Sink, Source, Writes};
use crate::session::VENDOR;
use crate::transport::{SocketReader, SocketSink, connect_unix};

/// A new connection.
pub(super) struct Streams {
    pub(super) source: Box<dyn Source>,
    pub(super) sink: Box<dyn Sink>,
    /// Shutting it down ends a blocked read or write. A caller's own pair of streams has none.
    pub(super) socket: Option<Arc<dyn AsFd + Send + Sync>>,
}

/// How to reach a server.
#[derive(Clone)]
pub struct Endpoint {
    name: String,
    dial: Arc<dyn Fn() -> io::Result<Streams> + Send + Sync>,
    token: Option<String>,
}

impl Endpoint {
    /// A Unix socket.
    pub fn unix(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        Self::new(path.display().to_string(), move || {
            let socket = Arc::new(connect_unix(&path)?);
            Ok(Streams {
                source: Box::new(Lines::new(SocketReader(Arc::clone(&socket)))),
                sink: Box::new(SocketSink(Arc::clone(&socket))),
                socket: Some(socket),
            })
        })
    }

    /// A `ws://` URL or, with the feature `tls`, a `wss://` one, whose certificate the system must
    /// trust. Its path is `/acp` if it has none.
    #[cfg(feature = "websocket")]
    pub fn websocket(url: &str) -> Result<Self> {
        let url = crate::transport::websocket::Url::parse(url)?;
        let name = format!("{}://{}", url.scheme, url.address);
        Ok(Self::new(name, move || {
            let (source, sink, socket) = url.connect()?;
            Ok(Streams {
                source: Box::new(source),
                sink: Box::new(sink),
                socket: Some(socket),
            })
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
            Ok(Streams {
                source: Box::new(Lines::new(reader)),
                sink: Box::new(Writes(writer)),
                socket: None,
            })
        })
    }

    /// Presents this `RXC1` token with each attach.
    #[must_use]
    pub fn with_token(mut self, token: impl Into<String>) -> Self {
        self.token = Some(token.into().trim().to_owned());
        self
    }

    fn new(name: String, dial: impl Fn() -> io::Result<Streams> + Send + Sync + 'static) -> Self {
        Self {
            name,
            dial: Arc::new(dial),
            token: None,
        }
    }

    /// The `_meta` of a request, from the other fields of its rider.
    pub(super) fn meta(&self, mut rider: Value) -> Value {
        if let Some(token) = &self.token {
            rider["capability"] = token.as_str().into();
        }
        json!({VENDOR: rider})
    }

    pub(super) fn dial(&self) -> Result<Streams> {
        (self.dial)().map_err(|error| Error::io(format!("connect to {}", self.name), error))
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Endpoint").field(&self.name).finish()
    }
}
