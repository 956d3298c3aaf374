//! The commands for scripts: what each prints, and its exit status.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::editor::Editor;
use crate::named::{CONTEXT, add, begin};
use crate::world::*;

fn started() -> (World, String) {
    let world = World::new();
    add(&world, "helper", &["--cancel-grace", "0.1"]);
    let session = begin(&world, "helper");
    (world, session)
}

/// The exit status, and the last line of `--json`.
fn run(world: &World, args: &[&str]) -> (i32, Value) {
    let output = world.output(&[args, &["--json"]].concat(), "");
    let text = String::from_utf8(output.stdout).unwrap();
    let last = text.lines().last().map(|line| line.parse().unwrap());
    (output.status.code().unwrap(), last.unwrap_or_default())
}

fn send(world: &World, session: &str, flags: &[&str], steps: Value) -> (i32, Value) {
    let steps = steps.to_string();
    run(
        world,
        &[&["send", "--session", session, &steps], flags].concat(),
    )
}

fn listed(world: &World, session: &str) -> Value {
    let all = world.ok(&["ls", "--json"], "");
    let mut all = all.lines().map(|line| line.parse::<Value>().unwrap());
    all.find(|own| own["sessionId"] == session).unwrap()
}

fn update(update: Value) -> Value {
    json!(["update", "SESSION", update])
}

/// It offers to allow in these ways, and to refuse.
fn ask(id: &str, kinds: &[&str]) -> Value {
    let kinds = kinds.iter().chain(&["reject_once"]);
    let options =
        Value::from_iter(kinds.map(|kind| json!({"optionId": kind, "name": kind, "kind": kind})));
    let params =
        json!({"sessionId": "SESSION", "toolCall": {"toolCallId": id}, "options": options});
    json!(["ask", "session/request_permission", params])
}

fn announce(id: &str, command: &str) -> Value {
    update(
        json!({"sessionUpdate": "tool_call", "toolCallId": id, "title": "Run", "rawInput": {"command": command}}),
    )
}

#[test]
fn send_prints_the_answer_alone_and_takes_all_of_stdin_as_one_prompt() {
    let (world, session) = started();
    let thought =
        json!({"sessionUpdate": "agent_thought_chunk", "content": {"type": "text", "text": "hm"}});
    let steps = json!([
        ["say", "one"],
        ["say", "\u{7}"],
        update(thought),
        announce("c", "ls"),
        ["context"]
    ]);
    let args = ["send", "--session", &session, "-"];
    let printed = world.ok(&args, &format!("{steps:#}\n"));
    assert!(
        printed.starts_with("one") && printed.ends_with("\n\n2\n"),
        "{printed:?}"
    );
    assert!(!printed.contains(['\u{7}', 'h']), "{printed:?}");
    let (status, report) = run(&world, &["wait", &session]);
    assert_eq!((status, &report["answer"]), (0, &json!("one\u{7}\n\n2")));
    assert!(world.fails(&args).contains("the prompt is empty"));
}

#[test]
fn the_status_tells_a_failure_and_a_refusal_from_an_answer() {
    let (world, session) = started();
    for (step, status, cause, outcome) in [
        (
            json!(["end", "error", {"code": 1, "message": "no credit"}]),
            1,
            "no credit",
            "failed",
        ),
        (
            json!(["end", "result", {"stopReason": "refusal"}]),
            1,
            "refusal",
            "completed",
        ),
        (
            json!(["end", "result", {"stopReason": "cancelled"}]),
            4,
            "null",
            "completed",
        ),
        (json!(["crash", "ouch"]), 1, "is down", "agent_down"),
        (json!(["say", "fine"]), 0, "null", "completed"),
    ] {
        for (own, report) in [
            send(&world, &session, &[], json!([step])),
            run(&world, &["wait", &session]),
        ] {
            assert_eq!((own, &report["sessionId"]), (status, &json!(session)));
            assert!(report["error"].to_string().contains(cause), "{report}");
        }
        assert_eq!(listed(&world, &session)["outcome"], outcome);
    }
}

#[test]
fn an_approval_prints_what_it_allows_once_and_only_for_its_question() {
    let (world, session) = started();
    assert!(
        world
            .fails(&["approve", &session])
            .contains("nothing is asked")
    );
    let steps = json!([
        announce("a", "make test"),
        ask("a", &["allow_always", "allow_once"]),
        announce("b", "rm -r ."),
        ask("b", &["allow_always"]),
    ]);
    let (status, report) = send(&world, &session, &[], steps);
    assert_eq!(
        (status, &report["question"]["input"]["command"]),
        (3, &json!("make test"))
    );
    let first = report["question"]["id"].to_string();
    let approve = ["approve", &session, "--question", &first];
    assert!(world.ok(&approve, "").contains("make test"));

    let (status, report) = run(&world, &["wait", &session]);
    assert_eq!(
        (status, &report["question"]["input"]["command"]),
        (3, &json!("rm -r ."))
    );
    assert!(world.fails(&approve).contains("is not open"));
    assert!(world.fails(&["approve", &session]).contains("only once"));
    // It would wait for ever behind the question.
    assert_eq!(send(&world, &session, &[], json!([["say", "later"]])).0, 3);
    let (status, denied) = run(&world, &["deny", &session]);
    assert_eq!((status, &denied["question"]), (0, &report["question"]));

    let (status, report) = run(&world, &["wait", &session]);
    assert_eq!((status, &report["answer"]), (0, &json!("later")));
    let log = world.ok(&["log", &session], "");
    assert!(log.contains(r#""optionId":"allow_once"}}"#) && log.contains("denied by local"));
}

#[test]
fn every_command_reaches_a_session_that_serve_holds() {
    let world = World::new();
    add(&world, "helper", &["--cancel-grace", "0.1"]);
    let mut editor =
        Editor::start(&mut world.command(&["serve", "--agent", "helper"])).initialize();
    let session = editor.create();
    let steps = json!([
        ask("a", &["allow_once"]),
        ask("b", &["allow_once"]),
        ["await", "never"]
    ]);
    assert_eq!(send(&world, &session, &[], steps).0, 3);
    assert_eq!(run(&world, &["approve", &session]).1["allowed"], true);
    assert_eq!(run(&world, &["wait", &session]).0, 3);
    assert_eq!(run(&world, &["deny", &session]).1["allowed"], false);
    world.ok(&["rename", &session, "Ebb"], "");
    assert_eq!(listed(&world, &session)["title"], "Ebb");
    assert_eq!(run(&world, &["cancel", &session]).1["cancelled"], 1);
    assert!(
        world
            .ok(&["attach", &session], "")
            .contains("denied by local")
    );
    assert_eq!(world.pids("agent").len(), 1);
}

#[test]
fn a_form_needs_someone_and_cannot_be_approved() {
    let (world, session) = started();
    let schema = json!({"type": "object", "properties": {}});
    let form = json!({"sessionId": "SESSION", "mode": "form", "message": "Which?", "requestedSchema": schema});
    let (status, report) = send(
        &world,
        &session,
        &[],
        json!([["ask", "elicitation/create", form]]),
    );
    assert_eq!((status, &report["question"]["kind"]), (3, &json!("form")));
    assert_eq!(run(&world, &["wait", &session]).0, 3);
    assert!(
        world
            .fails(&["approve", &session])
            .contains("a form is open")
    );
}

#[test]
fn wait_returns_for_the_first_session_to_settle_and_sees_its_queue_through() {
    let (world, slow) = started();
    let quick = begin(&world, "helper");
    for steps in [json!([["await", "go"]]), json!([]), json!([["context"]])] {
        let (status, report) = send(&world, &slow, &["--no-wait"], steps);
        assert_eq!((status, &report["status"]), (0, &json!("working")));
    }
    assert_eq!(listed(&world, &slow)["queued"], 2);
    assert_eq!(
        world.ok(&["wait", &slow, &quick], ""),
        format!("{quick} done\n")
    );
    world.touch("go");
    let (status, report) = run(&world, &["wait", "--all", &quick, &slow]);
    assert_eq!((status, &report["answer"]), (0, &json!("4")));
    assert_eq!(listed(&world, &slow)["queued"], 0);
}

#[test]
fn a_steering_message_gets_the_rest_of_the_running_turns_answer() {
    let (world, session) = started();
    let steps = json!([["say", "before"], ["await", "go"], ["say", "after"]]);
    send(&world, &session, &["--no-wait"], steps);
    eventually(|| world.ok(&["log", &session], "").contains("\nbefore"));
    std::thread::scope(|scope| {
        let steer =
            scope.spawn(|| world.ok(&["send", "--session", &session, "--steer", "use tabs"], ""));
        eventually(|| {
            world
                .ok(&["log", &session, "--json"], "")
                .contains("turn_steered")
        });
        world.touch("go");
        assert_eq!(steer.join().unwrap(), "after\n");
    });
    assert_eq!(world.agent_calls("_session/steering").len(), 1);
    assert_eq!(world.agent_calls("session/prompt").len(), 2);
}

#[test]
fn a_steering_message_that_the_agent_cannot_take_runs_next() {
    let (world, session) = started();
    world.touch("unsteerable");
    for steps in [json!([["await", "go"]]), json!([["say", "last"]])] {
        send(&world, &session, &["--no-wait"], steps);
    }
    let steer = [
        "send",
        "--session",
        &session,
        "--steer",
        "--no-wait",
        CONTEXT,
    ];
    let told = String::from_utf8(world.output(&steer, "").stderr).unwrap();
    assert!(told.contains("runs next"), "{told}");
    world.touch("go");
    assert_eq!(run(&world, &["wait", &session]).1["answer"], "last");
    assert!(world.ok(&["log", &session], "").contains("\n3\n"));
}

#[test]
fn a_cancel_returns_once_the_turns_have_ended_and_a_dead_keeper_fails_a_wait() {
    let (world, session) = started();
    let hold = json!([["await", "go"]]);
    for _ in 0..2 {
        send(&world, &session, &["--no-wait"], hold.clone());
    }
    assert_eq!(run(&world, &["cancel", &session]).1["cancelled"], 2);
    assert_eq!(listed(&world, &session)["state"], "idle");
    assert_eq!(run(&world, &["wait", &session]).0, 4);
    assert_eq!(world.ok(&["cancel", &session], ""), "nothing is running\n");

    send(&world, &session, &["--no-wait"], hold);
    signal(*world.pids("keeper").last().unwrap(), Signal::KILL);
    assert_eq!(run(&world, &["wait", &session]).0, 1);
    assert!(world.ok(&["ls"], "").contains("idle, cut short"));
}

#[test]
fn send_sets_the_model_and_the_mode_or_sends_nothing() {
    let (world, session) = started();
    let show = json!([["show", "/model"], ["show", "/mode"]]);
    let (status, report) = send(&world, &session, &["--mode", "bold"], show.clone());
    assert!(status == 1 && report["error"].to_string().contains("careful, careless"));
    assert_eq!(world.agent_calls("session/prompt").len(), 1);
    world.ok(&["stop"], "");
    let (_, report) = send(
        &world,
        &session,
        &["--mode", "careless", "--model", "large"],
        show,
    );
    assert_eq!(report["answer"], r#""large""careless""#);
}

#[test]
fn stop_says_what_it_cancelled_and_withdraws_its_questions() {
    let (world, session) = started();
    let _idle = begin(&world, "helper");
    world.ok(&["rename", &session, "Tide", "table"], "");
    send(&world, &session, &[], json!([ask("a", &["allow_once"])]));
    send(&world, &session, &["--no-wait"], json!([]));
    assert_eq!(
        String::from_utf8(world.output(&["stop"], "").stderr).unwrap(),
        format!(
            "{session} (Tide table): cancelled a turn and 1 queued prompt, and withdrew its question\nstopped the keeper\n"
        )
    );
    let log = world.ok(&["log", &session], "");
    assert!(
        log.contains("  withdrawn\n") && !log.contains("denied"),
        "{log}"
    );
    assert!(world.ok(&["export", &session], "").contains("Withdrawn"));
    assert_eq!(run(&world, &["rename", &session, "Ebb"]).1["title"], "Ebb");
    assert_eq!(listed(&world, &session)["title"], "Ebb");
}

#[test]
fn the_table_shows_the_queue_and_a_forks_parent_in_80_columns() {
    let (world, session) = started();
    world.ok(&["rename", &session, &"a long title ".repeat(9)], "");
    let fork = world.ok(&["fork", &session], "").trim().to_owned();
    assert_eq!(listed(&world, &fork)["parent"], session);
    send(&world, &session, &[], json!([ask("a", &["allow_once"])]));
    send(&world, &session, &["--no-wait"], json!([]));
    world.ok(&["chat"], "");
    let table = feed(world.command(&["ls"]).env_remove("COLUMNS"), "").stdout;
    let table = String::from_utf8(table).unwrap();
    let rows = Vec::from_iter(table.lines());
    assert!(rows.iter().all(|row| row.chars().count() <= 80), "{table}");
    assert!(rows[0].contains("QUEUED  FORK OF"), "{table}");
    assert!(rows[1].ends_with("waiting for approval  1"), "{table}");
    assert!(rows[2].starts_with(&fork) && rows[2].ends_with(&session[..8]));
    assert_eq!(rows.len(), 3);
    assert_eq!(world.ok(&["ls", "--all"], "").lines().count(), 4);
}

#[test]
fn a_subfolder_or_a_worktree_counts_as_its_project() {
    let world = World::new();
    let at = |folder: &str| world.root.path().join(folder);
    for folder in [
        "shop/.git/worktrees/fix",
        "shop/src",
        "shop/vendor/.git",
        "fix",
        "notes/old",
        "other",
    ] {
        fs::create_dir_all(at(folder)).unwrap();
    }
    fs::write(at("fix/.git"), "gitdir: ../shop/.git/worktrees/fix\n").unwrap();
    fs::write(at("shop/.git/worktrees/fix/commondir"), "../..\n").unwrap();
    for (folder, prompt) in [
        ("shop/src", "get\n"),
        ("notes", "increment\n"),
        ("other", "stream 1\n"),
    ] {
        feed(world.command(&["chat"]).current_dir(at(folder)), prompt);
    }
    for (folder, title) in [
        ("shop", json!("get")),
        ("fix", json!("get")),
        ("notes/old", json!("increment")),
        ("shop/vendor", Value::Null),
        ("/", Value::Null),
    ] {
        let (_, found) = run(&world, &["ls", "--cwd", folder]);
        assert_eq!(found["title"], title, "{folder}");
    }
    let joined = feed(world.command(&["attach"]).current_dir(at("fix")), "");
    assert!(joined.stdout.starts_with(b"> get\n"));
}
