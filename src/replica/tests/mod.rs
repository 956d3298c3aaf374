#![allow(clippy::unwrap_used)]

mod backups;
mod format;
mod hosts;
mod memory;
mod redaction;
mod restarts;
mod s3;
mod simulation;
mod tenants;
