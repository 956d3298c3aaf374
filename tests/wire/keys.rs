//! Key files and keyrings, as people save them.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rejoin::access::{
    AccessRequest, Keyring, Peer, Policy, PrivateKey, Scope, TokenPolicy, Transport,
};

use crate::support::*;

fn spellings(text: &str) -> [String; 5] {
    let text = text.trim();
    [
        text.to_owned(),
        format!("{text}\n"),
        format!("{text}\r\n\r\n"),
        format!("\u{feff}{text}"),
        format!("\n  {text} \t"),
    ]
}

#[test]
fn a_key_file_is_private_never_replaced_and_read_however_it_was_saved() {
    let (dir, key) = (
        tempfile::tempdir().unwrap(),
        PrivateKey::generate().unwrap(),
    );
    let path = dir.path().join("key");
    key.save(&path).unwrap();
    assert_eq!(
        fs::metadata(&path).unwrap().permissions().mode() & 0o777,
        0o600
    );
    assert!(PrivateKey::generate().unwrap().save(&path).is_err());
    let seed = fs::read_to_string(&path).unwrap();
    for text in spellings(&seed).into_iter().chain([seed.to_uppercase()]) {
        fs::write(&path, text).unwrap();
        assert_eq!(
            PrivateKey::load(&path).unwrap().public_key(),
            key.public_key()
        );
    }
    fs::write(&path, &seed[2..]).unwrap();
    assert_eq!(
        PrivateKey::load(&path).unwrap_err().to_string(),
        format!("key {}: a private key is 64 hex digits", path.display())
    );
}

#[test]
fn a_keyring_is_read_however_it_was_saved() {
    let keys = Keys::new();
    let request = AccessRequest::new(
        Some("s1"),
        &Peer::new(Transport::Stdio).with_token(keys.token("s1", Scope::Attach)),
    );
    let (saved, public) = (
        fs::read_to_string(&keys.ring).unwrap(),
        keys.key.public_key(),
    );
    for text in spellings(&saved).into_iter().chain([
        saved.replace('\n', "\r\n"),
        saved.replace(&public, &public.to_uppercase()),
    ]) {
        fs::write(&keys.ring, text).unwrap();
        keys.policy().authorize(&request).unwrap();
    }
}

#[test]
fn a_bad_keyring_is_an_error_that_names_the_file_and_the_key() {
    let keys = Keys::new();
    let public = keys.key.public_key();
    for (text, naming) in [
        (
            json!({"k1": public, "k2": "beef"}).to_string(),
            r#""k2" is not 64 hex digits"#,
        ),
        (json!({"k2": 7}).to_string(), r#""k2" is not 64 hex digits"#),
        (
            json!({"k2": "00".repeat(32)}).to_string(),
            r#""k2" is not an Ed25519 public key"#,
        ),
        (json!({"": public}).to_string(), "needs an id"),
        (
            format!(r#"{{"k1": "{public}", "k1": "{public}"}}"#),
            r#""k1" is in the keyring already"#,
        ),
        (format!("{{\"k1\": \"{public}\",\n}}"), "line 2"),
        ("{} {}".to_owned(), "not a JSON object"),
        ("[]".to_owned(), "not a JSON object"),
    ] {
        fs::write(&keys.ring, text).unwrap();
        let error = TokenPolicy::new(&keys.ring).unwrap_err().to_string();
        assert!(
            error.contains("ring.json") && error.contains(naming),
            "{error}"
        );
    }
}

#[test]
fn saving_a_keyring_keeps_its_other_keys_and_its_link() {
    let keys = Keys::new();
    let link = keys.ring.with_file_name("link");
    std::os::unix::fs::symlink(&keys.ring, &link).unwrap();
    let (mut ring, second) = (
        Keyring::load(&link).unwrap(),
        PrivateKey::generate().unwrap().public_key(),
    );
    ring.insert("k2", &second)
        .and_then(|()| ring.save(&link))
        .unwrap();
    let saved: Value = serde_json::from_slice(&fs::read(&keys.ring).unwrap()).unwrap();
    assert_eq!(saved, json!({"k1": keys.key.public_key(), "k2": second}));
    assert!(link.is_symlink());
}
