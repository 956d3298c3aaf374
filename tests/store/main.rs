//! Hosts on a supplied store, and the suite that checks one.
#![allow(clippy::unwrap_used, missing_docs)]

mod fake;
mod hosting;
mod suite;
mod tenants;
