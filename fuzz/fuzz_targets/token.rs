//! Edits a good token, which must then be refused, or edits its claims and signs them, to get past
//! the signature.
#![no_main]

use std::sync::LazyLock;
use std::time::{Duration, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ed25519_dalek::{Signer, SigningKey};
use rejoin::access::{AccessRequest, Grant, Keyring, Peer, Scope, Transport, verify_token};
use rejoin::serde_json::{self, Value};

const NOW: u64 = 1_800_000_000;
const CLAIMS: &str = r#"{"kid":"k","sid":"s","act":{"id":"a"},"iat":1000000000,"exp":1800000900}"#;

static KEY: LazyLock<SigningKey> = LazyLock::new(|| SigningKey::from_bytes(&[7; 32]));
static GOOD: LazyLock<String> = LazyLock::new(|| sign(CLAIMS.as_bytes()));
static KEYRING: LazyLock<Keyring> = LazyLock::new(|| {
    let public: String = KEY
        .verifying_key()
        .as_bytes()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    format!(r#"{{"k":"{public}"}}"#).parse().unwrap()
});

fn sign(claims: &[u8]) -> String {
    let signed = format!("RXC1.{}", URL_SAFE_NO_PAD.encode(claims));
    format!(
        "{signed}.{}",
        URL_SAFE_NO_PAD.encode(KEY.sign(signed.as_bytes()).to_bytes())
    )
}

fn verify(token: &str, now: u64) -> Option<Grant> {
    let request = AccessRequest::new(Some("s"), &Peer::new(Transport::Process).with_token(token));
    verify_token(&request, &KEYRING, UNIX_EPOCH + Duration::from_secs(now)).ok()
}

fn splice(text: &str, at: u8, cut: u8, new: &[u8]) -> Vec<u8> {
    let (before, rest) = text.as_bytes().split_at(text.len().min(at.into()));
    [before, new, &rest[rest.len().min(cut.into())..]].concat()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let &[mode, at, cut, ref new @ ..] = input else {
        return;
    };
    if mode % 2 == 0 {
        let token = String::from_utf8_lossy(&splice(&GOOD, at, cut, new)).into_owned();
        assert_eq!(verify(&token, NOW).is_some(), token == *GOOD);
        return;
    }
    // Edits seldom move a time across the clock, so the clock moves too.
    let now = NOW + u64::from(mode / 2) * 10;
    let claims = splice(CLAIMS, at, cut, new);
    let Some(grant) = verify(&sign(&claims), now) else {
        return;
    };
    assert_eq!(grant.session(), Some("s"));
    // A claim that the verifier skips may hold what a `Value` cannot, such as 1e999.
    let Ok(claims) = serde_json::from_slice::<Value>(&claims) else {
        return;
    };
    let (issued, expiry) = (
        claims["iat"].as_u64().unwrap(),
        claims["exp"].as_u64().unwrap(),
    );
    assert!(
        claims["kid"] == "k" && claims["sid"] == "s" && claims["act"]["id"] == grant.actor().id()
    );
    assert!(issued <= now + 60 && now < expiry && claims.get("min_offset").is_none());
    assert_eq!(
        grant.expiry(),
        Some(UNIX_EPOCH + Duration::from_secs(expiry))
    );
    assert!(claims.get("scp").is_some() || grant.scope() == Scope::Attach);
    assert!(
        claims
            .get("surf")
            .is_none_or(|surfaces| surfaces.as_array().unwrap().contains(&"process".into()))
    );
});
