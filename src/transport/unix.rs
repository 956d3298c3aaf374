//! Unix sockets.

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::listener::{Accepted, Acceptor, Listener};
use super::server::Server;
use super::socket::{SocketReader, SocketSink};
use crate::access::{Peer, Transport};
use crate::acp;
use crate::error::{Error, Result};
use crate::jsonrpc::{self, Lines, Sink};
use crate::random::random_hex;

/// Connects to a Unix socket, however long its path is.
pub fn connect_unix(path: impl AsRef<Path>) -> io::Result<UnixStream> {
    by_short_path(path.as_ref(), |path| UnixStream::connect(path))
}

/// A socket address holds about a hundred bytes, so a longer path is reached through a link to its
/// directory.
fn by_short_path<T>(path: &Path, using: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let absolute = std::path::absolute(path)?;
    let (Err(_), Some(directory), Some(name)) = (
        SocketAddr::from_pathname(path),
        absolute.parent(),
        path.file_name(),
    ) else {
        return using(path);
    };
    let link = Path::new("/tmp").join(format!(
        ".rejoin-{}",
        random_hex::<8>().map_err(io::Error::other)?
    ));
    std::os::unix::fs::symlink(directory, &link)?;
    let used = using(&link.join(name));
    fs::remove_file(link).and(used)
}

impl Server {
    /// Listens on a Unix socket of mode 0600. A stale socket is replaced, and the path may be of
    /// any length.
    pub fn listen_unix(&self, path: impl AsRef<Path>) -> Result<Listener> {
        let server = self.clone();
        listen_unix_with(path.as_ref(), move |socket| server.admit_unix(socket))
    }

    fn admit_unix(&self, socket: Arc<UnixStream>) -> Option<Serve> {
        let mut sink = SocketSink(Arc::clone(&socket));
        let permit = match self.connections.take() {
            Ok(permit) => permit,
            Err(limit) => {
                drop(sink.write(jsonrpc::response("null", Err(&limit.into())).as_bytes()));
                return None;
            }
        };
        let info = self.info(unix_peer(&socket));
        let (service, source) = (self.service.clone(), Lines::new(SocketReader(socket)));
        Some(Box::new(move || {
            let _permit = permit;
            if let Err(error) = acp::serve(&service, info, source, &mut sink) {
                tracing::debug!(%error, "a connection failed");
            }
        }))
    }
}

pub(crate) fn unix_peer(socket: &UnixStream) -> Peer {
    let uid = peer_uid(socket);
    Peer::new(Transport::Unix { uid })
}

type Serve = Box<dyn FnOnce() + Send>;

/// `admit` must not block. What it returns is run on a thread of its own.
pub(crate) fn listen_unix_with(
    path: &Path,
    admit: impl Fn(Arc<UnixStream>) -> Option<Serve> + Send + 'static,
) -> Result<Listener> {
    let bind = || {
        let is_socket = fs::symlink_metadata(path).is_ok_and(|found| found.file_type().is_socket());
        if is_socket
            && connect_unix(path)
                .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
        {
            fs::remove_file(path)?;
        }
        let socket = by_short_path(path, |path| UnixListener::bind(path))?;
        let bound = UnixAcceptor {
            socket,
            admit: Box::new(admit),
            inode: fs::metadata(path)?.ino(),
            path: std::path::absolute(path)?,
        };
        // Until this takes hold, the policy's check of the peer's user id is the only guard; it is
        // enough.
        fs::set_permissions(path, Permissions::from_mode(0o600))?;
        bound.socket.set_nonblocking(true).map(|()| bound)
    };
    Listener::start(
        bind().map_err(|error| Error::io(format!("listen on {}", path.display()), error))?,
        None,
    )
}

struct UnixAcceptor {
    socket: UnixListener,
    admit: Box<dyn Fn(Arc<UnixStream>) -> Option<Serve> + Send>,
    path: PathBuf,
    inode: u64,
}

impl AsFd for UnixAcceptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Acceptor for UnixAcceptor {
    const LINGER: Duration = Duration::from_secs(2);
    const ENDS_INPUT_ON_DROP: bool = false;

    fn accept(&mut self) -> io::Result<Option<Accepted>> {
        let socket = Arc::new(self.socket.accept()?.0);
        // On macOS it would inherit the listener's mode.
        socket.set_nonblocking(false)?;
        let serve = (self.admit)(Arc::clone(&socket));
        Ok(serve.map(|serve| Accepted {
            socket,
            serve,
            watch: None,
        }))
    }
}

impl Drop for UnixAcceptor {
    fn drop(&mut self) {
        // A successor may have put its own socket there.
        if fs::metadata(&self.path).is_ok_and(|found| found.ino() == self.inode) {
            drop(fs::remove_file(&self.path));
        }
    }
}

#[cfg(target_os = "linux")]
fn peer_uid(socket: &UnixStream) -> Option<u32> {
    use nix::sys::socket::{getsockopt, sockopt};
    getsockopt(socket, sockopt::PeerCredentials)
        .ok()
        .map(|peer| peer.uid())
}

#[cfg(not(target_os = "linux"))]
fn peer_uid(socket: &UnixStream) -> Option<u32> {
    nix::unistd::getpeereid(socket)
        .ok()
        .map(|(uid, _)| uid.as_raw())
}
