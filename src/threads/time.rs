//! Deadlines and the wall clock.

use std::time::{Duration, Instant, SystemTime};

use crossbeam_channel::Receiver;

/// A channel for `select!` that fires at `instant`, if there is one.
pub(crate) fn alarm(instant: Option<Instant>) -> Receiver<Instant> {
    instant.map_or_else(crossbeam_channel::never, crossbeam_channel::at)
}

/// `None` stands for a time too far off to name.
pub(crate) fn after(duration: Duration) -> Option<Instant> {
    Instant::now().checked_add(duration)
}

#[inline]
pub(crate) fn unix_millis() -> u64 {
    let elapsed = SystemTime::now()
        .duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default();
    elapsed
        .as_secs()
        .saturating_mul(1000)
        .saturating_add(elapsed.subsec_millis().into())
}
