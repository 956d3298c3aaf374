//! A host with very many sessions: loaded, streaming, and stored.

use std::cell::Cell;
use std::fs;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use rejoin::access::{Peer, Transport};
use rejoin::agents::Counter;
use rejoin::serde_json::json;
use rejoin::{Approver, Attach, Deadline, Event, Host, Server, Session, Subscription};
use tempfile::TempDir;

use crate::harness::Bound::AtMost;
use crate::harness::child::{Process, raise_descriptor_limit};
use crate::harness::client::Client;
use crate::harness::sample::{Sample, TIME};
use crate::harness::{Case, OURS, Result, ensure, scaled, scratch};

const THREADS: &str = "threads";
const MEMORY_EACH: &str = "KiB a session";
const CHUNKS: usize = 20;

pub fn loaded() -> Case {
    Case::new(
        "sessions",
        "10,000 loaded sessions, of which 2,000 then stream",
    )
    .once()
    .with(OURS, in_another_process)
    .limit(THREADS, OURS, AtMost(49.0))
    .limit(MEMORY_EACH, OURS, AtMost(64.0))
}

pub fn listed() -> Case {
    let (few, many) = ("1,000 sessions", "100,000 sessions");
    Case::new(
        "list",
        "A page of session/list, from a host that has just started",
    )
    .with_fixture(few, || stored(1000), page)
    .with_fixture(many, || stored(scaled(100_000).max(1000)), page)
    .ratio(TIME, many, few, AtMost(3.0))
}

pub fn listed_for_a_tenant() -> Case {
    let (few, many) = ("among 1,000 of others", "among 100,000 of others");
    Case::new(
        "list-tenant",
        "A tenant's page of its 100 sessions, which are the oldest",
    )
    .with_fixture(few, || shared(1000), tenants_page)
    .with_fixture(many, || shared(scaled(100_000).max(1000)), tenants_page)
    .ratio(TIME, many, few, AtMost(1.5))
}

fn in_another_process() -> Result<Sample> {
    let (dir, count) = (scratch()?, scaled(10_000));
    let (process, mut client) = Process::speaker("sessions", dir.path(), &count.to_string())?;
    client.line()?;
    let sample = Sample::default()
        .and(THREADS, process.status("Threads")?)
        .and(
            MEMORY_EACH,
            process.anonymous_mib()? * 1024.0 / count as f64,
        );
    client.say("stream")?;
    Ok(sample.and(
        "streaming at once",
        str::from_utf8(client.line()?)?.trim().parse()?,
    ))
}

/// The other process: it loads the sessions, says so, and on a line of input streams in a fifth of
/// them.
pub fn host_them(dir: &str, count: usize) -> Result<()> {
    raise_descriptor_limit()?;
    let host = Host::builder().agent("counter", Counter::start).open(dir)?;
    let prompt = |session: &Session, text: &str| {
        session.prompt(text, Approver::allow_all(), Deadline::Never)
    };
    let mut sessions: Vec<(Session, Subscription)> = Vec::new();
    for _ in 0..count {
        let session = host.create("/")?;
        let subscription = host.attach(session.id(), Attach::from_start())?;
        prompt(&session, "increment")?.wait()?;
        sessions.push((session, subscription));
    }
    sleep(Duration::from_secs(1));
    println!("loaded");
    std::io::stdin().read_line(&mut String::new())?;

    let streaming = &mut sessions[..count / 5];
    let stream = format!("stream {CHUNKS} 250");
    let turns = streaming
        .iter()
        .map(|(session, _)| prompt(session, &stream))
        .collect::<rejoin::Result<Vec<_>>>()?;
    let mut at_once = 0;
    for turn in &turns {
        while turn
            .wait_timeout(Duration::from_millis(100))
            .transpose()?
            .is_none()
        {
            at_once = at_once.max(host.stats().turn_threads);
        }
    }
    for (_, subscription) in streaming {
        let mut chunks = 0;
        while let Some(event) = subscription.try_recv()? {
            chunks += usize::from(
                matches!(event, Event::Record(record) if record.payload().contains("agent_message")),
            );
        }
        ensure(chunks == CHUNKS + 1, "a subscriber missed a chunk")?;
    }
    println!("{at_once}");
    Ok(())
}

/// Copies of a few sessions, by hard links, which a list cannot tell from the real thing.
fn stored(count: usize) -> Result<TempDir> {
    let dir = scratch()?;
    fill(&dir, count, |host| Ok(host.create("/")?))?;
    // The first list of all builds the index.
    page(&dir)?;
    Ok(dir)
}

fn shared(others: usize) -> Result<TempDir> {
    let dir = scratch()?;
    fill(&dir, 100, |host| {
        Ok(host.tenant("quiet".parse()?).create("/")?)
    })?;
    let made = Cell::new(0);
    fill(&dir, others, |host| {
        let name = format!("other-{}", made.replace(made.get() + 1));
        Ok(host.tenant(name.parse()?).create("/")?)
    })?;
    tenants_page(&dir)?;
    Ok(dir)
}

fn tenants_page(dir: &TempDir) -> Result<Sample> {
    let host = Host::builder().open(dir.path())?;
    host.create("/")?;
    let (tenant, start) = (host.tenant("quiet".parse()?), Instant::now());
    let (page, _) = tenant.page(None, 100)?;
    let took = start.elapsed();
    ensure(page.len() == 100, "the page is short")?;
    Ok(Sample::time(took))
}

fn fill(dir: &TempDir, count: usize, create: impl Fn(&Host) -> Result<Session>) -> Result<()> {
    let host = Host::builder().open(dir.path())?;
    let originals = (0..100).map(|_| Ok(create(&host)?.id().clone()));
    let originals = originals.collect::<Result<Vec<_>>>()?;
    host.shutdown()?;
    for id in originals {
        let original = dir.path().join(id.as_str());
        for number in 1..count / 100 {
            let mut copy = original.clone().into_os_string();
            copy.push(format!("-{number}"));
            fs::create_dir(&copy)?;
            for file in fs::read_dir(&original)? {
                let file = file?;
                fs::hard_link(file.path(), Path::new(&copy).join(file.file_name()))?;
            }
        }
    }
    Ok(())
}

/// A session has just been made, so the page cannot count on a directory that never changes.
fn page(dir: &TempDir) -> Result<Sample> {
    let host = Host::builder().open(dir.path())?;
    host.create("/")?;
    let (ours, theirs) = UnixStream::pair()?;
    let (reader, server) = (theirs.try_clone()?, Server::new(host));
    let serving = thread::spawn(move || server.serve(reader, theirs, Peer::new(Transport::Stdio)));
    let mut client = Client::connect(&ours, &ours)?;
    let start = Instant::now();
    let page = client.call("session/list", json!({}), |_| false)?;
    let took = start.elapsed();
    ensure(
        page["sessions"].as_array().map(Vec::len) == Some(100),
        "the page is short",
    )?;
    drop(ours);
    serving.join().map_err(|_| "the server panicked")??;
    Ok(Sample::time(took))
}
