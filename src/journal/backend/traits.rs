//! The seam under the journal. Append and recovery are the same code on a directory, in memory and
//! in a simulation.

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use super::map::Map;
use crate::id::SessionId;

/// Holds one folder for each session.
pub(crate) trait Backend: Send + Sync {
    /// The names that may be sessions.
    fn ids(&self) -> io::Result<Vec<SessionId>>;
    fn open(&self, id: &SessionId) -> io::Result<Box<dyn Folder>>;
    /// An empty folder with no name yet. It is removed if it is dropped before it is published.
    fn draft(&self) -> io::Result<Box<dyn Folder>>;
}

/// One session's files. A change to names is durable only after `sync_names`.
pub(crate) trait Folder: Send + Sync {
    /// Takes the writer's lock, or returns false if another has it. Dropping the folder releases
    /// it.
    fn lock(&self) -> io::Result<bool>;
    fn unlock(&self);
    fn has_writer(&self) -> io::Result<bool>;
    /// False once a repair has put a new folder in this one's place, and `NotFound` if none is
    /// there.
    fn is_in_place(&self) -> io::Result<bool>;

    fn names(&self) -> io::Result<Vec<String>>;
    fn size(&self, name: &str) -> io::Result<u64>;
    /// Makes a file of `len` bytes, really allocated, that holds `start` and then zeros, and syncs
    /// its content.
    fn create(&self, name: &str, start: &[u8], len: usize) -> io::Result<()>;
    /// Like `create`, but it may leave the file to the first `sync` of the sector that `start` is in.
    fn create_unsynced(&self, name: &str, start: &[u8], len: usize) -> io::Result<()> {
        self.create(name, start, len)
    }
    /// Allocates what a copy has left as holes, since a store into one on a full disk is `SIGBUS`.
    fn reserve(&self, _name: &str) -> io::Result<()> {
        Ok(())
    }
    /// Whether a file held just `len` bytes at the latest `names`. Only a folder whose `map` has to
    /// read the whole file need say so.
    fn ends_at(&self, _name: &str, _len: usize) -> bool {
        false
    }
    fn map(&self, name: &str, writable: bool) -> io::Result<Arc<Map>>;
    fn sync(&self, map: &Map, range: Range<usize>) -> io::Result<()>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    fn sync_names(&self) -> io::Result<()>;

    /// Gives a draft its name, durably. For a folder that has the name already, only makes it
    /// durable.
    fn publish(&self, id: &SessionId) -> io::Result<()>;
    /// Puts a draft in a session's place at once, and returns where that session's files now are.
    fn replace(&self, id: &SessionId) -> io::Result<PathBuf>;
    /// Like `replace`, for a session whose files are of no more use.
    fn supersede(&self, id: &SessionId) -> io::Result<()> {
        self.replace(id).map(drop)
    }
    /// Removes for good what `replace` has set aside of this session, and returns how many copies.
    fn remove_set_aside(&self) -> io::Result<usize> {
        Ok(0)
    }
    /// Removes the folder, all at once as far as any reader can tell.
    fn delete(&self) -> io::Result<()>;
}

impl dyn Folder + '_ {
    /// Makes or replaces a file, so that a crash leaves the old one or the whole new one.
    pub(crate) fn install(&self, name: &str, start: &[u8], len: usize) -> io::Result<()> {
        self.put_in_place(name, |temporary| self.create(temporary, start, len))?;
        self.sync_names()
    }

    /// Like `install`, but waits for no sync. A power cut may leave anything under the name.
    pub(crate) fn install_unsynced(&self, name: &str, start: &[u8], len: usize) -> io::Result<()> {
        self.put_in_place(name, |temporary| {
            self.create_unsynced(temporary, start, len)
        })
    }

    fn put_in_place(&self, name: &str, create: impl Fn(&str) -> io::Result<()>) -> io::Result<()> {
        let temporary = format!("{name}.tmp");
        let placed = create(&temporary).and_then(|()| self.rename(&temporary, name));
        // Give back what was allocated; the first error is the one to report.
        placed.inspect_err(|_| drop(self.remove(&temporary)))
    }
}
