//! Turns, approvals, the [`Agent`] trait and subscribers. It knows nothing of JSON-RPC or sockets.
//!
//! A loaded session has a control thread (`control`), which owns the table of turns (`table`), and
//! an agent thread (`mailbox`). Callers and the agent reach the table through one channel. Records
//! do not: whoever emits one appends it.

mod agent;
mod approval;
mod attach;
mod control;
mod core;
mod crew;
mod desk;
mod gate;
mod group;
mod handle;
pub mod kind;
mod log;
mod mailbox;
mod meters;
mod prompt;
mod question;
mod seat;
mod subscription;
mod table;
#[cfg(test)]
mod tests;
mod turn;
mod work;

pub use self::agent::{Agent, AgentFactory, Call, Context, Description, Message};
pub use self::approval::{Approval, Approver, Decision, ToolCall};
pub use self::attach::Attach;
pub(crate) use self::core::{Core, Environment};
pub(crate) use self::group::ProcessGroup;
pub use self::handle::{Cancellation, Deadline, PromptHandle, Session};
pub(crate) use self::log::{Created, VENDOR, title};
pub use self::prompt::{Answer, Outcome, Prompt, StopReason, Usage};
pub use self::question::{ClientRequest, Question};
pub use self::seat::{CloseReason, Detacher};
pub use self::subscription::{Event, Records, Subscription};
pub use self::turn::{RunningTurn, Turn};
pub use self::work::Work;
