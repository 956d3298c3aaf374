//! The agent: what it implements, what it is given, and the thread that it runs on.

pub(super) mod call;
pub(super) mod context;
pub(super) mod history;
pub(super) mod life;
pub(super) mod setup;
pub(super) mod source;
pub(super) mod thread;
pub(super) mod traits;
pub(super) mod wrapper;
