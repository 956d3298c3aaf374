//! WebSockets, by RFC 6455. `tungstenite` parses the upgrade and the headers of frames. Payloads
//! go through our own buffers, because its buffers never shrink, and because an overlong message
//! must not end the connection.

pub(crate) mod connect;
mod connection;
mod frame_reader;
mod frame_writer;
mod input;
mod listen;
mod stream;
#[cfg(feature = "tls")]
pub(crate) mod tls;
mod upgrade;

pub(crate) use self::connect::Url;
#[cfg(feature = "web")]
pub(crate) use self::listen::Site;
pub use self::listen::WebSocketOptions;
#[cfg(feature = "tls")]
pub use self::tls::TlsIdentity;
