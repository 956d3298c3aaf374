//! The reading side of a socket, with a way to end a wait that leaves the socket usable.
//!
//! `shutdown` would also end the wait, but then the peer's Close could not be read, and the kernel
//! may answer further input with a reset, which discards what the peer has not yet received.

use std::io::{self, PipeReader, Read};
use std::net::Shutdown;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec};

use super::stream::Stream;

pub(super) struct Input {
    socket: Arc<Stream>,
    /// When a byte last came from the peer.
    last_heard: Arc<Mutex<Instant>>,
    pub(super) wait: Wait,
}

/// When a read fails for lack of input.
pub(super) enum Wait {
    /// Once this pipe's other end is closed, even if there is input.
    UntilClosed(Arc<PipeReader>),
    /// At this time, even if there is input.
    Until(Instant),
    /// After a silence this long.
    For(Duration),
}

impl Input {
    pub(super) fn new(socket: &Arc<Stream>, wait: Wait) -> Self {
        Self {
            socket: Arc::clone(socket),
            last_heard: Arc::new(Mutex::new(Instant::now())),
            wait,
        }
    }

    pub(super) fn socket(&self) -> &Arc<Stream> {
        &self.socket
    }

    pub(super) fn last_heard(&self) -> Arc<Mutex<Instant>> {
        Arc::clone(&self.last_heard)
    }

    /// Ends our output, and reads until the peer ends its own. Closing a socket that has unread
    /// input would reset it.
    pub(super) fn discard_until_end(&mut self, deadline: Instant) {
        self.wait = Wait::Until(deadline);
        drop(self.socket.shutdown(Shutdown::Write));
        drop(io::copy(self, &mut io::sink()));
    }

    fn wait_for_input(&self) -> io::Result<()> {
        let socket = PollFd::new(&*self.socket, PollFlags::IN);
        let timeout = match &self.wait {
            Wait::UntilClosed(pipe) => {
                let mut waits = [PollFd::new(&**pipe, PollFlags::IN), socket];
                rustix::event::poll(&mut waits, None)?;
                if waits[0].revents().is_empty() {
                    return Ok(());
                }
                return Err(io::ErrorKind::ConnectionAborted.into());
            }
            Wait::Until(deadline) => deadline.saturating_duration_since(Instant::now()),
            Wait::For(silence) => *silence,
        };
        let timespec = Timespec::try_from(timeout).ok();
        if timeout.is_zero() || rustix::event::poll(&mut [socket], timespec.as_ref())? == 0 {
            return Err(io::ErrorKind::TimedOut.into());
        }
        Ok(())
    }
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self
                .wait_for_input()
                .and_then(|()| (&*self.socket).read(buffer))
            {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
                Ok(read) => {
                    *self.last_heard.lock() = Instant::now();
                    return Ok(read);
                }
            }
        }
    }
}
