//! Opens a closed session for writing and attaches at its tip, with none of its files in the page
//! cache.

use std::time::{Duration, Instant};

use rejoin::{Attach, Event, Host};

use crate::harness::Bound::AtMost;
use crate::harness::sample::{Sample, TIME};
use crate::harness::workload::{Stored, evict};
use crate::harness::{Case, Result, ensure, scaled};

/// One attach is a few disk accesses, so a round takes the median of several.
const ATTACHES: usize = 9;

pub fn case() -> Case {
    Case::new("attach", "Attach at the tip, cold")
        .with_fixture("10k records", || Stored::appended(scaled(10_000)), round)
        .with_fixture(
            "10M records",
            || Stored::appended(scaled(10_000_000)),
            round,
        )
        .ratio(TIME, "10M records", "10k records", AtMost(2.0))
}

fn round(stored: &Stored) -> Result<Sample> {
    let mut times = (0..ATTACHES)
        .map(|_| attach(stored))
        .collect::<Result<Vec<_>>>()?;
    times.sort();
    Ok(Sample::time(times[ATTACHES / 2]))
}

fn attach(stored: &Stored) -> Result<Duration> {
    evict(&stored.folder())?;
    let start = Instant::now();
    let host = Host::builder().open(stored.dir())?;
    let mut subscription = host.attach(&stored.id, Attach::tip())?;
    ensure(
        matches!(subscription.recv()?, Event::CaughtUp),
        "history at the tip",
    )?;
    let took = start.elapsed();
    ensure(
        subscription.high_watermark().get() == stored.records as u64 + 1,
        "the tip is not the last record",
    )?;
    Ok(took)
}
