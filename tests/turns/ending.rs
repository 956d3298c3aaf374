use std::io::Read;
use std::process::{Command, Stdio};

use rejoin::crossbeam_channel::bounded;
use rejoin::*;
use serde_json::json;

use crate::stage::*;

#[test]
fn rule_10_every_blocked_call_returns_cancelled() {
    let calls: [fn(&Work) -> Result<()>; 5] = [
        |work| work.recv().map(drop),
        |work| work.sleep(PATIENCE * 2),
        |work| work.approve(&ToolCall::new("wipe").sensitive()).map(drop),
        |work| work.request("_never/answered", json!({})).map(drop),
        |work| work.cancelled().recv().map_err(|_| Error::Cancelled),
    ];
    for call in calls {
        let stage = Stage::new();
        let _silent = stage
            .host
            .attach(stage.session.id(), Attach::tip().serving(|_| true))
            .unwrap();
        let (report, reported) = bounded(1);
        let (handle, _) = stage.run(Approver::ask_clients(), move |work| {
            Ok(report.send(call(work)).map(|()| "".into())?)
        });
        assert_eq!(handle.cancel_and_wait().unwrap(), Cancellation::Stopped);
        assert!(matches!(reported.try_recv(), Ok(Err(Error::Cancelled))));
    }
}

#[test]
fn rule_10_a_fenced_turn_can_approve_nothing_send_nothing_and_give_no_answer() {
    let stage = Stage::new();
    let (handle, work, release) = stage.run_deaf();
    handle.cancel();
    assert!(matches!(
        work.approve(&ToolCall::new("wipe")),
        Err(Error::Cancelled)
    ));
    assert!(matches!(work.send(()), Err(Error::Cancelled)));
    assert!(matches!(
        work.spawn(&mut Command::new("true")),
        Err(Error::Cancelled)
    ));
    drop(release);
    assert!(matches!(handle.wait(), Err(Error::Cancelled)));
    assert_eq!(stage.told(), (handle.id(), Outcome::Cancelled));
}

#[test]
fn rule_10_an_allow_that_comes_after_the_cancel_does_not_count() {
    let stage = Stage::new();
    let ((asking, asked), (ran, has_run)) = (bounded(1), bounded(1));
    let approver = Approver::new(move |_, cancelled| {
        asking.send(())?;
        let _cancelled = cancelled.recv();
        Ok(Decision::Allow)
    });
    let tool = move |work: &Work| {
        Ok(work
            .tool(&ToolCall::new("wipe").sensitive(), || {
                Ok(ran.send(()).map(|()| String::new())?)
            })?
            .into())
    };
    let (handle, _) = stage.run(approver, tool);
    asked.recv_timeout(PATIENCE).unwrap();
    handle.cancel_and_wait().unwrap();
    assert!(has_run.try_recv().is_err());
    assert_eq!(
        stage.payloads(kind::PERMISSION_RESOLVED)[0]["outcome"],
        json!({"outcome": "cancelled"})
    );
    assert_eq!(
        stage.payloads(kind::SESSION_UPDATE).last().unwrap()["status"],
        "failed"
    );
}

#[test]
fn rule_10_cancel_hooks_run_on_a_cancel_and_only_then() {
    let stage = Stage::new();
    let (handle, work, release) = stage.run_deaf();
    work.on_cancel(|| panic!("a hook was told to panic"));
    work.on_cancel(move || drop(release));
    assert_eq!(handle.cancel_and_wait().unwrap(), Cancellation::Stopped);
    stage.told();

    let (ran, has_run) = bounded(1);
    let (handle, _) = stage.run(Approver::allow_all(), move |work| {
        work.on_cancel(move || ran.send(()).unwrap());
        Ok("done".into())
    });
    assert!(
        handle.wait().is_ok()
            && has_run
                .recv_timeout(PATIENCE)
                .is_err_and(|error| error.is_disconnected())
    );
}

#[test]
fn rule_10_the_turns_whole_process_group_is_killed() {
    let stage = Stage::new();
    let (handle, work, _release) = stage.run_deaf();
    let mut child = work
        .spawn(
            Command::new("sh")
                .args(["-c", "sleep 300 & echo; wait"])
                .stdout(Stdio::piped()),
        )
        .unwrap();
    let mut output = child.stdout.take().unwrap();
    output.read_exact(&mut [0]).unwrap();
    handle.cancel();
    // The pipe ends only when the grandchild, which holds it too, is gone.
    assert_eq!(output.read(&mut [0]).unwrap(), 0);
    assert!(!child.wait().unwrap().success());
}

#[test]
fn rule_11_a_thread_that_ignores_the_fence_is_abandoned_and_stays_counted() {
    let stage = Stage::impatient();
    let (handle, work, release) = stage.run_deaf();
    handle.cancel();
    assert!(matches!(handle.wait(), Err(Error::Cancelled)));
    assert_eq!(stage.told(), (handle.id(), Outcome::Cancelled));
    assert_eq!(
        stage.payloads(kind::TURN_COMPLETED),
        [
            json!({"turnId": 1, "outcome": "cancelled", "stopReason": "cancelled", "reason": "requested", "abandoned": true})
        ]
    );
    let threads = || {
        (
            stage.host.stats().turn_threads,
            stage.host.stats().abandoned_threads,
        )
    };
    assert!(threads() == (1, 1) && work.check().is_err());
    drop(release);
    eventually(|| threads() == (0, 0));
}

#[test]
fn rule_12_a_waiting_cancel_reports_stopped_abandoned_or_not_found() {
    let stage = Stage::new();
    let (handle, _) = stage.run(Approver::allow_all(), |work| {
        Ok(work.sleep(PATIENCE).map(|()| "".into())?)
    });
    assert_eq!(handle.cancel_and_wait().unwrap(), Cancellation::Stopped);
    assert_eq!(stage.host.stats().turn_threads, 0);
    assert_eq!(handle.cancel_and_wait().unwrap(), Cancellation::NotFound);

    let stage = Stage::impatient();
    let (handle, _work, _release) = stage.run_deaf();
    assert_eq!(handle.cancel_and_wait().unwrap(), Cancellation::Abandoned);
}

#[test]
fn rule_13_a_cancel_does_not_undo_a_message_that_was_sent() {
    let stage = Stage::new();
    let (handle, work, release) = stage.run_deaf();
    work.send("change").unwrap();
    handle.cancel();
    drop(release);
    assert!(matches!(stage.next(), Heard::Message(..)));
    assert_eq!(stage.told().1, Outcome::Cancelled);
}

#[test]
fn rule_13_work_that_is_cancelled_before_it_starts_never_runs() {
    let stage = Stage::new();
    let handle = stage.ask("go");
    let turn = stage.turn();
    handle.cancel();
    let (ran, has_run) = bounded(1);
    turn.start(move |_| Ok(ran.send(()).map(|()| "".into())?));
    assert!(
        has_run
            .recv_timeout(PATIENCE)
            .is_err_and(|error| error.is_disconnected())
    );
}

#[test]
fn rule_13_a_cancel_with_no_turn_does_not_touch_the_next_prompt() {
    let stage = Stage::new();
    stage.session.cancel();
    let handle = stage.ask("go");
    stage.turn().answer("done");
    assert!(handle.wait().is_ok());
}

#[test]
fn rule_14_a_panic_an_error_and_a_dropped_turn_fail_it_and_the_agent_is_told() {
    type End = fn(Turn);
    let endings: [(End, &str); 3] = [
        (
            |turn| drop(turn.start(|_| panic!("the work was told to panic"))),
            "panicked",
        ),
        (
            |turn| drop(turn.start(|_| Err("the model is away".into()))),
            "the model is away",
        ),
        (drop, "dropped"),
    ];
    let stage = Stage::new();
    for (end, cause) in endings {
        let handle = stage.ask("go");
        end(stage.turn());
        assert!(matches!(handle.wait(), Err(Error::TurnFailed(text)) if text.contains(cause)));
        assert_eq!(stage.told(), (handle.id(), Outcome::Failed));
    }
    assert_eq!(stage.outcomes(), ["failed"; 3]);
}

#[test]
fn rule_15_a_dead_agent_ends_every_open_turn_and_the_next_prompt_starts_a_new_one() {
    let stage = Stage::new();
    let (working, _) = stage.run(Approver::allow_all(), |work| {
        Ok(work.sleep(PATIENCE).map(|()| "".into())?)
    });
    let (held, _turn) = (stage.ask("go"), stage.turn());
    let fatal = stage.ask("panic");
    assert!(
        [working, held, fatal]
            .iter()
            .all(|handle| matches!(handle.wait(), Err(Error::AgentDown(_))))
    );
    assert_eq!(stage.outcomes(), ["agent_down"; 3]);
    assert!(matches!(
        stage.context.append("note", "1"),
        Err(Error::Closed)
    ));

    let handle = stage.ask("go");
    assert!(matches!(stage.next(), Heard::Started(_)));
    // The old agent's word no longer counts.
    stage.context.die("again");
    stage.turn().answer("back");
    assert_eq!(handle.wait().unwrap().text(), "back");
}

#[test]
fn rule_15_a_death_cannot_be_faked() {
    let stage = Stage::new();
    let (handle, _) = stage.run(Approver::allow_all(), |_| {
        Err(Error::AgentDown("not really".into()).into())
    });
    assert!(matches!(handle.wait(), Err(Error::TurnFailed(_))));
    assert!(matches!(
        stage
            .session
            .append(kind::TURN_COMPLETED, r#"{"outcome":"agent_down"}"#),
        Err(Error::Invalid(_))
    ));
}

#[test]
fn rule_18_turns_that_a_crash_left_open_are_closed_once_and_a_read_only_opening_leaves_them() {
    let (live, crashed) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let stage = Stage::build(usize::MAX, |_| {}, |builder| builder.open(live.path()));
    let _open = [
        (stage.ask("1"), stage.turn()),
        (stage.ask("2"), stage.turn()),
    ];
    stage.session.sync().unwrap();
    // The files of a running session are what a killed process would leave.
    let id = stage.session.id();
    assert!(
        Command::new("cp")
            .arg("-R")
            .arg(live.path().join(id.as_str()))
            .arg(crashed.path())
            .status()
            .unwrap()
            .success()
    );

    let reader = Host::builder()
        .read_only(true)
        .open(crashed.path())
        .unwrap();
    assert!(payloads(&reader, id, kind::TURN_COMPLETED).is_empty());
    for _ in 0..2 {
        let orphan =
            |turn: u8| json!({"turnId": turn, "outcome": "orphaned", "stopReason": "cancelled"});
        assert_eq!(
            payloads(
                &Host::builder().open(crashed.path()).unwrap(),
                id,
                kind::TURN_COMPLETED
            ),
            [orphan(1), orphan(2)]
        );
    }
}

#[test]
fn work_that_will_not_run_is_dropped_off_the_sessions_thread() {
    struct Slow(rejoin::crossbeam_channel::Sender<()>);

    impl Drop for Slow {
        fn drop(&mut self) {
            (0..2).for_each(|_| self.0.send(()).unwrap());
            panic!("a destructor was told to panic");
        }
    }

    let stage = Stage::new();
    let (other, _) = stage.run(Approver::allow_all(), |work| {
        Ok(work.sleep(PATIENCE).map(|()| "".into())?)
    });
    let (handle, turn) = (stage.ask("go"), stage.turn());
    handle.cancel_and_wait().unwrap();
    let (step, steps) = bounded(0);
    let slow = Slow(step);
    turn.start(move |_| Ok(format!("{:p}", &slow).into()));
    steps.recv_timeout(PATIENCE).unwrap();
    assert_eq!(other.cancel_and_wait().unwrap(), Cancellation::Stopped);
    steps.recv_timeout(PATIENCE).unwrap();
    assert_eq!([stage.told().0, stage.told().0], [handle.id(), other.id()]);
}

#[test]
fn rule_14_a_panicking_tool_is_closed_and_its_processes_are_killed() {
    let stage = Stage::new();
    let (lend, lent) = bounded(1);
    let (handle, _) = stage.run(Approver::allow_all(), move |work| {
        assert!(matches!(
            work.tool(&ToolCall::new("read"), || Err("no file".into())),
            Err(Error::ToolFailed(_))
        ));
        lend.send(work.spawn(Command::new("sleep").arg("300"))?)?;
        Ok(work
            .tool(&ToolCall::new("run"), || {
                panic!("the tool was told to panic")
            })?
            .into())
    });
    assert!(
        matches!(handle.wait(), Err(Error::TurnFailed(_)))
            && !lent.recv().unwrap().wait().unwrap().success()
    );
    assert_eq!(
        stage
            .payloads(kind::SESSION_UPDATE)
            .iter()
            .filter(|update| update["status"] == "failed")
            .count(),
        2
    );
}

#[test]
fn a_blocked_agent_does_not_delay_a_cancel() {
    let stage = Stage::new();
    let (working, _) = stage.run(Approver::allow_all(), |work| {
        Ok(work.sleep(PATIENCE).map(|()| "".into())?)
    });
    let (blocking, _turn) = (stage.ask("block"), stage.turn());
    let behind = stage.ask("go");
    assert!(
        [working, behind]
            .iter()
            .all(|handle| handle.cancel_and_wait().unwrap() == Cancellation::Stopped)
    );
    // Its own turn is answered once the agent has returned from it.
    blocking.cancel();
    stage.unblock.send(()).unwrap();
    assert!(matches!(blocking.wait(), Err(Error::Cancelled)));
    assert_eq!(stage.host.stats().abandoned_threads, 0);
}

#[test]
fn a_thread_that_cannot_start_fails_its_own_turn_only() {
    let stage = Stage::with(usize::MAX, |limits| limits.turn_threads = 1);
    let (first, _work, release) = stage.run_deaf();
    let second = stage.ask("go");
    stage.turn().start(|_| Ok("ran".into()));
    assert!(matches!(
        second.wait(),
        Err(Error::Limit {
            name: "turn_threads",
            ..
        })
    ));
    drop(release);
    assert!(first.wait().is_ok());

    let stage = Stage::with(usize::MAX, |limits| limits.turn_stack_bytes = 1 << 60);
    let (refused, inline) = (stage.ask("1"), stage.ask("2"));
    let turns = (stage.turn(), stage.turn());
    turns.0.start(|_| Ok("ran".into()));
    assert!(matches!(refused.wait(), Err(Error::Io { .. })));
    turns.1.answer("fine");
    assert!(inline.wait().is_ok() && stage.host.stats().turn_threads == 0);
}

#[test]
fn a_thread_local_that_is_slow_to_drop_delays_no_other_turns_cancel() {
    struct Slow(crossbeam_channel::Sender<()>);
    impl Drop for Slow {
        fn drop(&mut self) {
            let _unless_the_test_failed = (0..2).try_for_each(|_| self.0.send(()));
        }
    }
    thread_local!(static SLOW: std::cell::OnceCell<Slow> = const { std::cell::OnceCell::new() });

    let stage = Stage::new();
    let (held, _) = stage.run(Approver::allow_all(), |work| {
        Ok(work.sleep(PATIENCE).map(|()| "".into())?)
    });
    let (step, steps) = bounded(0);
    let (slow, _) = stage.run(Approver::allow_all(), |_| {
        SLOW.with(|slot| drop(slot.set(Slow(step))));
        Ok("done".into())
    });
    steps.recv().unwrap();
    held.cancel();
    assert!(matches!(
        held.wait_timeout(PATIENCE),
        Some(Err(Error::Cancelled))
    ));
    steps.recv().unwrap();
    assert_eq!(slow.wait().unwrap().text(), "done");
}

#[test]
fn the_approver_of_an_abandoned_turn_is_dropped_while_thread_locals_still_work() {
    struct Audit(crossbeam_channel::Sender<bool>);
    impl Drop for Audit {
        fn drop(&mut self) {
            let _unless_the_test_failed = self.0.send(SCRATCH.try_with(|_| ()).is_ok());
        }
    }
    thread_local!(static SCRATCH: String = const { String::new() });

    let stage = Stage::impatient();
    let ((report, reported), (release, released)) = (bounded(1), bounded::<()>(0));
    let audit = Audit(report);
    let approver =
        Approver::new(move |_, _| Ok(std::hint::black_box(&audit)).map(|_| Decision::Deny));
    let (handle, running) = stage.run(approver, move |_| {
        SCRATCH.with(|_| ());
        Ok(released.recv().map(|()| "".into())?)
    });
    assert_eq!(handle.cancel_and_wait().unwrap(), Cancellation::Abandoned);
    stage.host.shutdown().unwrap();
    drop((handle, running, stage));
    drop(release);
    assert!(reported.recv_timeout(PATIENCE).unwrap());
}
