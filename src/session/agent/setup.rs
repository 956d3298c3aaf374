//! What the owner's editor last said of a session. Its folders and system prompt are stored. The
//! rest may hold secrets, and stays in memory.

use std::path::PathBuf;

use serde_json::{Map, Value};

use super::wrapper::Launch;
use crate::error::Result;
use crate::session::records::log::Log;
use crate::session::records::setup::{self, StoredSetup};

#[derive(Clone, Default)]
pub(crate) struct Setup {
    /// `mcpServers`, `additionalDirectories` and whatever else came with them.
    pub(crate) fields: Map<String, Value>,
    /// `None` for the folder that the session was created in.
    pub(crate) cwd: Option<PathBuf>,
    /// Only an imported file has named the folder.
    pub(crate) is_foreign: bool,
    pub(crate) launch: Option<Launch>,
    /// What a client has said that the journal has yet to be told, as `lasting` gives it, and the
    /// folder if it named one. A host cannot write while its session is a copy, or its disk is full.
    unstored: Option<(Map<String, Value>, Option<PathBuf>)>,
    /// The agent may yet refuse it, so it is not stored.
    is_on_trial: bool,
}

impl Setup {
    /// Takes what a client has sent. The system prompt stays unless there is a new one, and so do
    /// the folders unless it names a `cwd`.
    pub(crate) fn change(
        &mut self,
        fields: Map<String, Value>,
        cwd: Option<PathBuf>,
        stored: StoredSetup,
    ) {
        let mut said = setup::lasting(&fields);
        let (earlier, earlier_cwd) = self.unstored.take().unwrap_or_default();
        setup::fill_in(&mut said, earlier, cwd.is_some());
        (self.fields, self.unstored) = (fields, Some((said, cwd.or(earlier_cwd))));
        self.adopt(stored);
    }

    /// Puts what is unstored on top of what the journal has, which another process may have written.
    pub(crate) fn adopt(&mut self, stored: StoredSetup) {
        let (mut wanted, cwd) = self.unstored.clone().unwrap_or_default();
        setup::fill_in(&mut wanted, stored.fields.clone(), cwd.is_some());
        self.is_foreign = stored.is_foreign && cwd.is_none();
        let cwd = cwd.unwrap_or_else(|| stored.cwd.clone());
        if (&wanted, &cwd, self.is_foreign) == (&stored.fields, &stored.cwd, stored.is_foreign) {
            self.unstored = None;
        }
        if setup::lasting(&self.fields) != wanted {
            setup::strip(&mut self.fields);
            setup::fill_in(&mut self.fields, wanted, false);
        }
        self.cwd = Some(cwd).filter(|_| stored.is_recorded || self.unstored.is_some());
    }

    /// Returns what to go back to.
    pub(crate) fn begin_trial(&mut self) -> Self {
        let before = self.clone();
        self.is_on_trial = true;
        before
    }

    pub(crate) fn end_trial(&mut self, back_to: Option<Self>) {
        if let Some(mut before) = back_to {
            std::mem::swap(&mut before.launch, &mut self.launch);
            *self = before;
        }
        self.is_on_trial = false;
    }

    pub(crate) fn store(&mut self, log: &Log) -> Result<()> {
        let is_due = self.unstored.is_some() && !self.is_on_trial;
        if let Some(cwd) = self.cwd.as_deref().filter(|_| is_due) {
            log.set_setup(cwd, &self.fields)?;
            (self.unstored, self.is_foreign) = (None, false);
        }
        Ok(())
    }
}
