//! Reads and writes a C host's descriptors: interruptibly, without SIGPIPE, and only while the call
//! lasts.

use std::ffi::c_int;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::FileType;
use rustix::io::{Errno, retry_on_intr};
use rustix::net::SendFlags;

/// How long a client may take nothing, once the host has closed, before it is given up.
const PATIENCE: Timespec = Timespec {
    tv_sec: 1,
    tv_nsec: 0,
};

/// Only for an argument from C, which keeps it open during the call.
pub(super) fn borrow<'a>(descriptor: c_int) -> io::Result<BorrowedFd<'a>> {
    // SAFETY: `F_GETFD` takes no pointer, and fails for a number that is not open.
    if unsafe { libc::fcntl(descriptor, libc::F_GETFD) } == -1 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: It is open, and no export keeps it past its return.
    Ok(unsafe { BorrowedFd::borrow_raw(descriptor) })
}

/// The server's reading thread outlives the call. Dropping this wakes it and takes the descriptor
/// away.
pub(super) struct Tap {
    stop: Option<PipeWriter>,
    source: Arc<Mutex<Option<(OwnedFd, PipeReader)>>>,
}

pub(super) struct Input(Arc<Mutex<Option<(OwnedFd, PipeReader)>>>);

impl Tap {
    pub(super) fn open(input: BorrowedFd<'_>) -> io::Result<(Self, Input)> {
        let (stopped, stop) = io::pipe()?;
        let source = Arc::new(Mutex::new(Some((input.try_clone_to_owned()?, stopped))));
        Ok((
            Self {
                stop: Some(stop),
                source: Arc::clone(&source),
            },
            Input(source),
        ))
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        // Closing alone would not wake it if a forked child has the pipe too. The reading end is
        // open, so no SIGPIPE.
        drop(self.stop.take().map(|mut stop| stop.write(&[0])));
        self.source.lock().take();
    }
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let source = self.0.lock();
        let Some((input, stopped)) = &*source else {
            return Ok(0);
        };
        loop {
            let mut waits = [
                PollFd::new(stopped, PollFlags::IN),
                PollFd::new(input, PollFlags::IN),
            ];
            retry_on_intr(|| poll(&mut waits, None))?;
            if !waits[0].revents().is_empty() {
                return Ok(0);
            }
            match rustix::io::read(input, &mut *buffer) {
                Err(Errno::AGAIN | Errno::INTR) => {}
                read => return Ok(read?),
            }
        }
    }
}

/// Never blocks inside a write, and leaves the descriptor's flags alone: other processes may share
/// them.
pub(super) struct Output<'a> {
    output: BorrowedFd<'a>,
    is_socket: bool,
    host_closed: &'a AtomicBool,
}

impl<'a> Output<'a> {
    pub(super) fn new(output: BorrowedFd<'a>, host_closed: &'a AtomicBool) -> io::Result<Self> {
        let is_socket =
            FileType::from_raw_mode(rustix::fs::fstat(output)?.st_mode) == FileType::Socket;
        Ok(Self {
            output,
            is_socket,
            host_closed,
        })
    }

    fn write_some(&self, bytes: &[u8]) -> rustix::io::Result<usize> {
        loop {
            if retry_on_intr(|| {
                poll(
                    &mut [PollFd::new(&self.output, PollFlags::OUT)],
                    Some(&PATIENCE),
                )
            })? == 0
            {
                if self.host_closed.load(SeqCst) {
                    return Err(Errno::CONNRESET);
                }
                continue;
            }
            let written = if self.is_socket {
                rustix::net::send(self.output, bytes, SendFlags::DONTWAIT)
            } else {
                // A pipe that polls as writable has room for this much.
                rustix::io::write(
                    self.output,
                    &bytes[..bytes.len().min(rustix::pipe::PIPE_BUF)],
                )
            };
            if !matches!(written, Err(Errno::AGAIN | Errno::INTR)) {
                return written;
            }
        }
    }
}

impl Write for Output<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut rest = bytes;
        without_sigpipe(self.output, || {
            while !rest.is_empty() {
                rest = &rest[self.write_some(rest)?..];
            }
            Ok(())
        })?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Blocks the signal on this thread, and takes back the one that `write` raised. The host's handler
/// is left alone.
#[cfg(not(target_vendor = "apple"))]
fn without_sigpipe(
    _: BorrowedFd<'_>,
    write: impl FnOnce() -> rustix::io::Result<()>,
) -> rustix::io::Result<()> {
    // SAFETY: A signal set is plain data, each pointer is to a local, and only this thread's mask
    // changes.
    let (sigpipe, before) = unsafe {
        let (mut sigpipe, mut before) = std::mem::zeroed();
        libc::sigemptyset(&mut sigpipe);
        libc::sigaddset(&mut sigpipe, libc::SIGPIPE);
        libc::pthread_sigmask(libc::SIG_BLOCK, &sigpipe, &mut before);
        (sigpipe, before)
    };
    let written = write();
    // SAFETY: As above; a zeroed `timespec` means no wait.
    unsafe {
        if written == Err(Errno::PIPE) {
            libc::sigtimedwait(&sigpipe, std::ptr::null_mut(), &std::mem::zeroed());
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
    }
    written
}

/// Here the signal goes to the process and not to the thread, but a descriptor can opt out of it.
#[cfg(target_vendor = "apple")]
fn without_sigpipe(
    output: BorrowedFd<'_>,
    write: impl FnOnce() -> rustix::io::Result<()>,
) -> rustix::io::Result<()> {
    const F_SETNOSIGPIPE: c_int = 73;
    // SAFETY: The descriptor is open, and the command takes no pointer.
    unsafe { libc::fcntl(std::os::fd::AsRawFd::as_raw_fd(&output), F_SETNOSIGPIPE, 1) };
    write()
}
