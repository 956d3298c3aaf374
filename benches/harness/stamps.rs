//! Latency between processes: each record's text begins with when it was sent and due.

use std::time::{Duration, Instant, SystemTime};

use super::sample::{Latency, Sample};
use super::workload::{record, text};
use super::{Result, ensure};

const MARK: &str = "@@";

/// A clock that processes share.
fn wall_clock() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// `record(number)`, of the same length, with a stamp.
pub fn stamped(number: usize, due: Instant) -> String {
    let sent = wall_clock();
    let stamp = format!(
        "{MARK}{number} {} {} ",
        sent.as_nanos(),
        (sent - due.elapsed()).as_nanos()
    );
    record(number).replacen(&text(number)[..stamp.len()], &stamp, 1)
}

/// The number of each record that has arrived, and how long after it was sent and due.
pub struct Stamps(Vec<(u64, Duration, Duration)>);

impl Stamps {
    pub fn with_capacity(count: usize) -> Self {
        Self(Vec::with_capacity(count))
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Returns the record's number, if these bytes have one.
    pub fn note(&mut self, bytes: &[u8]) -> Option<usize> {
        let arrived = wall_clock();
        let at = memchr::memmem::find(bytes, MARK.as_bytes())? + MARK.len();
        let fields = bytes[at..].split(|byte| *byte == b' ');
        let mut numbers = fields.map(|field| str::from_utf8(field).ok()?.parse::<u64>().ok());
        let number = numbers.next()??;
        let mut since = || Some(arrived.saturating_sub(Duration::from_nanos(numbers.next()??)));
        self.0.push((number, since()?, since()?));
        Some(number as usize)
    }

    /// Record `n` belongs to stream `n % streams`, and each stream must be whole and in order.
    pub fn finish(self, sent: usize, streams: usize) -> Result<Sample> {
        ensure(self.count() == sent, "records were lost")?;
        let (mut latency, mut next) = (Latency::new()?, Vec::from_iter(0..streams as u64));
        for (number, since_sent, since_due) in self.0 {
            let next = &mut next[number as usize % streams];
            ensure(number == *next, "records came out of order")?;
            *next += streams as u64;
            latency.record(since_sent, since_due)?;
        }
        Ok(latency.into())
    }
}
