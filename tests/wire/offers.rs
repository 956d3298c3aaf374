//! A stock client is sent only what it offered to take. An offset-aware one gets every record.

use rejoin::access::{Peer, Transport};

use crate::support::*;

fn offering(rig: &Rig, offers: Value) -> Raw {
    Raw::over(rig.socket(Peer::new(Transport::Stdio))).initialized(offers)
}

fn everything() -> Value {
    let session = json!({
        "notices": {}, "compaction": {}, "cursors": {}, "promptSuggestions": {}, "configOptions": {"boolean": {}},
    });
    json!({"plan": {}, "subagents": {}, "session": session})
}

fn text(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

fn under(child: &str, update: Value) -> Value {
    json!([update, {"rejoin.subSession": child}])
}

fn announce(child: &str) -> Value {
    json!({"sessionUpdate": "subagent_update", "sessionId": child, "title": "Helper", "capabilities": {"cancel": {}}})
}

fn chunk(words: &str) -> Value {
    json!({"sessionUpdate": "agent_message_chunk", "messageId": "m", "content": text(words)})
}

fn plan(id: &str) -> Value {
    let entries = json!([{"content": id, "priority": "low", "status": "pending"}]);
    json!([{"sessionUpdate": "plan_update", "plan": {"type": "items", "planId": id, "entries": entries}}])
}

fn cursor(id: &str, anchor: Value) -> Value {
    json!([{"sessionUpdate": "cursor_update", "cursorId": id, "anchor": anchor}])
}

fn one_of_each() -> String {
    let content = json!([{"type": "content", "content": text("a")}, {"type": "session", "sessionId": "child"}]);
    let updates = json!([
        plan("p"),
        [{"sessionUpdate": "notice", "severity": "info", "title": "Mind"}],
        [{"sessionUpdate": "compaction_update", "compactionId": "c", "status": "in_progress"}],
        [{"sessionUpdate": "compaction_summary_chunk", "compactionId": "c", "content": text("so far")}],
        [announce("child")],
        under("child", announce("grandchild")),
        under("grandchild", chunk("deep")),
        [{"sessionUpdate": "session_message", "messageId": "s", "recipientSessionId": "child"}],
        [{"sessionUpdate": "tool_call", "toolCallId": "t", "title": "Do", "content": content}],
        [chunk("done")],
        cursor("k", json!({"type": "agent_message", "messageId": "m", "position": "after"})),
        [{"sessionUpdate": "prompt_suggestions_update", "suggestions": [{"prompt": [text("more")]}]}],
    ]);
    format!("emit {updates}")
}

fn updates(frames: &[Value]) -> Vec<&Value> {
    let all = frames.iter().map(|frame| &frame["params"]["update"]);
    let is_agents =
        |update: &&Value| update.is_object() && update["sessionUpdate"] != "user_message_chunk";
    all.filter(is_agents).collect()
}

fn kinds(frames: &[Value]) -> Vec<&str> {
    let all = updates(frames).into_iter();
    all.filter_map(|update| update["sessionUpdate"].as_str())
        .collect()
}

#[test]
fn a_plain_client_gets_the_older_forms_live_and_replayed() {
    let rig = Rig::new();
    let mut plain = rig.owner();
    let session = plain.create();
    let live = plain.turn(&session, &one_of_each());
    for frames in [live, plain.load("session/load", stock(&session))] {
        assert_eq!(kinds(&frames), ["plan", "tool_call", "agent_message_chunk"]);
        assert_eq!(updates(&frames)[0]["entries"][0]["content"], "p");
        assert_eq!(updates(&frames)[1]["content"].as_array().unwrap().len(), 1);
        assert_eq!(said(&frames), "done");
    }
}

#[test]
fn a_client_that_offers_them_gets_each_but_no_notice_or_suggestion_as_history() {
    let rig = Rig::new();
    let mut rich = offering(&rig, everything());
    let session = rich.create();
    let live = rich.turn(&session, &one_of_each());
    let stored = rig.payloads(&session, "session_update");
    assert_eq!(updates(&live), Vec::from_iter(&stored[1..]));
    let mut expected = kinds(&live);
    expected.retain(|kind| !matches!(*kind, "notice" | "prompt_suggestions_update"));
    assert_eq!(kinds(&rich.load("session/load", stock(&session))), expected);
}

#[test]
fn an_offset_aware_client_keeps_every_record_whatever_it_offers() {
    let rig = Rig::new();
    let mut client = rig.owner();
    let session = client.create();
    client.turn(&session, &one_of_each());
    let frames = rig.owner().load("_raxol/session.load", stock(&session));
    assert_eq!(records(&frames), rig.journal(&session));
}

#[test]
fn the_older_plan_is_emptied_only_when_the_one_that_it_shows_goes() {
    let rig = Rig::new();
    let mut plain = rig.owner();
    let session = plain.create();
    let removed = |id| json!([{"sessionUpdate": "plan_removed", "planId": id}]);
    let prose = json!([{"sessionUpdate": "plan_update", "plan": {"type": "markdown", "planId": "c", "content": "#"}}]);
    let steps = json!([plan("a"), plan("b"), prose, removed("a"), removed("b")]);
    let frames = plain.turn(&session, &format!("emit {steps}"));
    let shown = updates(&frames)
        .into_iter()
        .map(|plan| plan["entries"][0]["content"].clone());
    assert_eq!(Value::from_iter(shown), json!(["a", "b", null]));
}

#[test]
fn a_cursor_or_a_suggestion_goes_with_what_it_needs() {
    let rig = Rig::new();
    let mut client = offering(
        &rig,
        json!({"session": {"cursors": {}, "promptSuggestions": {"audio": {}}}}),
    );
    let session = client.create();
    let suggest = |kind| json!({"prompt": [{"type": kind, "data": "AA==", "mimeType": "a/b"}]});
    let steps = json!([
        cursor("k", json!({"type": "compaction", "compactionId": "c", "position": "after"})),
        cursor("k", Value::Null),
        cursor("l", json!({"type": "user_message", "messageId": "unheard of", "position": "before"})),
        [{"sessionUpdate": "prompt_suggestions_update", "suggestions": [suggest("image"), suggest("audio")]}],
    ]);
    let frames = client.turn(&session, &format!("emit {steps}"));
    assert_eq!(kinds(&frames), ["prompt_suggestions_update"]);
    assert_eq!(
        updates(&frames)[0]["suggestions"],
        json!([suggest("audio")])
    );
}

#[test]
fn boolean_options_are_left_out_of_responses_and_updates() {
    let rig = Rig::new();
    let (mut plain, mut rich) = (rig.owner(), offering(&rig, everything()));
    let session = rich.create();
    let options = json!([{"id": "fast", "name": "Fast", "type": "boolean", "currentValue": true}]);
    rich.ok(
        "_probe/settings",
        json!({"sessionId": session, "configOptions": options}),
    );
    let update = json!([[{"sessionUpdate": "config_option_update", "configOptions": options}]]);
    rich.turn(&session, &format!("emit {update}"));
    for (client, shown) in [(&mut plain, json!([])), (&mut rich, options)] {
        let frames = client.load("session/load", stock(&session));
        assert_eq!(updates(&frames)[0]["configOptions"], shown);
        assert_eq!(frames.last().unwrap()["result"]["configOptions"], shown);
    }
}

#[test]
fn a_client_that_comes_late_is_told_of_a_sub_agent_and_its_parent_before_it_speaks() {
    let rig = Rig::new();
    let (mut driver, mut plain, mut rich) =
        (rig.owner(), rig.owner(), offering(&rig, everything()));
    let session = driver.create();
    driver.turn(&session, &one_of_each());
    plain.load("session/resume", stock(&session));
    rich.load("session/resume", stock(&session));
    driver.turn(
        &session,
        &format!(
            "emit {}",
            json!([under("grandchild", chunk("again")), [chunk(".")]])
        ),
    );
    let is_last = |frame: &Value| frame["params"]["update"] == chunk(".");
    assert_eq!(said(&plain.through(is_last)), ".");
    let told = rich.through(is_last);
    let told = told[1..]
        .iter()
        .map(|frame| json!([frame["params"]["sessionId"], frame["params"]["update"]]));
    let expected = json!([
        [session, announce("child")],
        ["child", announce("grandchild")],
        ["grandchild", chunk("again")],
        [session, chunk(".")],
    ]);
    assert_eq!(Value::from_iter(told), expected);
    for method in ["session/load", "session/close", "session/delete"] {
        assert_error(&rich.err(method, stock("child")), -32602, "sub-agent");
    }
}
