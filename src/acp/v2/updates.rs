//! Tells a stored update's kind with as little reading as will do.

use std::borrow::Cow;
use std::sync::LazyLock;

use memchr::memmem::Finder;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::journal::{Record, Taint};
use crate::session::kind;

static MESSAGE_ID: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new("messageId"));

pub(super) enum Update<'a> {
    Chunk(Role, GivenId<'a>),
    /// With its `sessionUpdate`.
    Other(Cow<'a, str>),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Role {
    /// What a client sent.
    Prompt,
    /// What the agent puts in the user's mouth.
    User,
    Agent,
    Thought,
}

#[derive(Clone, Copy)]
pub(super) enum GivenId<'a> {
    Absent,
    /// The chunk may have a `messageId` that is no string.
    Unusable,
    /// As JSON text.
    Text(&'a str),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Head<'a> {
    #[serde(borrow)]
    session_update: Cow<'a, str>,
    #[serde(borrow)]
    message_id: Option<&'a RawValue>,
}

impl Role {
    /// The update that replaces a message of this role.
    pub(super) fn whole_message(self) -> &'static str {
        match self {
            Self::Prompt | Self::User => "user_message",
            Self::Agent => "agent_message",
            Self::Thought => "agent_thought",
        }
    }
}

impl<'a> Update<'a> {
    /// `None` unless the record is an update, and a JSON object.
    #[inline]
    pub(super) fn of(record: &Record<'a>) -> Option<Self> {
        let payload = record.payload();
        if record.kind() != kind::SESSION_UPDATE || !payload.starts_with('{') {
            return None;
        }
        let may_have_id = MESSAGE_ID.find(payload.as_bytes()).is_some();
        if !may_have_id && payload.starts_with(r#"{"sessionUpdate":"agent_message_chunk","#) {
            return Some(Self::Chunk(Role::Agent, GivenId::Absent));
        }
        let head: Head<'a> = serde_json::from_str(payload).ok()?;
        let role = match &*head.session_update {
            "user_message_chunk" if record.taint() == Taint::User => Role::Prompt,
            "user_message_chunk" => Role::User,
            "agent_message_chunk" => Role::Agent,
            "agent_thought_chunk" => Role::Thought,
            _ => return Some(Self::Other(head.session_update)),
        };
        let id = match head.message_id.map(RawValue::get) {
            Some(id) if id.starts_with('"') => GivenId::Text(id),
            _ if may_have_id => GivenId::Unusable,
            _ => GivenId::Absent,
        };
        Some(Self::Chunk(role, id))
    }

    pub(super) fn is(&self, wanted: &str) -> bool {
        matches!(self, Self::Other(name) if name == wanted)
    }
}
