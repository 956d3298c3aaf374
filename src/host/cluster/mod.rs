//! A host among others that share a bucket.
//!
//! The files, each of which uses only those before it: `listing`, `vouching`, `in_bucket`,
//! `uplink`, `cancelling`, `questions`, `joining`, `replicating`.

pub(crate) mod cancelling;
mod in_bucket;
mod joining;
mod listing;
mod questions;
mod replicating;
pub(crate) mod uplink;
mod vouching;
