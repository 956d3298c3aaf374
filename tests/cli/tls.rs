//! `serve` and `web` behind a certificate, and `attach` over `wss://`.

use std::process::Stdio;

use crate::world::{Reaped, World, announced_url, feed};

/// Self-signed, for 127.0.0.1, with the Ed25519 key whose seed is all zeros.
pub const CERTIFICATE: &str = include_str!("localhost.crt");

pub fn pem_files(world: &World, saved: impl Fn(&str) -> String) {
    let label = "PRIVATE KEY";
    let seed = "A".repeat(43);
    let key =
        format!("-----BEGIN {label}-----\nMC4CAQAwBQYDK2VwBCIEI{seed}\n-----END {label}-----\n");
    std::fs::write(world.root.path().join("cert.pem"), saved(CERTIFICATE)).unwrap();
    std::fs::write(world.root.path().join("key.pem"), saved(&key)).unwrap();
}

pub const TLS: [&str; 4] = ["--tls-cert", "cert.pem", "--tls-key", "key.pem"];

#[test]
fn a_shared_session_is_joined_over_tls_by_those_who_trust_the_certificate() {
    let world = World::new();
    pem_files(&world, |text| {
        format!("\u{feff}{}", text.replace('\n', "\r\n"))
    });
    let trusted = world.root.path().join("trusted.pem");
    std::fs::write(&trusted, CERTIFICATE).unwrap();
    let mut editor = world.editor();
    let session = editor.create();
    editor.ask(&session, "before");
    let site = crate::web::Site::start(&world, &TLS);
    let url = format!("{}acp", site.url.replace("https", "wss"));
    let token = crate::web::share(&world, &session, "control")["token"].clone();
    let attach = || {
        world.command(&[
            "attach",
            "--connect",
            &url,
            "--token",
            token.as_str().unwrap(),
        ])
    };

    let joined = feed(attach().env("SSL_CERT_FILE", &trusted), "");
    assert!(
        String::from_utf8_lossy(&joined.stdout).contains("before"),
        "{joined:?}"
    );
    let refused = feed(&mut attach(), "");
    assert!(!refused.status.success());
    assert!(
        String::from_utf8_lossy(&refused.stderr).contains("certificate"),
        "{refused:?}"
    );

    let unusable = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
    std::fs::write(&trusted, unusable).unwrap();
    let mut rootless = attach();
    rootless
        .env("SSL_CERT_FILE", &trusted)
        .env_remove("SSL_CERT_DIR");
    let refused = feed(&mut rootless, "");
    assert!(
        String::from_utf8_lossy(&refused.stderr).contains("no certificate is trusted"),
        "{refused:?}"
    );
}

#[test]
fn serve_announces_wss() {
    let world = World::new();
    pem_files(&world, str::to_owned);
    crate::tenants::keygen(&world);
    let mut serve = world.command(&["serve", "--listen", "127.0.0.1:0", "--keyring", "ring"]);
    let mut server = Reaped(serve.args(TLS).stderr(Stdio::piped()).spawn().unwrap());
    assert!(announced_url(&mut server.0).starts_with("wss://127.0.0.1:"));
}

#[test]
fn a_wrong_file_is_named() {
    let world = World::new();
    pem_files(&world, str::to_owned);
    let error = world.fails(&[
        "web",
        "--listen",
        "127.0.0.1:0",
        "--tls-cert",
        "key.pem",
        "--tls-key",
        "cert.pem",
    ]);
    assert!(
        error.contains("key.pem") && error.contains("certificate"),
        "{error}"
    );
}

#[test]
fn the_page_is_not_served_beyond_loopback_in_the_clear() {
    let error = World::new().fails(&["web", "--listen", "0.0.0.0:0"]);
    assert!(error.contains("--tls-cert"), "{error}");
}
