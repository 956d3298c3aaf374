//! The handshake, attaching, settings and access.

use rejoin::access::Scope;

use super::*;

#[test]
fn only_a_server_that_offers_it_answers_version_2_and_only_to_who_asks() {
    let version = |rig: &Rig, asked: u32| {
        let mut params = hello();
        params["protocolVersion"] = asked.into();
        let mut client = Raw::over(rig.socket(Peer::new(Transport::Stdio)));
        client.ok("initialize", params)["protocolVersion"].take()
    };
    assert_eq!(version(&Rig::new(), 2), 1);
    let rig = rig();
    assert_eq!([1, 2, 7].map(|asked| version(&rig, asked)), [1, 2, 2]);
    assert_eq!(rig.owner().err("initialize", hello())["code"], -32600);
}

#[test]
fn the_agents_capabilities_and_login_are_told_in_version_2() {
    let rig = rig();
    let mut client = Raw::over(rig.socket(Peer::new(Transport::Stdio)));
    let nameless = client.err("initialize", json!({"protocolVersion": 2}));
    assert_error(&nameless, -32602, "`info`");
    let agent = client.ok("initialize", hello());
    assert_eq!(agent["info"]["name"], "probe");
    assert_eq!(
        agent["capabilities"]["session"]["prompt"],
        json!({"image": {}})
    );
    let login = json!([{"name": "Key", "methodId": "key", "type": "agent"}]);
    assert_eq!(agent["authMethods"], login);
    client.ok("auth/login", json!({"methodId": "key"}));
    assert_eq!(
        client.err("auth/login", json!({"methodId": "x"}))["code"],
        -32000
    );
    client.ok("auth/logout", json!({}));
    for removed in ["authenticate", "session/load", "session/set_mode"] {
        assert_eq!(client.err(removed, stock("s"))["code"], -32601);
    }
    let null_id = client.exchange(r#"{"jsonrpc":"2.0","id":null,"method":"session/list"}"#);
    assert_eq!(null_id["error"]["code"], -32600);
}

#[test]
fn a_resume_replays_only_when_asked_and_always_ends_with_the_state() {
    let rig = rig();
    let mut first = connect(&rig);
    let session = first.create();
    let commands = json!({"sessionUpdate": "available_commands_update", "availableCommands": [
        {"name": "web", "description": "Search", "input": {"hint": "words"}},
    ]});
    let chunk =
        json!({"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": "hi"}});
    run(&mut first, &session, &emit(&[commands, chunk]));

    let history = resume(&mut connect(&rig), &session, start());
    let expected = [
        "user_message",
        "user_message_chunk",
        "agent_message",
        "agent_message_chunk",
        "replay_complete",
        "idle",
    ];
    assert_eq!(outline(&history), expected);
    let bare = resume(&mut connect(&rig), &session, Value::Null);
    assert_eq!(outline(&bare), ["idle"]);
    assert_eq!(update(&bare[0])["stopReason"], "end_turn");
    assert_eq!(
        bare[1]["result"]["availableCommands"][0]["input"]["type"],
        "text"
    );

    for cursor in [json!({"type": "cursor"}), json!({"type": "_raxol/offset"})] {
        let refused = resume(&mut first, &session, cursor).pop().unwrap();
        assert_error(&refused["error"], -32602, "replayFrom");
    }
    let lost = json!({"type": "_raxol/offset", "offset": 3, "epoch": "0000000000000000"});
    let refused = resume(&mut first, &session, lost).pop().unwrap();
    assert_eq!(refused["error"]["data"]["reason"], "diverged");
    let unknown = first.err("session/resume", stock("none"));
    assert_eq!(
        (&unknown["code"], &unknown["data"]["sessionId"]),
        (&json!(-32002), &json!("none"))
    );
}

#[test]
fn the_rider_resumes_at_an_offset_with_a_frame_for_each_record() {
    let rig = rig();
    let mut first = connect(&rig);
    let session = first.create();
    run(&mut first, &session, "stream 3");
    let high = rig.high(&session);
    for from in 1..=high + 1 {
        let params = rider(&session, json!({"fromOffset": from}));
        let frames = connect(&rig).load("session/resume", params);
        let placed = records(&frames)
            .into_iter()
            .filter_map(|record| record["offset"].as_u64());
        assert_eq!(Vec::from_iter(placed), Vec::from_iter(from..=high));
    }
}

#[test]
fn a_mode_is_an_option_and_both_versions_hear_of_a_change() {
    let rig = rig();
    let (mut old, mut new) = (rig.owner(), connect(&rig));
    let session = old.create();
    let values = |holder: &Value| -> Value {
        let options = holder["configOptions"].as_array().unwrap().iter();
        options
            .map(|option| json!([option["configId"], option["currentValue"]]))
            .collect()
    };
    let resumed = resume(&mut new, &session, Value::Null).pop().unwrap();
    assert_eq!(
        values(&resumed["result"]),
        json!([["mode", "ask"], ["model", "small"]])
    );
    assert_eq!(resumed["result"].get("modes"), None);

    let choice =
        |id, value| json!({"sessionId": session, "configId": id, "type": "id", "value": value});
    let set = new.ok("session/set_config_option", choice("mode", "code"));
    assert_eq!(values(&set), json!([["mode", "code"], ["model", "small"]]));
    old.take(|frame| update(frame)["currentModeId"] == "code");
    assert_eq!(
        new.err("session/set_config_option", choice("mode", "nap"))["code"],
        -32602
    );
    assert_eq!(
        values(&new.ok("session/set_config_option", choice("model", "large")))[1][1],
        "large"
    );

    new.drain();
    old.ok(
        "session/set_mode",
        json!({"sessionId": session, "modeId": "code"}),
    );
    let told = new.take(|frame| update(frame)["sessionUpdate"] == "config_option_update");
    assert_eq!(values(update(&told))[0][1], "code");
}

#[test]
fn servers_reach_the_agent_as_version_1_spells_them_and_each_resume_is_the_whole_set() {
    let rig = rig();
    let mut client = connect(&rig);
    let server = json!({"type": "stdio", "name": "m", "command": "/m"});
    let session =
        client.ok("session/new", json!({"cwd": "/", "mcpServers": [server]}))["sessionId"].take();
    let servers = |client: &mut Raw| {
        client.ok("_probe/setup", json!({"sessionId": session}))["mcpServers"].take()
    };
    let spelled = json!([{"name": "m", "command": "/m", "args": [], "env": []}]);
    assert_eq!(servers(&mut client), spelled);
    resume(&mut client, session.as_str().unwrap(), Value::Null);
    assert_eq!(servers(&mut client), json!([]));
}

#[test]
fn a_close_ends_in_idle_and_a_list_and_a_status_follow() {
    let rig = rig();
    let mut client = connect(&rig);
    let session = client.create();
    let named = json!({"sessionId": session});
    client.hold(&session);
    assert_eq!(
        client.ok("session/status", named.clone())["state"]["state"],
        "running"
    );
    let frames = client.load("session/close", named.clone());
    let last = update(&frames[frames.len() - 2]);
    assert_eq!(
        (&last["state"], &last["stopReason"]),
        (&json!("idle"), &json!("cancelled"))
    );
    client.ok("session/close", json!({"sessionId": "none"}));
    client.ok(
        "session/set_title",
        json!({"sessionId": session, "title": "Mine"}),
    );
    assert_eq!(outline(&client.drain()), [""; 0]);
    assert_eq!(
        client.ok("session/list", json!({}))["sessions"][0]["title"],
        "Mine"
    );
    for method in ["session/archive", "session/unarchive", "session/delete"] {
        client.ok(method, named.clone());
    }
}

#[test]
fn a_guest_has_its_scope_and_no_more() {
    let keys = Keys::new();
    let rig = rig_on(builder().policy(keys.policy()).in_memory().unwrap());
    let (own, other) = (rig.filled(0), rig.filled(0));
    let peer = Peer::new(Transport::Unknown).with_token(keys.token(&own, Scope::Attach));
    let mut guest = connect_as(&rig, peer);
    assert_eq!(
        outline(&resume(&mut guest, &own, start())),
        ["replay_complete", "idle"]
    );
    for session in [&*other, "none"] {
        assert_eq!(resume(&mut guest, session, start())[0]["error"], denial());
    }
    for method in [
        "session/prompt",
        "session/set_config_option",
        "session/close",
        "session/set_title",
        "session/archive",
        "session/new",
        "session/list",
        "auth/login",
    ] {
        assert_eq!(guest.err(method, prompt(&own, "get")), denial(), "{method}");
    }
}

#[test]
fn a_session_of_the_first_release_replays() {
    let (dir, id) = (tempfile::tempdir().unwrap(), "released");
    let fixture = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/journal/fixture/format-1"
    );
    std::fs::create_dir(dir.path().join(id)).unwrap();
    for file in std::fs::read_dir(fixture).unwrap().map(Result::unwrap) {
        std::fs::copy(file.path(), dir.path().join(id).join(file.file_name())).unwrap();
    }
    let rig = rig_on(Host::builder().open(dir.path()).unwrap());
    let history = resume(&mut connect(&rig), id, start());
    let in_version_1 = rig.owner().load("session/load", stock(id));
    assert!(!said(&history).is_empty() && said(&in_version_1).starts_with(&said(&history)));
    assert_eq!(
        update(&history[history.len() - 2])["error"]["data"]["outcome"],
        "orphaned"
    );
}

#[test]
fn a_fork_takes_prompts_and_replays_nothing() {
    let rig = rig();
    let mut client = connect(&rig);
    let session = client.create();
    run(&mut client, &session, "increment");
    let params = json!({"sessionId": session, "cwd": "/"});
    let fork = client.ok("session/fork", params)["sessionId"].take();
    let (_, frames) = run(&mut client, fork.as_str().unwrap(), "increment");
    assert_eq!(said(&frames), "count: 2");
}
