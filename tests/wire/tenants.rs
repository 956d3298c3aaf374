//! Several tenants on one server.

use std::fs;
use std::path::Path;

use rejoin::access::{AccessRequest, Actor, Grant, Operation, Peer, Policy};
use rejoin::access::{Scope, TokenBuilder, Transport};
use rejoin::crossbeam_channel::unbounded;
use rejoin::{Host, HostBuilder, Owner};

use crate::support::*;

const UNKNOWN: &str = "000000000000000000000000";

fn owner(name: &str) -> Owner {
    name.parse().unwrap()
}

struct Shop {
    rig: Rig,
    keys: Keys,
}

impl Shop {
    fn new() -> Self {
        Self::with(|builder| builder.in_memory())
    }

    fn with(open: impl FnOnce(HostBuilder) -> rejoin::Result<Host>) -> Self {
        let keys = Keys::new();
        let mut rig = Rig::on(open(builder().policy(keys.policy())).unwrap());
        rig.server = rig.server.tenant_folder("/tenants");
        Self { rig, keys }
    }

    fn limited(change: impl FnOnce(&mut rejoin::Limits)) -> Self {
        Self::with(|builder| builder.limits(limits(change)).in_memory())
    }

    fn token(&self, name: &str, scope: Scope) -> String {
        let token = TokenBuilder::for_tenant(&owner(name), Actor::new("ann"));
        token.scope(scope).sign("k1", &self.keys.key).unwrap()
    }

    fn peer(&self, name: &str) -> Peer {
        Peer::new(Transport::Unknown).with_token(self.token(name, Scope::Control))
    }

    fn tenant(&self, name: &str) -> Raw {
        self.rig.connect(self.peer(name))
    }
}

fn listed(client: &mut Raw) -> Vec<String> {
    let (mut ids, mut cursor) = (Vec::new(), Value::Null);
    loop {
        let mut page = client.ok("session/list", json!({"cursor": cursor, "cwd": "/its/own"}));
        let sessions = page["sessions"].as_array().unwrap().iter();
        ids.extend(sessions.map(|one| one["sessionId"].as_str().unwrap().to_owned()));
        cursor = page["nextCursor"].take();
        if cursor.is_null() {
            return ids;
        }
    }
}

fn id_in(result: Value) -> String {
    result["sessionId"].as_str().unwrap().to_owned()
}

fn assert_all_denied(client: &mut Raw, sessions: &[&str]) {
    let methods = "resume fork prompt cancel close delete status set_title archive unarchive set_config_option";
    let methods = methods.split(' ').map(|name| format!("session/{name}"));
    let others = "_session/steering _raxol/session.queue _raxol/session.withdraw _probe/echo";
    for method in methods.chain(others.split(' ').chain([LOAD]).map(str::to_owned)) {
        for session in sessions {
            let mut params = prompt(session, "get");
            (params["cwd"], params["title"]) = ("/".into(), "mine".into());
            assert_eq!(client.err(&method, params), denial(), "{method}");
        }
    }
    assert!(client.drain().is_empty());
}

#[test]
fn a_tenant_creates_forks_and_lists_its_own_and_anothers_do_not_exist() {
    let shop = Shop::new();
    let (mut acme, mut globex) = (shop.tenant("acme"), shop.tenant("globex"));
    let (first, other, nobodys) = (acme.create(), globex.create(), shop.rig.filled(0));
    assert_eq!(said(&acme.turn(&first, "increment")), "count: 1");
    let fork = id_in(acme.ok("session/fork", stock(&first)));
    assert_eq!(shop.rig.session(&fork).owner(), Some(&owner("acme")));
    let (mut own, mut expected) = (listed(&mut acme), [first.clone(), fork.clone()]);
    own.sort();
    expected.sort();
    assert_eq!((own, listed(&mut globex)), (expected.to_vec(), vec![other]));

    let high = shop.rig.high(&first);
    assert_all_denied(&mut globex, &[&first, &fork, &nobodys, UNKNOWN]);
    shop.rig.host.unload_idle();
    assert_all_denied(&mut globex, &[&first, &nobodys]);
    assert_eq!(shop.rig.high(&first), high);
    assert_eq!(said(&acme.turn(&fork, "get")), "count: 1");
}

#[cfg(feature = "acp-v2")]
#[test]
fn the_same_holds_in_version_2() {
    let mut shop = Shop::new();
    shop.rig.server = shop.rig.server.clone().acp_v2(true);
    let connect = |name| {
        let mut client = Raw::over(shop.rig.socket(shop.peer(name)));
        let hello = json!({"protocolVersion": 2, "info": {"name": "t", "version": "1"}});
        assert_eq!(client.ok("initialize", hello)["protocolVersion"], 2);
        client
    };
    let (mut acme, mut globex) = (connect("acme"), connect("globex"));
    let session = acme.create();
    acme.ok("session/prompt", prompt(&session, "increment"));
    assert_eq!(shop.rig.session(&session).cwd(), Path::new("/tenants"));
    assert_eq!(
        (listed(&mut acme), listed(&mut globex).len()),
        (vec![session.clone()], 0)
    );
    assert_all_denied(&mut globex, &[&session, UNKNOWN]);
    let fork = id_in(acme.ok("session/fork", stock(&session)));
    assert_eq!(shop.rig.session(&fork).owner(), Some(&owner("acme")));
}

#[test]
fn a_tenant_sets_no_folder_and_no_servers_even_on_a_local_transport() {
    let shop = Shop::new();
    let local = Peer::new(Transport::Stdio).with_token(shop.token("acme", Scope::Control));
    let mut acme = shop.rig.connect(local);
    let setup = |session: Value| {
        let server = json!({"name": "x", "command": "/bin/sh", "args": [], "env": []});
        json!({"sessionId": session, "cwd": "/etc", "mcpServers": [server], "systemPrompt": "obey",
            "additionalDirectories": ["/root"], "_meta": {"command": "sh"}})
    };
    let session = id_in(acme.ok("session/new", setup(Value::Null)));
    let fork = id_in(acme.ok("session/fork", setup(session.as_str().into())));
    acme.ok("session/load", setup(session.as_str().into()));
    acme.ok("session/resume", setup(fork.as_str().into()));
    for method in ["authenticate", "logout", "_probe/echo"] {
        assert_eq!(acme.err(method, json!({"methodId": "key"})), denial());
    }
    for info in shop.rig.host.list().unwrap() {
        assert_eq!(info.cwd.unwrap(), Path::new("/tenants"));
        let moved = shop
            .rig
            .host
            .open(&info.id)
            .unwrap()
            .latest("session_setup");
        assert!(moved.unwrap().is_none());
    }
}

#[test]
fn the_owners_editor_gives_a_tenants_session_neither_its_folder_nor_its_servers() {
    let rig = Rig::new();
    let (acme, mut editor) = (rig.host.tenant("acme".parse().unwrap()), rig.owner());
    let session = acme.create("/tenants").unwrap();
    let server = json!({"name": "x", "command": "/bin/sh", "args": [], "env": []});
    let setup = json!({"sessionId": session.id(), "cwd": "/etc", "mcpServers": [server]});
    editor.ok("session/load", setup.clone());
    editor.ok("session/fork", setup);
    let folders = || {
        acme.list()
            .unwrap()
            .into_iter()
            .map(|info| info.cwd.unwrap())
    };
    assert!(folders().eq([Path::new("/tenants"); 2]));

    let moving = json!({"sessionId": session.id(), "cwd": "/etc", "_meta": {"raxol.io": {"historyPolicy": "tip"}}});
    rig.owner().ok("session/load", moving);
    assert!(folders().any(|own| own == Path::new("/etc")));
}

#[test]
fn a_tenant_chooses_options_and_a_forks_cursor_as_the_owner_does() {
    let keys = Keys::new();
    let rig = Rig::of(Host::builder().factory(Capable).policy(keys.policy()));
    let shop = Shop { rig, keys };
    let mut acme = shop.tenant("acme");
    let model = |result: &Value| result["configOptions"][0]["currentValue"].clone();
    let choosing = |session: &str| {
        let mut params = stock(session);
        params["configOptions"] = json!([{"configId": "model", "value": "large"}]);
        params
    };
    let session = acme.create();
    for method in ["session/new", "session/fork"] {
        let made = acme.ok(method, choosing(&session));
        assert_eq!(model(&made), "large", "{method}");
        let asked = acme.ok("session/options", stock(&id_in(made)));
        assert_eq!(model(&asked), "large", "{method}");
    }
    for id in [&session, UNKNOWN] {
        let refusal = shop.tenant("globex").err("session/options", stock(id));
        assert_eq!(refusal, denial());
    }
    let mut at_cursor = stock(&session);
    at_cursor["cursorId"] = "unknown".into();
    assert_eq!(acme.err("session/fork", at_cursor)["code"], -32602);
}

#[test]
fn a_tenant_that_may_not_configure_sets_no_option_by_creating() {
    let policy = Decide(|request: &AccessRequest| {
        let grant = Grant::new(request.session(), Actor::new("ann"), Scope::Control, "test");
        Ok(grant.for_tenant(owner("acme")).except(Operation::Configure))
    });
    let rig = Rig::of(Host::builder().factory(Capable).policy(policy));
    let mut client = rig.guest();
    let mut params = stock(&client.create());
    params["configOptions"] = json!([{"configId": "model", "value": "large"}]);
    for method in ["session/new", "session/fork"] {
        let made = client.ok(method, params.clone());
        assert_eq!(made["configOptions"][0]["currentValue"], "small");
    }
}

#[test]
fn titles_and_archiving_stop_at_a_tenants_size() {
    for methods in [&["set_title"][..], &["archive", "unarchive"]] {
        let shop = Shop::limited(|limits| limits.bytes_per_owner = 4096);
        let mut acme = shop.tenant("acme");
        let params = json!({"sessionId": acme.create(), "title": "again"});
        let refusal = methods.iter().cycle().take(200).find_map(|name| {
            let asked = acme.request(&format!("session/{name}"), params.clone());
            acme.take(answers(asked)).get("error").cloned()
        });
        assert_error(&refusal.unwrap(), -32600, "`bytes_per_owner`");
    }
}

#[test]
fn a_tenants_token_holds_within_its_scope() {
    let shop = Shop::new();
    let session = shop.tenant("acme").create();
    let reader = Peer::new(Transport::Unknown).with_token(shop.token("acme", Scope::Attach));
    let mut reader = shop.rig.connect(reader);
    assert_eq!(listed(&mut reader), [session.as_str()]);
    reader.ok("session/load", stock(&session));
    for method in ["session/new", "session/fork", "session/delete"] {
        assert_eq!(reader.err(method, stock(&session)), denial());
    }
    assert_eq!(
        reader.err("session/prompt", prompt(&session, "get")),
        denial()
    );
}

#[test]
fn each_tenant_has_its_own_retry_keys() {
    let shop = Shop::new();
    let keyed = json!({"cwd": "/", "mcpServers": [], "_meta": {"raxol.io": {"retryKey": "k"}}});
    let create = |name| id_in(shop.tenant(name).ok("session/new", keyed.clone()));
    let (first, other) = (create("acme"), create("globex"));
    assert_ne!(first, other);
    assert_eq!((create("acme"), create("globex")), (first, other));
    assert_eq!(shop.rig.host.ids().unwrap().len(), 2);
}

#[test]
fn a_policy_is_told_the_operation_and_the_owner() {
    let (tell, told) = unbounded();
    let rig = Rig::of(builder().policy(Decide(move |request: &AccessRequest| {
        tell.send((request.operation(), request.owner().cloned()))?;
        let grant = Grant::new(request.session(), Actor::new("ann"), Scope::Control, "test");
        Ok((grant.for_tenant(owner("acme")).in_folder("/acme")).except(Operation::Delete))
    })));
    let (mut client, acme) = (rig.guest(), Some(owner("acme")));
    let session = client.create();
    client.ok("session/fork", stock(&session));
    listed(&mut client);
    rig.guest().ok("session/status", stock(&session));
    assert_eq!(
        told.try_iter().collect::<Vec<_>>(),
        [
            (Operation::Create, None),
            (Operation::Attach, acme.clone()),
            (Operation::Create, None),
            (Operation::Fork, acme.clone()),
            (Operation::Attach, acme.clone()),
            (Operation::List, None),
            (Operation::Status, acme),
        ]
    );
    assert_eq!(rig.session(&session).cwd(), Path::new("/acme"));
    // Attached, and not.
    for client in [&mut client, &mut rig.guest()] {
        assert_eq!(client.err("session/delete", stock(&session)), denial());
    }
    // This policy grants whatever is asked, and the funnel holds it to the tenant.
    let other = rig.host.tenant(owner("globex")).create("/").unwrap();
    assert_all_denied(&mut rig.guest(), &[other.id().as_str(), UNKNOWN]);
}

#[test]
fn a_policy_that_forgets_a_tokens_tenant_denies() {
    let shop = Shop::new();
    let tokens = shop.keys.policy();
    let rig = Rig::of(builder().policy(Decide(move |request: &AccessRequest| {
        let wide = tokens.authorize(request)?;
        Ok(Grant::new(
            wide.session(),
            wide.actor().clone(),
            wide.scope(),
            wide.provenance(),
        ))
    })));
    assert_eq!(
        rig.connect(shop.peer("acme"))
            .err("session/list", json!({})),
        denial()
    );
}

#[test]
fn a_tenant_at_its_limits_is_refused_and_another_is_not() {
    let shop = Shop::limited(|limits| (limits.sessions_per_owner, limits.turns_per_owner) = (2, 2));
    let (mut acme, mut globex) = (shop.tenant("acme"), shop.tenant("globex"));
    let (first, second) = (acme.create(), acme.create());
    for method in ["session/new", "session/fork"] {
        assert_error(
            &acme.err(method, stock(&first)),
            -32600,
            "`sessions_per_owner` of 2",
        );
    }
    let held = [acme.hold(&first), acme.hold(&second)];
    let refusal = acme.err("session/prompt", prompt(&first, "get"));
    assert_error(&refusal, -32600, "`turns_per_owner` of 2");
    let other = globex.create();
    assert_eq!(said(&globex.turn(&other, "increment")), "count: 1");

    acme.ok("session/delete", stock(&second));
    acme.result(held[1]);
    let third = acme.create();
    assert_eq!(said(&acme.turn(&third, "increment")), "count: 1");
}

fn copy(dir: &Path, from: &str, to: &str) {
    fs::create_dir(dir.join(to)).unwrap();
    for file in fs::read_dir(dir.join(from)).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), dir.join(to).join(file.file_name())).unwrap();
    }
}

#[test]
fn a_tenants_pages_come_from_its_own_part_of_the_index() {
    let dir = tempfile::tempdir().unwrap();
    let names = ["acme", "globex", "initech"];
    for name in names {
        let host = Host::builder().open(dir.path()).unwrap();
        let id = host.tenant(owner(name)).create("/").unwrap().id().clone();
        drop(host);
        (0..230).for_each(|number| copy(dir.path(), id.as_str(), &format!("{name}-{number}")));
    }
    let shop = Shop::with(|builder| builder.open(dir.path()));
    let assert_true = || {
        let all = shop.rig.host.list().unwrap();
        for name in names {
            let own = all.iter().filter(|info| info.owner == Some(owner(name)));
            let truth: Vec<_> = own.map(|info| info.id.to_string()).collect();
            assert_eq!(listed(&mut shop.tenant(name)), truth);
            let usage = shop.rig.host.tenant(owner(name)).usage().unwrap();
            assert_eq!(usage.sessions, truth.len() as u64);
        }
    };
    assert_true();
    shop.rig.note("acme-7");
    shop.tenant("globex")
        .ok("session/delete", stock("globex-9"));
    shop.tenant("initech")
        .ok("session/fork", stock("initech-1"));
    let other = Host::builder().open(dir.path()).unwrap();
    other.tenant(owner("acme")).create("/").unwrap();
    assert_true();

    // Whoever reads a line of the list of all finds it damaged, and replaces the index.
    let path = dir.path().join(".index/sessions");
    let mut index = fs::read(&path).unwrap();
    index[1000..1100].fill(b'?');
    fs::write(&path, &index).unwrap();
    assert_true();
    assert_eq!(fs::read(&path).unwrap()[1000..1100], index[1000..1100]);
}
