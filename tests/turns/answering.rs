use std::collections::BTreeSet;
use std::time::Duration;

use rejoin::access::Actor;
use rejoin::crossbeam_channel::bounded;
use rejoin::*;
use serde_json::json;

use crate::stage::*;

fn sensitive_call(work: &Work) -> Result<Answer, BoxError> {
    match work.tool(&ToolCall::new("wipe").sensitive(), || Ok("ran".into())) {
        Err(Error::NotAllowed) => Ok("denied".into()),
        output => Ok(output?.into()),
    }
}

#[test]
fn rule_06_agent_and_work_exchange_messages_and_both_emit_updates() {
    let stage = Stage::new();
    let (handle, turn) = stage.run(Approver::allow_all(), |work| {
        work.send(20_u8)?;
        work.say(&work.recv()?.downcast::<u8>().unwrap().to_string())?;
        Ok(Answer::default())
    });
    let Heard::Message(from, message) = stage.next() else {
        panic!("no message")
    };
    assert_eq!(from, turn.id());
    turn.send(*message.downcast::<u8>().unwrap() + 1).unwrap();
    handle.wait().unwrap();
    stage
        .context
        .update(&json!({"sessionUpdate": "usage_update", "used": 1, "size": 2}))
        .unwrap();
    let records = history(&stage.host, stage.session.id());
    let [.., said, _completed, between] =
        &records.iter().map(RecordBuf::as_record).collect::<Vec<_>>()[..]
    else {
        panic!()
    };
    assert!(
        said.payload().contains(r#""21""#)
            && said.turn() == Some(from)
            && said.taint() == Taint::Agent
    );
    assert!(between.turn().is_none() && between.taint() == Taint::System);
}

/// The `compile_fail` examples of `Turn` show what neither key can be made to do.
#[test]
fn rule_07_the_callers_key_cancels_and_the_agents_key_then_does_nothing() {
    let stage = Stage::new();
    let handle = stage.ask("go");
    let turn = stage.turn();
    handle.cancel();
    turn.answer("too late");
    assert!(matches!(handle.wait(), Err(Error::Cancelled)));
    assert!(
        !history(&stage.host, stage.session.id())
            .iter()
            .any(|record| record.as_record().payload().contains("too late"))
    );
}

#[test]
fn rule_08_an_inline_answer_stops_the_work_first_and_the_agent_is_told() {
    let stage = Stage::new();
    let (stopped, has_stopped) = bounded(1);
    let (handle, turn) = stage.run(Approver::allow_all(), move |work| {
        stopped.send(work.recv().is_err())?;
        Ok("from the work".into())
    });
    turn.answer("inline");
    assert_eq!(handle.wait().unwrap().text(), "inline");
    assert_eq!(has_stopped.try_recv(), Ok(true));
    assert_eq!(stage.told(), (handle.id(), Outcome::Completed));
}

#[test]
fn rule_09_anything_but_an_explicit_allow_denies() {
    let cases = [
        (Approver::allow_all(), "ran"),
        (
            Approver::new(|_, _| Ok(Decision::Select("allow".into()))),
            "ran",
        ),
        (Approver::deny_all(), "denied"),
        (Approver::deny_sensitive(), "denied"),
        (Approver::new(|_, _| Err("no idea".into())), "denied"),
        (
            Approver::new(|_, _| panic!("the approver was told to panic")),
            "denied",
        ),
        (
            Approver::new(|_, _| Ok(Decision::Select("not offered".into()))),
            "denied",
        ),
    ];
    for (approver, expected) in cases {
        let stage = Stage::new();
        assert_eq!(
            stage.run(approver, sensitive_call).0.wait().unwrap().text(),
            expected
        );
        assert_eq!(
            stage.payloads(kind::PERMISSION_RESOLVED)[0]["allowed"],
            expected == "ran"
        );
    }
}

#[test]
fn rule_09_a_timeout_denies() {
    for approver in [Approver::ask_clients(), Approver::allow_all()] {
        let stage = Stage::with(1, |limits| limits.approval_timeout = Duration::ZERO);
        assert_eq!(
            stage.run(approver, sensitive_call).0.wait().unwrap().text(),
            "denied"
        );
    }
}

#[test]
fn rule_09_a_withdrawn_call_is_denied_whoever_approves() {
    for approver in [Approver::ask_clients(), Approver::allow_all()] {
        let stage = Stage::new();
        let (handle, _) = stage.run(approver, |work| {
            let (_, withdrawn) = bounded(0);
            Ok(work
                .approve_until(&ToolCall::new("wipe").sensitive(), &withdrawn)?
                .is_allowed()
                .to_string()
                .into())
        });
        assert_eq!(handle.wait().unwrap().text(), "false");
    }
}

#[test]
fn rule_09_a_call_that_is_not_sensitive_asks_no_client_but_can_be_denied() {
    for (approver, allowed) in [
        (Approver::ask_clients(), true),
        (Approver::deny_sensitive(), true),
        (Approver::deny_all(), false),
    ] {
        let stage = Stage::new();
        let (handle, _) = stage.run(approver, |work| {
            Ok(work
                .approve(&ToolCall::new("read"))?
                .is_allowed()
                .to_string()
                .into())
        });
        assert_eq!(handle.wait().unwrap().text(), allowed.to_string());
        assert!(stage.payloads(kind::PERMISSION_REQUESTED).is_empty());
    }
}

#[test]
fn rule_09_a_slow_approver_holds_up_only_its_turn() {
    let stage = Stage::new();
    let (decide, decision) = bounded(0);
    let (slow, _) = stage.run(
        Approver::new(move |_, _| Ok(decision.recv()?)),
        sensitive_call,
    );
    assert_eq!(
        stage
            .run(Approver::allow_all(), sensitive_call)
            .0
            .wait()
            .unwrap()
            .text(),
        "ran"
    );
    decide.send(Decision::Allow).unwrap();
    assert_eq!(slow.wait().unwrap().text(), "ran");
}

#[test]
fn a_question_waits_for_a_subscriber_and_the_first_choice_is_journaled_with_its_actor() {
    let stage = Stage::new();
    let (handle, _) = stage.run(Approver::ask_clients(), sensitive_call);
    eventually(|| {
        stage.host.info(stage.session.id()).unwrap().state == SessionState::WaitingForApproval
    });
    let attach = |name| {
        stage
            .host
            .attach(stage.session.id(), Attach::tip().actor(Actor::new(name)))
            .unwrap()
    };
    let (mut first, mut second) = (attach("first"), attach("second"));
    let (winning, losing) = (question(&mut first), question(&mut second));
    assert!(winning.choose(&Decision::Allow) && !losing.choose(&Decision::Deny));
    assert_eq!(
        read_until(&mut second, |event| if let Event::Withdrawn(id) = event {
            Some(id)
        } else {
            None
        }),
        losing.id()
    );
    assert_eq!(handle.wait().unwrap().text(), "ran");
    let resolved = stage.payloads(kind::PERMISSION_RESOLVED);
    assert_eq!(
        (resolved.len(), &resolved[0]["actor"]["id"]),
        (1, &json!("first"))
    );
}

#[test]
fn every_open_question_is_put_once_and_withdrawn_once() {
    let stage = Stage::new();
    let mut subscription = stage
        .host
        .attach(stage.session.id(), Attach::tip())
        .unwrap();
    let _turns: Vec<_> = (0..50)
        .map(|_| stage.run(Approver::ask_clients(), sensitive_call))
        .collect();
    let asked: BTreeSet<u64> = (0..50).map(|_| question(&mut subscription).id()).collect();
    stage.session.cancel();
    let withdrawal = |event: Event<'_>| {
        if let Event::Withdrawn(id) = event {
            Some(id)
        } else {
            None
        }
    };
    assert_eq!(
        (0..50)
            .map(|_| read_until(&mut subscription, withdrawal))
            .collect::<BTreeSet<u64>>(),
        asked
    );
    assert_eq!(asked.len(), 50);
}

#[test]
fn a_request_to_a_client_fails_at_once_with_nobody_capable_and_when_its_client_leaves() {
    let stage = Stage::new();
    let (_handle, work, _release) = stage.run_deaf();
    let read = || work.request("fs/read_text_file", json!({"path": "/a"}));
    let _incapable = stage
        .host
        .attach(stage.session.id(), Attach::tip())
        .unwrap();
    assert!(matches!(read(), Err(Error::NoClient)));

    let mut editor = stage
        .host
        .attach(
            stage.session.id(),
            Attach::tip().serving(|method| method.starts_with("fs/")),
        )
        .unwrap();
    let request = |event: Event<'_>| {
        if let Event::Request(request) = event {
            Some(request)
        } else {
            None
        }
    };
    std::thread::scope(|scope| {
        let answered = scope.spawn(read);
        let asked = read_until(&mut editor, request);
        assert_eq!(
            *asked.params(),
            json!({"path": "/a", "sessionId": stage.session.id()})
        );
        asked.respond(Ok(json!({"content": "text"})));
        assert_eq!(answered.join().unwrap().unwrap()["content"], "text");

        let unanswered = scope.spawn(read);
        let _asked = read_until(&mut editor, request);
        drop(editor);
        assert!(matches!(unanswered.join().unwrap(), Err(Error::NoClient)));
    });
}

#[test]
fn an_update_is_stored_as_its_text_on_one_line_or_refused() {
    let stage = Stage::new();
    let (_handle, work, _release) = stage.run_deaf();
    work.update_json(
        "{\"sessionUpdate\":\n\"_new\",\"n\":1e999}",
        Some(r#"{"raxol.io":1,"theirs":2}"#),
    )
    .unwrap();
    let stored = stage.session.latest(kind::SESSION_UPDATE).unwrap().unwrap();
    assert_eq!(
        stored.as_record().payload(),
        r#"{"sessionUpdate": "_new","n":1e999}"#
    );
    assert_eq!(stored.as_record().meta(), Some(r#"{"theirs":2}"#));
    work.update_json(
        r#"{"sessionUpdate":"_new"}"#,
        Some(r#"{"raxol\u002eio":1}"#),
    )
    .unwrap();
    assert_eq!(
        stage
            .session
            .latest(kind::SESSION_UPDATE)
            .unwrap()
            .unwrap()
            .as_record()
            .meta(),
        Some("{}")
    );
    for bad in ["{", "[]", r#"{"sessionUpdate":7}"#] {
        assert!(
            matches!(work.update_json(bad, None), Err(Error::Invalid(_))),
            "{bad}"
        );
    }
}
