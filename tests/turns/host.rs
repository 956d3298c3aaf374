use std::time::Duration;

use rejoin::agents::Counter;
use rejoin::crossbeam_channel::select;
use rejoin::*;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::stage::*;

fn closed(subscription: &mut Subscription) -> CloseReason {
    read_until(subscription, |event| {
        if let Event::Closed(reason) = event {
            Some(reason)
        } else {
            None
        }
    })
}

fn counter(adjust: impl FnOnce(&mut Limits)) -> HostBuilder {
    let mut limits = Limits::default();
    adjust(&mut limits);
    Host::builder()
        .agent("counter", Counter::start)
        .limits(limits)
}

#[test]
fn readers_that_join_at_any_time_in_their_own_select_see_the_whole_journal() {
    let host = counter(|_| {}).in_memory().unwrap();
    let session = host.create("/").unwrap();
    let turn = session
        .prompt("stream 20000", Approver::deny_all(), Deadline::Never)
        .unwrap();
    let read = || {
        let (mut subscription, mut seen) = (
            host.attach(session.id(), Attach::from_start()).unwrap(),
            Vec::<RecordBuf>::new(),
        );
        while seen
            .last()
            .is_none_or(|last| last.as_record().kind() != kind::TURN_COMPLETED)
        {
            seen.extend(subscription.records().take(7).map(|record| record.to_buf()));
            match subscription.try_recv().unwrap() {
                Some(Event::Record(record)) => seen.push(record.to_buf()),
                None if seen.last().unwrap().as_record().kind() != kind::TURN_COMPLETED => {
                    select! {
                        recv(subscription.ready()) -> _ => {}
                        default(PATIENCE) => panic!("a wake-up was lost"),
                    }
                }
                _ => {}
            }
        }
        seen
    };
    let views = std::thread::scope(|scope| {
        [(); 4]
            .map(|()| scope.spawn(read))
            .map(|reader| reader.join().unwrap())
    });
    turn.wait().unwrap();
    let journal = history(&host, session.id());
    assert!(journal.len() == 20_004 && views.iter().all(|view| *view == journal));
}

#[test]
fn the_descriptor_is_readable_just_when_there_may_be_more() {
    let host = Host::builder().in_memory().unwrap();
    let session = host.create("/").unwrap();
    let mut subscription = host.attach(session.id(), Attach::from_start()).unwrap();
    let is_readable = |subscription: &Subscription| {
        poll(
            &mut [PollFd::new(
                &subscription.descriptor().unwrap(),
                PollFlags::IN,
            )],
            Some(&Timespec::default()),
        )
        .unwrap()
            == 1
    };
    assert!(is_readable(&subscription));
    while subscription.try_recv().unwrap().is_some() {}
    assert!(!is_readable(&subscription));
    session.append("note", "1").unwrap();
    assert!(is_readable(&subscription));
}

#[test]
fn an_idle_session_is_unloaded_and_comes_back_whole() {
    let dir = tempfile::tempdir().unwrap();
    let host = counter(|limits| limits.idle_timeout = Duration::ZERO)
        .open(dir.path())
        .unwrap();
    let id = host.create("/").unwrap().id().clone();
    for count in 1..=20 {
        let turn = host
            .open(&id)
            .unwrap()
            .prompt("increment", Approver::allow_all(), Deadline::Never)
            .unwrap();
        assert_eq!(turn.wait().unwrap().text(), format!("count: {count}"));
    }
    eventually(|| host.stats().sessions == 0);
    assert!(
        Host::builder().open(dir.path()).unwrap().open(&id).is_ok(),
        "the lock was given back"
    );
}

#[test]
fn a_turn_or_a_subscriber_keeps_its_session_loaded() {
    let host =
        counter(|limits| (limits.idle_timeout, limits.loaded_sessions) = (Duration::ZERO, 2))
            .in_memory()
            .unwrap();
    let held = host
        .create("/")
        .unwrap()
        .prompt("hold", Approver::allow_all(), Deadline::Never)
        .unwrap();
    let subscription = host
        .attach(host.create("/").unwrap().id(), Attach::tip())
        .unwrap();
    assert!(matches!(
        host.create("/"),
        Err(Error::Limit {
            name: "loaded_sessions",
            ..
        })
    ));
    drop((held, subscription));
    eventually(|| host.stats().sessions == 0);
}

#[test]
fn the_sessions_that_were_idle_longest_make_room() {
    let host = counter(|limits| limits.idle_sessions = 3)
        .in_memory()
        .unwrap();
    (0..20).for_each(|_| drop(host.create("/").unwrap()));
    assert_eq!((host.stats().sessions, host.list().unwrap().len()), (3, 20));
}

#[test]
fn a_shutdown_answers_open_turns_and_delivers_every_record_first() {
    let stage = Stage::with(1, |_| {});
    let mut subscription = stage
        .host
        .attach(stage.session.id(), Attach::tip())
        .unwrap();
    let (running, _) = stage.run(Approver::allow_all(), |work| {
        Ok(work.sleep(PATIENCE).map(|()| "".into())?)
    });
    let waiting = stage.ask("2");
    stage.host.shutdown().unwrap();
    assert!([running, waiting].iter().all(|handle| matches!(
        handle.wait_timeout(Duration::ZERO),
        Some(Err(Error::Cancelled))
    )));
    assert_eq!(closed(&mut subscription), CloseReason::Shutdown);
    assert_eq!(
        subscription.next_offset(),
        stage.session.high_watermark().next()
    );
    assert!(matches!(
        stage
            .session
            .prompt("3", Approver::allow_all(), Deadline::Never),
        Err(Error::Closed)
    ));
    assert!(matches!(
        (stage.session.append("note", "1"), stage.host.create("/")),
        (Err(Error::Closed), Err(Error::Closed))
    ));
}

#[test]
fn deleting_ends_turns_and_subscribers() {
    let stage = Stage::new();
    let mut subscription = stage
        .host
        .attach(stage.session.id(), Attach::tip())
        .unwrap();
    let (handle, _turn) = (stage.ask("go"), stage.turn());
    stage.host.delete(stage.session.id()).unwrap();
    assert!(matches!(handle.wait(), Err(Error::Cancelled)));
    assert_eq!(closed(&mut subscription), CloseReason::Deleted);
    assert!(matches!(
        stage.host.open(stage.session.id()),
        Err(Error::UnknownSession)
    ));
}

#[test]
fn another_agents_session_can_be_read_but_not_prompted_and_stays_free_for_its_own() {
    let dir = tempfile::tempdir().unwrap();
    let id = counter(|_| {})
        .open(dir.path())
        .unwrap()
        .create("/")
        .unwrap()
        .id()
        .clone();
    let other = Host::builder()
        .agent("other", Counter::start)
        .open(dir.path())
        .unwrap();
    let session = other.open(&id).unwrap();
    assert!(
        matches!(session.prompt("get", Approver::allow_all(), Deadline::Never), Err(Error::OtherAgent(name)) if name == "counter")
    );
    let own = counter(|_| {}).open(dir.path()).unwrap();
    own.open(&id).unwrap().append("note", "1").unwrap();
    assert_eq!(history(&other, &id).len(), 2);
}

#[test]
fn an_agent_that_cannot_start_leaves_no_session() {
    let host = Host::builder()
        .agent("broken", |_| Err::<Counter, _>("no model".into()))
        .in_memory()
        .unwrap();
    assert!(matches!(host.create("/"), Err(Error::AgentDown(cause)) if cause == "no model"));
    assert!(host.list().unwrap().is_empty());
}

#[test]
fn the_counters_tell_turns_by_outcome_and_the_slowest_subscriber() {
    let stage = Stage::new();
    let _stalled = stage
        .host
        .attach(stage.session.id(), Attach::from_start())
        .unwrap();
    let handles = ["1", "2", "3"].map(|text| stage.ask(text));
    let (first, second, _third) = (stage.turn(), stage.turn(), stage.turn());
    first.answer("");
    second.fail("no");
    handles[..2].iter().for_each(|handle| drop(handle.wait()));
    let stats = stage.host.stats();
    assert_eq!(
        (
            stats.sessions,
            stats.open_turns,
            stats.turns_completed,
            stats.turns_failed
        ),
        (1, 1, 1, 1)
    );
    assert_eq!(
        (stats.subscribers, stats.max_lag),
        (1, stage.session.high_watermark().get())
    );
    assert!(stats.syncs > 0);
}
