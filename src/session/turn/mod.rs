//! A turn: its place in the table, its threads, and the keys that the caller and the agent hold.

pub(super) mod approver;
pub(super) mod group;
pub(super) mod handle;
mod hooks;
pub(super) mod insertion;
pub(super) mod key;
pub(super) mod open;
pub(super) mod state;
pub(super) mod steering;
pub(super) mod table;
pub(super) mod threads;
pub(super) mod work;
