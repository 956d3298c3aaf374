//! The loop between a person's keys and a session's events.

use std::collections::{HashSet, VecDeque};
use std::ops::ControlFlow::{self, Break, Continue};
use std::time::{Duration, Instant};

use anyhow::Result;
use console::Style;
use rejoin::client::{Client, ClientEvent, Tail};
use rejoin::crossbeam_channel::{self, select_biased};
use rejoin::{Error, Offset, Prompt, Record, Taint, ToolCall, TurnId, kind};
use serde_json::Value;
use signal_hook::consts::{SIGINT, SIGTERM, SIGWINCH};
use termina::Event;
use termina::event::{KeyCode, KeyEvent, Modifiers};

use super::commands::{Action, Commands};
use super::editor::Editor;
use super::form::{Form, Step};
use super::keys::Keys;
use super::screen::{self, Screen};
use super::text::dim;
use super::view::View;
use super::{question, queue};
use crate::chat::{self, Link};
use crate::transcript::{one_line, text};

/// A question waits for a pause in typing, so that the rest of a sentence cannot answer it.
const TYPING_PAUSE: Duration = Duration::from_millis(1000);
const EVENTS_PER_FRAME: usize = 256;
const MOST_SUGGESTIONS: usize = 6;

enum Asked {
    Permission(ToolCall),
    Form(Form),
}

struct Conversation<'a> {
    client: &'a Client,
    link: Link,
    screen: Screen,
    keys: Keys,
    view: View,
    commands: Commands,
    draft: Editor,
    last_key: Instant,
    questions: VecDeque<(u64, Asked)>,
    /// The answer to the first question, once that has been shown. The draft waits meanwhile.
    choice: Option<Editor>,
    is_live: bool,
    running: HashSet<TurnId>,
    unanswered: usize,
    /// Ctrl-C was pressed and no turn has ended since. Another one leaves.
    is_cancelling: bool,
}

/// `tail` has what the records before the client's first one have said.
pub fn run(client: &Client, link: Link, tail: Option<Tail>) -> Result<()> {
    let mut conversation = Conversation {
        client,
        link,
        screen: Screen::open()?,
        keys: Keys::start()?,
        view: View::new(screen::size().1),
        commands: Commands::default(),
        draft: Editor::default(),
        last_key: Instant::now(),
        questions: VecDeque::new(),
        choice: None,
        is_live: false,
        running: HashSet::new(),
        unanswered: 0,
        is_cancelling: false,
    };
    if let Some(tail) = tail.filter(|tail| tail.from > Offset::FIRST) {
        let whole = format!("rejoin attach {} --all", client.session());
        conversation
            .view
            .note(&format!("[earlier messages: {whole}]"));
        conversation.commands.settings = tail.settings;
        conversation.commands.offered = tail.commands;
        conversation.view.recall_queue(tail.queue);
    }
    let ended = conversation.converse();
    conversation.view.finish();
    let (settled, _) = conversation.view.frame();
    conversation.screen.draw(settled.text(), &[], (0, 0))?;
    ended?;
    if !conversation.running.is_empty() {
        chat::say_how_to_return(client);
    }
    Ok(())
}

impl Conversation<'_> {
    fn converse(&mut self) -> Result<()> {
        let signals = crate::hosting::signals(&[SIGINT, SIGTERM, SIGWINCH])?;
        let (events, typed) = (self.client.events(), self.keys.ready.clone());
        loop {
            let mut pause = crossbeam_channel::never();
            if self.choice.is_none() && !self.questions.is_empty() {
                if self.read_keys()?.is_break() {
                    return Ok(());
                }
                if self.draft.text().is_empty() || self.last_key.elapsed() >= TYPING_PAUSE {
                    self.ask()?;
                } else {
                    pause = crossbeam_channel::at(self.last_key + TYPING_PAUSE);
                }
            }
            self.draw()?;
            let flow = select_biased! {
                recv(signals) -> signal => match signal? {
                    SIGWINCH => Continue(()),
                    SIGINT => self.interrupt(),
                    _ => Break(()),
                },
                recv(typed) -> is_open => match is_open {
                    Ok(()) => self.read_keys()?,
                    Err(_) => Break(()),
                },
                recv(events) -> event => {
                    self.handle(event?)?;
                    for event in events.try_iter().take(EVENTS_PER_FRAME) {
                        self.handle(event)?;
                        if self.view.is_full() {
                            break;
                        }
                    }
                    Continue(())
                }
                recv(pause) -> _ => Continue(()),
            };
            if flow.is_break() {
                return Ok(());
            }
        }
    }

    fn is_busy(&self) -> bool {
        !self.running.is_empty() || self.unanswered > 0
    }

    fn ask(&mut self) -> Result<()> {
        if let Some((_, asked)) = self.questions.front() {
            let rows = match asked {
                Asked::Permission(call) => {
                    let tool = self.view.asked_about(&call.request()["toolCall"]);
                    question::rows(call, &tool, self.view.width())
                }
                Asked::Form(form) => form.rows(self.view.width()),
            };
            self.view.add_question(rows);
            // A long one takes a while to draw, and what is typed meanwhile is no answer either.
            let (settled, _) = self.view.frame();
            self.screen.draw(settled.text(), &[], (0, 0))?;
            chat::forget_typed_keys()?;
            self.choice = Some(Editor::default());
        }
        Ok(())
    }

    fn draw(&mut self) -> Result<()> {
        let width = screen::size().1;
        self.view.resize(width);
        let (settled, mut live) = self.view.frame();
        let (editor, marker, style) = match &self.choice {
            Some(answer) if self.form().is_some() => (answer, "answer: ", Style::new().yellow()),
            Some(choice) => (choice, "choice: ", Style::new().yellow()),
            None => (&self.draft, "> ", Style::new().blue()),
        };
        let (rows, (row, column)) = editor.layout(width - marker.len());
        live.push(String::new());
        live.extend(queue::rows(
            self.view.queue().filter(|_| self.is_live),
            width,
        ));
        let cursor = (live.len() + row, marker.len() + column);
        let mut lead = style.bold().apply_to(marker).to_string();
        for row in rows {
            live.push(std::mem::replace(&mut lead, " ".repeat(marker.len())) + &row);
        }
        live.extend(self.hints());
        self.screen.call_person(!self.questions.is_empty())?;
        Ok(self.screen.draw(settled.text(), &live, cursor)?)
    }

    /// The form that is being filled in.
    fn form(&self) -> Option<&Form> {
        match (&self.choice, self.questions.front()) {
            (Some(_), Some((_, Asked::Form(form)))) => Some(form),
            _ => None,
        }
    }

    fn hints(&self) -> Vec<String> {
        let suggestions = self.commands.suggestions(self.draft.text());
        if self.choice.is_none() && !suggestions.is_empty() {
            let shown = suggestions.iter().take(MOST_SUGGESTIONS);
            let rows =
                shown.map(|one| format!("  {:<18} {}", one_line(&one.line), dim(&one.about)));
            return rows.collect();
        }
        if let Some(form) = self.form() {
            return vec![dim(&format!("  {}", form.hint()))];
        }
        let state = match self.choice {
            _ if !self.is_live => "connecting…",
            Some(_) => "a number, y or n, then Enter · Ctrl-C cancels the turn",
            None if !self.questions.is_empty() => "a question waits until you stop typing",
            None if self.is_cancelling => "cancelling… · Ctrl-C again leaves",
            None if self.is_busy() && !self.draft.text().is_empty() => {
                "working… · Enter queues · Ctrl-S steers"
            }
            None if self.is_busy() => "working… · Ctrl-C cancels · Ctrl-D leaves it running",
            None => "Alt-Enter adds a line · Ctrl-D leaves · /help",
        };
        let mut parts = self.commands.summary();
        parts.push(state.to_owned());
        vec![dim(&format!("  {}", parts.join(" · ")))]
    }

    fn read_keys(&mut self) -> Result<ControlFlow<()>> {
        let had_choice = self.choice.is_some();
        for event in self.keys.take()? {
            self.last_key = Instant::now();
            match event {
                // The question has its answer, and this was typed before the next one appeared.
                _ if had_choice && self.choice.is_none() && !self.questions.is_empty() => {}
                Event::Key(key) if self.key(key)?.is_break() => return Ok(Break(())),
                Event::Paste(pasted) => match (self.form().is_some(), &mut self.choice) {
                    (true, Some(answer)) => answer.paste(&pasted),
                    _ => self.draft.paste(&pasted),
                },
                _ => {}
            }
        }
        Ok(Continue(()))
    }

    fn key(&mut self, key: KeyEvent) -> Result<ControlFlow<()>> {
        let (is_drafting, is_in_form) = (self.choice.is_none(), self.form().is_some());
        let editor = self.choice.as_mut().unwrap_or(&mut self.draft);
        match (key.code, key.modifiers == Modifiers::CONTROL) {
            (KeyCode::Char('c'), true) => return Ok(self.interrupt()),
            (KeyCode::Char('d'), true) if editor.text().is_empty() => return Ok(Break(())),
            (KeyCode::Char('l'), true) => self.screen.clear()?,
            (KeyCode::Char('z'), true) => self.screen.suspend()?,
            (KeyCode::Char('s'), true) if is_drafting => {
                let line = editor.take();
                self.send(line, true);
            }
            (KeyCode::Escape, _) if is_in_form => {
                self.view.note("declined");
                self.fill(&Form::declined());
            }
            (KeyCode::Tab, _) if is_drafting => {
                if let Some(longer) = self.commands.completion(editor.text()) {
                    editor.set(longer);
                }
            }
            _ => match editor.key(key) {
                Some(line) if self.choice.is_some() => self.choose(&line),
                Some(line) => self.send(line, false),
                None => {}
            },
        }
        Ok(Continue(()))
    }

    fn interrupt(&mut self) -> ControlFlow<()> {
        if self.is_busy() && !self.is_cancelling && self.client.cancel().is_ok() {
            self.is_cancelling = true;
        } else if self.draft.take().is_empty() {
            return Break(());
        }
        Continue(())
    }

    fn choose(&mut self, line: &str) {
        let (id, call) = match self.questions.front_mut() {
            Some((id, Asked::Permission(call))) => (id, call),
            Some((_, Asked::Form(form))) => {
                match form.answer(line) {
                    Ok((said, Step::NextField)) => {
                        self.view.note(&said);
                        self.view.add_question(form.rows(self.view.width()));
                    }
                    Ok((said, Step::Done(response))) => {
                        self.view.note(&said);
                        self.fill(&response);
                    }
                    Err(advice) => self.view.note(&advice),
                }
                return;
            }
            None => return,
        };
        match chat::decision(call, line) {
            Ok(decision) => {
                // If the connection is lost, the question is asked again on the next.
                drop(self.client.choose(*id, &decision));
                self.questions.pop_front();
                self.choice = None;
            }
            Err(advice) => self.view.note(&advice),
        }
    }

    fn fill(&mut self, response: &Value) {
        if let Some((id, _)) = self.questions.pop_front() {
            // If the connection is lost, the form is asked again on the next.
            drop(self.client.fill(id, response));
        }
        self.choice = None;
    }

    fn prompt(&mut self, text: &str, steers: bool) -> rejoin::Result<u64> {
        let prompt = Prompt::new(text);
        let sent = (self.client).prompt(if steers { prompt.steering() } else { prompt });
        self.unanswered += usize::from(sent.is_ok());
        sent
    }

    fn send(&mut self, line: String, steers: bool) {
        if line.trim().is_empty() {
            return;
        }
        self.draft.remember(&line);
        let sent = match self.commands.action(&line) {
            Some(Action::Say(words)) => return self.view.note(&words),
            Some(Action::Request(method, params)) => self.client.request(method, params),
            Some(Action::ListQueue) => return self.view.note(&queue::list(self.view.queue())),
            Some(Action::Withdraw(wanted)) => {
                let number = wanted.trim_start_matches('#');
                let turns = self.view.queue().map(|queued| queued.turn);
                let is_wanted = |turn: &TurnId| number.is_empty() || turn.to_string() == number;
                match turns.filter(is_wanted).max() {
                    Some(turn) => self.client.withdraw(turn),
                    None => return self.view.note("No such prompt waits."),
                }
            }
            Some(Action::Steer(text)) => self.prompt(&text, true),
            None => self.prompt(&line, steers),
        };
        if let Err(error) = sent {
            self.view.note(&format!("That was not sent: {error}."));
            self.draft.set(line);
        }
    }

    fn handle(&mut self, event: ClientEvent) -> Result<()> {
        match event {
            ClientEvent::Record(record) => self.show(&record.as_record()),
            ClientEvent::CaughtUp => self.is_live = true,
            ClientEvent::Question { id, call, .. } => {
                self.questions.push_back((id, Asked::Permission(call)));
            }
            ClientEvent::Form { id, request, .. } => {
                (self.questions).push_back((id, Asked::Form(Form::new(request))));
            }
            ClientEvent::Withdrawn(id) => {
                if self
                    .questions
                    .front()
                    .is_some_and(|(first, _)| *first == id)
                {
                    if self.form().is_some() {
                        self.view.note("The form is no longer open.");
                    }
                    self.choice = None;
                }
                self.questions.retain(|(open, _)| *open != id);
            }
            ClientEvent::Answer { result, .. } => {
                self.unanswered = self.unanswered.saturating_sub(1);
                self.is_cancelling &= self.is_busy();
                self.report(result.err());
            }
            ClientEvent::Response { result, .. } => match result {
                Ok(done) if done["withdrawn"] == false => self.view.note("It no longer waits."),
                result => self.report(result.err()),
            },
            ClientEvent::Disconnected => {
                self.link.check_it_returns()?;
                self.is_live = false;
            }
            ClientEvent::Closed(reason) => return Err(chat::why_closed(reason)),
            _ => {}
        }
        Ok(())
    }

    fn report(&mut self, failure: Option<Error>) {
        match failure {
            None | Some(Error::Cancelled | Error::Disconnected) => {}
            Some(Error::Denied) => self.view.note("Your token does not allow that."),
            Some(error) => self.view.note(&error.to_string()),
        }
    }

    fn show(&mut self, record: &Record<'_>) {
        self.view.record(record);
        let payload = || record.payload().parse::<Value>().unwrap_or_default();
        match record.kind() {
            // The turn's first record may be before the tail.
            kind::TURN_STARTED | kind::PERMISSION_REQUESTED | kind::SESSION_UPDATE => {
                self.running.extend(record.turn());
            }
            kind::TURN_COMPLETED => {
                self.running.retain(|turn| Some(*turn) != record.turn());
                self.is_cancelling = false;
            }
            kind::TURN_DEFERRED if self.is_live => self.view.note(chat::RUNS_NEXT),
            kind::SESSION_SETTINGS => self.commands.settings = payload(),
            _ => {}
        }
        match (record.kind(), record.taint()) {
            (kind::SESSION_UPDATE, Taint::System) => {
                let mut update = payload();
                if update["sessionUpdate"] == "available_commands_update" {
                    self.commands.offered = update["availableCommands"].take();
                }
            }
            (kind::SESSION_UPDATE, Taint::User) if !self.is_live => {
                self.draft.remember(text(&payload()["content"]["text"]));
            }
            _ => {}
        }
    }
}
