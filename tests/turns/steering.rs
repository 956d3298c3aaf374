//! The prompts that wait, and those that steer a running turn: rules 19 to 21.

use rejoin::transcript::{Body, Place};
use rejoin::*;

use crate::stage::*;

fn serial() -> Stage {
    Stage::with(1, |_| {})
}

fn send(session: &Session, prompt: Prompt) -> PromptHandle {
    (session.prompt(prompt, Approver::allow_all(), Deadline::Never)).unwrap()
}

fn steer(stage: &Stage, prompt: impl Into<Prompt>) -> (PromptHandle, Steering) {
    let handle = send(&stage.session, prompt.into().steering());
    let Heard::Steer(steering) = stage.next() else {
        panic!("the agent got something else first")
    };
    (handle, steering)
}

fn queue(stage: &Stage) -> Vec<(TurnId, Place)> {
    let transcript = stage.host.transcript(stage.session.id()).unwrap();
    let queue = transcript.queue().unwrap();
    queue.iter().map(|own| (own.turn, own.place)).collect()
}

/// Each one's turn, author and text.
fn prompts(host: &Host, session: &SessionId) -> Vec<String> {
    let items = host.transcript(session).unwrap().forwards(Offset::FIRST);
    let line = |item: transcript::Item| match item.body {
        Body::Prompt(own) => Some(format!(
            "{} {} {}",
            item.turn?,
            own.author.as_ref()?,
            own.text()
        )),
        _ => None,
    };
    items
        .unwrap()
        .filter_map(|item| line(item.unwrap()))
        .collect()
}

#[test]
fn rule_19_one_of_two_equal_prompts_is_withdrawn_alone_and_a_running_one_is_not() {
    let stage = serial();
    let (running, turn) = (stage.ask("first"), stage.turn());
    let (one, other) = (stage.ask("same"), stage.ask("same"));
    eventually(|| queue(&stage) == [(one.id(), Place::InOrder), (other.id(), Place::InOrder)]);
    assert!(!stage.session.withdraw(running.id()));
    assert!(stage.session.withdraw(one.id()) && !stage.session.withdraw(one.id()));
    assert!(matches!(one.wait(), Err(Error::Cancelled)));
    assert_eq!(stage.told(), (one.id(), Outcome::Cancelled));
    assert_eq!(queue(&stage), [(other.id(), Place::InOrder)]);
    turn.answer("done");
    assert_eq!(running.wait().unwrap().text(), "done");
    assert_eq!(stage.turn().id(), other.id());
}

#[test]
fn rule_19_a_cancel_records_the_queue_in_its_order_and_starts_none_of_it() {
    let stage = serial();
    let (_running, _turn) = (stage.ask("first"), stage.turn());
    let waiting: Vec<_> = (0..50).map(|n| stage.ask(&n.to_string())).collect();
    stage.session.cancel();
    (waiting.iter()).for_each(|own| assert!(own.wait().is_err()));
    let started = stage.payloads(kind::TURN_STARTED);
    let ids = started.iter().map(|own| own["turnId"].as_u64().unwrap());
    assert!(ids.eq(1..=51));
    assert!(started[1..].iter().all(|own| own["withdrawn"] == true));
    let (next, turn) = (stage.ask("again"), std::iter::repeat_with(|| stage.next()));
    let mut begun = turn.filter_map(|heard| match heard {
        Heard::Prompt(_, turn) => Some(turn.id()),
        _ => None,
    });
    assert_eq!(begun.next(), Some(next.id()));
}

#[test]
fn rule_20_a_steering_prompt_that_is_taken_is_the_users_in_that_turn_and_shares_its_answer() {
    for stage in [serial(), Stage::new()] {
        let (running, turn) = (stage.ask("first"), stage.turn());
        let by_ann = Prompt::new("use tabs").with_actor(access::Actor::new("ann"));
        let (handle, steering) = steer(&stage, by_ann);
        assert_eq!(queue(&stage), [(handle.id(), Place::Steering)]);
        assert_eq!(steering.turn(), running.id());
        assert_eq!(steering.take().unwrap().text(), "use tabs");
        assert_eq!(handle.wait_until_placed().unwrap(), running.id());
        assert!(queue(&stage).is_empty() && !stage.session.withdraw(handle.id()));
        assert_eq!(stage.host.info(stage.session.id()).unwrap().queued, 0);
        assert_eq!(handle.cancel_and_wait().unwrap(), Cancellation::NotFound);
        turn.answer("with tabs");
        assert_eq!(handle.wait().unwrap().text(), "with tabs");
        assert_eq!(stage.outcomes(), ["completed"]);
        let said = prompts(&stage.host, stage.session.id());
        assert_eq!(said, ["1 local first", "1 ann use tabs"]);
    }
}

#[test]
fn rule_20_a_steering_prompt_that_was_taken_is_not_run_again_by_a_retry_or_the_next_host() {
    let dir = tempfile::tempdir().unwrap();
    let open = |builder: HostBuilder| builder.open(dir.path());
    let stage = Stage::build(1, |_| {}, open);
    let keyed = || Prompt::new("use tabs").with_retry_key("k").steering();
    let (running, turn) = (stage.ask("first"), stage.turn());
    let (handle, steering) = steer(&stage, keyed());
    steering.take().unwrap();
    let retry = send(&stage.session, keyed());
    turn.answer(Answer::default().with_stop_reason(StopReason::MaxTokens));
    for own in [handle, retry] {
        assert_eq!(own.wait().unwrap().stop_reason(), StopReason::MaxTokens);
    }
    let (id, joined) = (stage.session.id().clone(), running.id());
    drop((running, stage));

    let stage = Stage::build(1, |_| {}, open);
    let retry = send(&stage.host.open(&id).unwrap(), keyed());
    assert_eq!(retry.wait_until_placed().unwrap(), joined);
    assert_eq!(retry.wait().unwrap().stop_reason(), StopReason::MaxTokens);
    assert_eq!(
        prompts(&stage.host, &id),
        ["1 local first", "1 local use tabs"]
    );
}

#[test]
fn rule_21_a_steering_prompt_that_is_dropped_runs_next() {
    let stage = serial();
    let (_running, turn) = (stage.ask("first"), stage.turn());
    let earlier = stage.ask("then the docs");
    let (handle, steering) = steer(&stage, "use tabs");
    drop(steering);
    assert_eq!(handle.wait_until_placed().unwrap(), handle.id());
    assert_eq!(
        queue(&stage),
        [(handle.id(), Place::Next), (earlier.id(), Place::InOrder)]
    );
    turn.answer("done");
    let next = stage.turn();
    assert_eq!(next.id(), handle.id());
    next.answer("with tabs");
    assert_eq!(stage.turn().id(), earlier.id());
}

#[test]
fn rule_21_a_steering_prompt_that_outlasts_the_turn_runs_and_can_no_longer_be_taken() {
    for stage in [serial(), Stage::new()] {
        let (_running, turn) = (stage.ask("first"), stage.turn());
        let (handle, steering) = steer(&stage, "use tabs");
        turn.answer("done");
        let next = stage.turn();
        assert!(next.id() == handle.id() && steering.take().is_none());
        let said = prompts(&stage.host, stage.session.id());
        assert_eq!(said, ["1 local first", "2 local use tabs"]);
    }
}

#[test]
fn rule_21_a_steering_prompt_that_was_withdrawn_cannot_be_taken() {
    let stage = serial();
    let (_running, _turn) = (stage.ask("first"), stage.turn());
    let (handle, steering) = steer(&stage, "use tabs");
    assert!(stage.session.withdraw(handle.id()) && steering.take().is_none());
    assert!(matches!(handle.wait_until_placed(), Err(Error::Cancelled)));
    assert!(stage.payloads(kind::TURN_STEERED).is_empty());
}

#[test]
fn rule_21_in_an_idle_session_a_steering_prompt_is_an_ordinary_one() {
    let stage = serial();
    let handle = send(&stage.session, Prompt::new("hello").steering());
    stage.turn().answer("hi");
    assert_eq!(handle.wait_until_placed().unwrap(), handle.id());
    assert_eq!(handle.wait().unwrap().text(), "hi");
}
