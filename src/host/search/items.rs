//! Takes from each item the text that a person would have read.

use serde_json::value::RawValue;

use super::found::MatchSource;
use super::streams::{Speaker, Streams};
use crate::journal::Record;
use crate::transcript::strings::{Strings, unescape};
use crate::transcript::{Block, Body, Change, Ending, Item, Note, Part, ToolCall, without_colours};

/// `record` is the one that made the change.
#[inline]
pub(super) fn take(change: Change<'_>, record: &Record<'_>, streams: &mut Streams<'_>) {
    let Change::Text(item, text) = change else {
        return Lines { record, streams }.change(&change);
    };
    let hash = |id: Option<&str>| id.map_or(0, |id| crc_fast::crc32_iscsi(id.as_bytes()));
    let (source, part) = match &item.body {
        Body::Message(own) => (
            MatchSource::Answer,
            hash(own.id.as_deref()) ^ hash(own.author.as_deref()),
        ),
        Body::Thought(own) => (
            MatchSource::Thought,
            hash(own.id.as_deref()) ^ hash(own.author.as_deref()),
        ),
        Body::ToolCall(call) => (MatchSource::Tool, hash(Some(&call.id))),
        _ => return,
    };
    let turn = item.turn;
    streams.add(Speaker { turn, source, part }, record, text.as_bytes());
}

/// Adds text that is whole, and not streamed.
struct Lines<'a, 'b> {
    record: &'a Record<'a>,
    streams: &'a mut Streams<'b>,
}

impl Lines<'_, '_> {
    fn change(&mut self, change: &Change<'_>) {
        match change {
            Change::Began(item) => {
                if matches!(&item.body, Body::ToolCall(call) if !call.is_amendment) {
                    self.streams.pause(item.turn);
                }
                self.item(item);
            }
            Change::Revised(item) => self.item(item),
            Change::Block(item, block) if matches!(item.body, Body::Prompt(_)) => {
                self.block(MatchSource::Prompt, block);
            }
            Change::Whole(item) => match &item.body {
                Body::Compaction(own) => self.text(MatchSource::Thought, &own.summary.text()),
                Body::Ending(_) => self.streams.end_turn(item.turn),
                _ => {}
            },
            Change::Block(..) | Change::Text(..) => {}
        }
    }

    fn item(&mut self, item: &Item) {
        match &item.body {
            Body::Plan(plan) => {
                self.text(MatchSource::Thought, &plan.text);
                for step in &plan.steps {
                    self.text(MatchSource::Thought, &step.text);
                }
            }
            Body::ToolCall(call) => self.tool_call(call),
            Body::Question(question) => self.tool_call(&question.call),
            Body::Ending(Ending::Failed { error, details }) => {
                self.text(MatchSource::Notice, error);
                self.text(MatchSource::Notice, details.as_deref().unwrap_or_default());
            }
            Body::Note(Note::Title(title)) if *title != self.streams.title => {
                self.streams.title.clone_from(title);
                self.text(MatchSource::Title, title);
            }
            Body::Note(Note::Notice(notice)) => self.text(MatchSource::Notice, notice),
            _ => {}
        }
    }

    fn tool_call(&mut self, call: &ToolCall) {
        let source = MatchSource::Tool;
        self.text(source, call.title.as_deref().unwrap_or_default());
        for raw in [&call.input, &call.locations].into_iter().flatten() {
            self.strings(source, raw, |_| true);
        }
        for part in &call.content {
            match part {
                Part::Block(block) => self.block(source, block),
                Part::Diff(diff) => {
                    for text in [
                        &diff.path,
                        diff.old.as_deref().unwrap_or_default(),
                        &diff.new,
                    ] {
                        self.text(source, text);
                    }
                }
                Part::Other(_) => {}
            }
        }
        if call.is_amendment {
            self.text(source, &call.streamed);
        }
        if let Some(raw) = &call.raw_output {
            self.strings(source, raw, |_| true);
        }
    }

    fn block(&mut self, source: MatchSource, block: &Block) {
        match block {
            Block::Text(text) => self.text(source, text),
            Block::Other(raw) => self.strings(source, raw, |key| matches!(key, "text" | "uri")),
        }
    }

    fn strings(&mut self, source: MatchSource, raw: &RawValue, is_text: impl Fn(&str) -> bool) {
        let mut text = String::new();
        for member in Strings::new(raw.get()).filter(|member| is_text(member.key)) {
            text.clear();
            unescape(member.value, &mut text);
            self.text(source, &text);
        }
    }

    fn text(&mut self, source: MatchSource, text: &str) {
        // Apart from what is streamed, which it would break.
        let (turn, part) = (self.record.turn(), 1);
        if !text.is_empty() {
            let text = without_colours(text);
            self.streams
                .add_line(Speaker { turn, source, part }, self.record, text.as_bytes());
        }
    }
}
