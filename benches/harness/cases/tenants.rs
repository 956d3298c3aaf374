//! A quiet tenant, alone and beside one that is at its limits and keeps asking for more.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rejoin::agents::Counter;
use rejoin::{Approver, Deadline, Error, Host, Limits, PromptHandle, Session};

use crate::harness::Bound::AtMost;
use crate::harness::sample::{Latency, P99, Sample};
use crate::harness::{Case, Result, ensure, join, scaled, scratch};

const ALONE: &str = "alone";
const BESIDE: &str = "beside one at its limits";
/// The other tenant's limit on sessions, and on turns.
const MOST: usize = 256;
/// Each of its turns streams 20 chunks a second, for longer than a round takes.
const STREAM: &str = "stream 100000 50";

pub fn case() -> Case {
    Case::new("tenants", "From a quiet tenant's prompt to its answer")
        .with(ALONE, || round(false))
        .with(BESIDE, || round(true))
        .ratio(P99, BESIDE, ALONE, AtMost(3.0))
}

fn prompt(session: &Session, text: &str) -> rejoin::Result<PromptHandle> {
    session.prompt(text, Approver::allow_all(), Deadline::Never)
}

fn round(has_neighbour: bool) -> Result<Sample> {
    let (dir, mut limits) = (scratch()?, Limits::default());
    (limits.sessions_per_owner, limits.turns_per_owner) = (MOST, MOST);
    let builder = Host::builder().agent("counter", Counter::start);
    let host = builder.limits(limits).open(dir.path())?;
    let quiet = host.tenant("quiet".parse()?).create("/")?;
    if !has_neighbour {
        return answers(&quiet);
    }
    let (noisy, mut running) = (host.tenant("noisy".parse()?), Vec::new());
    for _ in 0..MOST {
        let session = noisy.create("/")?;
        running.push((prompt(&session, STREAM)?, session));
    }
    let (is_over, busy) = (AtomicBool::new(false), &running[0].1);
    std::thread::scope(|scope| {
        let asking = scope.spawn(|| {
            while !is_over.load(Relaxed) {
                let refusals = [prompt(busy, STREAM).map(drop), noisy.create("/").map(drop)];
                let is_limit = |result: &_| matches!(result, Err(Error::Limit { .. }));
                ensure(refusals.iter().all(is_limit), "a limit did not hold")?;
                sleep(Duration::from_millis(5));
            }
            Ok(())
        });
        let sample = answers(&quiet);
        is_over.store(true, Relaxed);
        join(asking).and(sample)
    })
}

/// Each turn has a thread, a tool call and a sync.
fn answers(session: &Session) -> Result<Sample> {
    let mut latency = Latency::new()?;
    for _ in 0..scaled(1000) {
        sleep(Duration::from_millis(3));
        let began = Instant::now();
        prompt(session, "increment")?.wait()?;
        let took = began.elapsed();
        latency.record(took, took)?;
    }
    Ok(latency.into())
}
