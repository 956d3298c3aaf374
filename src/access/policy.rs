//! What a policy is asked, and the default one.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use super::grant::{Actor, Grant, Scope};
use super::operation::Operation;
use super::stored_owner::StoredOwner;
use crate::error::{BoxError, Error};
use crate::id::{Offset, Owner};

/// Decides who gets in. It runs on a thread of its own: an error, a panic or a hang denies.
///
/// ```
/// use rejoin::access::{AccessRequest, Actor, Grant, Policy, Scope};
///
/// struct ReadOnlyForAll;
///
/// impl Policy for ReadOnlyForAll {
///     fn authorize(&self, request: &AccessRequest) -> Result<Grant, rejoin::BoxError> {
///         let session = request.session().ok_or("only existing sessions")?;
///         Ok(Grant::new(Some(session), Actor::new("visitor"), Scope::Attach, "open house"))
///     }
/// }
/// ```
pub trait Policy: Send + Sync + 'static {
    /// Grants the request or says why not. The reason is logged, so it must hold no secret; the
    /// client never sees it.
    ///
    /// An [`Error::Io`](crate::Error::Io) says that the policy could not decide. The request fails,
    /// but not as a denial, so a client tries again.
    fn authorize(&self, request: &AccessRequest) -> Result<Grant, BoxError>;

    /// Whether it is the library's, so that a hang is the machine's fault and not the policy's.
    #[doc(hidden)]
    fn is_built_in(&self) -> bool {
        false
    }
}

impl<P: Policy + ?Sized> Policy for Box<P> {
    fn authorize(&self, request: &AccessRequest) -> Result<Grant, BoxError> {
        (**self).authorize(request)
    }

    fn is_built_in(&self) -> bool {
        (**self).is_built_in()
    }
}

impl<P: Policy + ?Sized> Policy for Arc<P> {
    fn authorize(&self, request: &AccessRequest) -> Result<Grant, BoxError> {
        (**self).authorize(request)
    }

    fn is_built_in(&self) -> bool {
        (**self).is_built_in()
    }
}

/// How a client is connected. It comes from the connection, never from the client.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transport {
    /// A call within this process.
    Process,
    /// Pipes that the host chose to serve, such as its standard input and output.
    Stdio,
    /// A Unix socket.
    #[non_exhaustive]
    Unix {
        /// The peer's user id, if the system told it.
        uid: Option<u32>,
    },
    /// A WebSocket.
    WebSocket,
    /// Anything else.
    Unknown,
}

impl Transport {
    /// A Unix socket, whose peer has this user id.
    pub const fn unix(uid: Option<u32>) -> Self {
        Self::Unix { uid }
    }

    /// The name that a token's `surf` claim uses.
    pub fn surface(self) -> &'static str {
        match self {
            Self::Process => "process",
            Self::Stdio => "stdio",
            Self::Unix { .. } => "unix",
            Self::WebSocket => "websocket",
            Self::Unknown => "unknown",
        }
    }
}

/// What the host knows of the other end of a connection.
#[derive(Debug, Clone)]
pub struct Peer {
    pub(crate) transport: Transport,
    pub(crate) actor: Option<Actor>,
    pub(crate) bearer: Capability,
}

impl Peer {
    /// A peer on this transport.
    pub fn new(transport: Transport) -> Self {
        Self {
            transport,
            actor: None,
            bearer: Capability::Missing,
        }
    }

    /// Says who the host has found the peer to be. A token must then name the same actor.
    #[must_use]
    pub fn with_actor(mut self, actor: Actor) -> Self {
        self.actor = Some(actor);
        self
    }

    /// A token that stands in wherever a request brings none.
    #[must_use]
    pub fn with_token(mut self, token: impl Into<String>) -> Self {
        self.bearer = Capability::Token(token.into());
        self
    }
}

#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) enum Capability {
    #[default]
    Missing,
    /// Something that is not a string. It must not be taken for a missing one, which a bearer token
    /// would replace.
    Garbled,
    Token(String),
}

impl fmt::Debug for Capability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Missing => "Missing",
            Self::Garbled => "Garbled",
            Self::Token(_) => "Token(..)",
        })
    }
}

/// What a [`Policy`] decides on.
#[derive(Debug, Clone)]
pub struct AccessRequest {
    session: Option<String>,
    transport: Transport,
    actor: Option<Actor>,
    capability: Capability,
    from: Offset,
    operation: Operation,
    pub(super) owner: Option<Arc<AssertUnwindSafe<StoredOwner>>>,
}

impl AccessRequest {
    /// A request by `peer`, with its token: to attach from the first offset, or with no session, to
    /// administer. The library makes its own; this is for calling
    /// [`verify_token`](super::verify_token) or testing a policy.
    pub fn new(session: Option<&str>, peer: &Peer) -> Self {
        let Peer {
            transport,
            actor,
            bearer,
        } = peer.clone();
        Self {
            session: session.map(str::to_owned),
            transport,
            actor,
            capability: bearer,
            from: Offset::FIRST,
            operation: session.map_or(Operation::Administer, |_| Operation::Attach),
            owner: None,
        }
    }

    /// Makes it a request for this operation.
    #[must_use]
    pub fn with_operation(mut self, operation: Operation) -> Self {
        self.operation = operation;
        self
    }

    /// Says whose the named session is.
    #[must_use]
    pub fn with_owner(self, owner: Owner) -> Self {
        self.finding_owner(move || Ok(Some(owner.clone())))
    }

    pub(crate) fn finding_owner(
        mut self,
        find: impl Fn() -> Result<Option<Owner>, Error> + Send + Sync + 'static,
    ) -> Self {
        self.owner = Some(Arc::new(AssertUnwindSafe(StoredOwner::new(find))));
        self
    }

    pub(crate) fn with_rider(mut self, capability: &Capability, from: Offset) -> Self {
        if *capability != Capability::Missing {
            self.capability = capability.clone();
        }
        self.from = from;
        self
    }

    /// The session as the client named it; it need not exist. It is `None` for the operations
    /// that name none. A grant for those gives rights over all sessions, unless it is
    /// [a tenant's](Grant::for_tenant).
    pub fn session(&self) -> Option<&str> {
        self.session.as_deref()
    }

    /// What the client asks to do.
    pub fn operation(&self) -> Operation {
        self.operation
    }

    /// The stored owner of the named session. It is `None` if the session has none, does not exist
    /// or is too damaged to tell.
    ///
    /// The first call may read the disk or the bucket. If that fails, the request fails as the
    /// host's own trouble, whatever the policy returns.
    pub fn owner(&self) -> Option<&Owner> {
        self.owner.as_ref()?.get()
    }

    /// How the client is connected.
    pub fn transport(&self) -> Transport {
        self.transport
    }

    /// Who the host says that the client is.
    pub fn actor(&self) -> Option<&Actor> {
        self.actor.as_ref()
    }

    /// The token that the client brought. One that is not a string is given as the empty string.
    pub fn capability(&self) -> Option<&str> {
        match &self.capability {
            Capability::Missing => None,
            Capability::Garbled => Some(""),
            Capability::Token(token) => Some(token),
        }
    }

    /// The first offset that the client wants.
    pub fn first_offset(&self) -> Offset {
        self.from
    }
}

/// The default policy: control for this process, for stdio, and for a Unix socket's peer that has
/// our user id.
#[derive(Debug, Clone, Copy, Default)]
#[non_exhaustive]
pub struct LocalPolicy;

impl LocalPolicy {
    /// For a policy of your own to fall back on.
    pub const fn new() -> Self {
        Self
    }
}

impl Policy for LocalPolicy {
    fn authorize(&self, request: &AccessRequest) -> Result<Grant, BoxError> {
        match request.transport {
            Transport::Process | Transport::Stdio => {}
            Transport::Unix { uid } if uid == Some(rustix::process::geteuid().as_raw()) => {}
            _ => return Err("the peer is not local".into()),
        }
        Ok(Grant::new(
            request.session(),
            request.actor.clone().unwrap_or_else(Actor::local),
            Scope::Control,
            "local",
        ))
    }
}
