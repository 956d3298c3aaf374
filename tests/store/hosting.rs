//! What a host promises on a supplied store.

use std::time::Duration;

use fastrand::Rng;
use rejoin::agents::Counter;
use rejoin::store::conformance::Storage;
use rejoin::{
    Approver, Attach, CloseReason, Deadline, Durability, Error, Event, Export, Host, Import,
    SessionId, Subscription,
};

use crate::fake::{Fake, Flaw};

fn host(store: &Fake) -> Host {
    Host::builder().open_store(store.clone()).unwrap()
}

fn reader(store: &Fake) -> Host {
    Host::builder()
        .read_only(true)
        .open_store(store.clone())
        .unwrap()
}

/// Stores a session with these notes.
fn stored(store: &Fake, notes: &[String]) -> SessionId {
    let host = host(store);
    let session = host.create("/").unwrap();
    for note in notes {
        session.append("note", note).unwrap();
    }
    host.shutdown().unwrap();
    session.id().clone()
}

fn long_notes(count: usize) -> Vec<String> {
    (0..count)
        .map(|number| format!(r#""note {number} {}""#, "x".repeat(5000)))
        .collect()
}

fn notes(host: &Host, id: &SessionId) -> Vec<String> {
    let mut subscription = host.attach(id, Attach::from_start()).unwrap();
    let mut notes = Vec::new();
    while let Event::Record(record) = subscription.recv().unwrap() {
        if record.kind() == "note" {
            notes.push(record.payload().to_owned());
        }
    }
    notes
}

fn next_note(subscription: &mut Subscription) -> String {
    loop {
        match subscription.recv_timeout(Duration::from_secs(30)).unwrap() {
            Some(Event::Record(record)) => return record.payload().to_owned(),
            Some(Event::CaughtUp) => {}
            other => panic!("{other:?}"),
        }
    }
}

fn damage(store: &Fake, text: &[u8]) {
    for bytes in store.state().live.values_mut() {
        if let Some(at) = bytes.windows(text.len()).position(|window| window == text) {
            bytes[at] ^= 1;
        }
    }
}

#[test]
fn an_agent_has_its_state_back_after_a_power_cut() {
    let mut store = Fake::default();
    let start = |store: &Fake| {
        let builder = Host::builder().agent("counter", Counter::start);
        builder.open_store(store.clone()).unwrap()
    };
    let increment = |host: &Host, id| {
        let session = host.open(id).unwrap();
        let turn = session.prompt("increment", Approver::allow_all(), Deadline::Never);
        turn.unwrap().wait().unwrap().text().to_owned()
    };
    let first = start(&store);
    let id = first.create("/").unwrap().id().clone();
    assert_eq!(increment(&first, &id), "count: 1");
    store.fail_after(0);
    drop(first);
    store.cut_power(0).unwrap();
    assert_eq!(increment(&start(&store), &id), "count: 2");
}

#[test]
fn kills_and_power_cuts_at_any_change_leave_what_was_acknowledged() {
    for seed in 0..40 {
        let mut random = Rng::with_seed(seed);
        let mut store = Fake::default();
        let durability = [Durability::Standard, Durability::Strict][seed as usize % 2];
        let id = stored(&store, &[]);
        let (mut appended, mut acknowledged) = (Vec::<String>::new(), 0);
        for round in 0..8 {
            // It may strike inside the recovery.
            store.fail_after(random.u32(..16));
            let builder = Host::builder().durability(durability);
            let host = builder.open_store(store.clone()).unwrap();
            if let Ok(session) = host.open(&id) {
                let found = notes(&host, &id);
                assert!(
                    found.len() >= acknowledged && appended.starts_with(&found),
                    "seed {seed}"
                );
                acknowledged = found.len();
                appended = found;
                for number in 0..30 {
                    let note =
                        format!(r#""{round} {number} {}""#, "x".repeat(random.usize(..9000)));
                    appended.push(note.clone());
                    if session.append("note", &note).is_err() {
                        break;
                    }
                    if random.u8(..4) == 0 && session.sync().is_ok() {
                        acknowledged = appended.len();
                    }
                }
            }
            drop(host);
            if random.bool() {
                store.cut_power(0).unwrap();
            } else {
                store.restart();
            }
            reader(&store).verify(&id, |_, _| {}).unwrap();
        }
    }
}

#[test]
fn a_session_is_made_and_deleted_whole_or_not_at_all() {
    for steps in 0..12 {
        let mut store = Fake::default();
        store.fail_after(steps);
        let was_made = host(&store).create("/").is_ok();
        store.cut_power(0).unwrap();
        let listed = host(&store).list().unwrap();
        assert!(listed.len() >= usize::from(was_made));
        assert!(listed.iter().all(|info| info.error.is_none()));

        let mut store = Fake::default();
        let id = stored(&store, &long_notes(30));
        store.fail_after(steps);
        let was_deleted = host(&store).delete(&id).is_ok();
        store.cut_power(0).unwrap();
        if host(&store).list().unwrap().is_empty() {
            assert!(
                store.state().live.is_empty(),
                "the deletion was not finished"
            );
        } else {
            assert!(!was_deleted && notes(&host(&store), &id) == long_notes(30));
        }
    }
}

#[test]
fn a_follower_gets_every_record_across_segments_and_writers() {
    for durability in [Durability::Standard, Durability::Strict] {
        let store = Fake::default();
        let id = stored(&store, &[]);
        let reader = reader(&store);
        let mut follower = reader.attach(&id, Attach::tip()).unwrap();
        for batch in long_notes(60).chunks(30) {
            let builder = Host::builder().durability(durability);
            let writer = builder.open_store(store.clone()).unwrap();
            let session = writer.open(&id).unwrap();
            for note in batch {
                session.append("note", note).unwrap();
            }
            for note in batch {
                assert!(next_note(&mut follower) == *note);
            }
        }
    }
}

#[test]
fn a_follower_that_has_seen_a_torn_end_goes_on_after_the_recovery() {
    let mut store = Fake::default();
    let id = stored(&store, &[]);
    let crashing = host(&store);
    let session = crashing.open(&id).unwrap();
    session.append("note", "1").unwrap();
    session.sync().unwrap();
    store.state().is_full = true;
    drop((session, crashing));
    store.state().is_full = false;
    store.cut_power(0).unwrap();
    let segment = (id.clone(), "0-segment-00000000.rj".into());
    store
        .state()
        .live
        .get_mut(&segment)
        .unwrap()
        .extend([7; 333]);

    let reader = reader(&store);
    let mut follower = reader.attach(&id, Attach::tip()).unwrap();
    let writer = host(&store);
    writer.open(&id).unwrap().append("note", "2").unwrap();
    assert_eq!(next_note(&mut follower), "2");
}

/// Stores these notes as a writer does that is then killed.
fn leave_unclosed(store: &Fake, id: &SessionId, notes: &[&str]) {
    let host = host(store);
    let session = host.open(id).unwrap();
    let mark = (id.clone(), "0-mark.rj".to_owned());
    let old_mark = store.state().live[&mark].clone();
    for note in notes {
        session.append("note", note).unwrap();
    }
    session.sync().unwrap();
    store.state().is_full = true;
    drop((session, host));
    let mut state = store.state();
    state.is_full = false;
    // So none of the notes counts as acknowledged.
    state.live.insert(mark, old_mark);
}

#[test]
fn a_follower_ignores_whole_records_after_a_torn_one() {
    let store = Fake::default();
    let id = stored(&store, &[]);
    leave_unclosed(&store, &id, &[r#""torn""#, r#""whole""#]);
    damage(&store, b"torn");

    let reader = reader(&store);
    let mut follower = reader.attach(&id, Attach::tip()).unwrap();
    let writer = host(&store);
    writer.open(&id).unwrap().append("note", "2").unwrap();
    assert_eq!(next_note(&mut follower), "2");
}

#[test]
fn a_follower_that_was_shown_a_lost_record_is_told_so() {
    let store = Fake::default();
    let id = stored(&store, &[]);
    leave_unclosed(&store, &id, &[r#""lost""#]);
    let reader = reader(&store);
    let mut follower = reader.attach(&id, Attach::from_start()).unwrap();
    while next_note(&mut follower) != r#""lost""# {}
    damage(&store, b"lost");

    let writer = host(&store);
    let session = writer.open(&id).unwrap();
    // The first takes the lost one's place exactly, so the second seems to follow that.
    session.append("note", r#""same""#).unwrap();
    session.append("note", "2").unwrap();
    loop {
        match follower.recv_timeout(Duration::from_secs(30)).unwrap() {
            Some(Event::CaughtUp) => {}
            Some(Event::Closed(reason)) => break assert_eq!(reason, CloseReason::Failed),
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn a_large_segment_is_not_kept_in_memory_once_it_is_stored() {
    let store = Fake::default();
    let host = host(&store);
    let session = host.create("/").unwrap();
    let note = format!(r#""{}""#, "x".repeat(5 << 20));
    session.append("large", &note).unwrap();
    // These fill that segment and the next.
    for _ in 0..7 {
        session.append("note", &note).unwrap();
    }
    session.sync().unwrap();
    let before = store.state().bytes_read;
    assert!(session.latest("large").unwrap().is_some());
    assert!(store.state().bytes_read > before + note.len());
}

#[test]
fn damage_is_reported_and_a_repair_is_whole_or_not_at_all() {
    let mut kept = long_notes(30);
    kept.remove(7);
    for steps in 0..10 {
        let mut store = Fake::default();
        let id = stored(&store, &long_notes(30));
        damage(&store, b"note 7 ");
        let verified = host(&store).verify(&id, |_, _| {});
        assert!(matches!(verified, Err(Error::Damaged { .. })));

        store.fail_after(steps);
        drop(host(&store).repair(&id, |_, _| {}));
        store.restart();
        host(&store).repair(&id, |_, _| {}).unwrap();
        assert!(notes(&host(&store), &id) == kept);
        host(&store).delete(&id).unwrap();
        assert!(store.state().live.is_empty());
    }
}

#[test]
fn a_file_of_any_length_or_content_is_damage_and_no_panic() {
    let mut random = Rng::with_seed(1);
    for _ in 0..100 {
        let store = Fake::default();
        let id = stored(&store, &long_notes(2));
        let mut state = store.state();
        let bytes = random.choice(state.live.values_mut()).unwrap();
        bytes.truncate(random.usize(..=bytes.len().min(60)));
        if let Some(byte) = random.choice(bytes.iter_mut()) {
            *byte = random.u8(..);
        }
        drop(state);
        let host = host(&store);
        if let Err(error) = host.open(&id) {
            assert!(matches!(error, Error::Damaged { .. }), "{error}");
        }
        host.repair(&id, |_, _| {}).unwrap();
        host.verify(&id, |_, _| {}).unwrap();
    }
}

#[test]
fn reading_changes_nothing_and_a_full_store_can_delete() {
    let store = Fake::default();
    let id = stored(&store, &long_notes(30));
    let host = host(&store);
    assert!(notes(&host, &id) == long_notes(30));
    host.shutdown().unwrap();

    let changes = store.state().changes;
    assert_eq!(notes(&self::host(&store), &id).len(), 30);
    assert_eq!(store.state().changes, changes);
    store.state().is_full = true;
    self::host(&store).delete(&id).unwrap();
    assert!(store.state().live.is_empty());
}

#[test]
fn the_store_holds_records_and_not_the_zeros_after_them() {
    let store = Fake::default();
    let id = stored(&store, &long_notes(30));
    let bytes = host(&store).info(&id).unwrap().bytes;
    assert!((150_000..156_000).contains(&bytes), "{bytes}");
}

#[test]
fn a_panic_in_the_store_fails_the_sync() {
    let store = Fake::with(Flaw::PanicInAppend);
    let host = host(&store);
    let session = host.create("/").unwrap();
    session.append("note", "1").unwrap();
    assert!(matches!(session.sync(), Err(Error::Io { .. })));
}

#[test]
fn a_session_is_forked_and_imported_but_never_overwritten() {
    let store = Fake::default();
    let id = stored(&store, &long_notes(40));
    let (host, mut file) = (host(&store), Vec::new());
    let fork = host.fork(&id, None, |_, _| {}).unwrap();
    host.export(&id, &Export::archive(), &mut file, |_, _| {})
        .unwrap();
    let import = || host.import(&file[..], &Import::new(), |_, _| {});
    assert!(matches!(import(), Err(Error::Invalid(_))));
    host.delete(&id).unwrap();
    assert_eq!(import().unwrap(), id);
    host.shutdown().unwrap();
    store.restart();
    for copy in [fork, id] {
        assert_eq!(reader(&store).verify(&copy, |_, _| {}).unwrap(), 42);
    }
}

#[test]
fn listing_and_opening_a_long_session_read_only_what_they_show() {
    let store = Fake::default();
    let id = stored(&store, &long_notes(1000));
    let read = || std::mem::take(&mut store.state().bytes_read);
    read();
    let (host, reader) = (host(&store), reader(&store));
    let listed = host.list().unwrap();
    assert_eq!(listed[0].high_watermark.unwrap().get(), 1001);
    let (session, followed) = (host.open(&id).unwrap(), reader.open(&id).unwrap());
    assert!(read() < 64 << 10);

    session.append("note", "1").unwrap();
    session.sync().unwrap();
    assert_eq!(followed.high_watermark().get(), 1002);
    assert!(read() < 3 << 20, "each needs the last segment, and no more");
}

#[test]
fn one_record_costs_a_small_segment_wherever_it_is() {
    let store = Fake::default();
    let id = stored(&store, &long_notes(1000));
    let host = host(&store);
    for offset in [300, 600, 900] {
        store.state().bytes_read = 0;
        let from = Attach::from_offset(rejoin::Offset::new(offset));
        let note = next_note(&mut host.attach(&id, from).unwrap());
        assert!(note.starts_with(&format!(r#""note {} "#, offset - 2)));
        assert!(store.state().bytes_read < (1 << 20) + (64 << 10));
    }
}
