//! Ready-made agents. They know nothing of clients.

mod child;
mod counter;

pub use self::child::ChildAgent;
pub use self::counter::Counter;
