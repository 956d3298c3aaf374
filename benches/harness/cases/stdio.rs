//! An agent in another process, as an editor sees it.

use std::time::{Duration, Instant};

use rejoin::crossbeam_channel::{RecvTimeoutError, bounded};

use crate::harness::Bound::AtMost;
use crate::harness::child::{Process, STAMP, wall_clock};
use crate::harness::client::Updates;
use crate::harness::sample::{Latency, MEMORY, Sample};
use crate::harness::{Case, OURS, Result, ensure, join, scaled, scratch};

pub fn burst() -> Case {
    Case::new("burst", "A burst of 200,000 updates over stdio")
        .with(OURS, || burst_from("streamer"))
        .limit(MEMORY, OURS, AtMost(32.0))
}

pub fn wrapping() -> Case {
    Case::new("wrap", "From an agent's process to its client")
        .with("wrapped by rejoin", || ticks_from("wrapped-ticker"))
        .with("direct", || ticks_from("ticker"))
}

/// From the prompt to its answer. The agent's memory is the most that a look every 10 ms finds.
pub fn burst_from(role: &str) -> Result<Sample> {
    let (dir, count, mut updates) = (scratch()?, scaled(200_000), Updates::default());
    let (process, mut client) = Process::agent(role, dir.path())?;
    let session = client.new_session()?;
    let (running, stopped) = bounded::<()>(0);
    std::thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            let mut peak = 0.0;
            while stopped.recv_timeout(Duration::from_millis(10)) == Err(RecvTimeoutError::Timeout)
            {
                peak = process.anonymous_mib()?.max(peak);
            }
            Ok(process.anonymous_mib()?.max(peak))
        });
        let start = Instant::now();
        let answered = client.prompt(&session, &count.to_string(), |line| updates.claim(line));
        let sample = Sample::rate(count, start.elapsed());
        drop(running);
        answered.and(updates.expect(count))?;
        let peak = join(watcher);
        Ok(if cfg!(target_os = "linux") {
            sample.and(MEMORY, peak?)
        } else {
            sample
        })
    })
}

fn ticks_from(role: &str) -> Result<Sample> {
    let (dir, count, mut lines) = (scratch()?, scaled(2000), Vec::new());
    let (_process, mut client) = Process::agent(role, dir.path())?;
    let session = client.new_session()?;
    client.prompt(&session, &count.to_string(), |line| {
        let arrived = wall_clock();
        let stamp = memchr::memmem::find(line, STAMP.as_bytes());
        stamp
            .map(|at| lines.push((arrived, line[at + STAMP.len()..].to_vec())))
            .is_some()
    })?;
    ensure(lines.len() == count, "updates were lost")?;
    let mut latency = Latency::new()?;
    for (expected, (arrived, line)) in lines.iter().enumerate() {
        let mut fields = str::from_utf8(line)?.split(' ');
        let mut number = || Result::Ok(fields.next().ok_or("a short stamp")?.parse::<u64>()?);
        ensure(number()? == expected as u64, "updates came out of order")?;
        let mut since =
            || number().map(|nanos| arrived.saturating_sub(Duration::from_nanos(nanos)));
        latency.record(since()?, since()?)?;
    }
    Ok(latency.into())
}
