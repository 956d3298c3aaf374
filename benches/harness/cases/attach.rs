//! Opens a closed session for writing and attaches at its tip, with none of its files in the page
//! cache.

use std::time::{Duration, Instant};

use rejoin::{Attach, Event, Host, Offset};

use crate::harness::Bound::AtMost;
use crate::harness::sample::{Sample, TIME};
use crate::harness::workload::{Stored, evict, record};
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

pub fn packed() -> Case {
    let count = || scaled(2_000_000);
    Case::new(
        "attach-packed",
        "Attach at any offset and read a record, cold",
    )
    .with_fixture("packed", move || Stored::packed(count()), at_any_offset)
    .with_fixture("unpacked", move || Stored::appended(count()), at_any_offset)
    .ratio(TIME, "packed", "unpacked", AtMost(2.0))
}

fn at_any_offset(stored: &Stored) -> Result<Sample> {
    let attach = |place: usize| {
        let number = stored.records * (2 * place + 1) / (2 * ATTACHES);
        evict(&stored.folder())?;
        let start = Instant::now();
        let host = Host::builder().open(stored.dir())?;
        let from = Attach::from_offset(Offset::new(number as u64 + 2));
        let mut subscription = host.attach(&stored.id, from)?;
        let event = subscription.recv()?;
        let took = start.elapsed();
        let is_right = matches!(event, Event::Record(it) if it.payload() == record(number));
        ensure(is_right, "another record came").map(|()| took)
    };
    let mut times = (0..ATTACHES).map(attach).collect::<Result<Vec<_>>>()?;
    times.sort();
    Ok(Sample::time(times[ATTACHES / 2]))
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
