//! Draws a session's items as lines of text.

use std::borrow::Cow;
use std::collections::HashSet;
use std::io::{self, Write};

use console::Style;
pub use rejoin::transcript::printable;
use rejoin::transcript::{
    Body, Change, Ending, Fold, Item, Note, Plan, Status, ToolCall, Verdict, escaped,
};
use rejoin::{Offset, Record};
use serde_json::Value;

pub fn one_line(text: &str) -> String {
    printable(text)
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
}

/// Lets one message stream at a time. Those of other turns and sub-agents wait until it or they are
/// whole, since their chunks would be mixed.
#[derive(Default)]
pub struct Floor {
    holder: Option<Offset>,
    waiting: HashSet<Offset>,
}

impl Floor {
    /// The text of a prompt, a message or a thought that is to be drawn now.
    pub fn text<'a>(&mut self, change: &'a Change<'_>) -> Option<(&'a Item, Cow<'a, str>)> {
        match change {
            Change::Text(item, text) => self.more(item, (*text).into(), ""),
            Change::Block(item, block) if matches!(item.body, Body::Prompt(_)) => {
                Some((item, block.text()))
            }
            Change::Block(item, block) => self.more(item, block.text(), &block.text()),
            Change::Whole(item) => Some((item, self.release(item)?.into())),
            _ => None,
        }
    }

    /// `missing` is the part of `text` that the item does not have yet.
    fn more<'a>(
        &mut self,
        item: &'a Item,
        text: Cow<'a, str>,
        missing: &str,
    ) -> Option<(&'a Item, Cow<'a, str>)> {
        let (Body::Message(message) | Body::Thought(message)) = &item.body else {
            return None;
        };
        if *self.holder.get_or_insert(item.offset) != item.offset {
            self.waiting.insert(item.offset);
            return None;
        }
        match self.waiting.remove(&item.offset) {
            true => Some((item, (message.text() + missing).into())),
            false => Some((item, text)),
        }
    }

    /// Returns the text of a message that has waited.
    fn release(&mut self, item: &Item) -> Option<String> {
        self.holder.take_if(|holder| *holder == item.offset);
        let (Body::Message(message) | Body::Thought(message)) = &item.body else {
            return None;
        };
        self.waiting.remove(&item.offset).then(|| message.text())
    }
}

pub struct Transcript {
    fold: Fold,
    lines: Lines,
}

struct Lines {
    floor: Floor,
    /// The message that the cursor is in the middle of.
    streaming: Option<Offset>,
    at_line_start: bool,
    /// How much of a tool's output is shown.
    output_lines: usize,
}

impl Transcript {
    pub fn whole() -> Self {
        Self::showing(usize::MAX)
    }

    pub fn abridged() -> Self {
        Self::showing(12)
    }

    fn showing(output_lines: usize) -> Self {
        let lines = Lines {
            floor: Floor::default(),
            streaming: None,
            at_line_start: true,
            output_lines,
        };
        let fold = Fold::default();
        Self { fold, lines }
    }

    pub fn write(&mut self, out: &mut impl Write, record: &Record<'_>) -> io::Result<()> {
        let mut written = Ok(());
        self.fold.push(record, |change| {
            if written.is_ok() {
                written = self.lines.draw(out, change);
            }
        });
        written
    }

    pub fn queue(&self) -> impl Iterator<Item = rejoin::transcript::Queued> {
        self.fold.queue()
    }

    /// Ends the transcript with what is still open, and the prompts that have not begun.
    pub fn finish(&mut self, out: &mut impl Write) -> io::Result<()> {
        let mut written = Ok(());
        self.fold.finish(|change| {
            if written.is_ok() {
                written = self.lines.draw(out, change);
            }
        });
        written?;
        for prompt in self.fold.waiting() {
            for block in &prompt.blocks {
                self.lines.prompt(out, &block.text())?;
            }
            let remark = "[waiting, and not run so far]";
            self.lines.line(out, &Style::new().yellow(), remark)?;
        }
        self.end_line(out)
    }

    pub fn line(&mut self, out: &mut impl Write, style: &Style, line: &str) -> io::Result<()> {
        self.lines.line(out, style, line)
    }

    pub fn end_line(&mut self, out: &mut impl Write) -> io::Result<()> {
        self.lines.end_line(out)
    }

    /// All that is known of the call that a question is about.
    pub fn ask(&mut self, out: &mut impl Write, style: &Style, call: &Value) -> io::Result<()> {
        let call = self.fold.describe(call);
        let title = one_line(&escaped(call.name()));
        self.lines.line(out, style, &format!("Allow {title}?"))?;
        self.lines.details(out, &call)
    }
}

/// All that is known of a call, behind a word for what is done with it.
pub fn write_call(out: &mut impl Write, verb: &str, call: &ToolCall) -> io::Result<()> {
    let (mut lines, title) = (Transcript::whole().lines, one_line(&escaped(call.name())));
    lines.line(out, &Style::new(), &format!("{verb}: {title}"))?;
    lines.details(out, call)
}

impl Lines {
    fn details(&mut self, out: &mut impl Write, call: &ToolCall) -> io::Result<()> {
        let input = call.input.iter().map(|input| input.get());
        for line in input.chain(call.texts().iter().flat_map(|text| text.lines())) {
            self.indented(out, "", &escaped(line))?;
        }
        diff_lines(call).try_for_each(|(mark, line)| self.indented(out, mark, &escaped(line)))
    }

    fn draw(&mut self, out: &mut impl Write, change: Change<'_>) -> io::Result<()> {
        if let Some((item, text)) = self.floor.text(&change) {
            self.stream(out, item, &text)?;
        }
        match change {
            Change::Began(item) => match &item.body {
                Body::Message(own) | Body::Thought(own) if own.continues => {
                    self.streaming = self.streaming.map(|_| item.offset);
                    Ok(())
                }
                Body::ToolCall(call) if !call.is_amendment => {
                    let line = format!("* {}", one_line(call.name()));
                    self.line(out, &Style::new().cyan(), &line)
                }
                Body::Question(question) => {
                    let line = format!("? permission asked: {}", one_line(question.call.name()));
                    self.line(out, &Style::new().yellow(), &line)
                }
                Body::Plan(plan) => self.plan(out, plan),
                _ => Ok(()),
            },
            Change::Revised(Item {
                body: Body::Plan(plan),
                ..
            }) => self.plan(out, plan),
            Change::Whole(item) => self.whole(out, &item),
            _ => Ok(()),
        }
    }

    fn whole(&mut self, out: &mut impl Write, item: &Item) -> io::Result<()> {
        if let Some((style, remark)) = remark(item) {
            self.line(out, &style, &remark)?;
        }
        match &item.body {
            Body::ToolCall(call) => self.tool(out, call),
            Body::Question(question) => (question.verdict.iter()).try_for_each(|own| {
                self.line(out, &Style::new().yellow(), &format!("  {}", verdict(own)))
            }),
            Body::Compaction(own) => {
                (own.summary.text().lines()).try_for_each(|line| self.indented(out, "", line))
            }
            Body::Ending(Ending::Failed {
                details: Some(details),
                ..
            }) => (details.lines()).try_for_each(|line| self.indented(out, "", line)),
            Body::Ending(_) => self.end_line(out),
            Body::Note(Note::Mode(mode)) => {
                self.line(out, &Style::new().dim(), &format!("[mode: {mode}]"))
            }
            _ => Ok(()),
        }
    }

    fn line(&mut self, out: &mut impl Write, style: &Style, line: &str) -> io::Result<()> {
        self.end_line(out)?;
        writeln!(out, "{}", style.apply_to(printable(line)))
    }

    fn end_line(&mut self, out: &mut impl Write) -> io::Result<()> {
        self.streaming = None;
        if std::mem::replace(&mut self.at_line_start, true) {
            Ok(())
        } else {
            writeln!(out)
        }
    }

    fn indented(&mut self, out: &mut impl Write, mark: &str, line: &str) -> io::Result<()> {
        self.line(out, &Style::new().dim(), &format!("    {mark}{line}"))
    }

    fn prompt(&mut self, out: &mut impl Write, text: &str) -> io::Result<()> {
        self.line(out, &Style::new().bold(), &format!("> {text}"))
    }

    fn stream(&mut self, out: &mut impl Write, item: &Item, text: &str) -> io::Result<()> {
        let style = match item.body {
            Body::Prompt(_) => return self.prompt(out, text),
            Body::Message(_) => Style::new(),
            Body::Thought(_) => Style::new().dim().italic(),
            _ => return Ok(()),
        };
        if self.streaming != Some(item.offset) {
            self.end_line(out)?;
            self.streaming = Some(item.offset);
        }
        self.at_line_start = text.ends_with('\n');
        write!(out, "{}", style.apply_to(printable(text)))
    }

    fn plan(&mut self, out: &mut impl Write, plan: &Plan) -> io::Result<()> {
        let style = Style::new().cyan();
        (plan.text.lines()).try_for_each(|line| self.line(out, &style, line))?;
        plan.steps.iter().try_for_each(|step| {
            let line = format!("{}{}", check_box(step.status), one_line(&step.text));
            self.line(out, &style, &line)
        })
    }

    fn tool(&mut self, out: &mut impl Write, call: &ToolCall) -> io::Result<()> {
        let output = call.output();
        let style = match call.status {
            _ if call.is_amendment && output.is_empty() => return Ok(()),
            Status::Completed => Style::new().green(),
            Status::Failed => Style::new().red(),
            _ if output.is_empty() => return Ok(()),
            _ => Style::new().yellow(),
        };
        let (status, title) = (call.status.as_str(), one_line(call.name()));
        self.line(out, &style, &format!("  {status}: {title}"))?;
        let printed = output.iter().flat_map(|text| text.lines());
        let mut lines = printed.map(|line| ("", line)).chain(diff_lines(call));
        (lines.by_ref().take(self.output_lines))
            .try_for_each(|(mark, line)| self.indented(out, mark, line))?;
        match lines.count() {
            0 => Ok(()),
            more => self.indented(out, "", &format!("… {more} more lines, in `rejoin log`")),
        }
    }
}

fn diff_lines(call: &ToolCall) -> impl Iterator<Item = (&'static str, &str)> {
    call.diffs().flat_map(|diff| {
        let old = diff.old.as_deref().unwrap_or_default().lines();
        let (old, new) = (old.map(|line| ("- ", line)), diff.new.lines());
        let lines = old.chain(new.map(|line| ("+ ", line)));
        [("", diff.path.as_str())].into_iter().chain(lines)
    })
}

pub fn check_box(status: Status) -> &'static str {
    match status {
        Status::Completed => "[x] ",
        Status::InProgress => "[>] ",
        _ => "[ ] ",
    }
}

pub fn verdict(verdict: &Verdict) -> String {
    let word = if verdict.is_allowed {
        "allowed"
    } else if verdict.is_withdrawn {
        "withdrawn"
    } else {
        "denied"
    };
    match &verdict.actor {
        Some(actor) => format!("{word} by {}", one_line(actor)),
        None => word.to_owned(),
    }
}

/// What is said in brackets of an item that is whole.
pub fn remark(item: &Item) -> Option<(Style, String)> {
    let (dim, yellow, red) = (
        Style::new().dim(),
        Style::new().yellow(),
        Style::new().red(),
    );
    let (style, words) = match &item.body {
        Body::Ending(ending) => match ending {
            Ending::Stopped(reason) => (yellow, format!("stopped: {reason}")),
            Ending::Cancelled(_) => (yellow, "cancelled".to_owned()),
            Ending::NotRun(why) => (yellow, format!("not run: {why}")),
            Ending::LeftBehind(copy) => (yellow, format!("cut short by the {copy}")),
            Ending::Orphaned { .. } => (
                red,
                "cut short: the process that ran this turn died".to_owned(),
            ),
            Ending::Failed { error, .. } => (red, error.clone()),
            _ => return None,
        },
        Body::Plan(plan) if plan.is_removed => (dim, "the plan was withdrawn".to_owned()),
        Body::Compaction(compaction) => (dim, compaction.headline()),
        Body::Note(Note::Forked(origin)) => (dim, format!("forked from {origin}")),
        Body::Note(Note::Redacted) => (dim, "secrets were redacted".to_owned()),
        Body::Note(Note::Lost) => (red, format!("record {} was lost", item.offset)),
        Body::Note(Note::Notice(notice)) => (yellow, notice.clone()),
        _ => return None,
    };
    Some((style, format!("[{words}]")))
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
