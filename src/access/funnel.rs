//! The one way to a grant.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, select};

use super::grant::Grant;
use super::policy::{AccessRequest, LocalPolicy, Policy};
use crate::error::{Error, Result};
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
            Admission::Local => LocalPolicy
                .authorize(request)
                .map_err(|reason| reason.to_string()),
            Admission::Custom(policy) => self.ask(Arc::clone(policy), request.clone()),
        };
        verdict
            .and_then(|grant| well_formed(grant, request))
            .map_err(|reason| self.deny(&reason))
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

    fn ask(&self, policy: Arc<dyn Policy>, request: AccessRequest) -> Result<Grant, String> {
        let too_late = threads::alarm(threads::after(self.timeout));
        select! {
            send(self.running.0, ()) -> _ => {}
            recv(too_late) -> _ => return Err("every policy thread is busy".into()),
        }
        let running = Running(self.running.1.clone());
        let (answer, answered) = crossbeam_channel::bounded(1);
        let run = move || {
            let verdict = catch_unwind(AssertUnwindSafe(|| {
                policy.authorize(&request).map_err(|why| why.to_string())
            }));
            drop(running);
            drop(answer.send(verdict.unwrap_or_else(|_| Err("the policy panicked".into()))));
        };
        threads::spawn("policy", run).map_err(|error| error.to_string())?;
        select! {
            recv(answered) -> verdict => verdict.unwrap_or_else(|_| Err("the policy gave no answer".into())),
            recv(too_late) -> _ => Err("the policy took too long".into()),
        }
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
    } else {
        return Ok(grant);
    };
    Err(format!("the policy's grant {flaw}"))
}
