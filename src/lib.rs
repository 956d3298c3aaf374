//! Durable AI agent sessions, on threads and channels.
//!
//! Everything that an agent says goes into a memory-mapped journal. Any number of readers, in this
//! process or over the [Agent Client Protocol](https://agentclientprotocol.com), can leave and
//! rejoin at an exact offset. Every prompt is a turn that can be cancelled and gets exactly one
//! answer.
//!
//! | To | Start at |
//! | --- | --- |
//! | write an agent | [`Agent`], [`Turn`], [`Work`] |
//! | store sessions and prompt them | [`Host`], [`Session`] |
//! | read history and live records | [`Host::attach`], [`Subscription`] |
//! | show a session as whole messages and tool calls | [`transcript`] |
//! | hear what happens to all sessions | [`Host::feed`], [`Feed`] |
//! | serve editors, or be a client | [`Server`], [`client::Client`] |
//! | put an existing ACP agent behind all this | [`agents::ChildAgent`] |
//! | fork, carry and prune sessions | [`Host::fork`], [`Host::export`], [`Retention`] |
//! | share a session | [`access`] |
//! | serve many customers from one host | [`Host::tenant`], [`access::Grant::for_tenant`] |
//! | keep sessions in storage of your own | [`store`] |
//!
//! The API uses the types of two other crates on purpose, and exports both: [`crossbeam_channel`],
//! so that a turn or a subscription can sit in your own `select!`, and [`serde_json`], so that
//! fields which ACP adds later pass through. It turns on the `preserve_order` feature of
//! `serde_json`, which Cargo then does for your whole program.

// The core has no `cfg` for a bucket, so its hooks are unused without one. A build with the feature
// finds what nothing calls.
#![cfg_attr(not(feature = "s3"), allow(dead_code, unused_imports))]

pub mod access;
mod acp;
pub mod agents;
mod catalog;
pub mod client;
mod error;
#[cfg(feature = "capi")]
mod ffi;
#[cfg(fuzzing)]
pub mod fuzzing;
mod histogram;
mod host;
mod id;
mod journal;
mod json;
mod jsonrpc;
mod limits;
mod offers;
mod peer;
mod random;
#[cfg(feature = "s3")]
mod replica;
mod session;
pub mod store;
#[cfg(feature = "testing")]
pub mod testing;
mod threads;
pub mod transcript;
mod transport;
#[cfg(feature = "web")]
#[doc(hidden)]
pub mod web;

pub use {crossbeam_channel, serde_json};

pub use self::catalog::{BackupInfo, BucketMetrics, Project, SessionInfo, SessionState};
pub use self::error::{BoxError, Error, Result, RpcError};
pub use self::histogram::Histogram;
pub use self::host::{
    Export, Fork, Host, HostBuilder, Import, Metrics, Redaction, Retention, Secrets, Stats, Tenant,
};
#[cfg(feature = "search")]
pub use self::host::{Match, MatchSource, Search, Searched};
pub use self::id::{Epoch, Offset, Owner, SessionId, TurnId};
pub use self::journal::{Durability, Record, RecordBuf, Repair, Taint};
pub use self::limits::Limits;
#[cfg(feature = "s3")]
pub use self::replica::{BucketCredentials, Replication, ReplicationMode};
#[doc(hidden)]
pub use self::session::AgentId;
pub use self::session::{
    Agent, AgentFactory, Answer, Approval, Approver, Attach, Call, CancelGuard, CancelReason,
    Cancellation, ClientRequest, CloseReason, Context, Deadline, Decision, Description, Detacher,
    Event, History, Interrupted, Message, Outcome, Prompt, PromptHandle, Question, Records,
    RunningTurn, Session, StopReason, Subscription, ToolCall, Turn, Usage, Work, kind,
};
pub use self::session::{Change, ChangeKind, Feed, FeedEvent, Steering};
pub use self::session::{LaunchFit, LaunchTag, OwnerMetrics, OwnerUsage};
pub use self::threads::{on_thread_start, silence_panics};
#[cfg(feature = "tls")]
pub use self::transport::TlsIdentity;
#[cfg(feature = "websocket")]
pub use self::transport::WebSocketOptions;
pub use self::transport::{Listener, Server, connect_unix};

/// The examples in the manual are compiled and run with the others.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/turns.md")]
#[doc = include_str!("../docs/queue.md")]
#[doc = include_str!("../docs/stores.md")]
#[doc = include_str!("../docs/transcripts.md")]
#[doc = include_str!("../docs/feed.md")]
#[doc = include_str!("../docs/tenants.md")]
struct Manual;
