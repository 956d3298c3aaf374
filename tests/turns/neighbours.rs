//! A host's own code that panics, hangs or waits holds up nothing but itself.

use std::time::Duration;

use rejoin::agents::Counter;
use rejoin::crossbeam_channel::bounded;
use rejoin::*;

use crate::stage::*;

struct Bomb;

impl Drop for Bomb {
    fn drop(&mut self) {
        std::panic::panic_any(Dud);
    }
}

/// What a `Bomb` throws, which panics once more as it is dropped.
struct Dud;

impl Drop for Dud {
    fn drop(&mut self) {
        panic!("in a panic's payload");
    }
}

#[test]
fn a_panic_in_cancel_grace_leaves_the_default() {
    struct Graceless;

    impl AgentFactory for Graceless {
        fn describe(&self) -> Result<Description, BoxError> {
            Ok(Description::new("counter", "1"))
        }

        fn start(&self, context: Context) -> Result<Box<dyn Agent>, BoxError> {
            Ok(Box::new(Counter::start(context)?))
        }

        fn cancel_grace(&self) -> Duration {
            panic!("in cancel_grace");
        }
    }

    let host = Host::builder().factory(Graceless).in_memory().unwrap();
    let turn = host
        .create("/")
        .unwrap()
        .prompt("hold", Approver::allow_all(), Deadline::Never)
        .unwrap();
    assert_eq!(turn.cancel_and_wait().unwrap(), Cancellation::Stopped);
    host.shutdown().unwrap();
}

#[test]
fn a_destructor_that_panics_costs_no_answer_and_no_shutdown() {
    let stage = Stage::with(usize::MAX, |limits| limits.turn_threads = 0);
    for is_agent_dead in [false, true] {
        let (in_approver, in_work) = (Bomb, Bomb);
        let approver = Approver::new(move |_, _| Ok((&in_approver, Decision::Deny).1));
        let handle = stage
            .session
            .prompt("go", approver, Deadline::Never)
            .unwrap();
        let (answered, turn) = (handle.answered().clone(), stage.turn());
        handle.detach();
        if is_agent_dead {
            stage.context.die("it is told to");
        }
        turn.start(move |_| Ok((&in_work, Answer::default()).1));
        assert!(
            answered
                .recv_timeout(PATIENCE)
                .unwrap_err()
                .is_disconnected()
        );
        if !is_agent_dead {
            stage.told();
        }
    }
    assert_eq!(stage.outcomes(), ["failed", "agent_down"]);
    stage.host.shutdown().unwrap();
}

#[test]
fn rule_09_a_timeout_or_a_withdrawal_interrupts_a_custom_approver() {
    for timeout in [Duration::from_millis(1), Duration::MAX] {
        let stage = Stage::with(1, |limits| limits.approval_timeout = timeout);
        let ((enter, entered), (withdraw, withdrawn)) = (bounded(1), bounded::<()>(0));
        let approver = Approver::new(move |_, interrupted| {
            enter.send(())?;
            interrupted.recv().unwrap_err();
            Ok(Decision::Allow)
        });
        let (handle, _) = stage.run(approver, move |work| {
            let approval = work.approve_until(&ToolCall::new("wipe").sensitive(), &withdrawn)?;
            Ok(approval.is_allowed().to_string().into())
        });
        entered.recv_timeout(PATIENCE).unwrap();
        let _kept = (timeout != Duration::MAX).then_some(withdraw);
        assert_eq!(
            handle.wait_timeout(PATIENCE).unwrap().unwrap().text(),
            "false"
        );
    }
}

#[test]
fn rule_10_a_cancel_frees_work_that_waits_for_a_client_an_approver_or_the_agent() {
    let stage = Stage::new();
    let mut client = stage
        .host
        .attach(stage.session.id(), Attach::tip().serving(|_| true))
        .unwrap();
    let (report, reports) = bounded(3);
    let [to_client, to_approver, to_agent] = [(); 3].map(|()| report.clone());
    let (enter, entered) = bounded(1);
    let approver = Approver::new(move |_, interrupted| {
        enter.send(())?;
        Ok(interrupted
            .recv()
            .map_or(Decision::Allow, |()| Decision::Deny))
    });
    let (requesting, _) = stage.run(Approver::allow_all(), move |work| {
        Ok(to_client
            .send(work.request("x/ask", serde_json::Value::Null).err())
            .map(|()| "".into())?)
    });
    let _request = read_until(&mut client, |event| {
        if let Event::Request(request) = event {
            Some(request)
        } else {
            None
        }
    });
    let (approving, _) = stage.run(approver, move |work| {
        Ok(to_approver
            .send(work.approve(&ToolCall::new("wipe")).err())
            .map(|()| "".into())?)
    });
    entered.recv_timeout(PATIENCE).unwrap();
    let ((go, gone), (fill, filled)) = (bounded(1), bounded(1));
    let (sending, _) = stage.run(Approver::allow_all(), move |work| {
        gone.recv()?;
        (0..64).try_for_each(|number| work.send(number))?;
        fill.send(())?;
        Ok(to_agent.send(work.send(64).err()).map(|()| "".into())?)
    });
    let _blocking = (stage.ask("block"), stage.turn());
    go.send(()).unwrap();
    filled.recv_timeout(PATIENCE).unwrap();

    for handle in [requesting, approving, sending] {
        handle.cancel();
        assert!(matches!(
            reports.recv_timeout(PATIENCE).unwrap(),
            Some(Error::Cancelled)
        ));
    }
    stage.unblock.send(()).unwrap();
}

#[test]
fn an_abandoned_agents_thread_counts_until_it_ends() {
    let stage = Stage::with(1, |limits| {
        limits.agent_threads = 1;
        limits.cancel_grace = Some(Duration::ZERO);
    });
    let _blocking = (stage.ask("block"), stage.turn());
    stage.host.delete(stage.session.id()).unwrap();
    assert_eq!(stage.host.stats().abandoned_threads, 1);
    assert!(matches!(
        stage.host.create("/"),
        Err(Error::Limit {
            name: "agent_threads",
            ..
        })
    ));
    stage.unblock.send(()).unwrap();
    eventually(|| stage.host.create("/").is_ok());
    assert_eq!(stage.host.stats().abandoned_threads, 0);
}

#[test]
fn waiting_prompts_are_bounded_in_bytes() {
    let stage = Stage::with(1, |limits| limits.waiting_bytes = 1000);
    let (_running, _turn, _waiting) = (stage.ask("go"), stage.turn(), stage.ask(&"x".repeat(2000)));
    let refused = stage
        .session
        .prompt("go", Approver::allow_all(), Deadline::Never);
    assert!(matches!(
        refused,
        Err(Error::Limit {
            name: "waiting_bytes",
            ..
        })
    ));
}
