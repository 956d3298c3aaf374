//! What has been notified and could come up again, kept so that a restart repeats none of it.

use std::collections::VecDeque;

use rejoin::web::Folder;

const FILE: &str = "notified";
const MOST_KEYS: usize = 4096;

/// Its keys are the lines of a file, the oldest first.
pub struct Told {
    folder: Folder,
    keys: VecDeque<String>,
}

impl Told {
    /// A file that cannot be read costs only a repeat.
    pub fn read(folder: &Folder) -> Self {
        let text = std::fs::read_to_string(folder.path(FILE)).unwrap_or_default();
        Self {
            folder: folder.clone(),
            keys: text.lines().map(str::to_owned).collect(),
        }
    }

    pub fn has(&self, key: &str) -> bool {
        self.keys.iter().any(|own| own == key)
    }

    pub fn add(&mut self, key: String) {
        self.keys.push_back(key);
        self.keys.drain(..self.keys.len().saturating_sub(MOST_KEYS));
        let text = self.keys.make_contiguous().join("\n");
        if let Err(error) = self.folder.replace(FILE, text.as_bytes()) {
            tracing::warn!(%error, "a restart may repeat a notification");
        }
    }
}
