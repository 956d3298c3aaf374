//! What passes between a client and the agent: login, settings, extensions, and the agent's own
//! requests.

use rejoin::access::{Peer, Transport};

use crate::support::*;

const READ: &str = r#"request ["fs/read_text_file", {"path": "/a"}]"#;
const NO_CLIENT: &str = "no capable client is attached";

fn offering(rig: &Rig, transport: Transport, capabilities: Value) -> Raw {
    Raw::over(rig.socket(Peer::new(transport))).initialized(capabilities)
}

fn reader(rig: &Rig) -> Raw {
    offering(rig, Transport::Stdio, json!({"fs": {"readTextFile": true}}))
}

#[test]
fn login_is_the_agents() {
    let mut client = Rig::new().owner();
    assert_eq!(
        client.ok("initialize", json!({"protocolVersion": 1}))["authMethods"][0]["id"],
        "key"
    );
    assert_error(
        &client.err("authenticate", json!({"methodId": "other"})),
        -32000,
        "authentication required",
    );
    assert_eq!(
        client.ok("authenticate", json!({"methodId": "key"})),
        json!({})
    );
    assert_eq!(client.ok("logout", json!({})), json!({}));
}

#[test]
fn a_load_has_the_present_mode_and_config_options() {
    let rig = Rig::new();
    let mut client = rig.owner();
    let created = client.ok("session/new", json!({"cwd": "/", "mcpServers": []}));
    let session = created["sessionId"].as_str().unwrap();
    assert_eq!(created["modes"]["currentModeId"], "ask");
    let frames = client.load(
        "session/set_mode",
        json!({"sessionId": session, "modeId": "code"}),
    );
    assert_eq!(
        frames[0]["params"]["update"]["currentModeId"], "code",
        "the update comes before the response"
    );
    assert_eq!(
        rig.owner().ok("session/load", stock(session))["modes"]["currentModeId"],
        "code"
    );
    let set = client.ok(
        "session/set_config_option",
        json!({"sessionId": session, "configId": "model", "value": "large"}),
    );
    assert_eq!(set["configOptions"][0]["currentValue"], "large");
    assert_eq!(
        rig.owner().ok("session/resume", stock(session))["configOptions"],
        set["configOptions"]
    );
}

#[test]
fn extension_methods_and_fields_reach_the_agent_without_the_rider() {
    let mut client = Rig::new().owner();
    let (session, meta) = (
        client.create(),
        json!({"own": 1, "raxol.io": {"capability": "secret"}}),
    );
    assert_eq!(
        client.ok("_probe/echo", json!({"_meta": meta})),
        json!({"_meta": {"own": 1}})
    );
    assert_eq!(
        client.ok("_probe/echo", holding(&session, "secret")),
        json!({"sessionId": session})
    );
    let mut params = prompt(&session, "fields");
    (params["_meta"], params["novel"]) = (meta, json!(2));
    assert_eq!(
        client.ok("session/prompt", params)["_meta"],
        json!({"_meta": {"own": 1}, "novel": 2})
    );
    assert_eq!(
        client.err("_probe/other", json!({"sessionId": session}))["code"],
        -32601
    );
    assert_error(&client.err("_probe/drop", json!({})), -32603, "no answer");
}

#[test]
fn only_the_owners_mcp_settings_reach_the_agent_and_none_is_journaled() {
    let rig = Rig::of(builder().policy(Honour));
    let servers =
        |name: &str| json!([{"name": name, "command": "/bin/true", "args": [], "env": []}]);
    let mut owner = rig.owner();
    let created = owner.ok(
        "session/new",
        json!({"cwd": "/", "mcpServers": servers("first-secret")}),
    );
    let session = created["sessionId"].as_str().unwrap();
    let mut params = holding(session, "eve control");
    (params["mcpServers"], params["cwd"]) = (servers("second-secret"), json!("/elsewhere"));
    rig.guest().ok("session/load", params.clone());
    assert_eq!(
        owner.ok("_probe/setup", json!({"sessionId": session})),
        json!({"mcpServers": servers("first-secret")})
    );
    owner.ok("session/load", params);
    assert_eq!(
        owner.ok("_probe/setup", json!({"sessionId": session})),
        json!({"mcpServers": servers("second-secret")})
    );
    assert!(!json!(rig.journal(session)).to_string().contains("secret"));
}

#[test]
fn the_agents_requests_follow_its_updates_and_bring_back_the_result_or_the_error() {
    let capabilities =
        json!({"fs": {"readTextFile": true, "writeTextFile": true}, "terminal": true});
    let mut client = offering(&Rig::new(), Transport::Stdio, capabilities);
    let session = client.create();
    for (method, params) in [
        ("fs/read_text_file", json!({"path": "/a"})),
        ("fs/write_text_file", json!({"path": "/a", "content": "b"})),
        ("terminal/create", json!({"command": "ls"})),
        ("_probe/ask", json!({})),
    ] {
        let turn = client.prompt(&session, &format!("request {}", json!([method, params])));
        let frames = client.through(is(method));
        let request = frames.last().unwrap();
        assert_eq!(
            (said(&frames).as_str(), &request["params"]["sessionId"]),
            ("asking", &json!(session))
        );
        client.send(json!({"id": request["id"], "result": {"from": method}}));
        assert_eq!(client.result(turn)["_meta"], json!({"from": method}));
    }
    let (turn, request) = (
        client.prompt(&session, READ),
        client.take(is("fs/read_text_file")),
    );
    client.send(json!({"id": request["id"], "error": {"code": -32002, "message": "no such file"}}));
    assert_eq!(client.result(turn)["_meta"]["error"], "no such file");
}

#[test]
fn a_request_fails_at_once_without_a_capable_controlling_client() {
    let rig = Rig::of(builder().policy(Honour));
    let mut client = offering(
        &rig,
        Transport::Stdio,
        json!({"fs": {"writeTextFile": true}}),
    );
    let session = client.create();
    let mut guest = offering(
        &rig,
        Transport::Unknown,
        json!({"fs": {"readTextFile": true}, "terminal": true}),
    );
    guest.load(LOAD, holding(&session, "ann approve"));
    let _not_attached = reader(&rig);
    for text in [READ, r#"request ["terminal/create", {"command": "ls"}]"#] {
        assert_eq!(
            client.ok("session/prompt", prompt(&session, text))["_meta"]["error"],
            NO_CLIENT
        );
    }
}

#[test]
fn a_request_goes_to_one_client_and_fails_if_that_one_leaves() {
    let rig = Rig::new();
    let (mut first, mut last) = (reader(&rig), reader(&rig));
    let session = first.create();
    last.load(LOAD, stock(&session));
    let turn = first.prompt(&session, READ);
    let request = last.take(is("fs/read_text_file"));
    first.send(json!({"id": request["id"], "result": {"content": "not mine to give"}}));
    assert!(first.drain().iter().all(is("session/update")));
    drop(last);
    assert_eq!(first.result(turn)["_meta"]["error"], NO_CLIENT);
}

#[test]
fn a_cancel_withdraws_the_turns_request() {
    let mut client = reader(&Rig::new());
    let session = client.create();
    let (turn, request) = (
        client.prompt(&session, READ),
        client.take(is("fs/read_text_file")),
    );
    client.notify("session/cancel", json!({"sessionId": session}));
    assert_eq!(
        client.take(is("$/cancel_request"))["params"]["requestId"],
        request["id"]
    );
    assert_eq!(client.result(turn)["stopReason"], "cancelled");
}

#[test]
fn the_agents_notification_reaches_a_controlling_client() {
    let mut client = Rig::new().owner();
    let session = client.create();
    assert_eq!(
        client.ok("_probe/notify", json!({"sessionId": session}))["sent"],
        true
    );
    let news = client.take(is("_probe/news"));
    assert_eq!(
        (news.get("id"), &news["params"]),
        (None, &json!({"n": 1, "sessionId": session}))
    );
}
