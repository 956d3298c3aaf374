//! Carries ACP over stdio, Unix sockets, WebSockets and any `Read + Write` pair. It knows nothing
//! of what lines mean.

mod listener;
mod server;
mod unix;
#[cfg(feature = "websocket")]
pub(crate) mod websocket;

pub use self::listener::Listener;
pub(crate) use self::listener::Shared;
pub use self::server::Server;
pub(crate) use self::unix::SocketSink;
pub use self::unix::connect_unix;
#[cfg(feature = "websocket")]
pub use self::websocket::WebSocketOptions;
