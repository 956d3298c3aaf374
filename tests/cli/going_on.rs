//! A device goes on with a session whose agent has ended.

use serde_json::{Value, json};

use crate::editor::Editor;
use crate::named::{CONTEXT, add, begin};
use crate::web::{Site, Visitor, share};
use crate::world::*;

fn info(visitor: &mut Visitor, session: &str) -> Value {
    visitor.call("_rejoin/session.info", json!({"sessionId": session}))["result"].take()
}

/// The agent answers with the number of prompts that it remembers.
fn prompt(visitor: &mut Visitor, session: &str) -> Value {
    let prompt = json!([{"type": "text", "text": CONTEXT}]);
    visitor.call(
        "session/prompt",
        json!({"sessionId": session, "prompt": prompt}),
    )
}

fn last_answer(world: &World, session: &str) -> Value {
    let report = world.ok(&["wait", session, "--json"], "");
    report.parse::<Value>().unwrap()["answer"].take()
}

fn stopped() -> (World, String) {
    let world = World::new();
    add(&world, "helper", &[]);
    let session = begin(&world, "helper");
    world.ok(&["stop"], "");
    (world, session)
}

#[test]
fn a_prompt_starts_the_named_agent_and_reading_does_not() {
    let (world, session) = stopped();
    let site = Site::start(&world, &[]);
    let mut reader = site.visitor(&share(&world, &session, "approve")["token"]);
    reader.call("_raxol/session.load", json!({"sessionId": session}));
    assert!(prompt(&mut reader, &session)["error"].is_object());
    let mut device = site.visitor(&site.pair());
    let lazy = json!({"sessionId": session, "_meta": {"raxol.io": {"lazy": true}}});
    assert!(device.call("_raxol/session.load", lazy)["result"].is_object());
    let before = info(&mut device, &session);
    assert!(before["canGoOn"] == true && before["isServed"] == false);
    assert_eq!(world.pids("agent").len(), 1);

    assert_eq!(
        prompt(&mut device, &session)["result"]["stopReason"],
        "end_turn"
    );
    assert_eq!(last_answer(&world, &session), "2");
}

#[test]
fn a_session_with_no_agent_has_its_remedy_until_its_command_is_named() {
    let world = World::new();
    let (mut editor, session) = world.scripted_session();
    editor.run(&session, json!([]));
    drop(editor);
    world.ok(&["stop"], "");
    let site = Site::start(&world, &[]);
    let mut device = site.visitor(&site.pair());
    let entry = info(&mut device, &session);
    assert_eq!(entry["canGoOn"], false);
    let remedy = entry["remedy"].as_str().unwrap();
    assert!(remedy.contains("rejoin agent add NAME -- COMMAND"));
    assert!(
        prompt(&mut device, &session)["error"]
            .to_string()
            .contains(remedy)
    );

    add(&world, "helper", &[]);
    assert_eq!(info(&mut device, &session)["canGoOn"], true);
    prompt(&mut device, &session);
    assert_eq!(last_answer(&world, &session), "2");
}

#[test]
fn the_keeper_remembers_a_launch_while_the_page_is_served() {
    let world = World::new();
    let site = Site::start(&world, &[]);
    let mut editor = Editor::start(&mut world.run_scripted(&["--idle-exit", "0.05"])).initialize();
    let session = editor.create();
    editor.run(&session, json!([]));
    drop(editor);
    let (agent, keeper) = (world.pids("agent")[0], world.pids("keeper")[0]);
    eventually(|| !is_alive(agent));

    let mut device = site.visitor(&site.pair());
    assert_eq!(
        prompt(&mut device, &session)["result"]["stopReason"],
        "end_turn"
    );
    assert_eq!(last_answer(&world, &session), "2");
    assert_eq!(world.pids("keeper"), [keeper; 2]);
    drop((device, site));
    eventually(|| !is_alive(keeper));
}

#[test]
fn a_device_starts_only_a_named_agent_in_a_folder_that_is_offered() {
    let (world, _) = stopped();
    let site = Site::start(&world, &[]);
    let mut device = site.visitor(&site.pair());
    let root = world.root.path().canonicalize().unwrap();
    let offered = device.call("_rejoin/sessions", json!({}))["result"]["agents"].take();
    assert_eq!(offered, json!([{"agent": "helper", "cwd": root}]));
    let mut create = |agent: &str, cwd| {
        let rider = json!({"raxol.io": {"agent": agent}});
        device.call(
            "session/new",
            json!({"cwd": cwd, "mcpServers": [], "_meta": rider}),
        )
    };
    assert!(create("true", &root)["error"].is_object());
    assert!(create("helper", &world.dir)["error"].is_object());
    assert_eq!(world.pids("agent").len(), 1);
    let created = create("helper", &root)["result"]["sessionId"].take();
    let session = created.as_str().unwrap();
    prompt(&mut device, session);
    assert_eq!(last_answer(&world, session), "1");
}

#[test]
fn a_session_that_demands_a_token_gets_no_agent_without_one_after_a_restart() {
    let (world, session) = stopped();
    crate::tenants::keygen(&world);
    let token = [
        "token", &session, "--kid", "k", "--key", "key", "--actor", "a", "--scope", "control",
    ];
    let rider = json!({"raxol.io": {"capability": world.ok(&token, "").trim()}});
    let flags = ["--require-token", "--keyring", "ring"];
    let mut guarded = Editor::start(&mut world.run_scripted(&flags)).initialize();
    let loaded = guarded.call(
        "session/load",
        json!({"sessionId": session, "_meta": rider}),
    );
    assert!(loaded["error"].is_null(), "{loaded}");
    drop(guarded);
    world.ok(&["stop"], "");

    let site = Site::start(&world, &[]);
    let mut device = site.visitor(&site.pair());
    assert_eq!(info(&mut device, &session)["canGoOn"], false);
    assert!(
        prompt(&mut device, &session)["error"]
            .to_string()
            .contains("demands a token")
    );
    let said = world.fails(&["send", "--session", &session, "--agent", "helper", CONTEXT]);
    assert!(said.contains("denied"), "{said}");
    assert_eq!(world.agent_calls("session/prompt").len(), 1);
}
