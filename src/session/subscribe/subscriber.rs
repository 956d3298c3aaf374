//! One attach, as other threads see it: its grant, how it is woken, and whether it has ended.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use crossbeam_channel::Sender;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::attach::{Attach, Serves, SessionFilter};
use crate::access::{Grant, Scope};
use crate::error::Error;
use crate::journal::Wake;
use crate::threads::{Readiness, contain};

/// Why an attach ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CloseReason {
    /// Its grant expired.
    Revoked,
    /// The session was deleted.
    Deleted,
    /// The host shut down. Every record was delivered first.
    Shutdown,
    /// The session's storage failed, or a repair or a redaction is replacing its records. Attaching
    /// again tells which.
    Failed,
    /// Its owner ended it.
    Detached,
}

impl CloseReason {
    /// Why a session is unloaded that can no longer be followed for this cause.
    pub(crate) fn of_lost_session(cause: &Error) -> Self {
        if matches!(cause, Error::UnknownSession) {
            Self::Deleted
        } else {
            Self::Failed
        }
    }
}

pub(crate) struct Subscriber {
    pub(super) id: u64,
    pub(crate) grant: Grant,
    /// It came with a token, or not from this machine.
    pub(super) is_guest: bool,
    pub(super) is_background: bool,
    /// The offset of the next record to be read, for the lag.
    pub(super) position: AtomicU64,
    /// Set when there is something to look at besides records.
    pub(super) attention: AtomicBool,
    /// `shared_wakeup` has been woken, and has yet to look here.
    pub(super) is_woken: AtomicBool,
    closed: OnceLock<CloseReason>,
    serves: Option<Serves>,
    pub(super) filter: Option<SessionFilter>,
    wakeup: Sender<()>,
    shared_wakeup: Option<Arc<dyn Wake>>,
    pub(super) readiness: Readiness,
}

impl Subscriber {
    pub(super) fn new(grant: Grant, attach: &Attach, wakeup: Sender<()>) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self {
            id: NEXT.fetch_add(1, Ordering::Relaxed),
            is_guest: attach.is_remote || grant.is_guest,
            is_background: attach.is_background,
            grant,
            position: AtomicU64::new(u64::MAX),
            attention: AtomicBool::new(true),
            is_woken: AtomicBool::new(false),
            closed: OnceLock::new(),
            serves: attach.serves.clone(),
            filter: attach.filter.clone(),
            wakeup,
            shared_wakeup: attach.wakeup.clone(),
            readiness: Readiness::default(),
        }
    }

    /// The grant's rights end with the attach.
    pub(crate) fn allows(&self, needed: Scope) -> bool {
        self.closed().is_none() && self.grant.allows(needed)
    }

    pub(crate) fn closed(&self) -> Option<CloseReason> {
        self.closed.get().copied()
    }

    /// Whether it may be sent this request, and has offered to answer it.
    pub(super) fn serves(&self, method: &str, params: &Value) -> bool {
        let offers = |serves: &Serves| contain(|| serves(method, params)) == Some(true);
        self.allows(Scope::Control) && self.serves.as_ref().is_some_and(offers)
    }

    /// Whether it is woken by its own channel and descriptor.
    pub(super) fn wakes_alone(&self) -> bool {
        self.shared_wakeup.is_none()
    }

    pub(super) fn alert(&self) {
        self.attention.store(true, Ordering::SeqCst);
        self.wake();
    }

    pub(super) fn close(&self, reason: CloseReason) {
        self.closed.get_or_init(|| reason);
        self.alert();
    }
}

impl Wake for Subscriber {
    fn wake(&self) {
        if let Some(shared) = &self.shared_wakeup {
            if !self.is_woken.swap(true, Ordering::SeqCst) {
                shared.wake();
            }
            return;
        }
        // If either is full, it holds a wake-up already.
        let _ = self.wakeup.try_send(());
        self.readiness.set();
    }
}
