//! The names in a supplied store.
//!
//! A store changes one file at a time, yet a session must appear, be repaired and vanish all at
//! once. So its files are named `<generation>-<name>`, and a generation counts from the moment that
//! its file `complete` is there. Each repair makes the next generation.

pub(super) const COMPLETE: &str = "complete";
/// A deletion has begun, and anyone may finish it.
pub(super) const DELETED: &str = "deleted";
/// The content of those two, since no file is empty.
pub(super) const FLAG: &[u8] = b"1";

pub(super) fn stored_name(generation: u32, name: &str) -> String {
    format!("{generation}-{name}")
}

/// A session's stored names, each with its file's length.
pub(super) struct Listing(pub(super) Vec<(String, u64)>);

impl Listing {
    /// The generation that is the session, if there is one.
    pub(super) fn current(&self) -> Option<u32> {
        self.complete().max().filter(|_| !self.is_deleted())
    }

    fn complete(&self) -> impl Iterator<Item = u32> {
        self.parsed()
            .filter(|(_, name, _)| *name == COMPLETE)
            .map(|(generation, ..)| generation)
    }

    pub(super) fn is_deleted(&self) -> bool {
        self.0.iter().any(|(name, _)| name == DELETED)
    }

    /// One generation's files, by the names that the journal has for them.
    pub(super) fn of(&self, wanted: u32) -> impl Iterator<Item = (&str, u64)> {
        self.parsed()
            .filter(move |(generation, ..)| *generation == wanted)
            .map(|(_, name, len)| (name, len))
    }

    pub(super) fn parsed(&self) -> impl Iterator<Item = (u32, &str, u64)> {
        self.0.iter().filter_map(|(stored, len)| {
            let (generation, name) = stored.split_once('-')?;
            Some((generation.parse().ok()?, name, *len))
        })
    }
}
