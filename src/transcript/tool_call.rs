//! All that has been said of one tool call.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::value::RawValue;

use super::content::{Diff, Part};
use super::fields::{Fields, text_of};
use super::text::without_colours;

/// How far a tool call, a step of a plan or a compaction has come.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// It has not begun.
    #[default]
    Pending,
    /// It is running.
    InProgress,
    /// It has succeeded.
    Completed,
    /// It has failed.
    Failed,
    /// It was cancelled, or its turn ended first.
    Unfinished,
}

impl Status {
    pub(super) fn of(fields: &Fields<'_>) -> Option<Self> {
        Some(match &*fields.text("status")? {
            "pending" => Self::Pending,
            "in_progress" => Self::InProgress,
            "completed" => Self::Completed,
            "failed" => Self::Failed,
            "cancelled" => Self::Unfinished,
            _ => return None,
        })
    }

    /// ACP's name for it, or `unfinished`.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::InProgress => "in_progress",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Unfinished => "unfinished",
        }
    }

    /// Whether it is neither pending nor running.
    pub const fn has_ended(self) -> bool {
        !matches!(self, Self::Pending | Self::InProgress)
    }
}

/// A tool call, with all of its updates applied.
#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ToolCall {
    /// The agent's id for it. Some agents use one again in a later turn.
    pub id: String,
    /// What it does, in the agent's words.
    pub title: Option<String>,
    /// How far it has come.
    pub status: Status,
    /// Whether an earlier item has the call, which had completed or failed. This one has only its
    /// title and what one later update said.
    pub is_amendment: bool,
    /// Its `rawInput`.
    pub input: Option<Box<RawValue>>,
    /// Its `locations`.
    pub locations: Option<Box<RawValue>>,
    /// Its output and diffs, as they were stored.
    pub content: Vec<Part>,
    /// A command's output that the agent has streamed, without colours.
    pub streamed: String,
    /// Its `rawOutput`.
    pub raw_output: Option<Box<RawValue>>,
}

impl ToolCall {
    /// An update gives only what has changed. Returns whether it gave anything.
    pub(super) fn merge(&mut self, update: &Fields<'_>) -> bool {
        let mut has_changed = false;
        if let Some(title) = update.string("title") {
            (self.title, has_changed) = (Some(title), true);
        }
        if let Some(parts) = update.list("content") {
            (self.content, has_changed) = (parts.into_iter().map(Part::of).collect(), true);
        }
        for (name, field) in [
            ("rawInput", &mut self.input),
            ("locations", &mut self.locations),
            ("rawOutput", &mut self.raw_output),
        ] {
            if let Some(raw) = update.raw(name) {
                (*field, has_changed) = (Some(raw.to_owned()), true);
            }
        }
        has_changed
    }

    /// Its title, or "a tool".
    pub fn name(&self) -> &str {
        self.title.as_deref().unwrap_or("a tool")
    }

    /// The changes that it makes to files.
    pub fn diffs(&self) -> impl Iterator<Item = &Diff> {
        self.content.iter().filter_map(|part| match part {
            Part::Diff(diff) => Some(diff),
            _ => None,
        })
    }

    /// The [text](super::Block::text) of each block in its content, exactly as it was stored.
    pub fn texts(&self) -> Vec<Cow<'_, str>> {
        let texts = self.content.iter().filter_map(|part| match part {
            Part::Block(block) => Some(block.text()),
            _ => None,
        });
        texts.collect()
    }

    /// What it printed, without colours: its content's text, and what was streamed. With neither,
    /// it is the `rawOutput`, which most agents fill with a copy.
    pub fn output(&self) -> Vec<Cow<'_, str>> {
        let texts = self
            .texts()
            .into_iter()
            .chain([self.streamed.as_str().into()]);
        let texts = texts.chain(self.raw_output_text());
        texts
            .filter(|text| !text.trim().is_empty())
            .map(|text| match text {
                Cow::Borrowed(text) => without_colours(text),
                Cow::Owned(text) => without_colours(&text).into_owned().into(),
            })
            .collect()
    }

    /// The `rawOutput` as text, if nothing else tells what came of the call.
    fn raw_output_text(&self) -> Option<Cow<'_, str>> {
        let tells = |part: &Part| match part {
            Part::Block(block) => !block.text().trim().is_empty(),
            Part::Diff(_) => self.status != Status::Failed,
            Part::Other(_) => false,
        };
        let raw = self.raw_output.as_deref()?.get();
        if !self.streamed.is_empty() || self.content.iter().any(tells) || raw == "{}" {
            return None;
        }
        let fields = Fields::of(raw);
        let text = |name: &&str| fields.text(name).filter(|text| !text.trim().is_empty());
        let whole = ["formatted_output", "aggregated_output"]
            .iter()
            .find_map(text);
        let pieces = || {
            let names = ["output", "stdout", "stderr", "error"];
            let pieces: Vec<_> = names.iter().filter_map(text).collect();
            (!pieces.is_empty()).then(|| pieces.join("\n").into())
        };
        text_of(raw).or(whole).or_else(pieces).or(Some(raw.into()))
    }

    pub(super) fn bytes(&self) -> usize {
        let raw = [&self.input, &self.locations, &self.raw_output];
        let raw = raw.into_iter().flatten().map(|raw| raw.get().len());
        let parts = raw.chain(self.content.iter().map(Part::bytes));
        self.id.len() + self.name().len() + self.streamed.len() + parts.sum::<usize>()
    }
}
