//! The public front: create, open, list, attach and shut down. It knows nothing of wire formats.
//!
//! The files, each of which uses only those before it: `info`, `index`, `registry`, `sessions`
//! (which has `Host`), `builder`, `paging`, `stats`, `metrics`.

mod builder;
mod index;
mod info;
mod metrics;
mod paging;
mod registry;
mod sessions;
mod stats;

pub use self::builder::HostBuilder;
pub use self::info::{SessionInfo, SessionState};
pub use self::metrics::Metrics;
pub(crate) use self::paging::{PageQuery, Place};
pub use self::sessions::Host;
pub use self::stats::Stats;
