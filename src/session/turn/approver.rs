//! Who may allow a turn's tool calls. Anything but an explicit allow denies.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use crossbeam_channel::{Receiver, TryRecvError, select};

use crate::access::Actor;
use crate::error::{BoxError, Result};
use crate::id::Offset;
use crate::session::subscribe::registry::Subscribers;
use crate::session::tool_call::{Approval, Decision, ToolCall};
use crate::threads::{self, alarm, contain};

type Decide = dyn Fn(&ToolCall, &Receiver<()>) -> Result<Decision, BoxError> + Send + Sync;

/// Decides on a turn's tool calls. It runs on the turn's thread, so a slow one holds up only that
/// turn.
#[derive(Clone)]
pub struct Approver(Rule);

#[derive(Clone)]
enum Rule {
    AskClients,
    /// With the name that a prompt which is to be resumed has it under.
    Fixed(&'static str, fn(&ToolCall) -> Decision),
    Custom(Arc<Decide>),
}

impl Approver {
    /// Allows every call.
    pub fn allow_all() -> Self {
        Self(Rule::Fixed("allow_all", |_| Decision::Allow))
    }

    /// Denies every call.
    pub fn deny_all() -> Self {
        Self(Rule::Fixed("deny_all", |_| Decision::Deny))
    }

    /// Denies sensitive calls and allows the rest.
    pub fn deny_sensitive() -> Self {
        Self(Rule::Fixed("deny_sensitive", |call| {
            if call.is_sensitive() {
                Decision::Deny
            } else {
                Decision::Allow
            }
        }))
    }

    /// Puts sensitive calls to the attached clients, waiting for one to attach if need be, and
    /// allows the rest.
    pub fn ask_clients() -> Self {
        Self(Rule::AskClients)
    }

    /// Your own rule. An error or a panic denies. The channel disconnects when the turn is
    /// cancelled, the agent withdraws the call, or
    /// [`approval_timeout`](crate::Limits::approval_timeout) has passed. A rule that waits should
    /// wait on that too: whatever it chooses afterwards denies.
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
        let decide = Contained(Some(decide));
        Self(Rule::Custom(Arc::new(move |call, interrupted| {
            decide.get().ok_or("it has been dropped")?(call, interrupted)
        })))
    }
}

/// Its last owner may be any thread that holds a handle to the turn, and its destructor may panic.
struct Contained<T>(Option<T>);

impl<T> Contained<T> {
    fn get(&self) -> Option<&T> {
        self.0.as_ref()
    }
}

impl<T> Drop for Contained<T> {
    fn drop(&mut self) {
        contain(|| drop(self.0.take()));
    }
}

impl fmt::Debug for Approver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Approver").finish_non_exhaustive()
    }
}

/// What ends the wait for a decision.
pub(crate) struct Patience<'a> {
    /// The turn's cancel, and the agent's withdrawal of the call.
    pub(crate) stops: [&'a Receiver<()>; 2],
    pub(crate) deadline: Option<Instant>,
}

impl Patience<'_> {
    fn has_run_out(&self) -> bool {
        self.deadline
            .is_some_and(|deadline| Instant::now() >= deadline)
            || self.is_stopped()
    }

    fn is_stopped(&self) -> bool {
        (self.stops.iter()).any(|stop| stop.try_recv() == Err(TryRecvError::Disconnected))
    }

    /// What becomes of a call on which nobody has decided.
    pub(crate) fn undecided(&self) -> Approval {
        match self.is_stopped() {
            true => Approval::withdrawn(),
            false => Approval::cancelled(),
        }
    }
}

impl Approver {
    pub(crate) fn name(&self) -> &'static str {
        match self.0 {
            Rule::AskClients => "ask_clients",
            Rule::Fixed(name, _) => name,
            Rule::Custom(_) => "custom",
        }
    }

    /// `None` for a host's own rule, which cannot be stored.
    pub(crate) fn named(name: &str) -> Option<Self> {
        [
            Self::ask_clients(),
            Self::allow_all(),
            Self::deny_all(),
            Self::deny_sensitive(),
        ]
        .into_iter()
        .find(|approver| approver.name() == name)
    }

    pub(crate) fn asks_clients(&self) -> bool {
        matches!(self.0, Rule::AskClients)
    }

    /// The approval and who gave it, or `None` if nobody decided. `request` is the offset of a
    /// sensitive call's record.
    pub(crate) fn decide(
        &self,
        call: &ToolCall,
        request: Option<Offset>,
        subscribers: &Subscribers,
        patience: &Patience<'_>,
    ) -> Option<(Approval, Actor)> {
        let decision = match (&self.0, request) {
            (Rule::AskClients, None) => {
                return Some((call.resolve(&Decision::Allow), Actor::local()));
            }
            (Rule::AskClients, Some(request)) => {
                return subscribers.ask(request, call, patience.stops, patience.deadline);
            }
            (Rule::Fixed(_, rule), _) => rule(call),
            (Rule::Custom(decide), _) => ask_custom(&**decide, call, patience)?,
        };
        (!patience.has_run_out()).then(|| (call.resolve(&decision), Actor::new("approver")))
    }
}

/// The rule has one channel to wait on, so a thread watches all three causes for it.
fn ask_custom(decide: &Decide, call: &ToolCall, patience: &Patience<'_>) -> Option<Decision> {
    let (interrupt, interrupted) = crossbeam_channel::bounded::<()>(0);
    let (deciding, decided) = crossbeam_channel::bounded::<()>(0);
    let ([cancelled, withdrawn], deadline) =
        (patience.stops.map(Receiver::clone), patience.deadline);
    let watch = move || {
        select! {
            recv(decided) -> _ => {}
            recv(cancelled) -> _ => {}
            recv(withdrawn) -> _ => {}
            recv(alarm(deadline)) -> _ => {}
        }
        drop(interrupt);
    };
    let watcher = threads::spawn("approval", watch).ok()?;
    let decision = contain(|| decide(call, &interrupted).ok()).flatten();
    drop(deciding);
    threads::join(watcher);
    decision
}
