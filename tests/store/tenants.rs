//! Owners on a supplied store.

use rejoin::{Attach, Error, Host, Tenant};

use crate::fake::Fake;

fn tenant(store: &Fake, name: &str) -> Tenant {
    let host = Host::builder().open_store(store.clone()).unwrap();
    host.tenant(name.parse().unwrap())
}

#[test]
fn a_tenants_page_reads_nothing_of_others_and_has_what_another_host_has_added() {
    let bytes_among = |others: usize| {
        let store = Fake::default();
        let original = tenant(&store, "globex").create("/").unwrap().id().clone();
        let files = store.state().live.clone();
        for number in 1..others {
            let copy = |((_, name), bytes): (&(_, String), &Vec<u8>)| {
                let id = format!("{original}-{number}").parse().unwrap();
                ((id, name.clone()), bytes.clone())
            };
            store.state().live.extend(files.iter().map(copy));
        }
        let acme = tenant(&store, "acme");
        assert!(acme.list().unwrap().is_empty());
        let added = tenant(&store, "acme").create("/").unwrap().id().clone();
        assert_eq!(acme.list().unwrap()[0].id, added);
        store.state().bytes_read = 0;
        assert_eq!(acme.page(None, 10).unwrap().0.len(), 1);
        assert!(acme.usage().unwrap().bytes > 0);
        store.state().bytes_read
    };
    assert_eq!(bytes_among(1), bytes_among(100));
}

#[test]
fn an_owner_that_cannot_be_read_admits_nobody_and_denies_nobody() {
    use rejoin::access::{AccessRequest, Actor, Grant, Policy, Scope};

    struct AllButAcme;

    impl Policy for AllButAcme {
        fn authorize(&self, request: &AccessRequest) -> Result<Grant, rejoin::BoxError> {
            match request.owner().map(rejoin::Owner::as_str) {
                Some("acme") => Err("it is acme's".into()),
                _ => Ok(Grant::new(
                    request.session(),
                    Actor::new("ann"),
                    Scope::Attach,
                    "test",
                )),
            }
        }
    }

    let store = Fake::default();
    let id = tenant(&store, "acme").create("/").unwrap().id().clone();
    let builder = Host::builder().policy(AllButAcme);
    let host = builder.open_store(store.clone()).unwrap();
    store.state().fails_next_read = true;
    assert!(matches!(
        host.attach(&id, Attach::tip()),
        Err(Error::Io { .. })
    ));
    assert!(matches!(
        host.attach(&id, Attach::tip()),
        Err(Error::Denied)
    ));
}
