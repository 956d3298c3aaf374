//! Keys, keyrings, and issuing and verifying tokens.

use std::ffi::c_char;
use std::time::SystemTime;

use super::boundary::{CText, duration, free, give, give_string, status};
use super::policy::{
    as_judged, rejoin_grant, rejoin_scope, rejoin_transport, scope_from, transport_from,
};
use super::status::{Failure, REJOIN_ERR_DENIED, rejoin_status};
use crate::access::{AccessRequest, Actor, Keyring, Peer, PrivateKey, TokenBuilder, verify_token};

/// An Ed25519 key that signs tokens.
pub struct rejoin_key(PrivateKey);

/// The public keys whose tokens are trusted.
pub struct rejoin_keyring(Keyring);

/// What a token is to say.
pub struct rejoin_claims(TokenBuilder);

/// A new random key.
/// Threads: any. Ownership: gives `out`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_key_new(out: Option<&mut *mut rejoin_key>) -> rejoin_status {
    give(out, || Ok(rejoin_key(PrivateKey::generate()?)))
}

/// A key from its 64 hex digits.
/// Threads: any. Ownership: gives `out`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_key_parse(hex: CText, out: Option<&mut *mut rejoin_key>) -> rejoin_status {
    give(out, || {
        check!(hex);
        Ok(rejoin_key(hex.parse()?))
    })
}

/// Reads a key file.
/// Threads: any. Ownership: gives `out`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_key_load(path: CText, out: Option<&mut *mut rejoin_key>) -> rejoin_status {
    give(out, || {
        Ok(rejoin_key(PrivateKey::load(path.path("path")?)?))
    })
}

/// Threads: exclusive. Ownership: takes `key`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_key_free(key: Option<Box<rejoin_key>>) {
    free(key);
}

/// Writes a key file that only its owner can read. An existing file is never replaced.
/// Threads: any. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_key_save(key: Option<&rejoin_key>, path: CText) -> rejoin_status {
    status(|| {
        check!(key);
        Ok(key.0.save(path.path("path")?)?)
    })
}

/// The public key, as 64 hex digits.
/// Threads: any. Ownership: gives `out`, for rejoin_string_free.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_key_public(
    key: Option<&rejoin_key>,
    out: Option<&mut *mut c_char>,
) -> rejoin_status {
    give_string(out, || {
        check!(key);
        Ok(key.0.public_key())
    })
}

/// An empty keyring.
/// Threads: any. Ownership: gives `out`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_keyring_new(out: Option<&mut *mut rejoin_keyring>) -> rejoin_status {
    give(out, || Ok(rejoin_keyring(Keyring::default())))
}

/// Reads a keyring file: a JSON object from key id to public key.
/// Threads: any. Ownership: gives `out`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_keyring_load(
    path: CText,
    out: Option<&mut *mut rejoin_keyring>,
) -> rejoin_status {
    give(out, || {
        Ok(rejoin_keyring(Keyring::load(path.path("path")?)?))
    })
}

/// Threads: exclusive. Ownership: takes `keyring`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_keyring_free(keyring: Option<Box<rejoin_keyring>>) {
    free(keyring);
}

/// Adds a public key under an id that is not in use.
/// Threads: exclusive. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_keyring_insert(
    keyring: Option<&mut rejoin_keyring>,
    key_id: CText,
    public_key: CText,
) -> rejoin_status {
    status(|| {
        check!(keyring, key_id, public_key);
        Ok(keyring.0.insert(key_id, public_key)?)
    })
}

/// Replaces a keyring file in one step.
/// Threads: any. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_keyring_save(
    keyring: Option<&rejoin_keyring>,
    path: CText,
) -> rejoin_status {
    status(|| {
        check!(keyring);
        Ok(keyring.0.save(path.path("path")?)?)
    })
}

/// Checks that a token is valid now, for this session, on this transport and, if one is given, for
/// this actor. If it is not, the status is REJOIN_ERR_DENIED and the message says why. A policy can
/// pass its request's fields and its `grant`. A tenant's token is valid only there.
/// Threads: any. Ownership: gives `out`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_keyring_verify(
    keyring: Option<&rejoin_keyring>,
    token: CText,
    session_id_or_null: CText,
    transport: rejoin_transport,
    actor_or_null: CText,
    out: Option<&mut *mut rejoin_grant>,
) -> rejoin_status {
    give(out, || {
        check!(keyring, token);
        let session_id = session_id_or_null.optional("session_id")?;
        let peer = Peer::new(transport_from(transport)?).with_token(token);
        let peer = actor_or_null
            .optional("actor")?
            .map(Actor::new)
            .into_iter()
            .fold(peer, Peer::with_actor);
        let verdict = verify_token(
            &as_judged(AccessRequest::new(session_id, &peer)),
            &keyring.0,
            SystemTime::now(),
        );
        verdict
            .map(rejoin_grant)
            .map_err(|flaw| Failure::Worded(REJOIN_ERR_DENIED, flaw.to_string()))
    })
}

/// Claims that give `actor` this scope in one session, on any transport, for 15 minutes.
/// Threads: any. Ownership: gives `out`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_claims_new(
    session_id: CText,
    actor: CText,
    scope: rejoin_scope,
    out: Option<&mut *mut rejoin_claims>,
) -> rejoin_status {
    give(out, || {
        check!(session_id, actor);
        Ok(rejoin_claims(
            TokenBuilder::new(&session_id.parse()?, Actor::new(actor)).scope(scope_from(scope)?),
        ))
    })
}

/// Threads: exclusive. Ownership: takes `claims`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_claims_free(claims: Option<Box<rejoin_claims>>) {
    free(claims);
}

/// How long the token lasts: from a second to an hour, or to 30 days if it is archival. Signing
/// checks it.
/// Threads: exclusive. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_claims_set_lifetime(
    claims: Option<&mut rejoin_claims>,
    milliseconds: u64,
    archival: bool,
) -> rejoin_status {
    status(|| {
        check!(claims);
        claims.0 = claims
            .0
            .clone()
            .lifetime(duration(milliseconds))
            .archival(archival);
        Ok(())
    })
}

/// Restricts the token to this transport, and to those of other calls.
/// Threads: exclusive. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_claims_add_transport(
    claims: Option<&mut rejoin_claims>,
    transport: rejoin_transport,
) -> rejoin_status {
    status(|| {
        check!(claims);
        claims.0 = claims.0.clone().surface(transport_from(transport)?);
        Ok(())
    })
}

/// Issues a token, signed by the key that the verifier's keyring knows as `key_id`.
/// Threads: any. Ownership: gives `out`, for rejoin_string_free.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_claims_sign(
    claims: Option<&rejoin_claims>,
    key_id: CText,
    key: Option<&rejoin_key>,
    out: Option<&mut *mut c_char>,
) -> rejoin_status {
    give_string(out, || {
        check!(claims, key_id, key);
        Ok(claims.0.clone().sign(key_id, &key.0)?)
    })
}
