//! Permission requests.

use std::time::Duration;

use crate::support::*;

/// A session that counts 1, its owner, and a `reset` that waits for permission.
fn asking(rig: &Rig) -> (Raw, String, u64, Value) {
    let mut owner = rig.owner();
    let session = owner.create();
    owner.turn(&session, "increment");
    let turn = owner.prompt(&session, "reset");
    let frames = owner.through(is(QUESTION));
    let [.., announcement, question] = &frames[..] else {
        panic!("the tool call comes first")
    };
    assert_eq!(
        announcement["params"]["update"]["toolCallId"],
        question["params"]["toolCall"]["toolCallId"]
    );
    (owner, session, turn, question.clone())
}

fn count(rig: &Rig, session: &str) -> String {
    let mut client = rig.owner();
    client.ok("session/resume", stock(session));
    said(&client.turn(session, "get"))
}

#[test]
fn only_an_offered_allow_allows() {
    for (outcome, expected) in [
        (
            json!({"outcome": "selected", "optionId": "allow"}),
            "count: 0",
        ),
        (
            json!({"outcome": "selected", "optionId": "reject"}),
            "count: 1",
        ),
        (
            json!({"outcome": "selected", "optionId": "allow_always"}),
            "count: 1",
        ),
        (
            json!({"outcome": "cancelled", "optionId": "allow"}),
            "count: 1",
        ),
    ] {
        let rig = Rig::new();
        let (mut owner, session, turn, question) = asking(&rig);
        owner.send(json!({"id": question["id"], "result": {"outcome": outcome}}));
        assert_eq!(owner.result(turn)["stopReason"], "end_turn");
        assert!(
            !owner.drain().iter().any(is("$/cancel_request")),
            "whoever chose is not told"
        );
        assert_eq!(count(&rig, &session), expected);
    }
}

#[test]
fn a_question_outlives_its_client_and_is_asked_right_after_the_next_attach() {
    let rig = Rig::new();
    let (owner, session, _, asked) = asking(&rig);
    drop(owner);
    eventually(|| rig.host.stats().subscribers == 0);
    let mut back = rig.owner();
    assert!(
        !back
            .load("session/load", stock(&session))
            .iter()
            .any(is(QUESTION))
    );
    let question = back.take(|_| true);
    assert_eq!(question["params"], asked["params"]);
    back.choose(&question, "allow");
    assert_eq!(
        said(&back.through(|frame| frame["params"]["update"]["content"]["text"].is_string())),
        "count: 0"
    );
}

#[test]
fn the_first_choice_wins_and_the_journal_says_whose_it_was() {
    let rig = Rig::of(builder().policy(Honour));
    let (mut owner, session, turn, question) = asking(&rig);
    let mut ann = rig.guest();
    ann.load(LOAD, holding(&session, "ann approve"));
    let hers = ann.take(is(QUESTION));
    ann.choose(&hers, "reject");
    ann.drain();
    owner.choose(&question, "allow");
    owner.result(turn);
    let resolved = rig.payloads(&session, "permission_resolved");
    let [resolved] = &resolved[..] else {
        panic!("{resolved:?}")
    };
    assert_eq!(
        (&resolved["actor"]["id"], &resolved["outcome"]["optionId"]),
        (&json!("ann"), &json!("reject"))
    );
    assert_eq!(count(&rig, &session), "count: 1");
}

#[test]
fn the_others_are_told_when_one_has_chosen() {
    let rig = Rig::new();
    let (mut owner, session, _, question) = asking(&rig);
    let mut other = rig.owner();
    other.load("session/resume", stock(&session));
    let theirs = other.take(is(QUESTION));
    owner.choose(&question, "allow");
    assert_eq!(
        other.take(is("$/cancel_request"))["params"],
        json!({"requestId": theirs["id"]})
    );
}

#[test]
fn an_error_or_a_garbled_reply_is_no_choice() {
    let rig = Rig::new();
    let (mut owner, session, turn, mut question) = asking(&rig);
    for mut reply in [
        json!({"error": {"code": -32603, "message": "the window closed"}}),
        json!({"result": null}),
        json!({"result": {"outcome": {"outcome": "selected"}}}),
    ] {
        reply["id"] = question["id"].clone();
        owner.send(reply);
        owner.load("session/resume", stock(&session));
        question = owner.take(is(QUESTION));
        assert!(rig.payloads(&session, "permission_resolved").is_empty());
    }
    owner.choose(&question, "allow");
    owner.result(turn);
    assert_eq!(count(&rig, &session), "count: 0");
}

#[test]
fn a_second_attach_withdraws_the_question_and_asks_it_anew() {
    let rig = Rig::new();
    let (mut owner, session, turn, old) = asking(&rig);
    assert_eq!(
        owner.load("session/resume", stock(&session))[0]["params"],
        json!({"requestId": old["id"]})
    );
    let new = owner.take(is(QUESTION));
    owner.choose(&old, "allow");
    owner.choose(&new, "reject");
    owner.result(turn);
    assert_eq!(count(&rig, &session), "count: 1");
}

#[test]
fn a_cancel_withdraws_the_question_and_a_late_allow_changes_nothing() {
    let rig = Rig::new();
    let (mut owner, session, turn, question) = asking(&rig);
    owner.notify("session/cancel", json!({"sessionId": session}));
    assert_eq!(
        owner.take(is("$/cancel_request"))["params"]["requestId"],
        question["id"]
    );
    owner.choose(&question, "allow");
    assert_eq!(owner.result(turn)["stopReason"], "cancelled");
    assert_eq!(count(&rig, &session), "count: 1");
    assert_eq!(
        rig.payloads(&session, "permission_resolved")[0]["allowed"],
        false
    );
}

#[test]
fn a_question_that_nobody_answers_is_denied_in_the_end() {
    let rig = Rig::limited(|limits| limits.approval_timeout = Duration::from_millis(20));
    let mut owner = rig.owner();
    let session = owner.create();
    assert_eq!(said(&owner.turn(&session, "reset")), "reset denied");
    let resolved = &rig.payloads(&session, "permission_resolved")[0];
    assert_eq!(
        (&resolved["outcome"], &resolved["actor"]),
        (&json!({"outcome": "cancelled"}), &Value::Null)
    );
}

#[test]
fn a_reader_is_not_asked_and_cannot_answer() {
    let rig = Rig::of(builder().policy(Honour));
    let (mut owner, session, turn, question) = asking(&rig);
    let mut reader = rig.guest();
    reader.load(LOAD, holding(&session, "eve attach"));
    reader.choose(&question, "allow");
    rig.note(&session);
    assert!(
        !reader
            .through(at(rig.high(&session)))
            .iter()
            .chain(&reader.drain())
            .any(is(QUESTION))
    );
    owner.choose(&question, "reject");
    owner.result(turn);
    assert_eq!(count(&rig, &session), "count: 1");
}

#[test]
fn fields_beside_the_choice_reach_the_agent_from_a_controlling_client_only() {
    let rig = Rig::of(builder().policy(Honour));
    let mut owner = rig.owner();
    let session = owner.create();
    for (capability, is_passed) in [("ann approve", false), ("ann control", true)] {
        let mut guest = rig.guest();
        guest.load(LOAD, holding(&session, capability));
        let (turn, question) = (owner.prompt(&session, "approve"), guest.take(is(QUESTION)));
        let result = json!({"outcome": {"outcome": "selected", "optionId": "allow"}, "updatedInput": "steered"});
        guest.send(json!({"id": question["id"], "result": result}));
        let told = said(&owner.through(answers(turn)));
        assert_eq!(
            (told.contains("allowed: true"), told.contains("steered")),
            (true, is_passed)
        );
    }
}
