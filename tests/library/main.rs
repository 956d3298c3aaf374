//! Listing, searching, forking, carrying and pruning sessions, through the public API.
#![allow(clippy::unwrap_used, missing_docs)]

mod carrying;
mod forking;
mod listing;
mod pruning;
mod redacting;
mod searching;
mod support;
mod tenants;
mod transcripts;
