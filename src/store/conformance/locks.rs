//! Checks that a session has one writer.

use std::thread;

use super::storage::Storage;
use super::support::{Checked, ensure, lock};
use crate::id::SessionId;
use crate::store::Store;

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
