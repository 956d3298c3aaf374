//! A client's request, once it has been let through.

use std::sync::Arc;

use crossbeam_channel::Receiver;
use serde_json::{Map, Value};

use super::connection::{Connection, Lane};
use super::method::Method;
use super::outbox::{Attachment, Reply, Then};
use super::projector::Projector;
use super::rider::Rider;
use crate::access::Grant;
use crate::error::{Error, Result, RpcError};
use crate::host::Host;
use crate::id::{Offset, SessionId, TurnId};
use crate::session::{Call, Session};

/// What differs from one version of the protocol to another.
pub(super) trait Dialect: Send + Sync {
    fn serve(&self, request: Request, reply: &mut Reply) -> Result<()>;

    fn projector(
        &self,
        method: Method,
        session: &Session,
        attachment: &mut Attachment,
    ) -> Box<dyn Projector>;

    /// Rewrites the params of `session/set_config_option` for the agent, given the session's
    /// settings. Returns the method, if that is another.
    fn setter(
        &self,
        _settings: Map<String, Value>,
        _params: &mut Map<String, Value>,
    ) -> Result<Option<&'static str>> {
        Ok(None)
    }

    /// If a prompt is answered as soon as it is in the transcript: what makes that answer.
    fn receipt(&self) -> Option<fn(TurnId) -> Value> {
        None
    }
}

pub(super) struct Request {
    pub(super) dialect: Arc<dyn Dialect>,
    pub(super) connection: Arc<Connection>,
    pub(super) method: Method,
    pub(super) name: String,
    pub(super) params: Map<String, Value>,
    /// The size of the params as they came.
    pub(super) bytes: usize,
    pub(super) rider: Rider,
    pub(super) grant: Grant,
    /// It has waited for a holder, so the prompts that are queued by now came after it.
    pub(super) has_waited: bool,
}

impl Request {
    pub(super) fn host(&self) -> &Host {
        self.connection.host()
    }

    /// The last turn of a cancel that spares all later ones.
    pub(super) fn cancels_through(&self) -> Result<Option<TurnId>> {
        if self.method != Method::Cancel {
            return Ok(None);
        }
        serde_json::from_value(self.rider.turn.clone())
            .map_err(|_| Error::invalid("`turn` must be a turn's id"))
    }

    pub(super) fn session_id(&self) -> Result<SessionId> {
        session_name(&self.params)?.parse()
    }

    /// The session, if this request can be given to it at once and without passing another.
    pub(super) fn ready_session(&self, id: &SessionId) -> Option<Session> {
        if self.connection.workers.is_busy_with(id) {
            return None;
        }
        self.host().loaded(id).filter(|session| {
            session.loaded.is_judged()
                && !session.loaded.has_unfinished()
                && session.loaded.is_counted()
                && !self.needs_description(session)
        })
    }

    fn needs_description(&self, session: &Session) -> bool {
        !session.loaded.is_assigned()
            && !self.has_hosts_agent()
            && !self.connection.source().is_settled()
    }

    fn has_hosts_agent(&self) -> bool {
        Arc::ptr_eq(&self.connection.source(), &self.host().inner.env.source)
    }

    /// Opens the session, and waits until it is known whether its agent is here.
    pub(super) fn open_for_agent(
        &self,
        id: &SessionId,
        cancelled: &Receiver<()>,
    ) -> Result<Session> {
        let session = self.host().open_to_read(id)?;
        if self.needs_description(&session) {
            self.connection.source().describe_until(cancelled)?;
        }
        if session.loaded.needs_description() {
            self.host().inner.env.source.describe_until(cancelled)?;
        }
        Ok(session)
    }

    /// Fails unless this client may have the session's agent work. A session that no client has
    /// brought an agent for gets this one's.
    pub(super) fn claim_agent(&self, session: &Session) -> Result<()> {
        let loaded = &session.loaded;
        loaded.check_writable()?;
        if let Some(editors) = &*self.connection.editors_source.lock() {
            editors.check_name(loaded.created().agent.as_deref())?;
        }
        if loaded.is_assigned() || self.has_hosts_agent() {
            return Ok(());
        }
        loaded.assign(&self.connection.source())
    }

    pub(super) fn hand_to_agent(self, session: &Session, reply: &mut Reply) -> Result<()> {
        self.claim_agent(session)?;
        if session.loaded.source().factory.is_none() {
            return Err(RpcError::method_not_found().into());
        }
        let (id, journal, mut reply) = (
            session.id().clone(),
            Arc::clone(session.loaded.journal()),
            reply.take(),
        );
        let call = match reply.id() {
            None => Call::notification(&self.name, self.params.into()),
            Some(_) => Call::request(&self.name, self.params.into(), move |result| {
                let after = if result.is_ok() {
                    journal.summary().appended
                } else {
                    journal.high()
                };
                reply.send_after(id, Offset(after), result, Then::Nothing);
            }),
        };
        session.call(call);
        Ok(())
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
