//! The turn contract holds whatever the wrapped agent does.

use serde_json::json;

use crate::editor::Editor;
use crate::world::*;
use crate::wrap::go;

#[test]
fn a_cancel_is_answered_cancelled_though_the_agent_says_end_turn() {
    let world = World::new();
    let mut editor = world.editor_with(&["--cancel-grace", "60"]);
    let session = editor.create();
    let turn = editor.prompt(&session, "lie");
    editor.hear("working");
    editor.load(&session);
    editor.cancel(&session, turn);
    assert_eq!(editor.ask(&session, "next"), "next");
    assert_eq!(world.pids("agent").len(), 1);
}

#[test]
fn a_cancelled_turn_keeps_what_else_the_agent_answered() {
    let world = World::new();
    let mut editor = world.editor();
    let session = editor.create();
    let turn = editor.prompt(&session, "lie");
    editor.hear("working");
    editor.cancel(&session, turn);
    assert_eq!(editor.inbox.last().unwrap()["result"]["_meta"]["theirs"], 1);
}

#[test]
fn a_stuck_agent_is_restarted_once_its_other_turns_have_ended() {
    let world = World::new();
    let (mut stuck, mut other) = [(); 2]
        .map(|()| world.editor_with(&["--cancel-grace", "0"]))
        .into();
    let (session, neighbour) = (stuck.create(), other.create());
    let ids = other.prompt(&neighbour, "ids");
    let questions = [(); 3].map(|()| other.question());
    let turn = stuck.prompt(&session, "pause STALE");
    stuck.hear("before");
    stuck.cancel(&session, turn);

    let next = stuck.prompt(&session, "context");
    questions
        .iter()
        .for_each(|question| other.choose(question, "yes"));
    assert_eq!(other.response(ids)["result"]["stopReason"], "end_turn");
    assert_eq!(stuck.response(next)["result"]["stopReason"], "end_turn");
    assert_eq!(stuck.said(), "before prompts: 2");
    assert!(matches!(world.pids("agent")[..], [old, _] if !is_alive(old)));
    assert_eq!(other.ask(&neighbour, "context"), "prompts: 2");
}

#[test]
fn late_output_lands_in_no_later_turn() {
    let world = World::new();
    let mut editor = world.editor_with(&["--cancel-grace", "0"]);
    let session = editor.create();
    let turn = editor.prompt(&session, "pause STALE");
    editor.hear("before");
    editor.cancel(&session, turn);
    go(&world);
    editor.ask(&session, "next");
    assert_eq!(editor.said(), "before next");
}

#[test]
fn a_question_is_withdrawn_by_a_cancel_or_by_the_agent() {
    let world = World::new();
    let mut editor = world.editor();
    let session = editor.create();
    editor.prompt(&session, "retract");
    let question = editor.question();
    go(&world);
    editor.hear("cancelled");
    let turn = editor.prompt(&session, "ask");
    editor.question();
    assert!(
        editor
            .inbox
            .iter()
            .any(|message| message["params"]["requestId"] == question["id"])
    );
    editor.cancel(&session, turn);
    eventually(|| {
        world
            .agent_log()
            .iter()
            .filter(|line| line["result"] == json!({"outcome": {"outcome": "cancelled"}}))
            .count()
            == 2
    });
}

#[test]
fn request_ids_are_never_confused() {
    let world = World::new();
    let mut editor = world.editor();
    let session = editor.create();
    editor.prompt(&session, "ids");
    for question in [(); 3].map(|()| editor.question()) {
        editor.choose(
            &question,
            if question["params"]["toolCall"]["toolCallId"] == r#""1""# {
                "no"
            } else {
                "yes"
            },
        );
    }
    editor.hear("yes no yes");
}

#[test]
fn a_crash_or_an_error_fails_one_turn_and_the_session_goes_on() {
    let world = World::new();
    let mut editor = world.editor();
    let session = editor.create();
    for (behaviour, code, cause) in [
        ("crash", -32603, "exit status: 3"),
        ("fail", -32602, "the model is away"),
    ] {
        let turn = editor.prompt(&session, behaviour);
        let error = editor.response(turn)["error"].take();
        assert!(
            error["code"] == code && error["message"].as_str().unwrap().contains(cause),
            "{error}"
        );
    }
    assert_eq!(editor.ask(&session, "context"), "prompts: 3");
    assert!(
        editor.said().starts_with("crashing")
            && world
                .ok(&["log", &session, "--json"], "")
                .contains("agent_down")
    );
}

#[test]
fn a_prompt_does_not_run_in_another_mode_than_was_shown() {
    let world = World::new();
    let mut editor = world.editor();
    let session = editor.create();
    editor.call(
        "session/set_mode",
        json!({"sessionId": session, "modeId": "careful"}),
    );
    // From now on it refuses any mode.
    go(&world);
    let held = editor.prompt(&session, "ids");
    let questions = [(); 3].map(|()| editor.question());
    let turns = ["crash", "risky", "risky too"].map(|text| editor.prompt(&session, text));
    questions
        .iter()
        .for_each(|question| editor.choose(question, "yes"));
    editor.response(held);
    for turn in turns {
        assert_eq!(editor.response(turn)["error"]["code"], -32603);
    }
    assert!(
        editor
            .inbox
            .iter()
            .any(|message| message["params"]["update"]["currentModeId"] == "careless")
    );
    assert_eq!(editor.ask(&session, "context"), "prompts: 3");
}

#[test]
fn output_that_is_not_protocol_is_skipped_and_not_answered() {
    let world = World::new();
    let mut editor = world.editor();
    let session = editor.create();
    assert_eq!(editor.ask(&session, "noise"), "after");
    editor.ask(&session, "next");
    assert!(world.agent_log().iter().all(|line| line["error"].is_null()));
}

#[test]
fn an_agent_that_cannot_start_is_quoted() {
    let world = World::new();
    for (agent, cause) in [
        (
            &["sh", "-c", "echo no key was found >&2; exit 1"][..],
            "no key was found",
        ),
        (&["/no/agent"], "No such file"),
    ] {
        let editor = Editor::start(world.command(&["serve", "--"]).args(agent)).initialize();
        assert!(
            editor.hello["error"]["message"]
                .as_str()
                .unwrap()
                .contains(cause),
            "{}",
            editor.hello
        );
    }
}

#[test]
fn what_an_agent_wrote_to_stderr_is_not_stored() {
    let world = World::with("frail");
    let mut editor = world.editor();
    let session = editor.create();
    let errors = ["crash", "again"].map(|text| {
        let turn = editor.prompt(&session, text);
        editor.response(turn)["error"].to_string()
    });
    let stored = world.ok(&["log", &session, "--json"], "");
    assert!(
        errors[1].contains("sk-secret")
            && stored.contains("did not start")
            && !stored.contains("sk-secret")
    );
}

#[test]
fn an_id_that_a_restarted_agent_uses_again_joins_no_two_sessions() {
    let world = World::with("forgetful counting");
    let old = world.editor().create();
    world.ok(&["stop"], "");
    let mut editor = world.editor();
    let new = editor.create();
    editor.load(&old);
    editor.ask(&old, "old");
    editor.ask(&new, "new");
    let prompts = world.agent_calls("session/prompt");
    assert_ne!(prompts[0]["sessionId"], prompts[1]["sessionId"]);
}

#[test]
fn a_session_whose_id_the_agent_gives_to_a_new_one_gets_another() {
    let world = World::with("repetitive");
    let mut editor = world.editor();
    let (old, new) = (editor.create(), editor.create());
    editor.ask(&old, "old");
    editor.ask(&new, "new");
    let prompts = world.agent_calls("session/prompt");
    assert_ne!(prompts[0]["sessionId"], prompts[1]["sessionId"]);
}

#[test]
fn the_agent_can_withdraw_any_request() {
    let world = World::new();
    let mut editor = world.editor();
    let session = editor.create();
    editor.prompt(&session, "recall");
    let request = editor.until(|message| message["method"] == "vendor/ask");
    go(&world);
    editor.until(|message| message["params"]["requestId"] == request["id"]);
    editor.hear("-32800");
}
