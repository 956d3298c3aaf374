//! A session's records as whole items: prompts, messages, thoughts, plans, tool calls, questions
//! and endings.
//!
//! [`Host::transcript`](crate::Host::transcript) reads stored items, forwards or backwards from
//! any offset. A [`Fold`] takes records as they come, and says how the items change.
//!
//! ```
//! use rejoin::transcript::Body;
//! use rejoin::{Approver, Deadline, Host, Offset, agents::Counter};
//!
//! let host = Host::builder().agent("counter", Counter::start).in_memory()?;
//! let session = host.create("/")?;
//! session.prompt("stream 3", Approver::allow_all(), Deadline::Never)?.wait()?;
//! for item in host.transcript(session.id())?.forwards(Offset::FIRST)? {
//!     if let Body::Message(message) = item?.body {
//!         assert_eq!(message.text().trim(), "1 2 3");
//!     }
//! }
//! # Ok::<(), rejoin::Error>(())
//! ```

// Each file uses only those before it: `text`, `strings`, `fields`, `content`, `tool_call`, `item`, `change`,
// `speech`, `waiting`, `fold`, `report`, `stored`, `markdown`, `briefing`.
mod briefing;
mod change;
mod content;
mod fields;
mod fold;
mod item;
mod markdown;
mod report;
mod speech;
mod stored;
#[cfg_attr(not(feature = "search"), allow(dead_code))]
pub(crate) mod strings;
mod text;
mod tool_call;
mod waiting;

pub(crate) use self::briefing::Briefing;
pub use self::change::Change;
pub use self::content::{Block, Diff, Part};
pub use self::fold::Fold;
#[cfg(feature = "web")]
pub(crate) use self::fold::is_fresh_start;
pub use self::item::{
    Body, Compaction, Ending, Item, Message, Note, Plan, Question, Step, Verdict,
};
pub(crate) use self::markdown::Markdown;
pub use self::report::{Asked, Report, Standing};
pub(crate) use self::report::{HOST_DIED, Reporter};
pub use self::stored::{Backwards, Forwards, Transcript};
pub use self::text::{escaped, printable, without_colours};
pub use self::tool_call::{Status, ToolCall};
pub use self::waiting::{Place, Queued};
