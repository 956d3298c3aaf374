//! The session methods.

use std::collections::BTreeSet;
use std::fs;

use rejoin::Host;
use rejoin::agents::Counter;

use crate::support::*;

#[test]
fn initialize_answers_version_one_and_offers_what_is_served() {
    let mut client = Rig::new().owner();
    for version in [0, 1, 2, 999] {
        let hello = client.ok("initialize", json!({"protocolVersion": version}));
        let offers = &hello["agentCapabilities"];
        assert_eq!(
            (&hello["protocolVersion"], &hello["agentInfo"]["name"]),
            (&json!(1), &json!("probe"))
        );
        assert_eq!(
            offers["sessionCapabilities"],
            json!({"list": {}, "resume": {}, "close": {}, "delete": {}, "fork": {}, "status": {}, "title": {}, "archive": {}})
        );
        assert!(offers["loadSession"] == true && offers["promptCapabilities"]["image"] == true);
        assert!(offers["_meta"]["raxol.io"].is_object());
    }
}

#[test]
fn bad_params_name_their_flaw_and_change_nothing() {
    let rig = Rig::new();
    let mut client = rig.owner();
    let session = client.create();
    let high = rig.high(&session);
    for (method, params, naming) in [
        ("session/new", json!({}), "cwd"),
        ("session/new", json!({"cwd": "relative"}), "absolute"),
        (
            "session/new",
            json!({"cwd": "/", "mcpServers": 1}),
            "mcpServers",
        ),
        ("session/load", json!({"sessionId": 1}), "sessionId"),
        ("session/list", json!({"cursor": "nonsense"}), "cursor"),
        ("session/list", json!({"cwd": 1}), "cwd"),
        (
            "session/prompt",
            json!({"sessionId": session, "prompt": "get"}),
            "prompt",
        ),
        (
            "session/prompt",
            json!({"sessionId": session, "prompt": []}),
            "content",
        ),
        (
            "session/prompt",
            json!({"sessionId": session, "prompt": [{"type": "text"}]}),
            "block 0",
        ),
    ] {
        assert_error(&client.err(method, params), -32602, naming);
    }
    assert_eq!(
        (rig.host.ids().unwrap().len(), rig.high(&session)),
        (1, high)
    );
}

#[test]
fn an_unknown_or_malformed_session_id_is_not_found() {
    let dir = tempfile::tempdir().unwrap();
    let mut client = Rig::on(builder().open(dir.path()).unwrap()).owner();
    for session in ["missing", "", "..", "../x", "a/b", "é", &"x".repeat(129)] {
        for method in ["close", "delete"] {
            let ended = client.ok(&format!("session/{method}"), stock(session));
            assert_eq!(ended, json!({}));
        }
        for method in ["load", "resume", "prompt", "set_mode"] {
            assert_eq!(
                client.err(&format!("session/{method}"), prompt(session, "get"))["code"],
                -32002,
                "{method}"
            );
        }
    }
    assert_eq!(client.ok("session/list", json!({}))["sessions"], json!([]));
}

#[test]
fn an_answer_follows_its_turns_last_record_however_far_behind_the_client_is() {
    let rig = Rig::new();
    let (session, mut client) = (rig.filled(0), rig.owner());
    client.load(LOAD, stock(&session));
    let turn = client.prompt(&session, "stream 5000");
    eventually(|| rig.host.stats().turns_completed == 1);
    let frames = client.through(answers(turn));
    assert_eq!(frames[frames.len() - 2]["params"]["kind"], "turn_completed");
    assert_eq!(
        frames[frames.len() - 1]["result"],
        json!({"stopReason": "end_turn"})
    );
}

#[test]
fn a_failed_turn_or_a_dead_agent_is_an_error_that_names_the_cause() {
    let mut client = Rig::new().owner();
    let session = client.create();
    assert_error(
        &client.err("session/prompt", prompt(&session, "fail")),
        -32603,
        "out of cheese",
    );
    assert_error(
        &client.err("session/prompt", prompt(&session, "die")),
        -32603,
        "a cosmic ray",
    );
    assert_error(
        &client.err("session/prompt", prompt(&session, "login")),
        -32000,
        "authentication required",
    );
    assert_eq!(said(&client.turn(&session, "get")), "count: 0");
}

#[test]
fn cancel_ends_every_turn_and_cancel_request_only_its_own() {
    let mut client = Rig::new().owner();
    let session = client.create();
    let [first, second, third] = [(); 3].map(|()| client.hold(&session));
    client.notify("$/cancel_request", json!({"requestId": second}));
    client.notify("$/cancel_request", json!({"requestId": first.to_string()}));
    assert_eq!(client.result(second), json!({"stopReason": "cancelled"}));
    assert!(client.drain().iter().all(is("session/update")));
    client.notify("session/cancel", json!({"sessionId": session}));
    assert_eq!(
        [client.result(first), client.result(third)],
        [(); 2].map(|()| json!({"stopReason": "cancelled"}))
    );
}

#[test]
fn a_cancel_that_names_its_last_turn_spares_later_ones() {
    let mut client = Rig::new().owner();
    let session = client.create();
    let through = |turn| json!({"sessionId": session, "_meta": {"raxol.io": {"turn": turn}}});
    let [first, second] = [(); 2].map(|()| client.hold(&session));
    let later = client.prompt(&session, "get");
    assert_eq!(
        client.err("session/cancel", through(json!("2")))["code"],
        -32602
    );
    let cancelled = client.ok("session/cancel", through(json!(2)));
    assert_eq!(cancelled, json!({"cancelled": 2}));
    assert_eq!(
        [first, second, later].map(|id| client.result(id)["stopReason"].clone()),
        ["cancelled", "cancelled", "end_turn"]
    );
    client.hold(&session);
    let cancelled = client.ok("session/cancel", through(json!(2)));
    assert_eq!(cancelled, json!({"cancelled": 0}));
}

#[test]
fn a_cancel_applies_to_the_prompts_before_it_and_not_to_those_after() {
    let mut client = Rig::new().owner();
    let session = client.create();
    for _ in 0..50 {
        let before = client.prompt(&session, "hold");
        client.notify("session/cancel", json!({"sessionId": session}));
        let after = client.prompt(&session, "get");
        assert_eq!(client.result(before)["stopReason"], "cancelled");
        assert_eq!(client.result(after)["stopReason"], "end_turn");
    }
}

#[test]
fn a_prompt_is_answered_after_its_attach_has_ended() {
    let rig = Rig::new();
    let mut client = rig.owner();
    let session = client.create();
    let turn = client.hold(&session);
    client.ok("_raxol/session.detach", json!({"sessionId": session}));
    rig.session(&session).cancel();
    assert_eq!(client.result(turn)["stopReason"], "cancelled");
}

#[test]
fn close_cancels_and_detaches_the_caller_alone_and_history_stays() {
    let rig = Rig::new();
    let (mut client, mut other) = (rig.owner(), rig.owner());
    let session = client.create();
    other.load(LOAD, stock(&session));
    let turn = client.hold(&session);
    client.ok("session/close", json!({"sessionId": session}));
    assert_eq!(client.result(turn)["stopReason"], "cancelled");
    client.drain();
    assert_eq!(said(&other.turn(&session, "get")), "count: 0");
    assert!(client.drain().is_empty());
    assert_eq!(
        texts(
            &client.load("session/load", stock(&session)),
            "user_message_chunk"
        ),
        ["hold", "get"]
    );
}

#[test]
fn delete_answers_open_turns_and_tells_every_client() {
    let rig = Rig::new();
    let mut client = rig.owner();
    let session = client.create();
    let turn = client.hold(&session);
    rig.owner()
        .ok("session/delete", json!({"sessionId": session}));
    assert_eq!(client.result(turn)["stopReason"], "cancelled");
    assert_eq!(
        client.take(is(CLOSED))["params"],
        json!({"sessionId": session, "reason": "deleted"})
    );
    assert_eq!(client.err("session/load", stock(&session))["code"], -32002);
}

#[test]
fn the_list_is_paged_newest_first_and_filtered() {
    let rig = Rig::new();
    let create = |n| {
        rig.host
            .create(if n % 50 == 0 { "/rare" } else { "/" })
            .unwrap()
            .id()
            .to_string()
    };
    let created: BTreeSet<String> = (0..105).map(create).collect();
    let mut client = rig.owner();
    let first = client.ok("session/list", json!({}));
    // A session that comes meanwhile shifts nothing.
    let last_seen = rig.host.list().unwrap()[0].updated.unwrap();
    eventually(|| last_seen.elapsed().is_ok_and(|since| since.as_millis() > 0));
    rig.host.create("/").unwrap();
    let second = client.ok("session/list", json!({"cursor": first["nextCursor"]}));
    let listed: Vec<&Value> = [&first, &second]
        .iter()
        .flat_map(|page| page["sessions"].as_array().unwrap())
        .collect();
    assert_eq!(
        (
            first["sessions"].as_array().unwrap().len(),
            listed.len(),
            second.get("nextCursor")
        ),
        (100, 105, None)
    );
    assert_eq!(
        listed
            .iter()
            .map(|one| one["sessionId"].as_str().unwrap().to_owned())
            .collect::<BTreeSet<_>>(),
        created
    );
    assert!(listed.is_sorted_by(|a, b| a["updatedAt"].as_str() >= b["updatedAt"].as_str()));
    assert_eq!(
        client.ok("session/list", json!({"cwd": "/rare"}))["sessions"]
            .as_array()
            .unwrap()
            .len(),
        3
    );
}

#[test]
fn the_title_is_the_agents_latest_or_else_the_first_prompt() {
    let mut client = Rig::new().owner();
    let session = client.create();
    client.turn(&session, "get");
    client.turn(&session, "increment");
    assert_eq!(
        client.ok("session/list", json!({}))["sessions"][0]["title"],
        "get"
    );
    client.turn(
        &session,
        r#"emit [[{"sessionUpdate":"session_info_update","title":"Counting"}]]"#,
    );
    assert_eq!(
        client.ok("session/list", json!({}))["sessions"][0]["title"],
        "Counting"
    );
}

#[test]
fn a_session_that_is_held_read_only_or_another_agents_says_so() {
    let dir = tempfile::tempdir().unwrap();
    let writer = Rig::on(builder().open(dir.path()).unwrap());
    let mut author = writer.owner();
    let session = author.create();
    author.turn(&session, "get");
    assert_error(
        &Rig::on(builder().open(dir.path()).unwrap())
            .owner()
            .err(LOAD, stock(&session)),
        -32603,
        "held",
    );

    let mut reader = Rig::on(builder().read_only(true).open(dir.path()).unwrap()).owner();
    assert_eq!(
        said(&reader.load("session/load", stock(&session))),
        "count: 0"
    );
    for method in ["new", "prompt", "delete", "set_mode"] {
        let params =
            json!({"sessionId": session, "cwd": "/", "prompt": prompt("", "get")["prompt"]});
        assert_error(
            &reader.err(&format!("session/{method}"), params),
            -32603,
            "read-only",
        );
    }

    writer.host.shutdown().unwrap();
    let mut stranger = Rig::on(
        Host::builder()
            .agent("other", Counter::start)
            .open(dir.path())
            .unwrap(),
    )
    .owner();
    assert_eq!(
        said(&stranger.load("session/load", stock(&session))),
        "count: 0"
    );
    assert_error(
        &stranger.err("session/prompt", prompt(&session, "get")),
        -32603,
        "different agent",
    );
    assert_eq!(
        stranger.ok("session/list", json!({}))["sessions"],
        json!([])
    );
}

#[test]
fn damage_met_during_replay_fails_the_load_and_is_never_sent() {
    let dir = tempfile::tempdir().unwrap();
    let writer = Rig::on(builder().open(dir.path()).unwrap());
    let session = writer.filled(3);
    let marked = writer
        .session(&session)
        .append("note", r#""the mark""#)
        .unwrap()
        .get();
    writer.note(&session);
    writer.host.shutdown().unwrap();
    for file in fs::read_dir(dir.path().join(&session))
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        let mut bytes = fs::read(&file).unwrap();
        if let Some(at) = bytes.windows(8).position(|window| window == b"the mark") {
            bytes[at] = b'T';
            fs::write(file, bytes).unwrap();
        }
    }
    let mut client = Rig::on(builder().open(dir.path()).unwrap()).owner();
    let frames = client.load(LOAD, stock(&session));
    assert_error(&frames.last().unwrap()["error"], -32603, "damaged");
    assert!(offsets(&frames).iter().all(|offset| *offset < marked));
    client.create();
}
