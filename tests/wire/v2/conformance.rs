//! The rules of ACP's conformance kit for version 2, by their ids there.

use super::*;

fn capable() -> Rig {
    rig_on(Host::builder().factory(Capable).in_memory().unwrap())
}

fn fresh(rig: &Rig) -> Raw {
    Raw::over(rig.socket(Peer::new(Transport::Stdio)))
}

/// INIT-205 to -207, and -211 to -215.
#[test]
fn initialize_takes_only_a_version_and_is_repeated_only_before_any_other_request() {
    let rig = rig();
    let mut client = fresh(&rig);
    let asking = |version: Value| json!({"protocolVersion": version, "info": hello()["info"], "capabilities": 42});
    let flawed = [json!("2"), Value::Null, json!(-1), json!(65536), json!(1.5)];
    for version in &flawed {
        assert_eq!(
            client.err("initialize", asking(version.clone()))["code"],
            -32602
        );
    }
    let refusal = client.err("initialize", asking(json!(0)));
    assert_eq!(refusal["code"], -32022);
    assert_eq!(
        refusal["data"],
        json!({"requested": 0, "supported": [1, 2]})
    );
    assert_eq!(client.err("session/list", json!({}))["code"], -32600);
    for version in [65535, 2] {
        assert_eq!(
            client.ok("initialize", asking(json!(version)))["protocolVersion"],
            2
        );
    }
    assert_eq!(client.err("initialize", json!({}))["code"], -32602);
    client.ok("session/list", json!({}));
    assert_eq!(client.err("initialize", hello())["code"], -32600);
}

/// ERROR-006 and AUTH-007.
#[test]
fn a_method_is_served_only_if_it_is_advertised() {
    let rig = capable();
    let mut client = fresh(&rig);
    let offered = client.ok("initialize", hello())["capabilities"].take();
    assert_eq!(offered["auth"], json!({"status": {}}));
    assert!(offered["session"]["options"].is_object() && offered["quota"].is_object());
    assert_eq!(client.ok("auth/status", json!({}))["state"], "not_required");
    let options = client.ok("session/options", json!({"cwd": "/"}));
    assert_eq!(options["configOptions"][0]["configId"], "mode");
    // This agent would answer each of them.
    assert_eq!(offered.get("providers"), None);
    for method in [
        "providers/list",
        "tool_call/cancel",
        "terminal/cancel",
        "mcp/message",
    ] {
        assert_eq!(client.err(method, json!({}))["code"], -32601);
    }
}

/// PROMPTCAP-201, MCP-203, MCP-204, SESSION-204, LIST-205 and OPTIONS-004.
#[test]
fn what_is_not_advertised_or_not_absolute_is_refused_before_it_is_stored() {
    let rig = capable();
    let mut client = connect(&rig);
    let session = client.create();
    let high = rig.high(&session);
    let image = json!({"sessionId": session, "prompt": [{"type": "image", "data": "AA==", "mimeType": "image/png"}]});
    for method in ["session/prompt", "_session/steering"] {
        assert_error(&client.err(method, image.clone()), -32602, "`image`");
    }
    let server = |kind| json!({"type": kind, "name": "a", "command": "/a", "url": "http://a"});
    let flawed = [
        ("cwd", json!("src")),
        ("mcpServers", json!([server("sse")])),
        ("mcpServers", json!([server("http")])),
        ("mcpServers", json!([server("stdio"), server("stdio")])),
        (
            "configOptions",
            json!([{"configId": "model", "value": "large"}]),
        ),
    ];
    for (name, value) in flawed {
        for method in ["session/new", "session/resume", "session/fork"] {
            let mut params = json!({"sessionId": session, "cwd": "/"});
            params[name] = value.clone();
            assert_eq!(
                client.err(method, params)["code"],
                -32602,
                "{method} {value}"
            );
        }
    }
    assert_eq!(
        client.err("session/list", json!({"cwd": "src"}))["code"],
        -32602
    );
    assert_eq!(rig.high(&session), high);
}

#[test]
fn an_initial_option_that_stands_for_a_mode_is_set_too() {
    let rig = capable();
    let mut client = connect(&rig);
    let with = |mode, session: &Value| json!({"sessionId": session, "cwd": "/", "configOptions": [{"configId": "mode", "type": "id", "value": mode}]});
    let created = client.ok("session/new", with("code", &Value::Null));
    assert_eq!(created["configOptions"][0]["currentValue"], "code");
    for (wanted, set) in [("unknown", "code"), ("ask", "ask")] {
        client.ok("session/close", json!({"sessionId": created["sessionId"]}));
        let resumed = client.ok("session/resume", with(wanted, &created["sessionId"]));
        assert_eq!(resumed["configOptions"][0]["currentValue"], set);
    }
    assert_eq!(updates(&client.drain(), "config_option_update").len(), 0);
}

/// ENUM-203 and PERM-204.
#[test]
fn an_outcome_of_the_clients_own_denies() {
    let rig = rig();
    let mut client = connect(&rig);
    let session = client.create();
    client.ok("session/prompt", prompt(&session, "approve"));
    let question = client.take(is(QUESTION));
    client.send(json!({"id": question["id"], "result": {"outcome": {"outcome": "_later"}}}));
    assert!(said(&client.through(is_state("idle"))).contains("allowed: false, response: None"));
}

/// ERROR-003, CLOSE-203, CLOSE-205, CLOSE-206, ARCHIVE-201 and DELETE-204.
#[test]
fn a_session_is_idle_and_asks_nothing_before_it_ends_and_then_takes_no_prompt() {
    let rig = rig();
    for method in ["session/close", "session/archive", "session/delete"] {
        let mut client = connect(&rig);
        let session = client.create();
        client.ok("session/prompt", prompt(&session, "approve"));
        client.take(is(QUESTION));
        let request = client.request(method, stock(&session));
        let frames = client.through(answers(request));
        assert_eq!(
            updates(&frames, "state_update").last().unwrap()["stopReason"],
            "cancelled",
            "{method}"
        );
        let error = client.err("session/prompt", prompt(&session, "get"));
        assert_eq!(error["data"], json!({"sessionId": session}));
        if method != "session/delete" {
            assert!(frames.iter().any(is("$/cancel_request")));
            assert_eq!(client.drain(), [] as [Value; 0]);
            resume(&mut client, &session, Value::Null);
            run(&mut client, &session, "get");
        }
    }
}

/// RESUME-214.
#[test]
fn a_resume_tells_the_title_and_a_cost_outlasts_updates_without_one() {
    let rig = rig();
    let mut client = connect(&rig);
    let session = client.create();
    let usage = |used, cost| json!({"sessionUpdate": "usage_update", "used": used, "size": 9, "cost": cost});
    let cost = json!({"amount": 1.5, "currency": "USD"});
    let title = json!({"sessionUpdate": "session_info_update", "title": "Harbour"});
    let steps = emit(&[usage(1, cost.clone()), usage(2, Value::Null), title.clone()]);
    let (_, live) = run(&mut client, &session, &steps);
    assert_eq!(updates(&live, "usage_update")[1].get("cost"), None);
    for replay_from in [Value::Null, start()] {
        assert_eq!(
            updates(
                &resume(&mut client, &session, replay_from),
                "session_info_update"
            ),
            [&title]
        );
    }
    assert_eq!(updates(&client.drain(), "usage_update"), [&usage(2, cost)]);
}

/// SUBAGENT-016, SUBAGENT-205, RESUME-205, RESUME-220, RESUME-223 and CLIENTCAP-008.
#[test]
fn a_sub_agent_has_a_state_and_a_replay_of_its_own() {
    let rig = rig();
    let mut client = connect(&rig);
    let session = client.create();
    let text = json!({"type": "text", "text": "look"});
    let steps = emit(&[
        json!({"sessionUpdate": "subagent_update", "sessionId": "child", "state": {"state": "running"}}),
        json!({"sessionUpdate": "session_message_chunk", "messageId": "s", "content": text}),
        json!({"sessionUpdate": "compaction_update", "compactionId": "c", "status": "in_progress"}),
        json!({"sessionUpdate": "prompt_suggestions_update", "suggestions": []}),
    ]);
    let of_child = |frames: &[Value]| {
        let own = frames
            .iter()
            .filter(|frame| frame["params"]["sessionId"] == "child");
        outline(&Vec::from_iter(own.cloned())).join(" ")
    };
    let (_, live) = run(&mut client, &session, &steps);
    assert_eq!(of_child(&live), "running");
    assert!(updates(&live, "prompt_suggestions_update").is_empty());
    let replay = resume(&mut client, &session, start());
    assert_eq!(of_child(&replay), "replay_complete running");
    assert_eq!(updates(&replay, "session_message")[0]["content"], json!([]));
    assert_eq!(
        updates(&replay, "compaction_update")[0]["summary"],
        json!([])
    );
}
