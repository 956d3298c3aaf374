//! Many sessions in another process, with 50,000 records a second among them, and one client of
//! all.

use std::fs::File;
use std::io::stdin;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::str::FromStr;
use std::time::{Duration, Instant};

use rejoin::serde_json::json;
use rejoin::{Host, Limits, Server, connect_unix};
use rustix::time::ClockId;

use crate::harness::Bound::AtMost;
use crate::harness::child::{Process, SOCKET, raise_descriptor_limit};
use crate::harness::client::Client;
use crate::harness::crowd::Crowd;
use crate::harness::sample::{Metric, P99, Sample};
use crate::harness::shared::machine::cpu_time;
use crate::harness::stamps::{Stamper, Stamps};
use crate::harness::workload::{KIND, record};
use crate::harness::{Case, OURS, Result, in_parallel, join, record_bytes, scaled};

pub const MIXED_AGES: &str = "rejoin, mixed ages";
/// Without the producer's, which is a thread of the server for rejoin and a client for Redis.
pub const CPU: Metric = "server's CPU ms/s";
pub const PRODUCER_CPU: Metric = "producer's CPU ms/s";
const SYNCS: Metric = "syncs/s";
/// The oldest of the sessions of mixed ages has streamed for this many rounds.
const OLDEST: usize = 7;
/// Redis's, and rejoin's with this many sessions.
const SYNC_INTERVAL: Duration = Duration::from_secs(1);
const SYNC_THREADS: usize = 32;
const TICK: Duration = Duration::from_millis(1);
const PER_TICK: usize = 50;

pub fn thousand() -> Case {
    Case::new("streams", "1,000 sessions with 50 records/s each")
        .with(OURS, || ours("streams", Load::of(1000)))
        .with(MIXED_AGES, || ours("aged-streams", Load::of(1000)))
        .with("bare files", || bare_files(Load::of(1000)))
}

pub fn while_packing() -> Case {
    Case::new(
        "streams-packing",
        "The same while the host packs as fast as it may",
    )
    .with("packing", || ours("packing-streams", Load::of(1000)))
    .with("not packing", || ours("aged-streams", Load::of(1000)))
    .ratio(P99, "packing", "not packing", AtMost(1.2))
}

#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    Fresh,
    Aged,
    /// Aged, and beside a quiet session that takes longer to pack than the round lasts.
    Packing,
}

pub fn ten_thousand() -> Case {
    Case::new("streams-10k", "10,000 sessions with 5 records/s each")
        .once()
        .with(OURS, || ours("streams", Load::of(10_000)))
        .with("bare files", || bare_files(Load::of(10_000)))
}

/// Record `n` goes to stream `n % streams`.
#[derive(Clone, Copy)]
pub struct Load {
    pub streams: usize,
    pub records: usize,
}

impl Load {
    pub fn of(streams: usize) -> Self {
        Self {
            streams,
            records: scaled(3000) * PER_TICK,
        }
    }

    fn duration(self) -> Duration {
        TICK * (self.records / PER_TICK) as u32
    }

    fn argument(self) -> String {
        format!("{},{}", self.streams, self.records)
    }

    /// Returns the CPU time that it took. It sleeps between the ticks, so that it takes no core
    /// from the server.
    pub fn produce(
        self,
        mut send: impl FnMut(Range<usize>, Instant) -> Result<()>,
    ) -> Result<Duration> {
        let (before, mut due) = (cpu_time(ClockId::ThreadCPUTime), Instant::now());
        for first in (0..self.records).step_by(PER_TICK) {
            due += TICK;
            sleep_until(due);
            send(first..first + PER_TICK, due)?;
        }
        Ok(cpu_time(ClockId::ThreadCPUTime) - before)
    }

    /// Per second of the schedule, so that whoever falls behind is charged for the same records.
    pub fn millis_per_second(self, cpu: Duration) -> f64 {
        cpu.div_duration_f64(self.duration()) * 1e3
    }
}

impl FromStr for Load {
    type Err = rejoin::BoxError;

    fn from_str(argument: &str) -> Result<Self> {
        let (streams, records) = argument.split_once(',').ok_or("no load")?;
        Ok(Self {
            streams: streams.parse()?,
            records: records.parse()?,
        })
    }
}

fn sleep_until(due: Instant) {
    std::thread::sleep(due.saturating_duration_since(Instant::now()));
}

/// What `run` returns, and the CPU time that all of `server` used meanwhile.
pub fn with_cpu<T>(server: &Process, run: impl FnOnce() -> Result<T>) -> Result<(T, Duration)> {
    let before = server.cpu_of_all_threads()?;
    Ok((run()?, server.cpu_of_all_threads()? - before))
}

fn await_parent() {
    stdin().lines().next();
}

fn figure(line: &[u8]) -> Result<f64> {
    Ok(str::from_utf8(line)?.parse()?)
}

/// The child's side. It names its sessions, and begins when it is given a line.
///
/// Sessions of one age all need a new segment at the same moment.
pub fn host_them(dir: &Path, load: Load, start: Start) -> Result<()> {
    raise_descriptor_limit()?;
    let mut limits = Limits::default();
    limits.pack_after = (start == Start::Packing).then_some(Duration::from_millis(100));
    let server = Server::new(Host::builder().limits(limits).open(dir)?);
    let _listener = server.listen_unix(dir.join(SOCKET))?;
    let sessions = in_parallel(load.streams, |number| {
        let session = server.host().create("/")?;
        if start != Start::Fresh {
            for earlier in 0..OLDEST * (load.records / load.streams) * number / load.streams {
                session.append(KIND, record(earlier))?;
            }
            session.sync()?;
        }
        Ok(session)
    })?;
    let quiet = server.host().create("/")?;
    if start == Start::Packing {
        for number in 0..13 * load.records {
            quiet.append(KIND, record(number))?;
        }
        quiet.sync()?;
    }
    let mut stamper = Stamper::new(load.records)?;
    for session in &sessions {
        println!("{}", session.id());
    }
    await_parent();
    let syncs = || server.host().stats().syncs;
    let (before, start) = (syncs(), Instant::now());
    let producer_cpu = load.produce(|numbers, due| {
        for number in numbers {
            sessions[number % load.streams].append(KIND, stamper.stamp(number, due))?;
        }
        Ok(())
    })?;
    // The parent has read this process's CPU time by its next line.
    await_parent();
    println!(
        "{}",
        (syncs() - before) as f64 / start.elapsed().as_secs_f64()
    );
    stamper.save(dir)?;
    println!("{}", load.millis_per_second(producer_cpu));
    await_parent();
    Ok(())
}

fn ours(role: &str, load: Load) -> Result<Sample> {
    let dir = Crowd::new()?;
    let (process, mut child) = Process::speaker(role, dir.path(), &load.argument())?;
    let ids = (0..load.streams).map(|_| Ok(str::from_utf8(child.line()?)?.to_owned()));
    let ids = ids.collect::<Result<Vec<_>>>()?;
    let socket = connect_unix(dir.path().join(SOCKET))?;
    let mut client = Client::connect(&socket, &socket)?;
    for id in ids {
        let params = json!({"sessionId": id, "_meta": {"raxol.io": {"historyPolicy": "tip"}}});
        client.call("_raxol/session.load", params, |_| false)?;
    }
    let mut stamps = Stamps::with_capacity(load.records);
    let ((), cpu) = with_cpu(&process, || {
        child.say("")?;
        while stamps.count() < load.records {
            stamps.note(client.line()?);
        }
        Ok(())
    })?;
    child.say("")?;
    let (syncs, producer) = (figure(child.line()?)?, figure(child.line()?)?);
    let sample = stamps.finish(dir.path(), load.streams)?.and(SYNCS, syncs);
    Ok(sample
        .and(CPU, (load.millis_per_second(cpu) - producer).max(0.0))
        .and(PRODUCER_CPU, producer))
}

/// The child's side of the floor: a file for each stream, written and synced once a second, and no
/// more. The files' turns are spread over the second.
pub fn sync_files(dir: &Path, load: Load) -> Result<()> {
    raise_descriptor_limit()?;
    let intervals = load.duration().div_duration_f64(SYNC_INTERVAL);
    let syncs = (intervals * load.streams as f64).ceil() as usize;
    let bytes = vec![b'x'; load.records * record_bytes() / syncs];
    let files = in_parallel(load.streams, |number| {
        let file = File::create_new(dir.join(number.to_string()))?;
        file.write_all_at(&vec![0; intervals.ceil() as usize * bytes.len()], 0)?;
        Ok(file.sync_all().map(|()| file)?)
    })?;
    println!();
    await_parent();
    let start = Instant::now();
    let keep_synced = |first: usize| {
        for turn in (first..syncs).step_by(SYNC_THREADS) {
            sleep_until(start + SYNC_INTERVAL * (turn as u32 + 1) / load.streams as u32);
            let file = &files[turn % load.streams];
            file.write_all_at(&bytes, (turn / load.streams * bytes.len()) as u64)?;
            file.sync_data()?;
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let threads = (0..SYNC_THREADS).map(|first| scope.spawn(move || keep_synced(first)));
        Vec::from_iter(threads).into_iter().try_for_each(join)
    })?;
    println!("{}", syncs as f64 / start.elapsed().as_secs_f64());
    await_parent();
    Ok(())
}

fn bare_files(load: Load) -> Result<Sample> {
    let dir = Crowd::new()?;
    let (process, mut child) = Process::speaker("bare-streams", dir.path(), &load.argument())?;
    child.line()?;
    let (syncs, cpu) = with_cpu(&process, || {
        child.say("").and_then(|()| figure(child.line()?))
    })?;
    Ok(Sample::default()
        .and(SYNCS, syncs)
        .and(CPU, load.millis_per_second(cpu)))
}
