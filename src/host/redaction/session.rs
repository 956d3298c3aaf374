//! Redacts a stored session.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::finder::find;
use super::secrets::Secrets;
use crate::catalog::Local;
use crate::error::Result;
use crate::host::sessions::Host;
use crate::id::SessionId;
use crate::journal::{Entry, Journal, Options, Taint};
use crate::session::{ChangeKind, kind};

/// What [`Host::redact`] has done.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Redaction {
    /// How many markers it has put in.
    pub places: u64,
    /// How many names of the protocol, or of the session's agent or owner, have a secret in them.
    /// They stay, since the session needs them.
    pub kept: u64,
    /// How many set-aside copies of the session it has removed.
    pub copies_removed: u64,
}

impl Host {
    /// Replaces each secret in a session's records by [`Secrets::MARKER`], also across chunks, and
    /// in the host's bucket too. It removes the session's set-aside copies, which may be too damaged
    /// to edit. It does not reach forks, exports or the agent's own copy. `progress` is given the
    /// steps done and their total.
    ///
    /// Offsets stay, and a [record](kind::SESSION_REDACTED) is added unless no secret is found. The
    /// session's handles and subscribers are closed, and a reader that resumes with the old text gets
    /// [`Error::Diverged`](crate::Error::Diverged). It fails for a session that has a turn, or that
    /// another process holds. After a crash or a failure the session is the old one or the new, and
    /// another call finishes the work.
    ///
    /// ```
    /// use rejoin::{Host, Secrets};
    ///
    /// let host = Host::builder().in_memory()?;
    /// let session = host.create("/")?;
    /// session.append("note", r#""the key is sk-4711""#)?;
    /// let done = host.redact(session.id(), &Secrets::new(["sk-4711"])?, |_, _| {})?;
    /// assert_eq!(done.places, 1);
    /// # Ok::<(), rejoin::Error>(())
    /// ```
    pub fn redact(
        &self,
        id: &SessionId,
        secrets: &Secrets,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<Redaction> {
        let (inner, mut done) = (self.writable()?, Redaction::default());
        let owner = inner.catalog.owner(id)?;
        let claim = inner.registry.evict_unless_busy(id)?;
        let rewritten = inner.catalog.rewrite(id, &mut || {
            redact_files(&inner.local, id, secrets, &mut done, &mut progress)
        });
        drop(claim);
        if done.places > 0 {
            // Whoever shows its title must read that again.
            (inner.env.feed).publish(id, owner.as_ref(), ChangeKind::Renamed);
        }
        rewritten.map(|()| done)
    }

    /// In how many places a [redaction](Self::redact) would find the secrets. It changes nothing.
    pub fn count_secrets(
        &self,
        id: &SessionId,
        secrets: &Secrets,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<u64> {
        let journal = self.journal(id)?;
        Ok(find(&journal, journal.high(), secrets, &mut progress)?.places())
    }
}

fn redact_files(
    local: &Local,
    id: &SessionId,
    secrets: &Secrets,
    done: &mut Redaction,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<()> {
    let options = Options {
        pools: None,
        ..local.options.clone()
    };
    let journal = Journal::open(&*local.store, id, &options)?;
    let last = journal.summary().appended;
    let mut redact = || -> Result<()> {
        let edits = find(&journal, last, secrets, &mut |at, _| progress(at, 2 * last))?;
        // It may be an earlier redaction that has left old files.
        journal.tidy()?;
        let places = edits.places();
        if places > 0 {
            let payload = json!({"places": places}).to_string();
            let note = Entry::new(kind::SESSION_REDACTED, Taint::System, &payload);
            let on_progress = &mut |at: u64, _: u64| progress(last + at, 2 * last);
            journal.rewrite(&|record| edits.texts_of(record), &note, on_progress)?;
        }
        (done.places, done.kept) = (places, edits.fixed);
        Ok(())
    };
    redact().and(journal.close())?;
    // Last, so that a redaction that fails has removed nothing.
    let journal = Journal::open(&*local.store, id, &options)?;
    let (removed, closed) = (journal.remove_set_aside(), journal.close());
    done.copies_removed = removed? as u64;
    progress(2 * last, 2 * last);
    closed
}
