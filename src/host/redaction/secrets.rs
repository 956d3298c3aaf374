//! The texts that a redaction looks for.

use std::fmt;

use crate::error::{Error, Result};

/// A shorter text is all over any session by chance, and a redaction cannot be undone.
const FEWEST_CHARS: usize = 4;
const MOST_BYTES: usize = 16 << 10;
const MOST_SECRETS: usize = 1024;

/// The texts that [`Host::redact`](crate::Host::redact) takes out. They match exactly, in their
/// case. No error and no `Debug` output shows one.
#[derive(Clone)]
pub struct Secrets(Vec<String>);

impl Secrets {
    /// What takes a secret's place.
    pub const MARKER: &str = "[redacted]";

    /// From 1 to 1,024 secrets, each of 4 characters to 16 KiB.
    pub fn new(secrets: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        Self::checked("secret", (1..).zip(secrets.into_iter().map(Into::into)))
    }

    /// One secret on each line. Blank lines, white space around a secret and a byte order mark are
    /// ignored.
    pub fn from_lines(text: &str) -> Result<Self> {
        let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim));
        let filled = lines.filter(|(_, line)| !line.is_empty());
        let secrets = filled.map(|(number, line)| (number, line.to_owned()));
        Self::checked("the secret on line", secrets)
    }

    fn checked(name: &str, numbered: impl Iterator<Item = (usize, String)>) -> Result<Self> {
        let mut secrets = Vec::new();
        for (number, secret) in numbered {
            let flaw = if secrets.len() == MOST_SECRETS {
                format!("is one more than the {MOST_SECRETS} that a redaction takes")
            } else if secret.chars().count() < FEWEST_CHARS {
                format!("has fewer than {FEWEST_CHARS} characters, and would match by chance")
            } else if secret.len() > MOST_BYTES {
                format!("has more than {MOST_BYTES} bytes")
            } else if secret.contains('\0') {
                "has a null character; give the secrets in UTF-8".to_owned()
            } else if Self::MARKER.contains(&secret) {
                "is part of the marker that would replace it".to_owned()
            } else {
                secrets.push(secret);
                continue;
            };
            return Err(Error::Invalid(format!("{name} {number} {flaw}")));
        }
        match secrets.is_empty() {
            true => Err(Error::invalid("no secret was given")),
            false => Ok(Self(secrets)),
        }
    }

    /// The secrets themselves.
    pub fn expose(&self) -> &[String] {
        &self.0
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Secrets({})", self.0.len())
    }
}
