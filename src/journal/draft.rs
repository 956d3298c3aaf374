//! A session that is filled out of sight, and then appears whole or not at all.

use std::sync::Arc;

use super::backend::traits::Backend;
use super::files::Files;
use super::handle::Journal;
use super::options::{Durability, Options};
use super::record::Entry;
use crate::error::{Error, Result};
use crate::id::SessionId;

/// A sync lets go of the segments that are full.
const SYNC_BYTES: usize = 64 << 20;

/// Dropping it before it is published leaves nothing behind.
pub(crate) struct Draft {
    journal: Arc<Journal>,
    unsynced: usize,
    /// The session whose place it is to take, locked.
    predecessor: Option<Files>,
}

impl Draft {
    pub(crate) fn new(store: &dyn Backend, id: &SessionId, options: &Options) -> Result<Self> {
        check_free(store, id)?;
        Self::beside(store, id, options)
    }

    /// Like `new`, though a session may have the id.
    pub(crate) fn beside(store: &dyn Backend, id: &SessionId, options: &Options) -> Result<Self> {
        let options = Options {
            durability: Durability::Standard,
            pools: None,
            syncs: Arc::default(),
            ..options.clone()
        };
        Ok(Self {
            journal: Journal::draft(store, id, &options)?,
            unsynced: 0,
            predecessor: None,
        })
    }

    /// Locks the session that has this draft's id, and returns it to be read. Publishing then takes
    /// its place and removes it, so the caller sees to it that the draft has all that matters of it.
    pub(crate) fn succeed(
        &mut self,
        store: &dyn Backend,
        options: &Options,
    ) -> Result<Arc<Journal>> {
        let id = &self.journal.contents.files.id;
        // Under a lock, what a dead writer left unsynced would be hidden.
        Journal::open(store, id, options)?.close()?;
        let files = Files::open(store, id)?;
        files.lock()?;
        self.predecessor = Some(files);
        Journal::open_read_only(store, id)
    }

    pub(crate) fn journal(&self) -> &Arc<Journal> {
        &self.journal
    }

    /// Appends a record with the time that it had elsewhere.
    pub(crate) fn append(&mut self, entry: &Entry<'_>, ts: u64) -> Result<()> {
        self.journal.append_at(entry, ts)?;
        self.unsynced += entry.text_len();
        if self.unsynced >= SYNC_BYTES {
            self.unsynced = 0;
            self.journal.sync()?;
        }
        Ok(())
    }

    /// Gives it its name, unless a session has that, and closes it.
    pub(crate) fn publish(self, store: &dyn Backend) -> Result<()> {
        let files = &self.journal.contents.files;
        self.journal.checkpoint()?;
        if self.predecessor.is_some() {
            (files.folder.supersede(&files.id)).map_err(files.failed("extend"))?;
            return self.journal.close();
        }
        check_free(store, &files.id)?;
        let published = files
            .folder
            .publish(&files.id)
            .map_err(files.failed("create"))
            .and_then(|()| self.journal.close());
        if published.is_err() {
            // It may have its name though that could not be synced.
            drop(files.delete());
        }
        published
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        self.journal.abandon();
    }
}

fn check_free(store: &dyn Backend, id: &SessionId) -> Result<()> {
    match Files::open(store, id) {
        Ok(_) => Err(Error::Invalid(format!(
            "session {id} exists already, and is never overwritten"
        ))),
        Err(Error::UnknownSession) => Ok(()),
        Err(error) => Err(error),
    }
}
