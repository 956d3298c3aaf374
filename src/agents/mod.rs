//! Ready-made agents. They know nothing of clients.

mod child;
mod counter;
#[cfg(feature = "named-agents")]
mod named;

pub use self::child::ChildAgent;
pub use self::counter::Counter;
#[cfg(feature = "named-agents")]
pub use self::named::{NamedAgent, NamedAgents};
