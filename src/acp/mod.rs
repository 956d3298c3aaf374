//! The methods of ACP, and records as frames. It knows nothing of which transport carries them.
//!
//! A connection has two threads. The reader admits and dispatches, and never writes. It leaves
//! whatever may wait for the disk or the agent to `workers`. The pump alone waits to write: replies from
//! its outbox, and records from its subscriptions. So a client that stops reading stalls its own
//! pump and nothing else.
//!
//! The files, each of which uses only those before it: `method`, `rider`, `fields`, `lookback`,
//! `frames`, `merge`, `stock`, `sub_agents`, `cursors`, `setup`, `responses`, `service`, `prompts`,
//! `projector`, `inattentive`, `woken`, `outbox`, `view`, `workers`, `connection`, `editor`, `feed`,
//! `outgoing`, `pump`, `request`, `conforming`, `adopting`, `queue`, `prompting`, `managing`, `forwarding`,
//! `routing`, `options`, `attaching`, `methods`, `v1`, `v2`, `reader`, `serve`.
//!
//! Lock order: a connection's `prompts` comes before a session's locks. Its other locks are taken
//! alone.

mod adopting;
mod attaching;
mod conforming;
mod connection;
mod cursors;
mod editor;
mod feed;
mod fields;
#[cfg(feature = "s3")]
mod forwarding;
mod frames;
mod inattentive;
mod lookback;
mod managing;
mod merge;
mod method;
mod methods;
mod options;
mod outbox;
mod outgoing;
mod projector;
mod prompting;
mod prompts;
mod pump;
mod queue;
mod reader;
mod request;
mod responses;
pub(crate) mod rider;
mod routing;
mod serve;
mod service;
mod setup;
mod stock;
mod sub_agents;
mod v1;
#[cfg(feature = "acp-v2")]
mod v2;
mod view;
mod woken;
mod workers;

pub(crate) use self::serve::serve;
#[cfg(feature = "websocket")]
pub(crate) use self::service::GrantExpiry;
pub(crate) use self::service::{AtEnd, ConnectionInfo, Service};
#[cfg(any(feature = "web", feature = "capi"))]
pub(crate) use self::workers::Workers;
