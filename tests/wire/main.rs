//! The ACP server, admission and the client, through the public API and real sockets.
#![allow(clippy::unwrap_used, missing_docs)]

mod admission;
mod agent_calls;
mod attach;
mod client;
mod client_script;
mod conformance;
mod expiry;
mod forking;
mod keys;
mod lifecycle;
mod limits;
mod lines;
mod listing;
mod managing;
mod methods;
mod offers;
mod permissions;
mod queue;
mod replay;
mod scopes;
mod support;
mod tenants;
mod tokens;
#[cfg(feature = "acp-v2")]
mod v2;
#[cfg(feature = "websocket")]
mod websocket;
#[cfg(feature = "websocket")]
mod websocket_closing;
