//! Accepts connections, gives each its threads, and cuts off those that overstay.

use std::collections::HashMap;
use std::fmt;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::Shutdown;

use crate::error::{Error, Result};
use crate::threads;

/// How long a closing listener waits for the threads of the connections that it has cut off.
const CUT_OFF_TIMEOUT: Duration = Duration::from_secs(2);
/// How often watched connections are looked at. With none, the listener sleeps.
const WATCH_INTERVAL: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 250_000_000,
};
const ACCEPT_BACKOFF: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 50_000_000,
};

/// A listening socket, in non-blocking mode.
pub(super) trait Acceptor: AsFd + Send + 'static {
    /// How long connections get to send what they owe when the listener closes.
    const LINGER: Duration;
    /// Whether its connections stop reading once it is dropped. If not, the listener shuts their
    /// sockets down for reading.
    const ENDS_INPUT_ON_DROP: bool;

    /// `None` if the connection was turned away.
    fn accept(&mut self) -> io::Result<Option<Accepted>>;
}

pub(super) struct Accepted {
    pub(super) socket: Arc<dyn AsFd + Send + Sync>,
    pub(super) serve: Box<dyn FnOnce() + Send>,
    /// Says whether the connection may stay. It works however its threads are blocked.
    pub(super) watch: Option<Box<dyn FnMut() -> bool + Send>>,
}

#[derive(Default)]
struct Connections {
    open: Mutex<HashMap<u64, Open>>,
    one_ended: Condvar,
}

struct Open {
    socket: Arc<dyn AsFd + Send + Sync>,
    watch: Option<Box<dyn FnMut() -> bool + Send>>,
}

impl Open {
    fn shut(&self, how: Shutdown) {
        // It fails only if the peer has gone.
        let _ = rustix::net::shutdown(self.socket.as_fd(), how);
    }
}

/// A socket that is being served. Dropping it stops accepting and ends its connections; their turns
/// go on. The drop waits for clients to read what they are owed: up to 2 s on a Unix socket, and
/// 5 s on a WebSocket.
///
/// To answer open turns as well, shut the host down first.
#[must_use = "dropping a listener closes it"]
pub struct Listener {
    address: Option<SocketAddr>,
    /// Closing this wakes the accepting thread.
    running: Option<(OwnedFd, JoinHandle<()>)>,
    connections: Arc<Connections>,
    linger: Duration,
    acceptor_ends_input: bool,
}

impl Listener {
    pub(super) fn start<A: Acceptor>(acceptor: A, address: Option<SocketAddr>) -> Result<Self> {
        let (stopped, stop) = io::pipe().map_err(|error| Error::io("listen", error))?;
        let connections = Arc::<Connections>::default();
        let shared = Arc::clone(&connections);
        let thread = threads::spawn("listener", move || {
            accept_until(acceptor, &stopped.into(), &shared)
        })?;
        Ok(Self {
            address,
            running: Some((stop.into(), thread)),
            connections,
            linger: A::LINGER,
            acceptor_ends_input: A::ENDS_INPUT_ON_DROP,
        })
    }

    /// The address of a WebSocket listener, which tells the port if 0 was asked for.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.address
    }
}

fn accept_until(mut acceptor: impl Acceptor, stopped: &OwnedFd, connections: &Arc<Connections>) {
    let mut next_id = 0;
    loop {
        let watching = connections
            .open
            .lock()
            .values()
            .any(|open| open.watch.is_some());
        let mut waits = [
            PollFd::new(stopped, PollFlags::IN),
            PollFd::new(&acceptor, PollFlags::IN),
        ];
        let _interrupted = rustix::event::poll(&mut waits, watching.then_some(&WATCH_INTERVAL));
        if !waits[0].revents().is_empty() {
            return;
        }
        // Before the accept, so that a connection which has got its grant no longer takes a guest's
        // place.
        for open in connections.open.lock().values_mut() {
            if open.watch.take_if(|may_stay| !may_stay()).is_some() {
                open.shut(Shutdown::Both);
            }
        }
        match acceptor.accept() {
            Ok(Some(accepted)) => start(accepted, next_id, connections),
            Ok(None) => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => {
                // With no descriptor left the socket stays readable, and this loop would spin.
                tracing::warn!(%error, "cannot accept a connection");
                let _ = rustix::event::poll(
                    &mut [PollFd::new(stopped, PollFlags::IN)],
                    Some(&ACCEPT_BACKOFF),
                );
            }
        }
        next_id += 1;
    }
}

fn start(
    Accepted {
        socket,
        serve,
        watch,
    }: Accepted,
    id: u64,
    connections: &Arc<Connections>,
) {
    struct RemoveOnDrop(Arc<Connections>, u64);

    impl Drop for RemoveOnDrop {
        fn drop(&mut self) {
            if let Some(open) = self.0.open.lock().remove(&self.1) {
                open.shut(Shutdown::Both);
            }
            self.0.one_ended.notify_all();
        }
    }

    connections.open.lock().insert(id, Open { socket, watch });
    let entry = RemoveOnDrop(Arc::clone(connections), id);
    let started = threads::spawn("pump", move || {
        let _entry = entry;
        serve();
    });
    if let Err(error) = started {
        tracing::warn!(%error, "a connection was dropped");
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            threads::join(thread);
        }
        let mut open = self.connections.open.lock();
        if !self.acceptor_ends_input {
            for connection in open.values() {
                connection.shut(Shutdown::Read);
            }
        }
        let one_ended = &self.connections.one_ended;
        one_ended.wait_while_for(&mut open, |open| !open.is_empty(), self.linger);
        for connection in open.values() {
            connection.shut(Shutdown::Both);
        }
        one_ended.wait_while_for(&mut open, |open| !open.is_empty(), CUT_OFF_TIMEOUT);
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listener")
            .field("address", &self.address)
            .finish_non_exhaustive()
    }
}
