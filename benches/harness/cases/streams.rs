//! A thousand sessions in another process, each with 50 records a second, and one client of all.

use std::io::stdin;
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use rejoin::serde_json::json;
use rejoin::{Host, Limits, Server, connect_unix};

use crate::harness::child::{Process, SOCKET, raise_descriptor_limit};
use crate::harness::client::Client;
use crate::harness::sample::{Metric, Sample};
use crate::harness::stamps::{Stamps, stamped};
use crate::harness::workload::KIND;
use crate::harness::{Case, OURS, Result, scaled, scratch};

pub const STREAMS: usize = 1000;
pub const CPU: Metric = "server's CPU ms/s";
const TICK: Duration = Duration::from_millis(1);
const PER_TICK: usize = STREAMS * 50 / 1000;

pub fn case() -> Case {
    Case::new("streams", "1,000 sessions with 50 records/s each").with(OURS, ours)
}

pub fn count() -> usize {
    scaled(3000) * PER_TICK
}

/// It sleeps between the ticks, so that it takes no core from the server.
pub fn produce(
    count: usize,
    mut send: impl FnMut(Range<usize>, Instant) -> Result<()>,
) -> Result<()> {
    let mut due = Instant::now();
    for first in (0..count).step_by(PER_TICK) {
        due += TICK;
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        send(first..first + PER_TICK, due)?;
    }
    Ok(())
}

pub fn with_cpu(server: &Process, run: impl FnOnce() -> Result<Sample>) -> Result<Sample> {
    let (before, start) = (server.cpu_of_all_threads()?, Instant::now());
    let sample = run()?;
    let used = server.cpu_of_all_threads()? - before;
    Ok(sample.and(
        CPU,
        used.as_secs_f64() * 1e3 / start.elapsed().as_secs_f64(),
    ))
}

/// The child's side. It names its sessions, and begins when it is given a line.
pub fn host_them(dir: &str, count: usize) -> Result<()> {
    raise_descriptor_limit()?;
    let mut limits = Limits::default();
    limits.attaches_per_connection = STREAMS;
    let server = Server::new(Host::builder().limits(limits).open(dir)?);
    let _listener = server.listen_unix(Path::new(dir).join(SOCKET))?;
    let sessions = (0..STREAMS).map(|_| server.host().create("/"));
    let sessions = sessions.collect::<rejoin::Result<Vec<_>>>()?;
    for session in &sessions {
        println!("{}", session.id());
    }
    stdin().lines().next();
    produce(count, |numbers, due| {
        for number in numbers {
            sessions[number % STREAMS].append(KIND, &stamped(number, due))?;
        }
        Ok(())
    })?;
    stdin().lines().next();
    Ok(())
}

fn ours() -> Result<Sample> {
    let dir = scratch()?;
    let (process, mut child) = Process::speaker("streams", dir.path(), &count().to_string())?;
    let ids = (0..STREAMS).map(|_| Ok(str::from_utf8(child.line()?)?.to_owned()));
    let ids = ids.collect::<Result<Vec<_>>>()?;
    let socket = connect_unix(dir.path().join(SOCKET))?;
    let mut client = Client::connect(&socket, &socket)?;
    for id in ids {
        client.call("_raxol/session.load", json!({"sessionId": id}), |_| false)?;
    }
    with_cpu(&process, || {
        let mut stamps = Stamps::with_capacity(count());
        child.say("")?;
        while stamps.count() < count() {
            stamps.note(client.line()?);
        }
        stamps.finish(count(), STREAMS)
    })
}
