//! The public front: create, open, list, attach and shut down. It knows nothing of wire formats.
//!
//! The files, each of which uses only those before it: `info`, `index`, `registry`, `creating`,
//! `sessions` (which has `Host`), `builder`, `create`, `resume`, `paging`, `stats`, `metrics`.

mod builder;
mod create;
mod creating;
mod index;
mod info;
mod metrics;
mod paging;
mod registry;
mod resume;
mod sessions;
mod stats;

pub use self::builder::HostBuilder;
pub use self::info::{SessionInfo, SessionState};
pub use self::metrics::Metrics;
pub(crate) use self::paging::{PageQuery, Place};
pub use self::sessions::Host;
pub use self::stats::Stats;
