//! Launches with different flags share one keeper, and a flag holds for its own launch alone.

use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::editor::Editor;
use crate::reconnecting::end_keeper;
use crate::world::*;

const GUARDED: &[&str] = &["--keyring", "ring", "--require-token"];

fn world_with_a_key() -> World {
    let world = World::new();
    world.ok(
        &["keygen", "--kid", "k", "--key", "key", "--keyring", "ring"],
        "",
    );
    world
}

fn launch(world: &World, flags: &[&str]) -> Editor {
    Editor::start(&mut world.run_scripted(flags)).initialize()
}

fn token(world: &World, session: &str) -> String {
    let flags = [
        "--kid", "k", "--key", "key", "--actor", "ann", "--scope", "control",
    ];
    let token = world.ok(&[&["token", session][..], &flags].concat(), "");
    token.trim().to_owned()
}

fn try_load(editor: &mut Editor, session: &str) -> Value {
    let params = json!({"sessionId": session, "cwd": "/", "mcpServers": []});
    editor.call("session/load", params)["error"].take()
}

#[test]
fn a_listener_serves_only_the_sessions_of_launches_that_asked_for_it() {
    let world = world_with_a_key();
    let (mut plain, private) = world.scripted_session();
    let flags = ["--socket", "own.sock", "--listen", "0", "--keyring", "ring"];
    let mut sharing = launch(&world, &flags);
    let url = announced_url(&mut sharing.child);
    let (shared, mut strict) = (sharing.create(), launch(&world, &["--strict"]));
    let elsewhere = strict.create();
    for (editor, session) in [
        (&mut plain, &private),
        (&mut sharing, &shared),
        (&mut strict, &elsewhere),
    ] {
        editor.run(session, json!([]));
    }
    assert!(
        world
            .pids("keeper")
            .iter()
            .all(|pid| *pid == world.pids("keeper")[0])
    );

    let guest_gets = |session: &str| {
        let token = token(&world, session);
        world
            .output(&["attach", "--connect", &url, "--token", &token], "")
            .status
            .success()
    };
    assert_eq!(
        [&shared, &private, &elsewhere].map(|id| guest_gets(id)),
        [true, false, false]
    );
    let socket = world.root.path().join("own.sock");
    let mut client = Editor::on_socket(&mut Command::new("cat"), &socket).initialize();
    let listed = client.call("session/list", json!({}))["result"]["sessions"].take();
    assert_eq!(
        (&listed[0]["sessionId"], &listed[1]),
        (&json!(shared), &Value::Null)
    );

    // A session that goes to an editor without the flags leaves the listener behind.
    client.call("_raxol/session.load", json!({"sessionId": shared}));
    plain.load(&shared);
    client.until(|message| message["params"]["reason"] == "revoked");
    sharing.load(&private);
    assert_eq!([&shared, &private].map(|id| guest_gets(id)), [false, true]);
}

#[test]
fn a_listener_serves_no_stored_session_but_those_that_its_launch_had_last() {
    let world = World::new();
    let (mut plain, private) = world.scripted_session();
    let mut sharing = launch(&world, &["--socket", "own.sock"]);
    let (shared, moved) = (sharing.create(), sharing.create());
    sharing.run(&shared, json!([]));
    plain.load(&moved);
    drop((plain, sharing));
    world.ok(&["stop"], "");
    let fork = world.ok(&["fork", &shared], "").trim().to_owned();

    let _sharing = launch(&world, &["--socket", "own.sock"]);
    let socket = world.root.path().join("own.sock");
    let mut client = Editor::on_socket(&mut Command::new("cat"), &socket).initialize();
    // Nor does a terminal hand one over to the listener, for want of another agent.
    world.output(&["attach", &private], "[]\n");
    for session in [&private, &moved, &fork] {
        assert_eq!(try_load(&mut client, session)["message"], "attach denied");
    }
    assert_eq!(try_load(&mut client, &shared), Value::Null);
    assert_eq!(client.run(&shared, json!([["context"]])), "2");

    let refusal = world.fails(&["run", "--read-only", "--socket", "other.sock"]);
    assert!(refusal.contains("rejoin serve --read-only"), "{refusal}");
}

#[test]
fn an_editor_that_reconnects_takes_no_session_back_to_its_listener() {
    let world = world_with_a_key();
    let mut sharing = launch(&world, &["--socket", "own.sock"]);
    let session = sharing.create();
    sharing.run(&session, json!([]));
    let mut plain = launch(&world, &[]);
    plain.load(&session);

    // The editor that had the session first comes back last.
    let late = sharing.child.id().into();
    signal(late, Signal::STOP);
    end_keeper(&world, Signal::KILL);
    plain.call("session/list", json!({}));
    signal(late, Signal::CONT);
    sharing.call("session/list", json!({}));
    sharing.run(&session, json!([]));

    let socket = world.root.path().join("own.sock");
    let mut client = Editor::on_socket(&mut Command::new("cat"), &socket).initialize();
    assert_eq!(try_load(&mut client, &session)["message"], "attach denied");
    sharing.load(&session);
    assert_eq!(try_load(&mut client, &session), Value::Null);
}

#[test]
fn a_session_moves_to_a_launch_that_stores_otherwise_once_it_is_unused() {
    let world = World::new();
    let (mut plain, session) = world.scripted_session();
    plain.run(&session, json!([]));
    let mut strict = launch(&world, &["--strict"]);
    assert_eq!(try_load(&mut strict, &session)["data"]["reason"], "locked");
    plain.call("session/close", json!({"sessionId": session}));
    strict.load(&session);
    assert_eq!(strict.run(&session, json!([["context"]])), "2");
    assert!(
        world
            .ok(&["attach", &session], "[[\"context\"]]\n")
            .contains('3')
    );
    world.ok(&["rm", &session], "");
    strict.until(|message| message["params"]["reason"] == "deleted");
}

#[test]
fn a_session_that_needs_a_token_does_not_move_to_where_it_needs_none() {
    let world = world_with_a_key();
    let (mut plain, session) = world.scripted_session();
    plain.call("session/close", json!({"sessionId": session}));
    let mut guarded = launch(&world, GUARDED);
    assert_eq!(try_load(&mut guarded, &session)["message"], "attach denied");
    let rider = json!({"raxol.io": {"capability": token(&world, &session)}});
    let params = json!({"sessionId": session, "_meta": rider});
    assert!(guarded.call("session/load", params)["error"].is_null());
    guarded.run(&session, json!([]));
    drop(guarded);
    assert_eq!(try_load(&mut plain, &session)["message"], "attach denied");
    for method in ["session/fork", "session/delete"] {
        let response = plain.call(method, json!({"sessionId": session}));
        assert_eq!(response["error"]["message"], "attach denied", "{method}");
    }
    let mut reading = launch(&world, &["--read-only"]);
    assert_eq!(try_load(&mut reading, &session)["message"], "attach denied");
    assert!(world.fails(&["attach", &session]).contains("denied"));
    let other = plain.create();
    assert_eq!(plain.run(&other, json!([["say", "free"]])), "free");

    drop((plain, reading));
    world.ok(&["stop"], "");
    let mut plain = launch(&world, &[]);
    for method in ["session/load", "session/fork", "session/delete"] {
        let response = plain.call(method, json!({"sessionId": session}));
        assert_eq!(response["error"]["message"], "attach denied", "{method}");
    }
    let mut guarded = launch(&world, GUARDED);
    let params = json!({"sessionId": session, "_meta": rider});
    assert!(guarded.call("session/load", params)["error"].is_null());
    let copy = world.ok(&["fork", &session], "");
    assert_eq!(try_load(&mut plain, copy.trim()), Value::Null);
}

#[test]
fn a_launch_that_fails_disturbs_no_other_and_an_unused_listener_gives_up_its_address() {
    let world = world_with_a_key();
    let mut first = launch(&world, &["--socket", "own.sock"]);
    let session = first.create();
    let changed = ["run", "--socket", "own.sock", "--keyring", "ring"];
    assert!(
        world
            .fails(&["run", "--keyring", "missing"])
            .contains("missing")
    );
    assert!(world.fails(&changed).contains("own.sock"));
    assert_eq!(first.run(&session, json!([["context"]])), "1");
    drop(first);
    world.ok(&changed, "");
}
