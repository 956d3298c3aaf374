//! What a connection's reader and pump share.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::UNIX_EPOCH;

use parking_lot::Mutex;
use serde_json::Value;

use super::outbox::{Outbox, PromptKey};
use super::pump::Pump;
use super::reader;
use super::rider::Rider;
use crate::access::{AccessRequest, Admission, Grant, Peer, Scope};
use crate::error::{Error, Result};
use crate::host::Host;
use crate::id::{SessionId, TurnId};
use crate::jsonrpc::{Sink, Source};
use crate::session::{ClientRequest, Detacher, PromptHandle, Question};
use crate::threads::{self, Quota, unix_millis};

/// Requests that may block get a thread while there are this few; after that they hold up their own
/// connection.
const WORKERS: usize = 256;
const WORKERS_PER_CONNECTION: usize = 16;

/// What all of a server's connections share.
#[derive(Clone)]
pub(crate) struct Service {
    pub(crate) host: Host,
    pub(crate) merge_replay: bool,
    pub(super) workers: Quota,
}

impl Service {
    pub(crate) fn new(host: Host) -> Self {
        Self {
            host,
            merge_replay: false,
            workers: Quota::new("workers", WORKERS),
        }
    }
}

/// What the transport knows of one connection.
pub(crate) struct Terms {
    pub(crate) peer: Peer,
    pub(crate) admission: Admission,
    /// `Some` on a network, where a connection that holds no grant is kept small and short.
    pub(crate) standing: Option<Arc<Standing>>,
    pub(crate) at_end: AtEnd,
}

/// What the end of the input means.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum AtEnd {
    /// Turns go on.
    Leave,
    /// The host shuts down, which answers every request.
    ShutDown,
}

/// Until when a connection holds a grant, in Unix milliseconds.
#[derive(Debug, Default)]
pub(crate) struct Standing(AtomicU64);

impl Standing {
    pub(crate) fn holds_grant(&self) -> bool {
        unix_millis() < self.0.load(SeqCst)
    }

    fn extend(&self, grant: &Grant) {
        let expiry = grant.expiry().map(|expiry| {
            expiry
                .duration_since(UNIX_EPOCH)
                .unwrap_or_default()
                .as_millis()
        });
        self.0.fetch_max(
            expiry
                .and_then(|millis| millis.try_into().ok())
                .unwrap_or(u64::MAX),
            SeqCst,
        );
    }
}

pub(super) struct Connection {
    pub(super) service: Service,
    pub(super) terms: Terms,
    pub(super) outbox: Outbox,
    pub(super) requests: Quota,
    pub(super) workers: Quota,
    /// The client's capabilities, once it has initialized.
    pub(super) offers: Mutex<Option<Arc<Value>>>,
    pub(super) attached: Mutex<HashMap<SessionId, Detacher>>,
    pub(super) prompts: Mutex<Prompts>,
    /// Our requests to the client, by their id on the wire.
    pub(super) asked: Mutex<HashMap<u64, Asked>>,
    pub(super) next_id: AtomicU64,
}

/// This connection's prompts whose answer has not left yet.
#[derive(Default)]
pub(super) struct Prompts {
    pub(super) by_request: BTreeMap<PromptKey, (SessionId, PromptHandle)>,
    pub(super) turns: HashSet<(SessionId, TurnId)>,
}

pub(super) enum Asked {
    /// With the scope of the attach that it was put to.
    Question(Question, Scope),
    Request(ClientRequest),
}

/// Serves one connection to its end. The calling thread is its pump.
pub(crate) fn serve(
    service: &Service,
    terms: Terms,
    source: impl Source + 'static,
    sink: &mut dyn Sink,
) -> Result<()> {
    let (outbox, queue, doorbell) = Outbox::new();
    let connection = Arc::new(Connection {
        service: service.clone(),
        terms,
        outbox,
        requests: Quota::new(
            "requests_per_connection",
            service.host.limits().requests_per_connection,
        ),
        workers: Quota::new("workers", WORKERS_PER_CONNECTION),
        offers: Mutex::default(),
        attached: Mutex::default(),
        prompts: Mutex::default(),
        asked: Mutex::default(),
        next_id: AtomicU64::new(0),
    });
    // A read cannot be interrupted on every transport, so the reader is not waited for, and must
    // not keep the host.
    let weak = Arc::downgrade(&connection);
    threads::spawn("reader", move || reader::run(&weak, source))?;
    let pumped = Pump::new(&connection, sink).run(queue, &doorbell);
    if connection.terms.at_end == AtEnd::ShutDown {
        service.host.shutdown()?;
    }
    match pumped {
        Err(error) if !is_departure(&error) => Err(Error::io("write to the client", error)),
        _ => Ok(()),
    }
}

fn is_departure(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset
    )
}

impl Connection {
    pub(super) fn host(&self) -> &Host {
        &self.service.host
    }

    pub(super) fn line_limit(&self) -> usize {
        let limits = self.host().limits();
        let is_stranger = self
            .terms
            .standing
            .as_ref()
            .is_some_and(|standing| !standing.holds_grant());
        if is_stranger {
            limits.guest_message_bytes.min(limits.message_bytes)
        } else {
            limits.message_bytes
        }
    }

    /// Asks the funnel.
    pub(super) fn admit(
        &self,
        session: Option<&str>,
        rider: &Rider,
        needed: Scope,
    ) -> Result<Grant> {
        let request =
            AccessRequest::new(session, &self.terms.peer).with_rider(&rider.capability, rider.from);
        let grant = self
            .host()
            .inner
            .funnel
            .admit(&self.terms.admission, &request)?;
        self.terms
            .standing
            .as_ref()
            .inspect(|standing| standing.extend(&grant));
        self.require(grant, needed)
    }

    /// The grant of a live attach settles the matter, for or against.
    pub(super) fn authorize(&self, session: &str, rider: &Rider, needed: Scope) -> Result<Grant> {
        let attach = session
            .parse()
            .ok()
            .and_then(|id: SessionId| self.attached.lock().get(&id).cloned());
        match attach.filter(|attach| attach.seat.allows(Scope::Attach)) {
            Some(attach) => self.require(attach.seat.grant.clone(), needed),
            None => self.admit(Some(session), rider, needed),
        }
    }

    fn require(&self, grant: Grant, needed: Scope) -> Result<Grant> {
        if grant.allows(needed) {
            Ok(grant)
        } else {
            Err(self
                .host()
                .inner
                .funnel
                .deny("the grant's scope is too narrow"))
        }
    }
}
