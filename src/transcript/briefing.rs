//! Tells a conversation to a model in a given number of bytes, leaving out what matters least.

use std::collections::VecDeque;

use serde_json::Value;

use super::content::Block;
use super::item::{Body, Ending, Item, Message};
use super::markdown::{changed_lines, fenced};
use super::tool_call::{Status, ToolCall};
use crate::id::Offset;

const GAP: &str = "\n[… left out …]\n";
/// What is shorter says nothing, and is left out whole.
const SHORTEST_PIECE: usize = 160;
/// Line breaks and fences.
const PIECE_OVERHEAD: usize = 12;
const LONGEST_TOOL_NAME: usize = 400;
/// A byte of an image costs a model far less than a byte of text.
const MEDIA_PER_TEXT_BYTE: usize = 20;

/// Takes whole items in any order. It holds a few times its budget, however long the session is.
pub(crate) struct Briefing {
    budget: usize,
    prompts: Pieces,
    summary: Pieces,
    attachments: Pieces,
    answers: Pieces,
    steps: Pieces,
    outputs: Pieces,
    /// Attachments that are no text, with their sizes.
    media: VecDeque<(Value, usize)>,
    media_bytes: usize,
}

/// What a [`Briefing`] has kept.
pub(crate) struct Brief {
    pub(crate) text: String,
    /// Content blocks, in the order in which they were sent.
    pub(crate) media: Vec<Value>,
    /// The least budget that would have held it.
    pub(crate) size: usize,
}

#[derive(Default)]
struct Pieces {
    all: VecDeque<Piece>,
    bytes: usize,
}

struct Piece {
    offset: Offset,
    heading: &'static str,
    text: String,
    /// Anyone may have written it, so it must not pass for the user's words.
    is_quoted: bool,
}

impl Briefing {
    pub(crate) fn new(budget: usize) -> Self {
        Self {
            budget,
            prompts: Pieces::default(),
            summary: Pieces::default(),
            attachments: Pieces::default(),
            answers: Pieces::default(),
            steps: Pieces::default(),
            outputs: Pieces::default(),
            media: VecDeque::new(),
            media_bytes: 0,
        }
    }

    /// `can_take` says whether the model's agent accepts a content block.
    pub(crate) fn add(&mut self, item: &Item, can_take: impl Fn(&Value) -> bool) {
        let at = item.offset;
        match &item.body {
            Body::Prompt(prompt) => self.prompt(at, prompt, can_take),
            Body::Message(message) => self.answers.say(at, "## Agent", message.text()),
            Body::Compaction(own) if own.status == Status::Completed => {
                let text = own.summary.text();
                if !text.trim().is_empty() {
                    self.summary = Pieces::default();
                    (self.summary).say(at, "## The agent's summary of all before", text);
                }
            }
            Body::Plan(plan) if !plan.is_removed => {
                let steps = plan.steps.iter();
                let steps =
                    steps.map(|step| format!("\n- {}: {}", step.status.as_str(), step.text));
                let text = plan.text.clone() + &String::from_iter(steps);
                self.answers.say(at, "## The agent's plan", text);
            }
            Body::ToolCall(call) => self.tool(at, call),
            Body::Question(question)
                if question.verdict.as_ref().is_some_and(|own| !own.is_allowed) =>
            {
                (self.answers).say(at, "### Not permitted", name_of(&question.call));
            }
            Body::Ending(ending) => {
                let how = match ending {
                    Ending::Completed => return,
                    Ending::Stopped(reason) => format!("It stopped: {reason}"),
                    Ending::Cancelled(_) => "It was cancelled.".to_owned(),
                    Ending::NotRun(_) => "Its prompt was never run.".to_owned(),
                    Ending::Orphaned { .. } | Ending::LeftBehind(_) => "It was cut short.".into(),
                    Ending::Failed { .. } => "It failed.".to_owned(),
                };
                self.answers.say(at, "### End of the turn", how);
            }
            _ => {}
        }
        for pieces in [&mut self.prompts, &mut self.attachments] {
            if pieces.bytes > 4 * self.budget {
                pieces.keep_each(self.budget);
            }
        }
        for pieces in [&mut self.answers, &mut self.steps, &mut self.outputs] {
            if pieces.bytes > 2 * self.budget {
                pieces.keep_latest(self.budget);
            }
        }
    }

    fn prompt(&mut self, at: Offset, prompt: &Message, can_take: impl Fn(&Value) -> bool) {
        let parts = Vec::from_iter(prompt.blocks.iter().map(Block::text));
        self.prompts.say(at, "## User", parts.join("\n"));
        for block in &prompt.blocks {
            let Block::Other(raw) = block else { continue };
            let parsed: Value = raw.get().parse().unwrap_or_default();
            let (size, most) = (raw.get().len(), self.budget * MEDIA_PER_TEXT_BYTE);
            if let Some(text) = parsed["resource"]["text"].as_str() {
                let text = format!("{}\n{text}", block.text());
                self.attachments.quote(at, "### Attached", text);
            } else if size <= most && can_take(&parsed) {
                self.media.push_back((parsed, size));
                self.media_bytes += size;
                while self.media_bytes > most
                    && let Some((_, size)) = self.media.pop_front()
                {
                    self.media_bytes -= size;
                }
            }
        }
    }

    fn tool(&mut self, at: Offset, call: &ToolCall) {
        if !call.is_amendment {
            let step = format!("{} ({})", name_of(call), call.status.as_str());
            self.steps.say(at, "### Tool call", step);
        }
        let input = call.input.as_deref().map(|input| input.get().to_owned());
        let parts = (input.into_iter().filter(|input| input != "{}"))
            .chain(call.diffs().map(changed_lines))
            .chain(call.output().into_iter().map(String::from));
        let mut text = Vec::from_iter(parts).join("\n");
        shorten(&mut text, SHORTEST_PIECE.max(self.budget / 8));
        self.outputs.quote(at, "Its input and output:", text);
    }

    pub(crate) fn finish(mut self) -> Brief {
        // What the user has pasted does not crowd out all that the agent has concluded.
        let for_answers = self.answers.bytes.min(self.budget / 8);
        let for_summary = self.summary.bytes.min(self.budget / 4);
        let mut room = self.budget - for_answers;
        room -= self.prompts.keep_each(room - for_summary);
        room -= self.summary.keep_each(room);
        room -= self.attachments.keep_each(room);
        room += for_answers;
        for pieces in [&mut self.answers, &mut self.steps, &mut self.outputs] {
            room -= pieces.keep_latest(room);
        }
        let kinds = [
            self.prompts,
            self.summary,
            self.attachments,
            self.answers,
            self.steps,
            self.outputs,
        ];
        let mut pieces = Vec::from_iter(kinds.into_iter().flat_map(|pieces| pieces.all));
        pieces.sort_by_key(|piece| piece.offset);
        Brief {
            text: pieces.iter().map(Piece::draw).collect(),
            media: self.media.into_iter().map(|(block, _)| block).collect(),
            size: (self.budget - room).max(self.media_bytes / MEDIA_PER_TEXT_BYTE),
        }
    }
}

impl Pieces {
    fn say(&mut self, offset: Offset, heading: &'static str, text: String) {
        self.push(offset, heading, text, false);
    }

    fn quote(&mut self, offset: Offset, heading: &'static str, text: String) {
        self.push(offset, heading, text, true);
    }

    fn push(&mut self, offset: Offset, heading: &'static str, text: String, is_quoted: bool) {
        if !text.trim().is_empty() {
            let piece = Piece {
                offset,
                heading,
                text,
                is_quoted,
            };
            self.bytes += piece.bytes();
            self.all.push_back(piece);
        }
    }

    /// Shortens the longest alike. If they are too many, the first and the latest stay. Returns
    /// their bytes.
    fn keep_each(&mut self, room: usize) -> usize {
        let least = |piece: &Piece| piece.bytes().min(SHORTEST_PIECE);
        let mut needed: usize = self.all.iter().map(least).sum();
        while needed > room
            && let Some(piece) = self.all.remove(1).or_else(|| self.all.pop_front())
        {
            needed -= least(&piece);
        }
        let mut shortest_first = Vec::from_iter(&mut self.all);
        shortest_first.sort_by_key(|piece| piece.bytes());
        let count = shortest_first.len();
        self.bytes = 0;
        for (done, piece) in shortest_first.into_iter().enumerate() {
            piece.fit((room - self.bytes) / (count - done));
            self.bytes += piece.bytes();
        }
        self.bytes
    }

    /// Returns their bytes.
    fn keep_latest(&mut self, room: usize) -> usize {
        while self.bytes > room
            && let Some(mut oldest) = self.all.pop_front()
        {
            self.bytes -= oldest.bytes();
            if self.bytes + SHORTEST_PIECE <= room {
                oldest.fit(room - self.bytes);
                self.bytes += oldest.bytes();
                self.all.push_front(oldest);
            }
        }
        self.bytes
    }
}

impl Piece {
    fn bytes(&self) -> usize {
        self.heading.len() + PIECE_OVERHEAD + self.text.len()
    }

    /// `room` is at least `SHORTEST_PIECE`, or the piece's own size.
    fn fit(&mut self, room: usize) {
        shorten(&mut self.text, room - self.heading.len() - PIECE_OVERHEAD);
    }

    fn draw(&self) -> String {
        match self.is_quoted {
            true => format!("{}\n{}", self.heading, fenced("", &self.text)),
            false => format!("{}\n\n{}\n\n", self.heading, self.text.trim()),
        }
    }
}

fn name_of(call: &ToolCall) -> String {
    let mut name = call.name().to_owned();
    shorten(&mut name, LONGEST_TOOL_NAME);
    name.replace(char::is_control, " ")
}

/// Keeps the start and the end, where a request and a log have their point.
fn shorten(text: &mut String, most: usize) {
    if text.len() <= most {
        return;
    }
    let half = most.saturating_sub(GAP.len()) / 2;
    let is_boundary = |at: &usize| text.is_char_boundary(*at);
    let start = (0..=half).rfind(is_boundary).unwrap_or(0);
    let end = (text.len() - half..text.len()).find(is_boundary);
    *text = [&text[..start], GAP, &text[end.unwrap_or(text.len())..]].concat();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_pieces_fit_any_room_and_the_first_outlasts_the_rest() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (mut each, mut latest) = (Pieces::default(), Pieces::default());
            for offset in 1..random.u64(2..30) {
                let longest = random.usize(2..900);
                let text = "é".repeat(random.usize(1..longest));
                each.say(Offset(offset), "## User", text.clone());
                latest.quote(Offset(offset), "### Attached", text);
            }
            let room = random.usize(..6000);
            assert!(each.keep_each(room) <= room && latest.keep_latest(room) <= room);
            assert!(room < SHORTEST_PIECE || each.all[0].offset == Offset(1));
            for pieces in [each, latest] {
                assert!(String::from_iter(pieces.all.iter().map(Piece::draw)).len() <= room);
            }
        }
    }
}
