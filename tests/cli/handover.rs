//! Sessions that come from the agent, go to another agent or folder, or are carried back.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use rejoin::agents::ChildAgent;
use rejoin::{Approver, Deadline, Host};
use serde_json::{Value, json};

use crate::editor::Editor;
use crate::remembering::WINDOW;
use crate::world::*;

fn with_agent(world: &World, args: &[&str]) -> Command {
    let mut command = world.command(args);
    command.arg("--").args(this_test_as("remembering::agent"));
    command
}

fn editor(world: &World) -> Editor {
    Editor::start(&mut with_agent(world, &["run"])).initialize()
}

fn talked(world: &World, prompts: &[&str]) -> (Editor, String) {
    let mut editor = editor(world);
    let session = editor.create_with(json!({"cwd": world.root.path(), "mcpServers": []}));
    for prompt in prompts {
        editor.ask(&session, prompt);
    }
    (editor, session)
}

fn load(world: &World, editor: &mut Editor, session: &str) -> Value {
    let params = json!({"sessionId": session, "cwd": world.root.path(), "mcpServers": []});
    let mut response = editor.call("session/load", params);
    assert!(response["error"].is_null(), "{response}");
    response["result"].take()
}

fn fork(world: &World, editor: &mut Editor, session: &str) -> String {
    let fork = world.ok(&["fork", session], "").trim().to_owned();
    load(world, editor, &fork);
    fork
}

fn last_prompt(world: &World) -> Value {
    world.agent_calls("session/prompt").pop().unwrap()["prompt"].take()
}

fn stored(world: &World, session: &str) -> Value {
    let lines = world.ok(&["ls", "--json"], "");
    let mut all = lines.lines().map(|line| line.parse::<Value>().unwrap());
    all.find(|own| own["sessionId"] == session).unwrap()
}

fn listed(editor: &mut Editor) -> Vec<String> {
    let (mut ids, mut cursor) = (Vec::new(), Value::Null);
    loop {
        let page = editor.call("session/list", json!({"cursor": cursor}))["result"].take();
        let sessions = page["sessions"].as_array().unwrap();
        assert!(sessions.len() <= 100);
        ids.extend(
            sessions
                .iter()
                .map(|own| own["sessionId"].as_str().unwrap().to_owned()),
        );
        cursor = page["nextCursor"].clone();
        if cursor.is_null() {
            return ids;
        }
    }
}

/// A session from before the agent was wrapped.
fn give_agent(world: &World, id: &str) {
    let own = world.root.path().join("own");
    fs::create_dir_all(&own).unwrap();
    let prompt = |text| json!([{"type": "text", "text": text}]);
    fs::write(
        own.join(id),
        format!("{}\n{}\n", prompt("one"), prompt("two")),
    )
    .unwrap();
}

#[test]
fn the_agents_own_sessions_are_paged_among_ours_each_once() {
    let world = World::new();
    (0..130).for_each(|number| give_agent(&world, &format!("old-{number}")));
    let (mut editor, ours) = talked(&world, &["hello"]);
    (0..90).for_each(|number| give_agent(&world, &format!("new-{number}")));
    load(&world, &mut editor, "old-7");
    let ids = listed(&mut editor);
    assert_eq!((ids.len(), BTreeSet::from_iter(&ids).len()), (221, 221));
    assert!(ids.contains(&ours));
    let behind_ours = world.agent_calls("session/prompt")[0]["sessionId"].clone();
    let refusal = editor.call(
        "session/load",
        json!({"sessionId": behind_ours, "cwd": "/"}),
    );
    assert!(refusal["error"].to_string().contains(&ours), "{refusal}");
}

#[test]
fn a_load_adopts_the_agents_session_with_its_history_and_context() {
    for own_id in ["earlier", "no file's name: 1.2"] {
        let world = World::new();
        give_agent(&world, own_id);
        let mut editor = editor(&world);
        let id = listed(&mut editor).remove(0);
        assert_eq!(id == own_id, own_id == "earlier");
        assert_eq!(
            load(&world, &mut editor, &id)["modes"]["currentModeId"],
            "plain"
        );
        assert_eq!(editor.chunks("user_message_chunk"), ["one", "two"]);
        assert_eq!(editor.said(), "notednoted");
        assert_eq!(editor.ask(&id, "three"), "prompts: 3");
        assert_eq!(listed(&mut editor), [&*id]);
        assert_eq!(stored(&world, &id)["title"], "Its own title");
        assert!(world.ok(&["export", &id], "").contains("(turn 3)\n\nthree"));
        let unknown = editor.call("session/load", json!({"sessionId": "never", "cwd": "/"}));
        assert_eq!(unknown["error"]["code"], -32002);
    }
}

#[test]
fn one_that_was_only_listed_can_be_deleted() {
    let world = World::new();
    give_agent(&world, "earlier");
    let mut editor = editor(&world);
    let deleted = editor.call("session/delete", json!({"sessionId": "earlier"}));
    assert!(deleted["error"].is_null(), "{deleted}");
    assert!(listed(&mut editor).is_empty());
}

#[test]
fn a_host_adopts_without_a_server() {
    let world = World::new();
    give_agent(&world, "earlier");
    let line = this_test_as("remembering::agent");
    let mut command = Command::new(&line[0]);
    command
        .args(&line[1..])
        .env("ROGUE_HOME", world.root.path());
    let host = Host::builder().factory(ChildAgent::new(command));
    let host = host.in_memory().unwrap();
    let id = host.adoptable(None).unwrap().remove(0).id;
    let session = host.adopt(&id, "/").unwrap();
    assert_eq!(session.cwd(), world.root.path());
    let turn = session.prompt("three", Approver::deny_all(), Deadline::Never);
    turn.unwrap().wait().unwrap();
    assert_eq!(
        world.agent_calls("session/prompt")[0]["sessionId"],
        "earlier"
    );
    assert!(host.adoptable(None).unwrap().is_empty());
}

#[test]
fn a_fork_goes_to_another_agent_and_folder_without_the_firsts_mode() {
    let world = World::new();
    let (mut first, session) = world.scripted_session();
    first.run(&session, json!([["say", "a heron"]]));
    let folder = world.root.path().canonicalize().unwrap();
    let made = feed(
        &mut with_agent(&world, &["fork", &session, "--cwd", "."]),
        "",
    );
    assert!(made.status.success(), "{made:?}");
    let fork = String::from_utf8(made.stdout).unwrap().trim().to_owned();
    let info = stored(&world, &fork);
    assert_eq!(
        (&info["agent"], &info["cwd"]),
        (&json!("remembering"), &json!(folder))
    );
    assert!(
        world
            .ok(&["attach", &fork], "go on\n")
            .contains("prompts: 1")
    );
    assert!(
        last_prompt(&world)
            .to_string()
            .contains("## Agent\\n\\na heron")
    );
    assert!(world.agent_calls("session/set_mode").is_empty());
    assert_eq!(stored(&world, &session)["agent"], "scripted");
}

#[test]
fn a_fork_for_a_named_agent_goes_on_with_it_after_a_stop() {
    let world = World::new();
    let session = world.scripted_session().1;
    let added = feed(&mut with_agent(&world, &["agent", "add", "heir"]), "");
    assert!(added.status.success(), "{added:?}");
    let fork = world.ok(&["fork", &session, "--agent", "heir"], "");
    world.ok(&["stop"], "");
    assert!(
        world
            .ok(&["attach", fork.trim()], "go on\n")
            .contains("prompts: 1")
    );
}

#[test]
fn prompts_attachments_and_the_summary_outlast_tool_output() {
    let world = World::new();
    let (mut editor, session) = talked(&world, &["never <touch> billing", "compact"]);
    let image = json!({"type": "image", "data": "aGVyb24=", "mimeType": "image/png"});
    let sound = json!({"type": "audio", "data": "aGVyb24=", "mimeType": "audio/wav"});
    let file = json!({"type": "resource", "resource": {"uri": "file:///a", "text": "tides"}});
    let prompt = json!([{"type": "text", "text": "see"}, image, sound, file]);
    editor.call(
        "session/prompt",
        json!({"sessionId": session, "prompt": prompt}),
    );
    editor.ask(&session, "log");
    let fork = fork(&world, &mut editor, &session);
    editor.ask(&fork, "go on");
    let sent = last_prompt(&world);
    let transcript = sent[0]["text"].as_str().unwrap();
    for kept in [
        "never <touch> billing",
        "the summary so far",
        "tides",
        "compiled a unit",
    ] {
        assert!(transcript.contains(kept), "{kept}");
    }
    assert!(transcript.len() < 201 << 10);
    let sent = sent.as_array().unwrap();
    assert!(sent.contains(&image) && !sent.contains(&sound));
    assert_eq!(stored(&world, &fork)["title"], "never <touch> billing");
}

#[test]
fn a_transcript_shrinks_until_the_model_takes_it() {
    let world = World::with("narrow");
    let (mut editor, session) = talked(&world, &["a heron", "log"]);
    let fork = fork(&world, &mut editor, &session);
    assert!(editor.ask(&fork, "go on").ends_with("prompts: 1"));
    let sent = last_prompt(&world).to_string();
    assert!(sent.contains("a heron") && (WINDOW / 3..WINDOW).contains(&sent.len()));
    assert_eq!(listed(&mut editor).len(), 2);
}

#[test]
fn a_correction_follows_the_prompt_once_however_often_the_transcript_shrinks() {
    let world = World::with("narrow");
    let (mut editor, session) = talked(&world, &["a heron", "log"]);
    let fork = fork(&world, &mut editor, &session);
    let turn = editor.prompt(&fork, "listen");
    editor.hear("listening");
    let correction = json!({"type": "text", "text": "use tabs"});
    let params = json!({"sessionId": fork, "prompt": [correction]});
    editor.send("_session/steering", params);
    assert_eq!(editor.response(turn)["result"]["stopReason"], "end_turn");
    assert!(world.agent_calls("session/prompt").len() > 4);
    let sent = last_prompt(&world);
    assert_eq!(sent[1]["text"], "listen");
    assert_eq!(sent.as_array().unwrap()[4..], [correction]);
    assert_eq!(sent.to_string().matches("use tabs").count(), 1);
}

#[test]
fn only_a_prompt_that_the_model_has_taken_uses_the_transcript_up() {
    let world = World::new();
    let (mut editor, session) = talked(&world, &["a heron"]);
    for first in ["/status", "refuse", "fail", "fail quietly"] {
        let fork = fork(&world, &mut editor, &session);
        let asked = editor.prompt(&fork, first);
        editor.response(asked);
        assert_eq!(last_prompt(&world)[1].is_null(), first == "/status");
        let said = editor.ask(&fork, "/etc/hosts is next");
        assert!(
            last_prompt(&world).to_string().contains("a heron"),
            "{first}"
        );
        assert_eq!(said == "prompts: 1", first.starts_with("fail"));
        editor.ask(&fork, "and then");
        assert!(last_prompt(&world)[1].is_null());
    }
}

#[test]
fn an_agent_that_cannot_restore_is_given_the_transcript() {
    let world = World::with("forgetful");
    let (_, session) = talked(&world, &["a heron"]);
    world.ok(&["stop"], "");
    let mut editor = editor(&world);
    load(&world, &mut editor, &session);
    editor.ask(&session, "go on");
    assert!(last_prompt(&world).to_string().contains("a heron"));
}

#[test]
fn a_session_travels_to_and_fro_and_keeps_each_machines_folder() {
    let (desk, train) = (World::new(), World::new());
    let (_, session) = talked(&desk, &["begun"]);
    let export = |world: &World| world.ok(&["export", &session, "--json"], "");
    let go_on = |world: &World, text| {
        let mut editor = editor(world);
        load(world, &mut editor, &session);
        editor.ask(&session, text);
    };
    train.ok(&["import", "-", "--cwd", "."], &export(&desk));
    assert_eq!(
        stored(&train, &session)["cwd"],
        json!(train.root.path().canonicalize().unwrap())
    );
    for text in ["on the way out", "on the way home"] {
        go_on(&train, text);
        desk.ok(&["import", "-"], &export(&train));
        assert!(export(&desk).contains(text));
    }
    assert_eq!(stored(&desk, &session)["cwd"], json!(desk.root.path()));
    go_on(&desk, "at the desk");
    assert!(last_prompt(&desk).to_string().contains("on the way home"));
    assert_eq!(listed(&mut editor(&desk)), [&*session]);
    train.ok(&["import", "-"], &export(&desk));

    let refusal =
        |file: &str| String::from_utf8(desk.output(&["import", "-"], file).stderr).unwrap();
    assert!(refusal(&export(&train)).contains("adds nothing"));
    go_on(&train, "one way");
    let mut watcher = editor(&desk);
    load(&desk, &mut watcher, &session);
    assert!(refusal(&export(&train)).contains("in use"));
    watcher.ask(&session, "another way");
    assert!(refusal(&export(&train)).contains("gone on here as well"));
    assert!(export(&desk).contains("another way"));
}

#[test]
fn an_extended_session_is_listed_as_ahead_of_its_backup() {
    let (desk, train) = (World::new(), World::new());
    let (_, session) = talked(&desk, &["begun"]);
    desk.ok(&["stop"], "");
    let export = |world: &World| world.ok(&["export", &session, "--json"], "");
    let high = stored(&desk, &session)["highWatermark"].take();
    let note = json!({"store": "s3://bucket/desk", "high": high, "failure": null});
    fs::write(desk.dir.join(&session).join("backup"), note.to_string()).unwrap();
    train.ok(&["import", "-"], &export(&desk));
    let mut editor = editor(&train);
    load(&train, &mut editor, &session);
    editor.ask(&session, "on the way");
    desk.ok(&["import", "-"], &export(&train));
    let backup = stored(&desk, &session)["backup"].take();
    assert_eq!(backup["highWatermark"], high);
    assert!(backup["behindBecause"].is_string(), "{backup}");
}

#[test]
fn a_missing_folder_is_named_and_attach_moves_the_session() {
    let world = World::new();
    let folder = world.root.path().join("worktree");
    fs::create_dir(&folder).unwrap();
    let mut first = editor(&world);
    let session = first.create_with(json!({"cwd": folder, "mcpServers": []}));
    first.ask(&session, "one");
    world.ok(&["stop"], "");
    fs::remove_dir(&folder).unwrap();
    let says = |args: &[&str]| {
        let output = feed(&mut with_agent(&world, args), "two\n");
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    for verb in ["fork", "attach"] {
        let said = says(&[verb, &session]);
        assert!(said.contains("worktree does not exist"), "{said}");
        assert!(says(&[verb, &session, "--cwd", "worktree"]).contains("does not exist"));
    }
    let said = says(&["attach", &session, "--cwd", "."]);
    assert!(said.contains("prompts: 2"), "{said}");
}

#[test]
fn an_agent_that_refuses_another_folder_goes_on_there_from_the_transcript() {
    let world = World::with("rooted");
    let (_, session) = talked(&world, &["a heron"]);
    fs::create_dir(world.root.path().join("worktree")).unwrap();
    let said = world.ok(&["attach", &session, "--cwd", "worktree"], "go on\n");
    assert!(said.contains("It is given their transcript"), "{said}");
    assert!(last_prompt(&world).to_string().contains("a heron"));
    let made = world.agent_calls("session/new").pop().unwrap();
    assert!(made["cwd"].as_str().unwrap().ends_with("worktree"));
}

#[test]
fn a_process_that_keeps_a_session_from_its_next_launch_is_ended() {
    let world = World::with("jealous");
    let (mut first, session) = talked(&world, &["one"]);
    let other = first.create();
    first.ask(&other, "one");
    let mut second = Editor::start(with_agent(&world, &["run"]).env("OTHER", "1")).initialize();
    load(&world, &mut second, &session);
    assert_eq!(second.ask(&session, "two"), "prompts: 2");
    // This editor also hears the other session's answer.
    assert_eq!(first.ask(&other, "two").replace("prompts: 2", ""), "");
}

#[test]
fn codecompanion_is_told_of_a_running_turn_and_gets_the_rest_with_its_next_prompt() {
    let world = World::new();
    let (mut first, session) = talked(&world, &[]);
    let held = first.prompt(&session, "hold");
    first.until(|frame| frame["params"]["update"]["status"] == "completed");
    let mut neovim = Editor::start(&mut with_agent(&world, &["run"]));
    let info = json!({"name": "CodeCompanion.nvim", "version": "1"});
    neovim.call(
        "initialize",
        json!({"protocolVersion": 1, "clientInfo": info}),
    );
    load(&world, &mut neovim, &session);
    assert!(neovim.said().contains("still working"));
    world.touch("go");
    first.response(held);
    neovim.call("session/status", json!({"sessionId": session}));
    assert!(!neovim.said().contains("prompts: 1"));
    let seen = neovim.inbox.len();
    assert_eq!(neovim.ask(&session, "go on"), "prompts: 1\n\nprompts: 2");
    let calls = neovim.inbox[seen..].iter();
    let calls = calls.filter_map(|frame| frame["params"]["update"]["title"].as_str());
    assert_eq!(Vec::from_iter(calls), ["open"]);
}
