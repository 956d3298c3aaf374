//! Counts values in buckets that double in size.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// The last takes whatever is larger than 2³¹.
const BUCKETS: usize = 33;

/// What any thread can add to, with no lock.
#[derive(Debug)]
pub(crate) struct Tally {
    buckets: [AtomicU64; BUCKETS],
    sum: AtomicU64,
}

impl Default for Tally {
    fn default() -> Self {
        Self {
            buckets: [const { AtomicU64::new(0) }; BUCKETS],
            sum: AtomicU64::new(0),
        }
    }
}

impl Tally {
    pub(crate) fn add(&self, value: u64) {
        let bucket = u64::BITS - value.saturating_sub(1).leading_zeros();
        self.buckets[(BUCKETS - 1).min(bucket as usize)].fetch_add(1, Relaxed);
        self.sum.fetch_add(value, Relaxed);
    }

    /// In microseconds.
    pub(crate) fn add_time(&self, time: Duration) {
        self.add(time.as_micros().try_into().unwrap_or(u64::MAX));
    }

    pub(crate) fn read(&self) -> Histogram {
        Histogram {
            buckets: self.buckets.each_ref().map(|bucket| bucket.load(Relaxed)),
            sum: self.sum.load(Relaxed),
        }
    }
}

/// How the values of one of a host's [`Metrics`](crate::Metrics) are spread.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Histogram {
    buckets: [u64; BUCKETS],
    sum: u64,
}

impl Histogram {
    /// How many values there were.
    pub fn count(&self) -> u64 {
        self.buckets.iter().sum()
    }

    /// Their sum.
    pub fn sum(&self) -> u64 {
        self.sum
    }

    /// Rising bounds, each with how many values were at most that.
    pub fn buckets(&self) -> impl Iterator<Item = (u64, u64)> + '_ {
        self.buckets[..BUCKETS - 1]
            .iter()
            .zip(0..)
            .scan(0, |below, (count, power)| {
                *below += count;
                Some((1 << power, *below))
            })
    }
}
