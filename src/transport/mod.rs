//! Carries ACP over stdio, Unix sockets, WebSockets and any `Read + Write` pair. It knows nothing
//! of what lines mean.

#[cfg(feature = "websocket")]
#[cfg_attr(not(feature = "web"), allow(dead_code))]
pub mod http;
mod listener;
mod server;
pub(crate) mod socket;
mod unix;
#[cfg(feature = "websocket")]
pub(crate) mod websocket;

pub use self::listener::Listener;
pub use self::server::Server;
#[cfg(feature = "web")]
pub(crate) use self::socket::{SocketReader, SocketSink, send_all};
pub use self::unix::connect_unix;
#[cfg(feature = "web")]
pub(crate) use self::unix::{listen_unix_with, unix_peer};
#[cfg(feature = "tls")]
pub use self::websocket::TlsIdentity;
#[cfg(feature = "websocket")]
pub use self::websocket::WebSocketOptions;
