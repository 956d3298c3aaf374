//! Ed25519 keys, and the files that people keep them in.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::str::FromStr;

use ed25519_dalek::{SigningKey, VerifyingKey};
use hex::FromHex;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::Value;

use crate::error::{Error, Result};
use crate::random::{random_bytes, random_hex};

const BYTE_ORDER_MARK: char = '\u{feff}';

/// A key that signs tokens. Its text is 64 hex digits. `Debug` shows the public key only.
#[derive(Clone)]
pub struct PrivateKey(pub(crate) SigningKey);

impl PrivateKey {
    /// A new random key.
    pub fn generate() -> Result<Self> {
        Ok(Self(SigningKey::from_bytes(&random_bytes()?)))
    }

    /// Reads a key file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        load("key", path.as_ref())
    }

    /// Writes a key file that only its owner can read. An existing file is never replaced.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let text = hex::encode(self.0.as_bytes()) + "\n";
        write_new(path, 0o600, &text)
            .map_err(|error| Error::io(format!("write the key {}", path.display()), error))
    }

    /// The public key, as 64 hex digits.
    pub fn public_key(&self) -> String {
        hex::encode(self.0.verifying_key().as_bytes())
    }
}

impl FromStr for PrivateKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // The decoder's own message would quote part of the key.
        let seed = FromHex::from_hex(text.trim_start_matches(BYTE_ORDER_MARK).trim())
            .map_err(|_| Error::invalid("a private key is 64 hex digits"))?;
        Ok(Self(SigningKey::from_bytes(&seed)))
    }
}

impl fmt::Debug for PrivateKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PrivateKey")
            .field("public_key", &self.public_key())
            .finish_non_exhaustive()
    }
}

/// The public keys whose tokens are trusted. Its text is a JSON object from key id to 64 hex
/// digits.
#[derive(Debug, Clone, Default)]
pub struct Keyring(pub(crate) BTreeMap<String, VerifyingKey>);

impl Keyring {
    /// Reads a keyring file. An error names the file, and the key if one is at fault.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        load("keyring", path.as_ref())
    }

    /// Adds a public key under an id that is not in use.
    pub fn insert(&mut self, key_id: &str, public_key: &str) -> Result<()> {
        let flawed = |flaw: &str| Error::Invalid(format!("the key {key_id:?} {flaw}"));
        if key_id.is_empty() {
            return Err(flawed("needs an id"));
        }
        if self.0.contains_key(key_id) {
            return Err(flawed("is in the keyring already"));
        }
        let bytes =
            FromHex::from_hex(public_key.trim()).map_err(|_| flawed("is not 64 hex digits"))?;
        let key = VerifyingKey::from_bytes(&bytes)
            .ok()
            .filter(|key| !key.is_weak());
        self.0.insert(
            key_id.to_owned(),
            key.ok_or_else(|| flawed("is not an Ed25519 public key"))?,
        );
        Ok(())
    }

    /// Replaces a keyring file at once, so that a server never reads half of it.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let keys: BTreeMap<_, _> = self
            .0
            .iter()
            .map(|(id, key)| (id, hex::encode(key.as_bytes())))
            .collect();
        let text = serde_json::to_string_pretty(&keys).map_err(Error::invalid)? + "\n";
        // A keyring that is a link stays one.
        let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        let temporary = target.with_extension(random_hex::<6>()?);
        let saved = write_new(&temporary, 0o644, &text).and_then(|()| {
            fs::rename(&temporary, &target).inspect_err(|_| drop(fs::remove_file(&temporary)))
        });
        saved.map_err(|error| Error::io(format!("write the keyring {}", path.display()), error))
    }
}

impl FromStr for Keyring {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // Only the place is reported: the file may be a private key, given by mistake.
        let mut json = serde_json::Deserializer::from_str(text.trim_start_matches(BYTE_ORDER_MARK));
        let entries = json
            .deserialize_map(Entries)
            .and_then(|entries| json.end().map(|()| entries))
            .map_err(|error| {
                Error::Invalid(format!(
                    "not a JSON object of keys, at line {}, column {}",
                    error.line(),
                    error.column()
                ))
            })?;
        let mut ring = Self::default();
        entries
            .iter()
            .try_for_each(|(id, key)| ring.insert(id, key.as_str().unwrap_or_default()))?;
        Ok(ring)
    }
}

/// An object's members with their repeats, which a map would hide: of two keys under one id,
/// neither is the right one.
struct Entries;

impl<'de> Visitor<'de> for Entries {
    type Value = Vec<(String, Value)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| members.next_entry().transpose()).collect()
    }
}

fn load<T: FromStr<Err = Error>>(what: &str, path: &Path) -> Result<T> {
    let text = fs::read_to_string(path)
        .map_err(|error| Error::io(format!("read the {what} {}", path.display()), error))?;
    text.parse()
        .map_err(|error| Error::Invalid(format!("{what} {}: {error}", path.display())))
}

fn write_new(path: &Path, mode: u32, text: &str) -> io::Result<()> {
    let mut file = File::options()
        .write(true)
        .create_new(true)
        .mode(mode)
        .open(path)?;
    file.write_all(text.as_bytes())
        .and_then(|()| file.sync_all())
        .inspect_err(|_| drop(fs::remove_file(path)))
}
