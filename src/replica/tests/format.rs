//! Buckets of every released format, and objects that are damaged.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::hosts::{ask, node};
use super::memory::Contents;
use crate::SessionId;
use crate::replica::batch::Batch;

/// Each key's bytes in hex. Its holder died with a pack, a fence and two slots written.
fn format_1() -> (Arc<Contents>, SessionId) {
    let objects: BTreeMap<String, String> =
        serde_json::from_str(include_str!("bucket-1.json")).unwrap();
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
fn a_bucket_of_format_1_opens() {
    let (contents, id) = format_1();
    let node = node(&contents);
    assert_eq!(node.host.list().unwrap()[0].id, id);
    assert_eq!(
        ask(&node.host.open(&id).unwrap(), "increment").unwrap(),
        "count: 4"
    );
}

#[test]
fn a_changed_object_is_never_read_as_records() {
    let (contents, id) = format_1();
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
