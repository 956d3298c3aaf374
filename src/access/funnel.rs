//! The one way to a grant.

use std::fmt;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, select};

use super::grant::{Grant, TENANT_TOKEN};
use super::operation::Operation;
use super::policy::{AccessRequest, LocalPolicy, Policy};
use crate::error::{BoxError, Error, Result};
use crate::limits::Limits;
use crate::threads;

/// A connection's policy.
#[derive(Clone, Default)]
pub(crate) enum Admission {
    /// It cannot hang, so it needs no thread, and guests who hang another policy cannot lock the
    /// owner out.
    #[default]
    Local,
    Custom(Arc<dyn Policy>),
}

impl fmt::Debug for Admission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if matches!(self, Self::Local) {
            "Local"
        } else {
            "Custom"
        })
    }
}

/// Why a request has no grant.
enum Refusal {
    /// It is not to have one.
    Denied(String),
    /// The host could not find out. A client gives up on a denial, so this must not look like one.
    Undecided(Error),
}

impl From<BoxError> for Refusal {
    fn from(reason: BoxError) -> Self {
        match reason.downcast_ref() {
            Some(Error::Io { .. }) => Self::Undecided(undecided(&reason)),
            _ => Self::Denied(reason.to_string()),
        }
    }
}

/// What a client is told when its rights cannot be checked. It may be a stranger, so the cause goes
/// to the log only.
pub(crate) fn undecided(cause: &dyn fmt::Display) -> Error {
    tracing::warn!(%cause, "cannot check a request's rights");
    let cause = io::Error::other("the host's log has the cause; try again");
    Error::io("check the request's rights", cause)
}

pub(crate) struct Funnel {
    /// Holds one message for each policy that is running or hung.
    running: (Sender<()>, Receiver<()>),
    timeout: Duration,
    denials: AtomicU64,
}

impl Funnel {
    pub(crate) fn new(limits: &Limits) -> Self {
        let running = crossbeam_channel::bounded(limits.policy_threads.min(1 << 20));
        Self {
            running,
            timeout: limits.policy_timeout,
            denials: AtomicU64::new(0),
        }
    }

    pub(crate) fn admit(&self, admission: &Admission, request: &AccessRequest) -> Result<Grant> {
        let verdict = match admission {
            Admission::Local => LocalPolicy.authorize(request).map_err(Refusal::from),
            Admission::Custom(policy) => self.ask(Arc::clone(policy), request.clone()),
        };
        verdict
            .and_then(|grant| well_formed(grant, request).map_err(Refusal::Denied))
            .map_err(|refusal| match refusal {
                Refusal::Denied(reason) => self.deny(&reason),
                Refusal::Undecided(error) => error,
            })
    }

    /// Every denial looks the same from outside.
    pub(crate) fn deny(&self, reason: &str) -> Error {
        self.denials.fetch_add(1, Relaxed);
        tracing::info!(reason, "denied");
        Error::Denied
    }

    pub(crate) fn denials(&self) -> u64 {
        self.denials.load(Relaxed)
    }

    fn ask(&self, policy: Arc<dyn Policy>, request: AccessRequest) -> Result<Grant, Refusal> {
        let too_late = threads::alarm(threads::after(self.timeout));
        select! {
            send(self.running.0, ()) -> _ => {}
            recv(too_late) -> _ => {
                let (name, value) = ("policy_threads", self.running.0.capacity().unwrap_or(0));
                return Err(Refusal::Undecided(Error::Limit { name, value }));
            }
        }
        let (running, is_built_in) = (Running(self.running.1.clone()), policy.is_built_in());
        let (answer, answered) = crossbeam_channel::bounded(1);
        let faulty = |flaw: &str| Err(Refusal::Denied(format!("the policy {flaw}")));
        let owner = request.owner.clone();
        let run = move || {
            let verdict = catch_unwind(AssertUnwindSafe(|| decide(&*policy, &request)));
            drop(running);
            drop(answer.send(verdict.unwrap_or_else(|_| faulty("panicked"))));
        };
        threads::spawn("policy", run).map_err(|error| Refusal::Undecided(undecided(&error)))?;
        select! {
            recv(answered) -> verdict => verdict.unwrap_or_else(|_| faulty("gave no answer")),
            recv(too_late) -> _ => match is_built_in || owner.is_some_and(|own| own.is_awaited()) {
                true => Err(Refusal::Undecided(undecided(&"the disk or the bucket is too slow"))),
                false => faulty("took too long"),
            },
        }
    }
}

/// It may read the session's owner, so it runs where the wait for it is bounded.
fn decide(policy: &dyn Policy, request: &AccessRequest) -> Result<Grant, Refusal> {
    let verdict = policy.authorize(request).map_err(Refusal::from);
    let verdict = verdict.and_then(|grant| match grant.tenant() {
        Some(tenant) if request.session().is_some() && request.owner() != Some(tenant) => {
            Err(Refusal::Denied("the tenant has no such session".into()))
        }
        _ => Ok(grant),
    });
    match request.owner.as_ref().and_then(|owner| owner.failure()) {
        Some(failure) => Err(Refusal::Undecided(undecided(failure))),
        None => verdict,
    }
}

struct Running(Receiver<()>);

impl Drop for Running {
    fn drop(&mut self) {
        let _freed = self.0.try_recv();
    }
}

fn well_formed(grant: Grant, request: &AccessRequest) -> Result<Grant, String> {
    let flaw = if grant.actor().id().is_empty() {
        "has no actor id"
    } else if grant.session() != request.session() {
        "is for another session"
    } else if grant.provenance().is_empty() {
        "has no provenance"
    } else if grant.has_expired() {
        "has expired"
    } else if grant.tenant().is_none() && grant.provenance().starts_with(TENANT_TOKEN) {
        "comes from a tenant's token, and is not held to a tenant"
    } else if grant.tenant().is_some() && request.operation() == Operation::Administer {
        "is a tenant's, and the request needs the host's owner"
    } else if grant.excepts(request.operation()) {
        "excepts this operation"
    } else {
        return Ok(grant);
    };
    Err(format!("the policy's grant {flaw}"))
}
