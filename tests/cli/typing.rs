//! `rejoin chat` and `attach`, with a person at a terminal.

use serde_json::{Value, json};

use crate::pty::Terminal;
use crate::world::*;

const READY: &str = "Alt-Enter adds a line";
const UP: &str = "\x1b[A";

fn counter(world: &World) -> Terminal {
    let mut terminal = Terminal::start(world.command(&["chat"]));
    terminal.sees(READY);
    terminal
}

fn scripted(world: &World, steps: &Value) -> Terminal {
    let mut command = world.command(&["chat", "--"]);
    command.args(this_test_as("scripted::agent"));
    let mut terminal = Terminal::start(command);
    terminal.sees(READY);
    terminal.paste(&steps.to_string());
    terminal.press("\r");
    terminal
}

fn prompts(world: &World) -> Vec<String> {
    let id = world.ok(&["ls"], "").lines().nth(1).unwrap()[..8].to_owned();
    let log = world.ok(&["log", &id, "--json"], "");
    let records = log.lines().map(|line| line.parse::<Value>().unwrap());
    records
        .filter(|record| record["payload"]["sessionUpdate"] == "user_message_chunk")
        .map(|record| {
            record["payload"]["content"]["text"]
                .as_str()
                .unwrap()
                .into()
        })
        .collect()
}

fn permission(call: Value) -> Value {
    let options = json!([
        {"optionId": "go", "name": "Go on", "kind": "allow_once"},
        {"optionId": "stop", "name": "Stop", "kind": "reject_once"},
    ]);
    let params = json!({"sessionId": "SESSION", "toolCall": call, "options": options});
    json!(["ask", "session/request_permission", params])
}

#[test]
fn lines_are_edited_recalled_and_pasted() {
    let world = World::new();
    let mut terminal = counter(&world);
    terminal.press("ncremenx\x7ft\x01i\r");
    terminal.sees("count: 1");
    terminal.press(&format!("{UP}\r"));
    terminal.sees("count: 2");
    terminal.paste("stream\r2");
    terminal.press("\rstream\x1b\r3\\\r0\r");
    terminal.sees("1 2 3");
    terminal.press("\x04");
    assert!(terminal.ends().success());
    let sent = ["increment", "increment", "stream\n2", "stream\n3\n0"];
    assert_eq!(prompts(&world), sent);

    let mut terminal = Terminal::start(world.command(&["attach"]));
    assert!(terminal.sees(READY).contains("joining counter in "));
    terminal.press(&format!("{}\r", UP.repeat(6)));
    terminal.sees("count: 3");
}

#[test]
fn output_does_not_garble_what_is_being_typed() {
    let world = World::new();
    let steps = json!([
        ["await", "go"],
        ["say", "word ".repeat(100)],
        ["say", "\n\n**THE** end"]
    ]);
    let mut terminal = scripted(&world, &steps);
    terminal.press("half a sentence");
    terminal.sees("> half a sentence");
    world.touch("go");
    terminal.sees("THE end");
    terminal.press(" more");
    let screen = terminal.sees("> half a sentence more");
    assert_eq!(screen.matches("half a").count(), 1, "{screen}");
    assert_eq!(screen.matches("word").count(), 200, "{screen}");
}

#[test]
fn keys_typed_before_a_question_cannot_answer_it() {
    let world = World::new();
    let steps = json!([
        ["await", "go"],
        permission(json!({"toolCallId": "t", "title": "Wipe"}))
    ]);
    let mut terminal = scripted(&world, &steps);
    terminal.press("y");
    terminal.sees("> y");
    world.touch("go");
    terminal.sees("choice:");
    terminal.paste("es");
    terminal.press("\r");
    terminal.sees("Answer the question first");
    terminal.press("n\r");
    terminal.sees("denied by local");
    terminal.sees("> yes");
}

#[test]
fn a_question_shows_the_whole_command_and_diff_and_no_control_character_acts() {
    let world = World::new();
    let diff = json!({"type": "diff", "path": "/a.rs", "oldText": "same\nold\n", "newText": "same\nnew\n"});
    let command = format!(
        "echo {}; rm\u{200b} -r \u{202e}x\u{1b}]0;title\u{7}",
        "a".repeat(90)
    );
    let call = json!({"sessionUpdate": "tool_call", "toolCallId": "t", "title": "Edit",
        "rawInput": {"command": command}, "content": [diff]});
    let plan =
        json!({"sessionUpdate": "plan", "entries": [{"content": "Look", "status": "completed"}]});
    let done =
        json!({"sessionUpdate": "tool_call_update", "toolCallId": "t", "status": "completed"});
    let steps = json!([
        ["update", "SESSION", plan],
        ["update", "SESSION", call],
        permission(json!({"toolCallId": "t"})),
        ["update", "SESSION", done],
    ]);
    let mut terminal = scripted(&world, &steps);
    let screen = terminal.sees("choice:");
    let shown = screen
        .split("Allow Edit?")
        .nth(1)
        .unwrap()
        .replace("\n  │ ", "");
    let spelled = r"; rm\u{200b} -r \u{202e}x\u{1b}]0;title\u{7}";
    assert!(
        shown.contains(&format!("$ echo {}{spelled}", "a".repeat(90))),
        "{shown}"
    );
    assert!(screen.contains("[x] Look") && screen.contains("○ Edit pending"));
    assert_eq!(terminal.colour_of("- old"), vt100::Color::Idx(1));
    assert_eq!(terminal.colour_of("+ new"), vt100::Color::Idx(2));
    terminal.press("1\r");
    assert!(!terminal.sees("✓ Edit").contains("pending"));
    let raw = String::from_utf8_lossy(&terminal.raw);
    let without_our_bell = raw.replacen("rejoin needs you\x1b\\\x07", "", 1);
    assert!(raw.contains('\x07') && !without_our_bell.contains('\x07'));
}

#[test]
fn commands_are_completed_and_the_mode_and_model_are_changed() {
    let world = World::new();
    let offered = json!({"sessionUpdate": "available_commands_update",
        "availableCommands": [{"name": "review", "description": "Looks"}]});
    let mut terminal = scripted(&world, &json!([["update", "SESSION", offered]]));
    terminal.press("/r");
    terminal.sees("/review            Looks");
    terminal.press("\tthis");
    terminal.sees("> /review this");
    terminal.press("\x15/model l\t\r/mode careless\r");
    terminal.sees("careless · large");
    terminal.press("/mode wild\r");
    terminal.sees("takes: careful, careless");
    assert_eq!(prompts(&world).len(), 1);
}

#[test]
fn control_c_cancels_and_control_d_leaves_the_turn_running() {
    let world = World::new();
    let mut terminal = counter(&world);
    terminal.press("hold\r");
    terminal.sees("● hold running");
    terminal.press("\x03");
    terminal.sees("[cancelled]");
    terminal.press("reset\r");
    terminal.sees("choice:");
    terminal.press("\x04");
    terminal.sees("The turn goes on");
    assert!(terminal.ends().success());
    assert!(world.ok(&["ls"], "").contains("waiting for approval"));
}

#[test]
fn attach_prefers_this_folder_and_offers_a_choice_among_live_sessions() {
    let world = World::new();
    world.stops_at_a_question(&["chat"], "stream 3\nreset\n");
    world.stops_at_a_question(&["chat"], "stream 4\nreset\n");
    feed(
        world.command(&["chat"]).current_dir("/"),
        "stream 5\nreset\n",
    );
    let mut terminal = Terminal::start(world.command(&["attach"]));
    let screen = terminal.sees("Join which?");
    assert!(screen.contains("stream 4") && !screen.contains("stream 5"));
    terminal.press("2\n");
    assert!(terminal.sees("choice:").contains("> stream 3"));
}
