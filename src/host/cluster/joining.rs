//! Starts what a host does for the others' sessions.

use std::sync::Arc;

use super::questions::keep_relaying;
use crate::error::Result;
use crate::host::sessions::Host;
use crate::id::SessionId;
use crate::threads;

impl Host {
    pub(in crate::host) fn join_cluster(&self) -> Result<()> {
        let Some(shared) = self.inner.shared().filter(|_| !self.inner.read_only) else {
            return Ok(());
        };
        let host = self.without_ownership();
        shared.adopt_with(Arc::new(move |id| host.take_on(id)))?;
        let (shared, registry) = (Arc::clone(shared), Arc::downgrade(&self.inner.registry));
        threads::spawn("relays", move || keep_relaying(&shared, &registry)).map(drop)
    }

    /// Closes or resumes the turns of a session whose holder has gone.
    fn take_on(&self, id: &SessionId) -> Result<()> {
        let session = self.open_to_read(id)?;
        session.loaded.check_writable()?;
        session.resume_unfinished();
        session.sync()
    }
}
