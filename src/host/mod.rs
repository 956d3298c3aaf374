//! The public front: create, open, list, attach and shut down. It knows nothing of wire formats.
//!
//! The files, each of which uses only those before it: `registry`, `retention`, `packing`, `creating`,
//! `census`, `held_ids`, `sessions` (which has `Host`), `resume`, `builder`, `create`, `stats`, `metrics`,
//! `fork`, `redaction`, `tenant`, `adoption`, `transfer`, `search`, `waiting`, `agents`, `cluster`.

mod adoption;
mod agents;
mod builder;
mod census;
#[cfg(feature = "s3")]
mod cluster;
mod create;
mod creating;
mod fork;
mod held_ids;
mod metrics;
mod packing;
mod redaction;
mod registry;
mod resume;
mod retention;
#[cfg(feature = "search")]
mod search;
mod sessions;
mod stats;
mod tenant;
mod transfer;
mod waiting;

pub use self::builder::HostBuilder;
#[cfg(feature = "s3")]
pub(crate) use self::cluster::{cancelling, uplink};
pub use self::fork::Fork;
pub use self::metrics::Metrics;
pub use self::redaction::{Redaction, Secrets};
pub use self::retention::Retention;
#[cfg(feature = "search")]
pub use self::search::{Match, MatchSource, Search, Searched};
pub use self::sessions::Host;
pub use self::stats::Stats;
pub use self::tenant::Tenant;
pub use self::transfer::{Export, Import};
