//! A wrapped agent's sub-agents and cursors, as editors of both versions meet them.

use serde_json::{Value, json};

use crate::editor::Editor;
use crate::world::*;

fn editor(world: &World, version: u32) -> Editor {
    let mut editor = Editor::start(&mut world.run_scripted(&["--acp-v2"]));
    let offers = json!({"subagents": {}, "session": {"cursors": {}}});
    let hello = json!({"protocolVersion": version, "info": {"name": "test", "version": "1"}, "clientCapabilities": offers});
    editor.hello = editor.call("initialize", hello);
    editor
}

fn updates<'a>(editor: &'a Editor, kind: &str) -> Vec<&'a Value> {
    let all = editor.inbox.iter().map(|frame| &frame["params"]["update"]);
    all.filter(|update| update["sessionUpdate"] == kind)
        .collect()
}

pub fn announce(child: &str) -> Value {
    json!(["update", "SESSION", {"sessionUpdate": "subagent_update", "sessionId": child, "capabilities": {"cancel": {}}}])
}

#[test]
fn a_sub_agent_asks_and_is_cancelled_under_its_own_id_and_its_parent_goes_on() {
    for version in [1, 2] {
        let world = World::new();
        let mut editor = editor(&world, version);
        let session = editor.create();
        let content = json!([{"type": "session", "sessionId": "SESSION"}]);
        let options = json!([{"optionId": "yes", "name": "Yes", "kind": "allow_once"}]);
        let question = json!({"sessionId": "a child", "toolCall": {"toolCallId": "t", "content": content}, "options": options});
        let steps = json!([
            announce("a child"),
            ["ask", "session/request_permission", question],
            ["say", "went on"]
        ]);
        editor.start_script(&session, steps);
        let question = editor.question();
        let params = &question["params"];
        assert_eq!(params["sessionId"], "a child");
        let call = params
            .get("toolCall")
            .unwrap_or(&params["subject"]["toolCall"]);
        assert_eq!(call["content"][0]["sessionId"], session);

        let mut plain = world.scripted_editor();
        plain.call("session/load", json!({"sessionId": session}));
        let asked = plain.question()["params"].take();
        assert_eq!(
            (&asked["sessionId"], &asked["toolCall"]["content"]),
            (&json!(session), &json!([]))
        );

        editor.post(json!({"method": "session/cancel", "params": {"sessionId": "a child"}}));
        eventually(|| !world.agent_calls("session/cancel").is_empty());
        editor.choose(&question, "yes");
        editor.hear("went on");
        assert_eq!(
            world.agent_calls("session/cancel"),
            [json!({"sessionId": "a child"})]
        );
    }
}

#[test]
fn control_of_one_session_cancels_no_sub_agent_of_another() {
    let world = World::new();
    let mut editor = editor(&world, 1);
    let (own, other) = (editor.create(), editor.create());
    editor.run(&own, json!([announce("mine")]));
    editor.run(&other, json!([announce("theirs")]));
    for child in ["theirs", "mine"] {
        editor.call(
            "_rejoin/subagent.cancel",
            json!({"sessionId": own, "_meta": {"rejoin.subSession": child}}),
        );
    }
    eventually(|| !world.agent_calls("session/cancel").is_empty());
    assert_eq!(
        world.agent_calls("session/cancel"),
        [json!({"sessionId": "mine"})]
    );
}

#[test]
fn a_message_names_the_parent_as_the_client_knows_it_also_in_a_fork() {
    let world = World::new();
    let mut editor = editor(&world, 1);
    let session = editor.create();
    let message = json!({"sessionUpdate": "session_message", "messageId": "m", "senderSessionId": "SESSION", "recipientSessionId": "child"});
    editor.run(
        &session,
        json!([announce("child"), ["update", "child", message]]),
    );
    let fork =
        editor.call("session/fork", json!({"sessionId": session}))["result"]["sessionId"].take();
    editor.load(fork.as_str().unwrap());
    let senders = updates(&editor, "session_message")
        .into_iter()
        .map(|one| one["senderSessionId"].clone());
    assert_eq!(Value::from_iter(senders), json!([session, fork]));
}

/// A turn in which the agent echoes the prompt, answers twice, and puts cursors around those.
fn with_cursors(n: u32) -> Value {
    let chunk = |kind, id: &str, text| json!(["update", "SESSION", {"sessionUpdate": kind, "messageId": format!("{id}{n}"), "content": {"type": "text", "text": text}}]);
    let cursor = |position: &str, kind, id: &str| {
        let anchor = json!({"type": kind, "messageId": format!("{id}{n}"), "position": position});
        let name = format!("{position} {id}{n}");
        json!(["update", "SESSION", {"sessionUpdate": "cursor_update", "cursorId": name, "anchor": anchor, "capabilities": {"fork": {}}}])
    };
    json!([
        chunk("user_message_chunk", "u", "[".to_owned()),
        chunk("agent_message_chunk", "a", format!("a{n} ")),
        chunk("agent_message_chunk", "b", format!("b{n} ")),
        cursor("before", "user_message", "u"),
        cursor("after", "agent_message", "a"),
        cursor("after", "agent_message", "b"),
    ])
}

#[test]
fn a_cursor_is_anchored_to_the_prompt_that_the_client_was_sent() {
    let world = World::new();
    let mut first = editor(&world, 1);
    let session = first.create();
    first.run(&session, with_cursors(1));
    let (mut second, mut third) = (editor(&world, 1), editor(&world, 2));
    second.load(&session);
    third.call(
        "session/resume",
        json!({"sessionId": session, "replayFrom": {"type": "start"}}),
    );
    for editor in [&first, &second, &third] {
        let prompts = updates(editor, "user_message_chunk");
        assert_eq!(prompts.len(), 1);
        assert_eq!(prompts[0]["content"]["text"], with_cursors(1).to_string());
        assert_eq!(prompts[0]["messageId"], "rejoin-turn-1");
        assert_eq!(
            updates(editor, "cursor_update")[0]["anchor"]["messageId"],
            "rejoin-turn-1"
        );
    }
}

/// The agent's words in a fork at `cursor`, and how its turns ended.
fn fork_at(editor: &mut Editor, session: &str, cursor: &str) -> (String, String) {
    let params = json!({"sessionId": session, "cursorId": cursor});
    let forked = editor.call("session/fork", params);
    let fork = forked["result"]["sessionId"].as_str().expect("a fork");
    editor.inbox.clear();
    editor.call("_raxol/session.load", json!({"sessionId": fork}));
    let history = editor.inbox.iter().filter_map(|frame| {
        let (update, record) = (&frame["params"]["update"], &frame["params"]["payload"]);
        let is_answer = update["sessionUpdate"] == "agent_message_chunk";
        let text = update["content"]["text"].as_str().filter(|_| is_answer);
        text.or(record["outcome"].as_str())
    });
    (fork.to_owned(), history.collect())
}

#[test]
fn a_fork_at_a_cursor_has_the_history_before_it_and_the_agent_forks_there_too() {
    let world = World::new();
    let mut editor = editor(&world, 1);
    let session = editor.create();
    editor.run(&session, with_cursors(1));
    editor.run(&session, with_cursors(2));
    assert_eq!(fork_at(&mut editor, &session, "before u1").1, "");
    assert!(world.agent_calls("session/fork").is_empty());
    for (cursor, history) in [
        ("after a1", "a1 orphaned"),
        ("after b1", "a1 b1 completed"),
        ("before u2", "a1 b1 completed"),
        ("after a2", "a1 b1 completeda2 orphaned"),
    ] {
        assert_eq!(fork_at(&mut editor, &session, cursor).1, history);
        let asked = world.agent_calls("session/fork").pop().unwrap();
        assert_eq!(asked["cursorId"], cursor);
    }
    let (fork, _) = fork_at(&mut editor, &session, "after b2");
    assert_eq!(fork_at(&mut editor, &fork, "after a1").1, "a1 orphaned");
}

#[test]
fn an_agent_that_refuses_its_own_cursor_is_told_the_history_before_it() {
    let world = World::new();
    let mut editor = editor(&world, 1);
    let session = editor.create();
    editor.run(&session, with_cursors(1));
    editor.run(&session, with_cursors(2));
    world.touch("unforkable");
    let (fork, _) = fork_at(&mut editor, &session, "before u2");
    editor.run(&fork, json!([]));
    let prompt = world.agent_calls("session/prompt").pop().unwrap();
    let transcript = prompt["prompt"][0]["text"].as_str().unwrap();
    assert!(transcript.contains("b1") && !transcript.contains("b2"));
}

/// CURSOR-003.
#[test]
fn only_a_cursor_that_offers_a_fork_takes_one() {
    let world = World::new();
    let mut editor = editor(&world, 1);
    let session = editor.create();
    editor.run(&session, with_cursors(1));
    let withdrawn =
        json!({"sessionUpdate": "cursor_update", "cursorId": "after a1", "capabilities": null});
    let anchor = json!({"type": "agent_message", "messageId": "a1", "position": "_within"});
    let odd = json!({"sessionUpdate": "cursor_update", "cursorId": "odd", "anchor": anchor, "capabilities": {"fork": {}}});
    editor.run(
        &session,
        json!([["update", "SESSION", withdrawn], ["update", "SESSION", odd]]),
    );
    assert_eq!(
        updates(&editor, "cursor_update").pop().unwrap()["capabilities"],
        json!({})
    );
    for cursor in [
        json!("after a1"),
        json!("odd"),
        json!("unheard of"),
        json!(7),
    ] {
        let refusal = editor.call(
            "session/fork",
            json!({"sessionId": session, "cursorId": cursor}),
        );
        assert_eq!(refusal["error"]["code"], -32602, "{cursor}");
    }
    let listed = editor.call("session/list", json!({}));
    assert_eq!(listed["result"]["sessions"].as_array().unwrap().len(), 1);
}

fn instructed(session: &str, text: &str) -> Value {
    let prompt = json!({"mode": "append", "content": [{"type": "text", "text": text}]});
    json!({"sessionId": session, "cwd": "/", "mcpServers": [], "systemPrompt": prompt})
}

/// SYSPROMPT-002.
#[test]
fn a_system_prompt_that_the_agent_refuses_fails_the_load_and_changes_nothing() {
    let show = json!([["show", "/params/systemPrompt/content/0/text"], ["context"]]);
    for turns in [0, 1] {
        let world = World::new();
        world.touch("particular");
        let mut first = editor(&world, 1);
        let session = first.create();
        for _ in 0..turns {
            first.run(&session, json!([]));
        }
        let mut second = editor(&world, 1);
        for method in ["session/load", "session/resume"].repeat(3) {
            let load = second.send(method, instructed(&session, "unfit"));
            let prompt = second.start_script(&session, json!([]));
            assert_eq!(second.response(load)["error"]["code"], -32602);
            assert_eq!(second.response(prompt)["error"]["code"], -32002);
        }
        assert!(
            !world
                .ok(&["log", &session, "--json"], "")
                .contains("session_setup")
        );
        let said = first.run(&session, show.clone());
        assert_eq!(said, format!("null{}", turns + 1));

        second.call("session/load", instructed(&session, "be brief"));
        let refusal = second.call("session/resume", instructed(&session, "unfit"));
        assert_eq!(refusal["error"]["code"], -32602);
        let said = second.run(&session, show.clone());
        assert_eq!(said, format!(r#""be brief"{}"#, turns + 2));
        let log = world.ok(&["log", &session, "--json"], "");
        assert_eq!(log.matches("session_setup").count(), 1);
    }
}

#[test]
fn a_load_with_a_new_system_prompt_gives_the_history_though_the_agent_wants_a_login() {
    let world = World::new();
    world.touch("particular");
    let mut editor = editor(&world, 1);
    let session = editor.create();
    editor.run(&session, json!([["say", "hello"]]));
    world.touch("expired");
    editor.crash(&session);
    editor.inbox.clear();
    let loaded = editor.call("session/load", instructed(&session, "be brief"));
    assert!(loaded["result"].is_object(), "{loaded}");
    assert!(editor.said().starts_with("hello"));
}

#[test]
fn a_prompt_that_is_withdrawn_before_the_echo_does_not_take_the_cursors() {
    let world = World::new();
    let mut editor = editor(&world, 1);
    let session = editor.create();
    let mut steps = with_cursors(1);
    (steps.as_array_mut().unwrap()).insert(0, json!(["await", "go"]));
    let running = editor.start_script(&session, steps.clone());
    eventually(|| !world.agent_calls("session/prompt").is_empty());
    let waiting = editor.prompt(&session, "never mind");
    let withdrawal = json!({"sessionId": session, "turnId": 2});
    eventually(|| world.ok(&["log", &session], "").contains("never mind"));
    editor.send("_raxol/session.withdraw", withdrawal);
    editor.response(waiting);
    world.touch("go");
    editor.response(running);
    let prompts = updates(&editor, "user_message_chunk");
    assert_eq!(prompts.len(), 1);
    assert_eq!(prompts[0]["content"]["text"], steps.to_string());
    let anchor = &updates(&editor, "cursor_update")[0]["anchor"];
    assert_eq!(anchor["messageId"], "rejoin-turn-1");
    assert_eq!(fork_at(&mut editor, &session, "before u1").1, "");
}
