//! The line-based client, for pipes and plain terminals, and what the [full one](crate::terminal)
//! shares with it.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use console::Style;
use rejoin::client::{Client, ClientEvent};
use rejoin::crossbeam_channel::{self, Receiver, select_biased};
use rejoin::{CloseReason, Decision, Error, Record, SessionId, Taint, ToolCall, TurnId, kind};
use rustix::termios::{QueueSelector, tcflush};
use serde_json::Value;

use crate::transcript::{Transcript, one_line};

/// How long after its record a question may take to come. It never does if it is another's to
/// answer, or if a killed host left it.
const QUESTION_PATIENCE: Duration = Duration::from_secs(1);

pub const RUNS_NEXT: &str = "The agent did not take that message into its turn, so it runs next.";

/// Piped input has met a question, which it cannot answer. The exit status is 3.
#[derive(Debug, thiserror::Error)]
#[error(
    "a question is open, and no further input was sent; `rejoin attach {0}` in a terminal answers it"
)]
pub struct AtQuestion(SessionId);

#[derive(PartialEq)]
pub enum Link {
    /// If it goes, it does not come back by itself.
    Keeper,
    Server,
}

impl Link {
    pub fn check_it_returns(&self) -> Result<()> {
        ensure!(
            *self == Self::Server,
            "the process that had the session has ended; `rejoin attach` comes back to it"
        );
        Ok(())
    }
}

struct Chat<'a> {
    client: &'a Client,
    link: Link,
    out: BufWriter<StdoutLock<'static>>,
    transcript: Transcript,
    /// Whether a person is typing. Piped lines are prompts, one turn at a time, and end at a
    /// question.
    is_typed: bool,
    is_live: bool,
    running: HashSet<TurnId>,
    /// Ctrl-C was pressed and no turn has ended since, as when a token does not allow a cancel.
    /// Another one leaves.
    is_cancelling: bool,
    unanswered: usize,
    failed: usize,
    /// Prompts that the terminal has shown already, as they were typed.
    typed: VecDeque<String>,
    questions: VecDeque<(u64, ToolCall)>,
    /// The requests and forms that the records leave unresolved, by offset, with their turns. A
    /// question comes only after the history, too late to hold a piped line back.
    unresolved: HashMap<u64, Option<TurnId>>,
    shows_marker: bool,
}

pub fn run(client: &Client, link: Link) -> Result<()> {
    let is_typed = io::stdin().is_terminal();
    let mut chat = Chat {
        client,
        link,
        out: BufWriter::new(io::stdout().lock()),
        transcript: Transcript::abridged(),
        is_typed,
        is_live: false,
        running: HashSet::new(),
        is_cancelling: false,
        unanswered: 0,
        failed: 0,
        typed: VecDeque::new(),
        questions: VecDeque::new(),
        unresolved: HashMap::new(),
        shows_marker: false,
    };
    let keys = if is_typed {
        ". Ctrl-C cancels the turn; Ctrl-D leaves it running."
    } else {
        ""
    };
    crate::report::note(&format!("session {}{keys}", client.session()));
    let ended = chat.converse(
        &read_lines()?,
        &crate::hosting::signals(&[signal_hook::consts::SIGINT])?,
    );
    chat.clear_marker()?;
    chat.transcript.end_line(&mut chat.out)?;
    chat.out.flush()?;
    ended?;
    if !chat.running.is_empty() {
        say_how_to_return(client);
    }
    ensure!(
        is_typed || chat.failed == 0,
        "{} of the prompts failed",
        chat.failed
    );
    Ok(())
}

pub fn say_how_to_return(client: &Client) {
    let session = client.session();
    crate::report::note(&format!(
        "The turn goes on. To come back: rejoin attach {session}"
    ));
}

pub fn why_closed(reason: rejoin::Result<CloseReason>) -> anyhow::Error {
    match reason {
        Err(error) => error.into(),
        Ok(CloseReason::Revoked) => {
            anyhow!("the token has expired; ask the session's owner for a new one")
        }
        Ok(CloseReason::Failed) => {
            anyhow!("the session's storage keeps failing; try `rejoin verify`")
        }
        Ok(_) => anyhow!("the session was deleted"),
    }
}

fn options(call: &ToolCall) -> &[Value] {
    let options = call.request()["options"].as_array();
    options.map_or(&[], Vec::as_slice)
}

pub fn option_names(call: &ToolCall) -> impl Iterator<Item = String> {
    options(call).iter().map(|option| {
        let name = option["name"].as_str().or(option["optionId"].as_str());
        one_line(name.unwrap_or_default())
    })
}

/// What a typed line decides, or else what to tell the person.
pub fn decision(call: &ToolCall, line: &str) -> Result<Decision, String> {
    let (options, line) = (options(call), line.trim().to_lowercase());
    let number = line.parse::<usize>().ok();
    let numbered = number.and_then(|n| options.get(n.checked_sub(1)?)?["optionId"].as_str());
    match (numbered, line.as_str()) {
        (Some(option), _) => Ok(Decision::Select(option.to_owned())),
        (_, "y" | "yes") if options.iter().any(|option| option["kind"] == "allow_once") => {
            Ok(Decision::Allow)
        }
        (_, "y" | "yes") => Err("No option allows this only once; pick one by its number.".into()),
        (_, "n" | "no") => Ok(Decision::Deny),
        _ => Err(format!(
            "Answer the question first: 1 to {}, y or n.",
            options.len()
        )),
    }
}

/// So that they cannot answer a question that had not yet appeared.
pub fn forget_typed_keys() -> io::Result<()> {
    Ok(tcflush(io::stdin(), QueueSelector::IFlush)?)
}

/// For a run that can send nothing, and must not pass for one that did.
pub fn has_piped_prompt() -> bool {
    if io::stdin().is_terminal() {
        return false;
    }
    let mut lines = io::stdin().lines();
    lines
        .find(|line| !line.as_ref().is_ok_and(|line| line.trim().is_empty()))
        .is_some_and(|line| line.is_ok())
}

fn read_lines() -> Result<Receiver<io::Result<String>>> {
    let (sender, lines) = crossbeam_channel::bounded(0);
    std::thread::Builder::new().spawn(move || {
        io::stdin()
            .lines()
            .try_for_each(|line| sender.send(line))
            .is_ok()
    })?;
    Ok(lines)
}

impl Chat<'_> {
    fn converse(
        &mut self,
        lines: &Receiver<io::Result<String>>,
        interrupts: &Receiver<i32>,
    ) -> Result<()> {
        // The next piped line, or `None` for the end of the input, and when it was read.
        let (never, mut piped) = (
            crossbeam_channel::never(),
            None::<(Option<String>, Instant)>,
        );
        loop {
            let mut patience = crossbeam_channel::never();
            if let Some((line, read_at)) = piped.as_mut().filter(|_| self.is_live) {
                let deadline = *read_at + QUESTION_PATIENCE;
                let has_waited = deadline <= Instant::now() && self.client.events().is_empty();
                let is_in_turn = self.unresolved.values().any(Option::is_some);
                if !self.questions.is_empty() || has_waited && is_in_turn {
                    bail!(AtQuestion(self.client.session().clone()));
                } else if !self.unresolved.is_empty() && !has_waited {
                    patience = crossbeam_channel::at(deadline);
                } else if self.unanswered == 0 {
                    let Some(line) = line.take() else {
                        return Ok(());
                    };
                    piped = None;
                    self.unresolved.clear();
                    self.prompt(line)?;
                }
            }
            if self.client.events().is_empty() {
                self.show_marker()?;
                self.out.flush()?;
            }
            // With a question open, piped input is looked at to see whether any is to come.
            let may_read = self.is_typed
                || piped.is_none() && (self.unanswered == 0 || !self.questions.is_empty());
            select_biased! {
                recv(interrupts) -> _ => {
                    if self.interrupt()?.is_break() {
                        return Ok(());
                    }
                }
                recv(if may_read && self.is_live { lines } else { &never }) -> line => match line {
                    Ok(line) if self.is_typed => self.enter(line?)?,
                    Err(_) if self.is_typed => return Ok(()),
                    line => piped = Some((line.ok().transpose()?, Instant::now())),
                },
                recv(self.client.events()) -> event => self.handle(event?)?,
                recv(patience) -> _ => {}
            }
        }
    }

    fn is_idle(&self) -> bool {
        self.running.is_empty() && self.unanswered == 0
    }

    fn interrupt(&mut self) -> Result<ControlFlow<()>> {
        if !self.is_live || self.is_idle() || std::mem::replace(&mut self.is_cancelling, true) {
            return Ok(ControlFlow::Break(()));
        }
        self.client.cancel()?;
        Ok(ControlFlow::Continue(()))
    }

    fn enter(&mut self, line: String) -> Result<()> {
        self.shows_marker = false;
        let Some((id, call)) = self.questions.front() else {
            return self.prompt(line);
        };
        let decision = match decision(call, &line) {
            Ok(decision) => decision,
            Err(advice) => return self.remark(&advice),
        };
        self.client.choose(*id, &decision)?;
        self.questions.pop_front();
        self.ask()
    }

    fn prompt(&mut self, line: String) -> Result<()> {
        if line.trim().is_empty() {
            return Ok(());
        }
        if let Err(error) = self.client.prompt(line.as_str()) {
            self.failed += 1;
            return self.remark(&format!("That was not sent: {error}."));
        }
        self.unanswered += 1;
        self.typed.extend(self.is_typed.then_some(line));
        Ok(())
    }

    fn handle(&mut self, event: ClientEvent) -> Result<()> {
        match event {
            ClientEvent::Record(record) => self.show(&record.as_record())?,
            ClientEvent::CaughtUp => self.is_live = true,
            ClientEvent::Question { id, call, .. } => {
                self.questions.push_back((id, call));
                if self.questions.len() == 1 {
                    self.ask()?;
                }
            }
            ClientEvent::Withdrawn(id) => {
                let was_shown = self
                    .questions
                    .front()
                    .is_some_and(|(shown, _)| *shown == id);
                self.questions.retain(|(open, _)| *open != id);
                if was_shown {
                    self.ask()?;
                }
            }
            ClientEvent::Answer { result, .. } => {
                self.unanswered = self.unanswered.saturating_sub(1);
                self.typed.truncate(self.unanswered);
                match result {
                    Ok(_) => {}
                    Err(Error::Cancelled | Error::Disconnected) if self.is_typed => {}
                    // The lines that follow may count on this one.
                    Err(Error::Cancelled | Error::Disconnected) => {
                        bail!("the turn was cut short, and no further prompt was sent")
                    }
                    Err(error) => {
                        self.failed += 1;
                        self.remark(&if matches!(error, Error::Denied) {
                            "Your token does not allow prompts.".into()
                        } else {
                            error.to_string()
                        })?;
                    }
                }
            }
            ClientEvent::Disconnected => {
                self.link.check_it_returns()?;
                self.is_live = false;
                self.remark("The connection was lost. Trying again…")?;
            }
            ClientEvent::Closed(reason) => return Err(why_closed(reason)),
            _ => {}
        }
        Ok(())
    }

    fn show(&mut self, record: &Record<'_>) -> Result<()> {
        match (record.kind(), record.turn()) {
            (kind::TURN_STARTED, Some(turn)) => drop(self.running.insert(turn)),
            (kind::TURN_COMPLETED, Some(turn)) => {
                self.running.remove(&turn);
                self.unresolved.retain(|_, own| *own != Some(turn));
                self.is_cancelling = false;
            }
            (kind::PERMISSION_REQUESTED | kind::TURN_FORM_OPENED, turn) => {
                self.unresolved.insert(record.offset().get(), turn);
            }
            (kind::PERMISSION_RESOLVED | kind::TURN_FORM_CLOSED, _) => {
                let payload: Value = serde_json::from_str(record.payload()).unwrap_or_default();
                self.unresolved
                    .remove(&payload["request"].as_u64().unwrap_or(0));
            }
            (kind::SESSION_UPDATE, _) if record.taint() == Taint::User => {
                let update: Value = serde_json::from_str(record.payload()).unwrap_or_default();
                if self
                    .typed
                    .front()
                    .is_some_and(|typed| update["content"]["text"] == **typed)
                {
                    self.typed.pop_front();
                    return Ok(());
                }
            }
            _ => {}
        }
        // Most records between turns show nothing, and must not wipe a line that is being typed.
        let mut shown = Vec::new();
        self.transcript.write(&mut shown, record)?;
        if self.is_live && self.is_typed {
            self.tell_of_queue(record)?;
        }
        if !shown.is_empty() {
            self.clear_marker()?;
        }
        Ok(self.out.write_all(&shown)?)
    }

    fn tell_of_queue(&mut self, record: &Record<'_>) -> Result<()> {
        match record.kind() {
            kind::TURN_ACCEPTED if !self.running.is_empty() => {
                let queued = (self.transcript.queue()).find(|own| Some(own.turn) == record.turn());
                queued.map_or(Ok(()), |own| {
                    self.remark(&format!("queued: {}", one_line(&own.text)))
                })
            }
            kind::TURN_DEFERRED => self.remark(RUNS_NEXT),
            _ => Ok(()),
        }
    }

    /// Shows the first open question in full, since what it is about decides the answer.
    fn ask(&mut self) -> Result<()> {
        let Some((_, call)) = self.questions.front().cloned() else {
            return Ok(());
        };
        self.clear_marker()?;
        let (request, style) = (call.request(), Style::new().yellow().bold());
        self.transcript
            .ask(&mut self.out, &style, &request["toolCall"])?;
        for (number, name) in (1..).zip(option_names(&call)) {
            self.transcript
                .line(&mut self.out, &style, &format!("  {number}. {name}"))?;
        }
        if self.is_typed {
            Ok(forget_typed_keys()?)
        } else {
            self.remark("Piped input cannot answer this; `rejoin attach` in a terminal can.")
        }
    }

    fn remark(&mut self, text: &str) -> Result<()> {
        self.clear_marker()?;
        self.transcript.end_line(&mut self.out)?;
        self.out.flush()?;
        crate::report::note(text);
        Ok(())
    }

    fn show_marker(&mut self) -> io::Result<()> {
        if self.is_typed
            && self.is_live
            && !self.shows_marker
            && (self.is_idle() || !self.questions.is_empty())
        {
            self.transcript.end_line(&mut self.out)?;
            self.shows_marker = true;
            write!(
                self.out,
                "{}",
                Style::new().bold().apply_to(if self.questions.is_empty() {
                    "> "
                } else {
                    "choice: "
                })
            )?;
        }
        Ok(())
    }

    fn clear_marker(&mut self) -> io::Result<()> {
        let blank = if console::colors_enabled() {
            "\r\x1b[K"
        } else {
            "\r        \r"
        };
        if std::mem::take(&mut self.shows_marker) {
            self.out.write_all(blank.as_bytes())
        } else {
            Ok(())
        }
    }
}
