//! The test kit's crash.

use rejoin::testing::TestKit;
use rejoin::*;

/// It asks before it deploys, and says what it was in the middle of when it is resumed.
struct Deployer;

impl Agent for Deployer {
    fn prompt(&mut self, prompt: Prompt, turn: Turn) {
        if prompt.text() != "deploy" {
            return turn.answer(prompt.text());
        }
        turn.start(|work| {
            let _allowed = work.approve(&ToolCall::new("deploy").sensitive())?;
            work.say("deploying")?;
            work.sleep(std::time::Duration::from_secs(3600))?;
            Ok("deployed".into())
        });
    }

    fn resume(&mut self, _: Prompt, interrupted: Interrupted, turn: Turn) {
        let calls = interrupted.unfinished_calls();
        turn.answer(format!("checked {}", calls[0].title()));
    }
}

fn in_mid_deployment(resumes: bool, prompt: &Prompt) -> (TestKit, PromptHandle) {
    let builder = Host::builder().agent("deployer", |_| Ok(Deployer));
    let mut kit = TestKit::new(builder.resume_turns(resumes)).unwrap();
    let turn = kit.prompt(prompt.clone()).unwrap();
    kit.question().unwrap().choose(&Decision::Allow);
    kit.wait_for_text("deploying").unwrap();
    (kit, turn)
}

#[test]
fn a_crash_hands_the_open_turn_to_resume_and_runs_the_prompts_that_waited() {
    let deploy = Prompt::new("deploy").with_retry_key("one");
    let later = Prompt::new("later").with_retry_key("two");
    let (mut kit, cut) = in_mid_deployment(true, &deploy);
    let waiting = kit.prompt(later.clone()).unwrap();
    kit.crash().unwrap();
    assert!(cut.wait().is_err() && waiting.wait().is_err());
    let mut answer = |prompt| kit.prompt(prompt).unwrap().wait().unwrap();
    assert_eq!(answer(deploy).text(), "checked deploy");
    assert_eq!(answer(later).text(), "later");
    kit.wait_for_text("later").unwrap();
    kit.host().shutdown().unwrap();
}

#[test]
fn a_crash_leaves_an_orphan_in_a_host_that_does_not_resume() {
    let (mut kit, _cut) = in_mid_deployment(false, &Prompt::new("deploy"));
    kit.crash().unwrap();
    let records = kit.records().unwrap().iter().map(RecordBuf::as_record);
    let ends: Vec<_> = records
        .filter(|record| record.kind() == kind::TURN_COMPLETED)
        .collect();
    assert!(ends.len() == 1 && ends[0].payload().contains("orphaned"));
    assert_eq!(kit.prompt("on").unwrap().wait().unwrap().text(), "on");
}
