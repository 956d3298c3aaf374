//! What a connection's reader, workers and pump share.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crossbeam_channel::Sender;
use parking_lot::Mutex;
use serde_json::Value;

use super::outbox::{Outbox, Reply};
use super::prompts::Prompts;
use super::rider::Rider;
use super::service::{ConnectionInfo, Service};
use super::sub_agents::Roots;
use super::workers::Workers;
use crate::access::{AccessRequest, Grant, Operation, Scope, names_a_tenant};
use crate::error::{Error, Result};
use crate::host::Host;
use crate::id::SessionId;
use crate::jsonrpc::Pending;
use crate::offers::{Offers, Takes};
use crate::session::{AgentSource, ClientRequest, Detacher, Question};
use crate::threads::Quota;

/// What a request that waits for a worker costs beside its params.
const DEFERRED_OVERHEAD: usize = 512;

pub(super) struct Connection {
    pub(super) service: Service,
    pub(super) info: ConnectionInfo,
    pub(super) outbox: Outbox,
    pub(super) requests: Quota,
    /// For requests that name a session, and for lists.
    pub(super) workers: Arc<Workers>,
    /// For those that name none and wait for the agent, so that one which hangs holds up no load.
    pub(super) agent_workers: Arc<Workers>,
    /// The client's capabilities, once it has initialized.
    pub(super) offers: Mutex<Option<Arc<Offers>>>,
    /// The agent as this client has it, if it is the owner's editor and that makes a difference.
    pub(super) editors_source: Mutex<Option<Arc<AgentSource>>>,
    pub(super) handshake: Mutex<Handshake>,
    pub(super) roots: Arc<Roots>,
    /// The sessions that take no prompt from this connection until it loads them again.
    closed: Mutex<HashSet<SessionId>>,
    /// The same, after a load whose setup the agent refused. That is known only once the requests
    /// behind the load have been read, so this is changed and looked at in the session's lane.
    refused: Mutex<HashSet<SessionId>>,
    /// It shows updates only during a load or a prompt of its own.
    pub(super) is_inattentive: AtomicBool,
    pub(super) last_used: AtomicU64,
    pub(super) prompts: Mutex<Prompts>,
    /// Our requests to the client.
    pub(super) asked: Mutex<Pending<Asked>>,
    deferred_bytes: Quota,
    attached: Mutex<HashMap<SessionId, Detacher>>,
    /// The grant of each session's latest load, until a worker has made it an attach.
    loading: Mutex<HashMap<SessionId, Arc<Grant>>>,
}

#[derive(Default)]
pub(super) struct Handshake {
    pub(super) speaks_v2: bool,
    /// A request other than `initialize` has come.
    #[cfg(feature = "acp-v2")]
    pub(super) is_over: bool,
    /// In version 2: what the agent has said for the client before `initialize` is answered.
    pub(super) early: Option<String>,
}

/// What a request that is left to a worker waits for.
pub(super) enum Lane {
    /// The connection's earlier requests for this session.
    Session(SessionId),
    Disk,
    Agent,
}

pub(super) enum Asked {
    Question {
        question: Question,
        /// Of the attach that it was put to.
        scope: Scope,
        /// It has been put again under another id. A choice still counts, but a dismissal does not.
        is_repeated: bool,
    },
    Request(ClientRequest),
    /// A wrapped agent's request that belongs to no session of ours.
    Stray(Sender<Result<Value>>),
}

/// Keeps a load's grant in force until it is dropped.
pub(super) struct ExpectedAttach {
    connection: Arc<Connection>,
    session: SessionId,
    grant: Arc<Grant>,
}

impl Drop for ExpectedAttach {
    fn drop(&mut self) {
        let mut loading = self.connection.loading.lock();
        if loading
            .get(&self.session)
            .is_some_and(|latest| Arc::ptr_eq(latest, &self.grant))
        {
            loading.remove(&self.session);
        }
    }
}

fn waking_pump(outbox: &Outbox) -> impl Fn() + use<> {
    let outbox = outbox.clone();
    move || outbox.wake_pump()
}

impl Connection {
    pub(super) fn new(service: &Service, info: ConnectionInfo, outbox: Outbox) -> Arc<Self> {
        let limits = service.host.limits();
        Arc::new(Self {
            service: service.clone(),
            info,
            requests: Quota::new("requests_per_connection", limits.requests_per_connection),
            workers: Workers::new(&service.workers, waking_pump(&outbox)),
            agent_workers: Workers::new(&service.workers, waking_pump(&outbox)),
            outbox,
            offers: Mutex::default(),
            editors_source: Mutex::default(),
            handshake: Mutex::default(),
            roots: Arc::default(),
            closed: Mutex::default(),
            refused: Mutex::default(),
            is_inattentive: AtomicBool::new(false),
            last_used: AtomicU64::new(0),
            prompts: Mutex::default(),
            asked: Mutex::default(),
            deferred_bytes: Quota::new("waiting_bytes", limits.waiting_bytes),
            attached: Mutex::default(),
            loading: Mutex::default(),
        })
    }

    pub(super) fn host(&self) -> &Host {
        &self.service.host
    }

    pub(super) fn source(&self) -> Arc<AgentSource> {
        self.editors_source
            .lock()
            .clone()
            .unwrap_or_else(|| Arc::clone(&self.service.source))
    }

    pub(super) fn takes(&self) -> Takes {
        let offers = self.offers.lock();
        offers.as_deref().map(Offers::takes).unwrap_or_default()
    }

    /// What the agent has said that it can do. Null until it has.
    pub(super) fn agent_capabilities(&self) -> Value {
        let source = self.source();
        let said = source.known().filter(|_| !self.host().inner.read_only);
        let said = said.and_then(|description| description.fields.get("agentCapabilities"));
        said.cloned().unwrap_or_default()
    }

    pub(super) fn is_attached(&self, session: &SessionId) -> bool {
        self.held_grant(session).is_some()
    }

    pub(super) fn has_closed(&self, session: &SessionId) -> bool {
        self.closed.lock().contains(session)
    }

    pub(super) fn set_closed(&self, session: &SessionId, is_closed: bool) {
        self.mark(&mut self.closed.lock(), session, is_closed);
    }

    pub(super) fn was_refused(&self, session: &SessionId) -> bool {
        self.refused.lock().contains(session)
    }

    pub(super) fn set_refused(&self, session: &SessionId, is_refused: bool) {
        self.mark(&mut self.refused.lock(), session, is_refused);
    }

    fn mark(&self, marked: &mut HashSet<SessionId>, session: &SessionId, is_marked: bool) {
        if !is_marked {
            marked.remove(session);
            return;
        }
        if marked.len() >= self.host().limits().attaches_per_connection {
            marked.clear();
        }
        marked.insert(session.clone());
    }

    pub(super) fn note_use(&self) {
        static USES: AtomicU64 = AtomicU64::new(1);
        self.last_used.store(USES.fetch_add(1, Relaxed), Relaxed);
    }

    /// Whether it may act for the owner. It asks the funnel.
    pub(super) fn is_owner(&self, rider: &Rider) -> bool {
        !self.info.is_remote() && self.admit(None, rider, Operation::Administer).is_ok()
    }

    /// A tenant has no session to load at once. It may wait for the agent to start, or for its
    /// user, for longer than a connection with no grant is kept.
    pub(super) fn admit_if_tenant(&self, rider: &Rider) {
        let request =
            AccessRequest::new(None, &self.info.peer).with_rider(&rider.capability, rider.from);
        if self.info.is_remote() && request.capability().is_some_and(names_a_tenant) {
            // A denial leaves it a stranger, and is told to the first request that needs a grant.
            drop(self.admit(None, rider, Operation::List));
        }
    }

    /// The longest line that may come next, and the name of that limit.
    pub(super) fn line_limit(&self) -> (usize, &'static str) {
        let limits = self.host().limits();
        let is_stranger = self
            .info
            .grant_expiry
            .as_ref()
            .is_some_and(|grant_expiry| !grant_expiry.holds_grant());
        if is_stranger && limits.guest_message_bytes < limits.message_bytes {
            (limits.guest_message_bytes, "guest_message_bytes")
        } else {
            (limits.message_bytes, "message_bytes")
        }
    }

    /// Leaves a request of this size to a worker.
    pub(super) fn defer(
        &self,
        lane: Lane,
        bytes: usize,
        reply: &mut Reply,
        work: impl FnOnce(&mut Reply) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let permit = self.deferred_bytes.take_many(bytes + DEFERRED_OVERHEAD)?;
        let mut reply = reply.take();
        let (workers, session) = match lane {
            Lane::Session(id) => (&self.workers, Some(id)),
            Lane::Disk => (&self.workers, None),
            Lane::Agent => (&self.agent_workers, None),
        };
        workers.submit(session, move || {
            let _span = reply.span.clone().entered();
            if let Err(error) = work(&mut reply) {
                reply.send(Err(error));
            }
            drop(permit);
        });
        Ok(())
    }

    /// Asks the funnel.
    pub(super) fn admit(
        &self,
        session: Option<&str>,
        rider: &Rider,
        operation: Operation,
    ) -> Result<Grant> {
        let request = (self.host().inner.request(session, &self.info.peer))
            .with_rider(&rider.capability, rider.from)
            .with_operation(operation);
        let inner = &self.host().inner;
        let admission = inner.catalog.admission_of_hosts(&request);
        let admission = admission.unwrap_or_else(|| self.info.admission.clone());
        let grant = inner.funnel.admit(&admission, &request)?;
        if let Some(id) = session.and_then(|id| id.parse().ok()) {
            self.check_filter(&id)?;
        }
        if let Some(grant_expiry) = &self.info.grant_expiry {
            grant_expiry.extend(&grant);
        }
        self.require(grant, operation)
    }

    pub(super) fn check_filter(&self, session: &SessionId) -> Result<()> {
        if self.service.is_for(session) {
            return Ok(());
        }
        let funnel = &self.host().inner.funnel;
        Err(funnel.deny("this listener is not for that session"))
    }

    /// The grant of a live attach settles the matter, for or against.
    pub(super) fn authorize(
        &self,
        session: &str,
        rider: &Rider,
        operation: Operation,
    ) -> Result<Grant> {
        match session.parse().ok().and_then(|id| self.held_grant(&id)) {
            Some(grant) => self.require(grant, operation),
            None => self.admit(Some(session), rider, operation),
        }
    }

    fn held_grant(&self, session: &SessionId) -> Option<Grant> {
        // In this order, since a load's grant is in `attached` before it leaves `loading`.
        let loading = self
            .loading
            .lock()
            .get(session)
            .map(|grant| Grant::clone(grant));
        loading.or_else(|| self.attached.lock().get(session)?.live_grant().cloned())
    }

    fn require(&self, grant: Grant, operation: Operation) -> Result<Grant> {
        if grant.permits(operation) {
            Ok(grant)
        } else {
            Err(self
                .host()
                .inner
                .funnel
                .deny("the grant does not allow this operation"))
        }
    }

    pub(super) fn expect_attach(
        self: &Arc<Self>,
        session: &SessionId,
        grant: &Grant,
    ) -> ExpectedAttach {
        let grant = Arc::new(grant.clone());
        self.loading
            .lock()
            .insert(session.clone(), Arc::clone(&grant));
        ExpectedAttach {
            connection: Arc::clone(self),
            session: session.clone(),
            grant,
        }
    }

    /// Fails if there is no room for an attach to this session, or to a new one.
    pub(super) fn check_room(&self, session: Option<&SessionId>) -> Result<()> {
        self.has_room(&self.attached.lock(), session)
    }

    /// It checks again, since several sessions may have passed `check_room` at once.
    pub(super) fn note_attach(&self, session: &SessionId, attach: Detacher) -> Result<()> {
        let mut attached = self.attached.lock();
        self.has_room(&attached, Some(session))?;
        attached.insert(session.clone(), attach);
        Ok(())
    }

    pub(super) fn take_attach(&self, session: &SessionId) -> Option<Detacher> {
        self.attached.lock().remove(session)
    }

    /// Ends the attach, and the rights of a load that is under way.
    pub(super) fn detach(&self, session: &SessionId) {
        self.loading.lock().remove(session);
        if let Some(attach) = self.take_attach(session) {
            attach.detach();
        }
    }

    /// Forgets an attach that has ended, unless a newer one has taken its place.
    pub(super) fn forget_attach(&self, session: &SessionId, ended: &Detacher) {
        let mut attached = self.attached.lock();
        if attached
            .get(session)
            .is_some_and(|current| current.is(ended))
        {
            attached.remove(session);
        }
    }

    fn has_room(
        &self,
        attached: &HashMap<SessionId, Detacher>,
        session: Option<&SessionId>,
    ) -> Result<()> {
        let most = self.host().limits().attaches_per_connection;
        if attached.len() < most || session.is_some_and(|id| attached.contains_key(id)) {
            return Ok(());
        }
        Err(Error::Limit {
            name: "attaches_per_connection",
            value: most,
        })
    }
}
