//! What a device does to sessions through the gateway, and what `web` keeps across its restarts.

use rejoin::serde_json::{Value, json};
use rustix::process::Signal;

use crate::editor::Editor;
use crate::named;
use crate::web::{DENIED, Site, notified, share};
use crate::world::{World, eventually, signal};

const NOTIFY: [&str; 2] = ["--notify", "cat >> events"];

#[test]
fn a_second_web_with_the_same_flags_prints_a_new_code() {
    let world = World::new();
    let flags = [
        "--public-url",
        "https://laptop.example",
        NOTIFY[0],
        NOTIFY[1],
    ];
    let _site = Site::start(&world, &flags);
    let again = [&["web", "--json", "--listen", "127.0.0.1:0"], &flags[..]].concat();
    let code = || world.ok(&again, "").parse::<Value>().unwrap()["code"].take();
    assert_ne!(code(), code());
    let refusal = world.fails(&["web", "--notify", "true"]);
    assert!(refusal.contains("end it to change its flags"), "{refusal}");
}

#[test]
fn a_restart_notifies_only_the_questions_that_are_new() {
    let world = World::new();
    let site = Site::start(&world, &NOTIFY);
    let offers = json!({"elicitation": {"form": {}}});
    let mut editor = Editor::start(&mut world.run_scripted(&[])).initialize_with(offers);
    let (old, new) = (editor.create(), editor.create());
    let ask = json!([["ask", "elicitation/create", {"sessionId": "SESSION", "mode": "form"}]]);
    editor.start_script(&old, ask.clone());
    eventually(|| world.dir.join(".web/notified").exists());
    drop(site);
    let _site = Site::start(&world, &NOTIFY);
    editor.start_script(&new, ask);
    eventually(|| notified(&world).len() >= 2);
    let sessions = notified(&world)
        .into_iter()
        .map(|mut event| event["session"].take());
    assert_eq!(Vec::from_iter(sessions), [old, new]);
}

#[test]
fn a_keepers_crash_in_a_turn_is_notified_once() {
    let world = World::new();
    let site = Site::start(&world, &NOTIFY);
    let mut device = site.visitor(&site.pair());
    let mut editor = world.editor();
    let session = editor.create();
    editor.prompt(&session, "pause never");
    eventually(|| {
        let info = device.call("_rejoin/session.info", json!({"sessionId": session}));
        info["result"]["isServed"] == true && info["result"]["state"] == "running"
    });
    signal(world.pids("keeper")[0], Signal::KILL);
    drop(editor);
    eventually(|| !notified(&world).is_empty());
    assert_eq!(notified(&world)[0]["outcome"], "orphaned");

    let mut editor = world.editor();
    editor.load(&session);
    world.touch("go");
    editor.prompt(&session, "ask");
    eventually(|| notified(&world).len() >= 2);
    assert_eq!(notified(&world)[1]["event"], "question");
}

#[test]
fn a_session_that_nobody_holds_is_renamed_archived_and_deleted() {
    let world = World::new();
    let mut editor = world.editor();
    let session = editor.create();
    editor.ask(&session, "hello");
    drop(editor);
    world.ok(&["stop"], "");
    let site = Site::start(&world, &[]);
    let params = json!({"sessionId": session, "title": "Greetings"});
    let mut guest = site.visitor(&share(&world, &session, "approve")["token"]);
    let mut device = site.visitor(&site.pair());
    let mut after = |method| {
        assert_eq!(guest.call(method, params.clone())["error"]["code"], DENIED);
        let done = device.call(method, params.clone());
        assert!(done["result"].is_object(), "{done}");
        device.call("_rejoin/session.info", params.clone())["result"].take()
    };
    assert_eq!(after("session/set_title")["title"], "Greetings");
    assert_eq!(after("session/archive")["isArchived"], true);
    assert_eq!(after("session/unarchive")["isArchived"], false);
    assert_eq!(after("session/delete"), Value::Null);
    assert!(!world.dir.join(&session).exists());
}

#[test]
fn a_fork_is_made_once_for_a_retry_key() {
    let world = World::new();
    named::add(&world, "work", &[]);
    let session = named::begin(&world, "work");
    world.ok(&["stop"], "");
    let site = Site::start(&world, &[]);
    let token = site.pair();
    let fork = |key: &str| {
        let params = json!({"sessionId": session, "_meta": {"raxol.io": {"retryKey": key}}});
        let made = site.visitor(&token).call("session/fork", params);
        let id = made["result"]["sessionId"].as_str();
        id.unwrap_or_else(|| panic!("{made}")).to_owned()
    };
    let first = fork("a");
    assert_eq!(fork("a"), first);
    assert_ne!(fork("b"), first);
}
