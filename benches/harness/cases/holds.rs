//! Turns that are blocked, each on its thread, and whose callers all go away.

use std::thread;
use std::time::{Duration, Instant};

use rejoin::agents::Counter;
use rejoin::crossbeam_channel::{bounded, unbounded};
use rejoin::{Approver, Deadline, Host, Limits};

use crate::harness::Bound::AtMost;
use crate::harness::sample::{Sample, TIME};
use crate::harness::workload::Live;
use crate::harness::{Case, Result, ensure, scaled};

/// Long enough for the last thread to park.
const SETTLE: Duration = Duration::from_millis(200);

pub fn case() -> Case {
    Case::new("holds", "Dropping the callers of held turns")
        .with("4,000 turns", || turns(scaled(4000)))
        .with("16,000 turns", || turns(scaled(16_000)))
        .with("16,000 bare threads", || bare_threads(scaled(16_000)))
        .ratio(TIME, "16,000 turns", "4,000 turns", AtMost(5.0))
        .ratio(TIME, "16,000 turns", "16,000 bare threads", AtMost(2.0))
}

/// Until every thread is joined, and every turn's last record is on disk.
fn turns(count: usize) -> Result<Sample> {
    let mut limits = Limits::default();
    (limits.turn_threads, limits.waiting_prompts) = (count, count);
    // The figure is of threads that end, not of threads that are given up on.
    limits.cancel_grace = Some(Duration::from_secs(60));
    let live = Live::new(
        Host::builder()
            .agent("counter", Counter::start)
            .limits(limits),
    )?;
    let hold = |_| {
        live.session
            .prompt("hold", Approver::allow_all(), Deadline::Never)
    };
    let handles = (0..count).map(hold).collect::<rejoin::Result<Vec<_>>>()?;
    let mut seen = None;
    while seen.replace(live.session.high_watermark()) != seen {
        thread::sleep(SETTLE);
    }
    ensure(
        live.host.stats().turn_threads == count as u64,
        "not every turn is held",
    )?;

    let answers: Vec<_> = handles
        .iter()
        .map(|handle| handle.answered().clone())
        .collect();
    let start = Instant::now();
    drop(handles);
    ensure(
        answers
            .iter()
            .rev()
            .all(|answered| answered.recv().is_err()),
        "a latch carried a message",
    )?;
    let (took, stats) = (start.elapsed(), live.host.stats());
    ensure(
        (stats.turns_cancelled, stats.turn_threads) == (count as u64, 0),
        "not every turn was stopped",
    )?;
    Ok(Sample::time(took))
}

fn bare_threads(count: usize) -> Result<Sample> {
    let (started, starts) = unbounded();
    let (mut gates, mut threads) = (Vec::new(), Vec::new());
    for _ in 0..count {
        let ((gate, opened), started) = (bounded::<()>(0), started.clone());
        gates.push(gate);
        threads.push(
            thread::Builder::new()
                .spawn(move || started.send(()).is_ok() && opened.recv().is_err())?,
        );
    }
    starts.iter().take(count).for_each(drop);
    thread::sleep(SETTLE);

    let start = Instant::now();
    drop(gates);
    ensure(
        threads
            .into_iter()
            .all(|thread| thread.join().is_ok_and(|woken| woken)),
        "a thread was not woken",
    )?;
    Ok(Sample::time(start.elapsed()))
}
