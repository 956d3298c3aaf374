//! The public front of the ACP server.

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;

use crate::access::{Peer, Transport};
use crate::acp::{self, AtEnd, ConnectionInfo, Service};
use crate::error::{Error, Result};
use crate::host::Host;
use crate::id::SessionId;
use crate::jsonrpc::{Lines, Sink, Writes};
use crate::session::{AgentFactory, AgentId, LaunchTag};
use crate::threads::Quota;

/// Serves a [`Host`] over the Agent Client Protocol. Clones share their limits.
///
/// ```no_run
/// use rejoin::{Host, Server, agents::Counter};
///
/// let host = Host::builder().agent("counter", Counter::start).open("sessions")?;
/// Server::new(host).serve_stdio()?;
/// # Ok::<(), rejoin::Error>(())
/// ```
#[derive(Clone)]
pub struct Server {
    pub(super) service: Service,
    pub(super) connections: Quota,
}

impl Server {
    /// A server for `host`, whose policy applies to every connection except a WebSocket.
    pub fn new(host: Host) -> Self {
        Self {
            connections: Quota::new("connections", host.limits().connections),
            service: Service::new(host),
        }
    }

    /// Joins adjacent text chunks in the history that stock clients are sent, in frames of up to
    /// 256 KiB.
    #[must_use]
    pub fn merge_replay(mut self, merge_replay: bool) -> Self {
        self.service.merge_replay = merge_replay;
        self
    }

    /// Speaks version 2 of ACP to clients that ask for it, whatever the agent speaks. That version
    /// is a preview, and what is sent in it follows the preview until it is frozen.
    #[cfg(feature = "acp-v2")]
    #[must_use]
    pub fn acp_v2(mut self, offer: bool) -> Self {
        self.service.offers_v2 = offer;
        self
    }

    /// Leaves out of `session/list` the sessions that were never prompted. They still load.
    #[must_use]
    pub fn hide_unprompted(mut self, hide: bool) -> Self {
        self.service.hides_unprompted = hide;
        self
    }

    /// The absolute path in which the sessions that tenants create work, unless a
    /// [grant](crate::access::Grant::in_folder) names another. The default is the process's working
    /// directory. What a tenant's client names is ignored.
    #[must_use]
    pub fn tenant_folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.service.tenant_folder = Some(folder.into());
        self
    }

    /// Gives this server an agent, so that one host which has none of its own can serve several.
    /// A session goes to the agent of the server through which it was created, or last loaded by
    /// the owner, if that agent has the same name. Call [`AgentFactory::shutdown`] yourself, after
    /// the host's.
    #[must_use]
    pub fn with_agent(mut self, factory: Arc<dyn AgentFactory>) -> Self {
        let host = self.host();
        let source = host
            .inner
            .env
            .source
            .beside(factory, host.limits().cancel_grace);
        self.service.source = Arc::new(source);
        self
    }

    /// Has each session that goes to this server's agent store `tag`, by which that agent can be
    /// found again after the process has ended. An agent keeps the first tag that it is given.
    #[must_use]
    pub fn launched_as(self, tag: LaunchTag) -> Self {
        self.service.source.tag.get_or_init(|| tag);
        self
    }

    /// Denies the sessions for which `admits` is false, and leaves them out of lists. It is asked
    /// again for each attach when a session goes to another agent.
    #[doc(hidden)]
    #[must_use]
    pub fn only_for(mut self, admits: impl Fn(&SessionId) -> bool + Send + Sync + 'static) -> Self {
        self.service.filter = Some(Arc::new(admits));
        self
    }

    #[doc(hidden)]
    pub fn agent_id(&self) -> AgentId {
        self.service.source.id()
    }

    /// The name of its agent, once that has been asked.
    pub fn agent_name(&self) -> Option<&str> {
        Some(&self.service.source.known()?.name)
    }

    /// `None` until the agent has said.
    #[cfg(feature = "web")]
    pub(crate) fn takes_images(&self) -> Option<bool> {
        let capabilities = self.service.source.known()?.fields.get("agentCapabilities");
        Some(capabilities.is_some_and(|own| own["promptCapabilities"]["image"] == true))
    }

    #[cfg(feature = "web")]
    pub(crate) fn expect_forms(&self, with_links: bool) {
        if let Some(wrapper) = self.service.source.wrapper() {
            wrapper.expect_forms(with_links);
        }
    }

    #[cfg(feature = "web")]
    pub(crate) fn launch(&self) -> LaunchTag {
        self.service.source.tag.get().cloned().unwrap_or_default()
    }

    #[cfg(feature = "web")]
    pub(crate) fn runs(&self, session: &crate::session::Loaded) -> bool {
        std::ptr::eq(&*self.service.source, session.source().base())
    }

    /// The host that is served.
    pub fn host(&self) -> &Host {
        &self.service.host
    }

    /// How many connections are open.
    pub fn connections(&self) -> usize {
        self.connections.used()
    }

    /// Serves one client until its input ends or the host shuts down. Its turns go on.
    ///
    /// `reader` is read on another thread, which lasts until a read returns.
    pub fn serve(
        &self,
        reader: impl Read + Send + 'static,
        writer: impl Write + Send,
        peer: Peer,
    ) -> Result<()> {
        self.serve_pair(reader, &mut Writes(writer), peer, AtEnd::Leave)
    }

    /// Like [`serve`](Self::serve), to a socket or a pipe. A wrapped agent's updates get there
    /// sooner, since the thread that reads them can write what needs no wait.
    pub fn serve_descriptor(
        &self,
        reader: impl Read + Send + 'static,
        writer: impl Into<OwnedFd>,
        peer: Peer,
    ) -> Result<()> {
        let mut writer = Arc::new(File::from(writer.into()));
        self.serve_pair(reader, &mut writer, peer, AtEnd::Leave)
    }

    /// Like [`serve`](Self::serve), for a process that lives for one client. When the input ends it
    /// shuts the host down, which cancels open turns, and it answers every request that it has
    /// read. It fails if [`Host::shutdown`] does.
    pub fn serve_and_shut_down(
        &self,
        reader: impl Read + Send + 'static,
        writer: impl Write + Send,
        peer: Peer,
    ) -> Result<()> {
        self.serve_pair(reader, &mut Writes(writer), peer, AtEnd::ShutDown)?;
        self.host().shutdown()
    }

    /// [`serve_and_shut_down`](Self::serve_and_shut_down) on standard input and output. Print
    /// nothing else there.
    pub fn serve_stdio(&self) -> Result<()> {
        // `Stdout` would look for line ends in every batch, and split its writes at them.
        let stdout = io::stdout()
            .as_fd()
            .try_clone_to_owned()
            .map_err(|error| Error::io("use standard output", error))?;
        let (mut stdout, peer) = (Arc::new(File::from(stdout)), Peer::new(Transport::Stdio));
        self.serve_pair(io::stdin(), &mut stdout, peer, AtEnd::ShutDown)?;
        self.host().shutdown()
    }

    fn serve_pair(
        &self,
        reader: impl Read + Send + 'static,
        sink: &mut dyn Sink,
        peer: Peer,
        at_end: AtEnd,
    ) -> Result<()> {
        let _connection = self.connections.take()?;
        acp::serve(
            &self.service,
            ConnectionInfo {
                at_end,
                ..self.info(peer)
            },
            Lines::new(reader),
            sink,
        )
    }

    /// Serves a connection that has a policy of its own.
    #[cfg(feature = "web")]
    pub(crate) fn serve_as(
        &self,
        info: ConnectionInfo,
        source: impl crate::jsonrpc::Source + 'static,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        let _connection = self.connections.take()?;
        acp::serve(&self.service, info, source, sink)
    }

    pub(crate) fn info(&self, peer: Peer) -> ConnectionInfo {
        let grant_expiry =
            matches!(peer.transport, Transport::WebSocket | Transport::Unknown).then(Arc::default);
        ConnectionInfo {
            peer,
            admission: self.host().inner.admission.clone(),
            grant_expiry,
            at_end: AtEnd::Leave,
        }
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server")
            .field("connections", &self.connections())
            .finish_non_exhaustive()
    }
}
