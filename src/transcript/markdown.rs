//! Draws a session's items as a conversation in Markdown.

use serde_json::Value;

use super::change::Change;
use super::content::Diff;
use super::item::{Body, Ending, Item, Message, Note, Plan};
use super::text::printable;
use super::tool_call::{Status, ToolCall};
use crate::id::TurnId;

/// A longer line of a message is broken.
const LONGEST_LINE: usize = 1 << 20;
/// A longer input is not indented.
const LONGEST_INPUT: usize = 256 << 10;

/// Takes a fold's changes, and collects text that the caller takes away as it likes.
#[derive(Default)]
pub(crate) struct Markdown {
    pub(crate) text: String,
    block: Block,
    /// What has come of a message's present line.
    line: String,
    /// The fence of the code block that a message is in.
    fence: Option<String>,
    has_agent_heading: bool,
    /// The turn of the latest prompt.
    turn: Option<TurnId>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Block {
    #[default]
    Between,
    Prompt,
    Message,
    Thought,
}

impl Markdown {
    pub(crate) fn heading(&mut self, title: &str) {
        self.paragraph(&format!("# {}", inline(title)));
    }

    pub(crate) fn draw(&mut self, change: Change<'_>) {
        match change {
            Change::Began(item) | Change::Revised(item) => match &item.body {
                Body::Plan(plan) => self.plan(plan),
                Body::Question(question) => {
                    self.begin_agent();
                    self.remark(&format!("Permission asked: {}", question.call.name()));
                }
                _ => {}
            },
            Change::Whole(item) => self.whole(&item),
            Change::Text(..) | Change::Block(..) => {}
        }
    }

    /// A prompt that has been accepted and has not begun.
    pub(crate) fn waiting(&mut self, prompt: &Message) {
        self.paragraph("## User");
        self.prompt(prompt);
        self.remark("Waiting, and not run so far");
    }

    fn whole(&mut self, item: &Item) {
        match &item.body {
            Body::Prompt(prompt) => {
                match item
                    .turn
                    .filter(|turn| self.turn.replace(*turn) != Some(*turn))
                {
                    Some(turn) => self.paragraph(&format!("## User (turn {turn})")),
                    None if self.has_agent_heading => self.paragraph("## User"),
                    None => {}
                }
                self.has_agent_heading = false;
                self.prompt(prompt);
            }
            Body::Message(message) => self.message(Block::Message, message),
            Body::Thought(thought) => self.message(Block::Thought, thought),
            Body::Plan(plan) if plan.is_removed => self.remark("The plan was withdrawn"),
            Body::ToolCall(call) if call.is_amendment && call.output().is_empty() => {}
            Body::ToolCall(call) => self.tool(call),
            Body::Question(question) => match &question.verdict {
                Some(verdict) if verdict.is_allowed => self.remark("Allowed"),
                Some(verdict) if verdict.is_withdrawn => self.remark("Withdrawn"),
                Some(_) => self.remark("Denied"),
                None => {}
            },
            Body::Compaction(compaction) => {
                self.begin_agent();
                self.remark(&compaction.headline());
                self.message(Block::Thought, &compaction.summary);
            }
            Body::Ending(ending) => self.ending(ending),
            Body::Note(Note::Forked(origin)) => self.remark(&format!("Forked from {origin}")),
            Body::Note(Note::Redacted) => self.remark("Secrets were redacted"),
            Body::Note(Note::Lost) => self.remark(&format!("Record {} was lost", item.offset)),
            Body::Note(Note::Notice(notice)) => self.remark(notice),
            Body::Plan(_) | Body::Note(_) => {}
        }
    }

    fn prompt(&mut self, prompt: &Message) {
        for block in &prompt.blocks {
            self.stream(Block::Prompt, &block.text());
            self.end_block();
        }
    }

    fn message(&mut self, block: Block, message: &Message) {
        if !message.continues {
            self.end_block();
        }
        for part in &message.blocks {
            self.stream(block, &part.text());
        }
    }

    fn plan(&mut self, plan: &Plan) {
        self.begin_agent();
        self.end_block();
        self.stream(Block::Message, &plan.text);
        let steps = plan.steps.iter().map(|step| {
            let is_done = step.status == Status::Completed;
            format!(
                "- [{}] {}",
                if is_done { 'x' } else { ' ' },
                inline(&step.text)
            )
        });
        match steps.collect::<Vec<_>>().join("\n") {
            list if list.is_empty() => self.end_block(),
            list => self.paragraph(&list),
        }
    }

    fn ending(&mut self, ending: &Ending) {
        match ending {
            Ending::Completed => self.end_block(),
            Ending::Stopped(reason) => self.remark(&format!("Stopped: {reason}")),
            Ending::Cancelled(_) => self.remark("Cancelled"),
            Ending::NotRun(why) => self.remark(&format!("Not run: {why}")),
            Ending::Orphaned { .. } | Ending::LeftBehind(_) => self.remark("Cut short"),
            Ending::Failed { error, details } => {
                self.remark(&format!("Failed: {error}"));
                self.text
                    .push_str(&fenced("", details.as_deref().unwrap_or_default()));
            }
        }
    }

    fn tool(&mut self, call: &ToolCall) {
        let status = match call.status.has_ended() {
            true => call.status,
            false => Status::Unfinished,
        };
        self.begin_agent();
        self.paragraph(&format!(
            "**Tool:** {} ({})",
            inline(call.name()),
            status.as_str()
        ));
        if let Some(input) = call.input.as_deref().map(|input| input.get()) {
            let short = Some(input).filter(|input| input.len() <= LONGEST_INPUT);
            match short.and_then(|input| input.parse::<Value>().ok()) {
                Some(Value::Object(fields)) if fields.is_empty() => {}
                Some(value) => self.text.push_str(&fenced("json", &format!("{value:#}"))),
                None => self.text.push_str(&fenced("json", input)),
            }
        }
        self.text.extend(call.diffs().map(changed_lines));
        self.text
            .extend(call.output().iter().map(|text| fenced("", text)));
    }

    fn stream(&mut self, block: Block, chunk: &str) {
        if chunk.is_empty() {
            return;
        }
        if self.block != block {
            self.end_block();
            if block != Block::Prompt {
                self.begin_agent();
            }
            self.block = block;
        }
        for piece in chunk.split_inclusive('\n') {
            self.line.push_str(piece);
            if piece.ends_with('\n') || self.line.len() > LONGEST_LINE {
                self.end_line();
            }
        }
    }

    fn end_line(&mut self) {
        let line = std::mem::take(&mut self.line);
        let line = printable(line.trim_end_matches(['\r', '\n'])).into_owned();
        let start = line.trim_start();
        let mark = start.chars().next().filter(|c| matches!(c, '`' | '~'));
        let rest = mark.map_or(start, |mark| start.trim_start_matches(mark));
        let run = &start[..start.len() - rest.len()];
        let shown = match &self.fence {
            Some(fence) => {
                if run.starts_with(fence.as_str()) && rest.trim().is_empty() {
                    self.fence = None;
                }
                line
            }
            None if run.len() >= 3 && !rest.contains('`') => {
                self.fence = Some(line[..line.len() - rest.len()].trim_start().to_owned());
                without_tags(&line)
            }
            None => without_tags(&line),
        };
        let quote = if self.block == Block::Thought {
            "> "
        } else {
            ""
        };
        self.text.extend([quote, &shown, "\n"]);
    }

    pub(crate) fn end_block(&mut self) {
        if self.block == Block::Between {
            return;
        }
        if !self.line.is_empty() {
            self.end_line();
        }
        // A code block that was cut short would swallow the rest of the conversation.
        if let Some(fence) = self.fence.clone() {
            self.line = fence;
            self.end_line();
        }
        self.text.push('\n');
        self.block = Block::Between;
    }

    fn begin_agent(&mut self) {
        if !std::mem::replace(&mut self.has_agent_heading, true) {
            self.paragraph("## Agent");
        }
    }

    fn remark(&mut self, remark: &str) {
        self.paragraph(&format!("*{}*", inline(remark)));
    }

    fn paragraph(&mut self, paragraph: &str) {
        self.end_block();
        self.text.extend([paragraph, "\n\n"]);
    }
}

pub(super) fn changed_lines(Diff { path, old, new }: &Diff) -> String {
    let mut diff = format!("--- {path}\n+++ {path}\n");
    let old: Vec<&str> = old.as_deref().unwrap_or_default().lines().collect();
    let new: Vec<&str> = new.lines().collect();
    // Some agents send the whole file twice.
    let is_same = |(old, new): &(&&str, &&str)| old == new;
    let head = old.iter().zip(&new).take_while(is_same).count();
    let (old, new) = (&old[head..], &new[head..]);
    let tail = old.iter().rev().zip(new.iter().rev());
    let tail = tail.take_while(is_same).count();
    for (mark, lines) in [("-", old), ("+", new)] {
        for line in &lines[..lines.len() - tail] {
            diff.extend([mark, line, "\n"]);
        }
    }
    fenced("diff", &diff)
}

/// A code block that nothing in `code` can end.
pub(super) fn fenced(language: &str, code: &str) -> String {
    if code.trim().is_empty() {
        return String::new();
    }
    let code = printable(code.trim_end());
    let longest = code.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}{language}\n{code}\n{fence}\n\n")
}

/// Text that is not Markdown, on one line.
fn inline(text: &str) -> String {
    let words: Vec<&str> = text.split_whitespace().collect();
    let mut escaped = String::new();
    for c in printable(&words.join(" ")).chars() {
        if "\\`*_[]<".contains(c) {
            escaped.push('\\');
        }
        escaped.push(c);
    }
    escaped
}

/// Escapes what would be HTML, but not in a code span, where a backslash would show.
fn without_tags(line: &str) -> String {
    let (mut escaped, mut rest) = (String::new(), line);
    let ticks = |text: &str| text.len() - text.trim_start_matches('`').len();
    while let Some(at) = rest.find(['`', '<', '\\']) {
        escaped.push_str(&rest[..at]);
        rest = &rest[at..];
        let next = rest[1..].chars().next();
        let taken = match (rest.as_bytes()[0], next) {
            (b'\\', Some(c)) if c.is_ascii_punctuation() => 2,
            (b'<', Some(c)) if c.is_ascii_alphabetic() || "/!?".contains(c) => {
                escaped.push('\\');
                1
            }
            (b'`', _) => {
                let open = ticks(rest);
                let mut end = open;
                loop {
                    let Some(at) = rest[end..].find('`') else {
                        break open;
                    };
                    let run = ticks(&rest[end + at..]);
                    end += at + run;
                    if run == open {
                        break end;
                    }
                }
            }
            _ => 1,
        };
        escaped.push_str(&rest[..taken]);
        rest = &rest[taken..];
    }
    escaped + rest
}
