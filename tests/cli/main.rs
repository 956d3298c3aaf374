//! The `rejoin` command as its users run it, alone and in front of an agent that misbehaves.
#![allow(clippy::unwrap_used, missing_docs)]

mod bench;
mod commands;
mod conformance;
mod editor;
mod faithful;
mod faults;
mod handover;
mod hosts;
mod keeper;
mod launch_flags;
mod launches;
mod library;
mod logs;
mod metrics;
mod packing;
mod pty;
mod reconnecting;
mod remembering;
mod resuming;
mod rogue;
mod scarcity;
mod scripted;
mod setup;
#[cfg(target_os = "linux")]
mod soak;
mod steering;
mod tenants;
mod terminal;
mod tls;
mod typing;
mod views;
mod web;
mod world;
mod wrap;
