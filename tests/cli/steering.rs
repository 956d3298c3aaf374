//! The queue, steering and forms, with a wrapped agent and a person at a terminal.

use serde_json::{Value, json};

use crate::editor::Editor;
use crate::pty::Terminal;
use crate::world::*;

const CTRL_S: &str = "\x13";

/// A turn that goes on with `steps` once the file `go` exists.
fn held(world: &World, steps: &[Value]) -> (Editor, String, u64) {
    let (mut editor, session) = world.scripted_session();
    let script = [
        &[json!(["say", "under way"]), json!(["await", "go"])],
        steps,
    ]
    .concat();
    let turn = editor.start_script(&session, script.into());
    editor.hear("under way");
    (editor, session, turn)
}

fn attach(world: &World, session: &str) -> Terminal {
    let mut terminal = Terminal::start(world.command(&["attach", session]));
    terminal.sees("working…");
    terminal
}

fn sent(world: &World, method: &str) -> Vec<Value> {
    let calls = world.agent_calls(method).into_iter();
    calls
        .map(|mut params| params["prompt"][0]["text"].take())
        .collect()
}

#[test]
fn a_terminal_that_comes_late_shows_the_queue_withdraws_one_prompt_and_steers() {
    let world = World::new();
    let (mut editor, session) = world.scripted_session();
    let call = |id| json!({"sessionUpdate": "tool_call", "toolCallId": id, "status": "completed"});
    let mut script = vec![json!(["await", "queued"])];
    script.extend((0..150).map(|id: u32| json!(["update", "SESSION", call(id.to_string())])));
    script.extend([json!(["say", "under way"]), json!(["await", "go"])]);
    editor.start_script(&session, script.into());
    let [first, second] = ["then the docs"; 2].map(|text| editor.prompt(&session, text));
    eventually(|| {
        world
            .ok(&["log", &session], "")
            .matches("then the docs")
            .count()
            == 2
    });
    world.touch("queued");
    editor.hear("under way");

    let mut terminal = attach(&world, &session);
    terminal.sees("#2 queued: then the docs\n  #3 queued: then the docs");
    terminal.press("/withdraw 2\r");
    assert_eq!(editor.response(first)["result"]["stopReason"], "cancelled");
    terminal.press("/withdraw 1\r");
    assert!(!terminal.sees("No such prompt waits.").contains("#1"));
    terminal.press(&format!("use tabs{CTRL_S}"));
    editor.until(|message| message["params"]["update"]["content"]["text"] == "use tabs");
    world.touch("go");
    assert_eq!(editor.response(second)["result"]["stopReason"], "end_turn");
    assert_eq!(sent(&world, "_session/steering"), ["use tabs"]);
    assert_eq!(sent(&world, "session/prompt")[1..], ["then the docs"]);
}

#[test]
fn with_an_agent_that_cannot_be_steered_the_message_runs_next_and_the_user_is_told() {
    let world = World::new();
    world.touch("unsteerable");
    let (mut editor, session, _) = held(&world, &[]);
    let last = editor.prompt(&session, "then the docs");
    let mut terminal = attach(&world, &session);
    terminal.sees("#2 queued");
    terminal.press("/steer use tabs\r");
    terminal.sees("so it runs next");
    terminal.sees("#3 next: use tabs\n  #2 queued: then the docs");
    world.touch("go");
    editor.response(last);
    assert_eq!(
        sent(&world, "session/prompt")[1..],
        ["use tabs", "then the docs"]
    );
}

#[test]
fn an_agent_that_asks_for_messages_gets_each_once_and_never_an_error() {
    let world = World::new();
    std::fs::write(world.touch("name"), "qwen-code").unwrap();
    let (mut editor, session) = world.scripted_session();
    let drain = json!(["ask", "craft/drainMidTurnQueue", {"sessionId": "SESSION"}]);
    // It asks at every step, as Qwen Code does.
    let mut script = vec![drain; 1000];
    script.insert(0, json!(["say", "under way"]));
    let turn = editor.start_script(&session, script.into());
    let prompt = json!([{"type": "text", "text": "use tabs"}]);
    let steering = editor.send(
        "_session/steering",
        json!({"sessionId": session, "prompt": prompt}),
    );
    loop {
        let message = editor.until(|own| own.get("id").is_some());
        match message["method"].is_string() {
            true => editor
                .post(json!({"id": message["id"], "error": {"code": -32601, "message": "no"}})),
            false if message["id"] == steering => {
                assert_eq!(message["result"]["outcome"], "injected")
            }
            false => break assert_eq!(message["id"], turn),
        }
    }
    let said = editor.said();
    assert!(said.matches(r#""displayText":"use tabs""#).count() == 1 && !said.contains("-32601"));
    assert_eq!(sent(&world, "session/prompt").len(), 1);
}

#[test]
fn a_terminal_rings_for_a_form_checks_each_field_and_can_decline() {
    let world = World::new();
    let mut editor = Editor::start(&mut world.run_scripted(&[]))
        .initialize_with(json!({"elicitation": {"form": {}}}));
    let session = editor.create();
    let properties = json!({
        "port": {"type": "string", "title": "Harbour", "oneOf": [{"const": "n", "title": "North\u{1b}[2J"}, {"const": "s", "title": "South"}]},
        "berths": {"type": "integer", "minimum": 1, "maximum": 9},
        "cargo": {"type": "array", "items": {"enum": ["tea", "salt", "wool"]}},
        "pilot": {"type": "boolean", "default": true},
        "note": {"type": "string"},
    });
    let form = |message| {
        let schema = json!({"type": "object", "properties": properties, "required": ["port"]});
        json!(["ask", "elicitation/create", {"sessionId": "SESSION", "mode": "form", "message": message, "requestedSchema": schema}])
    };
    editor.start_script(&session, json!([form("Which harbour?"), form("And back?")]));
    editor.until(|message| message["method"] == "elicitation/create");
    drop(editor);

    let mut terminal = Terminal::start(world.command(&["attach", &session]));
    assert!(
        terminal
            .sees("1 to 2 · Esc declines")
            .contains("? Which harbour?")
    );
    let raw = |terminal: &Terminal| String::from_utf8_lossy(&terminal.raw).into_owned();
    assert_eq!(
        raw(&terminal)
            .matches("]2;rejoin needs you\x1b\\\x07")
            .count(),
        1
    );
    terminal.press("\r");
    terminal.sees("Harbour takes 1 to 2.");
    terminal.press("south\r12\r");
    terminal.sees("berths takes a whole number, 1 to 9.");
    terminal.press("3\r3, 1\r\r\r");
    terminal.sees("? And back?");
    terminal.sees("answer:");
    terminal.press("\x1b");
    terminal.sees("leaves · /help");
    let answers = world
        .agent_log()
        .into_iter()
        .filter_map(|own| own.get("result").cloned());
    let content = json!({"port": "s", "berths": 3, "cargo": ["wool", "tea"], "pilot": true});
    assert!(answers.eq([
        json!({"action": "accept", "content": content}),
        json!({"action": "decline"})
    ]));
    let raw = raw(&terminal);
    assert!(raw.rfind("\x1b[23;2t") > raw.rfind("needs you") && !raw.contains("\x1b[2J"));
}

#[test]
fn an_agent_that_is_started_for_the_terminal_is_told_that_it_may_show_forms() {
    let world = World::new();
    let mut chat = world.command(&["chat", "--"]);
    chat.args(this_test_as("scripted::agent"));
    let mut terminal = Terminal::start(chat);
    terminal.sees("leaves · /help");
    let hello = world.agent_calls("initialize").remove(0);
    assert!(hello["clientCapabilities"]["elicitation"]["form"].is_object());
}

#[test]
fn every_tools_output_is_shown_shortened_and_help_is_not_sent_to_the_agent() {
    let world = World::new();
    let output = json!({"output": "one\ntwo\nthree\nfour\nfive\nsix\n"});
    let call = json!({"sessionUpdate": "tool_call", "toolCallId": "a", "title": "Count", "status": "completed", "rawOutput": output});
    let (_editor, session, _) = held(&world, &[json!(["update", "SESSION", call])]);
    let mut terminal = attach(&world, &session);
    world.touch("go");
    terminal.sees("✓ Count\n  │ one\n  │ two\n  │ three\n  │ four\n  … 2 more lines");
    terminal.press("/help\r");
    assert!(terminal.sees("/mode [ID]").contains("/withdraw [N]"));
    assert_eq!(sent(&world, "session/prompt").len(), 1);
}
