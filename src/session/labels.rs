//! Stores what a person has said of a session: its title, and whether it is archived.

use serde_json::json;

use super::feed::change::ChangeKind;
use super::handle::Session;
use super::records::created::{bounded_title, is_archived};
use super::records::kind;
use crate::error::{Error, Result};

impl Session {
    /// Gives the session a title, which outranks the agent's. Returns it as it is stored, one line of
    /// at most 256 characters, once it is on disk.
    pub fn set_title(&self, title: &str) -> Result<String> {
        let title = title.replace(char::is_control, " ");
        let title = bounded_title(&title).trim_end().to_owned();
        if title.is_empty() {
            return Err(Error::invalid("`title` is blank"));
        }
        self.loaded.check_writable()?;
        self.check_owners_size()?;
        let log = &self.loaded.parts.log;
        log.label(kind::SESSION_TITLE, &json!({"title": title}))?;
        let update = json!({"sessionUpdate": "session_info_update", "title": title});
        log.update(None, &update.to_string(), None)?;
        self.sync()?;
        log.announce(ChangeKind::Renamed);
        Ok(title)
    }

    /// Returns once that is on disk.
    pub(crate) fn set_archived(&self, archived: bool) -> Result<()> {
        self.loaded.check_writable()?;
        let log = &self.loaded.parts.log;
        if is_archived(&log.journal)? == archived {
            return self.sync();
        }
        // One of the two must be refused, or going to and fro would fill the disk.
        if !archived {
            self.check_owners_size()?;
        }
        log.label(kind::SESSION_ARCHIVED, &json!({"archived": archived}))?;
        self.sync()?;
        log.announce(match archived {
            true => ChangeKind::Archived,
            false => ChangeKind::Unarchived,
        });
        Ok(())
    }

    /// No turn's end notes what labels add.
    fn check_owners_size(&self) -> Result<()> {
        (self.loaded.parts.account.iter()).try_for_each(|account| {
            account.count_once()?;
            account.note_size(self.id(), self.loaded.journal().summary().bytes);
            account.check_bytes()
        })
    }
}
