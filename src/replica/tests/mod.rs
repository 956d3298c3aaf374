#![allow(clippy::unwrap_used)]

mod format;
mod hosts;
mod memory;
mod s3;
mod simulation;
