//! Past a limit there is an error that names it, and the connection carries on.

use rejoin::client::{Client, Endpoint};
use rejoin::{Agent, Prompt, Turn};

use crate::support::*;

/// A request of exactly this many bytes.
pub fn padded(bytes: usize) -> String {
    let (head, tail) = (
        r#"{"jsonrpc":"2.0","id":"big","method":"$/cancel_request","params":{"requestId":""#,
        "\"}}",
    );
    [head, &"x".repeat(bytes - head.len() - tail.len()), tail].concat()
}

#[test]
fn a_line_may_be_as_long_as_the_limit_and_no_longer() {
    let mut client = Rig::limited(|limits| limits.message_bytes = 1000).owner();
    for bytes in [1001, 100_000] {
        let refusal = client.exchange(padded(bytes));
        assert_eq!(refusal["id"], "big");
        assert_error(&refusal["error"], -32600, "`message_bytes` of 1000");
        assert_eq!(client.exchange(padded(1000))["result"], json!({}));
    }
}

#[test]
fn an_overlong_response_fails_the_agents_request_and_gets_no_answer() {
    let mut client = Rig::limited(|limits| limits.message_bytes = 1000).owner();
    let session = client.create();
    let (turn, request) = (
        client.prompt(&session, r#"request ["_probe/ask", {}]"#),
        client.take(is("_probe/ask")),
    );
    client.send(json!({"id": request["id"], "result": "x".repeat(2000)}));
    assert!(
        client.result(turn)["_meta"]["error"]
            .as_str()
            .unwrap()
            .contains("message_bytes")
    );
}

#[test]
fn a_connection_with_no_grant_has_a_smaller_limit() {
    let rig = Rig::of(builder().policy(Honour));
    let mut guest = rig.guest();
    assert_error(
        &guest.exchange(padded((64 << 10) + 1))["error"],
        -32600,
        "guest_message_bytes",
    );
    guest.load(LOAD, holding(&rig.filled(0), "ann attach"));
    assert_eq!(guest.exchange(padded((64 << 10) + 1))["result"], json!({}));
}

#[test]
fn nesting_may_be_as_deep_as_the_limit_and_no_deeper() {
    let mut client = Rig::new().owner();
    let nested = |depth: usize| {
        let inner = "[".repeat(depth - 2) + &"]".repeat(depth - 2);
        format!(r#"{{"jsonrpc":"2.0","id":7,"method":"session/list","params":{{"a":{inner}}}}}"#)
    };
    for depth in [129, 100_000] {
        let refusal = client.exchange(nested(depth));
        assert_eq!(refusal["id"], 7);
        assert_error(&refusal["error"], -32600, "json_depth");
    }
    assert!(client.exchange(nested(128))["result"].is_object());
}

#[test]
fn attaches_are_counted_by_session_and_a_refused_new_session_is_not_kept() {
    let rig = Rig::limited(|limits| limits.attaches_per_connection = 2);
    let mut client = rig.owner();
    let creations =
        [(); 8].map(|()| client.request("session/new", json!({"cwd": "/", "mcpServers": []})));
    let answered = creations.map(|id| client.take(answers(id)));
    let created: Vec<&str> = answered
        .iter()
        .filter_map(|frame| frame["result"]["sessionId"].as_str())
        .collect();
    assert_eq!((created.len(), rig.host.ids().unwrap().len()), (2, 2));
    let third = rig.filled(0);
    assert_error(
        &client.err(LOAD, stock(&third)),
        -32600,
        "attaches_per_connection",
    );
    client.ok(LOAD, stock(created[0]));
    client.notify("_raxol/session.detach", json!({"sessionId": created[0]}));
    client.ok(LOAD, stock(&third));
}

#[test]
fn a_cancel_gets_through_when_no_request_does() {
    let rig = Rig::limited(|limits| limits.requests_per_connection = 2);
    let mut client = rig.owner();
    let session = client.create();
    let turns = [client.hold(&session), client.hold(&session)];
    assert_error(
        &client.err("session/list", json!({})),
        -32600,
        "requests_per_connection",
    );
    client.notify("session/cancel", json!({"sessionId": session}));
    turns
        .into_iter()
        .for_each(|turn| assert_eq!(client.result(turn)["stopReason"], "cancelled"));
    client.create();
}

#[test]
fn waiting_prompts_are_bounded() {
    struct Busy(Vec<Turn>);

    impl Agent for Busy {
        fn prompt(&mut self, _: Prompt, turn: Turn) {
            self.0.push(turn);
        }
    }

    let few = limits(|limits| limits.waiting_prompts = 2);
    let mut client = Rig::of(
        builder()
            .agent("busy", |_| Ok(Busy(Vec::new())))
            .limits(few),
    )
    .owner();
    let session = client.create();
    let turns = [(); 4].map(|()| client.prompt(&session, "work"));
    client.notify("session/cancel", json!({"sessionId": session}));
    let answered = turns.map(|turn| client.take(answers(turn)));
    assert!(
        answered[..2]
            .iter()
            .all(|frame| frame["result"]["stopReason"] == "cancelled")
    );
    assert_error(
        &answered
            .iter()
            .find_map(|frame| frame.get("error"))
            .unwrap()
            .clone(),
        -32600,
        "waiting_prompts",
    );
}

#[test]
fn a_turn_past_the_thread_limit_fails_alone() {
    let mut client = Rig::limited(|limits| limits.turn_threads = 1).owner();
    let session = client.create();
    let held = client.hold(&session);
    assert_error(
        &client.err("session/prompt", prompt(&session, "hold")),
        -32603,
        "turn_threads",
    );
    client.notify("session/cancel", json!({"sessionId": session}));
    assert_eq!(client.result(held)["stopReason"], "cancelled");
}

#[test]
fn loaded_sessions_are_bounded() {
    let mut client = Rig::limited(|limits| limits.loaded_sessions = 1).owner();
    let session = client.create();
    assert_error(
        &client.err("session/new", json!({"cwd": "/"})),
        -32600,
        "loaded_sessions",
    );
    assert_eq!(said(&client.turn(&session, "get")), "count: 0");
}

#[test]
fn a_connection_past_the_limit_is_told_so_and_a_place_comes_free() {
    let (rig, dir) = (
        Rig::limited(|limits| limits.connections = 1),
        tempfile::tempdir().unwrap(),
    );
    let _listener = rig.server.listen_unix(dir.path().join("s")).unwrap();
    let (first, endpoint) = (rig.owner(), Endpoint::unix(dir.path().join("s")));
    for _ in 0..20 {
        assert_eq!(
            Client::list(&endpoint).unwrap_err().to_string(),
            "over the limit `connections` of 1"
        );
    }
    drop(first);
    eventually(|| rig.server.connections() == 0);
    assert!(Client::list(&endpoint).unwrap().is_empty());
}
