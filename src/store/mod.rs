//! Keeps sessions in storage of your own, such as a database.
//!
//! Implement [`Store`] and [`Writer`], and give the store to
//! [`HostBuilder::open_store`](crate::HostBuilder::open_store). A store holds named files of bytes
//! for each session, and need not know what is in them. With the feature `testing`, the module
//! `conformance` checks one. `examples/log_store` is a whole store with its test.
//!
//! Records are appended in memory and handed to the store at each sync. So unlike with a directory,
//! a killed process loses what a power cut would: the records since the last sync, of which none
//! was acknowledged. With [`Durability::Strict`](crate::Durability::Strict), none was shown either.
//! `docs/stores.md` has the other differences.

#[cfg(feature = "testing")]
pub mod conformance;
mod traits;

pub use self::traits::{Store, Writer};
