//! Who is at the other end of a Unix socket, as the kernel tells it.

use std::os::unix::net::UnixStream;

use nix::sys::socket::{getsockopt, sockopt};
use rustix::process::Pid;

/// `None` if the process is in a pid namespace that we cannot see into.
pub fn pid(socket: &UnixStream) -> Option<Pid> {
    #[cfg(target_os = "linux")]
    let pid = getsockopt(socket, sockopt::PeerCredentials).ok()?.pid();
    #[cfg(not(target_os = "linux"))]
    let pid = getsockopt(socket, sockopt::LocalPeerPid).ok()?;
    Pid::from_raw(pid)
}

pub fn is_our_user(socket: &UnixStream) -> bool {
    #[cfg(target_os = "linux")]
    let uid = getsockopt(socket, sockopt::PeerCredentials).map(|peer| peer.uid());
    #[cfg(not(target_os = "linux"))]
    let uid = nix::unistd::getpeereid(socket).map(|(uid, _)| uid.as_raw());
    uid == Ok(rustix::process::geteuid().as_raw())
}
