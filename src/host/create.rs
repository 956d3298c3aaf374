//! Creates sessions, once for each retry key.

use std::path::Path;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::sessions::Host;
use crate::access::Actor;
use crate::error::{Error, Result};
use crate::id::{Owner, SessionId};
use crate::session::{AgentSource, Session, digest, key_digest};

impl Host {
    /// Like [`create`](Self::create), but safe to repeat: the same key, of 1 to 255 characters,
    /// gives the same session for as long as that exists. With another `cwd` it is
    /// [`Error::Invalid`].
    pub fn create_with_retry_key(&self, cwd: impl AsRef<Path>, key: &str) -> Result<Session> {
        let source = &self.inner.env.source;
        self.create_once(source, cwd.as_ref(), Map::new(), None, &Actor::local(), key)
    }

    /// The session's id is the key's digest, so nothing else has to remember the key.
    pub(crate) fn create_once(
        &self,
        source: &Arc<AgentSource>,
        cwd: &Path,
        setup: Map<String, Value>,
        owner: Option<&Owner>,
        actor: &Actor,
        key: &str,
    ) -> Result<Session> {
        let mut id = key_digest(actor, key)?;
        if let Some(owner) = owner {
            // The empty part keeps it apart from the digest of any actor and key.
            id = digest([owner.as_str().as_bytes(), id.as_bytes(), b""]);
        }
        let id: SessionId = id.parse()?;
        // The first creation may yet fail, and be undone.
        let _alone = self.inner.creating.enter(&id);
        let session = match self.open(&id) {
            Err(Error::UnknownSession) => {
                match self.create_as(id.clone(), source, cwd, setup.clone(), owner) {
                    // Another host has won the race.
                    Err(Error::Locked(_)) => self.open(&id)?,
                    created => return created,
                }
            }
            opened => opened?,
        };
        // An imported file can have taken the id.
        if session.owner() != owner {
            return Err(Error::invalid(
                "this retry key cannot be used; choose another",
            ));
        }
        // A tenant's folder is the host's choice, and the next host's may differ.
        if owner.is_none() && session.cwd() != cwd {
            return Err(Error::invalid(
                "this retry key was used for a session in another folder",
            ));
        }
        if session.loaded.is_copy() {
            return Ok(session);
        }
        session.loaded.check_writable()?;
        source.describe()?;
        session.loaded.assign(source)?;
        session.loaded.set_setup(setup, None)?;
        if source.factory.is_some() {
            session.start_agent()?;
        }
        session.resume_unfinished();
        Ok(session)
    }
}
