//! The calls that replication needs of an object store.

use std::io::{self, ErrorKind};

use crate::error::Error;

/// The kind of every failure that may pass if the call is made again.
pub(super) const OUTAGE: ErrorKind = ErrorKind::HostUnreachable;

/// A call that fails may have had its effect, or may still have it at any later time.
pub(crate) trait Objects: Send + Sync {
    fn get(&self, key: &str) -> io::Result<Option<Object>>;
    /// Returns the new tag, or `None` if the condition does not hold. It may not hold because a
    /// repeat of this very call came first.
    fn put(&self, key: &str, bytes: &[u8], condition: Condition<'_>) -> io::Result<Option<String>>;
    /// It is no error if there is none.
    fn delete(&self, key: &str) -> io::Result<()>;
    /// The first `most` keys that start with `prefix` and sort behind `after`.
    fn list(&self, prefix: &str, after: Option<&str>, most: usize) -> io::Result<Vec<String>>;
    /// Removes what a store with versions keeps of deleted and overwritten objects.
    fn erase_old_versions(&self, _prefix: &str) -> io::Result<()> {
        Ok(())
    }
    /// Whether the writes to one key are kept apart, so that they cannot race.
    fn is_paced(&self) -> bool {
        false
    }
}

pub(crate) struct Object {
    pub(crate) bytes: Vec<u8>,
    pub(crate) tag: String,
}

#[derive(Clone, Copy)]
pub(crate) enum Condition<'a> {
    None,
    Absent,
    Tag(&'a str),
}

pub(super) fn is_outage(error: &Error) -> bool {
    matches!(error, Error::Io { cause, .. } if cause.kind() == OUTAGE)
}
