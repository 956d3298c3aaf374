//! A repair keeps what can be read, at its offset, and says what it could not keep.

use std::fs;

use rejoin::{Attach, CloseReason, Error, Event, Offset, kind};

use crate::layout::segment;
use crate::{Stored, ask, contents, damage, history, original, verify};

#[test]
fn after_any_damage_each_record_is_kept_or_reported_and_the_session_works() {
    let original = original();
    for (what, _, damage) in damage::every_kind() {
        let stored = Stored::new();
        damage(&stored);
        let (before, host) = (contents(&stored.folder()), stored.host());
        let repair = host.repair(&stored.id, |_, _| {}).unwrap().unwrap();
        assert_eq!(contents(repair.set_aside.as_ref()), before, "{what}");

        let records = history(&stored.archive(), &stored.id);
        let is_lost = |offset| {
            repair
                .lost
                .iter()
                .any(|range| range.contains(&Offset::new(offset)))
        };
        // Record 32 lies above the mark, so it was never promised.
        for (offset, expected) in (1..=31).zip(&original) {
            match records.get(offset as usize - 1) {
                Some(record) if record == expected => assert!(!is_lost(offset), "{what}: {offset}"),
                other => {
                    assert!(
                        other.is_none_or(|record| record.as_record().kind() == kind::RECORD_LOST),
                        "{what}"
                    );
                    assert!(is_lost(offset), "{what}: {offset}");
                }
            }
        }
        assert_eq!(
            repair.kept as usize,
            records
                .iter()
                .filter(|record| original.contains(record))
                .count(),
            "{what}"
        );
        assert!(
            ask(&host.open(&stored.id).unwrap(), "increment").starts_with("count: "),
            "{what}"
        );
        verify(&host, &stored.id).unwrap();
        assert_eq!(host.list().unwrap().len(), 1, "{what}");
    }
}

#[test]
fn one_bad_record_costs_only_that_record_and_readers_start_again() {
    let stored = Stored::new();
    let epoch = stored.archive().open(&stored.id).unwrap().epoch();
    stored.flip_record(5);
    let host = stored.host();
    let open = host.open(&stored.id).unwrap();
    let repair = host.repair(&stored.id, |_, _| {}).unwrap().unwrap();
    assert_eq!(
        (repair.kept, repair.lost),
        (32, vec![Offset::new(5)..=Offset::new(5)])
    );

    assert!(matches!(open.append("note", "1"), Err(Error::Closed)));
    let resume = Attach::from_offset(Offset::new(10)).epoch(epoch);
    assert!(matches!(
        host.attach(&stored.id, resume),
        Err(Error::Diverged { .. })
    ));
    assert_eq!(ask(&host.open(&stored.id).unwrap(), "get"), "count: 2");
}

#[test]
fn a_lost_checkpoint_and_mark_cost_no_record() {
    let stored = Stored::new();
    ["checkpoint.rj", "mark.rj"]
        .into_iter()
        .for_each(|name| fs::remove_file(stored.file(name)).unwrap());
    let repair = stored
        .host()
        .repair(&stored.id, |_, _| {})
        .unwrap()
        .unwrap();
    assert_eq!((repair.kept, repair.lost), (32, vec![]));
    assert_eq!(history(&stored.archive(), &stored.id), original());
}

#[test]
fn a_session_with_no_record_left_still_loads() {
    let stored = Stored::new();
    (0..3).for_each(|number| fs::remove_file(stored.file(&segment(number))).unwrap());
    let host = stored.host();
    let repair = host.repair(&stored.id, |_, _| {}).unwrap().unwrap();
    assert_eq!(
        (repair.kept, repair.lost),
        (0, vec![Offset::new(1)..=Offset::new(31)])
    );
    assert_eq!(ask(&host.open(&stored.id).unwrap(), "get"), "count: 0");
}

#[test]
fn a_whole_session_and_one_that_another_host_holds_are_left_alone() {
    let stored = Stored::new();
    let before = contents(&stored.folder());
    assert!(
        stored
            .host()
            .repair(&stored.id, |_, _| {})
            .unwrap()
            .is_none()
    );
    assert_eq!(contents(&stored.folder()), before);

    stored.flip_record(5);
    let holder = stored.host();
    let _session = holder.open(&stored.id).unwrap();
    assert!(matches!(
        stored.host().repair(&stored.id, |_, _| {}),
        Err(Error::Locked(_))
    ));
}

#[test]
fn a_read_only_host_lets_go_of_the_files_that_were_set_aside() {
    let stored = Stored::new();
    stored.flip_record(5);
    let (followed, idle) = (stored.archive(), stored.archive());
    let mut follower = followed.attach(&stored.id, Attach::tip()).unwrap();
    assert!(matches!(follower.recv(), Ok(Event::CaughtUp)));
    idle.open(&stored.id).unwrap();
    stored.host().repair(&stored.id, |_, _| {}).unwrap();

    assert!(matches!(
        follower.recv(),
        Ok(Event::Closed(CloseReason::Failed))
    ));
    assert!(
        [followed, idle]
            .iter()
            .all(|host| history(host, &stored.id).len() == 32)
    );
}
