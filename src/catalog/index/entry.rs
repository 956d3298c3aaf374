//! One session's line in the index.

use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::id::{Owner, SessionId};

/// The numbers before the id, and the spaces between them.
const ID_AT: usize = 63;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Entry {
    pub(crate) id: SessionId,
    /// The time of its last record, in Unix milliseconds.
    pub(crate) ts: u64,
    pub(crate) state: State,
    pub(crate) hashes: Hashes,
}

#[derive(Debug, Clone, Copy, PartialEq)]
#[repr(u8)]
pub(crate) enum State {
    /// The entry holds until a host loads the session.
    Closed = b'c',
    /// It is loaded, or cannot be read, so it is looked at for every page.
    Unsettled = b'u',
    Removed = b'r',
}

/// Enough to pass over most sessions that a filter leaves out, without opening them.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Hashes {
    /// Of the folder as it was named, and with its symbolic links resolved.
    cwd: [u32; 2],
    /// 0 for none.
    agent: u32,
    /// 0 for none.
    pub(super) owner: u64,
}

impl Hashes {
    pub(crate) fn of(cwd: Option<&Path>, agent: Option<&str>, owner: Option<&Owner>) -> Self {
        let hash = |bytes: &[u8]| crc_fast::crc32_iscsi(bytes).max(1);
        let of_path = |path: &Path| hash(path.components().as_path().as_os_str().as_bytes());
        let both = |cwd: &Path| {
            [
                of_path(cwd),
                of_path(cwd.canonicalize().as_deref().unwrap_or(cwd)),
            ]
        };
        Self {
            cwd: cwd.map_or([0; 2], both),
            agent: agent.map_or(0, |agent| hash(agent.as_bytes())),
            owner: owner.map_or(0, Owner::digest),
        }
    }

    /// False only if the session surely does not pass the filter that `wanted` was made of.
    pub(crate) fn may_match(self, wanted: Self) -> bool {
        (wanted.cwd == [0; 2] || wanted.cwd.iter().any(|hash| self.cwd.contains(hash)))
            && (wanted.agent == 0 || self.agent == 0 || wanted.agent == self.agent)
            && (wanted.owner == 0 || wanted.owner == self.owner)
    }
}

impl Entry {
    /// A session that is known only by its id.
    pub(crate) fn bare(id: &SessionId, state: State) -> Self {
        Self {
            id: id.clone(),
            ts: 0,
            state,
            hashes: Hashes::default(),
        }
    }

    /// Its place in the list, which runs from the highest down.
    pub(crate) fn order(&self) -> (u64, &SessionId) {
        (self.ts, &self.id)
    }

    pub(super) fn write(&self, out: &mut Vec<u8>) {
        let Self {
            id,
            ts,
            state,
            hashes:
                Hashes {
                    cwd: [named, resolved],
                    agent,
                    owner,
                },
        } = self;
        let state = char::from(*state as u8);
        // Writing to a `Vec` cannot fail.
        drop(writeln!(
            out,
            "{ts:016x} {state} {named:08x} {resolved:08x} {agent:08x} {owner:016x} {id}"
        ));
    }

    pub(super) fn parse(line: &[u8]) -> Option<Self> {
        let states = [State::Closed, State::Unsettled, State::Removed];
        Some(Self {
            id: str::from_utf8(line.get(ID_AT..)?).ok()?.parse().ok()?,
            ts: hex(line, 0, 16)?,
            state: states.into_iter().find(|state| *state as u8 == line[17])?,
            hashes: Self::parse_hashes(line)?,
        })
    }

    /// Cheaper than `parse`, for the lines that a filter passes over.
    pub(super) fn parse_hashes(line: &[u8]) -> Option<Hashes> {
        let hash = |at| hex(line, at, 8).map(|hash| hash as u32);
        Some(Hashes {
            cwd: [hash(19)?, hash(28)?],
            agent: hash(37)?,
            owner: hex(line, 46, 16)?,
        })
    }
}

pub(super) fn hex(line: &[u8], at: usize, digits: usize) -> Option<u64> {
    let push =
        |number: u64, digit: &u8| Some(number << 4 | u64::from(char::from(*digit).to_digit(16)?));
    line.get(at..at + digits)?.iter().try_fold(0, push)
}
