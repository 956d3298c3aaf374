//! Subscriptions, their registry, and what the agent has asked of them.

pub(super) mod attach;
pub(super) mod question;
pub(super) mod registry;
pub(super) mod subscriber;
pub(super) mod subscription;
