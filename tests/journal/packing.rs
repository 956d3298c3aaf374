//! Packed sessions are small, read the same, and are what the manual says.

use std::fs;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use rejoin::agents::Counter;
use rejoin::{Attach, Error, Event, Export, Host, Limits, Offset};

use crate::format::lines;
use crate::{
    Stored, archive, ask, contents, copy, eventually, history, host, layout, original, verify,
};

/// The fixture of format 1, packed, with one more turn in its segment.
const FIXTURE: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/journal/fixture/format-2"
);

fn files(folder: &Path, start: &str) -> usize {
    let names = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().file_name());
    (names.filter(|name| name.to_string_lossy().starts_with(start))).count()
}

fn take(rest: &mut &[u8]) -> usize {
    let len = rest.iter().position(|byte| *byte < 0x80).unwrap() + 1;
    let bytes = rest.split_off(..len).unwrap().iter().rev();
    bytes.fold(0, |sum, byte| sum << 7 | usize::from(byte & 0x7f))
}

/// The packed records, by `docs/journal.md` and with no code of the library.
fn packed_lines_by_the_manual(folder: &Path) -> Vec<String> {
    let mut lines = Vec::new();
    for pack in layout::checkpoint(folder)["packs"].as_array().unwrap() {
        let (first, last, crc) = (&pack["first"], &pack["last"], pack["crc"].as_u64().unwrap());
        let file = layout::load(
            folder,
            &format!("pack-{first}-{last}-{crc:08x}.rj"),
            "rejoin-p",
        );
        assert_eq!(u64::from(crc_fast::crc32_iscsi(&file)), crc);
        let mut blocks = &file[16..];
        while let Some(header) = blocks.split_off(..32) {
            assert!(header.starts_with(b"\xff\xferb") && layout::is_sealed(header));
            let number = |at: usize, len| layout::number(header, at..at + len) as usize;
            let (data, mut columns) = (blocks.split_off(..number(4, 4)).unwrap(), Vec::new());
            assert_eq!(crc_fast::crc32_iscsi(data) as usize, number(24, 4));
            let inflated = flate2::read::DeflateDecoder::new(data).read_to_end(&mut columns);
            assert_eq!(inflated.unwrap(), number(20, 4));
            let (mut rest, mut forms, mut ts) = (&columns[..], Vec::new(), 0i64);
            while forms.len() < number(16, 4) {
                let count = take(&mut rest);
                forms.extend(vec![[(); 7].map(|()| take(&mut rest)); count]);
            }
            let steps = Vec::from_iter(forms.iter().map(|_| take(&mut rest) as i64));
            let (mut middles, mut text) = (rest.split(|byte| *byte == 0xff), Vec::new());
            for ((form, step), offset) in forms.into_iter().zip(steps).zip(number(8, 8)..) {
                let [turn, taint, _flags, kind, meta, prefix, suffix] = form;
                ts += if step % 2 == 0 {
                    step / 2
                } else {
                    -(step + 1) / 2
                };
                let middle = middles.next().unwrap();
                text = [&text[..prefix], middle, &text[text.len() - suffix..]].concat();
                let (kind, rest) = str::from_utf8(&text).unwrap().split_at(kind);
                let (payload, meta) = rest.split_at(rest.len() - meta);
                let taint = ["system", "user", "agent", "external"][taint];
                lines.push(format!(
                    "{offset}\t{ts}\t{kind}\t{taint}\t{turn}\t{meta}\t{payload}"
                ));
            }
        }
    }
    lines
}

#[test]
fn the_fixture_of_format_2_opens_whole_and_takes_more() {
    let expected: Vec<&str> = include_str!("fixture/format-2.tsv").lines().collect();
    assert_eq!(packed_lines_by_the_manual(FIXTURE.as_ref()), expected[..32]);
    let (dir, id) = (tempfile::tempdir().unwrap(), "stored".parse().unwrap());
    copy(FIXTURE.as_ref(), &dir.path().join("stored"));
    assert_eq!(lines(&history(&archive(dir.path()), &id)), expected);
    let host = host(dir.path());
    assert_eq!(verify(&host, &id).unwrap(), expected.len() as u64);
    assert_eq!(ask(&host.open(&id).unwrap(), "increment"), "count: 4");
}

#[test]
fn format_1_is_packed_like_any_other_into_files_that_a_release_of_format_1_refuses() {
    let stored = Stored::new();
    stored.host().pack(&stored.id, |_, _| {}).unwrap();
    assert_eq!(history(&stored.archive(), &stored.id), original());
    assert_eq!(
        packed_lines_by_the_manual(&stored.folder()),
        lines(&original())
    );
    let packed = contents(&stored.folder());
    assert_eq!(packed.len(), 4);
    assert!(
        packed
            .iter()
            .all(|(name, bytes)| bytes[8] == 2 || name == "mark.rj")
    );

    stored.host().pack(&stored.id, |_, _| {}).unwrap();
    assert_eq!(contents(&stored.folder()), packed);
    assert_eq!(
        ask(&stored.host().open(&stored.id).unwrap(), "increment"),
        "count: 3"
    );
    if let Some(fixture) = std::env::var_os("REJOIN_WRITE_FIXTURE") {
        copy(&stored.folder(), fixture.as_ref());
        let table = lines(&history(&stored.archive(), &stored.id)).join("\n") + "\n";
        fs::write(Path::new(&fixture).with_extension("tsv"), table).unwrap();
    }
}

#[test]
fn a_short_session_stays_as_it_is() {
    let dir = tempfile::tempdir().unwrap();
    let id = host(dir.path()).create("/").unwrap().id().clone();
    let before = contents(&dir.path().join(id.as_str()));
    host(dir.path()).pack(&id, |_, _| {}).unwrap();
    assert_eq!(contents(&dir.path().join(id.as_str())), before);
    assert!(before.values().all(|bytes| bytes[8] == 1));
}

#[test]
fn tokens_of_real_prose_and_code_take_less_than_their_text() {
    for folder in ["docs", "src/session"] {
        let files = contents(&Path::new(env!("CARGO_MANIFEST_DIR")).join(folder));
        let text: String = files.into_values().flat_map(String::from_utf8).collect();
        let (dir, characters) = (tempfile::tempdir().unwrap(), Vec::from_iter(text.chars()));
        let host = host(dir.path());
        let session = host.create("/").unwrap();
        for chunk in characters.chunks(4) {
            let content =
                rejoin::serde_json::json!({"type": "text", "text": String::from_iter(chunk)});
            let update =
                format!(r#"{{"sessionUpdate":"agent_message_chunk","content":{content}}}"#);
            session.append("chunk", &update).unwrap();
        }
        host.pack(session.id(), |_, _| {}).unwrap();
        let bytes = host.info(session.id()).unwrap().bytes;
        assert!(bytes < text.len() as u64, "{bytes} for {}", text.len());
    }
}

#[test]
fn subscribers_forks_and_exports_see_no_change_and_the_session_goes_on() {
    let dir = tempfile::tempdir().unwrap();
    let (host, follower) = (host(dir.path()), archive(dir.path()));
    let session = host.create("/").unwrap();
    let (id, folder) = (session.id(), dir.path().join(session.id().as_str()));
    ask(&session, "stream 9000");
    let export = || {
        let mut file = Vec::new();
        (host.export(id, &Export::archive(), &mut file, |_, _| {}))
            .map(|()| file)
            .unwrap()
    };
    let (exported, middle) = (export(), Offset::new(300));
    let readers =
        [&host, &follower].map(|host| host.attach(id, Attach::from_offset(middle)).unwrap());
    let locked = crate::host(dir.path()).pack(id, |_, _| {});
    assert!(matches!(locked, Err(Error::Locked(_))));

    host.pack(id, |_, _| {}).unwrap();
    assert!(files(&folder, "segment-") == 1 && export() == exported);
    ask(&session, "increment");
    let records = history(&host, id);
    for mut reader in readers {
        for expected in &records[299..] {
            while !matches!(reader.recv().unwrap(), Event::Record(record) if {
                assert_eq!(record, expected.as_record());
                true
            }) {}
        }
    }
    let fork = host.fork(id, None, |_, _| {}).unwrap();
    assert_eq!(history(&host, &fork)[..records.len()], records);
    assert!(matches!(follower.pack(id, |_, _| {}), Err(Error::ReadOnly)));
}

#[test]
fn a_host_packs_its_quiet_sessions_by_itself_loaded_or_not() {
    let dir = tempfile::tempdir().unwrap();
    let mut limits = Limits::default();
    limits.pack_after = Some(Duration::from_millis(200));
    let host = Host::builder()
        .agent("counter", Counter::start)
        .limits(limits);
    let host = host.open(dir.path()).unwrap();
    let [kept, unloaded] = [(); 2].map(|()| host.create("/").unwrap());
    let ids = [&kept, &unloaded].map(|session| {
        ask(session, "stream 2000");
        session.id().clone()
    });
    drop(unloaded);
    host.unload_idle();
    let is_packed = |id| host.info(id).unwrap().bytes < 32 << 10;
    eventually(|| ids.iter().all(is_packed));
    ask(&kept, "stream 2000");
    eventually(|| is_packed(&ids[0]));
    assert!(ids.iter().all(|id| verify(&host, id).unwrap() > 2000));
}
