//! Damage below the mark is an error that names its place. It is never sent and never cut away.

use std::fs;
use std::os::unix::fs::FileExt;

use rejoin::{Attach, Event, Offset, SessionState};

use crate::layout::{self, segment};
use crate::{FIXTURE, Stored, ask, contents, damaged_at, history, original, try_history, verify};

type Harm = fn(&Stored);

/// What is done to the fixture, and the first offset that cannot be trusted afterwards.
pub fn every_kind() -> Vec<(&'static str, u64, Harm)> {
    fn remove(stored: &Stored, name: &str) {
        fs::remove_file(stored.file(name)).unwrap();
    }
    vec![
        ("a flip in the first record", 1, |stored| {
            stored.flip_record(1)
        }),
        ("a flip below the checkpoint", 5, |stored| {
            stored.flip_record(5)
        }),
        ("a flip above the checkpoint", 25, |stored| {
            stored.flip_record(25)
        }),
        ("a flip at the mark", 31, |stored| stored.flip_record(31)),
        ("a run of zeros", 21, |stored| {
            stored.edit(&segment(2), |bytes| bytes[64..576].fill(0))
        }),
        ("a zeroed end", 21, |stored| {
            stored.edit(&segment(2), |bytes| bytes[32..].fill(0))
        }),
        ("a zeroed segment", 8, |stored| {
            stored.edit(&segment(1), |bytes| bytes.fill(0))
        }),
        ("a shortened segment", 8, |stored| {
            stored.edit(&segment(1), |bytes| bytes.truncate(1000))
        }),
        ("a shortened last segment", 21, |stored| {
            stored.edit(&segment(2), |bytes| bytes.truncate(1024))
        }),
        ("an empty segment", 21, |stored| {
            stored.edit(&segment(2), Vec::clear)
        }),
        ("a lengthened segment", 21, |stored| {
            stored.edit(&segment(2), |bytes| bytes.push(0))
        }),
        ("a missing first segment", 1, |stored| {
            remove(stored, &segment(0))
        }),
        ("a missing middle segment", 8, |stored| {
            remove(stored, &segment(1))
        }),
        ("a missing last segment", 21, |stored| {
            remove(stored, &segment(2))
        }),
        ("a segment in another's place", 8, |stored| {
            fs::copy(stored.file(&segment(2)), stored.file(&segment(1))).unwrap();
        }),
        ("a folder in a segment's place", 21, |stored| {
            remove(stored, &segment(2));
            fs::create_dir(stored.file(&segment(2))).unwrap();
        }),
        ("a missing checkpoint", 1, |stored| {
            remove(stored, "checkpoint.rj")
        }),
        ("a shortened checkpoint", 1, |stored| {
            stored.edit("checkpoint.rj", |bytes| bytes.truncate(100))
        }),
        ("a missing mark", 1, |stored| remove(stored, "mark.rj")),
        ("a shortened mark", 1, |stored| {
            stored.edit("mark.rj", |bytes| bytes.truncate(1024))
        }),
        ("both slots of the mark zeroed", 1, |stored| {
            stored.edit("mark.rj", |bytes| bytes[16..].fill(0))
        }),
    ]
}

#[test]
fn every_kind_of_damage_is_named_and_nothing_bad_is_sent_or_cut() {
    let original = original();
    for (what, offset, damage) in every_kind() {
        let stored = Stored::new();
        damage(&stored);
        let before = contents(&stored.folder());
        assert_eq!(
            damaged_at(verify(&stored.archive(), &stored.id)),
            Some(offset),
            "{what}"
        );
        for host in [stored.archive(), stored.host()] {
            assert_eq!(contents(&stored.folder()), before, "{what}");
            let (sent, ended) = try_history(&host, &stored.id);
            assert_eq!(damaged_at(ended), Some(offset), "{what}");
            assert!(
                sent.len() < offset as usize && original.starts_with(&sent),
                "{what}"
            );
        }
        // Damage below the checkpoint is met only by a reader, so the writer may have added to the
        // session.
        let after = contents(&stored.folder());
        assert!(
            after == before || (offset <= 19 && after[&segment(0)] == before[&segment(0)]),
            "{what}"
        );
        assert_eq!(
            damaged_at(verify(&stored.archive(), &stored.id)),
            Some(offset),
            "{what}"
        );
    }
}

#[test]
fn a_flip_of_any_byte_that_matters_is_found_at_its_record() {
    let stored = Stored::new();
    let (host, frames) = (stored.archive(), layout::frames(FIXTURE.as_ref()));
    for (name, bytes) in contents(&stored.folder()) {
        let file = fs::File::options()
            .write(true)
            .open(stored.file(&name))
            .unwrap();
        let own = || frames.iter().filter(|frame| frame.file == name);
        for (at, &byte) in bytes.iter().enumerate() {
            let expected = match name.as_str() {
                "checkpoint.rj" => Err(1),
                "mark.rj" if at < 16 => Err(1),
                // The other slot stands in.
                "mark.rj" => Ok(32),
                _ if at < 32 => Err(own().next().unwrap().offset),
                _ => match own()
                    .find(|frame| frame.span.contains(&at))
                    .map(|frame| frame.offset)
                {
                    Some(32) => Ok(31),
                    Some(offset) => Err(offset),
                    None => Ok(32),
                },
            };
            file.write_all_at(&[byte ^ 1 << (at % 8)], at as u64)
                .unwrap();
            let found =
                verify(&host, &stored.id).map_err(|error| damaged_at::<()>(Err(error)).unwrap());
            assert_eq!(found, expected, "byte {at} of {name}");
            file.write_all_at(&[byte], at as u64).unwrap();
        }
    }
}

#[test]
fn the_last_record_of_a_closed_session_is_not_taken_for_a_torn_tail() {
    let stored = Stored::new();
    drop(stored.host().open(&stored.id).unwrap());
    let last = layout::frames(&stored.folder()).pop().unwrap();
    stored.edit(&last.file, |bytes| bytes[last.span.clone()].fill(0));
    // Even if the mark never reached the disk.
    fs::copy(format!("{FIXTURE}/mark.rj"), stored.file("mark.rj")).unwrap();
    assert_eq!(
        damaged_at(try_history(&stored.host(), &stored.id).1),
        Some(33)
    );
}

#[test]
fn a_torn_tail_is_dropped_without_an_error() {
    let stored = Stored::new();
    stored.flip_record(32);
    let records = history(&stored.host(), &stored.id);
    assert_eq!(records[..31], original()[..31]);
    assert!(records.len() == 32 && records[31].as_record().payload().contains("orphaned"));
}

#[test]
fn a_new_segment_that_missed_the_disk_is_a_torn_tail() {
    let leftovers: [fn(&mut Vec<u8>); 3] = [
        Vec::clear,
        |bytes| bytes.truncate(512),
        |bytes| bytes.fill(0),
    ];
    for leave in leftovers {
        let stored = Stored::new();
        // With a new session's mark only the checkpoint is promised, which ends a segment earlier.
        let other = stored.host();
        let new = stored
            .dir
            .path()
            .join(other.create("/").unwrap().id().as_str());
        fs::copy(new.join("mark.rj"), stored.file("mark.rj")).unwrap();
        stored.edit(&segment(2), leave);
        let records = history(&other, &stored.id);
        assert_eq!(records[..20], original()[..20]);
        assert!(!records.contains(&original()[20]));
        assert_eq!(
            ask(&other.open(&stored.id).unwrap(), "increment").get(..6),
            Some("count:")
        );
    }
}

#[test]
fn records_after_the_damage_can_still_be_read() {
    let stored = Stored::new();
    stored.flip_record(5);
    let host = stored.archive();
    let mut subscription = host
        .attach(&stored.id, Attach::from_offset(Offset::new(8)))
        .unwrap();
    for expected in &original()[7..] {
        assert!(
            matches!(subscription.recv().unwrap(), Event::Record(record) if record.to_buf() == *expected)
        );
    }
}

#[test]
fn a_damaged_session_is_listed_as_such_harms_no_other_and_can_be_deleted() {
    let stored = Stored::new();
    stored.flip_record(25);
    let host = stored.host();
    let other = host.create("/").unwrap();
    assert_eq!(damaged_at(host.open(&stored.id)), Some(25));
    assert_eq!(ask(&other, "increment"), "count: 1");

    let states: Vec<_> = host
        .list()
        .unwrap()
        .into_iter()
        .map(|info| (info.state, info.error.is_some()))
        .collect();
    assert_eq!(
        states,
        [(SessionState::Idle, false), (SessionState::Damaged, true)]
    );
    host.delete(&stored.id).unwrap();
    assert_eq!(fs::read_dir(stored.dir.path()).unwrap().count(), 1);
}
