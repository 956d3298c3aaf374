//! Tool calls, and who may allow them. Anything but an explicit allow denies.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use crossbeam_channel::{Receiver, TryRecvError};
use serde_json::{Value, json};

use super::work::Work;
use crate::access::Actor;
use crate::error::{BoxError, Error, Result};
use crate::id::Offset;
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
        request
            .as_object_mut()
            .and_then(|fields| fields.shift_remove("sessionId"));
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
}

impl Approval {
    pub(crate) fn cancelled() -> Self {
        Self {
            option: None,
            allowed: false,
            response: None,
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

type Decide = dyn Fn(&ToolCall, &Receiver<()>) -> Result<Decision, BoxError> + Send + Sync;

/// Decides on a turn's tool calls. It runs on the turn's thread, so a slow one holds up only that
/// turn.
#[derive(Clone)]
pub struct Approver(Rule);

#[derive(Clone)]
enum Rule {
    AskClients,
    Decide(Arc<Decide>),
}

impl Approver {
    /// Allows every call.
    pub fn allow_all() -> Self {
        Self::new(|_, _| Ok(Decision::Allow))
    }

    /// Denies every call.
    pub fn deny_all() -> Self {
        Self::new(|_, _| Ok(Decision::Deny))
    }

    /// Denies sensitive calls and allows the rest.
    pub fn deny_sensitive() -> Self {
        Self::new(|call, _| {
            Ok(if call.is_sensitive() {
                Decision::Deny
            } else {
                Decision::Allow
            })
        })
    }

    /// Puts sensitive calls to the attached clients, waiting for one to attach if need be, and
    /// allows the rest.
    pub fn ask_clients() -> Self {
        Self(Rule::AskClients)
    }

    /// Your own rule. An error or a panic denies. The channel disconnects if the turn is cancelled;
    /// a rule that waits should wait on that too. Nothing else interrupts it, but a choice that
    /// comes after [`approval_timeout`](crate::Limits::approval_timeout), or after the agent has
    /// withdrawn the call, denies.
    ///
    /// ```
    /// use rejoin::{Approver, Decision};
    ///
    /// let reads_only = Approver::new(|call, _cancelled| {
    ///     Ok(if call.request()["toolCall"]["kind"] == "read" { Decision::Allow } else { Decision::Deny })
    /// });
    /// ```
    pub fn new(
        decide: impl Fn(&ToolCall, &Receiver<()>) -> Result<Decision, BoxError> + Send + Sync + 'static,
    ) -> Self {
        Self(Rule::Decide(Arc::new(decide)))
    }
}

impl fmt::Debug for Approver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Approver").finish_non_exhaustive()
    }
}

pub(super) fn approve(work: &Work, call: &ToolCall, withdrawn: &Receiver<()>) -> Result<Approval> {
    let (log, gate) = (&work.core.log, &work.gate);
    let mut state = gate.state.lock();
    if state.is_fenced {
        return Err(Error::Cancelled);
    }
    let request = call
        .sensitive
        .then(|| log.permission_requested(gate.id, &call.request))
        .transpose()?;
    state.questions.extend(request);
    drop(state);

    let (approval, actor) = decide(work, call, request, withdrawn);

    let mut state = gate.state.lock();
    // The end of the turn resolves its open questions.
    if state.is_fenced {
        return Err(Error::Cancelled);
    }
    let Some(request) = request else {
        return Ok(approval);
    };
    log.permission_resolved(gate.id, request, &approval, actor.as_ref())?;
    state.questions.retain(|open| *open != request);
    drop(state);
    log.journal.sync()?;
    work.check().map(|()| approval)
}

fn decide(
    work: &Work,
    call: &ToolCall,
    request: Option<Offset>,
    withdrawn: &Receiver<()>,
) -> (Approval, Option<Actor>) {
    let deadline = threads::after(work.core.env.limits.approval_timeout);
    let choice = match (&work.gate.approver.0, request) {
        (Rule::AskClients, None) => Some((call.resolve(&Decision::Allow), Actor::local())),
        (Rule::AskClients, Some(request)) => {
            work.core
                .desk
                .ask(request, call, [work.cancelled(), withdrawn], deadline)
        }
        (Rule::Decide(decide), _) => {
            let decision = catch_unwind(AssertUnwindSafe(|| decide(call, work.cancelled()).ok()))
                .ok()
                .flatten();
            let in_time = deadline.is_none_or(|deadline| Instant::now() < deadline);
            let is_open = in_time && withdrawn.try_recv() != Err(TryRecvError::Disconnected);
            decision
                .filter(|_| is_open)
                .map(|decision| (call.resolve(&decision), Actor::new("approver")))
        }
    };
    choice.map_or((Approval::cancelled(), None), |(approval, actor)| {
        (approval, Some(actor))
    })
}
