//! A host's owners, from Rust: what each sees, its limits and its metrics.

use std::ops::ControlFlow;
use std::sync::Barrier;
use std::time::Duration;

use rejoin::agents::Counter;
use rejoin::crossbeam_channel::{Receiver, Sender, unbounded};
use rejoin::{
    Agent, Answer, Approver, ChangeKind, Deadline, Error, Export, FeedEvent, Host, HostBuilder,
    Import, Limits, Owner, Prompt, PromptHandle, Result, Search, Session, SessionId, Tenant, Turn,
};

fn owner(name: &str) -> Owner {
    name.parse().unwrap()
}

fn limited(change: impl FnOnce(&mut Limits)) -> HostBuilder {
    let mut limits = Limits::default();
    change(&mut limits);
    Host::builder()
        .agent("counter", Counter::start)
        .limits(limits)
}

fn tenants(host: &Host) -> [Tenant; 2] {
    ["acme", "globex"].map(|name| host.tenant(owner(name)))
}

fn prompt(session: &Session, text: &str) -> Result<PromptHandle> {
    session.prompt(text, Approver::allow_all(), Deadline::Never)
}

fn ask(session: &Session, text: &str) {
    prompt(session, text).unwrap().wait().unwrap();
}

fn ids(tenant: &Tenant) -> Vec<SessionId> {
    (tenant.list().unwrap().into_iter().map(|info| info.id)).collect()
}

#[track_caller]
fn assert_over<T: std::fmt::Debug>(result: Result<T>, limit: &str) {
    assert!(
        matches!(result, Err(Error::Limit { name, .. }) if name == limit),
        "{result:?}"
    );
}

#[test]
fn an_owners_name_is_short_and_has_no_control_characters() {
    for name in ["", "a\nb", "\u{1b}[2J", &"x".repeat(129)] {
        assert!(matches!(name.parse::<Owner>(), Err(Error::Invalid(_))));
    }
    assert_eq!(owner("auth0|Zoë").as_str(), "auth0|Zoë");
}

#[test]
fn lists_search_and_the_feed_are_held_to_one_owner() {
    let host = limited(|limits| limits.feed_changes = 8)
        .in_memory()
        .unwrap();
    let [acme, globex] = tenants(&host);
    let (other, nobodys) = (globex.create("/").unwrap(), host.create("/").unwrap());
    let mut feed = acme.feed();
    let own = acme.create("/").unwrap();
    for session in [&other, &nobodys, &other, &own] {
        ask(session, "increment");
    }
    assert_eq!(ids(&acme), [own.id().clone()]);
    let mut found = Vec::new();
    let keep = |one: rejoin::Match| {
        found.push(one.session);
        ControlFlow::Continue(())
    };
    let search = Search::new("count: 1").owned_by(owner("acme"));
    host.search(&search, keep, |_, _| {}).unwrap();
    found.dedup();
    assert_eq!(found, [own.id().clone()]);

    for id in [other.id(), nobodys.id(), &"missing".parse().unwrap()] {
        let results = [
            acme.open(id).map(drop),
            acme.info(id).map(drop),
            acme.fork(id, None, |_, _| {}).map(drop),
            acme.delete(id),
        ];
        assert!((results.iter()).all(|result| matches!(result, Err(Error::UnknownSession))));
    }
    host.delete(other.id()).unwrap();
    host.delete(own.id()).unwrap();
    let mut kinds = Vec::new();
    while let Some(event) = feed.try_recv() {
        let FeedEvent::Change(change) = event else {
            panic!("{event:?}")
        };
        assert_eq!(
            (&change.session, change.owner),
            (own.id(), Some(owner("acme")))
        );
        kinds.push(change.kind);
    }
    assert_eq!(
        (kinds[0], kinds[kinds.len() - 1]),
        (ChangeKind::Created, ChangeKind::Removed)
    );
}

#[test]
fn pages_add_up_to_the_list() {
    let host = Host::builder().in_memory().unwrap();
    let [acme, globex] = tenants(&host);
    for _ in 0..5 {
        acme.create("/").and(globex.create("/")).unwrap();
    }
    let (mut paged, mut cursor) = (Vec::new(), None);
    for _ in 0..3 {
        let (page, next) = acme.page(cursor.as_deref(), 2).unwrap();
        globex.page(None, 2).unwrap();
        paged.extend(page.into_iter().map(|info| info.id));
        cursor = next;
    }
    assert_eq!((paged, cursor), (ids(&acme), None));
    assert!(matches!(acme.page(None, 0), Err(Error::Invalid(_))));
}

#[test]
fn an_import_keeps_the_owner_unless_it_is_given_another() {
    let [here, there] = [(); 2].map(|()| limited(|_| {}).in_memory().unwrap());
    let session = here
        .tenant(owner("acme"))
        .create_with_retry_key("/", "k")
        .unwrap();
    ask(&session, "increment");
    let mut file = Vec::new();
    (here.export(session.id(), &Export::json_lines(), &mut file, |_, _| {})).unwrap();
    let [acme, globex] = tenants(&there);
    let kept = there.import(&file[..], &Import::new(), |_, _| {}).unwrap();
    let given = Import::new().owned_by(owner("globex")).cwd("/");
    let given = there.import(&file[..], &given, |_, _| {}).unwrap();
    assert_eq!(
        (ids(&acme), ids(&globex)),
        (vec![session.id().clone()], vec![given.clone()])
    );
    assert_eq!(*acme.create_with_retry_key("/", "k").unwrap().id(), kept);
    let fork = there.fork(&given, Some(0), |_, _| {}).unwrap();
    assert_eq!(there.owner_of(&fork).unwrap(), Some(owner("globex")));

    // A file that takes the id of acme's key does not get acme's prompts.
    acme.delete(&kept).unwrap();
    let forged = String::from_utf8(file).unwrap().replace("acme", "globex");
    (there.import(forged.as_bytes(), &Import::new(), |_, _| {})).unwrap();
    assert!(matches!(
        acme.create_with_retry_key("/", "k"),
        Err(Error::Invalid(_))
    ));
}

#[test]
fn a_tenants_file_chooses_no_folder_for_the_session_or_its_forks() {
    let host = limited(|_| {}).in_memory().unwrap();
    let session = host.create("/srv/globex").unwrap();
    ask(&session, "increment");
    let mut file = Vec::new();
    (host.export(session.id(), &Export::json_lines(), &mut file, |_, _| {})).unwrap();
    let demands = Import::new().owned_by(owner("acme"));
    let refused = host.import(&file[..], &demands, |_, _| {});
    assert!(matches!(refused, Err(Error::Invalid(why)) if why.contains("`cwd`")));

    for demands in [demands, Import::new()] {
        let there = limited(|_| {}).in_memory().unwrap();
        let id = (there.import(&file[..], &demands.cwd("/srv/acme"), |_, _| {})).unwrap();
        let fork = there.fork(&id, Some(1), |_, _| {}).unwrap();
        there.fork(&fork, Some(0), |_, _| {}).unwrap();
        for info in there.list().unwrap() {
            let created_in = there.open(&info.id).unwrap().cwd().to_owned();
            assert_eq!(info.cwd.unwrap().to_str(), Some("/srv/acme"));
            assert!(info.owner.is_none() || created_in.to_str() == Some("/srv/acme"));
        }
    }
}

#[test]
fn the_limit_on_sessions_holds_in_a_race_and_for_the_next_host() {
    let dir = tempfile::tempdir().unwrap();
    let open = || {
        limited(|limits| limits.sessions_per_owner = 3)
            .open(dir.path())
            .unwrap()
    };
    let (host, start) = (open(), Barrier::new(8));
    let [acme, globex] = tenants(&host);
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| (start.wait(), acme.create("/").is_ok()));
        }
    });
    let own = ids(&acme);
    assert_eq!(own.len(), 3);
    globex.create("/").unwrap();
    let next = open().tenant(owner("acme"));
    assert_over(next.create("/"), "sessions_per_owner");
    assert_over(next.fork(&own[0], None, |_, _| {}), "sessions_per_owner");
    acme.delete(&own[0]).unwrap();
    next.create("/").unwrap();
    assert_over(acme.create("/"), "sessions_per_owner");
}

#[test]
fn an_owner_at_its_size_gets_no_further_turn_or_session_until_it_makes_room() {
    let dir = tempfile::tempdir().unwrap();
    let open = || {
        limited(|limits| limits.bytes_per_owner = 50_000)
            .open(dir.path())
            .unwrap()
    };
    let host = open();
    let [acme, globex] = tenants(&host);
    let (large, small) = (acme.create("/").unwrap(), acme.create("/").unwrap());
    ask(&large, "stream 200");
    let mut file = Vec::new();
    (host.export(large.id(), &Export::archive(), &mut file, |_, _| {})).unwrap();
    let before = acme.usage().unwrap();
    assert_over(acme.fork(large.id(), None, |_, _| {}), "bytes_per_owner");
    let copy = Import::new().owned_by(owner("acme")).cwd("/");
    let refusal = host.import(&file[..], &copy, |_, _| {});
    assert_over(refusal, "bytes_per_owner");
    assert_eq!(acme.usage().unwrap(), before);

    // The turn that crosses the limit is not cut.
    ask(&large, "stream 400");
    assert_over(prompt(&small, "get"), "bytes_per_owner");
    assert_over(acme.create("/"), "bytes_per_owner");
    ask(&globex.create("/").unwrap(), "get");
    host.shutdown().unwrap();

    let acme = open().tenant(owner("acme"));
    let small = acme.open(small.id()).unwrap();
    assert_over(prompt(&small, "get"), "bytes_per_owner");
    acme.delete(large.id()).unwrap();
    ask(&small, "get");
}

/// Its work says that it has begun, and then ignores any cancel.
struct Stubborn(Sender<()>, Receiver<()>);

impl Agent for Stubborn {
    fn prompt(&mut self, _: Prompt, turn: Turn) {
        let (begun, released) = (self.0.clone(), self.1.clone());
        turn.start(move |_| {
            begun.send(())?;
            let _disconnected = released.recv();
            Ok(Answer::default())
        });
    }
}

#[test]
fn one_owner_cannot_take_every_turn_thread_even_by_abandoning_them() {
    let ((begin, begun), (release, released)) = (unbounded(), unbounded());
    let host =
        limited(|limits| (limits.turn_threads, limits.cancel_grace) = (4, Some(Duration::ZERO)))
            .agent("stubborn", move |_| {
                Ok(Stubborn(begin.clone(), released.clone()))
            })
            .in_memory()
            .unwrap();
    let [acme, globex] = tenants(&host).map(|tenant| tenant.create("/").unwrap());
    for _ in 0..2 {
        let turn = prompt(&acme, "go").unwrap();
        begun.recv().unwrap();
        turn.cancel_and_wait().unwrap();
    }
    assert_over(prompt(&acme, "go"), "turns_per_owner");
    let turn = prompt(&globex, "go").unwrap();
    begun.recv().unwrap();
    drop::<Sender<()>>(release);
    turn.wait().unwrap();
}

#[test]
fn only_so_many_owners_have_metrics_of_their_own() {
    let builder = limited(|limits| (limits.metered_owners, limits.sessions_per_owner) = (1, 1));
    let host = builder.in_memory().unwrap();
    for name in [r#"a"\"#, "b", "c"] {
        let tenant = host.tenant(owner(name));
        ask(&tenant.create("/").unwrap(), "get");
        assert_over(tenant.create("/"), "sessions_per_owner");
    }
    let metrics = host.metrics();
    assert_eq!(metrics.owners.len(), 2);
    for name in ["sessions", "turns_total", "refusals_total"] {
        let lines = format!(
            "rejoin_owner_{name}{{owner=\"a\\\"\\\\\"}} 1\nrejoin_owner_{name}{{owner=\"\"}} 2\n"
        );
        assert!(metrics.to_string().contains(&lines), "{metrics}");
    }
}
