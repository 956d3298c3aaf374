//! A host among others that share a bucket.
//!
//! The files, each of which uses only those before it: `listing`, `in_bucket`, `vouching`,
//! `uplink`, `questions`, `joining`.

pub(super) mod in_bucket;
mod joining;
pub(super) mod listing;
mod questions;
pub(crate) mod uplink;
pub(crate) mod vouching;
