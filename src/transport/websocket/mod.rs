//! The WebSocket listener: the upgrade, and the limits on connections that hold no grant.

mod frames;

use std::io;
use std::net::{TcpListener, TcpStream, ToSocketAddrs};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tungstenite::handshake::server::{Callback, ErrorResponse, Request, Response};
use tungstenite::http::{HeaderValue, StatusCode, header};
use tungstenite::protocol::Role;

pub(crate) use self::frames::{Pulse, split};
use super::listener::{Accepted, Acceptor, Listener};
use super::server::Server;
use crate::access::{Admission, Peer, Policy, Transport};
use crate::acp::{self, Standing, Terms};
use crate::error::{Error, Result};
use crate::id::random_hex;
use crate::threads::Quota;

/// Who may connect to a WebSocket listener.
#[derive(Debug, Clone)]
#[must_use]
pub struct WebSocketOptions {
    admission: Admission,
    origins: Vec<String>,
}

impl WebSocketOptions {
    /// Connections are judged by `policy`, usually a [`TokenPolicy`](crate::access::TokenPolicy),
    /// and never by the host's.
    pub fn new(policy: impl Policy) -> Self {
        Self {
            admission: Admission::Custom(Arc::new(policy)),
            origins: Vec::new(),
        }
    }

    /// Lets web pages of this origin connect, such as `https://example.com`. By default none may.
    pub fn allow_origin(mut self, origin: impl Into<String>) -> Self {
        self.origins
            .push(origin.into().trim_end_matches('/').to_owned());
        self
    }
}

impl Server {
    /// Listens for WebSocket clients at `ws://ADDRESS/acp`. There is no TLS; leave that to a proxy
    /// or a tunnel.
    pub fn listen_websocket(
        &self,
        address: impl ToSocketAddrs,
        options: WebSocketOptions,
    ) -> Result<Listener> {
        let bind = || {
            TcpListener::bind(address).and_then(|socket| {
                Ok((
                    socket.set_nonblocking(true).and(socket.local_addr())?,
                    socket,
                ))
            })
        };
        let (address, socket) =
            bind().map_err(|error| Error::io("listen for WebSockets", error))?;
        let limits = self.host().limits();
        let guests = Quota::new("guest_connections", limits.guest_connections);
        let share = Quota::new("connections", limits.connections - limits.connections / 16);
        Listener::start(
            Bound {
                socket,
                server: self.clone(),
                options: Arc::new(options),
                guests,
                share,
            },
            Some(address),
        )
    }
}

struct Bound {
    socket: TcpListener,
    server: Server,
    options: Arc<WebSocketOptions>,
    guests: Quota,
    /// Less than all of the server's connections, so that the holder of a token cannot lock the
    /// owner out.
    share: Quota,
}

impl AsFd for Bound {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Acceptor for Bound {
    fn accept(&mut self) -> io::Result<Option<Accepted>> {
        let socket = Arc::new(self.socket.accept()?.0);
        socket.set_nonblocking(false)?;
        socket.set_nodelay(true)?;
        let take = || {
            Ok::<_, Error>((
                self.guests.take()?,
                [self.share.take()?, self.server.connections.take()?],
            ))
        };
        let (guest, permit) = match take() {
            Ok(permits) => permits,
            Err(limit) => {
                let why = limit.to_string();
                let refusal = format!(
                    "HTTP/1.1 503 Service Unavailable\r\nContent-Length: {}\r\n\r\n{why}",
                    why.len()
                );
                drop(io::Write::write_all(&mut &*socket, refusal.as_bytes()));
                return Ok(None);
            }
        };
        let limits = self.server.host().limits();
        let (standing, pulse) = (
            Arc::<Standing>::default(),
            Arc::new(Pulse::new(limits.ping_interval)),
        );
        let guest = Arc::new(Mutex::new(Some(guest)));
        let watch = {
            let (standing, pulse, guest) = (
                Arc::clone(&standing),
                Arc::clone(&pulse),
                Arc::downgrade(&guest),
            );
            let (timeout, mut last_grant) = (limits.guest_timeout, Instant::now());
            move || {
                if standing.holds_grant() {
                    last_grant = Instant::now();
                    guest.upgrade().and_then(|guest| guest.lock().take());
                }
                last_grant.elapsed() < timeout && pulse.is_beating()
            }
        };
        let (server, options, stream) = (
            self.server.clone(),
            Arc::clone(&self.options),
            Arc::clone(&socket),
        );
        let serve = move || {
            // In this order, so that a connection which is no longer counted holds no other place.
            let _permits = (guest, permit);
            if let Err(error) = upgrade_and_serve(&server, &options, &stream, standing, pulse) {
                tracing::debug!(%error, "a connection failed");
            }
        };
        Ok(Some(Accepted {
            socket,
            serve: Box::new(serve),
            watch: Some(Box::new(watch)),
        }))
    }
}

fn upgrade_and_serve(
    server: &Server,
    options: &WebSocketOptions,
    socket: &Arc<TcpStream>,
    standing: Arc<Standing>,
    pulse: Arc<Pulse>,
) -> Result<()> {
    let mut peer = Peer::new(Transport::WebSocket);
    let upgrade = Upgrade {
        options,
        connection_id: random_hex::<16>()?,
        peer: &mut peer,
    };
    // The handshake's own error may quote the request, and with it a token.
    let config = tungstenite::protocol::WebSocketConfig::default().read_buffer_size(0);
    tungstenite::accept_hdr_with_config(&**socket, upgrade, Some(config))
        .map_err(|_| Error::invalid("the upgrade was refused"))?;
    let (source, mut sink) = split(socket, Role::Server, pulse);
    let terms = Terms {
        admission: options.admission.clone(),
        standing: Some(standing),
        ..server.terms(peer)
    };
    acp::serve(&server.service, terms, source, &mut sink)
}

struct Upgrade<'a> {
    options: &'a WebSocketOptions,
    connection_id: String,
    peer: &'a mut Peer,
}

impl Callback for Upgrade<'_> {
    fn on_request(
        self,
        request: &Request,
        mut response: Response,
    ) -> Result<Response, ErrorResponse> {
        let refuse = |status: StatusCode, why: &str| {
            let mut refusal = ErrorResponse::new(Some(why.to_owned()));
            *refusal.status_mut() = status;
            refusal
                .headers_mut()
                .insert(header::CONTENT_LENGTH, why.len().into());
            refusal
        };
        if request.uri().path() != "/acp" {
            return Err(refuse(StatusCode::NOT_FOUND, "the path is /acp"));
        }
        // A browser lets any page open a WebSocket to localhost, but always says whose page it is.
        let is_allowed = |origin: &HeaderValue| {
            self.options
                .origins
                .iter()
                .any(|ok| ok.as_bytes().eq_ignore_ascii_case(origin.as_bytes()))
        };
        if !request
            .headers()
            .get_all(header::ORIGIN)
            .iter()
            .all(is_allowed)
        {
            return Err(refuse(StatusCode::FORBIDDEN, "this origin is not allowed"));
        }
        let credentials = request
            .headers()
            .get(header::AUTHORIZATION)
            .and_then(|value| value.to_str().ok()?.split_once(' '));
        if let Some((_, token)) =
            credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        {
            *self.peer = self.peer.clone().with_token(token.trim());
        }
        response.headers_mut().extend(
            self.connection_id
                .parse()
                .map(|id| (header::HeaderName::from_static("acp-connection-id"), id)),
        );
        Ok(response)
    }
}
