//! Runs the command of `--notify` for each event, on a thread of its own.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rejoin::Outcome;
use rejoin::crossbeam_channel::{self, Receiver, RecvTimeoutError, Sender};
use rejoin::web::{Event, Folder};
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};

use super::told::Told;
use crate::keeper::eventually;

const TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_PAUSES: [Duration; 4] = [
    Duration::from_secs(1),
    Duration::from_secs(10),
    Duration::from_secs(60),
    Duration::from_secs(300),
];
/// Of new events, and as many again of those that wait to be tried again.
const MOST_WAITING: usize = 4096;

pub struct Notifier {
    url: String,
    events: Sender<Notification>,
}

struct Notification {
    json: Value,
    /// For one that can come up again.
    key: Option<String>,
}

struct Retry {
    due: Instant,
    event: Notification,
    failures: usize,
}

impl Notifier {
    pub fn start(command: &str, url: &str, folder: &Folder) -> Result<Self> {
        let told = Told::read(folder);
        let (command, (events, waiting)) =
            (command.to_owned(), crossbeam_channel::bounded(MOST_WAITING));
        std::thread::Builder::new()
            .name("notify".into())
            .spawn(move || deliver(&command, &waiting, told))?;
        Ok(Self {
            url: url.to_owned(),
            events,
        })
    }

    pub fn send(&self, event: &Event) {
        let (mut json, session, key) = match event {
            Event::Question(session, ts, id) => {
                let key = format!("{session} question {ts}.{id}");
                (json!({"event": "question"}), session, Some(key))
            }
            Event::TurnEnded(session, turn, outcome) => {
                // It ends again when its session is next loaded.
                let key = (*outcome == Outcome::Orphaned).then(|| format!("{session} turn {turn}"));
                (
                    json!({"event": "turn_ended", "outcome": outcome}),
                    session,
                    key,
                )
            }
        };
        json["session"] = session.as_str().into();
        json["url"] = format!("{}#/s/{session}", self.url).into();
        if self.events.try_send(Notification { json, key }).is_err() {
            tracing::warn!("a notification was dropped, since {MOST_WAITING} are waiting");
        }
    }
}

pub fn test(command: &str, url: &str) -> Result<()> {
    run(command, &json!({"event": "test", "url": url}), TIMEOUT)?;
    crate::report::note("The command succeeded.");
    Ok(())
}

fn deliver(command: &str, events: &Receiver<Notification>, mut told: Told) {
    let mut retries: Vec<Retry> = Vec::new();
    loop {
        retries.sort_by_key(|retry| retry.due);
        let next = match retries.first() {
            Some(retry) => events.recv_deadline(retry.due),
            None => events.recv().map_err(Into::into),
        };
        let (event, failures) = match next {
            Ok(event) => (event, 0),
            Err(RecvTimeoutError::Timeout) => {
                let Retry {
                    event, failures, ..
                } = retries.remove(0);
                (event, failures)
            }
            Err(RecvTimeoutError::Disconnected) => return,
        };
        if event.key.as_deref().is_some_and(|key| told.has(key)) {
            continue;
        }
        let Err(error) = run(command, &event.json, TIMEOUT) else {
            if let Some(key) = event.key {
                told.add(key);
            }
            continue;
        };
        match RETRY_PAUSES
            .get(failures)
            .filter(|_| retries.len() < MOST_WAITING)
        {
            Some(pause) => {
                tracing::warn!("{error:#}; it is tried again in {} s", pause.as_secs());
                retries.push(Retry {
                    due: Instant::now() + *pause,
                    event,
                    failures: failures + 1,
                });
            }
            None => tracing::warn!("{error:#}; the notification is dropped"),
        }
    }
}

fn run(command: &str, event: &Value, timeout: Duration) -> Result<()> {
    let mut shell = Command::new("sh");
    for name in rejoin::Replication::VARIABLES {
        shell.env_remove(name);
    }
    let mut child = shell
        .args(["-c", command])
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(io::stderr())
        .spawn()
        .context("cannot run the command of --notify")?;
    if let Some(mut input) = child.stdin.take() {
        // It fits in the pipe, and the command need not read it.
        drop(input.write_all(format!("{event}\n").as_bytes()));
    }
    if !eventually(timeout, || !matches!(child.try_wait(), Ok(None))) {
        let _unless_gone = kill_process_group(Pid::from_child(&child), Signal::KILL);
        child.wait()?;
        bail!(
            "the command of --notify took more than {} s",
            timeout.as_secs()
        );
    }
    let status = child.wait()?;
    ensure!(
        status.success(),
        "the command of --notify failed ({status})"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_that_hangs_is_killed() {
        let error = run("sleep 1000", &json!({}), Duration::ZERO).expect_err("a timeout");
        assert!(error.to_string().contains("took more than"));
    }
}
