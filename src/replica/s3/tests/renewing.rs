//! Renewal, on a clock of the test's own.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crossbeam_channel::Sender;

use crate::replica::s3::{BucketCredentials, Renewal, Source};
use crate::replica::tests::hosts::eventually;

fn at(minute: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000 + minute * 60)
}

fn key(id: &str, until: u64) -> Option<BucketCredentials> {
    Some(BucketCredentials::new(id, "secret", None).expiring(at(until)))
}

/// Each call of the source waits for what is sent, and fails for `None`.
fn supplied() -> (Arc<Renewal>, Sender<Option<BucketCredentials>>) {
    let (supply, supplied) = crossbeam_channel::unbounded::<Option<_>>();
    let source = Source::Supplied(Arc::new(move || {
        Ok(supplied.recv()?.ok_or("the vault is sealed")?)
    }));
    (Renewal::new(source), supply)
}

fn id(renewal: &Arc<Renewal>, minute: u64) -> String {
    match renewal.current(at(minute)) {
        Ok(issued) => issued.credentials.key.key().to_owned(),
        Err(error) => error.to_string(),
    }
}

#[test]
fn they_are_renewed_before_they_expire_and_no_request_waits_for_that() {
    let (renewal, supply) = supplied();
    supply.send(key("first", 60)).unwrap();
    assert_eq!(
        [0, 50, 56, 57].map(|minute| id(&renewal, minute)),
        ["first"; 4]
    );
    supply.send(key("second", 120)).unwrap();
    eventually(|| id(&renewal, 57) == "second");
}

#[test]
fn a_source_that_fails_is_named_once_they_have_expired_and_is_asked_again() {
    let (renewal, supply) = supplied();
    supply.send(key("first", 60)).unwrap();
    assert_eq!(id(&renewal, 0), "first");
    supply.send(None).unwrap();
    assert_eq!(
        id(&renewal, 61),
        "no credentials came from the host: the vault is sealed"
    );
    supply.send(key("second", 120)).unwrap();
    assert!(id(&renewal, 61).contains("sealed"), "it rests first");
    eventually(|| id(&renewal, 65) == "second");
}

#[test]
fn refused_ones_are_replaced_before_their_time() {
    let (renewal, supply) = supplied();
    supply.send(key("first", 60)).unwrap();
    supply.send(key("second", 60)).unwrap();
    renewal.note_refused(&renewal.current(at(0)).unwrap());
    assert_eq!(id(&renewal, 5), "second");
}
