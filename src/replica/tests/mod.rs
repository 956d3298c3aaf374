#![allow(clippy::unwrap_used)]

mod backups;
mod format;
pub(super) mod hosts;
mod memory;
mod redaction;
mod restarts;
mod simulation;
mod tenants;
