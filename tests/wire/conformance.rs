//! The rules of ACP's conformance kit for requests, by their ids there.

use rejoin::Host;
use rejoin::access::{Peer, Transport};

use crate::support::*;

fn capable() -> Rig {
    Rig::of(Host::builder().factory(Capable))
}

fn setup(session: &str, name: &str, value: Value) -> Value {
    json!({"sessionId": session, "cwd": "/", "mcpServers": [], name: value})
}

fn model(result: &Value) -> &Value {
    &result["configOptions"][0]["currentValue"]
}

/// ERROR-003, ERROR-004, CLOSE-003 and DELETE-002.
#[test]
fn an_unknown_session_is_named_and_ends_without_an_error_but_a_denial_tells_nothing() {
    let rig = Rig::new();
    let (mut owner, mut guest) = (rig.owner(), rig.guest());
    for id in ["missing", "no id"] {
        for method in [
            "session/prompt",
            "session/load",
            "session/resume",
            "session/set_mode",
            "session/fork",
            "session/archive",
        ] {
            let error = owner.err(method, prompt(id, "get"));
            assert_eq!(
                (&error["code"], &error["data"]),
                (&json!(-32002), &json!({"sessionId": id}))
            );
            assert_eq!(guest.err(method, prompt(id, "get")), denial());
        }
        for method in ["session/close", "session/delete"] {
            assert_eq!(owner.ok(method, stock(id)), json!({}));
            assert_eq!(guest.err(method, stock(id)), denial());
        }
    }
}

/// OPTIONS-004 to -007, -010 and -011.
#[test]
fn a_load_a_resume_and_a_fork_apply_their_options_once() {
    let rig = capable();
    for method in ["session/load", "session/resume", "session/fork"] {
        let mut client = rig.owner();
        let session = client.create();
        let large = json!({"configId": "model", "value": "large"});
        for flawed in [
            json!([{"value": "x"}]),
            json!([{"configId": "x", "value": 4}]),
            json!([large, large]),
            json!({}),
        ] {
            let error = client.err(method, setup(&session, "configOptions", flawed));
            assert_error(&error, -32602, "`configOptions`");
        }
        let entries = json!([{"configId": "unknown", "value": "x"}, large]);
        let result = client.ok(method, setup(&session, "configOptions", entries));
        assert_eq!(model(&result), "large", "{method}");
        let session = result["sessionId"].as_str().unwrap_or(&session);
        assert_eq!(
            client
                .ok("_probe/setup", stock(session))
                .get("configOptions"),
            None
        );

        let mut again = setup(
            session,
            "configOptions",
            json!([{"configId": "model", "value": "small"}]),
        );
        again["_meta"] = json!({"raxol.io": {"setupAsOf": 1}});
        assert_eq!(model(&client.ok("session/load", again)), "large");
    }
}

#[test]
fn one_who_may_only_watch_sets_no_option_by_loading() {
    let rig = Rig::of(Host::builder().factory(Capable).policy(Honour));
    let session = rig.owner().create();
    let mut params = holding(&session, "eve attach");
    params["configOptions"] = json!([{"configId": "model", "value": "large"}]);
    assert_eq!(model(&rig.guest().ok("session/load", params)), "small");
}

/// SYSPROMPT-002, SYSPROMPT-003 and ADDDIRS-203.
#[test]
fn a_setup_that_the_agent_cannot_use_is_refused_and_not_kept() {
    let rig = capable();
    let session = rig.owner().create();
    let (words, link) = (
        json!({"type": "text", "text": "Be brief."}),
        json!({"type": "resource_link", "uri": "a", "name": "a"}),
    );
    let flawed = [
        (
            "systemPrompt",
            json!({"mode": "override", "content": [words]}),
        ),
        ("systemPrompt", json!({"mode": "append", "content": [link]})),
        ("systemPrompt", json!({"mode": "append", "content": []})),
        ("additionalDirectories", json!(["src"])),
    ];
    let mut client = rig.owner();
    for (name, value) in flawed {
        for method in [
            "session/new",
            "session/fork",
            "session/load",
            "session/resume",
        ] {
            assert_error(
                &client.err(method, setup(&session, name, value.clone())),
                -32602,
                name,
            );
        }
    }
    assert_eq!(
        client.err("session/prompt", prompt(&session, "get"))["code"],
        -32002
    );
    assert_eq!(
        client.ok("_probe/setup", stock(&session)),
        json!({"mcpServers": []})
    );
    let sound = json!({"mode": "append", "content": [words]});
    client.ok("session/resume", setup(&session, "systemPrompt", sound));
    client.ok("session/prompt", prompt(&session, "get"));
}

/// OPTIONS-001 to -003, and -009. The session's agent would answer -32601.
#[test]
fn a_stored_sessions_options_are_told_without_its_agent() {
    let rig = capable();
    let mut client = rig.owner();
    let session = client.create();
    client.ok(
        "session/set_config_option",
        json!({"sessionId": session, "configId": "model", "value": "large"}),
    );
    client.ok("session/close", stock(&session));
    let high = rig.high(&session);
    let ask = |session: Value| json!({"cwd": "/", "sessionId": session});
    assert_eq!(
        model(&client.ok("session/options", ask(json!(session)))),
        "large"
    );
    assert_eq!(
        model(&client.ok("session/options", ask(Value::Null))),
        "small"
    );
    assert_eq!(
        client.err("session/options", ask(json!("none")))["code"],
        -32002
    );
    assert_eq!(rig.high(&session), high);
}

/// AUTH-002.
#[test]
fn a_login_in_a_terminal_is_offered_only_to_a_client_that_has_one() {
    let rig = capable();
    for (has_terminal, count) in [(false, 1), (true, 2)] {
        let hello = json!({"protocolVersion": 1, "clientCapabilities": {"auth": {"terminal": has_terminal}}});
        let result = Raw::over(rig.socket(Peer::new(Transport::Stdio))).ok("initialize", hello);
        assert_eq!(result["authMethods"].as_array().unwrap().len(), count);
    }
}
