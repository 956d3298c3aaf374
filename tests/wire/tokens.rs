//! `RXC1` tokens, signed here without the library's issuer.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use ed25519_dalek::{Signer, SigningKey};
use rejoin::access::{
    AccessRequest, Actor, Grant, Keyring, Peer, Scope, TokenBuilder, Transport, verify_token,
};

use crate::support::*;

const NOW: u64 = 1_800_000_000;

fn key() -> SigningKey {
    SigningKey::from_bytes(&[7; 32])
}

fn ring() -> Keyring {
    json!({"k1": hex::encode(key().verifying_key())})
        .to_string()
        .parse()
        .unwrap()
}

fn sign_text(claims: &str, key: &SigningKey) -> String {
    let signed = format!("RXC1.{}", BASE64.encode(claims));
    format!(
        "{signed}.{}",
        BASE64.encode(key.sign(signed.as_bytes()).to_bytes())
    )
}

fn claims(changes: Value) -> Value {
    let mut claims =
        json!({"kid": "k1", "sid": "s1", "act": {"id": "ann"}, "iat": NOW - 10, "exp": NOW + 10});
    claims
        .as_object_mut()
        .unwrap()
        .extend(changes.as_object().unwrap().clone());
    claims
}

fn token(changes: Value) -> String {
    sign_text(&claims(changes).to_string(), &key())
}

fn verify_for(peer: Peer, token: &str) -> Option<Grant> {
    let request = AccessRequest::new(Some("s1"), &peer.with_token(token));
    verify_token(&request, &ring(), UNIX_EPOCH + Duration::from_secs(NOW)).ok()
}

fn verify(token: &str) -> Option<Grant> {
    verify_for(Peer::new(Transport::WebSocket), token)
}

#[test]
fn a_token_names_a_session_or_a_tenant_and_never_both() {
    let verify = |tenant: Value, has_session: bool, owner: &str| {
        let mut claims = claims(json!({"tnt": tenant}));
        if !has_session {
            claims.as_object_mut().unwrap().remove("sid");
        }
        let peer =
            Peer::new(Transport::WebSocket).with_token(sign_text(&claims.to_string(), &key()));
        let request = AccessRequest::new(Some("s1"), &peer).with_owner(owner.parse().unwrap());
        verify_token(&request, &ring(), UNIX_EPOCH + Duration::from_secs(NOW)).ok()
    };
    let grant = verify("acme".into(), false, "acme").unwrap();
    assert_eq!(grant.tenant().unwrap().as_str(), "acme");
    assert_eq!(verify("acme".into(), false, "globex"), None);
    assert_eq!(verify("acme".into(), true, "acme"), None);
    for garbled in [json!(null), json!(""), json!(7), json!(["acme"])] {
        assert_eq!(verify(garbled, false, "acme"), None);
    }
}

#[test]
fn a_policy_that_narrows_a_tokens_grant_still_admits_a_guest() {
    let wide = verify(&token(json!({"scp": "control"}))).unwrap();
    let narrow = |provenance| {
        let actor = wide.actor().clone();
        Grant::new(wide.session(), actor, Scope::Approve, provenance)
    };
    let is_guests = |grant: Grant| grant.clone().for_guest() == grant;
    assert!(is_guests(narrow(wide.provenance())));
    assert!(!is_guests(narrow("password")));
}

#[test]
fn a_good_token_grants_what_it_says() {
    let grant = verify(&token(json!({}))).unwrap();
    assert_eq!(
        (grant.session(), grant.actor().id(), grant.scope()),
        (Some("s1"), "ann", Scope::Attach)
    );
    assert_eq!(
        (grant.provenance(), grant.expiry()),
        ("token:k1", Some(UNIX_EPOCH + Duration::from_secs(NOW + 10)))
    );
    for (name, scope) in [
        ("attach", Scope::Attach),
        ("approve", Scope::Approve),
        ("control", Scope::Control),
    ] {
        assert_eq!(verify(&token(json!({"scp": name}))).unwrap().scope(), scope);
    }
}

#[test]
fn claims_at_the_edge_of_the_rules_are_good() {
    for changes in [
        json!({"exp": NOW + 1}),
        json!({"iat": NOW + 60, "exp": NOW + 61}),
        json!({"iat": 1, "exp": 4_102_444_800_u64}),
        json!({"surf": ["tui", "websocket"]}),
        json!({"alg": "none", "novel": [1], "act": {"id": "ann", "name": {"first": "Ann"}}}),
    ] {
        assert!(verify(&token(changes.clone())).is_some(), "{changes}");
    }
}

#[test]
fn each_claim_that_breaks_a_rule_denies() {
    let cases = json!({
        "kid": ["", "k2", 1, null],
        "sid": ["s2", "S1", "", ["s1"], null],
        "act": ["ann", ["ann"], {}, {"id": 1}, {"id": ""}, null],
        "iat": [0, -1, NOW + 10, 1.5, "1", null],
        "exp": [NOW, NOW - 1, 4_102_444_801_u64, u64::MAX, NOW as f64 + 10.0, "1800000010", null],
        "surf": [[], ["unix"], "websocket", ["websocket", 1], null],
        "min_offset": [0, 1, null],
        "scp": ["", "admin", "Control", ["control"], null],
    });
    for (name, values) in cases.as_object().unwrap() {
        for value in values.as_array().unwrap() {
            assert!(
                verify(&token(json!({name: value}))).is_none(),
                "{name} = {value}"
            );
        }
    }
    assert!(verify(&token(json!({"iat": NOW + 61, "exp": NOW + 99}))).is_none());
    for name in ["kid", "sid", "act", "iat", "exp"] {
        let mut lacking = claims(json!({}));
        lacking.as_object_mut().unwrap().remove(name);
        assert!(
            verify(&sign_text(&lacking.to_string(), &key())).is_none(),
            "no {name}"
        );
    }
}

#[test]
fn the_connections_actor_and_surface_must_match() {
    let known = |id| Peer::new(Transport::Stdio).with_actor(Actor::new(id));
    assert!(verify_for(known("ann"), &token(json!({"surf": ["stdio"]}))).is_some());
    assert!(verify_for(known("bob"), &token(json!({}))).is_none());
    assert!(
        verify_for(
            Peer::new(Transport::Unknown),
            &token(json!({"surf": ["unknown"]}))
        )
        .is_none()
    );
}

#[test]
fn only_the_one_spelling_under_the_right_key_is_good() {
    let (good, text) = (token(json!({})), claims(json!({})).to_string());
    for bad in [
        String::new(),
        format!("{good}=="),
        format!("{good}\n"),
        format!(" {good}"),
        format!("{good}.x"),
        good.replace("RXC1", "RXC2"),
        good.rsplit_once('.').unwrap().0.to_owned() + ".",
        sign_text(&text, &SigningKey::from_bytes(&[8; 32])),
        sign_text(&text.replace('{', r#"{"sid":"s2","#), &key()),
        sign_text(
            &json!(["k1", "s1", {"id": "ann"}, NOW - 10, NOW + 10]).to_string(),
            &key(),
        ),
    ] {
        assert!(verify(&bad).is_none(), "{bad}");
    }
}

#[test]
fn a_token_may_have_4096_bytes_and_no_more() {
    let padded: Vec<String> = (2890..2940)
        .map(|pad| token(json!({"pad": "x".repeat(pad)})))
        .collect();
    assert!(padded.iter().any(|token| token.len() == 4096) && padded.last().unwrap().len() > 4096);
    padded
        .iter()
        .for_each(|token| assert_eq!(verify(token).is_some(), token.len() <= 4096));
}

#[test]
fn changing_any_one_byte_denies() {
    let mut random = fastrand::Rng::with_seed(5);
    // Three lengths of claims, for each way in which base64 can end.
    for actor in ["a", "an", "ann"] {
        let good = token(json!({"act": {"id": actor}}));
        assert!(verify(&good).is_some());
        let ends = [good.rfind('.').unwrap() - 1, good.len() - 1];
        for (index, byte) in good.bytes().enumerate() {
            // The last letter of a part has spare bits, so every other letter is tried there.
            let others = if ends.contains(&index) {
                (0..128).collect()
            } else {
                vec![byte ^ 1, random.u8(..128)]
            };
            for other in others.into_iter().filter(|other| *other != byte) {
                let mut bytes = good.clone().into_bytes();
                bytes[index] = other;
                assert!(
                    verify(&String::from_utf8(bytes).unwrap()).is_none(),
                    "byte {index} as {other}"
                );
            }
        }
    }
}

#[test]
fn the_issuer_bounds_the_lifetime_and_its_tokens_verify() {
    let keys = Keys::new();
    let issue = |seconds, archival| {
        let builder = TokenBuilder::new(&"s1".parse().unwrap(), Actor::new("ann"))
            .surface(Transport::WebSocket);
        builder
            .lifetime(Duration::from_secs(seconds))
            .archival(archival)
            .sign("k1", &keys.key)
    };
    for (seconds, archival, is_issued) in [
        (0, false, false),
        (3600, false, true),
        (3601, false, false),
        (2_592_000, true, true),
        (2_592_001, true, false),
    ] {
        assert_eq!(issue(seconds, archival).is_ok(), is_issued, "{seconds}");
    }
    let (token, ring) = (
        issue(600, false).unwrap(),
        Keyring::load(&keys.ring).unwrap(),
    );
    let is_good = |transport, later| {
        let request = AccessRequest::new(Some("s1"), &Peer::new(transport).with_token(&token));
        verify_token(
            &request,
            &ring,
            SystemTime::now() + Duration::from_secs(later),
        )
        .is_ok()
    };
    assert!(
        is_good(Transport::WebSocket, 500)
            && !is_good(Transport::WebSocket, 600)
            && !is_good(Transport::Stdio, 0)
    );
}
