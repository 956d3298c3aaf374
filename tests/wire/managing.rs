//! A session's status, title and place in the archive.

use rejoin::access::{Peer, Scope, Transport};

use crate::support::*;

fn named(session: &str) -> Value {
    json!({"sessionId": session})
}

fn titled(session: &str, title: impl Into<Value>) -> Value {
    json!({"sessionId": session, "title": title.into()})
}

/// One field of each listed session.
fn listed(client: &mut Raw, filter: Value, field: &str) -> Value {
    let list = client.ok("session/list", json!({"archived": filter}));
    let sessions = list["sessions"].as_array().unwrap().iter();
    sessions.map(|session| session[field].clone()).collect()
}

#[test]
fn a_status_follows_the_turn_and_loads_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let rig = Rig::on(builder().open(dir.path()).unwrap());
    let (mut client, mut other) = (rig.owner(), rig.owner());
    let session = client.create();
    let mut state = || other.ok("session/status", named(&session));
    let open = |state| json!({"status": "open", "state": {"state": state}});
    assert_eq!(state(), open("idle"));
    let turn = client.prompt(&session, "reset");
    let question = client.take(is(QUESTION));
    assert_eq!(state(), open("requires_action"));
    client.choose(&question, "allow");
    client.result(turn);
    // Or `hold` would take this for its own.
    client.take(|frame| frame["params"]["update"]["status"] == "in_progress");
    client.hold(&session);
    assert_eq!(state(), open("running"));
    rig.host.shutdown().unwrap();

    let rig = Rig::on(builder().open(dir.path()).unwrap());
    let mut client = rig.owner();
    for _ in 0..2 {
        let status = client.ok("session/status", named(&session));
        assert_eq!(status, json!({"status": "saved"}));
    }
    assert_eq!(client.err("session/status", named("none"))["code"], -32002);
}

#[test]
fn a_status_needs_the_scope_attach_in_that_session() {
    let keys = Keys::new();
    let rig = Rig::of(builder().policy(keys.policy()));
    let (own, other) = (rig.filled(0), rig.filled(0));
    let token = keys.token(&own, Scope::Attach);
    let mut guest = rig.connect(Peer::new(Transport::Unknown).with_token(token));
    assert_eq!(guest.ok("session/status", named(&own))["status"], "open");
    for session in [&*other, "none"] {
        assert_eq!(guest.err("session/status", named(session)), denial());
    }
}

#[test]
fn a_given_title_is_announced_outranks_the_agents_and_is_stored() {
    let dir = tempfile::tempdir().unwrap();
    let rig = Rig::on(builder().open(dir.path()).unwrap());
    let (mut client, mut other) = (rig.owner(), rig.owner());
    let session = client.create();
    let stored = other.ok("session/set_title", titled(&session, " Tax\r\n\u{1b}2026 "));
    assert_eq!(stored, json!({"title": "Tax 2026"}));
    client.take(|frame| frame["params"]["update"]["title"] == "Tax 2026");
    let update = json!({"sessionUpdate": "session_info_update", "title": "The agent's"});
    client.turn(&session, &format!("emit [[{update}]]"));
    for bad in [json!(" \n"), json!(null), json!(7)] {
        let error = other.err("session/set_title", titled(&session, bad));
        assert_error(&error, -32602, "`title`");
    }
    rig.host.shutdown().unwrap();

    let rig = Rig::on(builder().open(dir.path()).unwrap());
    let mut client = rig.owner();
    let titles = listed(&mut client, json!(null), "title");
    assert_eq!(titles, json!(["Tax 2026"]));
    let long = client.ok("session/set_title", titled(&session, "é".repeat(999)));
    assert_eq!(long["title"], "é".repeat(256));
}

#[test]
fn archiving_ends_the_turns_and_hides_the_session_until_it_is_brought_back() {
    let rig = Rig::new();
    let mut client = rig.owner();
    let (kept, session) = (client.create(), client.create());
    let turn = client.hold(&session);
    for _ in 0..2 {
        client.ok("session/archive", named(&session));
    }
    assert_eq!(client.result(turn)["stopReason"], "cancelled");
    assert_eq!(rig.payloads(&session, "session_archived").len(), 1);
    let mut ids = |filter| listed(&mut client, filter, "sessionId");
    assert_eq!(ids(json!(null)), json!([kept]));
    assert_eq!(ids(json!("only")), json!([session]));
    assert_eq!(ids(json!("include")).as_array().unwrap().len(), 2);
    let flags = listed(&mut client, json!("only"), "archived");
    assert_eq!(flags, json!([true]));
    let error = client.err("session/list", json!({"archived": "some"}));
    assert_error(&error, -32602, "`archived`");

    client.ok("session/unarchive", named(&session));
    let flags = listed(&mut client, json!("exclude"), "archived");
    assert_eq!(flags, json!([false, false]));
    for method in ["session/archive", "session/unarchive"] {
        assert_eq!(client.err(method, named("none"))["code"], -32002);
    }
}
