//! What each scope allows.

use rejoin::access::{Peer, Scope, Transport};

use crate::support::*;

const CHANGES: [&str; 10] = [
    "prompt",
    "cancel",
    "set_mode",
    "set_config_option",
    "set_model",
    "close",
    "delete",
    "set_title",
    "archive",
    "unarchive",
];

fn site() -> (Rig, Keys, String) {
    let keys = Keys::new();
    let rig = Rig::of(builder().policy(keys.policy()));
    let session = rig.filled(0);
    (rig, keys, session)
}

fn bearer(rig: &Rig, token: String) -> Raw {
    rig.connect(Peer::new(Transport::Unknown).with_token(token))
}

#[test]
fn only_control_changes_a_session_whether_attached_or_not() {
    let (rig, keys, session) = site();
    let high = rig.high(&session);
    for scope in [Scope::Attach, Scope::Approve] {
        let mut guest = bearer(&rig, keys.token(&session, scope));
        for _attached in [false, true] {
            for change in CHANGES {
                assert_eq!(
                    guest.err(&format!("session/{change}"), prompt(&session, "get")),
                    denial(),
                    "{change}"
                );
            }
            guest.ok("session/load", stock(&session));
        }
    }
    assert_eq!(rig.high(&session), high);
}

#[test]
fn control_prompts_configures_closes_and_deletes_under_its_own_name() {
    let (rig, keys, session) = site();
    let mut guest = bearer(&rig, keys.token(&session, Scope::Control));
    guest.load(LOAD, stock(&session));
    assert_eq!(
        guest.turn(&session, "get")[0]["params"]["payload"]["actor"],
        json!({"id": "guest"})
    );
    guest.ok(
        "session/set_mode",
        json!({"sessionId": session, "modeId": "code"}),
    );
    guest.ok("session/close", json!({"sessionId": session}));
    guest.ok("session/delete", json!({"sessionId": session}));
    assert!(rig.host.ids().unwrap().is_empty());
}

#[test]
fn no_token_reaches_beyond_its_session_or_allows_a_method_without_a_scope() {
    let (rig, keys, session) = site();
    let (other, mut guest) = (
        rig.filled(0),
        bearer(&rig, keys.token(&session, Scope::Control)),
    );
    guest.load(LOAD, stock(&session));
    for change in CHANGES.into_iter().chain(["load", "resume"]) {
        assert_eq!(
            guest.err(&format!("session/{change}"), prompt(&other, "get")),
            denial(),
            "{change}"
        );
    }
    for method in [
        "session/new",
        "session/list",
        "session/fork",
        "authenticate",
        "logout",
        "_probe/echo",
    ] {
        assert_eq!(guest.err(method, json!({"cwd": "/"})), denial(), "{method}");
        assert_eq!(guest.err(method, stock(&session)), denial(), "{method}");
    }
    assert!(guest.drain().is_empty());
    assert_eq!(rig.host.ids().unwrap().len(), 2);
}

#[test]
fn a_guest_cannot_cancel_anothers_turn_and_is_offered_no_login() {
    let rig = Rig::of(builder().policy(Honour));
    let (mut owner, mut guest) = (rig.owner(), rig.guest());
    let session = owner.create();
    let (turn, question) = (owner.prompt(&session, "reset"), owner.take(is(QUESTION)));
    guest.load(LOAD, holding(&session, "ann approve"));
    guest.notify("session/cancel", json!({"sessionId": session}));
    guest.notify("$/cancel_request", json!({"requestId": turn}));
    assert_eq!(
        guest.ok("initialize", json!({"protocolVersion": 1}))["authMethods"],
        json!([])
    );
    owner.choose(&question, "allow");
    assert_eq!(owner.result(turn)["stopReason"], "end_turn");
}

#[test]
fn rights_end_with_the_attach_that_brought_them() {
    let rig = Rig::of(builder().policy(Honour));
    let (session, mut guest) = (rig.filled(0), rig.guest());
    guest.load(LOAD, holding(&session, "ann control"));
    guest.ok("session/prompt", prompt(&session, "get"));
    guest.load(LOAD, holding(&session, "ann attach"));
    assert_eq!(
        guest.err("session/prompt", prompt(&session, "get")),
        denial()
    );
    guest.load(LOAD, holding(&session, "ann control"));
    guest.notify("_raxol/session.detach", json!({"sessionId": session}));
    assert_eq!(
        guest.err("session/prompt", prompt(&session, "get")),
        denial()
    );
}

#[test]
fn a_guest_passes_no_setup_with_a_prompt_and_gets_no_request_that_names_no_session() {
    let (rig, keys, session) = site();
    for transport in [Transport::Stdio, Transport::Unknown] {
        let mut guest =
            rig.connect(Peer::new(transport).with_token(keys.token(&session, Scope::Control)));
        guest.load(LOAD, stock(&session));
        let mut params = prompt(&session, "fields");
        (params["cwd"], params["mcpServers"], params["novel"]) = (json!("/"), json!([]), json!(1));
        assert_eq!(
            guest.ok("session/prompt", params)["_meta"],
            json!({"novel": 1})
        );
        let answer = guest.ok(
            "session/prompt",
            prompt(&session, r#"request ["_login", {"sessionId": null}]"#),
        );
        assert_eq!(answer["_meta"]["error"], "no capable client is attached");
    }
}
