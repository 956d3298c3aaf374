//! Named agents, and how a session finds its agent again.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::{Value, json};

use crate::editor::Editor;
use crate::world::*;

pub const CONTEXT: &str = r#"[["context"]]"#;

/// Names the scripted agent.
pub fn add(world: &World, name: &str, flags: &[&str]) {
    let mut command = world.command(&["agent", "add", name]);
    let command = command.args(flags).arg("--");
    let added = feed(command.args(this_test_as("scripted::agent")), "");
    assert!(added.status.success(), "{added:?}");
}

/// A session of one turn under that agent.
pub fn begin(world: &World, name: &str) -> String {
    let sent = world.ok(&["send", "--agent", name, "--json", "[]"], "");
    let sent: Value = sent.parse().unwrap();
    sent["sessionId"].as_str().unwrap().to_owned()
}

fn write(world: &World, text: &str) {
    fs::create_dir_all(&world.dir).unwrap();
    fs::write(world.dir.join("agents.toml"), text).unwrap();
}

fn read(world: &World) -> String {
    fs::read_to_string(world.dir.join("agents.toml")).unwrap()
}

#[test]
fn the_file_keeps_what_a_person_wrote_and_is_private() {
    let world = World::new();
    write(&world, include_str!("agents-1.toml"));
    let add = [
        "agent", "add", "work", "--socket", "s", "--", "./new", "a b",
    ];
    world.ok(&add, "");
    world.ok(&["agent", "add", "third", "--", "three"], "");
    world.ok(&["agent", "rm", "third"], "");
    let root = world.root.path().canonicalize().unwrap();
    let (program, socket) = (root.join("new"), root.join("s"));
    let expected = [
        json!({"name": "work", "command": [program, "a b"], "flags": ["--socket", socket]}),
        json!({"name": "oc", "command": ["opencode", "acp", "two words"], "flags": ["--idle-exit", "60"]}),
    ];
    let listed = world.ok(&["agent", "ls", "--json"], "");
    let listed = listed.lines().map(|line| line.parse::<Value>().unwrap());
    assert_eq!(Vec::from_iter(listed), expected);
    let table = world.ok(&["agent", "ls"], "");
    assert!(table.ends_with("oc    --idle-exit 60 -- opencode acp 'two words'\n"));
    assert!(read(&world).starts_with("# For the office\n[work]\n"));
    assert!(read(&world).contains("# as in a shell"));
    let file = world.dir.join("agents.toml").metadata().unwrap();
    assert_eq!(file.permissions().mode() & 0o777, 0o600);
    let unknown = world.fails(&["agent", "rm", "wrok"]);
    assert!(unknown.contains("there are: work, oc"), "{unknown}");
}

#[test]
fn a_flaw_in_the_file_is_named_with_its_line_and_spoils_no_other_agent() {
    let world = World::new();
    for (text, cause) in [
        ("[a]\ncommand = [\"x\"", "line 2"),
        (
            "[a]\r\ncommand = 'x'\r\nenv = {}",
            "line 3: `env` of `a` is unknown",
        ),
        (
            "\u{feff}[a]\ncommand = []",
            "line 1: the agent `a` has no command",
        ),
        ("[a]\ncommand = \"x 'y\"", "must be a list of strings"),
        ("a = 'x'", "must be a table"),
        ("[a]\ncommand = 'x'\nflags = '--strikt'", "--strikt"),
        (
            "[a]\ncommand = 'x'\nflags = '--agent a'",
            "name another agent",
        ),
    ] {
        write(&world, text);
        for args in [&["agent", "ls"][..], &["send", "--agent", "a", "hi"]] {
            let said = world.fails(args);
            assert!(
                said.contains(cause) && said.contains("agents.toml"),
                "{said}"
            );
        }
    }
    add(&world, "sound", &[]);
    let session = begin(&world, "sound");
    world.ok(&["stop"], "");
    assert_eq!(
        world.ok(&["send", "--session", &session, CONTEXT], ""),
        "2\n"
    );
    assert!(
        world
            .fails(&["agent", "add", "a b", "--", "x"])
            .contains("cannot name")
    );
    assert!(world.fails(&["agent", "add", "b"]).contains("-- COMMAND"));
}

#[test]
fn a_name_serves_wherever_a_command_does() {
    let world = World::new();
    add(&world, "helper", &[]);
    let say = json!([["say", "here"]]);
    for verb in ["run", "serve"] {
        let mut command = world.command(&[verb, "--agent", "helper"]);
        let mut editor = Editor::start(&mut command).initialize();
        let session = editor.create();
        assert_eq!(editor.run(&session, say.clone()), "here");
    }
    let chat = world.ok(&["chat", "--agent", "helper"], &format!("{say}\n"));
    assert!(chat.ends_with("\nhere\n"), "{chat}");
    let mut editor = Editor::start(&mut world.command(&["run", "--agent", "nobody"]));
    let refusal = editor.call("initialize", json!({"protocolVersion": 1}));
    assert!(refusal["error"].to_string().contains("no agent is named"));
}

#[test]
fn a_session_goes_on_in_its_folder_with_its_agents_flags() {
    let world = World::new();
    let (project, socket) = (
        world.root.path().join("project"),
        world.root.path().join("own.sock"),
    );
    fs::create_dir(&project).unwrap();
    add(&world, "plain", &[]);
    add(&world, "sharing", &["--socket", "own.sock"]);
    let mut send = world.command(&["send", "--agent", "sharing", "--no-wait", "[]"]);
    let session = String::from_utf8(feed(send.current_dir(&project), "").stdout).unwrap();
    let session = session.trim();
    world.ok(&["wait", session], "");
    world.ok(&["stop"], "");
    // It has the same command, in the same folder, and is not the session's.
    feed(
        world
            .command(&["chat", "--agent", "plain"])
            .current_dir(&project),
        "",
    );

    let shown = world.ok(
        &["attach", session],
        "[[\"context\"], [\"show\", \"/params/cwd\"]]\n",
    );
    assert!(
        shown.contains("\n2\"/") && shown.ends_with("/project\"\n"),
        "{shown}"
    );
    let mut guest = Editor::on_socket(&mut Command::new("cat"), &socket).initialize();
    let loaded = guest.call("_raxol/session.load", json!({"sessionId": session}));
    assert!(loaded["error"].is_null(), "{loaded}");

    world.ok(&["stop"], "");
    fs::remove_dir(&project).unwrap();
    let said = world.fails(&["send", "--session", session, "[]"]);
    assert!(said.contains("project is missing"), "{said}");
}

#[test]
fn a_session_goes_on_with_the_agent_whose_command_matches_and_stores_no_command() {
    let world = World::new();
    let (mut editor, session) = world.scripted_session();
    editor.run(&session, json!([]));
    drop(editor);
    world.ok(&["stop"], "");
    let stored = world.ok(&["export", &session, "--json"], "");
    assert!(stored.contains("session_launch") && !stored.contains("scripted::agent"));

    let send = ["send", "--session", &session, CONTEXT];
    world.ok(&["agent", "add", "other", "--", "other-agent"], "");
    add(&world, "sharing", &["--socket", "own.sock"]);
    let said = world.fails(&send);
    assert!(said.contains("rejoin agent add NAME -- COMMAND"), "{said}");
    add(&world, "helper", &[]);
    assert_eq!(world.ok(&send, ""), "2\n");

    world.ok(&["stop"], "");
    world.ok(&["agent", "rm", "helper"], "");
    let said = world.fails(&send);
    assert!(
        said.contains("rejoin agent add helper -- COMMAND"),
        "{said}"
    );
}

#[test]
fn an_imported_file_chooses_no_agent() {
    let (origin, world) = (World::new(), World::new());
    add(&origin, "helper", &[]);
    add(&world, "helper", &[]);
    let session = begin(&origin, "helper");
    world.ok(
        &["import", "-"],
        &origin.ok(&["export", &session, "--json"], ""),
    );
    let said = world.fails(&["send", "--session", &session, "[]"]);
    assert!(
        said.contains(&format!("rejoin attach {session} -- ")),
        "{said}"
    );
    world.ok(
        &["send", "--session", &session, "--agent", "helper", "[]"],
        "",
    );
    world.ok(&["stop"], "");
    world.ok(&["send", "--session", &session, "[]"], "");
}

#[test]
fn another_agents_malformed_entry_does_not_hide_the_remedy() {
    let world = World::new();
    add(&world, "helper", &[]);
    let session = begin(&world, "helper");
    world.ok(&["stop"], "");
    let send = ["send", "--session", &session, CONTEXT];
    write(&world, "[other]\ncomand = 'x'\n");
    assert!(world.fails(&send).contains("rejoin agent add helper --"));
    write(&world, "[other]\ncomand = 'x'\n[helper]\ncommand = 1\n");
    assert!(world.fails(&send).contains("line 4"));
}
