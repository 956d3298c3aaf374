//! The names of sessions, owners, records, turns and epochs.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// Names a session: 1 to 128 of `A-Z`, `a-z`, `0-9`, `_` and `-`, so it is safe as a file name and
/// in JSON.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
pub struct SessionId(Arc<str>);

impl SessionId {
    /// `None` if the text cannot be an id.
    pub(crate) fn checked(text: &str) -> Option<Self> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-';
        ((1..=128).contains(&text.len()) && text.bytes().all(allowed)).then(|| Self(text.into()))
    }

    /// The id as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl AsRef<str> for SessionId {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl<'de> Deserialize<'de> for SessionId {
    fn deserialize<D: serde::Deserializer<'de>>(text: D) -> Result<Self, D::Error> {
        Self::checked(&String::deserialize(text)?)
            .ok_or_else(|| serde::de::Error::custom("not a session id"))
    }
}

impl fmt::Display for SessionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// Whom a session belongs to, on a host with several [tenants](crate::Tenant): 1 to 128 bytes of
/// text with no control characters. A session gets it when it is created, and keeps it.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
pub struct Owner(Arc<str>);

impl Owner {
    pub(crate) const RULE: &str = "an owner's name is 1 to 128 bytes with no control characters";

    pub(crate) fn checked(text: &str) -> Option<Self> {
        ((1..=128).contains(&text.len()) && !text.contains(char::is_control))
            .then(|| Self(text.into()))
    }

    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Stands for it in an index or a key. Nobody can choose a name that has another's. It is never 0.
    pub(crate) fn digest(&self) -> u64 {
        let hash = Sha256::digest(self.0.as_bytes());
        let push = |number: u64, byte: &u8| number << 8 | u64::from(*byte);
        hash.iter().take(8).fold(0, push).max(1)
    }
}

impl<'de> Deserialize<'de> for Owner {
    fn deserialize<D: serde::Deserializer<'de>>(text: D) -> Result<Self, D::Error> {
        Self::checked(&String::deserialize(text)?)
            .ok_or_else(|| serde::de::Error::custom(Self::RULE))
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// A record's place in its session. Offsets start at 1 and have no gaps.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Offset(pub(crate) u64);

impl Offset {
    /// The offset of every session's first record.
    pub const FIRST: Self = Self(1);

    /// The offset with this number.
    pub const fn new(number: u64) -> Self {
        Self(number)
    }

    /// The offset as a number.
    pub const fn get(self) -> u64 {
        self.0
    }

    /// The offset after this one.
    #[must_use]
    pub const fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

impl fmt::Display for Offset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Names a turn within its session. It is only a name: it gives no power over the turn.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TurnId(pub(crate) u32);

impl TurnId {
    /// The id as a positive number.
    pub const fn get(self) -> u64 {
        self.0 as u64
    }
}

impl fmt::Display for TurnId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Names one opening of a session for writing. A reader that resumes presents it, and learns
/// whether a power cut took records that it has seen.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Epoch(Arc<str>);

impl Epoch {
    /// The epoch as opaque text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<&str> for Epoch {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
