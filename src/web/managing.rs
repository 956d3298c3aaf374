//! Renames, archives and deletes a session that no holder has.

use serde_json::{Value, json};

use super::gateway::Gateway;
use crate::catalog::SessionInfo;
use crate::error::{Error, Result};
use crate::host::Host;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Edit {
    Rename,
    Archive,
    Unarchive,
    Delete,
}

impl Gateway {
    /// The gateway writes for just this long, so that a keeper can take the session at any other time.
    pub(super) fn edit(&self, session: &SessionInfo, edit: Edit, params: &Value) -> Result<Value> {
        if self.starter.is_guarded(&session.id) {
            return Err(Error::Invalid(self.starter.remedy(session)));
        }
        // With no agent it resumes nothing, and so leaves such prompts as they are.
        let host = Host::builder().resume_turns(true).open(&self.feeds.dir)?;
        let edited = apply(&host, session, edit, params);
        let closed = host.shutdown();
        self.feeds.note_change(&session.id);
        edited.and_then(|result| closed.map(|()| result))
    }
}

fn apply(host: &Host, session: &SessionInfo, edit: Edit, params: &Value) -> Result<Value> {
    let open = || host.open_to_read(&session.id);
    match edit {
        Edit::Rename => {
            let title = params["title"].as_str();
            let title = title.ok_or_else(|| Error::invalid("`title` must be a string"))?;
            return Ok(json!({"title": open()?.set_title(title)?}));
        }
        Edit::Archive | Edit::Unarchive => open()?.set_archived(edit == Edit::Archive)?,
        Edit::Delete => host.delete(&session.id)?,
    }
    Ok(json!({}))
}
