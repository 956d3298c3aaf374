//! Logs each change to the disk, and serves reads from memory.
//!
//! An entry is a checksum (4 bytes), its body's length (8), and the body: an operation (1), the
//! session, a newline, the file, a newline and the bytes. A torn entry has the wrong checksum, which
//! makes every change atomic. A store for real use would also compact its log, and tell damage from
//! a torn end.

use std::collections::{HashMap, HashSet};
use std::io::{self, ErrorKind};
use std::sync::Arc;

use parking_lot::Mutex;
use rejoin::SessionId;
use rejoin::store::{Store, Writer};

use crate::disk::Disk;

const REPLACE: u8 = b'r';
const APPEND: u8 = b'a';
const REMOVE: u8 = b'x';

/// Clones share the log. One process has the file, so the sessions' locks can be in memory.
#[derive(Clone)]
pub struct LogStore(Arc<Mutex<Log>>);

struct Log {
    disk: Box<dyn Disk>,
    /// Nothing is logged after a failure, since an entry behind a torn one would never be read.
    has_failed: bool,
    sessions: Sessions,
    locked: HashSet<SessionId>,
}

type Sessions = HashMap<SessionId, HashMap<String, Vec<u8>>>;

impl LogStore {
    pub fn open(mut disk: impl Disk) -> io::Result<Self> {
        let bytes = disk.read_all()?;
        let mut sessions = Sessions::new();
        let mut rest = bytes.as_slice();
        while let Some((body, after)) = split_entry(rest) {
            apply(&mut sessions, body).ok_or(ErrorKind::InvalidData)?;
            rest = after;
        }
        disk.truncate((bytes.len() - rest.len()) as u64)?;
        disk.sync()?;
        Ok(Self(Arc::new(Mutex::new(Log {
            disk: Box::new(disk),
            has_failed: false,
            sessions,
            locked: HashSet::new(),
        }))))
    }
}

impl Store for LogStore {
    fn sessions(&self) -> io::Result<Vec<SessionId>> {
        Ok(self.0.lock().sessions.keys().cloned().collect())
    }

    fn files(&self, session: &SessionId) -> io::Result<Vec<(String, u64)>> {
        let log = self.0.lock();
        let files = log.sessions.get(session).into_iter().flatten();
        Ok(files
            .map(|(name, bytes)| (name.clone(), bytes.len() as u64))
            .collect())
    }

    fn read(&self, session: &SessionId, file: &str, from: u64) -> io::Result<Vec<u8>> {
        let log = self.0.lock();
        let bytes = log.sessions.get(session).and_then(|files| files.get(file));
        let bytes = bytes.ok_or(ErrorKind::NotFound)?;
        Ok(bytes.get(from as usize..).unwrap_or_default().to_vec())
    }

    fn lock(&self, session: &SessionId) -> io::Result<Option<Box<dyn Writer>>> {
        if !self.0.lock().locked.insert(session.clone()) {
            return Ok(None);
        }
        Ok(Some(Box::new(LogWriter {
            store: self.clone(),
            session: session.clone(),
        })))
    }

    fn is_locked(&self, session: &SessionId) -> io::Result<bool> {
        Ok(self.0.lock().locked.contains(session))
    }
}

struct LogWriter {
    store: LogStore,
    session: SessionId,
}

impl LogWriter {
    fn commit(&self, operation: u8, file: &str, bytes: &[u8]) -> io::Result<()> {
        let names = format!("{}\n{file}\n", self.session);
        let body = [&[operation], names.as_bytes(), bytes].concat();
        let checksum = crc_fast::crc32_iscsi(&body).to_le_bytes();
        let len = (body.len() as u64).to_le_bytes();

        let mut log = self.store.0.lock();
        if std::mem::replace(&mut log.has_failed, true) {
            return Err(io::Error::other("the log has failed; open it again"));
        }
        log.disk.append(&[&checksum[..], &len, &body].concat())?;
        log.disk.sync()?;
        log.has_failed = false;
        Ok(apply(&mut log.sessions, &body).ok_or(ErrorKind::InvalidInput)?)
    }
}

impl Writer for LogWriter {
    fn replace(&mut self, file: &str, bytes: &[u8]) -> io::Result<()> {
        self.commit(REPLACE, file, bytes)
    }

    fn append(&mut self, file: &str, _at: u64, bytes: &[u8]) -> io::Result<()> {
        self.commit(APPEND, file, bytes)
    }

    fn remove(&mut self, file: &str) -> io::Result<()> {
        self.commit(REMOVE, file, &[])
    }
}

impl Drop for LogWriter {
    fn drop(&mut self) {
        self.store.0.lock().locked.remove(&self.session);
    }
}

/// The body of the first entry and what follows it, if that entry is whole.
fn split_entry(log: &[u8]) -> Option<(&[u8], &[u8])> {
    let (checksum, rest) = log.split_first_chunk()?;
    let (len, rest) = rest.split_first_chunk()?;
    let (body, rest) = rest.split_at_checked(u64::from_le_bytes(*len) as usize)?;
    // Zeros would pass for an empty entry.
    let is_whole = !body.is_empty() && crc_fast::crc32_iscsi(body).to_le_bytes() == *checksum;
    is_whole.then_some((body, rest))
}

fn apply(sessions: &mut Sessions, body: &[u8]) -> Option<()> {
    let (operation, rest) = body.split_first()?;
    let mut parts = rest.splitn(3, |byte| *byte == b'\n');
    let session = str::from_utf8(parts.next()?).ok()?.parse().ok()?;
    let file = str::from_utf8(parts.next()?).ok()?.to_owned();
    let bytes = parts.next()?;
    let files = sessions.entry(session).or_default();
    match *operation {
        REPLACE => drop(files.insert(file, bytes.to_vec())),
        APPEND => files.entry(file).or_default().extend_from_slice(bytes),
        REMOVE => drop(files.remove(&file)),
        _ => return None,
    }
    Some(())
}
