//! The first and the last line of an archive.

use ed25519_dalek::{Signature, Signer};
use hex::FromHex;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::access::{Keyring, PrivateKey};
use crate::error::{Error, Result};

/// The format's version follows.
pub(super) const MAGIC: &str = "rejoin-archive ";
pub(super) const FIRST_LINE: &str = "rejoin-archive 1\n";

#[derive(Serialize, Deserialize)]
struct Seal {
    /// Of everything before this line.
    sha256: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    kid: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    signature: Option<String>,
}

impl Seal {
    /// No token starts like this, so one key may sign both.
    fn signed_text(&self) -> String {
        let kid = self.kid.as_deref().unwrap_or_default();
        format!("{FIRST_LINE}{}\n{kid}", self.sha256)
    }

    fn to_line(&self) -> String {
        format!("{}\n", json!(self))
    }
}

pub(super) fn last_line(digest: &[u8], signer: Option<&(String, PrivateKey)>) -> String {
    let mut seal = Seal {
        sha256: hex::encode(digest),
        kid: signer.map(|(kid, _)| kid.clone()),
        signature: None,
    };
    seal.signature =
        signer.map(|(_, key)| hex::encode(key.0.sign(seal.signed_text().as_bytes()).to_bytes()));
    seal.to_line()
}

/// Returns the id of the key that signed it, if there is a keyring to tell.
pub(super) fn check(
    line: &[u8],
    digest: &[u8],
    keyring: Option<&Keyring>,
) -> Result<Option<String>> {
    let changed = |sign: &str| Error::Invalid(format!("the archive was changed or cut: {sign}"));
    // The digest does not cover this line, so it has only one spelling.
    let seal = serde_json::from_slice::<Seal>(line)
        .ok()
        .filter(|seal| seal.to_line().as_bytes() == line)
        .ok_or_else(|| changed("its last line is not its checksum"))?;
    if seal.sha256 != hex::encode(digest) {
        return Err(changed("it fails its checksum"));
    }
    let Some(keyring) = keyring else {
        return Ok(None);
    };
    let (Some(kid), Some(signature)) = (&seal.kid, &seal.signature) else {
        return Err(Error::invalid("the archive is not signed"));
    };
    let key = keyring.0.get(kid).ok_or_else(|| {
        Error::Invalid(format!(
            "the archive is signed by {kid:?}, which is not in the keyring"
        ))
    })?;
    <[u8; 64]>::from_hex(signature)
        .ok()
        .filter(|bytes| hex::encode(bytes) == *signature)
        .and_then(|bytes| {
            key.verify_strict(
                seal.signed_text().as_bytes(),
                &Signature::from_bytes(&bytes),
            )
            .ok()
        })
        .ok_or_else(|| changed("its signature does not match"))?;
    Ok(seal.kid)
}
