//! `session/fork`.

use crate::support::*;

#[test]
fn a_stock_client_is_attached_to_its_fork_after_the_history() {
    let rig = Rig::new();
    let mut owner = rig.owner();
    let session = owner.create();
    owner.turn(&session, "increment");
    let params = json!({"sessionId": session, "cwd": "/other"});
    let fork = owner.ok("session/fork", params)["sessionId"].clone();
    let fork = fork.as_str().unwrap();
    assert_eq!(said(&owner.turn(fork, "increment")), "count: 2");
    assert_eq!(said(&owner.turn(&session, "get")), "count: 1");
    assert_eq!(rig.session(fork).cwd().to_str(), Some("/other"));
}

#[test]
fn the_rider_names_the_turn_and_brings_the_history() {
    let rig = Rig::new();
    let mut owner = rig.owner();
    let session = owner.create();
    owner.turn(&session, "increment");
    owner.turn(&session, "increment");
    let at = |turn: Value| rider(&session, json!({"turn": turn}));
    assert_error(
        &owner.err("session/fork", at(json!(3))),
        -32602,
        "no turn 3",
    );
    assert_error(&owner.err("session/fork", at(json!("1"))), -32602, "`turn`");
    assert_eq!(owner.err("session/fork", stock("absent"))["code"], -32002);
    assert_eq!(rig.host.ids().unwrap().len(), 1);
    owner.drain();
    let fork = owner.ok("session/fork", at(json!(1)))["sessionId"].clone();
    let frames = owner.turn(fork.as_str().unwrap(), "get");
    assert_eq!(offsets(&frames)[0], 1);
    assert_eq!(said(&frames), "count: 1count: 1");
}

#[test]
fn a_fork_of_an_archived_session_is_listed() {
    let rig = Rig::new();
    let mut owner = rig.owner();
    let session = owner.create();
    owner.ok("session/archive", stock(&session));
    let fork = owner.ok("session/fork", stock(&session))["sessionId"].clone();
    let listed = owner.ok("session/list", json!({}))["sessions"].clone();
    assert!(listed[0]["sessionId"] == fork && listed[1].is_null());
}
