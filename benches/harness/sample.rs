//! What one round of one contender measured.

use std::time::Duration;

use hdrhistogram::Histogram;

use super::Result;

/// A figure's name, which ends with its unit.
pub type Metric = &'static str;

pub const RATE: Metric = "records/s";
pub const BANDWIDTH: Metric = "MB/s";
pub const TIME: Metric = "ms";
pub const MEMORY: Metric = "anonymous MiB";
pub const P50: Metric = "p50 µs";
pub const P99: Metric = "p99 µs";
pub const P999: Metric = "p99.9 µs";
pub const P999_SCHEDULED: Metric = "p99.9 from schedule µs";

#[derive(Default)]
pub struct Sample {
    pub figures: Vec<(Metric, f64)>,
    pub latency: Option<Latency>,
}

impl Sample {
    pub fn rate(records: usize, took: Duration) -> Self {
        Self::default().and(RATE, records as f64 / took.as_secs_f64())
    }

    pub fn time(took: Duration) -> Self {
        Self::default().and(TIME, took.as_secs_f64() * 1e3)
    }

    pub fn and(mut self, metric: Metric, value: f64) -> Self {
        self.figures.push((metric, value));
        self
    }
}

/// In nanoseconds.
pub struct Latency {
    /// From when the send began.
    pub service: Histogram<u64>,
    /// From when it was due, so that a stall counts against every record that it held up.
    pub scheduled: Histogram<u64>,
}

impl Latency {
    pub fn new() -> Result<Self> {
        Ok(Self {
            service: Histogram::new(3)?,
            scheduled: Histogram::new(3)?,
        })
    }

    pub fn record(&mut self, service: Duration, scheduled: Duration) -> Result<()> {
        self.service.record(service.as_nanos().try_into()?)?;
        Ok(self.scheduled.record(scheduled.as_nanos().try_into()?)?)
    }

    pub fn add(&mut self, other: &Self) -> Result<()> {
        self.service.add(&other.service)?;
        Ok(self.scheduled.add(&other.scheduled)?)
    }

    pub fn figures(&self) -> [(Metric, f64); 6] {
        let micros = |histogram: &Histogram<u64>, quantile| {
            histogram.value_at_quantile(quantile) as f64 / 1e3
        };
        [
            (P50, micros(&self.service, 0.5)),
            (P99, micros(&self.service, 0.99)),
            (P999, micros(&self.service, 0.999)),
            ("max µs", micros(&self.service, 1.0)),
            ("p99 from schedule µs", micros(&self.scheduled, 0.99)),
            (P999_SCHEDULED, micros(&self.scheduled, 0.999)),
        ]
    }
}

impl From<Latency> for Sample {
    fn from(latency: Latency) -> Self {
        Self {
            figures: Vec::new(),
            latency: Some(latency),
        }
    }
}
