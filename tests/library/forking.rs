//! `Host::fork`.

use rejoin::*;

use crate::support::*;

#[test]
fn a_fork_has_the_state_of_its_turn_and_goes_its_own_way() {
    let dir = tempfile::tempdir().unwrap();
    let host = counter().open(&dir).unwrap();
    let session = host.create("/").unwrap();
    for _ in 0..3 {
        ask(&session, "increment");
    }
    let before = history(&host, session.id());
    for (turn, count) in [(Some(0), 1), (Some(2), 3), (Some(3), 4), (None, 4)] {
        let fork = host.fork(session.id(), turn, |_, _| {}).unwrap();
        let copied = history(&host, &fork);
        let (origin, copied) = copied.split_last().unwrap();
        assert_eq!(origin.as_record().kind(), kind::SESSION_FORKED);
        assert_eq!(copied, &before[..copied.len()]);
        let answer = ask(&host.open(&fork).unwrap(), "increment");
        assert_eq!(answer, format!("count: {count}"));
    }
    assert_eq!(history(&host, session.id()), before);
    let refusal = host.fork(session.id(), Some(4), |_, _| {}).unwrap_err();
    assert!(refusal.to_string().contains("no turn 4"), "{refusal}");
    assert_eq!(host.ids().unwrap().len(), 5);
}

#[test]
fn a_fork_closes_the_open_turn_and_drops_the_waiting_prompt() {
    let (host, session) = busy();
    let fork = host.fork(session.id(), None, |_, _| {}).unwrap();
    let high = host.info(&fork).unwrap().high_watermark;
    let opened = host.open(&fork).unwrap();
    assert_eq!(Some(opened.high_watermark()), high, "a turn was resumed");
    assert_eq!(payloads(&host, &fork, kind::TURN_QUEUE_CLEARED).len(), 1);
    let [ending] = &payloads(&host, &fork, kind::TURN_COMPLETED)[..] else {
        panic!("one turn was open");
    };
    assert!(ending["closedBy"] == "fork" && ending["willResume"].is_null());
    let updates = payloads(&host, &fork, kind::SESSION_UPDATE);
    assert_eq!(updates.last().unwrap()["status"], "failed");
    assert_eq!(host.info(&fork).unwrap().state, SessionState::Idle);
    let original = host.info(session.id()).unwrap();
    assert_eq!(original.state, SessionState::WaitingForApproval);

    let refusal = host.fork(session.id(), Some(2), |_, _| {}).unwrap_err();
    assert!(refusal.to_string().contains("has not run"), "{refusal}");
}

#[test]
fn a_retry_key_of_the_original_is_new_to_its_fork() {
    let host = counter().in_memory().unwrap();
    let increment = |session: &Session| {
        let prompt = Prompt::new("increment").with_retry_key("key");
        let turn = session.prompt(prompt, Approver::allow_all(), Deadline::Never);
        turn.unwrap().wait().unwrap().text().to_owned()
    };
    let session = host.create("/").unwrap();
    increment(&session);
    let fork = host.fork(session.id(), None, |_, _| {}).unwrap();
    let fork = host.open(&fork).unwrap();
    assert_eq!([increment(&fork), increment(&fork)], ["count: 2"; 2]);
}
