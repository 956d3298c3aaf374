//! What a store implements. Both traits gain only methods that have a default.

use std::io;

use crate::id::SessionId;

/// Holds files for each session. Anyone may read them, and one [`Writer`] at a time changes them.
///
/// A file's name is 1 to 64 of `a-z`, `0-9`, `.` and `-`, and starts with a letter or a digit.
/// Its content is any bytes, at least one. Calls come from many threads and may block, but should
/// fail rather than wait for ever. A panic counts as an error. A change that has returned is seen by
/// every later call, from any process.
pub trait Store: Send + Sync + 'static {
    /// Every session that has a file, once each and in any order. Ones that have none may be among
    /// them.
    fn sessions(&self) -> io::Result<Vec<SessionId>>;

    /// The name and length of each file of a session, in any order. An unknown session has none.
    fn files(&self, session: &SessionId) -> io::Result<Vec<(String, u64)>>;

    /// A file's bytes from position `from` to its end, which are none if it is no longer than that.
    /// If there is no such file, the error is of kind [`NotFound`](io::ErrorKind::NotFound).
    ///
    /// During a replacement it gives the old content or the new. During an append it may give the
    /// first part of the new bytes.
    fn read(&self, session: &SessionId, file: &str, from: u64) -> io::Result<Vec<u8>>;

    /// Takes a session's lock, whether or not it has files. Returns `None` at once if another
    /// writer has it, in this process or any other. It is released when the writer is dropped or
    /// its process dies.
    fn lock(&self, session: &SessionId) -> io::Result<Option<Box<dyn Writer>>>;

    /// Whether a writer has the session's lock. Asking must not make a [`lock`](Self::lock) fail.
    fn is_locked(&self, session: &SessionId) -> io::Result<bool>;
}

/// Holds one session's lock, and changes its files.
///
/// **A change is durable when it returns `Ok`**: it survives a power cut. One that fails or is
/// interrupted may have had its effect, and harms nothing else. If the lock can be lost, as a lease
/// can, every change must fail from then on.
pub trait Writer: Send {
    /// Makes a file with this content, in place of any that has the name. If it is interrupted, the
    /// file is as it was or is the whole new one.
    fn replace(&mut self, file: &str, bytes: &[u8]) -> io::Result<()>;

    /// Adds bytes to the end of a file, whose length is `at`. If it is interrupted, the first `at`
    /// bytes are as they were, and up to `bytes.len()` bytes follow, of which any may be wrong.
    fn append(&mut self, file: &str, at: u64, bytes: &[u8]) -> io::Result<()>;

    /// Removes a file, all at once. It is no error if there is none.
    fn remove(&mut self, file: &str) -> io::Result<()>;
}
