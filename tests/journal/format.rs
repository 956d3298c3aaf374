//! Format 1 stays readable, is what the manual says, and is told apart from what is not ours.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use rejoin::{Error, RecordBuf, SessionState, kind};

use crate::{FIXTURE, Stored, ask, contents, history, host, layout, original, verify};

pub fn lines(records: &[RecordBuf]) -> Vec<String> {
    let line = |stored: &RecordBuf| {
        let record = stored.as_record();
        let (offset, ts, kind, taint) = (
            record.offset(),
            record.ts(),
            record.kind(),
            record.taint().as_str(),
        );
        let (turn, meta) = (
            record.turn().map_or(0, |turn| turn.get()),
            record.meta().unwrap_or_default(),
        );
        format!(
            "{offset}\t{ts}\t{kind}\t{taint}\t{turn}\t{meta}\t{}",
            record.payload()
        )
    };
    records.iter().map(line).collect()
}

fn lines_by_the_manual(folder: &Path) -> Vec<String> {
    layout::frames(folder)
        .into_iter()
        .filter(|frame| !frame.is_seal)
        .map(|frame| frame.line)
        .collect()
}

#[test]
fn the_fixture_of_format_1_opens_whole() {
    let expected: Vec<&str> = include_str!("fixture/format-1.tsv").lines().collect();
    assert_eq!(lines(&original()), expected);
    assert_eq!(lines_by_the_manual(FIXTURE.as_ref()), expected);
    assert_eq!(
        (
            layout::checkpoint(FIXTURE.as_ref())["high"].as_u64(),
            layout::mark(FIXTURE.as_ref())
        ),
        (Some(19), 31)
    );

    let stored = Stored::new();
    let info = stored.archive().info(&stored.id).unwrap();
    assert_eq!(
        (info.title.as_deref(), info.agent.as_deref()),
        (Some("Format 1"), Some("counter"))
    );
    assert_eq!(
        (info.state, info.cwd.unwrap()),
        (SessionState::Idle, "/home/project".into())
    );
}

#[test]
fn a_copy_of_the_fixture_has_its_open_turn_closed_once_and_takes_more() {
    let stored = Stored::new();
    drop(stored.host().open(&stored.id).unwrap());
    let host = stored.host();
    assert_eq!(
        ask(&host.open(&stored.id).unwrap(), "increment"),
        "count: 3"
    );

    let records = history(&host, &stored.id);
    assert_eq!(records[..32], original());
    let (closing, next) = (records[32].as_record(), records[33].as_record());
    assert_eq!(
        closing.payload(),
        r#"{"turnId":4,"outcome":"orphaned","stopReason":"cancelled"}"#
    );
    assert_eq!(
        (next.kind(), next.turn().unwrap().get()),
        (kind::TURN_STARTED, 5)
    );
    assert_eq!(verify(&host, &stored.id).unwrap(), records.len() as u64);
}

#[test]
fn what_is_written_today_can_be_read_from_the_manual() {
    let dir = tempfile::tempdir().unwrap();
    let host = host(dir.path());
    let session = host.create("/").unwrap();
    ask(&session, "stream 2000");
    let (folder, records) = (
        dir.path().join(session.id().as_str()),
        history(&host, session.id()),
    );
    host.shutdown().unwrap();

    assert_eq!(lines_by_the_manual(&folder), lines(&records));
    let checkpoint = layout::checkpoint(&folder);
    assert!(checkpoint["closed"] == true && checkpoint["high"] == records.len());
    assert!(checkpoint["segments"].as_array().unwrap().len() > 1);
    assert_eq!(layout::mark(&folder), records.len() as u64);
}

#[test]
fn a_short_session_is_small_private_and_really_allocated() {
    let dir = tempfile::tempdir().unwrap();
    let host = host(dir.path());
    let session = host.create("/").unwrap();
    ask(&session, "increment");
    assert!(host.info(session.id()).unwrap().bytes <= 256 << 10);

    let folder = dir.path().join(session.id().as_str());
    assert_eq!(
        fs::metadata(&folder).unwrap().permissions().mode() & 0o777,
        0o700
    );
    for name in contents(&folder).keys() {
        let metadata = fs::metadata(folder.join(name)).unwrap();
        assert_eq!(metadata.permissions().mode() & 0o777, 0o600);
        assert!(
            metadata.blocks() * 512 >= metadata.len(),
            "{name} is sparse"
        );
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_sparse_copy_is_allocated_before_it_is_written() {
    let dir = tempfile::tempdir().unwrap();
    let id = host(dir.path()).create("/").unwrap().id().clone();
    let segment = fs::File::options()
        .write(true)
        .open(dir.path().join(id.as_str()).join(layout::segment(0)))
        .unwrap();
    let len = segment.metadata().unwrap().len();
    segment
        .set_len(4096)
        .and_then(|()| segment.set_len(len))
        .unwrap();
    assert!(segment.metadata().unwrap().blocks() * 512 < len);
    host(dir.path())
        .open(&id)
        .unwrap()
        .append("note", "1")
        .unwrap();
    assert!(segment.metadata().unwrap().blocks() * 512 >= len);
}

#[test]
fn a_newer_format_is_refused_by_name_and_left_alone() {
    for name in [
        "mark.rj",
        "checkpoint.rj",
        &layout::segment(1),
        &layout::segment(2),
    ] {
        let stored = Stored::new();
        stored.edit(name, |bytes| {
            bytes[8] = 3;
            let checksum = crc_fast::crc32_iscsi(&bytes[..12]);
            bytes[12..16].copy_from_slice(&checksum.to_le_bytes());
        });
        let (before, host) = (contents(&stored.folder()), stored.host());
        let errors = [
            host.open(&stored.id).unwrap_err(),
            verify(&host, &stored.id).unwrap_err(),
            host.repair(&stored.id, |_, _| {}).unwrap_err(),
            host.info(&stored.id).unwrap().error.unwrap(),
        ];
        for error in errors {
            assert!(
                matches!(error, Error::NewerFormat { version: 3, .. }),
                "{name}: {error}"
            );
            assert!(error.to_string().contains("format version 3"));
        }
        assert_eq!(contents(&stored.folder()), before);
    }
}

#[test]
fn files_that_are_not_ours_are_ignored_and_kept() {
    let stored = Stored::new();
    let root = stored.dir.path();
    let inside = [
        ".DS_Store",
        "notes.txt",
        "segment-3.rj",
        "segment-00000003.rj.bak",
        "mark.rj~",
    ];
    let foreign: Vec<_> = inside
        .map(|name| stored.file(name))
        .into_iter()
        .chain([root.join("README")])
        .collect();
    foreign
        .iter()
        .for_each(|path| fs::write(path, "foreign").unwrap());
    fs::create_dir(root.join("photos")).unwrap();
    fs::write(root.join("photos/cat.jpg"), "foreign").unwrap();
    std::os::unix::fs::symlink("nowhere", root.join("dangling")).unwrap();

    let host = stored.host();
    assert_eq!(ask(&host.open(&stored.id).unwrap(), "get"), "count: 2");
    let listed: Vec<_> = host
        .list()
        .unwrap()
        .into_iter()
        .map(|info| info.id)
        .collect();
    assert_eq!(listed, std::slice::from_ref(&stored.id));
    for name in ["photos", "README", "dangling"] {
        assert!(matches!(
            host.open(&name.parse().unwrap()),
            Err(Error::UnknownSession)
        ));
        assert!(matches!(
            host.delete(&name.parse().unwrap()),
            Err(Error::UnknownSession)
        ));
    }
    assert!(
        foreign
            .iter()
            .chain([&root.join("photos/cat.jpg")])
            .all(|path| fs::read(path).unwrap() == b"foreign")
    );
}
