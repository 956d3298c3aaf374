//! Which folders belong together.

use std::fs;
use std::path::{Path, PathBuf};

use super::info::SessionInfo;

/// A Git repository with all of its worktrees and subfolders. Outside of one, it is a folder with
/// those above and below it. The root and the home directory are only ever themselves.
#[derive(Debug, Clone)]
pub struct Project {
    folder: PathBuf,
    /// The `.git` folder that its worktrees share.
    repository: Option<PathBuf>,
}

impl Project {
    /// The one that this absolute path is in. The folder need not exist.
    pub fn of(folder: impl AsRef<Path>) -> Self {
        let folder = resolved(folder.as_ref());
        let mut roots = folder.ancestors().filter(|root| !holds_everything(root));
        Self {
            repository: roots.find_map(repository_at),
            folder,
        }
    }

    /// Whether the session's folder is in it.
    pub fn has(&self, session: &SessionInfo) -> bool {
        let Some(other) = session.cwd.as_deref().map(Self::of) else {
            return false;
        };
        let is_above = |upper: &Path, lower: &Path| {
            upper == lower || (lower.starts_with(upper) && !holds_everything(upper))
        };
        self.repository == other.repository
            && (self.repository.is_some()
                || is_above(&self.folder, &other.folder)
                || is_above(&other.folder, &self.folder))
    }
}

fn resolved(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

fn holds_everything(folder: &Path) -> bool {
    folder.parent().is_none()
        || std::env::home_dir().is_some_and(|home| resolved(&home).starts_with(folder))
}

/// In a worktree or a submodule `.git` is a file that names a folder, and a worktree's folder names
/// the shared one in `commondir`.
fn repository_at(root: &Path) -> Option<PathBuf> {
    let own = root.join(".git");
    if own.is_dir() {
        return Some(resolved(&own));
    }
    let read = |path: &Path| fs::read_to_string(Some(path).filter(|path| path.is_file())?).ok();
    let own = root.join(read(&own)?.strip_prefix("gitdir:")?.trim());
    let shared = read(&own.join("commondir")).unwrap_or_default();
    Some(resolved(&own.join(shared.trim())))
}
