//! Removes a session's files one by one, so that the session goes all at once.

use std::io::{self, ErrorKind};

use super::connection::Lock;
use super::layout::{COMPLETE, DELETED, FLAG, Listing, stored_name};

pub(super) fn delete(lock: &Lock, listing: &Listing) -> io::Result<()> {
    match lock.replace(DELETED, FLAG) {
        // A deletion is how a full store gets room.
        Err(error) if !is_full(&error) => Err(error),
        _ => finish_deletion(lock, listing),
    }
}

/// Older generations go first, so that none of them becomes the session again.
pub(super) fn finish_deletion(lock: &Lock, listing: &Listing) -> io::Result<()> {
    let mut files: Vec<_> = listing.parsed().collect();
    files.sort_unstable_by_key(|&(generation, name, _)| (generation, name != COMPLETE));
    for (generation, name, _) in files {
        lock.remove(&stored_name(generation, name))?;
    }
    lock.remove(DELETED)
}

fn is_full(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded
    )
}
