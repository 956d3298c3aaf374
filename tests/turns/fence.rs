//! What a turn or an agent can do once it has been given up on, and what its caller learns.

use std::error::Error as _;
use std::sync::Arc;
use std::time::Duration;

use rejoin::crossbeam_channel::bounded;
use rejoin::*;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::json;

use crate::stage::*;

#[test]
fn rule_11_an_abandoned_thread_can_write_by_no_handle() {
    let stage = Stage::impatient();
    let (context, session) = (stage.context.clone(), stage.session.clone());
    let ((release, released), (report, reports)) = (bounded::<()>(0), bounded(1));
    let (stored, was_stored) = bounded(1);
    let (handle, _) = stage.run(Approver::allow_all(), move |work| {
        stored.send((work.append("state", "1")?, context.append("state", "2")?))?;
        released.recv().unwrap_err();
        let update = json!({"sessionUpdate": "plan"});
        report.send([
            work.append("state", "3").err(),
            context.append("state", "3").err(),
            context.update(&update).err(),
            context.set_settings(&update).err(),
            session.append("state", "3").err(),
            session
                .prompt("go", Approver::allow_all(), Deadline::Never)
                .err(),
        ])?;
        Ok("".into())
    });
    let (own, _) = was_stored.recv_timeout(PATIENCE).unwrap();
    assert_eq!(handle.cancel_and_wait().unwrap(), Cancellation::Abandoned);
    let last = stage.session.append("state", "4").unwrap();
    drop(release);

    let refusals = reports.recv_timeout(PATIENCE).unwrap();
    assert!(
        refusals
            .iter()
            .all(|error| matches!(error, Some(Error::Cancelled))),
        "{refusals:?}"
    );
    assert_eq!(stage.session.high_watermark(), last);
    let mut history = stage.context.history(own).unwrap();
    assert_eq!(
        history.next_record().unwrap().unwrap().turn(),
        Some(handle.id())
    );
}

#[test]
fn rule_11_an_agent_that_is_stuck_in_prompt_is_abandoned_and_another_takes_the_next() {
    let stage = Stage::with(1, |limits| limits.cancel_grace = Some(Duration::ZERO));
    let (stuck, _turn, next) = (stage.ask("block"), stage.turn(), stage.ask("next"));
    assert_eq!(stuck.cancel_and_wait().unwrap(), Cancellation::Abandoned);
    assert_eq!(stage.host.stats().abandoned_threads, 1);
    assert_eq!(stage.payloads(kind::TURN_COMPLETED)[0]["abandoned"], true);
    assert!(matches!(
        stage.context.append("state", "1"),
        Err(Error::Closed)
    ));

    assert!(matches!(stage.next(), Heard::Started(_)));
    stage.turn().answer("fresh");
    assert_eq!(next.wait().unwrap().text(), "fresh");
    stage.unblock.send(()).unwrap();
    eventually(|| stage.host.stats().abandoned_threads == 0);
}

#[test]
fn rule_11_an_agent_that_is_stuck_after_its_answer_is_replaced_at_the_next_cancel() {
    let stage = Stage::with(1, |limits| limits.cancel_grace = Some(Duration::ZERO));
    let answered = stage.ask("block");
    stage.turn().answer("");
    answered.wait().unwrap();
    assert_eq!(
        stage.ask("unread").cancel_and_wait().unwrap(),
        Cancellation::Stopped
    );
    let next = stage.ask("next");
    assert!(matches!(stage.next(), Heard::Started(_)));
    stage.turn().answer("fresh");
    assert_eq!(next.wait().unwrap().text(), "fresh");
}

#[test]
fn a_guard_removes_its_hook_and_what_that_holds() {
    let stage = Stage::new();
    let (release, released) = bounded::<()>(0);
    let (socket, (fire, fired), (arm, armed)) = (Arc::new(()), bounded(3), bounded(1));
    let (handle, _) = stage.run(Approver::allow_all(), move |work| {
        for _ in 0..2000 {
            let (socket, fire) = (Arc::clone(&socket), fire.clone());
            drop(work.on_cancel_scoped(move || drop((socket, fire.try_send("removed")))));
        }
        let _guard = work.on_cancel_scoped(move || fire.send("kept").unwrap());
        arm.send(Arc::strong_count(&socket))?;
        released.recv().unwrap_err();
        Ok("".into())
    });
    assert_eq!(armed.recv_timeout(PATIENCE), Ok(1));
    handle.cancel();
    assert_eq!(fired.iter().collect::<Vec<_>>(), ["kept"]);
    drop(release);
}

#[test]
fn a_cancel_has_its_reason_beside_it_and_in_the_record() {
    let stage = Stage::new();
    let requested = stage.ask("go");
    requested.cancel_and_wait().unwrap();
    let overdue = stage
        .session
        .prompt("go", Approver::allow_all(), Deadline::After(Duration::ZERO))
        .unwrap();
    assert!(matches!(overdue.wait(), Err(Error::Cancelled)));
    let answered = stage.ask("go").answered().clone();
    answered.recv().unwrap_err();
    let mut subscription = stage
        .host
        .attach(stage.session.id(), Attach::from_start())
        .unwrap();
    let open = stage.ask("go");
    stage.host.shutdown().unwrap();

    let reasons = [requested, overdue, open].map(|handle| handle.cancel_reason().unwrap());
    assert_eq!(
        reasons,
        [
            CancelReason::Requested,
            CancelReason::Deadline,
            CancelReason::Shutdown
        ]
    );
    for reason in ["requested", "deadline", "dropped", "shutdown"] {
        let ending = read_until(&mut subscription, |event| match event {
            Event::Record(record) if record.kind() == kind::TURN_COMPLETED => {
                Some(record.payload().to_owned())
            }
            _ => None,
        });
        assert!(
            ending.contains(&format!(r#""reason":"{reason}""#)),
            "{ending}"
        );
    }
}

#[test]
fn errors_keep_their_sources() {
    #[derive(Debug, thiserror::Error)]
    #[error("the model failed")]
    struct ModelError(#[source] std::io::Error);

    let stage = Stage::new();
    let (handle, _) = stage.run(Approver::allow_all(), |_| {
        Err(ModelError(std::io::Error::other("reset")).into())
    });
    assert!(
        matches!(handle.wait(), Err(Error::TurnFailed(text)) if text == "the model failed: reset")
    );
    assert!(handle.cause().unwrap().is::<ModelError>());

    let error = Host::builder().open("/dev/null/sessions").unwrap_err();
    let source = error
        .source()
        .unwrap()
        .downcast_ref::<std::io::Error>()
        .unwrap();
    assert_eq!(source.kind(), std::io::ErrorKind::NotADirectory);
}

#[test]
fn an_answers_descriptor_is_readable_just_when_the_answer_is_there() {
    let stage = Stage::new();
    let (early, turn) = (stage.ask("go"), stage.turn());
    let is_readable = |handle: &PromptHandle, timeout: Option<&Timespec>| {
        poll(
            &mut [PollFd::new(&handle.descriptor().unwrap(), PollFlags::IN)],
            timeout,
        ) == Ok(1)
    };
    assert!(!is_readable(&early, Some(&Timespec::default())));
    turn.answer("");
    assert!(is_readable(&early, None) && early.wait_timeout(Duration::ZERO).is_some());
    let late = stage.ask("go");
    late.cancel_and_wait().unwrap();
    assert!(is_readable(&late, Some(&Timespec::default())));
}

#[test]
#[cfg(target_os = "linux")]
fn our_threads_block_signals_and_their_processes_do_not() {
    let stage = Stage::new();
    let (handle, _) = stage.run(Approver::allow_all(), |work| {
        let mut cat = std::process::Command::new("cat");
        let child = work.spawn(
            cat.arg("/proc/self/status")
                .stdout(std::process::Stdio::piped()),
        )?;
        let childs = String::from_utf8(child.wait_with_output()?.stdout)?;
        Ok((std::fs::read_to_string("/proc/thread-self/status")? + &childs).into())
    });
    let answer = handle.wait().unwrap();
    let masks = answer
        .text()
        .lines()
        .filter_map(|line| line.strip_prefix("SigBlk:\t"));
    let masks: Vec<u64> = masks
        .map(|mask| u64::from_str_radix(mask, 16).unwrap())
        .collect();
    let blocks = |signal: u32| masks[0] >> (signal - 1) & 1 == 1;
    // SIGHUP, SIGINT, SIGTERM and SIGCHLD, but not SIGSEGV.
    assert_eq!(
        ([1, 2, 15, 17, 11].map(blocks), masks[1]),
        ([true, true, true, true, false], 0)
    );
}

#[test]
fn the_histograms_count_records_turns_and_deliveries() {
    let stage = Stage::new();
    let mut subscription = stage
        .host
        .attach(stage.session.id(), Attach::from_start())
        .unwrap();
    let (handle, _) = stage.run(Approver::allow_all(), |work| {
        (0..60).try_for_each(|_| work.say(&"x".repeat(100)).map(drop))?;
        Ok("".into())
    });
    handle.wait().unwrap();
    while subscription.try_recv().unwrap().is_some() {}
    let metrics = stage.host.metrics();
    assert_eq!(
        metrics.appended_records.sum(),
        stage.session.high_watermark().get()
    );
    assert!((12_000..16_000).contains(&metrics.appended_bytes.sum()));
    assert_eq!(metrics.sync_micros.count(), metrics.stats.syncs);
    assert_eq!(
        (
            metrics.turn_micros.count(),
            metrics.delivery_lag_micros.count()
        ),
        (1, 4)
    );
    assert_eq!(
        metrics.appended_records.buckets().last(),
        Some((1 << 31, metrics.stats.syncs))
    );
}
