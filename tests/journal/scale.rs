//! Costs that must not grow with the number of sessions or records. The full sizes run with
//! `--ignored`.

use std::fs;
use std::path::Path;
use std::time::Instant;

use rejoin::agents::Counter;
use rejoin::{Attach, Event, Host, Limits, Offset};

use crate::{FIXTURE, archive, copy, eventually, host, layout, role, this_test_alone};

/// Runs `test` in a process of its own, whose descriptors are limited and whose memory no other
/// test shares.
fn alone(descriptors: u32, test: impl FnOnce(&Path)) {
    if let Some(dir) = role() {
        return test(&dir);
    }
    let dir = tempfile::tempdir().unwrap();
    let output = this_test_alone(descriptors, dir.path()).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    print!("{printed}{}", String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success() && printed.contains("1 passed"));
}

fn timed<T>(what: &str, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = work();
    println!("{what}: {:.1?}", start.elapsed());
    result
}

fn list_and_open(dir: &Path, sessions: usize, limits: Limits) {
    (0..sessions).for_each(|number| copy(FIXTURE.as_ref(), &dir.join(format!("s{number}"))));
    let host = Host::builder()
        .agent("counter", Counter::start)
        .limits(limits)
        .open(dir)
        .unwrap();
    let listed = timed("list", || host.list().unwrap());
    assert_eq!(
        listed
            .iter()
            .filter(|info| info.high_watermark == Some(Offset::new(32)))
            .count(),
        sessions
    );
    timed("recover and open each", || {
        listed
            .iter()
            .for_each(|info| assert_eq!(host.open(&info.id).unwrap().high_watermark().get(), 33));
    });
}

#[test]
fn more_sessions_than_descriptors_list_and_open() {
    let mut limits = Limits::default();
    limits.idle_sessions = 8;
    alone(40, |dir| list_and_open(dir, 60, limits));
}

#[test]
#[ignore = "takes minutes"]
fn ten_thousand_sessions_list_and_open() {
    alone(1024, |dir| list_and_open(dir, 10_000, Limits::default()));
}

/// In KiB. Only Linux tells anonymous memory from mapped files.
fn anonymous_memory() -> u64 {
    if cfg!(not(target_os = "linux")) {
        return 0;
    }
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("RssAnon:"))
        .unwrap();
    line.trim().trim_end_matches(" kB").parse().unwrap()
}

fn replay_and_recover(dir: &Path, records: u64) {
    let payload = format!(r#""{}""#, "x".repeat(150));
    let writer = host(dir);
    let session = writer.create("/").unwrap();
    let (id, folder) = (session.id().clone(), dir.join(session.id().as_str()));
    timed("append", || {
        (2..=records)
            .for_each(|offset| assert_eq!(session.append("n", &payload).unwrap().get(), offset))
    });
    session.sync().unwrap();

    let (reader, before) = (archive(dir), anonymous_memory());
    let mut subscription = reader.attach(&id, Attach::from_start()).unwrap();
    let mut most = before;
    timed("replay", || {
        for offset in 1..=records {
            assert!(
                matches!(subscription.recv().unwrap(), Event::Record(record) if record.offset().get() == offset)
            );
            if offset % (records / 20) == 0 {
                most = most.max(anonymous_memory());
            }
        }
    });
    println!("anonymous memory: {before} KiB before the replay, at most {most} KiB in it");
    assert!(most - before < 1024);

    // A copy of the open session is what a kill leaves. Recovery must not miss the segments that
    // are emptied in it.
    let segments = (0..)
        .take_while(|&number| folder.join(layout::segment(number)).exists())
        .count();
    // Two with records, and one that is made ahead.
    let is_recent = |number| number + 3 >= segments;
    eventually(|| {
        is_recent(
            layout::checkpoint(&folder)["segments"]
                .as_array()
                .unwrap()
                .len()
                - 1,
        )
    });
    let killed = dir.join("killed");
    fs::create_dir(&killed).unwrap();
    for name in ["mark.rj", "checkpoint.rj"] {
        fs::copy(folder.join(name), killed.join(name)).unwrap();
    }
    let mut emptied = 0;
    for number in 0..segments {
        let name = layout::segment(number);
        // The first segment has record 1, which every opening reads.
        if number == 0 || is_recent(number) {
            fs::copy(folder.join(&name), killed.join(name)).unwrap();
        } else {
            emptied += fs::write(killed.join(name), "").map(|()| 1).unwrap();
        }
    }
    let recovered = timed("recover", || {
        writer.open(&"killed".parse().unwrap()).unwrap()
    });
    println!("segments that recovery did without: {emptied}");
    assert!(emptied >= 3 && recovered.high_watermark().get() == records);
}

#[test]
fn a_long_session_replays_in_constant_memory_and_recovers_from_its_last_segments() {
    alone(64, |dir| replay_and_recover(dir, 60_000));
}

#[test]
#[ignore = "writes 2 GB"]
fn ten_million_records_replay_in_constant_memory_and_recover_from_the_last_segments() {
    alone(1024, |dir| replay_and_recover(dir, 10_000_000));
}
