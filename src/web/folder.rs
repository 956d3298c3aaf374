//! `<dir>/.web`, which only its user can read.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::journal::check_locks_hold;

/// The gateway's files in a data directory.
#[derive(Debug, Clone)]
pub struct Folder(PathBuf);

impl Folder {
    /// It need not exist.
    pub fn of(dir: &Path) -> Self {
        Self(dir.join(".web"))
    }

    /// The path of one of its files.
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// Whoever serves the page holds this lock.
    pub const SERVING_LOCK: &str = "serving.lock";

    /// Whether some process holds this lock.
    pub fn is_held(&self, lock: &str) -> bool {
        File::open(self.path(lock)).is_ok_and(|lock| lock.try_lock_shared().is_err())
    }

    /// Whether a gateway is running.
    pub fn is_served(&self) -> bool {
        self.is_held(Self::SERVING_LOCK)
    }

    pub(super) fn doors(&self) -> PathBuf {
        self.path("doors")
    }

    pub(super) fn create(&self) -> io::Result<()> {
        check_locks_hold(&self.0)?;
        let mut folders = DirBuilder::new();
        folders.recursive(true).mode(0o700).create(self.doors())
    }

    /// Opens a file for appending or locking, and makes it if need be.
    pub fn open(&self, name: &str) -> Result<File> {
        let mut options = File::options();
        options.create(true).append(true).mode(0o600);
        self.create()
            .and_then(|()| options.open(self.path(name)))
            .map_err(|error| Error::io(format!("open {}", self.path(name).display()), error))
    }

    /// A reader sees the old content or the new, also after a power cut. Writers must hold a lock.
    pub fn replace(&self, name: &str, content: &[u8]) -> Result<()> {
        let draft = format!("{name}.new");
        let mut file = self.open(&draft)?;
        file.set_len(0)
            .and_then(|()| file.write_all(content))
            .and_then(|()| file.sync_all())
            .and_then(|()| fs::rename(self.path(&draft), self.path(name)))
            .and_then(|()| File::open(&self.0)?.sync_all())
            .map_err(|error| Error::io(format!("write {}", self.path(name).display()), error))
    }
}
