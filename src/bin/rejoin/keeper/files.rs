//! A keeper's files, `<dir>/.keepers/<name>.*`. It holds `.lock` for as long as it lives, listens
//! on `.sock` and writes `.log`. Whoever starts or stops it holds `.door` meanwhile.

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::args::{Access, Serve};

const FOLDER: &str = ".keepers";
/// It is the version of what a keeper is asked. Those of the first release have no prefix.
const PREFIX: &str = "v2-";
/// A keeper that is stopping may take two cancel graces, and then a few seconds for its agents.
pub const PATIENCE: Duration = Duration::from_secs(40);

#[derive(Clone, PartialEq)]
pub struct Keeper {
    pub dir: PathBuf,
    pub name: String,
}

/// What a running keeper says of itself in its lock file.
#[derive(Serialize, Deserialize)]
pub struct Status {
    /// Only for a person to read: in another pid namespace it is some other process.
    pub pid: u32,
    pub access: Vec<String>,
}

impl Keeper {
    pub fn named(dir: &Path, name: &str) -> Self {
        Self {
            dir: dir.to_owned(),
            name: name.to_owned(),
        }
    }

    /// The one that has these flags.
    pub fn of(dir: &Path, args: &Serve) -> Result<Self> {
        let mut flags = args.access.to_args()?;
        flags.extend(args.strict.then(|| "--strict".into()));
        flags.extend(args.resume_turns.then(|| "--resume-turns".into()));
        flags.extend(args.prune.to_args().map(Into::into));
        Ok(Self::named(
            dir,
            &format!("{PREFIX}{}", hash(flags.iter().map(AsRef::as_ref))),
        ))
    }

    /// The first release had one for each agent command and working directory.
    pub fn of_first_release(dir: &Path, cwd: &Path, command: &[OsString]) -> Self {
        Self::named(
            dir,
            &hash(
                [cwd.as_os_str()]
                    .into_iter()
                    .chain(command.iter().map(AsRef::as_ref)),
            ),
        )
    }

    /// Such a one speaks only ACP on its socket.
    pub fn is_of_first_release(&self) -> bool {
        !self.name.starts_with(PREFIX)
    }

    pub fn running(dir: &Path) -> Result<Vec<Self>> {
        let entries = match fs::read_dir(dir.join(FOLDER)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?.collect::<io::Result<Vec<_>>>()?,
        };
        let named = |entry: &fs::DirEntry| {
            Some(Self::named(
                dir,
                entry.file_name().to_str()?.strip_suffix(".lock")?,
            ))
        };
        Ok(entries
            .iter()
            .filter_map(named)
            .filter(Self::is_running)
            .collect())
    }

    pub fn folder(&self) -> PathBuf {
        self.dir.join(FOLDER)
    }

    pub fn socket(&self) -> PathBuf {
        self.path("sock")
    }

    pub fn path(&self, extension: &str) -> PathBuf {
        self.folder().join(&self.name).with_extension(extension)
    }

    pub fn file(&self, extension: &str) -> Result<File> {
        let path = self.path(extension);
        let made = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(self.folder());
        let file = made.and_then(|()| {
            File::options()
                .create(true)
                .append(true)
                .mode(0o600)
                .open(&path)
        });
        file.with_context(|| format!("cannot open {}", path.display()))
    }

    pub fn lock_startup(&self) -> Result<File> {
        let file = self.file("door")?;
        file.lock()?;
        Ok(file)
    }

    /// Makes this process the keeper for as long as the file is open. `None` if another is.
    pub fn lock(&self, access: &Access) -> Result<Option<File>> {
        let mut lock = self.file("lock")?;
        // Whoever looks whether a keeper is running holds the lock for an instant.
        if !eventually(Duration::from_secs(1), || lock.try_lock().is_ok()) {
            return Ok(None);
        }
        lock.set_len(0)?;
        lock.write_all(&serde_json::to_vec(&Status {
            pid: std::process::id(),
            access: flags(access)?,
        })?)?;
        Ok(Some(lock))
    }

    pub fn is_running(&self) -> bool {
        File::open(self.path("lock")).is_ok_and(|lock| lock.try_lock_shared().is_err())
    }

    pub fn status(&self) -> Option<Status> {
        serde_json::from_slice(&fs::read(self.path("lock")).ok()?).ok()
    }
}

pub fn flags(access: &Access) -> Result<Vec<String>> {
    Ok(access
        .to_args()?
        .iter()
        .map(|arg| arg.to_string_lossy().into_owned())
        .collect())
}

fn hash<'a>(parts: impl Iterator<Item = &'a OsStr>) -> String {
    let parts: Vec<&[u8]> = parts.map(OsStrExt::as_bytes).collect();
    format!("{:016x}", crc_fast::crc64_nvme(&parts.join(&0)))
}

pub fn eventually(patience: Duration, mut holds: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !holds() {
        if start.elapsed() > patience {
            return false;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    true
}
