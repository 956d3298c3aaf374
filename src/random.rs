//! Random bytes, and the ids that are made of them.

use crate::error::{Error, Result};
use crate::id::{Epoch, SessionId};

pub(crate) fn random_bytes<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)
        .map_err(|error| Error::io("get random bytes", std::io::Error::other(error)))?;
    Ok(bytes)
}

pub(crate) fn random_hex<const N: usize>() -> Result<String> {
    random_bytes::<N>().map(hex::encode)
}

pub(crate) fn new_session_id() -> Result<SessionId> {
    random_hex::<12>()?.parse()
}

pub(crate) fn new_epoch() -> Result<Epoch> {
    Ok(random_hex::<8>()?.as_str().into())
}
