//! The session's task on the control threads. It feeds the table of turns and carries out its
//! effects. It never waits for the disk, and never runs the host's code.
//!
//! The files, each of which imports only those before it: `command`, `state`, `agent`, `turns`,
//! `steering`, `task`.

mod agent;
mod command;
mod state;
mod steering;
mod task;
mod turns;

pub(super) use self::command::{Command, Submission};
pub(super) use self::state::EventLoop;
