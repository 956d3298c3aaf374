//! The methods that show the prompts which wait, and withdraw one of them.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::connection::Lane;
use super::outbox::Reply;
use super::request::Request;
use crate::error::{Error, Result};
use crate::id::TurnId;
use crate::transcript::Transcript;

/// It is read from the journal, so any host that has the session can answer.
pub(super) fn list(request: Request, reply: &mut Reply) -> Result<()> {
    let id = request.session_id()?;
    request.defer(Lane::Session(id.clone()), reply, move |request, reply| {
        let session = request.host().open_to_read(&id)?;
        session.loaded.refresh()?;
        let journal = session.loaded.journal();
        let (high, running) = journal.turn_depths();
        let transcript = Transcript::new(Arc::clone(journal), high + 1);
        reply.send(Ok(json!({
            "highWatermark": transcript.end().get() - 1,
            "running": Vec::from_iter(running.keys()),
            "waiting": transcript.queue()?,
        })));
        Ok(())
    })
}

/// Like a cancel, it goes behind no other request.
pub(super) fn withdraw(request: &Request) -> Result<Value> {
    let turn = request.params.get("turnId").map(TurnId::deserialize);
    let Some(Ok(turn)) = turn else {
        return Err(Error::invalid("`turnId` must be a turn's id"));
    };
    // The prompt may well wait, in the process that has the session.
    if request.host().inner.read_only {
        return Err(Error::ReadOnly);
    }
    let session = request.host().loaded(&request.session_id()?);
    Ok(json!({"withdrawn": session.is_some_and(|session| session.withdraw(turn))}))
}
