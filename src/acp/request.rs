//! A client's request, once it has been let through.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::connection::{Connection, Lane};
use super::method::Method;
use super::outbox::Reply;
use super::rider::Rider;
use crate::access::Grant;
use crate::error::{Error, Result};
use crate::host::Host;
use crate::id::SessionId;
use crate::session::Session;

pub(super) struct Request {
    pub(super) connection: Arc<Connection>,
    pub(super) method: Method,
    pub(super) name: String,
    pub(super) params: Map<String, Value>,
    /// The size of the params as they came.
    pub(super) bytes: usize,
    pub(super) rider: Rider,
    pub(super) grant: Grant,
}

impl Request {
    pub(super) fn host(&self) -> &Host {
        self.connection.host()
    }

    pub(super) fn session_id(&self) -> Result<SessionId> {
        session_name(&self.params)?.parse()
    }

    /// The session, if this request can be given to it at once and without passing another.
    pub(super) fn ready_session(&self, id: &SessionId) -> Option<Session> {
        if self.connection.workers.is_busy_with(id) {
            return None;
        }
        self.host()
            .loaded(id)
            .filter(|session| session.loaded.is_judged())
    }

    /// Leaves it to a worker.
    pub(super) fn defer(
        self,
        lane: Lane,
        reply: &mut Reply,
        work: impl FnOnce(Self, &mut Reply) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let connection = Arc::clone(&self.connection);
        connection.defer(lane, self.bytes, reply, move |reply| work(self, reply))
    }
}

pub(super) fn session_name(params: &Map<String, Value>) -> Result<&str> {
    params
        .get("sessionId")
        .and_then(Value::as_str)
        .ok_or_else(|| Error::invalid("`sessionId` must be a string"))
}
