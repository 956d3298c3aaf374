//! A record, as it is appended and as it is read.

use serde::{Deserialize, Serialize};

use crate::id::{Offset, TurnId};

/// Where a record's content came from. It annotates, and never filters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Taint {
    /// The library or the host.
    System,
    /// A person's prompt or choice.
    User,
    /// The model's messages, thoughts and plans.
    Agent,
    /// Tool calls, whose content anyone may have written.
    External,
}

impl Taint {
    /// The taint's name on the wire.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::System => "system",
            Self::User => "user",
            Self::Agent => "agent",
            Self::External => "external",
        }
    }
}

/// What a record does to its turn's depth, which checkpoints keep so that nobody has to scan for
/// it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Nesting {
    Level,
    Enter,
    Leave,
    End,
}

/// A record before it has an offset and a time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Entry<'a> {
    pub(crate) kind: &'a str,
    pub(crate) taint: Taint,
    pub(crate) turn: Option<TurnId>,
    pub(crate) payload: &'a str,
    /// Empty if there is none.
    pub(crate) meta: &'a str,
    pub(crate) nesting: Nesting,
    /// Checkpoints remember the latest record that has this set.
    pub(crate) headline: bool,
}

impl<'a> Entry<'a> {
    #[inline]
    pub(crate) fn new(kind: &'a str, taint: Taint, payload: &'a str) -> Self {
        Self {
            kind,
            taint,
            turn: None,
            payload,
            meta: "",
            nesting: Nesting::Level,
            headline: false,
        }
    }

    #[inline]
    pub(crate) fn text_len(&self) -> usize {
        self.kind.len() + self.payload.len() + self.meta.len()
    }
}

/// One record, borrowed from the journal's map. Its checksum has been verified.
#[derive(Debug, Clone, Copy, Eq)]
pub struct Record<'a> {
    pub(crate) offset: Offset,
    pub(crate) ts: u64,
    pub(crate) entry: Entry<'a>,
}

/// By what can be seen of it, so that a record equals its copy.
impl PartialEq for Record<'_> {
    fn eq(&self, other: &Self) -> bool {
        let visible = |record: &Self| {
            (
                record.offset,
                record.ts,
                Entry {
                    nesting: Nesting::Level,
                    headline: false,
                    ..record.entry
                },
            )
        };
        visible(self) == visible(other)
    }
}

impl<'a> Record<'a> {
    /// Its place in the session.
    #[inline]
    pub fn offset(&self) -> Offset {
        self.offset
    }

    /// When it was appended, in Unix milliseconds.
    #[inline]
    pub fn ts(&self) -> u64 {
        self.ts
    }

    /// One of [`kind`](crate::kind), or a host's or an agent's own.
    #[inline]
    pub fn kind(&self) -> &'a str {
        self.entry.kind
    }

    /// Where its content came from.
    #[inline]
    pub fn taint(&self) -> Taint {
        self.entry.taint
    }

    /// The turn that it belongs to.
    #[inline]
    pub fn turn(&self) -> Option<TurnId> {
        self.entry.turn
    }

    /// Its content, as JSON text on one line.
    #[inline]
    pub fn payload(&self) -> &'a str {
        self.entry.payload
    }

    /// The `_meta` object that came with an update or a prompt, as JSON text.
    #[inline]
    pub fn meta(&self) -> Option<&'a str> {
        Some(self.entry.meta).filter(|meta| !meta.is_empty())
    }

    /// Copies it out of the map.
    pub fn to_buf(&self) -> RecordBuf {
        let Entry {
            kind,
            taint,
            turn,
            payload,
            meta,
            ..
        } = self.entry;
        let (kind, payload, meta) = (kind.into(), payload.into(), meta.into());
        RecordBuf {
            offset: self.offset,
            ts: self.ts,
            kind,
            taint,
            turn,
            payload,
            meta,
        }
    }
}

/// A [`Record`] that owns its text.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RecordBuf {
    offset: Offset,
    ts: u64,
    kind: Box<str>,
    taint: Taint,
    turn: Option<TurnId>,
    payload: Box<str>,
    meta: Box<str>,
}

impl RecordBuf {
    /// Borrows it, to read its fields.
    pub fn as_record(&self) -> Record<'_> {
        let entry = Entry {
            turn: self.turn,
            meta: &self.meta,
            ..Entry::new(&self.kind, self.taint, &self.payload)
        };
        Record {
            offset: self.offset,
            ts: self.ts,
            entry,
        }
    }
}
