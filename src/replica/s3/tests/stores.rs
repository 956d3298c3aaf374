//! Whole hosts on models of the providers' buckets.

use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::model::Model;
use super::server::{Answer, Pairs, Request, keyed, keyed_as, lookup, store};
use crate::agents::Counter;
use crate::replica::objects::{Condition, Objects};
use crate::replica::probe::Probed;
use crate::replica::s3::pacing::Pacing;
use crate::replica::tests::hosts::{ask, eventually};
use crate::{Host, Replication};

fn settings(variables: &Pairs) -> Replication {
    Replication::with_variables("s3://bucket/p", lookup(variables)).unwrap()
}

fn open(settings: Replication) -> (Host, TempDir) {
    let (builder, dir) = (
        Host::builder().replicate(settings),
        tempfile::tempdir().unwrap(),
    );
    (
        builder
            .agent("counter", Counter::start)
            .open(dir.path())
            .unwrap(),
        dir,
    )
}

#[test]
fn a_store_that_allows_one_write_a_second_to_a_key_is_asked_for_no_more_once_it_has_said_so() {
    let (url, model) = Model {
        limits_writes: true,
        ..Model::default()
    }
    .start();
    let (host, _dir) = open(settings(&keyed(&url)));
    let during_the_probe = model.lock().too_soon;
    let session = host.create("/").unwrap();
    assert_eq!(ask(&session, "increment").unwrap(), "count: 1");
    host.delete(session.id()).unwrap();
    let model = model.lock();
    assert!(
        during_the_probe <= 3 && model.too_soon == during_the_probe,
        "{}",
        model.too_soon
    );
    assert_eq!(model.keys("p/probes/"), [""; 0]);
}

#[test]
fn writes_to_one_key_of_r2_are_kept_apart_from_the_first() {
    let now = Instant::now();
    let waits = |host| {
        let pacing = Pacing::for_host(host);
        ["a", "a", "b", "a"].map(|key| pacing.book(key, now).as_secs())
    };
    assert_eq!(waits("account.r2.cloudflarestorage.com"), [0, 1, 0, 2]);
    assert_eq!(waits("bucket.s3.eu-west-1.amazonaws.com"), [0; 4]);
}

#[test]
fn probes_that_fail_leave_at_most_one_object_and_the_next_removes_it() {
    let refuses = |request: &Request| {
        let is_late = request.method == "DELETE" || request.header("if-match").is_some();
        is_late.then(|| Answer::error(400, "InvalidRequest"))
    };
    let (url, model) = Model {
        refuses: Some(refuses),
        ..Model::default()
    }
    .start();
    let probed = Probed::new(std::sync::Arc::new(store(&keyed(&url))));
    for _ in 0..3 {
        probed.check_writable().unwrap_err();
    }
    assert_eq!(model.lock().keys("p/probes/").len(), 1);
    model.lock().refuses = None;
    probed.put("k", b"", Condition::None).unwrap();
    assert_eq!(model.lock().keys("p/"), ["p/format", "p/k"]);
}

#[test]
fn a_deletion_erases_old_versions_or_is_refused_while_the_session_is_whole() {
    let (url, model) = Model {
        keeps_versions: true,
        ..Model::default()
    }
    .start();
    let (host, _dir) = open(settings(&keyed(&url)));
    let session = host.create("/").unwrap();
    for _ in 0..3 {
        ask(&session, "increment").unwrap();
    }
    model.lock().refuses = Some(|request| {
        request
            .query("versions")
            .map(|_| Answer::error(403, "AccessDenied"))
    });
    let error = host.delete(session.id()).unwrap_err().to_string();
    assert!(error.contains("s3:ListBucketVersions"), "{error}");
    assert_eq!(
        ask(&host.open(session.id()).unwrap(), "get").unwrap(),
        "count: 3"
    );

    model.lock().refuses = None;
    host.delete(session.id()).unwrap();
    let model = model.lock();
    let is_content = |key: &str| {
        ["p/heads/", "p/log/", "p/packs/"]
            .iter()
            .any(|own| key.starts_with(own))
    };
    let kept: Vec<_> = model
        .objects
        .iter()
        .filter(|(key, _)| is_content(key))
        .collect();
    assert!(
        kept.len() > 4 && kept.iter().all(|(_, versions)| versions.len() == 1),
        "{kept:?}"
    );
    assert_eq!(model.keys("p/packs/"), [""; 0]);
}

#[test]
fn a_host_whose_token_expires_says_so_and_goes_on_with_a_newer_launchs() {
    let (url, model) = Model::default().start();
    let settings = settings(&keyed_as("old", &url)).lease(Duration::from_secs(3));
    let (host, _dir) = open(settings.clone());
    let session = host.create("/").unwrap();
    host.check_ready().unwrap();
    model.lock().refuses =
        Some(|request| (request.signer() != "new").then(|| Answer::error(400, "ExpiredToken")));
    let has_expired = |error: crate::Error| error.to_string().contains("have expired");
    eventually(|| host.check_ready().is_err_and(has_expired));
    assert!(ask(&session, "get").is_err_and(has_expired));
    assert!(host.metrics().bucket.unwrap().errors > 0);

    settings.renew_variables(lookup(&keyed_as("new", &url)));
    eventually(|| host.check_ready().is_ok());
    eventually(|| host.metrics().bucket.unwrap().unshipped_records == 0);
    // An editor that has been open since yesterday starts its agent again.
    settings.renew_variables(lookup(&keyed_as("older", &url)));
    eventually(|| ask(&session, "get").is_ok());
    assert!(
        host.metrics()
            .to_string()
            .contains("\nrejoin_takeovers_total 0\n")
    );
}

#[test]
fn a_key_for_another_endpoint_is_not_taken_up() {
    let (url, model) = Model::default().start();
    model.lock().refuses =
        Some(|request| (request.signer() == "foreign").then(|| Answer::error(400, "Leaked")));
    let settings = settings(&keyed(&url));
    settings.renew_variables(lookup(&keyed_as("foreign", "http://127.0.0.1:1")));
    let (host, _dir) = open(settings);
    host.create("/").unwrap();
}
