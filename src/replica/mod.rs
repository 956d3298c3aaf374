//! Copies journals to an S3 bucket and back. `docs/hosts.md` has the promises, and
//! `docs/bucket.md` the format and the protocol.
//!
//! The files, each of which uses only those before it. The protocol, which reads no clock and is
//! what the simulation runs: `objects`, `batch`, `head`, `bucket`, `listing`, `tenure`,
//! `standing`, `upload`, `mirror`. The store: `traffic`, `s3`, `probe`, `settings`.
//! When things are done: `peers`, `pulse`, `site`, `backing`, `shipper`, `follower`, `cache`, `adoption`,
//! `shared`, `backup`, `start`.
//!
//! Lock order: a session's turn in `Shared` or `Backup::uploading`, `Follower::mirror`, the journal's locks, then any one
//! of the others. Only the first two, `Pulse::written` and the probe's are held while the bucket is
//! waited for.

mod adoption;
mod backing;
mod backup;
mod batch;
mod bucket;
mod cache;
mod follower;
mod head;
mod listing;
mod mirror;
mod objects;
mod peers;
mod probe;
mod pulse;
mod s3;
mod settings;
mod shared;
mod shipper;
mod site;
mod standing;
mod start;
mod tenure;
#[cfg(test)]
mod tests;
mod traffic;
mod upload;

pub(crate) use self::backup::Backup;
pub(crate) use self::head::Head;
pub(crate) use self::listing::Listed;
pub(crate) use self::peers::Beat;
pub use self::s3::BucketCredentials;
pub use self::settings::{Replication, ReplicationMode};
pub(crate) use self::shared::Shared;
pub(crate) use self::start::Replica;
