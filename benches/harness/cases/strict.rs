//! Appends that return only when they are on disk.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::time::Instant;

use rejoin::{Durability, Host};

use crate::harness::Bound::AtLeast;
use crate::harness::sample::{RATE, Sample};
use crate::harness::workload::{Live, check_file, record};
use crate::harness::{Case, OURS, Result, ensure, join, scaled, scratch};

pub fn case() -> Case {
    Case::new("strict", "Strict durability")
        .with(OURS, || ours(1))
        .with("rejoin, 16 writers", || ours(16))
        .with("write(2), fdatasync", write_and_sync)
        .ratio(RATE, "rejoin, 16 writers", OURS, AtLeast(5.0))
}

fn each() -> usize {
    scaled(3000)
}

/// Each of `writers` threads commits the same records.
pub fn timed(writers: usize, commit: impl Fn(usize) -> Result<()> + Sync) -> Result<Sample> {
    let start = Instant::now();
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..writers)
            .map(|_| scope.spawn(|| (0..each()).try_for_each(&commit)))
            .collect();
        threads.into_iter().try_for_each(join)
    })?;
    Ok(Sample::rate(writers * each(), start.elapsed()))
}

/// The writers' records are mixed, so this counts the copies of each.
pub fn check(writers: usize, found: &[Vec<u8>]) -> Result<()> {
    let mut missing = HashMap::<&[u8], isize>::new();
    (0..each()).for_each(|number| {
        *missing.entry(record(number).as_bytes()).or_default() += writers as isize
    });
    found
        .iter()
        .for_each(|bytes| *missing.entry(bytes).or_default() -= 1);
    ensure(
        missing.values().all(|copies| *copies == 0),
        "the records found are not those committed",
    )
}

fn ours(writers: usize) -> Result<Sample> {
    let live = Live::new(Host::builder().durability(Durability::Strict))?;
    let sample = timed(writers, |number| live.append(number))?;
    let (stored, mut found) = (live.close(writers * each())?, Vec::new());
    stored.replay(&stored.reader()?, |bytes| found.push(bytes.to_vec()))?;
    check(writers, &found).map(|()| sample)
}

fn write_and_sync() -> Result<Sample> {
    let dir = scratch()?;
    let path = dir.path().join("log");
    let file = File::create_new(&path)?;
    let sample = timed(1, |number| {
        Ok((&file)
            .write_all(record(number).as_bytes())
            .and_then(|()| file.sync_data())?)
    })?;
    check_file(&path, each()).map(|()| sample)
}
