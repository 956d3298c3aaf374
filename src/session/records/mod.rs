//! The reserved kinds of record, their payloads, and what may go into the journal.

pub(super) mod accepted;
pub(crate) mod adopted;
pub(crate) mod agent_cursor;
pub(super) mod answer;
pub(super) mod boundary;
pub(crate) mod copy;
pub(super) mod created;
pub(crate) mod extension;
pub mod kind;
mod kinds;
pub(crate) mod launch;
pub(super) mod log;
pub(super) mod orphans;
pub(crate) mod outlook;
pub(super) mod scratch;
pub(super) mod setup;
pub(super) mod steered;
pub(super) mod tool_calls;
pub(super) mod unfinished;
