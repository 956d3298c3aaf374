//! WebSockets, by RFC 6455. `tungstenite` parses the upgrade and the headers of frames. Payloads
//! go through our own buffers, because its buffers never shrink, and because an overlong message
//! must not end the connection.

mod connect;
mod connection;
mod frame_reader;
mod frame_writer;
mod input;
mod listen;
mod upgrade;

pub(crate) use self::connect::Url;
pub use self::listen::WebSocketOptions;
