//! The journal's promises, through the public API and on real files.
#![allow(clippy::unwrap_used, missing_docs)]

mod batches;
mod damage;
mod format;
mod layout;
mod packing;
mod reading;
mod repair;
mod scale;
mod sharing;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use rejoin::agents::Counter;
use rejoin::{
    Approver, Attach, Deadline, Error, Event, Host, RecordBuf, Result, Session, SessionId,
};
use tempfile::TempDir;

/// A session whose writer died in turn 4. Its checkpoint is at offset 19, its mark at 31 and its
/// end at 32, and its segments start at 1, 8 and 21.
const FIXTURE: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/journal/fixture/format-1"
);

/// A copy of the fixture in a directory of its own.
struct Stored {
    dir: TempDir,
    id: SessionId,
}

impl Stored {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        copy(FIXTURE.as_ref(), &dir.path().join("stored"));
        Self {
            dir,
            id: "stored".parse().unwrap(),
        }
    }

    fn folder(&self) -> PathBuf {
        self.dir.path().join(self.id.as_str())
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    fn edit(&self, name: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = fs::read(self.file(name)).unwrap();
        change(&mut bytes);
        fs::write(self.file(name), bytes).unwrap();
    }

    fn flip_record(&self, offset: u64) {
        let frames = layout::frames(FIXTURE.as_ref());
        let frame = frames
            .iter()
            .find(|frame| frame.offset == offset && !frame.is_seal)
            .unwrap();
        self.edit(&frame.file, |bytes| bytes[frame.span.start + 44] ^= 1);
    }

    fn host(&self) -> Host {
        host(self.dir.path())
    }

    fn archive(&self) -> Host {
        archive(self.dir.path())
    }
}

fn host(dir: &Path) -> Host {
    Host::builder()
        .agent("counter", Counter::start)
        .open(dir)
        .unwrap()
}

fn archive(dir: &Path) -> Host {
    Host::builder().read_only(true).open(dir).unwrap()
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir(to).unwrap();
    contents(from)
        .into_iter()
        .for_each(|(name, bytes)| fs::write(to.join(name), bytes).unwrap());
}

fn contents(folder: &Path) -> BTreeMap<String, Vec<u8>> {
    let files = fs::read_dir(folder)
        .unwrap()
        .map(Result::unwrap)
        .filter(|entry| entry.path().is_file());
    files
        .map(|entry| {
            (
                entry.file_name().into_string().unwrap(),
                fs::read(entry.path()).unwrap(),
            )
        })
        .collect()
}

fn ask(session: &Session, prompt: &str) -> String {
    session
        .prompt(prompt, Approver::allow_all(), Deadline::Never)
        .unwrap()
        .wait()
        .unwrap()
        .text()
        .to_owned()
}

fn verify(host: &Host, id: &SessionId) -> Result<u64> {
    host.verify(id, |_, _| {})
}

/// The records that a reader is sent, and how its reading ends.
fn try_history(host: &Host, id: &SessionId) -> (Vec<RecordBuf>, Result<()>) {
    let mut records = Vec::new();
    let ended = host
        .attach(id, Attach::from_start())
        .and_then(|mut subscription| {
            while let Event::Record(record) = subscription.recv()? {
                records.push(record.to_buf());
            }
            Ok(())
        });
    (records, ended)
}

fn history(host: &Host, id: &SessionId) -> Vec<RecordBuf> {
    let (records, ended) = try_history(host, id);
    ended.map(|()| records).unwrap()
}

fn original() -> Vec<RecordBuf> {
    let stored = Stored::new();
    history(&stored.archive(), &stored.id)
}

/// The offset that an error of damage names, if its text names the session too.
fn damaged_at<T>(result: Result<T>) -> Option<u64> {
    let error = result.err()?;
    let Error::Damaged {
        session, offset, ..
    } = &error
    else {
        panic!("{error}")
    };
    assert!(
        error
            .to_string()
            .contains(&format!("{session} is damaged at offset {offset}"))
    );
    Some(offset.get())
}

/// Waits for what a background thread does to the files, of which no channel tells.
fn eventually(holds: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "it never happened");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Runs the calling test again in a process of its own, in which `role` returns `argument`.
fn this_test_alone(descriptors: u32, argument: &Path) -> Command {
    let mut command = Command::new("sh");
    command
        .args([
            "-c",
            &format!(r#"ulimit -n {descriptors} && exec "$@""#),
            "sh",
        ])
        .arg(std::env::current_exe().unwrap());
    command.args([
        "--exact",
        std::thread::current().name().unwrap(),
        "--include-ignored",
        "--nocapture",
        "--quiet",
    ]);
    command.env("REJOIN_TEST_ROLE", argument);
    command
}

fn role() -> Option<PathBuf> {
    std::env::var_os("REJOIN_TEST_ROLE").map(PathBuf::from)
}
