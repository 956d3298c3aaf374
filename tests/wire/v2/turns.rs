//! Prompts, states, questions and retries, beside clients of version 1.

use rejoin::agents::Counter;

use super::*;

/// It runs one turn at a time.
struct OneAtATime(Counter);

impl rejoin::Agent for OneAtATime {
    fn prompt(&mut self, prompt: rejoin::Prompt, turn: rejoin::Turn) {
        self.0.prompt(prompt, turn);
    }

    fn message(&mut self, turn: rejoin::TurnId, message: rejoin::Message) {
        self.0.message(turn, message);
    }
}

fn serial() -> rejoin::HostBuilder {
    Host::builder().agent("serial", |context| Ok(OneAtATime(Counter::start(context)?)))
}

fn keyed(session: &str, text: &str, key: impl Into<Value>) -> Value {
    let mut params = prompt(session, text);
    params["idempotencyKey"] = key.into();
    params
}

#[test]
fn a_prompt_is_answered_while_its_turn_runs_and_is_echoed_under_that_id() {
    let rig = rig();
    let mut client = connect(&rig);
    let session = client.create();
    let id = client.ok("session/prompt", prompt(&session, "hold"))["messageId"].take();
    let frames = client.through(|frame| update(frame)["status"] == "in_progress");
    assert_eq!(outline(&frames)[..2], ["running", "user_message_chunk"]);
    assert_eq!(updates(&frames, "user_message_chunk")[0]["messageId"], id);
    client.notify("session/cancel", json!({"sessionId": session}));
    let frames = client.through(is_state("idle"));
    assert_eq!(update(frames.last().unwrap())["stopReason"], "cancelled");
}

#[test]
fn a_failure_is_an_idle_state_with_the_agents_error() {
    let rig = rig();
    let mut client = connect(&rig);
    let session = client.create();
    for (text, code, cause) in [
        ("fail", -32603, "cheese"),
        ("login", -32000, ""),
        ("die", -32603, "cosmic"),
    ] {
        let idle = run(&mut client, &session, text).1.pop().unwrap();
        assert_eq!(update(&idle)["stopReason"], "error");
        assert_error(&update(&idle)["error"], code, cause);
    }
}

#[test]
fn either_version_approves_or_cancels_the_others_turn() {
    let rig = rig();
    let (mut old, mut new) = (rig.owner(), connect(&rig));
    let session = old.create();
    let turn = old.prompt(&session, "reset");
    let unanswered = old.take(is(QUESTION));
    assert_eq!(
        outline(&resume(&mut new, &session, Value::Null)),
        ["requires_action"]
    );
    let question = new.take(is(QUESTION));
    assert_eq!(question["params"]["title"], "reset");
    new.choose(&question, "allow");
    assert_eq!(old.result(turn)["stopReason"], "end_turn");
    assert_eq!(
        old.take(is("$/cancel_request"))["params"]["requestId"],
        unanswered["id"]
    );
    assert_eq!(outline(&new.through(is_state("idle")))[0], "running");

    new.ok("session/prompt", prompt(&session, "reset"));
    let question = old.take(is(QUESTION));
    old.choose(&question, "allow");
    assert_eq!(said(&new.through(is_state("idle"))), "count: 0");

    let turn = old.prompt(&session, "reset");
    let question = new.take(is(QUESTION));
    new.notify("session/cancel", json!({"sessionId": session}));
    assert_eq!(old.result(turn)["stopReason"], "cancelled");
    assert_eq!(
        new.take(is("$/cancel_request"))["params"]["requestId"],
        question["id"]
    );
}

#[test]
fn a_held_prompt_is_answered_when_it_begins_and_one_that_is_withdrawn_is_shown_as_not_run() {
    let rig = rig_on(serial().in_memory().unwrap());
    let mut client = connect(&rig);
    let session = client.create();
    client.ok("session/prompt", prompt(&session, "reset"));
    let question = client.take(is(QUESTION));
    let withdrawn = client.request("session/prompt", keyed(&session, "increment", "k"));
    let held = client.prompt(&session, "get");
    client.notify("$/cancel_request", json!({"requestId": withdrawn}));
    assert_eq!(client.error(withdrawn)["code"], -32800);
    assert!(!client.drain().iter().any(answers(held)));
    client.choose(&question, "allow");
    assert_eq!(client.result(held)["messageId"], "rejoin-turn-3");
    let again = client.err("session/prompt", keyed(&session, "increment", "k"));
    assert_eq!(again["code"], -32800);
    let history = resume(&mut connect(&rig), &session, start());
    assert_eq!(texts(&history, "user_message_chunk"), ["reset", "get"]);
    let notes = updates(&history, "agent_message");
    let is_quoted = |note: &&Value| note["content"][1]["text"] == "> increment";
    assert_eq!(notes.into_iter().filter(is_quoted).count(), 1);
}

#[test]
fn a_key_gives_the_first_id_while_its_turn_runs_after_it_is_resumed_and_after_its_end() {
    let dir = tempfile::tempdir().unwrap();
    let restart = || rig_on(serial().resume_turns(true).open(dir.path()).unwrap());
    let rig = restart();
    let mut client = connect(&rig);
    let session = client.create();
    let params = keyed(&session, "reset", "k");
    let first = client.ok("session/prompt", params.clone());
    client.take(is(QUESTION));
    assert_eq!(connect(&rig).ok("session/prompt", params.clone()), first);
    for bad in [
        keyed(&session, "get", "k"),
        keyed(&session, "get", ""),
        keyed(&session, "get", 7),
    ] {
        assert_eq!(client.err("session/prompt", bad)["code"], -32602);
    }
    rig.host.suspend().unwrap();

    let rig = restart();
    let mut client = connect(&rig);
    assert_eq!(client.ok("session/prompt", params.clone()), first);
    resume(&mut client, &session, Value::Null);
    let question = client.take(is(QUESTION));
    client.choose(&question, "allow");
    client.take(is_state("idle"));
    rig.host.shutdown().unwrap();

    let rig = restart();
    let mut client = connect(&rig);
    assert_eq!(client.ok("session/prompt", params), first);
    let history = resume(&mut client, &session, start());
    assert_eq!(texts(&history, "user_message_chunk"), ["reset"]);
}

#[test]
fn a_request_for_a_file_never_goes_to_a_client_of_version_2() {
    let rig = rig();
    let mut client = Raw::over(rig.socket(Peer::new(Transport::Stdio)));
    let mut params = hello();
    params["capabilities"] = json!({"fs": {"readTextFile": true}, "terminal": true});
    client.ok("initialize", params);
    let session = client.create();
    let (_, frames) = run(
        &mut client,
        &session,
        r#"request ["fs/read_text_file",{"path":"/x"}]"#,
    );
    assert!(frames.iter().all(is("session/update")));
}

#[test]
fn a_steering_prompt_is_answered_when_it_is_taken_and_is_a_message_under_that_id() {
    let rig = rig_on(crate::queue::steerable().in_memory().unwrap());
    let mut client = connect(&rig);
    let session = client.create();
    client.ok("session/prompt", prompt(&session, "work"));
    let steering = crate::queue::with_rider(&session, "use tabs", json!({"steer": true}));
    let id = client.ok("session/prompt", steering)["messageId"].take();
    let finish = client.ok("_session/steering", prompt(&session, "finish"));
    assert_eq!(finish["outcome"], "injected");
    let live = client.through(is_state("idle"));
    let states = outline(&live).into_iter().filter(|own| !own.contains('_'));
    assert!(states.eq(["running", "idle"]));
    for frames in [live, resume(&mut connect(&rig), &session, start())] {
        let users = updates(&frames, "user_message_chunk");
        assert_eq!(
            (&users[1]["messageId"], &users[1]["content"]["text"]),
            (&id, &json!("use tabs"))
        );
        assert!(users[0]["messageId"] != id && users[2]["messageId"] != id);
    }
}
