//! Owners on a shared bucket.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::hosts::{Node, ask, eventually, node};
use super::memory::Contents;
use crate::replica::bucket::to_json;
use crate::replica::{Head, listing};
use crate::{Error, Tenant};

fn tenant(node: &Node, name: &str) -> Tenant {
    node.host.tenant(name.parse().unwrap())
}

#[test]
fn every_host_knows_whose_a_session_is_and_what_its_owner_uses() {
    let contents = Arc::default();
    let (first, second) = (node(&contents), node(&contents));
    let (here, there) = (tenant(&first, "acme"), tenant(&second, "acme"));
    let session = here.create_with_retry_key("/", "k").unwrap();
    ask(&session, "stream 50").unwrap();
    let again = there.create_with_retry_key("/elsewhere", "k").unwrap();
    assert_eq!(again.id(), session.id());
    let fork = there.fork(session.id(), None, |_, _| {}).unwrap();
    let globex = tenant(&first, "globex");
    assert!(matches!(globex.open(&fork), Err(Error::UnknownSession)));
    assert_eq!(
        (here.list().unwrap().len(), globex.list().unwrap().len()),
        (2, 0)
    );

    let usage = here.usage().unwrap();
    assert_eq!(usage.sessions, 2);
    first.host.shutdown().unwrap();
    eventually(|| there.usage().unwrap() == usage);
    there.delete(session.id()).unwrap();
    assert_eq!(
        tenant(&node(&contents), "acme").usage().unwrap().sessions,
        1
    );
}

#[test]
fn a_tenants_page_takes_as_many_requests_among_any_number_of_others() {
    let requests_among = |others: u64| {
        let contents = Arc::<Contents>::default();
        let mut head = Head {
            high: 1,
            ..Head::default()
        };
        for number in 1..=others + 10 {
            let name = if number <= 10 { "acme" } else { "globex" };
            (head.listed, head.about.owner) = (number, name.parse().ok());
            let (id, mut objects) = (number.to_string().parse().unwrap(), contents.0.lock());
            objects.insert(format!("heads/{id}"), to_json(&head).unwrap());
            let keys = listing::entries(&id, &head).into_iter();
            objects.extend(keys.map(|key| (key, Vec::new())));
        }
        let node = node(&contents);
        // The host's own background requests can only add to a count.
        let count = |_| {
            let before = node.way.requests.load(SeqCst);
            assert_eq!(tenant(&node, "acme").page(None, 50).unwrap().0.len(), 10);
            node.way.requests.load(SeqCst) - before
        };
        (0..3).map(count).min()
    };
    assert_eq!([10, 100_000].map(requests_among), [Some(11); 2]);
}
