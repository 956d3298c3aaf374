//! The store on a file system: `<dir>/<session id>/`.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::fs::{AtFlags, CWD, Mode, OFlags, RenameFlags};
use rustix::io::Errno;

use super::locking::check_locks_hold;
use super::map::Map;
use super::traits::{Backend, Folder};
use crate::id::SessionId;
use crate::random::random_hex;

const DRAFT: &str = ".draft-";
const DELETED: &str = ".deleted-";
const DAMAGED: &str = ".damaged-";
/// A younger draft may be one whose maker has not locked it yet.
const ABANDONED_AFTER: Duration = Duration::from_secs(60);

pub(crate) struct Directory {
    root: Arc<Root>,
}

struct Root {
    path: PathBuf,
    /// Kept open by a writable store, so that a change of name can always be synced.
    handle: Option<File>,
}

impl Root {
    fn sync(&self) -> io::Result<()> {
        self.handle.as_ref().map_or(Ok(()), File::sync_all)
    }
}

impl Directory {
    pub(crate) fn read_only(root: &Path) -> io::Result<Self> {
        let path = std::path::absolute(root)?;
        Ok(Self {
            root: Arc::new(Root { path, handle: None }),
        })
    }

    /// Creates the directory if need be, and removes what a crash left of a creation or a deletion.
    pub(crate) fn writable(root: &Path) -> io::Result<Self> {
        let root = std::path::absolute(root)?;
        check_locks_hold(&root)?;
        let missing = root.ancestors().take_while(|path| !path.exists()).count();
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&root)?;
        for parent in root.ancestors().skip(1).take(missing) {
            sync_directory(parent)?;
        }
        for entry in fs::read_dir(&root)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.starts_with(DELETED)
                || (name.starts_with(DRAFT) && is_abandoned(&entry.path()).unwrap_or(false))
            {
                // Another process may be removing it too.
                drop(fs::remove_dir_all(entry.path()));
            }
        }
        let handle = Some(File::open(&root)?);
        Ok(Self {
            root: Arc::new(Root { path: root, handle }),
        })
    }

    fn folder(&self, name: String) -> io::Result<Box<dyn Folder>> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let handle = rustix::fs::open(self.root.path.join(&name), flags, Mode::empty())?.into();
        Ok(Box::new(Subdirectory {
            handle,
            place: Place {
                root: Arc::clone(&self.root),
                name: Mutex::new(name),
            },
        }))
    }
}

impl Backend for Directory {
    fn ids(&self) -> io::Result<Vec<SessionId>> {
        let entries = match fs::read_dir(&self.root.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        entries
            .filter_map(|entry| {
                entry
                    .map(|entry| entry.file_name().to_str()?.parse().ok())
                    .transpose()
            })
            .collect()
    }

    fn open(&self, id: &SessionId) -> io::Result<Box<dyn Folder>> {
        self.folder(id.to_string())
    }

    fn draft(&self) -> io::Result<Box<dyn Folder>> {
        let name = unique(DRAFT)?;
        DirBuilder::new()
            .mode(0o700)
            .create(self.root.path.join(&name))?;
        self.folder(name.clone()).inspect_err(|_| {
            // With no descriptor free, an empty folder can still be removed.
            drop(fs::remove_dir(self.root.path.join(name)));
        })
    }
}

/// Files are reached through `handle`, which also carries the lock, so the folder may be renamed
/// while it is open.
struct Subdirectory {
    handle: File,
    /// Dropped after `handle`, so that a descriptor is free for removing the folder.
    place: Place,
}

impl Subdirectory {
    fn file(&self, name: &str, flags: OFlags) -> io::Result<File> {
        // A FIFO under one of our names must not hang the open.
        let flags = flags | OFlags::CLOEXEC | OFlags::NONBLOCK;
        Ok(rustix::fs::openat(&self.handle, name, flags, Mode::RUSR | Mode::WUSR)?.into())
    }

    fn new_file(&self, name: &str, start: &[u8], len: usize) -> io::Result<File> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC | OFlags::NOFOLLOW;
        let mut file = self.file(name, flags)?;
        allocate(&file, len as u64)?;
        file.write_all(start).map(|()| file)
    }

    fn path(&self) -> PathBuf {
        self.place.root.path.join(&*self.place.name.lock())
    }

    fn move_to(&self, name: String) -> io::Result<()> {
        if *self.place.name.lock() != name {
            fs::rename(self.path(), self.place.root.path.join(&name))?;
            *self.place.name.lock() = name;
        }
        self.place.root.sync()
    }
}

impl Folder for Subdirectory {
    fn lock(&self) -> io::Result<bool> {
        // A reader in `has_writer` holds the lock shared for an instant, and must not turn a writer
        // away.
        for _ in 0..1000 {
            if taken(self.handle.try_lock())? {
                return Ok(self.is_in_place().unwrap_or(false));
            }
            if self.has_writer()? {
                break;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(false)
    }

    fn unlock(&self) {
        // Closing alone is not enough: a child between fork and exec shares the descriptor.
        drop(self.handle.unlock());
    }

    fn has_writer(&self) -> io::Result<bool> {
        let probe = self.file(".", OFlags::RDONLY)?;
        let free = taken(probe.try_lock_shared())?;
        probe.unlock()?;
        Ok(!free)
    }

    fn is_in_place(&self) -> io::Result<bool> {
        let (ours, there) = (self.handle.metadata()?, fs::metadata(self.path())?);
        Ok((there.dev(), there.ino()) == (ours.dev(), ours.ino()))
    }

    fn names(&self) -> io::Result<Vec<String>> {
        let entries = rustix::fs::Dir::read_from(&self.handle)?;
        entries
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect()
    }

    fn size(&self, name: &str) -> io::Result<u64> {
        Ok(rustix::fs::statat(&self.handle, name, AtFlags::empty())?.st_size as u64)
    }

    fn create(&self, name: &str, start: &[u8], len: usize) -> io::Result<()> {
        self.new_file(name, start, len)?.sync_all()
    }

    fn create_unsynced(&self, name: &str, start: &[u8], len: usize) -> io::Result<()> {
        self.new_file(name, start, len).map(drop)
    }

    fn reserve(&self, name: &str) -> io::Result<()> {
        let file = self.file(name, OFlags::RDWR)?;
        let metadata = file.metadata()?;
        if metadata.blocks() * 512 < metadata.len() {
            allocate(&file, metadata.len())?;
        }
        Ok(())
    }

    fn map(&self, name: &str, writable: bool) -> io::Result<Arc<Map>> {
        let file = self.file(
            name,
            if writable {
                OFlags::RDWR
            } else {
                OFlags::RDONLY
            },
        )?;
        if !file.metadata()?.is_file() {
            return Err(io::ErrorKind::NotFound.into());
        }
        Map::of_file(file, writable).map(Arc::new)
    }

    fn sync(&self, map: &Map, range: Range<usize>) -> io::Result<()> {
        map.sync(range)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        Ok(rustix::fs::renameat(&self.handle, from, &self.handle, to)?)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        Ok(rustix::fs::unlinkat(&self.handle, name, AtFlags::empty())?)
    }

    fn sync_names(&self) -> io::Result<()> {
        self.handle.sync_all()
    }

    fn publish(&self, id: &SessionId) -> io::Result<()> {
        self.move_to(id.to_string())
    }

    fn replace(&self, id: &SessionId) -> io::Result<PathBuf> {
        let aside = unique(&format!("{DAMAGED}{id}-"))?;
        // Under this name, whichever side of the exchange a crash leaves there is never cleaned up.
        let (draft, place) = (
            self.place.name.lock().clone(),
            self.place.root.path.join(id.as_str()),
        );
        let exchange = |()| {
            Ok(rustix::fs::renameat_with(
                CWD,
                self.path(),
                CWD,
                &place,
                RenameFlags::EXCHANGE,
            )?)
        };
        if let Err(error) = self.move_to(aside.clone()).and_then(exchange) {
            drop(self.move_to(draft));
            return Err(error);
        }
        *self.place.name.lock() = id.to_string();
        self.place.root.sync()?;
        Ok(self.place.root.path.join(aside))
    }

    fn supersede(&self, id: &SessionId) -> io::Result<()> {
        let aside = self.replace(id)?;
        // Under this name, what is left of it is cleaned up later.
        let deleted = self.place.root.path.join(unique(DELETED)?);
        drop(fs::rename(aside, &deleted).and_then(|()| fs::remove_dir_all(deleted)));
        Ok(())
    }

    fn remove_set_aside(&self) -> io::Result<usize> {
        let (root, mut removed) = (&self.place.root, 0);
        let start = format!("{DAMAGED}{}-", self.place.name.lock());
        for entry in fs::read_dir(&root.path)? {
            let entry = entry?;
            let name = entry.file_name();
            // Another session's id may start with this one and a dash.
            let rest = name.to_str().and_then(|name| name.strip_prefix(&start));
            if rest.is_some_and(|rest| !rest.contains('-')) {
                fs::remove_dir_all(entry.path())?;
                removed += 1;
            }
        }
        root.sync().map(|()| removed)
    }

    fn delete(&self) -> io::Result<()> {
        self.move_to(unique(DELETED)?)?;
        match fs::remove_dir_all(self.path()) {
            // What is left for want of a descriptor is removed when ours is closed.
            Err(error)
                if error.kind() == io::ErrorKind::NotFound || is_out_of_descriptors(&error) =>
            {
                Ok(())
            }
            removed => removed,
        }
    }
}

impl Drop for Subdirectory {
    fn drop(&mut self) {
        self.unlock();
    }
}

/// Where a folder is. One that is a draft or deleted is removed when this is dropped.
struct Place {
    root: Arc<Root>,
    name: Mutex<String>,
}

impl Drop for Place {
    fn drop(&mut self) {
        let name = self.name.get_mut();
        if name.starts_with(DRAFT) || name.starts_with(DELETED) {
            drop(fs::remove_dir_all(self.root.path.join(name)));
        }
    }
}

fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::MFILE | Errno::NFILE)
    )
}

fn unique(prefix: &str) -> io::Result<String> {
    Ok(format!(
        "{prefix}{}",
        random_hex::<6>().map_err(io::Error::other)?
    ))
}

fn is_abandoned(draft: &Path) -> io::Result<bool> {
    let metadata = fs::symlink_metadata(draft)?;
    let is_old = metadata
        .modified()?
        .elapsed()
        .is_ok_and(|age| age > ABANDONED_AFTER);
    Ok(metadata.is_dir() && is_old && taken(File::open(draft)?.try_lock_shared())?)
}

fn sync_directory(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

fn taken(attempt: Result<(), TryLockError>) -> io::Result<bool> {
    match attempt {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

fn allocate(file: &File, len: u64) -> io::Result<()> {
    // Past this limit the kernel sends SIGXFSZ instead of only failing the call.
    if rustix::process::getrlimit(rustix::process::Resource::Fsize)
        .current
        .is_some_and(|most| len > most)
    {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    match rustix::io::retry_on_intr(|| {
        rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, len)
    }) {
        // Some file systems, such as ext2 and those of FUSE, allocate only what is written.
        Err(Errno::OPNOTSUPP) => {
            use std::io::{Read, Seek};
            let mut file = file;
            let present = file.seek(io::SeekFrom::End(0))?;
            io::copy(
                &mut io::repeat(0).take(len.saturating_sub(present)),
                &mut file,
            )?;
            // Here the length on disk grows only as pages are written back, and a segment that is
            // shorter than its header says is refused.
            file.sync_all()?;
            file.rewind()
        }
        allocated => Ok(allocated?),
    }
}
