//! WebSockets, by RFC 6455. `tungstenite` parses the upgrade and the headers of frames. Payloads
//! go through our own buffers, because its buffers never shrink, and because an overlong message
//! must not end the connection.

mod connect;
mod connection;
mod frame_reader;
mod frame_writer;
mod input;
mod listen;
mod stream;
#[cfg(feature = "tls")]
mod tls;
mod upgrade;

pub(crate) use self::connect::Url;
#[cfg(feature = "web")]
pub(crate) use self::listen::Site;
pub use self::listen::WebSocketOptions;
#[cfg(feature = "tls")]
pub use self::tls::TlsIdentity;
#[cfg(feature = "s3")]
pub(crate) use self::tls::provider;
