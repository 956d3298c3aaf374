//! Whole hosts on a bucket in memory. `tests/cli/hosts.rs` has processes on a real one.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::memory::{Contents, Way};
use crate::agents::Counter;
use crate::catalog::PageQuery;
use crate::replica::bucket::to_json;
use crate::replica::{Head, Replication, ReplicationMode, listing};
use crate::{Approver, Attach, Deadline, Error, Host, Result, Retention, Session};

pub(super) struct Node {
    pub(super) host: Host,
    pub(super) way: Arc<Way>,
    pub(super) dir: TempDir,
}

pub(super) fn start(
    way: &Arc<Way>,
    dir: &TempDir,
    set: impl Fn(Replication) -> Replication,
) -> Result<Host> {
    let settings = set(Replication::on(way.clone(), "s3://test"));
    Host::builder()
        .agent("counter", Counter::start)
        .replicate(settings)
        .open(dir.path())
}

pub(super) fn node_with(
    contents: &Arc<Contents>,
    set: impl Fn(Replication) -> Replication,
) -> Node {
    let (way, dir) = (Way::to(contents), tempfile::tempdir().unwrap());
    Node {
        host: start(&way, &dir, set).unwrap(),
        way,
        dir,
    }
}

pub(super) fn node(contents: &Arc<Contents>) -> Node {
    node_with(contents, |settings| settings)
}

pub(super) fn hasty(settings: Replication) -> Replication {
    settings.lease(Duration::from_secs(2))
}

pub(in crate::replica) fn ask(session: &Session, text: &str) -> Result<String> {
    let turn = session.prompt(text, Approver::allow_all(), Deadline::Never)?;
    Ok(turn.wait()?.text().to_owned())
}

pub(in crate::replica) fn eventually(mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(
            began.elapsed() < Duration::from_secs(60),
            "it never came true"
        );
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn a_store_that_ignores_conditions_is_refused() {
    let way = Arc::new(Way {
        ignores_conditions: true,
        ..Way::default()
    });
    let error = start(&way, &tempfile::tempdir().unwrap(), hasty).unwrap_err();
    assert!(error.to_string().contains("conditional writes"), "{error}");
}

#[test]
fn a_host_that_starts_while_writes_time_out_reads_and_probes_before_its_first_write() {
    let contents = Arc::<Contents>::default();
    let first = node(&contents);
    let session = first.host.create("/").unwrap();
    ask(&session, "increment").unwrap();
    first.host.shutdown().unwrap();

    for ignores_conditions in [true, false] {
        let way = Arc::new(Way {
            contents: Arc::clone(&contents),
            holds_writes: true.into(),
            ignores_conditions,
            ..Way::default()
        });
        let (dir, before) = (tempfile::tempdir().unwrap(), contents.0.lock().clone());
        let host = start(&way, &dir, hasty).unwrap();
        let copy = host.open(session.id()).unwrap();
        assert_eq!(copy.high_watermark(), session.high_watermark());
        let error = host.create("/").unwrap_err();
        assert!(error.to_string().contains("writes time out"), "{error}");

        way.holds_writes.store(false, SeqCst);
        if ignores_conditions {
            let error = ask(&copy, "increment").unwrap_err();
            assert!(error.to_string().contains("conditional writes"), "{error}");
            assert!(*contents.0.lock() == before);
        } else {
            assert_eq!(ask(&copy, "increment").unwrap(), "count: 2");
        }
    }
}

#[test]
fn a_holder_that_is_cut_off_is_replaced_and_writes_no_more() {
    let contents = Arc::default();
    let (first, second) = (node_with(&contents, hasty), node(&contents));
    let old = first.host.create("/").unwrap();
    assert_eq!(ask(&old, "increment").unwrap(), "count: 1");
    let new = second.host.open(old.id()).unwrap();

    first.way.is_cut.store(true, SeqCst);
    let error = ask(&old, "increment").unwrap_err();
    assert!(error.to_string().contains("the cable is cut"), "{error}");
    let lost = Attach::from_offset(old.high_watermark().next()).epoch(old.epoch());
    let before_the_takeover = second.host.attach(new.id(), lost.clone());
    assert!(matches!(before_the_takeover, Err(Error::Diverged { .. })));
    assert_eq!(ask(&new, "increment").unwrap(), "count: 2");
    assert!(matches!(
        second.host.attach(new.id(), lost),
        Err(Error::Diverged { .. })
    ));

    first.way.is_cut.store(false, SeqCst);
    assert!(ask(&old, "increment").is_err());
    assert_eq!(ask(&new, "get").unwrap(), "count: 2");
}

#[test]
fn a_reader_that_is_ahead_of_the_bucket_resumes_on_another_host() {
    let contents = Arc::default();
    let (first, second) = (node(&contents), node(&contents));
    let session = first.host.create("/").unwrap();
    for _ in 0..2 {
        let seen = session.append("test", "1").unwrap();
        let resumed = Attach::from_offset(seen.next()).epoch(session.epoch());
        let subscription = second.host.attach(session.id(), resumed).unwrap();
        assert_eq!(subscription.high_watermark(), seen);
    }
}

#[test]
fn a_deletion_in_the_bucket_removes_only_local_records_that_it_had() {
    for goes_on in [false, true] {
        let (contents, dir) = (Arc::default(), tempfile::tempdir().unwrap());
        let local = || Host::builder().open(dir.path()).unwrap();
        let id = local().create("/").unwrap().id().clone();
        let shared = || start(&Way::to(&contents), &dir, hasty).unwrap();
        shared().open(&id).unwrap();
        node(&contents).host.delete(&id).unwrap();
        if goes_on {
            local().open(&id).unwrap().append("test", "1").unwrap();
        }
        assert!(matches!(shared().open(&id), Err(Error::UnknownSession)));
        assert_eq!(local().verify(&id, |_, _| {}).ok(), goes_on.then_some(2));
    }
}

#[test]
fn a_host_lists_its_own_changes_at_once() {
    let node = node(&Arc::default());
    let session = node.host.create("/").unwrap();
    for title in ["one", "two"] {
        session.set_title(title).unwrap();
        assert_eq!(node.host.list().unwrap()[0].title.as_deref(), Some(title));
    }
}

#[test]
fn a_head_that_cannot_be_read_fails_no_list_but_an_outage_does() {
    let contents = Arc::default();
    let (writer, reader) = (node(&contents), node(&contents));
    let [bad, _] = [(); 2].map(|()| writer.host.create("/").unwrap().id().clone());
    writer.host.shutdown().unwrap();
    *reader.way.forbidden_key.lock() = Some(format!("heads/{bad}"));
    let listed = reader.host.list().unwrap();
    assert_eq!(listed.len(), 2);
    assert!(
        listed
            .iter()
            .all(|info| info.error.is_some() == (info.id == bad))
    );
    reader.way.is_cut.store(true, SeqCst);
    assert!(reader.host.list().is_err());
}

#[test]
fn after_an_outage_everything_catches_up() {
    let contents = Arc::default();
    let first = node_with(&contents, hasty);
    let session = first.host.create("/").unwrap();
    first.way.is_cut.store(true, SeqCst);
    assert!(ask(&session, "increment").is_err());
    first.way.is_cut.store(false, SeqCst);
    eventually(|| session.sync().is_ok());
    first.host.shutdown().unwrap();
    let second = node(&contents);
    assert_eq!(
        ask(&second.host.open(session.id()).unwrap(), "get").unwrap(),
        "count: 1"
    );
}

#[test]
fn a_cold_open_of_a_million_records_takes_few_requests() {
    let contents = Arc::default();
    let (first, second) = (node(&contents), node(&contents));
    let session = first.host.create("/").unwrap();
    for number in 1..1_000_000 {
        session.append("test", "1").unwrap();
        if number % 9_973 == 0 {
            session.sync().unwrap();
        }
    }
    session.sync().unwrap();
    let before = second.way.requests.load(SeqCst);
    assert_eq!(
        second.host.open(session.id()).unwrap().high_watermark(),
        session.high_watermark()
    );
    let requests = second.way.requests.load(SeqCst) - before;
    println!("{requests} requests");
    assert!(requests <= 50);
}

#[test]
fn an_idle_session_costs_no_requests() {
    let node = node_with(&Arc::default(), hasty);
    let session = node.host.create("/").unwrap();
    ask(&session, "increment").unwrap();
    // Its head is brought up to date once. Then two leases' heartbeats pass with nothing else.
    eventually(|| {
        let (requests, beats) = (node.way.requests.load(SeqCst), node.way.beats.load(SeqCst));
        eventually(|| node.way.beats.load(SeqCst) >= beats + 12);
        node.way.requests.load(SeqCst) == requests
    });
}

#[test]
fn a_page_of_the_list_costs_the_same_however_many_sessions_there_are() {
    let requests_among = |sessions: u64| {
        let contents = Arc::<Contents>::default();
        let mut head = Head {
            high: 1,
            ..Head::default()
        };
        head.about.cwd = "/".into();
        for number in 1..=sessions {
            (head.listed, head.about.ts) = (number, number);
            let (id, mut objects) = (number.to_string().parse().unwrap(), contents.0.lock());
            objects.insert(format!("heads/{id}"), to_json(&head).unwrap());
            objects.extend(
                listing::entries(&id, &head)
                    .into_iter()
                    .map(|key| (key, Vec::new())),
            );
        }
        let node = node(&contents);
        let mut query = PageQuery {
            owner: None,
            after: None,
            cwd: None,
            agent: None,
            hides_unprompted: false,
            is_archived: None,
            size: 50,
        };
        query.after = node.host.page(&query).unwrap().next;
        let before = node.way.requests.load(SeqCst);
        let page = node.host.page(&query).unwrap();
        let newest = (1..=sessions - 50).rev().take(50);
        assert!(page.sessions.iter().map(|info| info.ts()).eq(newest));
        node.way.requests.load(SeqCst) - before
    };
    assert_eq!([1_000, 100_000].map(requests_among), [52, 52]);
}

#[test]
fn a_setup_holds_on_the_next_host_and_is_listed_under_its_folder() {
    let contents = Arc::default();
    let (first, second, third) = (node(&contents), node(&contents), node(&contents));
    let listed_in = |node: &Node, folder: &str| {
        let query = PageQuery {
            owner: None,
            after: None,
            cwd: Some(folder.as_ref()),
            agent: None,
            hides_unprompted: false,
            is_archived: None,
            size: 50,
        };
        node.host.page(&query).unwrap().sessions.len()
    };
    let session = first.host.create("/main").unwrap();
    // A copy that is older than the move.
    let copy = second.host.open(session.id()).unwrap();
    let fields = serde_json::Map::from_iter([("systemPrompt".into(), "never push".into())]);
    (session.loaded.set_setup(fields, Some("/worktree".into()))).unwrap();
    first.host.shutdown().unwrap();
    assert_eq!(
        [listed_in(&third, "/main"), listed_in(&third, "/worktree")],
        [0, 1]
    );

    // It is stored once this host has taken the session.
    (copy
        .loaded
        .set_setup(Default::default(), Some("/other".into())))
    .unwrap();
    ask(&copy, "get").unwrap();
    let stored = copy.latest(crate::kind::SESSION_SETUP).unwrap().unwrap();
    assert_eq!(
        stored.as_record().meta(),
        Some(r#"{"systemPrompt":"never push"}"#)
    );
    second.host.shutdown().unwrap();
    assert_eq!(
        [listed_in(&third, "/worktree"), listed_in(&third, "/other")],
        [0, 1]
    );
}

#[test]
fn a_session_that_moves_to_the_front_during_a_list_is_in_it_once() {
    let (contents, id) = (Arc::<Contents>::default(), "moving".parse().unwrap());
    let mut head = Head {
        high: 1,
        ..Head::default()
    };
    for listed in 1..=3 {
        head.listed = listed;
        let entries = listing::entries(&id, &head).into_iter();
        let seen = entries.filter(|_| listed < 3).map(|key| (key, Vec::new()));
        contents.0.lock().extend(seen);
    }
    (contents.0.lock()).insert(format!("heads/{id}"), to_json(&head).unwrap());
    let listed = node(&contents).host.list().unwrap();
    assert!(listed.iter().map(|info| &info.id).eq([&id]));
}

#[test]
fn local_sessions_are_uploaded_and_then_leave_a_full_cache() {
    let (contents, dir) = (Arc::default(), tempfile::tempdir().unwrap());
    let local = Host::builder()
        .agent("counter", Counter::start)
        .open(dir.path())
        .unwrap();
    let session = local.create("/").unwrap();
    ask(&session, "increment").unwrap();
    local.shutdown().unwrap();

    let _uploader = start(&Way::to(&contents), &dir, |settings| {
        settings.cache_bytes(0)
    })
    .unwrap();
    eventually(|| !dir.path().join(session.id().as_str()).exists());
    let other = node(&contents);
    assert_eq!(
        other.host.verify(session.id(), |_, _| {}).unwrap(),
        session.high_watermark().get()
    );
    assert_eq!(
        ask(&other.host.open(session.id()).unwrap(), "increment").unwrap(),
        "count: 2"
    );
}

#[test]
fn a_backup_works_offline_and_catches_up() {
    let (contents, dir) = (Arc::default(), tempfile::tempdir().unwrap());
    let way = Way::to(&contents);
    way.is_cut.store(true, SeqCst);
    let laptop = start(&way, &dir, |settings| {
        hasty(settings).mode(ReplicationMode::Backup)
    })
    .unwrap();
    let session = laptop.create("/").unwrap();
    assert_eq!(ask(&session, "increment").unwrap(), "count: 1");

    way.is_cut.store(false, SeqCst);
    let other = node(&contents);
    eventually(|| {
        other.host.verify(session.id(), |_, _| {}).ok() == Some(session.high_watermark().get())
    });
    assert_eq!(
        ask(&other.host.open(session.id()).unwrap(), "get").unwrap(),
        "count: 1"
    );
}

#[test]
fn a_key_a_fork_and_a_deletion_hold_on_every_host() {
    let contents = Arc::<Contents>::default();
    let (first, second) = (node(&contents), node(&contents));
    let session = first.host.create_with_retry_key("/", "key").unwrap();
    ask(&session, "increment").unwrap();
    assert_eq!(
        second.host.create_with_retry_key("/", "key").unwrap().id(),
        session.id()
    );
    let fork = second.host.fork(session.id(), None, |_, _| {}).unwrap();
    assert_eq!(
        ask(&first.host.open(&fork).unwrap(), "increment").unwrap(),
        "count: 2"
    );

    second.host.delete(session.id()).unwrap();
    assert!(ask(&session, "increment").is_err());
    assert!(matches!(
        first.host.open(session.id()),
        Err(Error::UnknownSession)
    ));
    let all = Retention::new().older_than(Duration::ZERO);
    assert!(
        second.host.prune(&all, |_, _| {}).unwrap().is_empty(),
        "the fork is held"
    );
    first.host.shutdown().unwrap();
    assert_eq!(second.host.prune(&all, |_, _| {}).unwrap()[0].id, fork);
    assert!(second.host.list().unwrap().is_empty());
    assert!(
        !contents
            .0
            .lock()
            .keys()
            .any(|key| key.starts_with("packs/"))
    );
    assert!(!second.dir.path().join(fork.as_str()).exists());
}
