//! Runs what a caller's loop must not wait for, on threads that last while there is any.

use std::sync::Arc;

use super::status::Result;
use crate::acp::Workers;
use crate::threads::{Permit, Quota};
use crate::{Limits, SessionId};

const MOST_THREADS: usize = 16;
const MOST_LONG_THREADS: usize = 4;
const MOST_CALLS: usize = 65_536;
const MOST_BYTES: usize = 128 << 20;

/// Each has threads of its own, so that neither a hung policy nor a search holds up a prompt.
#[derive(Clone, Copy)]
pub(super) enum Lane {
    Attach,
    /// It waits for a sync or two.
    Short,
    /// It may read whole sessions.
    Long,
}

pub(super) struct Background {
    lanes: [Arc<Workers>; 3],
    calls: Quota,
    pub(super) bytes: Quota,
}

/// A call's share of the bounds, by count and by bytes.
pub(super) type Place = [Permit; 2];

impl Background {
    pub(super) fn new(limits: &Limits) -> Self {
        // With more, attaches would be refused for want of a policy thread.
        let attaching = (limits.policy_threads / 2).min(MOST_THREADS);
        let lanes = [attaching, MOST_THREADS, MOST_LONG_THREADS].map(|most| {
            // Workers may have one thread beyond their quota.
            let further = most.min(limits.disk_threads).saturating_sub(1);
            Workers::new(&Quota::new("disk_threads", further), || {})
        });
        Self {
            lanes,
            calls: Quota::new("background calls", MOST_CALLS),
            bytes: Quota::new("bytes of background calls", MOST_BYTES),
        }
    }

    pub(super) fn take_place(&self, bytes: usize) -> Result<Place> {
        Ok([self.calls.take()?, self.bytes.take_many(bytes)?])
    }

    /// The jobs of one lane that name one session run in order.
    pub(super) fn run(
        &self,
        lane: Lane,
        session: Option<SessionId>,
        job: impl FnOnce() + Send + 'static,
    ) {
        self.lanes[lane as usize].submit(session, job);
    }
}
