//! Framing and JSON-RPC.

use std::io::Write;

use rejoin::access::{Peer, Transport};

use crate::support::*;

#[test]
fn an_id_comes_back_exactly_as_it_was_sent() {
    let mut client = Rig::new().owner();
    for id in [
        "0",
        "-7",
        "1.50",
        "1e400",
        "123456789012345678901234567890",
        r#""""#,
        r#""a\u00e9\n""#,
        "null",
    ] {
        client
            .link
            .send(format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"session/list"}}"#).as_bytes());
        assert_eq!(
            client.link.receive().unwrap().trim(),
            format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{{"sessions":[]}}}}"#)
        );
    }
}

#[test]
fn a_bad_line_gets_its_error_and_the_connection_carries_on() {
    let mut client = Rig::new().owner();
    let cases: [(&[u8], i32, Value); 13] = [
        (b"hello", -32700, Value::Null),
        (
            br#"{"jsonrpc":"2.0","id":1,"method":"x""#,
            -32700,
            Value::Null,
        ),
        (
            b"{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"\xff\"}",
            -32700,
            Value::Null,
        ),
        (b"{}{}", -32700, Value::Null),
        (b"42", -32600, Value::Null),
        (
            br#"[{"jsonrpc":"2.0","id":1,"method":"session/list"}]"#,
            -32600,
            Value::Null,
        ),
        (br#"{"jsonrpc":"2.0","id":1}"#, -32600, json!(1)),
        (
            br#"{"jsonrpc":"1.0","id":1,"method":"session/list"}"#,
            -32600,
            json!(1),
        ),
        (
            br#"{"jsonrpc":"2.0","id":{},"method":"session/list"}"#,
            -32600,
            Value::Null,
        ),
        (br#"{"jsonrpc":"2.0","id":1,"method":7}"#, -32600, json!(1)),
        (
            br#"{"jsonrpc":"2.0","id":1,"method":"nonsense"}"#,
            -32601,
            json!(1),
        ),
        (
            br#"{"jsonrpc":"2.0","id":1,"method":"_raxol/nonsense"}"#,
            -32601,
            json!(1),
        ),
        (
            br#"{"jsonrpc":"2.0","id":1,"method":"session/list","params":[]}"#,
            -32602,
            json!(1),
        ),
    ];
    for (line, code, id) in cases {
        let frame = client.exchange(line);
        assert_eq!(
            (&frame["error"]["code"], &frame["id"]),
            (&json!(code), &id),
            "{}",
            line.escape_ascii()
        );
    }
    client.create();
}

#[test]
fn blank_lines_notifications_and_responses_get_no_answer() {
    let rig = Rig::new();
    let mut client = rig.owner();
    let lines = [
        "",
        " \t\r",
        r#"{"jsonrpc":"2.0","method":"nonsense"}"#,
        r#"{"jsonrpc":"2.0","method":"session/cancel","params":7}"#,
        r#"{"jsonrpc":"2.0","method":"session/new","params":{"cwd":"/"}}"#,
        r#"{"method":"session/cancel"}"#,
        r#"{"jsonrpc":"2.0","id":99,"result":null}"#,
        r#"{"jsonrpc":"2.0","id":null,"error":{"code":-32700,"message":"Parse error"}}"#,
    ];
    lines
        .iter()
        .for_each(|line| client.link.send(line.as_bytes()));
    assert_eq!(
        client.exchange("  {\"jsonrpc\":\"2.0\",\"id\":\"x\",\"method\":\"session/list\"} \r")["id"],
        "x"
    );
    assert!(client.drain().is_empty() && rig.host.ids().unwrap().is_empty());
}

#[test]
fn a_message_may_arrive_a_byte_at_a_time() {
    let mut client = Rig::new().owner();
    for byte in r#"{"jsonrpc":"2.0","id":"é","method":"session/list"}"#.bytes() {
        client.socket().write_all(&[byte]).unwrap();
    }
    assert_eq!(client.exchange("")["id"], "é");
}

#[test]
fn initialize_must_come_first() {
    let mut client = Raw::over(Rig::new().socket(Peer::new(Transport::Stdio)));
    assert_error(&client.err("session/list", json!({})), -32600, "initialize");
    assert_error(
        &client.err("initialize", json!({})),
        -32602,
        "protocolVersion",
    );
    assert_error(&client.err("session/list", json!({})), -32600, "initialize");
    client.initialized(json!({})).create();
}

#[test]
fn a_lone_surrogate_is_replaced_and_a_line_separator_splits_nothing() {
    let rig = Rig::new();
    let mut client = rig.owner();
    let session = client.create();
    let request = json!({"jsonrpc": "2.0", "id": 9, "method": "session/prompt", "params": prompt(&session, "aX\u{2028}b")});
    client.notify("_raxol/session.detach", json!({"sessionId": session}));
    client.drain();
    assert_eq!(
        client.exchange(request.to_string().replace('X', r"\ud83d"))["result"]["stopReason"],
        "end_turn"
    );
    assert_eq!(
        texts(
            &rig.owner().load("session/load", stock(&session)),
            "user_message_chunk"
        ),
        ["a\u{fffd}\u{2028}b"]
    );
}

#[test]
fn json_inside_a_string_is_never_parsed() {
    let mut client = Rig::new().owner();
    for key in [
        "$serde_json::private::RawValue",
        r"\u0024serde_json::private::RawValue",
    ] {
        let line = format!(
            r#"{{"jsonrpc":"2.0","id":1,"method":"_probe/echo","params":{{"a":{{"{key}":"[[1]]"}}}}}}"#
        );
        assert_eq!(client.exchange(line)["error"]["code"], -32600);
    }
    let talk = json!({"text": "$serde_json::private::RawValue"});
    assert_eq!(client.ok("_probe/echo", talk.clone()), talk);
}
