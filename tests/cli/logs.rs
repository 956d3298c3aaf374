//! What a process that hosts the library writes to its real stderr.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;

use rejoin::access::{Peer, Transport};
use rejoin::{Agent, Approver, Deadline, Host, Prompt, Server, ToolCall, Turn};
use serde_json::json;

use crate::world::*;

struct Indiscreet;

impl Agent for Indiscreet {
    fn prompt(&mut self, prompt: Prompt, turn: Turn) {
        let text = prompt.text();
        tracing::info!("in the agent");
        assert!(!text.starts_with("agent"), "{text}");
        turn.start(move |work| {
            tracing::info!("in the work");
            work.say(&text)?;
            if text.contains(' ') {
                let _denied = work.approve(&ToolCall::new(&text).sensitive())?;
            }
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
        .with_span_events(tracing_subscriber::fmt::format::FmtSpan::CLOSE)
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
    let (mut client, served) = UnixStream::pair().unwrap();
    let server = Server::new(host.clone());
    let prompt = json!({"sessionId": session.id(), "prompt": [{"type": "text", "text": secret}]});
    for (id, method, params) in [
        (
            &*format!("not a name: {secret}"),
            "initialize",
            json!({"protocolVersion": 1}),
        ),
        ("seven", "session/prompt", prompt),
    ] {
        let request = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
        writeln!(client, "{request}").unwrap();
    }
    let input = served.try_clone().unwrap();
    std::thread::spawn(move || server.serve(input, served, Peer::new(Transport::Stdio)));
    let mut lines = BufReader::new(client).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains(r#""id":"seven""#)));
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

#[test]
fn an_agents_own_lines_are_in_the_span_of_their_turn() {
    let program = this_test_as("logs::indiscreet_host");
    let mut command = Command::new(&program[0]);
    let output = feed(command.args(&program[1..]).env("SECRET", "sk-secret"), "");
    let log = String::from_utf8(output.stderr).unwrap();
    for own in ["in the agent", "in the work"] {
        let line = log.lines().find(|line| line.ends_with(own)).unwrap();
        assert!(
            line.contains("turn{session=") && line.contains(" turn=1}"),
            "{line}"
        );
    }
    assert!(log.contains("turn=3 outcome=AgentDown}: "), "{log}");
}

#[test]
fn a_requests_span_has_its_method_and_ids_and_holds_its_turn() {
    let program = this_test_as("logs::indiscreet_host");
    let mut command = Command::new(&program[0]);
    let output = feed(command.args(&program[1..]).env("SECRET", "sk-secret"), "");
    let log = String::from_utf8(output.stderr).unwrap();
    let served = |line: &&str| line.contains("request{") && line.ends_with("in the work");
    let line = log.lines().find(served).expect(&log);
    let fields = r#"request{method="session/prompt" id="seven" session=""#;
    assert!(line.contains(fields) && line.contains("}:turn{"), "{line}");
}
