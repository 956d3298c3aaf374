//! Checks that a session has one writer.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use super::storage::Storage;
use super::support::{Checked, ensure, lock};
use crate::id::SessionId;
use crate::store::Store;
use crate::threads::contain;

pub(super) fn exclusive(storage: &mut impl Storage) -> Checked {
    let stores = [storage.connect()?, storage.connect()?];
    let (session, neighbour): (SessionId, SessionId) = ("one".parse()?, "two".parse()?);
    for holder in &stores {
        let writer = lock(holder, &session)?;
        for store in &stores {
            ensure(store.lock(&session)?.is_none(), "a lock was given twice")?;
            ensure(store.is_locked(&session)?, "a held lock is reported free")?;
            lock(store, &neighbour)?;
        }
        drop(writer);
        for store in &stores {
            ensure(!store.is_locked(&session)?, "a lock outlives its writer")?;
        }
    }
    Ok(())
}

pub(super) fn race(storage: &mut impl Storage) -> Checked {
    let stores = [storage.connect()?, storage.connect()?, storage.connect()?];
    for round in 0..20 {
        let session: &SessionId = &format!("round-{round}").parse()?;
        let writers = thread::scope(|scope| -> Checked<Vec<_>> {
            let mut racers = Vec::new();
            for store in &stores {
                racers.push(thread::Builder::new().spawn_scoped(scope, move || {
                    store.is_locked(session).and_then(|_| store.lock(session))
                })?);
            }
            let mut writers = Vec::new();
            for racer in racers {
                writers.extend(racer.join().map_err(|_| "the store panicked")??);
            }
            Ok(writers)
        })?;
        ensure(writers.len() == 1, "a race did not have exactly one winner")?;
    }
    Ok(())
}

/// A store that answers `is_locked` by trying the lock turns a writer away now and then.
pub(super) fn asking(storage: &mut impl Storage) -> Checked {
    let (asked, locked) = (storage.connect()?, storage.connect()?);
    let session: &SessionId = &"one".parse()?;
    let is_over = AtomicBool::new(false);
    let (answered, answers) = crossbeam_channel::bounded(1);
    let (asked, is_over) = (&asked, &is_over);
    thread::scope(|scope| {
        let asker = thread::Builder::new().spawn_scoped(scope, move || -> Checked {
            while !is_over.load(SeqCst) {
                asked.is_locked(session)?;
                let _ = answered.try_send(());
            }
            Ok(())
        })?;
        let rounds = answers.iter().take(300).try_for_each(|()| {
            // On a single core, the end of a sleep is what catches the asker in mid-call.
            thread::sleep(Duration::from_micros(50));
            let writer = contain(|| locked.lock(session)).ok_or("the store panicked")??;
            ensure(writer.is_some(), "`is_locked` made a `lock` fail")
        });
        is_over.store(true, SeqCst);
        asker.join().map_err(|_| "the store panicked")??;
        rounds
    })
}
