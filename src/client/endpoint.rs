//! Where a client connects, again and again if need be.

use std::fmt;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::peer::Streams;
use crate::session::VENDOR;
use crate::transport::connect_unix;

/// How to reach a server.
#[derive(Clone)]
pub struct Endpoint {
    name: String,
    dial: Arc<dyn Fn() -> io::Result<Streams> + Send + Sync>,
    token: Option<String>,
    pub(super) answers_forms: bool,
}

impl Endpoint {
    /// A Unix socket.
    pub fn unix(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        Self::new(path.display().to_string(), move || {
            connect_unix(&path).map(Streams::unix)
        })
    }

    /// A `ws://` URL or, with the feature `tls`, a `wss://` one, whose certificate the system must
    /// trust. Its path is `/acp` if it has none.
    #[cfg(feature = "websocket")]
    pub fn websocket(url: &str) -> Result<Self> {
        let url = crate::transport::websocket::Url::parse(url)?;
        let name = format!("{}://{}", url.scheme, url.address);
        Ok(Self::new(name, move || Streams::websocket(&url)))
    }

    /// Any pair of streams, such as a child's pipes. `connect` is called for each connection.
    pub fn from_fn<R, W>(connect: impl Fn() -> io::Result<(R, W)> + Send + Sync + 'static) -> Self
    where
        R: Read + Send + 'static,
        W: Write + Send + 'static,
    {
        Self::new("the server".to_owned(), move || {
            connect().map(|(reader, writer)| Streams::pair(reader, writer))
        })
    }

    /// Presents this `RXC1` token with each attach, creation and list.
    #[must_use]
    pub fn with_token(mut self, token: impl Into<String>) -> Self {
        self.token = Some(token.into().trim().to_owned());
        self
    }

    /// Says that the client answers forms, so that it gets each as a
    /// [`ClientEvent::Form`](super::ClientEvent::Form).
    #[must_use]
    pub fn with_forms(mut self) -> Self {
        self.answers_forms = true;
        self
    }

    fn new(name: String, dial: impl Fn() -> io::Result<Streams> + Send + Sync + 'static) -> Self {
        Self {
            name,
            dial: Arc::new(dial),
            token: None,
            answers_forms: false,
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
