//! Tool calls, and what can be decided about them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::threads;

/// A tool call that an agent wants to make.
#[derive(Debug, Clone, PartialEq)]
pub struct ToolCall {
    /// The params of `session/request_permission`, without `sessionId`.
    request: Value,
    sensitive: bool,
}

impl ToolCall {
    /// A call with a fresh id, which is not sensitive. Its options are to allow it once and to
    /// reject it.
    pub fn new(title: &str) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        // The time tells it from the calls of earlier processes in the same session.
        let id = format!(
            "call-{:x}-{}",
            threads::unix_millis(),
            NEXT.fetch_add(1, Relaxed)
        );
        let options = json!([
            {"optionId": "allow", "name": "Allow", "kind": "allow_once"},
            {"optionId": "reject", "name": "Reject", "kind": "reject_once"},
        ]);
        Self {
            request: json!({"toolCall": {"toolCallId": id, "title": title}, "options": options}),
            sensitive: false,
        }
    }

    /// A sensitive call, from the params of an ACP `session/request_permission`.
    pub fn from_request(mut request: Value) -> Result<Self> {
        let offered = request["options"]
            .as_array()
            .is_some_and(|all| all.iter().all(|one| one["optionId"].is_string()));
        if !offered || !request["toolCall"]["toolCallId"].is_string() {
            return Err(Error::invalid(
                "a permission request needs `toolCall.toolCallId` and `options` with ids",
            ));
        }
        if let Some(fields) = request.as_object_mut() {
            fields.shift_remove("sessionId");
        }
        Ok(Self {
            request,
            sensitive: true,
        })
    }

    /// Marks the call as one that a person should be asked about.
    #[must_use]
    pub fn sensitive(mut self) -> Self {
        self.sensitive = true;
        self
    }

    /// Sets a field of the ACP tool call, such as `kind`, `rawInput` or `locations`.
    #[must_use]
    pub fn with_field(mut self, name: &str, value: Value) -> Self {
        self.request["toolCall"][name] = value;
        self
    }

    /// The call's id.
    pub fn id(&self) -> &str {
        self.request["toolCall"]["toolCallId"]
            .as_str()
            .unwrap_or_default()
    }

    /// What it does, for a person.
    pub fn title(&self) -> &str {
        self.request["toolCall"]["title"]
            .as_str()
            .unwrap_or_default()
    }

    /// Whether a person should be asked about it.
    pub fn is_sensitive(&self) -> bool {
        self.sensitive
    }

    /// The whole ACP permission request: `toolCall`, `options`, and whatever else the agent gave.
    pub fn request(&self) -> &Value {
        &self.request
    }

    pub(super) fn announcement(&self) -> Value {
        let mut update = json!({"sessionUpdate": "tool_call", "status": "pending"});
        for (name, value) in self.request["toolCall"].as_object().into_iter().flatten() {
            update[name] = value.clone();
        }
        update
    }

    fn options(&self) -> impl Iterator<Item = (&str, &str)> {
        let options = self.request["options"].as_array().into_iter().flatten();
        options.filter_map(|option| {
            Some((
                option["optionId"].as_str()?,
                option["kind"].as_str().unwrap_or_default(),
            ))
        })
    }

    /// A plain allow or deny never picks an "always" option: that would decide more than was asked.
    pub(crate) fn resolve(&self, decision: &Decision) -> Approval {
        let chosen = self.options().find(|&(id, kind)| match decision {
            Decision::Allow => kind == "allow_once",
            Decision::Deny => kind == "reject_once",
            Decision::Select(wanted) => id == wanted,
        });
        chosen.map_or_else(Approval::cancelled, |(id, kind)| Approval {
            option: Some(id.to_owned()),
            allowed: matches!(kind, "allow_once" | "allow_always"),
            response: None,
            is_withdrawn: false,
        })
    }
}

/// An approver's choice.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Decision {
    /// Allow this call once.
    Allow,
    /// Reject this call.
    Deny,
    /// Pick the option with this id. One that was not offered denies.
    Select(String),
}

/// What became of a tool call.
#[derive(Debug, Clone, PartialEq)]
#[must_use]
pub struct Approval {
    option: Option<String>,
    allowed: bool,
    /// A client's whole response, whose further fields are for the agent and are not journaled.
    pub(crate) response: Option<Value>,
    /// The question ended before anyone had decided.
    pub(crate) is_withdrawn: bool,
}

impl Approval {
    pub(crate) fn cancelled() -> Self {
        Self {
            option: None,
            allowed: false,
            response: None,
            is_withdrawn: false,
        }
    }

    pub(crate) fn withdrawn() -> Self {
        Self {
            is_withdrawn: true,
            ..Self::cancelled()
        }
    }

    /// Whether the call may be made.
    pub fn is_allowed(&self) -> bool {
        self.allowed
    }

    /// The id of the option that was picked, if one was.
    pub fn option(&self) -> Option<&str> {
        self.option.as_deref()
    }

    /// As ACP spells it.
    pub(crate) fn outcome(&self) -> Value {
        self.option().map_or_else(
            || json!({"outcome": "cancelled"}),
            |id| json!({"outcome": "selected", "optionId": id}),
        )
    }
}
