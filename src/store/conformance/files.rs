//! Checks reading and writing while nothing fails.

use std::io::ErrorKind;
use std::thread;

use super::storage::Storage;
use super::support::{Checked, Files, Random, ensure, lock, read_all};
use crate::id::SessionId;
use crate::store::Store;

pub(super) fn missing(storage: &mut impl Storage) -> Checked {
    let store = storage.connect()?;
    let session: SessionId = "one".parse()?;
    let is_not_found = || {
        let read = store.read(&session, "file", 0);
        read.is_err_and(|error| error.kind() == ErrorKind::NotFound)
    };
    ensure(store.sessions()?.is_empty(), "new storage has sessions")?;
    ensure(
        store.files(&session)?.is_empty(),
        "an unknown session has files",
    )?;
    ensure(is_not_found(), "an unknown session's file is not NotFound")?;

    let mut writer = lock(&store, &session)?;
    writer.remove("file")?;
    writer.replace("file", b"x")?;
    writer.remove("file")?;
    ensure(is_not_found(), "a removed file is not NotFound")?;
    ensure(
        store.files(&session)?.is_empty(),
        "a removed file is listed",
    )
}

pub(super) fn round_trip(storage: &mut impl Storage) -> Checked {
    let (store, other) = (storage.connect()?, storage.connect()?);
    let session: SessionId = "one".parse()?;
    let name = format!("0-{}.rj", "n".repeat(59));
    let holds = |wanted: &[u8], otherwise| {
        let wanted = Files::from([(name.clone(), wanted.to_vec())]);
        ensure(read_all(&other, &session)? == wanted, otherwise)
    };
    let mut writer = lock(&store, &session)?;
    let mut content: Vec<u8> = (0..=255).collect();
    writer.replace(&name, &content)?;
    holds(&content, "another store does not see a new file")?;

    for more in [vec![0; 3], Random(1).bytes(3 << 20), vec![0]] {
        writer.append(&name, content.len() as u64, &more)?;
        content.extend(more);
        holds(&content, "another store does not see an append")?;
    }
    for from in [1, 258, content.len() - 1, content.len(), content.len() + 9] {
        let wanted = content.get(from..).unwrap_or_default();
        ensure(
            other.read(&session, &name, from as u64)? == wanted,
            &format!("a read from position {from} is wrong"),
        )?;
    }
    writer.replace(&name, b"short")?;
    holds(b"short", "a replacement leaves some of the old file")?;
    writer.append(&name, 5, b"er")?;
    holds(b"shorter", "an append after a replacement is wrong")
}

pub(super) fn separate_sessions(storage: &mut impl Storage) -> Checked {
    let store = storage.connect()?;
    let longest = "Z".repeat(128);
    let ids = ["a", "ab", "a-b", "a_b", "-", &longest];
    for id in ids {
        lock(&store, &id.parse()?)?.replace("file", id.as_bytes())?;
    }
    lock(&store, &"a".parse()?)?.remove("file")?;
    for id in &ids[1..] {
        let wanted = Files::from([("file".into(), id.as_bytes().to_vec())]);
        ensure(
            read_all(&store, &id.parse()?)? == wanted,
            "a change to one session shows in another",
        )?;
    }
    Ok(())
}

pub(super) fn concurrent_reads(storage: &mut impl Storage) -> Checked {
    const LEN: usize = 20_000;
    let (store, other) = (storage.connect()?, storage.connect()?);
    let session: SessionId = "one".parse()?;
    let grown = Random(2).bytes(100 * 100);
    let mut writer = lock(&store, &session)?;
    writer.replace("replaced", &[0; LEN])?;
    writer.replace("grown", &grown[..100])?;
    thread::scope(|scope| {
        let changes = thread::Builder::new().spawn_scoped(scope, || -> Checked {
            for round in 1..100 {
                writer.replace("replaced", &[round as u8; LEN])?;
                writer.append("grown", round as u64 * 100, &grown[round * 100..][..100])?;
            }
            Ok(())
        })?;
        while !changes.is_finished() {
            let replaced = other.read(&session, "replaced", 0)?;
            ensure(
                replaced.len() == LEN && replaced.iter().all(|byte| *byte == replaced[0]),
                "a reader saw part of a replacement",
            )?;
            ensure(
                grown.starts_with(&other.read(&session, "grown", 0)?),
                "a reader saw bytes that were not appended",
            )?;
            thread::yield_now();
        }
        changes.join().map_err(|_| "the store panicked")?
    })
}
