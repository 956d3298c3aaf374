//! A thousand sessions in another process, each with 50 records a second, and one client of all.

use std::fs::File;
use std::io::stdin;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use rejoin::serde_json::json;
use rejoin::{Host, Limits, Server, connect_unix};

use crate::harness::child::{Process, SOCKET, raise_descriptor_limit};
use crate::harness::client::Client;
use crate::harness::sample::{Metric, Sample};
use crate::harness::stamps::{Stamps, stamped};
use crate::harness::workload::{KIND, RECORD_BYTES, record};
use crate::harness::{Case, OURS, Result, join, scaled, scratch};

pub const STREAMS: usize = 1000;
pub const CPU: Metric = "server's CPU ms/s";
const SYNCS: Metric = "syncs/s";
/// The oldest of the sessions of mixed ages has streamed for this many rounds.
const OLDEST: usize = 7;
/// Those of rejoin's own flusher.
const SYNC_INTERVAL: Duration = Duration::from_millis(50);
const SYNC_THREADS: usize = 32;
const TICK: Duration = Duration::from_millis(1);
const PER_TICK: usize = STREAMS * 50 / 1000;

pub fn case() -> Case {
    Case::new("streams", "1,000 sessions with 50 records/s each")
        .with(OURS, || ours("streams"))
        .with("rejoin, mixed ages", || ours("aged-streams"))
        .with("bare files", bare_files)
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
///
/// Sessions of one age all need a new segment at the same moment.
pub fn host_them(dir: &str, count: usize, mixes_ages: bool) -> Result<()> {
    raise_descriptor_limit()?;
    let mut limits = Limits::default();
    limits.attaches_per_connection = STREAMS;
    let server = Server::new(Host::builder().limits(limits).open(dir)?);
    let _listener = server.listen_unix(Path::new(dir).join(SOCKET))?;
    let sessions = (0..STREAMS).map(|_| server.host().create("/"));
    let sessions = sessions.collect::<rejoin::Result<Vec<_>>>()?;
    for (number, session) in sessions.iter().enumerate().filter(|_| mixes_ages) {
        for earlier in 0..OLDEST * (count / STREAMS) * number / STREAMS {
            session.append(KIND, record(earlier))?;
        }
        session.sync()?;
    }
    for session in &sessions {
        println!("{}", session.id());
    }
    stdin().lines().next();
    let (before, start) = (server.host().stats().syncs, Instant::now());
    produce(count, |numbers, due| {
        for number in numbers {
            sessions[number % STREAMS].append(KIND, &stamped(number, due))?;
        }
        Ok(())
    })?;
    report((server.host().stats().syncs - before) as usize, start)
}

fn report(syncs: usize, start: Instant) -> Result<()> {
    println!("{}", syncs as f64 / start.elapsed().as_secs_f64());
    stdin().lines().next();
    Ok(())
}

fn ours(role: &str) -> Result<Sample> {
    let dir = scratch()?;
    let (process, mut child) = Process::speaker(role, dir.path(), &count().to_string())?;
    let ids = (0..STREAMS).map(|_| Ok(str::from_utf8(child.line()?)?.to_owned()));
    let ids = ids.collect::<Result<Vec<_>>>()?;
    let socket = connect_unix(dir.path().join(SOCKET))?;
    let mut client = Client::connect(&socket, &socket)?;
    for id in ids {
        let params = json!({"sessionId": id, "_meta": {"raxol.io": {"historyPolicy": "tip"}}});
        client.call("_raxol/session.load", params, |_| false)?;
    }
    with_cpu(&process, || {
        let mut stamps = Stamps::with_capacity(count());
        child.say("")?;
        while stamps.count() < count() {
            stamps.note(client.line()?);
        }
        let syncs = str::from_utf8(child.line()?)?.parse()?;
        Ok(stamps.finish(count(), STREAMS)?.and(SYNCS, syncs))
    })
}

/// The child's side of the floor: a file for each stream, written and synced as often, and no more.
pub fn sync_files(dir: &str, count: usize) -> Result<()> {
    raise_descriptor_limit()?;
    let intervals = (count / PER_TICK).div_ceil(SYNC_INTERVAL.div_duration_f64(TICK) as usize);
    let bytes = vec![b'x'; count * RECORD_BYTES / STREAMS / intervals];
    let create = |number: usize| {
        let file = File::create_new(Path::new(dir).join(number.to_string()))?;
        file.write_all_at(&vec![0; intervals * bytes.len()], 0)?;
        Result::Ok(file.sync_all().map(|()| file)?)
    };
    let files = (0..STREAMS).map(create).collect::<Result<Vec<_>>>()?;
    println!();
    stdin().lines().next();
    let start = Instant::now();
    let keep_synced = |files: &[File]| {
        for interval in 0..intervals {
            let due = start + SYNC_INTERVAL * (interval as u32 + 1);
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            for file in files {
                file.write_all_at(&bytes, (interval * bytes.len()) as u64)?;
                file.sync_data()?;
            }
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let shares = files.chunks(STREAMS.div_ceil(SYNC_THREADS));
        let threads = Vec::from_iter(shares.map(|share| scope.spawn(|| keep_synced(share))));
        threads.into_iter().try_for_each(join)
    })?;
    report(intervals * STREAMS, start)
}

fn bare_files() -> Result<Sample> {
    let dir = scratch()?;
    let (process, mut child) = Process::speaker("bare-streams", dir.path(), &count().to_string())?;
    child.line()?;
    with_cpu(&process, || {
        child.say("")?;
        Ok(Sample::default().and(SYNCS, str::from_utf8(child.line()?)?.parse()?))
    })
}
