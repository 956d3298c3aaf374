//! What a policy hands out.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::operation::Operation;
use crate::error::Error;
use crate::id::Owner;

/// How the provenance of a tenant's token begins.
pub(super) const TENANT_TOKEN: &str = "tenant-token:";

/// Who is acting. The journal names the actor of each prompt and each permission choice.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Actor {
    id: String,
}

impl Actor {
    /// An actor with this id.
    pub fn new(id: impl Into<String>) -> Self {
        Self { id: id.into() }
    }

    pub(crate) fn local() -> Self {
        Self::new("local")
    }

    /// The actor's id.
    pub fn id(&self) -> &str {
        &self.id
    }
}

/// What a grant allows. Each scope includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Scope {
    /// Read history and live records.
    Attach,
    /// Also answer permission requests.
    Approve,
    /// Also prompt, cancel, configure, close and delete.
    Control,
}

impl FromStr for Scope {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text {
            "attach" => Ok(Self::Attach),
            "approve" => Ok(Self::Approve),
            "control" => Ok(Self::Control),
            _ => Err(Error::invalid("a scope is attach, approve or control")),
        }
    }
}

/// A policy's yes.
#[derive(Debug, Clone, PartialEq)]
pub struct Grant {
    session: Option<String>,
    actor: Actor,
    scope: Scope,
    provenance: String,
    expiry: Option<SystemTime>,
    lens: Option<Value>,
    tenant: Option<Owner>,
    folder: Option<PathBuf>,
    /// One bit for each [`Operation`].
    exceptions: u32,
    /// See [`for_guest`](Self::for_guest).
    pub(crate) is_guest: bool,
    /// Its holder may use the owner's agents, but has no say in how they are set up.
    pub(crate) is_delegate: bool,
    /// Another host has admitted its holder, and passes on the requests.
    pub(crate) is_relayed: bool,
    /// That host's heartbeat has stopped, so it may no longer be trusted with more than a cancel.
    pub(crate) only_cancels: bool,
}

impl Grant {
    /// A grant for `session`, which must be the one that was asked for. `provenance` says what
    /// vouches for it. With that of a token's grant, `token:<kid>`, it is a
    /// [guest's](Self::for_guest) too, so a policy that narrows one makes no owner.
    pub fn new(
        session: Option<&str>,
        actor: Actor,
        scope: Scope,
        provenance: impl Into<String>,
    ) -> Self {
        let provenance = provenance.into();
        Self {
            session: session.map(str::to_owned),
            actor,
            scope,
            is_guest: provenance.starts_with("token:"),
            provenance,
            expiry: None,
            lens: None,
            tenant: None,
            folder: None,
            exceptions: 0,
            is_delegate: false,
            is_relayed: false,
            only_cancels: false,
        }
    }

    /// Ends the grant, and any attach that holds it, at this time of the wall clock.
    #[must_use]
    pub fn with_expiry(mut self, expiry: SystemTime) -> Self {
        self.expiry = Some(expiry);
        self
    }

    /// Marks its holder as a guest, as a token does. A guest's load changes no session's folder or
    /// MCP servers, and a guest is not sent what an agent asks of its owner.
    #[must_use]
    pub fn for_guest(mut self) -> Self {
        self.is_guest = true;
        self
    }

    /// Holds it to one owner's sessions. The sessions that its holder creates are that owner's,
    /// and it lists no others. For a session of another owner or of none, or one that does not
    /// exist, the grant is a denial.
    ///
    /// A tenant is a [guest](Self::for_guest) in its own sessions too: it never sets a folder, MCP
    /// servers or anything else about the agent. A policy that narrows the grant of a tenant's
    /// token, whose provenance is `tenant-token:<kid>`, must call this again, or the grant denies.
    #[must_use]
    pub fn for_tenant(mut self, owner: Owner) -> Self {
        (self.tenant, self.is_guest, self.is_delegate) = (Some(owner), true, true);
        self
    }

    /// The absolute path in which a tenant's new sessions work, in place of the
    /// [server's](crate::Server::tenant_folder).
    #[must_use]
    pub fn in_folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.folder = Some(folder.into());
        self
    }

    /// Takes one operation out of what the scope allows. This is how a policy keeps it from a
    /// client that is attached, whose requests are not put to the policy again.
    #[must_use]
    pub fn except(mut self, operation: Operation) -> Self {
        self.exceptions |= 1 << operation as u32;
        self
    }

    /// Adds a value of the host's own, which the library carries and never reads.
    #[must_use]
    pub fn with_lens(mut self, lens: Value) -> Self {
        self.lens = Some(lens);
        self
    }

    /// The session that it is for, or `None` for the methods that name no session.
    pub fn session(&self) -> Option<&str> {
        self.session.as_deref()
    }

    /// The owner whose sessions it is held to.
    pub fn tenant(&self) -> Option<&Owner> {
        self.tenant.as_ref()
    }

    pub(crate) fn folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }

    /// Who holds it.
    pub fn actor(&self) -> &Actor {
        &self.actor
    }

    /// What it allows.
    pub fn scope(&self) -> Scope {
        self.scope
    }

    /// What vouches for it.
    pub fn provenance(&self) -> &str {
        &self.provenance
    }

    /// When it ends.
    pub fn expiry(&self) -> Option<SystemTime> {
        self.expiry
    }

    /// The host's own value.
    pub fn lens(&self) -> Option<&Value> {
        self.lens.as_ref()
    }

    /// By the wall clock, since the monotonic one stands still while a laptop sleeps.
    #[inline]
    pub(crate) fn has_expired(&self) -> bool {
        self.expiry
            .is_some_and(|expiry| SystemTime::now() >= expiry)
    }

    pub(super) fn excepts(&self, operation: Operation) -> bool {
        self.exceptions & 1 << operation as u32 != 0
    }

    pub(crate) fn permits(&self, operation: Operation) -> bool {
        let needed = match operation {
            Operation::Attach | Operation::Fork | Operation::Status => Scope::Attach,
            // It shows a tenant nothing that it could not read.
            Operation::List if self.tenant.is_some() => Scope::Attach,
            _ => Scope::Control,
        };
        self.allows(needed) && !self.excepts(operation)
    }

    pub(crate) fn allows(&self, needed: Scope) -> bool {
        self.scope >= needed && !self.has_expired()
    }
}
