//! One loaded session: its records, subscribers, turns and agent. It knows nothing of JSON-RPC or
//! sockets.
//!
//! Callers and the agent reach the table of turns through the `event_loop`, which never blocks. It
//! leaves the journal to the `recorder`, and the host's code to the agent's and the turns' threads.
//! Updates take neither way: whoever emits one appends it.
//!
//! The files, each of which uses only those before it: `post`, `role`, `usage`, `prompt`,
//! `tool_call`, `interrupted`, `meters`, `account`, `accounts`, `feed`, `records`, `subscribe`, `turn`, `agent`, `assignment`,
//! `retry_keys`, `early_cancels`, `environment`, `recorder`, `event_loop`, `loaded`, `handle`,
//! `labels`, `prompting`.
//!
//! There are two lock orders, and no lock of the first is taken under one of the second.
//!
//! - May be held while the disk is waited for: `Loaded::unfinished`, then `RetryKeys`, under which a prompt is accepted; and `TurnState::writing`, then `Log::owed` or
//!   `Kinds::known`, then the journal's.
//! - Never are: `OpenTurns`, `TurnState::control`, `Subscribers` and `Usage`. None of these is
//!   taken under another, and only a pool's lock or the feed's is taken under one of them.

mod account;
mod accounts;
mod agent;
mod assignment;
mod content;
mod early_cancels;
mod environment;
mod event_loop;
mod feed;
mod handle;
mod interrupted;
mod labels;
mod loaded;
mod meters;
mod post;
mod prompt;
mod prompting;
mod recorder;
mod records;
mod retry_keys;
mod role;
mod subscribe;
mod takeover;
#[cfg(test)]
mod tests;
mod tool_call;
mod turn;
mod usage;

pub use self::account::OwnerUsage;
pub(crate) use self::account::{Census, Reservation, Size, Sizes};
pub use self::accounts::OwnerMetrics;
pub use self::agent::call::Call;
pub use self::agent::context::Context;
pub use self::agent::history::History;
pub use self::agent::source::AgentId;
pub(crate) use self::agent::source::AgentSource;
#[cfg(feature = "capi")]
pub(crate) use self::agent::traits::CANNOT_RESUME;
pub(crate) use self::agent::traits::Hidden;
pub use self::agent::traits::{Agent, AgentFactory, Description};
pub(crate) use self::agent::wrapper::{
    Editor, EditorReply, Launch, OwnSession, TRY_SETUP, Wrapper,
};
pub(crate) use self::early_cancels::Aim;
pub(crate) use self::environment::Environment;
pub use self::feed::change::{Change, ChangeKind, FeedEvent};
pub use self::feed::reader::Feed;
pub use self::handle::{Deadline, Session};
pub use self::interrupted::Interrupted;
pub(crate) use self::loaded::{Loaded, Notices};
pub use self::prompt::{Answer, CancelReason, Outcome, Prompt, StopReason, Usage};
pub(crate) use self::records::accepted::{digest, is_retry_key, key_digest};
pub(crate) use self::records::adopted::{self, Replay};
pub(crate) use self::records::boundary::is_withdrawn_start;
#[cfg(feature = "acp-v2")]
pub(crate) use self::records::created::given_title;
#[cfg(feature = "web")]
pub(crate) use self::records::created::one_line;
pub(crate) use self::records::created::{
    Created, bounded_title, is_archived, title, title_by, title_in,
};
pub use self::records::kind;
pub use self::records::launch::{LaunchFit, LaunchTag};
pub(crate) use self::records::log::{SUB_SESSION, VENDOR};
pub(crate) use self::records::outlook;
pub(crate) use self::records::setup::strip as strip_setup;
pub(crate) use self::records::steered::{PROMPT_ID_PREFIX, steering_prompt_of};
pub(crate) use self::records::tool_calls::{failed_tool_call, is_tool_call_open};
pub(crate) use self::records::unfinished::{latest_if_any_unfinished, oldest_unfinished};
pub(crate) use self::records::{agent_cursor, copy, extension};
pub use self::subscribe::attach::Attach;
pub(crate) use self::subscribe::attach::SessionFilter;
pub use self::subscribe::question::{ClientRequest, Question};
pub use self::subscribe::registry::Detacher;
pub(crate) use self::subscribe::registry::{FORM, Reach};
pub use self::subscribe::subscriber::CloseReason;
pub use self::subscribe::subscription::{Event, Records, Subscription};
pub use self::tool_call::{Approval, Decision, ToolCall};
pub use self::turn::approver::Approver;
pub(crate) use self::turn::group::ProcessGroup;
pub use self::turn::handle::{Cancellation, PromptHandle};
pub use self::turn::key::{RunningTurn, Turn};
pub use self::turn::state::Message;
pub use self::turn::steering::Steering;
pub use self::turn::work::{CancelGuard, Work};
pub(crate) use self::usage::Lease;
