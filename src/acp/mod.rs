//! JSON-RPC lines, the methods of ACP, and records as frames. It knows nothing of which transport
//! carries them.
//!
//! A connection has two threads. The reader (`reader`, `methods`) admits and dispatches, and never
//! writes. The pump (`pump`, `feed`) alone writes: replies from its outbox, and records from its
//! subscriptions. So a client that stops reading stalls its own pump and nothing else.

mod connection;
mod feed;
mod frames;
mod merge;
mod method;
mod methods;
mod outbox;
mod pump;
mod reader;
mod responses;
pub(crate) mod rider;

#[cfg(feature = "websocket")]
pub(crate) use self::connection::Standing;
pub(crate) use self::connection::{AtEnd, Service, Terms, serve};
