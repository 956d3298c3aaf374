//! History from start to end. The files are opened and mapped anew in each round.

use std::fs::File;
use std::io::{BufWriter, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rejoin::serde_json::json;
use rejoin::{Attach, Event, Host, Offset, connect_unix};
use tempfile::TempDir;

use crate::harness::Bound::AtLeast;
use crate::harness::child::{Process, SOCKET};
use crate::harness::client::{Client, Updates};
use crate::harness::sample::{BANDWIDTH, RATE, Sample};
use crate::harness::workload::{Arrivals, Stored, check_file, evict, record};
use crate::harness::{Case, OURS, Result, ensure, join, record_bytes, scaled, scratch};

pub fn count() -> usize {
    scaled(2_000_000)
}

pub fn in_process() -> Case {
    Case::new("replay", "Replay in the process")
        .with_fixture(
            OURS,
            || Stored::appended(count()),
            |stored| replay_by(&stored.reader()?, stored),
        )
        .with_fixture(
            "rejoin, one by one",
            || Stored::appended(count()),
            one_by_one,
        )
        .with_fixture("read(2)", plain_file, read)
        .with_fixture("bare map", plain_file, bare_map)
}

pub fn packed() -> Case {
    let replay = |stored: &Stored| replay_by(&stored.reader()?, stored);
    Case::new("replay-packed", "Replay of packed records")
        .with_fixture("packed", || Stored::packed(count()), replay)
        .with_fixture("unpacked", || Stored::appended(count()), replay)
        .ratio(RATE, "packed", "unpacked", AtLeast(0.2))
}

pub fn cold() -> Case {
    let ours = |stored: &Stored| {
        evict(&stored.folder())?;
        replay_by(&Host::builder().open(stored.dir())?, stored)
    };
    Case::new("replay-cold", "Replay from the disk")
        .with_fixture(OURS, || Stored::appended(count()), ours)
        .with_fixture("read(2)", plain_file, |dir| {
            evict(dir.path()).and_then(|()| read(dir))
        })
}

pub fn over_a_socket() -> Case {
    let history = || Stored::streamed(count());
    let case = Case::new(
        "replay-socket",
        "Replay from another process, over a Unix socket",
    )
    .with_fixture(OURS, history, |stored| frames(stored, 1))
    .with("bare socket", bare_socket)
    .ratio(BANDWIDTH, OURS, "bare socket", AtLeast(0.6))
    .ratio(RATE, "rejoin, version 2", OURS, AtLeast(0.5));
    if cfg!(feature = "acp-v2") {
        return case.with_fixture("rejoin, version 2", history, |stored| frames(stored, 2));
    }
    case
}

pub fn timed(replay: impl FnOnce() -> Result<()>) -> Result<Sample> {
    let start = Instant::now();
    replay().map(|()| Sample::rate(count(), start.elapsed()))
}

pub fn transfer(bytes: usize, took: Duration) -> Sample {
    Sample::rate(count(), took).and(BANDWIDTH, bytes as f64 / 1e6 / took.as_secs_f64())
}

fn read(dir: &TempDir) -> Result<Sample> {
    timed(|| check_file(&dir.path().join("log"), count()))
}

fn replay_by(host: &Host, stored: &Stored) -> Result<Sample> {
    let mut arrivals = Arrivals::default();
    timed(|| {
        stored
            .replay(host, |bytes| arrivals.check(bytes))
            .and_then(|()| arrivals.expect(count()))
    })
}

fn one_by_one(stored: &Stored) -> Result<Sample> {
    let (host, mut arrivals) = (stored.reader()?, Arrivals::default());
    timed(|| {
        let mut subscription =
            host.attach(&stored.id, Attach::from_offset(Offset::FIRST.next()))?;
        while let Event::Record(record) = subscription.recv()? {
            arrivals.check(record.payload().as_bytes());
        }
        arrivals.expect(count())
    })
}

fn plain_file() -> Result<TempDir> {
    let dir = scratch()?;
    let mut file = BufWriter::with_capacity(1 << 20, File::create_new(dir.path().join("log"))?);
    (0..count()).try_for_each(|number| file.write_all(record(number).as_bytes()))?;
    Ok(file.flush().map(|()| dir)?)
}

#[allow(unsafe_code)]
fn bare_map(dir: &TempDir) -> Result<Sample> {
    // SAFETY: the file is in a directory of our own, and nothing else touches it while it is
    // mapped.
    let map = unsafe { memmap2::Mmap::map(&File::open(dir.path().join("log"))?)? };
    timed(|| {
        let mut arrivals = Arrivals::default();
        map.chunks(record_bytes())
            .for_each(|bytes| arrivals.check(bytes));
        arrivals.expect(count())
    })
}

fn frames(stored: &Stored, version: u8) -> Result<Sample> {
    let _server = Process::agent("streamer", stored.dir())?;
    let socket = connect_unix(stored.dir().join(SOCKET))?;
    let (mut client, mut updates) = (Client::new(&socket, &socket), Updates::default());
    let hello = json!({"protocolVersion": version, "info": {"name": "bench", "version": "1"}});
    client.call("initialize", hello, |_| false)?;
    let start = Instant::now();
    if version == 1 {
        client.load(stored.id.as_str(), |line| updates.claim(line))?;
    } else {
        let params = json!({"sessionId": stored.id, "cwd": "/", "replayFrom": {"type": "start"}});
        client.call("session/resume", params, |line| updates.claim(line))?;
    }
    let sample = transfer(client.bytes_read, start.elapsed());
    updates.expect(count()).map(|()| sample)
}

/// The ceiling: one buffer is written again and again, and the reader only counts.
fn bare_socket() -> Result<Sample> {
    let (mut near, mut far) = UnixStream::pair()?;
    let (batch, mut buffer) = (vec![b'x'; 64 << 10], vec![0; 128 << 10]);
    let writes = (count() * record_bytes()).div_ceil(batch.len());
    let (sent, mut received, start) = (writes * batch.len(), 0, Instant::now());
    std::thread::scope(|scope| {
        let writer = scope.spawn(move || Ok((0..writes).try_for_each(|_| far.write_all(&batch))?));
        while let read @ 1.. = near.read(&mut buffer)? {
            received += read;
        }
        join(writer)
    })?;
    ensure(received == sent, "bytes were lost").map(|()| transfer(received, start.elapsed()))
}
