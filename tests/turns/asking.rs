use std::time::{Duration, Instant};

use rejoin::access::Actor;
use rejoin::crossbeam_channel::select;
use rejoin::*;
use serde_json::json;

use crate::stage::*;

#[test]
fn rule_01_a_handle_can_be_waited_on_and_selected_on() {
    let stage = Stage::new();
    let handle = stage.ask("go");
    let turn = stage.turn();
    assert!(handle.wait_timeout(Duration::ZERO).is_none());
    turn.answer(Answer::new("done").with_usage(Usage::new(3, 4)));
    select! {
        recv(handle.answered()) -> _ => {}
        default(PATIENCE) => panic!("no answer"),
    }
    assert_eq!(handle.wait().unwrap().usage(), Some(Usage::new(3, 4)));
    assert_eq!(
        stage.payloads(kind::TURN_COMPLETED)[0]["usage"],
        json!({"inputTokens": 3, "outputTokens": 4})
    );
}

#[test]
fn rule_01_a_missed_deadline_cancels_the_turn() {
    let stage = Stage::new();
    for deadline in [
        Deadline::After(Duration::from_millis(5)),
        Deadline::At(Instant::now()),
    ] {
        let handle = stage
            .session
            .prompt("go", Approver::allow_all(), deadline)
            .unwrap();
        assert!(matches!(handle.wait(), Err(Error::Cancelled)));
    }
    assert_eq!(stage.outcomes(), ["cancelled", "cancelled"]);
    assert!(
        stage
            .session
            .prompt("go", Approver::allow_all(), Deadline::After(Duration::MAX))
            .is_ok()
    );
}

#[test]
fn rule_02_a_late_reply_is_dropped_and_nothing_follows_the_answer() {
    let stage = Stage::impatient();
    let (handle, work, release) = stage.run_deaf();
    handle.cancel_and_wait().unwrap();
    let high = stage.session.high_watermark();
    assert!(matches!(work.say("late"), Err(Error::Cancelled)));
    drop((release, work));
    eventually(|| stage.host.stats().turn_threads == 0);
    assert!(matches!(handle.wait(), Err(Error::Cancelled)));
    assert_eq!(
        (stage.session.high_watermark(), stage.outcomes()),
        (high, vec![json!("cancelled")])
    );
}

#[test]
fn rule_03_dropping_the_handle_cancels_unless_it_was_detached() {
    let stage = Stage::new();
    let (dropped, detached) = (stage.ask("one"), stage.ask("two"));
    let (first, second) = (stage.turn(), stage.turn());
    detached.detach();
    drop(dropped);
    assert_eq!(stage.told(), (first.id(), Outcome::Cancelled));
    second.answer("done");
    eventually(|| stage.outcomes() == ["cancelled", "completed"]);
}

#[test]
fn rule_04_the_callers_metadata_travels_with_the_prompt() {
    let stage = Stage::new();
    let prompt = Prompt::new("go")
        .with_actor(Actor::new("ci"))
        .with_field("_meta", json!({"trace": 7}));
    let _handle = stage
        .session
        .prompt(prompt.clone(), Approver::allow_all(), Deadline::Never)
        .unwrap();
    assert!(matches!(stage.next(), Heard::Prompt(heard, _) if heard == prompt));
    assert_eq!(
        stage.payloads(kind::TURN_STARTED),
        [json!({"turnId": 1, "actor": {"id": "ci"}})]
    );
}

#[test]
fn rule_04_a_malformed_prompt_is_refused_before_the_agent_sees_it() {
    for blocks in [
        json!([]),
        json!([7]),
        json!([{"type": "text"}]),
        json!([{"type": "smell", "text": "x"}]),
    ] {
        assert!(
            matches!(
                Prompt::from_blocks(blocks.as_array().unwrap().clone()),
                Err(Error::Invalid(_))
            ),
            "{blocks}"
        );
    }
    let stage = Stage::with(1, |limits| limits.message_bytes = 1000);
    let refused = stage
        .session
        .prompt("x".repeat(1000), Approver::allow_all(), Deadline::Never);
    assert!(matches!(
        refused,
        Err(Error::Limit {
            name: "message_bytes",
            ..
        })
    ));
    assert_eq!(stage.session.high_watermark(), Offset::FIRST);
}

#[test]
fn rule_05_prompts_wait_in_order_and_are_journaled_when_they_start_or_are_cancelled() {
    let stage = Stage::with(1, |_| {});
    let [first, second, third, fourth] = ["1", "2", "3", "4"].map(|text| stage.ask(text));
    let running = stage.turn();
    assert_eq!(third.cancel_and_wait().unwrap(), Cancellation::Stopped);
    assert_eq!(stage.told(), (third.id(), Outcome::Cancelled));
    let started = || {
        stage
            .payloads(kind::TURN_STARTED)
            .iter()
            .map(|start| start["turnId"].as_u64().unwrap())
            .collect::<Vec<_>>()
    };
    assert_eq!(started(), [1, 3]);
    running.answer("");
    for handle in [&second, &fourth] {
        let turn = stage.turn();
        assert_eq!(turn.id(), handle.id());
        turn.answer("");
    }
    assert!(first.wait().is_ok() && fourth.wait().is_ok());
    assert_eq!(started(), [1, 3, 2, 4]);
}

#[test]
fn rule_05_too_many_waiting_prompts_are_refused_and_the_session_carries_on() {
    let stage = Stage::with(1, |limits| limits.waiting_prompts = 2);
    let first = stage.ask("1");
    let running = stage.turn();
    let _waiting = [stage.ask("2"), stage.ask("3")];
    let refused = stage
        .session
        .prompt("4", Approver::allow_all(), Deadline::Never);
    assert!(matches!(
        refused,
        Err(Error::Limit {
            name: "waiting_prompts",
            value: 2,
            ..
        })
    ));
    running.answer("");
    let _second = stage.turn();
    assert!(
        first.wait().is_ok()
            && stage
                .session
                .prompt("4", Approver::allow_all(), Deadline::Never)
                .is_ok()
    );
}

#[test]
fn cancelling_a_session_starts_none_of_its_waiting_prompts() {
    let stage = Stage::with(1, |_| {});
    let handles = ["1", "2", "3"].map(|text| stage.ask(text));
    let _running = stage.turn();
    stage.session.cancel();
    assert!(
        handles
            .iter()
            .all(|handle| matches!(handle.wait(), Err(Error::Cancelled))
                && stage.told().1 == Outcome::Cancelled)
    );
}

#[test]
fn a_wait_on_the_turns_own_thread_is_an_error() {
    let stage = Stage::new();
    let handle = std::sync::Arc::new(stage.ask("go"));
    let (own, host) = (handle.clone(), stage.host.clone());
    stage.turn().start(move |_| {
        Ok(format!(
            "{:?} {:?}",
            own.wait().unwrap_err(),
            host.shutdown().unwrap_err()
        )
        .into())
    });
    assert_eq!(handle.wait().unwrap().text(), "WouldDeadlock WouldDeadlock");
    stage.told();

    let (handle, work, release) = stage.run_deaf();
    let (host, (report, reported)) = (stage.host.clone(), rejoin::crossbeam_channel::bounded(1));
    work.on_cancel(move || drop((report.send(host.shutdown()), release)));
    assert_eq!(handle.cancel_and_wait().unwrap(), Cancellation::Stopped);
    assert!(matches!(reported.try_recv(), Ok(Err(Error::WouldDeadlock))));
}
