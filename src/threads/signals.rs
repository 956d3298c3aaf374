//! Keeps a host's signals off the library's threads, and that mask and its terminal off their
//! children.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// A thread raises these by its own fault, and blocking one would kill the process unreported.
const FAULTS: [libc::c_int; 7] = [
    libc::SIGABRT,
    libc::SIGBUS,
    libc::SIGFPE,
    libc::SIGILL,
    libc::SIGSEGV,
    libc::SIGSYS,
    libc::SIGTRAP,
];

/// A thread that `start` spawns inherits the mask, so no signal can reach it even for an instant.
pub(super) fn with_signals_blocked<T>(start: impl FnOnce() -> T) -> T {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: `sigfillset` initializes `all`, and `pthread_sigmask` initializes `before`.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        for fault in FAULTS {
            libc::sigdelset(all.as_mut_ptr(), fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), before.as_mut_ptr());
    }
    let started = start();
    // SAFETY: `before` was initialized above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
    started
}

/// A process inherits the mask of the thread that starts it, and would ignore SIGTERM.
pub(crate) fn with_clean_signal_mask(command: &mut Command) -> &mut Command {
    let unblock = || {
        let mut none = MaybeUninit::uninit();
        // SAFETY: `sigemptyset` initializes the set.
        unsafe {
            libc::sigemptyset(none.as_mut_ptr());
            libc::sigprocmask(libc::SIG_SETMASK, none.as_ptr(), std::ptr::null_mut());
        }
        Ok(())
    };
    // SAFETY: both of its calls are async-signal-safe, as all between fork and exec must be.
    unsafe { command.pre_exec(unblock) }
}

/// In a process group of its own, a child that read our terminal would be stopped, and all of its
/// group with it. Without one, opening `/dev/tty` just fails.
pub(crate) fn without_terminal(command: &mut Command) -> &mut Command {
    let leave = || {
        // SAFETY: the path ends with a NUL, and the descriptor is our own.
        unsafe {
            let terminal = libc::open(c"/dev/tty".as_ptr(), libc::O_RDWR | libc::O_NONBLOCK);
            if terminal >= 0 {
                libc::ioctl(terminal, libc::TIOCNOTTY as _);
                libc::close(terminal);
            }
        }
        Ok(())
    };
    // SAFETY: its calls are plain system calls, which take no lock and allocate nothing.
    unsafe { command.pre_exec(leave) }
}
