//! Draws a session's items as rows: those that are settled, and those that may still change.

use std::collections::HashSet;

use console::Style;
use rejoin::transcript::{Body, Change, Ending, Fold, Item, Plan, Queued, Status, ToolCall};
use rejoin::{Offset, Record};
use serde_json::Value;

use super::markdown::Stream;
use super::text::{Paragraph, Settled};
use super::tools;
use crate::transcript::{Floor, check_box, remark, verdict};

/// More than this is drawn before the next record is taken.
const FRAME_BYTES: usize = 1 << 20;

pub struct View {
    fold: Fold,
    rows: Rows,
}

struct Rows {
    width: usize,
    settled: Settled,
    floor: Floor,
    /// The message or thought that is arriving.
    stream: Option<(Offset, Stream)>,
    /// The open calls whose diff a question has shown already.
    asked: HashSet<Offset>,
    /// The kind of the last thing shown. A blank row sets the next apart, if that is another.
    last: Section,
}

#[derive(Clone, Copy, PartialEq)]
enum Section {
    Tools,
    Notes,
    /// It is set apart from its like too.
    Alone,
}

impl View {
    pub fn new(width: usize) -> Self {
        let rows = Rows {
            width,
            settled: Settled::default(),
            floor: Floor::default(),
            stream: None,
            asked: HashSet::new(),
            last: Section::Alone,
        };
        let fold = Fold::default();
        Self { fold, rows }
    }

    pub fn width(&self) -> usize {
        self.rows.width
    }

    pub fn resize(&mut self, width: usize) {
        self.rows.width = width;
        if let Some((_, stream)) = &mut self.rows.stream {
            stream.resize(width);
        }
    }

    pub fn is_full(&self) -> bool {
        self.rows.settled.text().len() > FRAME_BYTES
    }

    /// The rows that have been settled since the last call, and the live ones.
    pub fn frame(&mut self) -> (Settled, Vec<String>) {
        let rows = &mut self.rows;
        let mut live = match &mut rows.stream {
            Some((_, stream)) => stream.advance(&mut rows.settled),
            None => Vec::new(),
        };
        let running = self.fold.open().filter_map(|item| match &item.body {
            Body::ToolCall(call) => Some(tools::line(call, rows.width)),
            Body::Compaction(_) => Some(super::text::dim("compacting the context…")),
            _ => None,
        });
        let mut running = running.peekable();
        if running.peek().is_some() && rows.last != Section::Tools {
            live.push(String::new());
        }
        live.extend(running);
        (std::mem::take(&mut rows.settled), live)
    }

    pub fn record(&mut self, record: &Record<'_>) {
        self.fold.push(record, |change| self.rows.draw(change));
    }

    pub fn queue(&self) -> impl Iterator<Item = Queued> {
        self.fold.queue()
    }

    pub fn recall_queue(&mut self, queue: Vec<Queued>) {
        self.fold.recall_queue(queue);
    }

    pub fn note(&mut self, note: &str) {
        self.rows.say(Section::Notes, &Style::new().dim(), note);
    }

    pub fn add_question(&mut self, rows: Vec<String>) {
        self.rows.add(Section::Alone, rows);
    }

    /// All that is known of the call that a question is about.
    pub fn asked_about(&mut self, call: &Value) -> ToolCall {
        let call = self.fold.describe(call);
        let is_it = |item: &&Item| matches!(&item.body, Body::ToolCall(own) if own.id == call.id);
        let open = self.fold.open().find(is_it);
        self.rows.asked.extend(open.map(|item| item.offset));
        call
    }

    /// Settles everything as it stands.
    pub fn finish(&mut self) {
        self.fold.finish(|change| self.rows.draw(change));
        self.rows.end_stream();
    }
}

impl Rows {
    fn draw(&mut self, change: Change<'_>) {
        if let Some((item, text)) = self.floor.text(&change) {
            self.stream(item, &text);
        }
        match change {
            Change::Began(item) | Change::Revised(item) => match (&item.body, &mut self.stream) {
                (Body::Plan(plan), _) => self.plan(plan),
                (Body::Message(own) | Body::Thought(own), Some((offset, _))) if own.continues => {
                    *offset = item.offset;
                }
                _ => {}
            },
            Change::Whole(item) => self.whole(&item),
            _ => {}
        }
    }

    fn whole(&mut self, item: &Item) {
        if let Some((style, remark)) = remark(item) {
            self.say(Section::Notes, &style, &remark);
        }
        match &item.body {
            Body::ToolCall(call)
                if !call.is_amendment
                    || call.status == Status::Failed
                    || !call.output().is_empty() =>
            {
                self.add(Section::Tools, vec![tools::line(call, self.width)]);
                let was_asked = self.asked.remove(&item.offset);
                (self.settled).extend(tools::outcome(call, was_asked, self.width));
            }
            Body::Question(question) => {
                if let Some(own) = &question.verdict {
                    self.say(Section::Tools, &Style::new().yellow(), &verdict(own));
                }
            }
            Body::Compaction(own) => self.markdown(Style::new().dim(), &own.summary.text()),
            Body::Ending(Ending::Failed {
                details: Some(details),
                ..
            }) => {
                self.say(Section::Notes, &Style::new().dim(), details);
            }
            Body::Ending(_) => self.end_stream(),
            _ => {}
        }
    }

    fn add(&mut self, section: Section, rows: Vec<String>) {
        self.end_stream();
        if std::mem::replace(&mut self.last, section) != section || section == Section::Alone {
            self.settled.push("");
        }
        self.settled.extend(rows);
    }

    fn say(&mut self, section: Section, style: &Style, words: &str) {
        self.add(section, Vec::new());
        self.wrap(style, words, "", "");
    }

    /// A line at a time, since the text may be large.
    fn wrap<'a>(&mut self, style: &Style, text: &str, mut first: &'a str, rest: &'a str) {
        for line in text.lines() {
            let lead = std::mem::replace(&mut first, rest);
            let rows = Paragraph::of(style.clone(), line).rows(self.width, lead, rest);
            self.settled.extend(rows);
        }
    }

    fn markdown(&mut self, style: Style, text: &str) {
        let mut stream = Stream::new(style, self.width);
        stream.push(text, &mut self.settled);
        stream.finish(&mut self.settled);
    }

    fn end_stream(&mut self) {
        if let Some((_, stream)) = self.stream.take() {
            stream.finish(&mut self.settled);
        }
    }

    fn stream(&mut self, item: &Item, text: &str) {
        let style = match item.body {
            Body::Prompt(_) => {
                let marker = Style::new().blue().bold().apply_to("> ").to_string();
                self.add(Section::Alone, Vec::new());
                return self.wrap(&Style::new().bold(), text, &marker, "  ");
            }
            Body::Message(_) => Style::new(),
            Body::Thought(_) => Style::new().dim().italic(),
            _ => return,
        };
        if (self.stream.as_ref()).is_none_or(|(open, _)| *open != item.offset) {
            if text.trim().is_empty() {
                return;
            }
            self.add(Section::Alone, Vec::new());
            self.stream = Some((item.offset, Stream::new(style, self.width)));
        }
        if let Some((_, stream)) = &mut self.stream {
            stream.push(text, &mut self.settled);
        }
    }

    fn plan(&mut self, plan: &Plan) {
        self.add(Section::Alone, Vec::new());
        self.markdown(Style::new(), &plan.text);
        for step in &plan.steps {
            let style = match step.status {
                Status::Completed => Style::new().dim(),
                Status::InProgress => Style::new().cyan().bold(),
                _ => Style::new(),
            };
            let mark = style.apply_to(check_box(step.status)).to_string();
            self.wrap(&style, &step.text, &mark, "    ");
        }
    }
}
