//! TLS, by `rustls`. Its state cannot be split between a reader and a writer, so one thread for each
//! connection relays between the network and a socket pair, whose other end is used like any socket.

use std::fmt;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::SendFlags;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{
    ClientConfig, ClientConnection, Connection, RootCertStore, ServerConfig, ServerConnection,
};

use crate::error::{Error, Result};
use crate::threads::{self, Permit};
use crate::transport::socket::send;

/// What one TLS record holds.
const CHUNK: usize = 16 << 10;
/// How long the peer gets to read the rest once our side has closed.
const LINGER: Duration = Duration::from_secs(5);

/// A certificate and its private key, for [`WebSocketOptions::tls`](super::WebSocketOptions::tls).
#[derive(Clone)]
pub struct TlsIdentity(Arc<ServerConfig>);

impl TlsIdentity {
    /// Reads two PEM files: the certificate followed by its chain, and the key.
    pub fn load(certificate: impl AsRef<Path>, key: impl AsRef<Path>) -> Result<Self> {
        let (certificate, key) = (certificate.as_ref(), key.as_ref());
        let chain = read_certificates(certificate)?;
        let private = read_pem(key, "private key", PrivateKeyDer::from_pem_slice)?;
        let config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .and_then(|builder| {
                builder
                    .with_no_client_auth()
                    .with_single_cert(chain, private)
            })
            .map_err(|error| {
                let (certificate, key) = (certificate.display(), key.display());
                Error::Invalid(format!(
                    "cannot use {key} as the key of {certificate}: {error}"
                ))
            })?;
        Ok(Self(Arc::new(config)))
    }

    /// It returns at once. A failed handshake shows as the end of the input.
    pub(super) fn accept(&self, socket: TcpStream, permit: Permit) -> io::Result<UnixStream> {
        let tls = ServerConnection::new(Arc::clone(&self.0)).map_err(io::Error::other)?;
        Relay::start(tls.into(), socket, Some(permit))
    }
}

impl fmt::Debug for TlsIdentity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TlsIdentity").finish_non_exhaustive()
    }
}

fn read_pem<T>(
    path: &Path,
    what: &str,
    parse: impl FnOnce(&[u8]) -> Result<T, pem::Error>,
) -> Result<T> {
    let name = path.display();
    let text = std::fs::read(path).map_err(|error| Error::io(format!("read {name}"), error))?;
    // The parser's own error may quote a line of the key.
    parse(text.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&text))
        .map_err(|_| Error::Invalid(format!("{name} holds no {what} in unencrypted PEM")))
}

pub(crate) fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    read_pem(path, "certificate", |text| {
        let all: Vec<_> = CertificateDer::pem_slice_iter(text).collect::<Result<_, _>>()?;
        (Some(all).filter(|all| !all.is_empty())).ok_or(pem::Error::NoItemsFound)
    })
}

pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

/// The system's roots, or those in `SSL_CERT_FILE`.
pub(crate) fn trusted_roots() -> Result<Vec<CertificateDer<'static>>> {
    let mut found = rustls_native_certs::load_native_certs();
    let mut usable = RootCertStore::empty();
    found.certs.retain(|root| usable.add(root.clone()).is_ok());
    if found.certs.is_empty() {
        let cause = found.errors.first().map(|error| format!(": {error}"));
        let cause = cause.unwrap_or_else(|| "; install the system's, or set SSL_CERT_FILE".into());
        return Err(Error::Invalid(format!("no certificate is trusted{cause}")));
    }
    Ok(found.certs)
}

/// The client's side.
pub(super) struct Connector {
    config: Arc<ClientConfig>,
    name: ServerName<'static>,
}

impl Connector {
    pub(super) fn new(host: &str) -> Result<Self> {
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned())
            .map_err(|_| Error::Invalid(format!("{host:?} is not a host's name")))?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted_roots()?);
        let config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(Error::invalid)?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Self {
            config: Arc::new(config),
            name,
        })
    }

    /// The handshake is made here, so that its failure has a cause.
    pub(super) fn connect(&self, socket: TcpStream) -> io::Result<UnixStream> {
        let mut tls = ClientConnection::new(Arc::clone(&self.config), self.name.clone())
            .map_err(io::Error::other)?;
        while tls.is_handshaking() {
            tls.complete_io(&mut Network(&socket))?;
        }
        Relay::start(tls.into(), socket, None)
    }
}

/// Writes without SIGPIPE.
struct Network<'a>(&'a TcpStream);

impl Read for Network<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Network<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        send(self.0, bytes, SendFlags::empty())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Each direction reads only when it has passed on what it read before, so neither buffers more than
/// a few records, and neither waits for the other.
struct Relay {
    tls: Connection,
    network: TcpStream,
    plain: UnixStream,
    /// Decrypted, and not yet taken by our side.
    inbound: Vec<u8>,
    peer_has_ended: bool,
    we_have_ended: bool,
    /// Set once our side has closed altogether.
    deadline: Option<Instant>,
}

impl Relay {
    fn start(
        tls: Connection,
        network: TcpStream,
        permit: Option<Permit>,
    ) -> io::Result<UnixStream> {
        let (ours, plain) = UnixStream::pair()?;
        network.set_nonblocking(true)?;
        plain.set_nonblocking(true)?;
        let mut relay = Self {
            tls,
            network,
            plain,
            inbound: Vec::new(),
            peer_has_ended: false,
            we_have_ended: false,
            deadline: None,
        };
        let run = move || {
            if let Err(error) = relay.run() {
                tracing::debug!(%error, "a TLS connection failed");
                // It may be an alert that tells the peer why.
                drop(relay.tls.write_tls(&mut Network(&relay.network)));
            }
            drop(permit);
        };
        threads::spawn("tls", run).map_err(io::Error::other)?;
        Ok(ours)
    }

    fn run(&mut self) -> io::Result<()> {
        loop {
            let (received, sent) = (self.receive()?, self.transmit()?);
            let is_done = self.peer_has_ended && self.we_have_ended && !self.tls.wants_write();
            if is_done || self.deadline.is_some_and(|end| Instant::now() >= end) {
                return Ok(());
            }
            if !received && !sent {
                self.wait()?;
            }
        }
    }

    /// One step from the network to our side. Returns whether anything moved.
    fn receive(&mut self) -> io::Result<bool> {
        if !self.inbound.is_empty() {
            let taken = match unless_blocked(send(&self.plain, &self.inbound, SendFlags::empty())) {
                Ok(taken) => taken,
                // Our side reads no more, but what it wrote has still to be sent.
                Err(_) => Some(self.inbound.len()),
            };
            self.inbound.drain(..taken.unwrap_or(0));
            return Ok(taken.is_some());
        }
        if self.peer_has_ended {
            return Ok(false);
        }
        let mut chunk = [0; CHUNK];
        match unless_blocked(self.tls.reader().read(&mut chunk)) {
            Ok(Some(read @ 1..)) => self.inbound.extend(&chunk[..read]),
            Ok(None) => {
                if unless_blocked(self.tls.read_tls(&mut &self.network))?.is_none() {
                    return Ok(false);
                }
                self.tls.process_new_packets().map_err(io::Error::other)?;
            }
            // WebSockets mark their own end, so one without TLS's notice hides nothing.
            Ok(Some(0)) | Err(_) => {
                self.peer_has_ended = true;
                drop(self.plain.shutdown(Shutdown::Write));
            }
        }
        Ok(true)
    }

    /// One step from our side to the network. Returns whether anything moved.
    fn transmit(&mut self) -> io::Result<bool> {
        if self.tls.wants_write() {
            return Ok(unless_blocked(self.tls.write_tls(&mut Network(&self.network)))?.is_some());
        }
        if !self.takes_output() {
            return Ok(false);
        }
        let mut chunk = [0; CHUNK];
        match unless_blocked((&self.plain).read(&mut chunk)) {
            Ok(None) => return Ok(false),
            Ok(Some(read @ 1..)) => self.tls.writer().write_all(&chunk[..read])?,
            Ok(Some(0)) | Err(_) => {
                self.we_have_ended = true;
                self.tls.send_close_notify();
            }
        }
        Ok(true)
    }

    fn takes_output(&self) -> bool {
        !self.we_have_ended && !self.tls.wants_write() && !self.tls.is_handshaking()
    }

    fn wait(&mut self) -> io::Result<()> {
        let (mut network, mut plain) = (PollFlags::empty(), PollFlags::empty());
        network.set(
            PollFlags::IN,
            self.inbound.is_empty() && !self.peer_has_ended,
        );
        network.set(PollFlags::OUT, self.tls.wants_write());
        plain.set(PollFlags::IN, self.takes_output());
        plain.set(PollFlags::OUT, !self.inbound.is_empty());
        // A hang-up is reported unasked, and again and again. So a socket is left out unless it is
        // wanted, or ours and yet to hang up.
        let mut waits = Vec::new();
        let watches_plain = self.deadline.is_none() || !plain.is_empty();
        waits.extend(watches_plain.then(|| PollFd::new(&self.plain, plain)));
        waits.extend((!network.is_empty()).then(|| PollFd::new(&self.network, network)));
        let left = self
            .deadline
            .and_then(|end| Timespec::try_from(end.saturating_duration_since(Instant::now())).ok());
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut waits, left.as_ref()))?;
        if watches_plain && waits[0].revents().contains(PollFlags::HUP) {
            if self.tls.is_handshaking() {
                return Err(ErrorKind::ConnectionAborted.into());
            }
            self.deadline.get_or_insert(Instant::now() + LINGER);
        }
        Ok(())
    }
}

fn unless_blocked(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        other => other.map(Some),
    }
}
