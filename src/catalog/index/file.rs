//! The index on disk, `<dir>/.index/sessions`, which all hosts of a directory share.
//!
//! ```text
//! header | closed sessions, newest first | those with an owner again, by owner | changes since, oldest first
//! ```
//!
//! Changes are appended, and sorted in when they have become many. `flock` on `.index` orders the
//! readers and writers.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::entry::{Entry, Hashes, State, hex};
use crate::id::SessionId;
use crate::journal::Map;

const MAGIC: &str = "rejoin-index 2";
const HEADER_LEN: usize = MAGIC.len() + 6 * 17 + 1;
/// About 400 changes. Every page reads them all.
const CHANGE_BYTES: u64 = 32 << 10;

const LOCK_PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct Index {
    root: PathBuf,
    is_writable: bool,
}

/// What the index knows of the folders in the directory. Both are Unix times in nanoseconds.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Coverage {
    /// The directory's modification time, up to which every folder has an entry.
    pub(crate) modified: u64,
    /// When the directory was last read to make sure of that.
    pub(crate) checked: u64,
}

#[derive(Clone, Copy)]
struct Header {
    sorted_end: u64,
    owned_end: u64,
    /// Where the changes ended after the last sorting, which leaves the unsettled ones among them.
    kept_end: u64,
    end: u64,
    coverage: Coverage,
}

/// The index at one moment.
pub(crate) struct Snapshot {
    map: Map,
    inode: u64,
    header: Header,
}

impl Index {
    pub(crate) fn new(root: &Path, is_writable: bool) -> io::Result<Self> {
        Ok(Self {
            root: std::path::absolute(root)?,
            is_writable,
        })
    }

    /// The directory's modification time, which changes as folders come and go.
    pub(crate) fn modified(&self) -> u64 {
        let nanos = |found: fs::Metadata| {
            (found.mtime() as u64).wrapping_mul(1_000_000_000) + found.mtime_nsec() as u64
        };
        fs::metadata(&self.root).map_or(0, nanos)
    }

    /// `None` if there is no index that can be used.
    pub(crate) fn snapshot(&self) -> Option<Snapshot> {
        let _lock = self.lock(File::try_lock_shared).ok()?;
        Snapshot::of(File::open(self.path()).ok()?).ok()
    }

    /// Starts an empty index, unless there is a sound one. Returns whether there now is one.
    pub(crate) fn create(&self) -> bool {
        let create = || {
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(self.root.join(".index"))?;
            let _lock = self.lock(File::try_lock)?;
            match File::open(self.path()).and_then(Snapshot::of) {
                Ok(_) => Ok(()),
                Err(_) => self.replace(Vec::new(), Coverage::default()),
            }
        };
        self.is_writable && create().is_ok()
    }

    /// Notes that a session is being loaded. This is synced, or a power cut could leave the session
    /// at its old place for good.
    pub(crate) fn note_loading(&self, entry: &Entry) {
        self.note(entry, None);
        if File::open(self.path()).is_ok_and(|file| file.sync_data().is_err()) {
            self.remove();
        }
    }

    /// Notes a change. `modified_before` is given if it has added or removed a folder.
    pub(crate) fn note(&self, entry: &Entry, modified_before: Option<u64>) {
        self.change(|file, mut header| {
            // Otherwise someone else has changed the directory too, and the next page finds out
            // how.
            if modified_before.is_some_and(|before| before <= header.coverage.modified) {
                header.coverage.modified = self.modified();
            }
            self.append(file, header, [entry])
        });
    }

    /// Notes what was found out since `seen`, except where a host has said something newer.
    pub(crate) fn amend(&self, seen: &Snapshot, found: &[Entry], coverage: Option<Coverage>) {
        self.change(|file, mut header| {
            let now = Snapshot::of(file.try_clone()?)?;
            if now.inode != seen.inode {
                return Ok(());
            }
            let newer = now.entries(seen.header.end..header.end)?;
            header.coverage = coverage.unwrap_or(header.coverage);
            self.append(
                file,
                header,
                found.iter().filter(|entry| !newer.contains_key(&entry.id)),
            )
        });
    }

    pub(crate) fn remove(&self) {
        if self.is_writable {
            drop(fs::remove_file(self.path()));
        }
    }

    fn change(&self, change: impl FnOnce(&File, Header) -> io::Result<()>) {
        let attempt = || {
            let _lock = self.lock(File::try_lock)?;
            let file = File::options().read(true).write(true).open(self.path())?;
            change(&file, Header::read(&file)?)
        };
        // An index that has missed a change must not be used again.
        if self.is_writable && attempt().is_err_and(|error| error.kind() != ErrorKind::NotFound) {
            self.remove();
        }
    }

    fn append<'a>(
        &self,
        file: &File,
        mut header: Header,
        entries: impl IntoIterator<Item = &'a Entry>,
    ) -> io::Result<()> {
        let mut lines = Vec::new();
        for entry in entries {
            entry.write(&mut lines);
        }
        file.write_all_at(&lines, header.end)?;
        header.end += lines.len() as u64;
        file.write_all_at(header.to_text().as_bytes(), 0)?;
        if header.end - header.kept_end > CHANGE_BYTES.max(header.kept_end - header.owned_end) {
            let all = Snapshot::of(file.try_clone()?)?.all()?;
            self.replace(all.into_values().collect(), header.coverage)?;
        }
        Ok(())
    }

    fn replace(&self, mut entries: Vec<Entry>, coverage: Coverage) -> io::Result<()> {
        entries.sort_unstable_by(|a, b| b.order().cmp(&a.order()));
        let mut bytes = vec![0; HEADER_LEN];
        let that_are = |state| entries.iter().filter(move |entry| entry.state == state);
        let mut owned: Vec<_> = that_are(State::Closed).collect();
        owned.retain(|entry| entry.hashes.owner != 0);
        // The sort is stable, so each owner's stay newest first.
        owned.sort_by_key(|entry| entry.hashes.owner);
        let mut write = |part: &mut dyn Iterator<Item = &Entry>| {
            part.for_each(|entry| entry.write(&mut bytes));
            bytes.len() as u64
        };
        let sorted_end = write(&mut that_are(State::Closed));
        let owned_end = write(&mut owned.into_iter());
        let end = write(&mut that_are(State::Unsettled));
        let header = Header {
            sorted_end,
            owned_end,
            kept_end: end,
            end,
            coverage,
        };
        bytes[..HEADER_LEN].copy_from_slice(header.to_text().as_bytes());
        let draft = self.path().with_extension("tmp");
        let mut file = File::options()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(&draft)?;
        file.write_all(&bytes)?;
        file.sync_all()?;
        fs::rename(draft, self.path())?;
        File::open(self.root.join(".index"))?.sync_all()
    }

    /// A process that was stopped while it held the lock must not hold up the others.
    fn lock(&self, try_lock: fn(&File) -> Result<(), TryLockError>) -> io::Result<Lock> {
        let folder = File::open(self.root.join(".index"))?;
        let deadline = Instant::now() + LOCK_PATIENCE;
        loop {
            match try_lock(&folder) {
                Ok(()) => return Ok(Lock(folder)),
                Err(TryLockError::WouldBlock)
                    if Instant::now() < deadline && self.path().exists() =>
                {
                    std::thread::sleep(Duration::from_micros(200))
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn path(&self) -> PathBuf {
        self.root.join(".index/sessions")
    }
}

struct Lock(File);

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing alone is not enough: a child between fork and exec shares the descriptor.
        drop(self.0.unlock());
    }
}

impl Header {
    fn to_text(self) -> String {
        let Self {
            sorted_end,
            owned_end,
            kept_end,
            end,
            coverage: Coverage { modified, checked },
        } = self;
        format!(
            "{MAGIC} {sorted_end:016x} {owned_end:016x} {kept_end:016x} {end:016x} {modified:016x} {checked:016x}\n"
        )
    }

    fn read(file: &File) -> io::Result<Self> {
        let mut text = [0; HEADER_LEN];
        file.read_exact_at(&mut text, 0)?;
        let field =
            |number: usize| hex(&text, MAGIC.len() + 1 + number * 17, 16).ok_or_else(damaged);
        let header = Self {
            sorted_end: field(0)?,
            owned_end: field(1)?,
            kept_end: field(2)?,
            end: field(3)?,
            coverage: Coverage {
                modified: field(4)?,
                checked: field(5)?,
            },
        };
        let places = [
            HEADER_LEN as u64,
            header.sorted_end,
            header.owned_end,
            header.kept_end,
            header.end,
            file.metadata()?.len(),
        ];
        if text.starts_with(MAGIC.as_bytes()) && places.is_sorted() {
            Ok(header)
        } else {
            Err(damaged())
        }
    }
}

impl Snapshot {
    fn of(file: File) -> io::Result<Self> {
        Ok(Self {
            header: Header::read(&file)?,
            inode: file.metadata()?.ino(),
            map: Map::of_file(file, false)?,
        })
    }

    pub(crate) fn coverage(&self) -> Coverage {
        self.header.coverage
    }

    /// The latest change of each session that has one. It overrides the sorted part.
    pub(crate) fn changes(&self) -> io::Result<HashMap<SessionId, Entry>> {
        self.entries(self.header.owned_end..self.header.end)
    }

    pub(crate) fn all(&self) -> io::Result<HashMap<SessionId, Entry>> {
        let mut all = self.entries(HEADER_LEN as u64..self.header.sorted_end)?;
        all.extend(self.changes()?);
        Ok(all)
    }

    /// The sorted entries below `after` that may match `wanted`, newest first.
    pub(crate) fn sorted(
        &self,
        after: Option<(u64, &SessionId)>,
        wanted: Hashes,
    ) -> io::Result<impl Iterator<Item = io::Result<Entry>> + use<'_>> {
        let Header {
            sorted_end,
            owned_end,
            ..
        } = self.header;
        let bytes = self.bytes(match wanted.owner {
            0 => HEADER_LEN as u64..sorted_end,
            _ => sorted_end..owned_end,
        })?;
        let is_reached = |entry: Entry| match entry.hashes.owner {
            other if wanted.owner != 0 && other != wanted.owner => other > wanted.owner,
            _ => after.is_none_or(|after| entry.order() < after),
        };
        let (mut low, mut high) = (0, bytes.len());
        while low < high {
            let middle = low + (high - low) / 2;
            let start =
                memchr::memrchr(b'\n', &bytes[low..middle]).map_or(low, |end| low + end + 1);
            let line = lines(&bytes[start..]).next().ok_or_else(damaged)?;
            if is_reached(Entry::parse(line).ok_or_else(damaged)?) {
                high = start;
            } else {
                low = start + line.len() + 1;
            }
        }
        let may_match = move |line: &&[u8]| {
            Entry::parse_hashes(line).is_none_or(|hashes| hashes.may_match(wanted))
        };
        let is_owners = move |line: &&[u8]| {
            wanted.owner == 0
                || Entry::parse_hashes(line).is_none_or(|own| own.owner == wanted.owner)
        };
        Ok(lines(&bytes[low..])
            .take_while(is_owners)
            .filter(may_match)
            .map(|line| Entry::parse(line).ok_or_else(damaged)))
    }

    fn entries(&self, range: Range<u64>) -> io::Result<HashMap<SessionId, Entry>> {
        let keyed = |line| {
            Entry::parse(line)
                .map(|entry| (entry.id.clone(), entry))
                .ok_or_else(damaged)
        };
        lines(self.bytes(range)?).map(keyed).collect()
    }

    fn bytes(&self, range: Range<u64>) -> io::Result<&[u8]> {
        let bytes = self.map.bytes(range.start as usize..range.end as usize);
        bytes
            .filter(|bytes| bytes.last().is_none_or(|last| *last == b'\n'))
            .ok_or_else(damaged)
    }
}

fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    memchr::memchr_iter(b'\n', bytes)
        .map(move |end| &bytes[std::mem::replace(&mut start, end + 1)..end])
}

fn damaged() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "the index of sessions is damaged")
}
