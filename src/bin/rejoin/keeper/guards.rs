//! Which sessions demand a token, and from which keyring. The rule outlives the keeper, as the file
//! `<dir>/.guarded/ID` with the keyring's path in it.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use rejoin::SessionId;

pub struct Guards(PathBuf);

impl Guards {
    pub fn of(dir: &Path) -> Self {
        Self(dir.join(".guarded"))
    }

    /// Whether a host that demands tokens from `keyring`, or none, may serve the session. A rule
    /// that cannot be read denies.
    pub fn admit(&self, session: &SessionId, keyring: Option<&Path>) -> bool {
        match fs::read(self.0.join(session.as_str())) {
            Ok(own) => keyring.is_some_and(|given| given.as_os_str().as_encoded_bytes() == own),
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        }
    }

    /// Returns once the rule is on disk.
    pub fn demand(&self, session: &SessionId, keyring: &Path) -> io::Result<()> {
        let path = self.0.join(session.as_str());
        if path.exists() {
            return Ok(());
        }
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.0)?;
        let mut draft = tempfile::NamedTempFile::new_in(&self.0)?;
        draft.write_all(keyring.as_os_str().as_encoded_bytes())?;
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        (self.0.ancestors().take(2)).try_for_each(|folder| File::open(folder)?.sync_all())
    }
}
