//! Whether and when a client attaches again.

use std::time::{Duration, Instant};

use crate::error::{Error, RpcError};
use crate::jsonrpc::Reason;

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// The client gives up at this many refusals in a row whose cause may or may not pass.
const MOST_REFUSALS: u32 = 10;
/// The client gives up once the session has failed this many times, each within
/// [`FAILURE_WINDOW`] of the last. New records do not start the count again, since each opening of
/// a failing session may write some.
const MOST_FAILURES: u32 = 5;
const FAILURE_WINDOW: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Retry {
    /// Attempts since the client last caught up.
    attempts: u32,
    refusals: u32,
    failures: u32,
    last_failure: Option<Instant>,
}

impl Retry {
    /// How long to wait before the next attempt.
    pub(super) fn next_pause(&mut self) -> Duration {
        let factor = 2u32.saturating_pow(self.attempts.max(self.failures));
        self.attempts = self.attempts.saturating_add(1);
        FIRST_PAUSE.saturating_mul(factor).min(LONGEST_PAUSE)
    }

    /// A record has come or the client has caught up, so the server is of use again.
    pub(super) fn reset(&mut self) {
        self.attempts = 0;
        self.refusals = 0;
    }

    /// Whether to try again after an attach that failed with `error`.
    pub(super) fn allows_after(&mut self, error: &Error) -> bool {
        let refusal = match error {
            Error::Io { .. } => return true,
            Error::Rpc(refusal) => refusal,
            _ => return false,
        };
        match Reason::given_in(refusal) {
            // A server that is restarting is closed or locked out for a while.
            Some(Reason::Closed | Reason::Locked) => true,
            Some(Reason::Damaged | Reason::NewerFormat | Reason::ReadOnly | Reason::OtherAgent) => {
                false
            }
            // The server is at a limit, such as that on connections.
            None if refusal.code == RpcError::INVALID_REQUEST => true,
            Some(Reason::Io | Reason::AgentDown) | None => {
                self.refusals += 1;
                self.refusals < MOST_REFUSALS
            }
        }
    }

    /// Whether to try again after the server has closed the attach as `failed`.
    pub(super) fn allows_after_failure(&mut self, now: Instant) -> bool {
        let last = self.last_failure.replace(now);
        let is_repeat = last.is_some_and(|last| now.duration_since(last) < FAILURE_WINDOW);
        self.failures = if is_repeat { self.failures + 1 } else { 1 };
        self.failures < MOST_FAILURES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_that_is_away_locked_out_or_full_is_waited_for() {
        let locked = Error::Locked("s".parse().expect("an id"));
        let full = Error::Limit {
            name: "connections",
            value: 1,
        };
        let refusals = [Error::Closed, locked, full].map(|error| Error::Rpc(error.into()));
        let away = std::io::Error::other("away").into();
        let mut retry = Retry::default();
        for error in refusals.iter().chain([&away]).cycle().take(1000) {
            assert!(retry.allows_after(error) && retry.next_pause() <= LONGEST_PAUSE);
        }
    }

    #[test]
    fn failures_that_are_far_apart_do_not_add_up() {
        let (mut retry, start) = (Retry::default(), Instant::now());
        assert!((0..100).all(|n| retry.allows_after_failure(start + FAILURE_WINDOW * n)));
    }
}
