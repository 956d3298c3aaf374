//! Buckets of every released format, and objects that are damaged.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::hosts::{ask, node};
use super::memory::Contents;
use crate::SessionId;
use crate::replica::batch::Batch;

/// Each key's bytes in hex, by format. Its holder died with a pack, a fence and two slots written.
const FIXTURES: [&str; 2] = [include_str!("bucket-1.json"), include_str!("bucket-2.json")];

fn stored(fixture: &str) -> (Arc<Contents>, SessionId) {
    let objects: BTreeMap<String, String> = serde_json::from_str(fixture).unwrap();
    let id = objects
        .keys()
        .find_map(|key| key.strip_prefix("heads/"))
        .unwrap()
        .parse()
        .unwrap();
    let objects = objects
        .into_iter()
        .map(|(key, text)| (key, hex::decode(text).unwrap()));
    (Arc::new(Contents(BTreeMap::from_iter(objects).into())), id)
}

#[test]
fn a_bucket_of_each_format_opens_and_is_marked_with_the_latest() {
    for (contents, id) in FIXTURES.map(stored) {
        let node = node(&contents);
        assert_eq!(node.host.list().unwrap()[0].id, id);
        assert_eq!(
            ask(&node.host.open(&id).unwrap(), "increment").unwrap(),
            "count: 4"
        );
        assert_eq!(contents.0.lock()["format"], br#"{"version":2}"#);
    }
}

#[test]
fn a_bucket_takes_less_than_a_tenth_of_the_records_of_a_stream() {
    let contents = Arc::<Contents>::default();
    let (first, second) = (node(&contents), node(&contents));
    let session = first.host.create("/").unwrap();
    ask(&session, "increment").unwrap();
    first.host.shutdown().unwrap();
    let session = second.host.open(session.id()).unwrap();
    for _ in 0..2 {
        ask(&session, "increment").unwrap();
    }
    if let Some(fixture) = std::env::var_os("REJOIN_WRITE_FIXTURE") {
        let objects = contents.0.lock().clone().into_iter();
        let lasting = objects.filter(|(key, _)| !key.starts_with("hosts/"));
        let table = BTreeMap::from_iter(lasting.map(|(key, bytes)| (key, hex::encode(bytes))));
        std::fs::write(fixture, serde_json::to_vec_pretty(&table).unwrap()).unwrap();
    }
    ask(&session, "stream 5000").unwrap();
    second.host.shutdown().unwrap();
    let bytes: usize = contents.0.lock().values().map(Vec::len).sum();
    assert!(bytes as u64 * 10 < session.loaded.journal().summary().bytes);
}

#[test]
fn a_changed_object_is_never_read_as_records() {
    for (contents, id) in FIXTURES.map(stored) {
        change_each_object(contents, id);
    }
}

fn change_each_object(contents: Arc<Contents>, id: SessionId) {
    let mut random = fastrand::Rng::with_seed(1);
    let batches = contents.0.lock().clone().into_iter();
    for (key, bytes) in
        batches.filter(|(key, _)| key.starts_with("log/") || key.starts_with("packs/"))
    {
        assert!(Batch::parse(bytes.clone()).is_ok());
        for at in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[at] ^= random.u8(1..);
            assert!(Batch::parse(changed).is_err() && Batch::parse(bytes[..at].to_vec()).is_err());
        }
        contents.0.lock().insert(key.clone(), bytes[1..].to_vec());
        let is_read = !key.starts_with("log/") || !Batch::parse(bytes.clone()).unwrap().is_fence();
        assert!(
            !is_read || node(&contents).host.verify(&id, |_, _| {}).is_err(),
            "{key}"
        );
        contents.0.lock().insert(key, bytes);
    }
}
