//! A redaction reaches the bucket, and the hosts that follow it.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::hosts::{ask, eventually, hasty, node, node_with, start};
use super::memory::{Contents, Way};
use crate::replica::ReplicationMode;
use crate::replica::batch::Batch;
use crate::{Attach, Error, Event, Host, Result, Secrets, Session, SessionId};

const SECRET: &str = "sk-made-up-4711";

fn bucket_has(contents: &Contents, text: &str) -> bool {
    contents.0.lock().values().any(|bytes| {
        let mut whole = String::from_utf8_lossy(bytes).into_owned();
        if let Ok(batch) = Batch::parse(bytes.clone()) {
            let read = batch.each_record(|_, record| {
                whole.push_str(record.payload());
                Ok(())
            });
            read.unwrap();
        }
        whole.contains(text)
    })
}

fn leaking(host: &Host, contents: &Contents) -> Session {
    let session = host.create("/").unwrap();
    ask(&session, SECRET).unwrap();
    ask(&session, "increment").unwrap();
    eventually(|| bucket_has(contents, SECRET));
    session
}

fn secrets() -> Secrets {
    Secrets::new([SECRET]).unwrap()
}

fn redact(host: &Host, id: &SessionId) -> Result<u64> {
    Ok(host.redact(id, &secrets(), |_, _| {})?.places)
}

#[test]
fn a_shared_bucket_loses_the_secret_and_a_follower_has_diverged() {
    let contents = Arc::<Contents>::default();
    let (holder, other) = (node_with(&contents, hasty), node_with(&contents, hasty));
    let session = leaking(&holder.host, &contents);
    let id = session.id();
    assert!(matches!(redact(&other.host, id), Err(Error::Locked(_))));
    let resume = Attach::from_offset(session.high_watermark().next()).epoch(session.epoch());
    let mut reader = other.host.attach(id, resume.clone()).unwrap();
    // As a writer leaves it that dies before its head names it.
    let orphan = format!("packs/{id}/1-1-2-00000000");
    contents.0.lock().insert(orphan, SECRET.into());

    assert!(redact(&holder.host, id).unwrap() > 0);
    assert!(!bucket_has(&contents, SECRET) && bucket_has(&contents, "[redacted]"));
    let reason = std::iter::repeat_with(|| match reader.recv().unwrap() {
        Event::Closed(reason) => Some(reason),
        _ => None,
    });
    assert_eq!(reason.flatten().next(), Some(crate::CloseReason::Failed));
    let resumed = other.host.attach(id, resume);
    assert!(matches!(resumed, Err(Error::Diverged { .. })));
    assert_eq!(
        other.host.count_secrets(id, &secrets(), |_, _| {}).unwrap(),
        0
    );
    let answer = ask(&other.host.open(id).unwrap(), "increment");
    assert_eq!(answer.unwrap(), "count: 2");
}

#[test]
fn a_backup_is_replaced_at_once_or_when_it_can_be_reached() {
    for is_offline in [false, true] {
        let contents = Arc::<Contents>::default();
        let laptop = node_with(&contents, |own| hasty(own).mode(ReplicationMode::Backup));
        let id = leaking(&laptop.host, &contents).id().clone();
        laptop.way.is_cut.store(is_offline, SeqCst);
        match redact(&laptop.host, &id) {
            Ok(_) => assert!(!is_offline && !bucket_has(&contents, SECRET)),
            Err(error) => assert!(
                is_offline && error.to_string().contains("backup"),
                "{error}"
            ),
        }
        laptop.way.is_cut.store(false, SeqCst);
        eventually(|| !bucket_has(&contents, SECRET));
        ask(&laptop.host.open(&id).unwrap(), "increment").unwrap();
        eventually(|| bucket_has(&contents, "count: 2"));
    }
}

#[test]
fn a_cache_that_was_redacted_without_its_bucket_replaces_that_at_the_next_start() {
    let contents = Arc::<Contents>::default();
    let first = node(&contents);
    let id = leaking(&first.host, &contents).id().clone();
    first.host.shutdown().unwrap();
    redact(&Host::builder().open(first.dir.path()).unwrap(), &id).unwrap();
    let _again = start(&Way::to(&contents), &first.dir, hasty).unwrap();
    eventually(|| !bucket_has(&contents, SECRET));
    let answer = ask(&node(&contents).host.open(&id).unwrap(), "increment");
    assert_eq!(answer.unwrap(), "count: 2");
}
