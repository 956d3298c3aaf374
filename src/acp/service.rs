//! What a transport hands to the server.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::UNIX_EPOCH;

use crate::access::{Admission, Grant, Peer};
use crate::host::Host;
use crate::id::SessionId;
use crate::session::{AgentSource, SessionFilter};
use crate::threads::{Quota, unix_millis};

/// The threads of all connections for requests that may wait.
const WORKERS: usize = 256;

/// What all of a server's connections share.
#[derive(Clone)]
pub(crate) struct Service {
    pub(crate) host: Host,
    /// The agent of the sessions that its clients create.
    pub(crate) source: Arc<AgentSource>,
    /// `None` if it is for every session.
    pub(crate) filter: Option<SessionFilter>,
    pub(crate) merge_replay: bool,
    pub(crate) hides_unprompted: bool,
    /// `None` for the process's own.
    pub(crate) tenant_folder: Option<PathBuf>,
    #[cfg(feature = "acp-v2")]
    pub(crate) offers_v2: bool,
    pub(super) workers: Quota,
}

impl Service {
    pub(crate) fn new(host: Host) -> Self {
        Self {
            source: Arc::clone(&host.inner.env.source),
            host,
            filter: None,
            merge_replay: false,
            hides_unprompted: false,
            tenant_folder: None,
            #[cfg(feature = "acp-v2")]
            offers_v2: false,
            workers: Quota::new("workers", WORKERS),
        }
    }

    pub(super) fn is_for(&self, session: &SessionId) -> bool {
        self.filter.as_ref().is_none_or(|admits| admits(session))
    }
}

/// What the transport knows of one connection.
pub(crate) struct ConnectionInfo {
    pub(crate) peer: Peer,
    pub(crate) admission: Admission,
    /// `Some` on a network, where a connection that holds no grant is kept small and short.
    pub(crate) grant_expiry: Option<Arc<GrantExpiry>>,
    pub(crate) at_end: AtEnd,
}

impl ConnectionInfo {
    pub(super) fn is_remote(&self) -> bool {
        self.grant_expiry.is_some()
    }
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
pub(crate) struct GrantExpiry(AtomicU64);

impl GrantExpiry {
    pub(crate) fn holds_grant(&self) -> bool {
        unix_millis() < self.0.load(SeqCst)
    }

    pub(crate) fn extend(&self, grant: &Grant) {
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
