//! Nothing is allocated for a record on its way into the journal or out of it. Only a change of
//! segment allocates.
#![allow(clippy::unwrap_used, missing_docs, unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io::{self, Write};

use rejoin::access::{Peer, Transport};
use rejoin::crossbeam_channel::{Sender, bounded};
use rejoin::serde_json::json;
use rejoin::{
    Agent, Answer, Approver, Attach, Deadline, Event, Host, Prompt, Server, Session, Turn,
};

const UPDATE: &str = r#"{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":"a \"quoted\" wörd"}}"#;
/// These take the journal a little way into its segment of 2 MiB.
const WARM_UP: usize = 16_000;
/// These then fit in that segment.
const MEASURED: usize = 4000;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: every call is passed on to the system's allocator as it came. Growing goes through
// `alloc`.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are those that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the pointer came from `System`, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// What this thread allocates meanwhile.
fn allocations(during: impl FnOnce()) -> usize {
    let before = ALLOCATIONS.get();
    during();
    ALLOCATIONS.get() - before
}

fn in_steady_state(mut step: impl FnMut()) -> usize {
    // The first time that a thread waits for a lock it is given a place in a table.
    let lock = parking_lot::Mutex::new(());
    parking_lot::Condvar::new().wait_for(&mut lock.lock(), std::time::Duration::ZERO);
    (0..WARM_UP).for_each(|_| step());
    allocations(|| (0..MEASURED).for_each(|_| step()))
}

fn session() -> (Session, Host, tempfile::TempDir) {
    let dir = tempfile::tempdir().unwrap();
    let host = Host::builder().open(dir.path()).unwrap();
    (host.create("/").unwrap(), host, dir)
}

fn append(session: &Session) {
    session.append("an-update-note", UPDATE).unwrap();
}

#[test]
fn the_counter_sees_an_allocation() {
    assert_eq!(allocations(|| drop(std::hint::black_box(Box::new(1)))), 1);
}

#[test]
fn an_append_allocates_nothing() {
    let (session, _host, _dir) = session();
    assert_eq!(in_steady_state(|| append(&session)), 0);
}

#[test]
fn waking_a_subscriber_and_reading_live_allocate_nothing() {
    let (session, host, _dir) = session();
    let mut subscription = host.attach(session.id(), Attach::tip()).unwrap();
    assert!(matches!(subscription.recv().unwrap(), Event::CaughtUp));
    let round_trip = || {
        assert!(subscription.try_recv().unwrap().is_none());
        append(&session);
        assert!(!subscription.ready().is_empty());
        assert!(
            matches!(subscription.recv().unwrap(), Event::Record(record) if record.payload() == UPDATE)
        );
    };
    assert_eq!(in_steady_state(round_trip), 0);
}

#[test]
fn a_replay_allocates_nothing() {
    let (session, host, _dir) = session();
    (0..WARM_UP + 2 * MEASURED).for_each(|_| append(&session));
    let mut subscription = host.attach(session.id(), Attach::from_start()).unwrap();
    assert_eq!(
        in_steady_state(|| assert!(matches!(subscription.recv().unwrap(), Event::Record(_)))),
        0
    );
    assert_eq!(
        allocations(|| assert_eq!(subscription.records().take(MEASURED).count(), MEASURED)),
        0
    );
}

/// Streams updates in the way that the prompt names, and reports what that allocated.
struct Streamer(Sender<usize>);

impl Agent for Streamer {
    fn prompt(&mut self, prompt: Prompt, turn: Turn) {
        let (report, way) = (self.0.clone(), prompt.text());
        turn.start(move |work| {
            let value: rejoin::serde_json::Value = UPDATE.parse()?;
            let emit = || match way.as_str() {
                "say" => work.say("a \"quoted\" wörd"),
                "update" => work.update(&value),
                _ => work.update_json(UPDATE, Some("{}")),
            };
            report.send(in_steady_state(|| assert!(emit().is_ok())))?;
            Ok(Answer::new(""))
        });
    }
}

fn streamed(way: &str) -> (Host, Session, usize) {
    let (report, reported) = bounded(1);
    let host = Host::builder()
        .agent("streamer", move |_| Ok(Streamer(report.clone())))
        .in_memory()
        .unwrap();
    let session = host.create("/").unwrap();
    session
        .prompt(way, Approver::deny_all(), Deadline::Never)
        .unwrap()
        .wait()
        .unwrap();
    (host, session, reported.recv().unwrap())
}

#[test]
fn a_turns_updates_allocate_nothing() {
    for way in ["say", "update", "update_json"] {
        assert_eq!(streamed(way).2, 0, "{way}");
    }
}

/// Notes, at each write, how many lines have gone and what the writing thread has allocated so far.
struct Tally {
    lines: usize,
    writes: Vec<(usize, usize)>,
    /// Closed once the history has been sent, which ends the connection.
    input: Option<io::PipeWriter>,
}

impl Write for Tally {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.lines += memchr::memchr_iter(b'\n', bytes).count();
        self.writes.push((self.lines, ALLOCATIONS.get()));
        self.input.take_if(|_| self.lines > WARM_UP + MEASURED);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn sending_history_as_frames_allocates_nothing() {
    let (host, session, _) = streamed("say");
    let (reader, mut input) = io::pipe().unwrap();
    let load = json!({"sessionId": session.id(), "cwd": "/", "mcpServers": []});
    for (id, method, params) in [
        (1, "initialize", json!({"protocolVersion": 1})),
        (2, "session/load", load),
    ] {
        writeln!(
            input,
            "{}",
            json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
        )
        .unwrap();
    }
    let mut tally = Tally {
        lines: 0,
        writes: Vec::with_capacity(4096),
        input: Some(input),
    };
    Server::new(host)
        .serve(reader, &mut tally, Peer::new(Transport::Stdio))
        .unwrap();

    tally
        .writes
        .retain(|(lines, _)| (WARM_UP..WARM_UP + MEASURED).contains(lines));
    let (first, last) = (tally.writes[0], tally.writes[tally.writes.len() - 1]);
    assert!(last.0 - first.0 > MEASURED / 2);
    assert_eq!(last.1 - first.1, 0);
}
