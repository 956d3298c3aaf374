//! What a process that hosts the library writes to its real stderr.

use std::process::Command;

use rejoin::{Agent, Approver, Deadline, Host, Prompt, ToolCall, Turn};

use crate::world::*;

struct Indiscreet;

impl Agent for Indiscreet {
    fn prompt(&mut self, prompt: Prompt, turn: Turn) {
        let text = prompt.text();
        assert!(!text.starts_with("agent"), "{text}");
        turn.start(move |work| {
            work.say(&text)?;
            let _denied = work.approve(&ToolCall::new(&text).sensitive())?;
            assert!(!text.starts_with("work"), "{text}");
            Err(text.into())
        });
    }
}

#[test]
#[ignore = "not a test: it is the host whose stderr another reads"]
fn indiscreet_host() {
    let Ok(secret) = std::env::var("SECRET") else {
        return;
    };
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_max_level(tracing::Level::TRACE)
        .init();
    rejoin::silence_panics();
    let host = Host::builder()
        .agent("indiscreet", |_| Ok(Indiscreet))
        .in_memory()
        .unwrap();
    let session = host.create("/").unwrap();
    for culprit in ["work", "error", "agent"] {
        let approver = Approver::new(|call, _| panic!("{}", call.title()));
        assert!(
            session
                .prompt(format!("{culprit} {secret}"), approver, Deadline::Never)
                .unwrap()
                .wait()
                .is_err()
        );
    }
    assert!(
        std::thread::spawn(|| panic!("the host's own panic"))
            .join()
            .is_err()
    );
}

#[test]
fn rule_16_logs_hold_the_shape_of_a_failure_and_no_content() {
    let program = this_test_as("logs::indiscreet_host");
    let output = feed(
        Command::new(&program[0])
            .args(&program[1..])
            .env("SECRET", "sk-secret"),
        "",
    );
    let log = String::from_utf8(output.stderr).unwrap();
    assert!(
        output.status.success() && !log.contains("sk-secret"),
        "{log}"
    );
    assert_eq!(
        log.lines()
            .filter(|line| line.contains("thread=\"rejoin-") && line.contains("logs.rs"))
            .count(),
        4,
        "{log}"
    );
    assert!(
        log.contains("outcome=Failed")
            && log.contains("outcome=AgentDown")
            && log.contains("the host's own panic")
    );
}
