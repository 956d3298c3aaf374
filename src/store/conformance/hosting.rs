//! Runs real hosts on the store.

use super::storage::Storage;
use super::support::{Checked, Random, ensure};
use super::tracked::{PATIENCE, with_host};
use crate::error::Error;
use crate::host::Host;
use crate::id::SessionId;
use crate::session::{Attach, Event};
use crate::store::Store;

const KIND: &str = "note";

pub(super) fn life(storage: &mut impl Storage) -> Checked {
    let host = Host::builder().open_store(storage.connect()?)?;
    let session = host.create("/")?;
    let id = session.id();
    let rival = Host::builder().open_store(storage.connect()?)?;
    ensure(
        matches!(rival.open(id), Err(Error::Locked(_))),
        "a second host could write the session",
    )?;

    let reader = Host::builder()
        .read_only(true)
        .open_store(storage.connect()?)?;
    let mut follower = reader.attach(id, Attach::tip())?;
    let written = session.append(KIND, "1")?;
    session.sync()?;
    loop {
        match follower.recv_timeout(PATIENCE)? {
            Some(Event::Record(record)) if record.offset() == written => break,
            Some(Event::CaughtUp) => {}
            _ => return Err("a read-only host did not follow the writer".into()),
        }
    }
    host.shutdown()?;
    ensure(notes(&rival, id)? == ["1"], "the next host lacks a record")?;
    rival.delete(id)?;
    ensure(
        storage.connect()?.files(id)?.is_empty(),
        "a deleted session has files",
    )
}

pub(super) fn records_survive(storage: &mut impl Storage, seed: u64) -> Checked {
    let mut random = Random(seed);
    let id = with_host(storage.connect()?, |host| {
        Ok(host.create("/")?.id().clone())
    })?;
    let (mut appended, mut acknowledged) = (Vec::new(), 0);
    for round in 0..6 {
        storage.cut_power(random.next())?;
        with_host(storage.connect()?, |host| {
            let found = notes(&host, &id)?;
            ensure(
                found.len() >= acknowledged,
                "an acknowledged record was lost",
            )?;
            ensure(appended.starts_with(&found), "a record was altered")?;
            host.verify(&id, |_, _| {})?;
            acknowledged = found.len();
            appended = found;

            let session = host.open(&id)?;
            storage.fail_after(random.below(30) as u32);
            for number in 0..24 {
                // These are long enough to fill several segments.
                let note = format!(r#""{round} {number} {}""#, "x".repeat(random.below(9000)));
                if session.append(KIND, &note).is_err() {
                    break;
                }
                appended.push(note);
                if random.below(3) == 0 && session.sync().is_ok() {
                    acknowledged = appended.len();
                }
            }
            Ok(())
        })?;
    }
    Ok(())
}

fn notes(host: &Host, id: &SessionId) -> Checked<Vec<String>> {
    let mut subscription = host.attach(id, Attach::from_start())?;
    let mut notes = Vec::new();
    while let Event::Record(record) = subscription.recv()? {
        if record.kind() == KIND {
            notes.push(record.payload().to_owned());
        }
    }
    Ok(notes)
}
