//! The figures of a host whose sessions are also kept elsewhere.

use std::time::Duration;

/// The part of [`Metrics`](crate::Metrics) for a host with a bucket.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct BucketMetrics {
    /// Requests for an object. Like the next three, it counts each attempt.
    pub reads: u64,
    /// Requests that store one.
    pub writes: u64,
    /// Requests that remove one.
    pub deletes: u64,
    /// Requests for a page of keys.
    pub lists: u64,
    /// Requests that failed or were refused. A missing key or an unmet condition is no error.
    pub errors: u64,
    /// Sessions that this host took from one that had died.
    pub takeovers: u64,
    /// Records of loaded sessions that are synced here, and not in the bucket yet.
    pub unshipped_records: u64,
    /// The longest that one of those sessions has been behind.
    pub shipping_lag: Duration,
    /// Since the last heartbeat that reached the bucket was sent, if this host sends any.
    pub heartbeat_age: Option<Duration>,
}
