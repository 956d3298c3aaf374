//! One writer and its readers: locks, archives, visibility and epochs.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rejoin::{
    Approver, Attach, Deadline, Durability, Epoch, Error, Event, Host, Offset, SessionState,
    Subscription,
};

use crate::{
    Stored, archive, ask, contents, copy, eventually, history, host, layout, original, role,
    this_test_alone, verify,
};

fn next_record(subscription: &mut Subscription) -> (u64, String) {
    loop {
        match subscription.recv().unwrap() {
            Event::Record(record) => return (record.offset().get(), record.payload().to_owned()),
            event => assert!(matches!(event, Event::CaughtUp), "{event:?}"),
        }
    }
}

#[test]
fn a_second_writer_is_refused_until_the_first_has_closed() {
    let stored = Stored::new();
    let (first, second) = (stored.host(), stored.host());
    let session = first.open(&stored.id).unwrap();
    assert!(matches!(second.open(&stored.id), Err(Error::Locked(id)) if id == stored.id));
    assert!(matches!(second.delete(&stored.id), Err(Error::Locked(_))));
    assert_eq!(ask(&second.create("/").unwrap(), "increment"), "count: 1");
    assert_eq!(ask(&session, "increment"), "count: 3");
    first.shutdown().unwrap();
    assert_eq!(
        ask(&second.open(&stored.id).unwrap(), "increment"),
        "count: 4"
    );
}

#[test]
fn an_archive_is_served_as_it_is_and_never_written() {
    let stored = Stored::new();
    let (before, host) = (contents(&stored.folder()), stored.archive());
    let session = host.open(&stored.id).unwrap();
    assert_eq!(history(&host, &stored.id).len(), 32);
    assert!(matches!(session.append("note", "1"), Err(Error::ReadOnly)));
    assert!(matches!(
        session.prompt("get", Approver::allow_all(), Deadline::Never),
        Err(Error::ReadOnly)
    ));
    assert!(matches!(host.create("/"), Err(Error::ReadOnly)));
    assert!(matches!(host.delete(&stored.id), Err(Error::ReadOnly)));
    assert!(matches!(
        host.repair(&stored.id, |_, _| {}),
        Err(Error::ReadOnly)
    ));
    host.shutdown().unwrap();
    assert_eq!(contents(&stored.folder()), before);

    let absent = stored.dir.path().join("absent");
    assert!(archive(&absent).list().unwrap().is_empty() && !absent.exists());
}

#[test]
fn another_host_sees_a_running_turn() {
    let dir = tempfile::tempdir().unwrap();
    let (writer, reader) = (host(dir.path()), archive(dir.path()));
    let session = writer.create("/").unwrap();
    let mut subscription = reader.attach(session.id(), Attach::tip()).unwrap();
    let held = session
        .prompt("hold", Approver::allow_all(), Deadline::Never)
        .unwrap();
    while !next_record(&mut subscription).1.contains("in_progress") {}
    assert_eq!(
        reader.info(session.id()).unwrap().state,
        SessionState::Running
    );
    held.cancel_and_wait().unwrap();
    assert_eq!(reader.info(session.id()).unwrap().state, SessionState::Idle);
}

#[test]
fn whatever_was_read_while_another_process_wrote_survives_its_kill() {
    let payload = |offset: u64| format!(r#""{offset:0>200}""#);
    if let Some(dir) = role() {
        let host = host(&dir);
        let session = host.create("/").unwrap();
        println!("\nsession {}", session.id());
        for offset in 2..200_000 {
            session.append("note", &payload(offset)).unwrap();
        }
        // Ends when the parent does, if that fails before the kill.
        return drop(std::io::stdin().read_line(&mut String::new()));
    }
    let dir = tempfile::tempdir().unwrap();
    let mut writer = this_test_alone(256, dir.path())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(writer.stdout.take().unwrap()).lines();
    let id = lines
        .find_map(|line| line.unwrap().strip_prefix("session ")?.parse().ok())
        .unwrap();

    let reader = archive(dir.path());
    let mut subscription = reader
        .attach(&id, Attach::from_offset(Offset::new(2)))
        .unwrap();
    for offset in 2..=5000 {
        assert_eq!(next_record(&mut subscription), (offset, payload(offset)));
    }
    assert!(matches!(host(dir.path()).open(&id), Err(Error::Locked(_))));
    let seen = verify(&reader, &id).unwrap();
    writer.kill().and_then(|()| writer.wait()).unwrap();

    let heir = host(dir.path());
    let last = heir.open(&id).unwrap().append("note", "0").unwrap().get();
    assert!(last > seen);
    assert_eq!(verify(&heir, &id).unwrap(), last);
    for offset in 5001..last {
        assert_eq!(next_record(&mut subscription), (offset, payload(offset)));
    }
    assert_eq!(next_record(&mut subscription), (last, "0".into()));
}

#[test]
fn with_strict_durability_no_reader_gets_ahead_of_the_mark() {
    let dir = tempfile::tempdir().unwrap();
    let builder = Host::builder()
        .agent("counter", rejoin::agents::Counter::start)
        .durability(Durability::Strict);
    let (writer, reader) = (builder.open(dir.path()).unwrap(), archive(dir.path()));
    let session = writer.create("/").unwrap();
    let folder = dir.path().join(session.id().as_str());
    let subscriptions =
        [&writer, &reader].map(|host| host.attach(session.id(), Attach::tip()).unwrap());
    let _turn = session
        .prompt("stream 300", Approver::allow_all(), Deadline::Never)
        .unwrap();
    std::thread::scope(|scope| {
        for mut subscription in subscriptions {
            let folder = &folder;
            scope.spawn(move || {
                (0..300)
                    .for_each(|_| assert!(next_record(&mut subscription).0 <= layout::mark(folder)))
            });
        }
    });
}

#[test]
fn callers_that_wait_together_share_a_sync() {
    let dir = tempfile::tempdir().unwrap();
    let host = host(dir.path());
    let session = host.create("/").unwrap();
    let (appended, before) = (std::sync::Barrier::new(8), std::sync::OnceLock::new());
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                let offset = session.append("note", "1").unwrap();
                appended.wait();
                before.get_or_init(|| host.stats().syncs);
                session.sync().unwrap();
                assert!(layout::mark(&dir.path().join(session.id().as_str())) >= offset.get());
            });
        }
    });
    // The background sync may be under way with only some of the records.
    assert!(host.stats().syncs - before.get().unwrap() <= 2);
}

#[test]
fn a_record_is_synced_though_nobody_asks() {
    let dir = tempfile::tempdir().unwrap();
    let host = host(dir.path());
    let session = host.create("/").unwrap();
    let offset = session.append("note", "1").unwrap().get();
    eventually(|| layout::mark(&dir.path().join(session.id().as_str())) >= offset);
}

#[test]
fn a_reader_from_a_lost_tail_is_told_so_though_its_offset_is_in_use_again() {
    let stored = Stored::new();
    let old = stored.archive().open(&stored.id).unwrap().epoch();
    stored.flip_record(32);
    // It stays so however many epochs follow.
    for _opening in 0..2 {
        let host = stored.host();
        let session = host.open(&stored.id).unwrap();
        ask(&session, "get");
        assert_ne!(session.epoch(), old);
        let resume = |from, epoch: &Epoch| {
            host.attach(
                &stored.id,
                Attach::from_offset(Offset::new(from)).epoch(epoch.clone()),
            )
        };

        assert!(matches!(resume(33, &old), Err(Error::Diverged { .. })));
        assert!(matches!(
            resume(2, &"unknown".into()),
            Err(Error::Diverged { .. })
        ));
        assert!(matches!(
            resume(1000, &session.epoch()),
            Err(Error::PastEnd { .. })
        ));
        let (offset, payload) = next_record(&mut resume(32, &old).unwrap());
        assert!(offset == 32 && payload != original()[31].as_record().payload());
    }
}

#[test]
fn a_copy_that_was_taken_across_an_opening_keeps_none_of_that_openings_records() {
    let (from, to) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let id = host(from.path()).create("/").unwrap().id().clone();
    let [original, copied] = [&from, &to].map(|dir| dir.path().join(id.as_str()));
    copy(&original, &copied);
    let writer = host(from.path());
    let session = writer.open(&id).unwrap();
    (0..3)
        .try_for_each(|_| session.append("note", "1").map(drop))
        .unwrap();
    std::fs::copy(
        original.join(layout::segment(0)),
        copied.join(layout::segment(0)),
    )
    .unwrap();

    let last = host(to.path())
        .open(&id)
        .unwrap()
        .append("note", "2")
        .unwrap();
    assert_eq!(history(&archive(to.path()), &id).len() as u64, last.get());
}

#[test]
fn a_read_only_session_keeps_up_with_nobody_attached() {
    let dir = tempfile::tempdir().unwrap();
    let (writer, reader) = (host(dir.path()), archive(dir.path()));
    let written = writer.create("/").unwrap();
    let read = reader.open(written.id()).unwrap();
    assert_eq!(written.append("note", "1").unwrap(), read.high_watermark());
    written.append("note", "2").unwrap();
    assert_eq!(
        read.latest("note").unwrap().unwrap().as_record().payload(),
        "2"
    );
}
