//! The methods that are served, and what each one needs. A new one does not compile until it says
//! so.

use crate::access::Operation;

/// What `session/cancel` for a sub-agent becomes. It names the session, and the sub-agent in `_meta`.
pub(super) const CANCEL_SUB_AGENT: &str = "_rejoin/subagent.cancel";
/// The agents' own name for a prompt that steers. It is answered as they answer it.
pub(super) const STEERING: &str = "_session/steering";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Method {
    Initialize,
    CancelRequest,
    Detach,
    New,
    Fork,
    List,
    Load,
    Resume,
    OffsetLoad,
    Prompt,
    Cancel,
    CancelSubAgent,
    Queue,
    Withdraw,
    Configure,
    Close,
    Delete,
    Status,
    SetTitle,
    Archive,
    Unarchive,
    /// Login and extensions, which go to the agent.
    Other,
}

pub(super) enum Need {
    /// It touches only what this connection has already.
    Nothing,
    /// A grant with no session named, which no token for a session gives.
    AllSessions(Operation),
    /// The same, and not as a delegate.
    Ownership,
    /// A new grant for the session, whatever the connection holds.
    Admission,
    /// This in the session: by the attach's grant if there is one, else by a new grant.
    InSession(Operation),
}

impl Method {
    pub(super) fn named(name: &str) -> Self {
        match name {
            "initialize" => Self::Initialize,
            "$/cancel_request" => Self::CancelRequest,
            "_raxol/session.detach" => Self::Detach,
            "session/new" => Self::New,
            "session/fork" => Self::Fork,
            "session/list" => Self::List,
            "session/load" => Self::Load,
            "session/resume" => Self::Resume,
            "_raxol/session.load" => Self::OffsetLoad,
            "session/prompt" | STEERING => Self::Prompt,
            "_raxol/session.queue" => Self::Queue,
            "_raxol/session.withdraw" => Self::Withdraw,
            "session/cancel" => Self::Cancel,
            CANCEL_SUB_AGENT => Self::CancelSubAgent,
            "session/set_mode" | "session/set_config_option" | "session/set_model" => {
                Self::Configure
            }
            "session/close" => Self::Close,
            "session/delete" => Self::Delete,
            "session/status" => Self::Status,
            "session/set_title" => Self::SetTitle,
            "session/archive" => Self::Archive,
            "session/unarchive" => Self::Unarchive,
            _ => Self::Other,
        }
    }

    pub(super) fn need(self) -> Need {
        match self {
            Self::Initialize | Self::CancelRequest | Self::Detach => Need::Nothing,
            // Nobody has said what an unknown method does, so no token allows it, whichever session
            // it names.
            Self::Other => Need::Ownership,
            Self::New | Self::Fork => Need::AllSessions(Operation::Create),
            Self::List => Need::AllSessions(Operation::List),
            Self::Load | Self::Resume | Self::OffsetLoad => Need::Admission,
            Self::Status => Need::InSession(Operation::Status),
            Self::Queue => Need::InSession(Operation::Attach),
            Self::Prompt => Need::InSession(Operation::Prompt),
            Self::Cancel | Self::CancelSubAgent | Self::Withdraw => {
                Need::InSession(Operation::Cancel)
            }
            Self::Configure => Need::InSession(Operation::Configure),
            Self::Close => Need::InSession(Operation::Close),
            Self::Delete => Need::InSession(Operation::Delete),
            Self::SetTitle => Need::InSession(Operation::Rename),
            Self::Archive | Self::Unarchive => Need::InSession(Operation::Archive),
        }
    }

    /// Whether it means anything when it comes with no id.
    pub(super) fn may_be_notification(self) -> bool {
        matches!(
            self,
            Self::CancelRequest | Self::Detach | Self::Cancel | Self::CancelSubAgent | Self::Other
        )
    }
}
