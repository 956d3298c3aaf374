mod disk;
mod faults;
mod pacing;
mod packing;
mod resuming;
mod simulation;
mod slow;
mod stores;
mod watermark_model;

use std::sync::Arc;

use std::ops::Range;

use super::commit::Committer;
use super::format::pack::PackSizes;
use super::{Backend, Entry, Journal, Map, Options, Taint};
use crate::{RecordBuf, Result, SessionId};

fn id() -> SessionId {
    "session".parse().unwrap()
}

/// Segments that roll after a few records, and no background threads.
fn small() -> Options {
    Options {
        first_segment: 1024,
        second_segment: 1024,
        largest_segment: 4096,
        page: 512,
        pack_sizes: PackSizes {
            block_records: 8,
            pack_bytes: 500,
        },
        ..Options::default()
    }
}

fn note(payload: &str) -> Entry<'_> {
    Entry::new("note", Taint::Agent, payload)
}

fn create(store: &dyn Backend, options: &Options) -> Result<Arc<Journal>> {
    Journal::create(store, &id(), &note("1"), options)
}

fn verify(store: &dyn Backend) -> Result<u64> {
    Journal::verify(store, &id(), &mut |_, _| {})
}

fn read(journal: &Arc<Journal>) -> Vec<RecordBuf> {
    let mut cursor = journal.cursor(1).unwrap();
    std::iter::from_fn(|| cursor.has_next().then(|| cursor.read().unwrap().to_buf())).collect()
}

/// Appends up to offset `last`. Each payload is its own offset.
fn fill(journal: &Journal, last: u64) {
    for offset in journal.summary().appended + 1..=last {
        assert_eq!(
            journal.append(&note(&offset.to_string())).unwrap().get(),
            offset
        );
    }
}

fn committer(journal: &Journal) -> &Committer {
    &journal.appender.as_ref().unwrap().committer
}

/// Does what the background does ahead of the appender.
fn work_ahead(journal: &Journal) {
    journal.appender.as_ref().unwrap().work_ahead();
}

/// Changes stored bytes behind the journal's back.
#[allow(unsafe_code)]
fn alter(map: &Map, range: Range<usize>, change: impl FnOnce(&mut [u8])) {
    // SAFETY: the tests call this only while nothing has the session open.
    unsafe { map.fill(range, change) }
}
