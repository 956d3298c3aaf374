mod disk;
mod faults;
mod simulation;
mod stores;

use std::sync::Arc;

use super::{Cursor, Entry, Journal, Options, Store, Taint};
use crate::{RecordBuf, Result, SessionId};

fn id() -> SessionId {
    "session".parse().unwrap()
}

/// Segments that roll after a few records, and no background threads.
fn small() -> Options {
    Options {
        first_segment: 1024,
        largest_segment: 4096,
        page: 512,
        background: false,
        ..Options::default()
    }
}

fn note(payload: &str) -> Entry<'_> {
    Entry::new("note", Taint::Agent, payload)
}

fn create(store: &dyn Store, options: &Options) -> Result<Arc<Journal>> {
    Journal::create(store, &id(), &note("1"), options)
}

fn verify(store: &dyn Store) -> Result<u64> {
    Journal::verify(store, &id(), &mut |_, _| {})
}

fn read(journal: &Arc<Journal>) -> Vec<RecordBuf> {
    let mut cursor = Cursor::seek(journal, 1).unwrap();
    std::iter::from_fn(|| cursor.has_next().then(|| cursor.read().unwrap().to_buf())).collect()
}

/// Appends up to offset `last`. Each payload is its own offset.
fn fill(journal: &Journal, last: u64) {
    for offset in journal.with_state(|state| state.high) + 1..=last {
        assert_eq!(
            journal.append(&note(&offset.to_string())).unwrap().get(),
            offset
        );
    }
}
