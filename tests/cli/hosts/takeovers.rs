//! Sessions whose holder dies, pauses or is stopped.

use super::*;

#[test]
#[ignore = "needs an S3 server"]
fn a_turn_whose_host_and_disk_are_lost_is_closed_or_resumed_by_another() {
    for (flags, expected) in [
        (&[][..], &["completed", "orphaned"][..]),
        (&["--resume-turns"], &["completed", "orphaned", "completed"]),
    ] {
        let store = new_store();
        let (mut holder, mut other) = (Node::start(&store, flags), Node::start(&store, flags));
        let session = holder.client.create();
        holder.client.ask(&session, "increment");
        other.client.load(&session);
        let streaming = other.prompt_with_key(&session, "stream 200 20");
        other.client.hear("5 ");
        holder.lose();

        let answer = other.client.response(streaming);
        let reason = if flags.is_empty() {
            "cancelled"
        } else {
            "end_turn"
        };
        assert_eq!(answer["result"]["stopReason"], reason, "{answer}");
        assert_eq!(outcomes(&store, &session), expected);
        let again = other.prompt_with_key(&session, "stream 200 20");
        assert_eq!(other.client.response(again)["result"], answer["result"]);
        assert_eq!(other.client.ask(&session, "increment"), "count: 2");
        assert_eq!(outcomes(&store, &session).len(), expected.len() + 1);
    }
}

#[test]
#[ignore = "needs an S3 server"]
fn waiting_prompts_keep_their_order_through_a_takeover() {
    let store = new_store();
    let (mut holder, mut other) = (Node::wrapping(&store), Node::wrapping(&store));
    let session = holder.client.create();
    other.client.load(&session);
    (other.client).start_script(&session, json!([["say", "0"], ["await", "never"]]));
    for number in 1..=6 {
        (other.client).start_script(&session, json!([["say", number.to_string()]]));
    }
    other.client.hear("0");
    holder.lose();
    for number in 1..=6 {
        other.client.hear(&number.to_string());
    }
    let said = other.client.said();
    assert!(said.ends_with("123456"), "{said}");
}

#[test]
#[ignore = "needs an S3 server"]
fn a_cancel_that_finds_the_holder_gone_keeps_the_turn_from_going_on() {
    let (store, flags) = (new_store(), ["--resume-turns", "--lease", "600"]);
    let (mut holder, mut other) = (Node::start(&store, &flags), Node::start(&store, &flags));
    let session = holder.client.create();
    holder.client.prompt(&session, "stream 100000 20");
    holder.client.hear("5 ");
    holder.signal(Signal::TERM);
    holder.client.child.wait().unwrap();
    let cancel = json!({"method": "session/cancel", "params": {"sessionId": session}});
    other.client.post(cancel);
    eventually(|| outcomes(&store, &session) == ["orphaned", "cancelled"]);
}

#[test]
#[ignore = "needs an S3 server"]
fn a_request_that_is_cancelled_while_its_holder_is_replaced_ends_its_turn() {
    let (store, mut other, session, streaming) = stream_whose_holder_is_lost();
    (other.client).post(json!({"method": "$/cancel_request", "params": {"requestId": streaming}}));
    other.client.response(streaming);
    assert_not_resumed(&store, &session);
}

/// The store, the host that is left, the session, and its client's open prompt.
fn stream_whose_holder_is_lost() -> (String, Node, String, u64) {
    let (store, flags) = (new_store(), ["--resume-turns"]);
    let (mut holder, mut other) = (Node::start(&store, &flags), Node::start(&store, &flags));
    let session = holder.client.create();
    other.client.load(&session);
    let streaming = other.client.prompt(&session, "stream 100000 20");
    other.client.hear("5 ");
    holder.lose();
    (store, other, session, streaming)
}

pub fn assert_not_resumed(store: &str, session: &str) {
    eventually(|| outcomes(store, session) == ["orphaned", "cancelled"]);
    let records = log(store, session).into_iter();
    let later = Vec::from_iter(records.skip_while(|record| record["kind"] != "turn_completed"));
    let has_run = later.iter().any(|own| own["kind"] == "session_update");
    assert!(!has_run, "{later:#?}");
}

#[test]
#[ignore = "needs an S3 server"]
fn a_turn_that_is_cancelled_while_its_holder_is_replaced_is_not_resumed() {
    let (store, mut other, session, streaming) = stream_whose_holder_is_lost();
    other.client.cancel(&session, streaming);
    assert_not_resumed(&store, &session);
}

#[test]
#[ignore = "needs an S3 server"]
fn a_waiting_prompt_that_is_cancelled_while_its_holder_is_replaced_does_not_run() {
    let store = new_store();
    let (mut holder, mut other) = (Node::wrapping(&store), Node::wrapping(&store));
    let session = holder.client.create();
    other.client.load(&session);
    (other.client).start_script(&session, json!([["await", "never"]]));
    let waiting = [(); 3].map(|()| (other.client).start_script(&session, json!([["say", "late"]])));
    // It follows the prompts to the holder.
    let title = json!({"sessionId": session, "title": "T"});
    other.client.call("session/set_title", title);
    holder.lose();
    other.client.post(cancel(&session));
    let next = (other.client).start_script(&session, json!([["say", "next"]]));
    let answer = other.client.response(next);
    assert_eq!(answer["result"]["stopReason"], "end_turn", "{answer}");
    for prompt in waiting {
        let answer = other.ever(|message| message["id"] == prompt && message["method"].is_null());
        assert_eq!(answer["result"]["stopReason"], "cancelled", "{answer}");
    }
    assert!(!other.client.said().contains("late"));
}

#[test]
#[ignore = "needs an S3 server"]
fn a_cancel_that_names_its_last_turn_spares_later_ones_through_a_takeover() {
    let (store, (endpoint, is_cut)) = (new_store(), cuttable_endpoint(|_| true));
    let start = |endpoint: &str| {
        Node::start_with(&store, &["--resume-turns"], |serve| {
            serve.env("REJOIN_STORE_ENDPOINT_URL", endpoint);
            serve.arg("--").args(this_test_as("scripted::agent"));
        })
    };
    let mut successor = start(&std::env::var("AWS_ENDPOINT_URL").unwrap());
    // Once it has run a turn its heartbeat is there, for the holder to see as it starts.
    let other = successor.client.create();
    successor.client.run(&other, json!([]));
    let mut holder = start(&endpoint);
    let session = holder.client.create();
    (holder.client).start_script(&session, json!([["say", "0"], ["await", "never"]]));
    holder.client.hear("0");
    holder.client.start_script(&session, json!([]));
    let is_accepted = |record: &Value| record["kind"] == "turn_accepted";
    eventually(|| {
        log(&store, &session)
            .into_iter()
            .filter(is_accepted)
            .count()
            == 2
    });
    is_cut.store(true, SeqCst);
    let mut stop = cancel(&session);
    stop["params"]["_meta"] = json!({"raxol.io": {"turn": 1}});
    holder.client.post(stop);
    eventually(|| outcomes(&store, &session).len() == 3);
    assert_eq!(
        outcomes(&store, &session),
        ["orphaned", "cancelled", "completed"]
    );
}

#[test]
#[ignore = "needs an S3 server"]
fn a_paused_holder_is_replaced_and_then_passes_prompts_on() {
    let store = new_store();
    let (mut sleeper, mut other) = (Node::start(&store, &[]), Node::start(&store, &[]));
    let session = sleeper.client.create();
    sleeper.client.ask(&session, "increment");
    other.client.load(&session);
    sleeper.signal(Signal::STOP);
    let answer = other.client.ask(&session, "increment");
    let late = sleeper.client.prompt(&session, "increment");
    sleeper.signal(Signal::CONT);
    assert_eq!(answer, "count: 2");
    assert_eq!(
        sleeper.client.response(late)["result"]["stopReason"],
        "end_turn"
    );
    other.client.hear("count: 3");
}

#[test]
#[ignore = "needs an S3 server"]
fn sigterm_hands_a_running_turn_over_without_a_lease() {
    let store = new_store();
    let flags = ["--resume-turns", "--lease", "600"];
    let (mut holder, mut other) = (Node::start(&store, &flags), Node::start(&store, &flags));
    let session = holder.client.create();
    other.client.load(&session);
    let streaming = other.client.prompt(&session, "stream 200 20");
    holder.client.hear("5 ");
    holder.signal(Signal::TERM);
    assert_eq!(
        other.client.response(streaming)["result"]["stopReason"],
        "end_turn"
    );
    assert_eq!(outcomes(&store, &session), ["orphaned", "completed"]);
}

#[test]
#[ignore = "needs an S3 server"]
fn a_command_leaves_unfinished_turns_to_the_next_host() {
    let (store, flags) = (new_store(), ["--resume-turns"]);
    let mut first = Node::start(&store, &flags);
    let sessions = [first.client.create(), first.client.create()];
    first.client.prompt(&sessions[0], "stream 100 20");
    first.client.hear("5 ");
    first.signal(Signal::TERM);
    first.client.child.wait().unwrap();
    let world = World::new();
    let fork = world.ok(&["fork", &sessions[1], "--store", &store], "");
    world.ok(&["rm", fork.trim(), "--store", &store], "");
    let _next = Node::start(&store, &flags);
    eventually(|| outcomes(&store, &sessions[0]) == ["orphaned", "completed"]);
}
