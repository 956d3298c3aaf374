//! Tool calls as rows: a line with the status, a coloured diff, or all that is to be approved.

use std::time::{Duration, Instant};

use console::Style;
use serde_json::Value;
use similar::{Algorithm, ChangeTag};

use super::text::{Paragraph, dim, revealed};
use crate::transcript::{content, one_line, text};

const CONTEXT_LINES: usize = 3;
/// After this long a diff is still right, but no longer the shortest.
const DIFF_PATIENCE: Duration = Duration::from_millis(250);
const MOST_DIFF_ROWS: usize = 40;
const MOST_FAILURE_ROWS: usize = 6;

/// All that has been said of one call. An update or a question gives only what has changed.
#[derive(Clone, Default)]
pub struct Tool(Value);

impl Tool {
    pub fn merge(&mut self, update: &Value) {
        for name in ["toolCallId", "title", "status", "rawInput", "content"] {
            if !update[name].is_null() {
                self.0[name] = update[name].clone();
            }
        }
    }

    pub fn id(&self) -> &str {
        text(&self.0["toolCallId"])
    }

    pub fn title(&self) -> &str {
        self.0["title"].as_str().unwrap_or("a tool")
    }

    pub fn has_ended(&self) -> bool {
        matches!(text(&self.0["status"]), "completed" | "failed")
    }

    pub fn has_failed(&self) -> bool {
        self.0["status"] == "failed"
    }

    pub fn line(&self, width: usize) -> String {
        let (style, mark, word) = match text(&self.0["status"]) {
            "completed" => (Style::new().green(), '✓', ""),
            "failed" => (Style::new().red(), '✗', " failed"),
            "in_progress" => (Style::new().yellow(), '●', " running"),
            _ => (Style::new().dim(), '○', " pending"),
        };
        let title = one_line(self.title());
        let title = console::truncate_str(&title, width.saturating_sub(2 + word.len()), "…");
        format!("{} {title}{}", style.apply_to(mark), dim(word))
    }

    /// What is worth showing under the line of a call that has ended.
    pub fn outcome(&self, width: usize) -> Vec<String> {
        let (mut rows, most) = if self.has_failed() {
            (self.output(width), MOST_FAILURE_ROWS)
        } else {
            (self.diffs(width), MOST_DIFF_ROWS)
        };
        if rows.len() > most {
            let more = rows.drain(most..).count();
            rows.push(dim(&format!("  … {more} more lines, in `rejoin log`")));
        }
        rows
    }

    pub fn whole(&self, width: usize) -> Vec<String> {
        [self.input(width), self.output(width), self.diffs(width)].concat()
    }

    fn parts(&self, kind: &'static str) -> impl Iterator<Item = &Value> {
        let parts = self.0["content"].as_array().into_iter().flatten();
        parts.filter(move |part| part["type"] == kind)
    }

    fn input(&self, width: usize) -> Vec<String> {
        let is_in_a_diff = |value: &Value| {
            let sides = ["path", "oldText", "newText"];
            self.parts("diff")
                .any(|diff| sides.iter().any(|side| diff[side] == *value))
        };
        let fields = match &self.0["rawInput"] {
            Value::Null => return Vec::new(),
            Value::Object(fields) => fields,
            other => return quoted(Style::new(), &plain(other), width),
        };
        let fields = fields.iter().filter(|(_, value)| !is_in_a_diff(value));
        let rows = fields.flat_map(|(name, value)| match name.as_str() {
            "command" => quoted(Style::new().bold(), &format!("$ {}", plain(value)), width),
            _ => quoted(Style::new(), &format!("{name}: {}", plain(value)), width),
        });
        rows.collect()
    }

    fn output(&self, width: usize) -> Vec<String> {
        let texts = self.parts("content").map(|part| content(&part["content"]));
        let rows = texts.flat_map(|text| quoted(Style::new(), text.trim_end_matches('\n'), width));
        rows.collect()
    }

    fn diffs(&self, width: usize) -> Vec<String> {
        let rows = self.parts("diff").flat_map(|part| diff(part, width));
        rows.collect()
    }
}

/// A command's arguments are quoted where a space would hide where one ends.
fn plain(value: &Value) -> String {
    let argument = |value: &Value| match value.as_str() {
        Some(word) if !word.is_empty() && !word.contains([' ', '\t', '\n', '"']) => word.to_owned(),
        _ => value.to_string(),
    };
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(argument).collect::<Vec<_>>().join(" "),
        other => other.to_string(),
    }
}

/// Behind a bar, so that it cannot pass for a line of ours.
fn quoted(style: Style, text: &str, width: usize) -> Vec<String> {
    let bar = dim("  │ ");
    Paragraph::of(style, &revealed(text)).rows(width, &bar, &bar)
}

fn diff(part: &Value, width: usize) -> Vec<String> {
    let lines = |side: &str| -> Vec<&str> { text(&part[side]).split_inclusive('\n').collect() };
    let (old, new) = (lines("oldText"), lines("newText"));
    let deadline = Some(Instant::now() + DIFF_PATIENCE);
    let edits = similar::capture_diff_slices_deadline(Algorithm::Myers, &old, &new, deadline);
    let mut rows = quoted(Style::new().bold(), text(&part["path"]), width);
    for hunk in similar::group_diff_ops(edits, CONTEXT_LINES) {
        let start = hunk.first().map_or(0, |edit| edit.new_range().start) + 1;
        let heading = format!("@@ line {start}");
        rows.extend(quoted(Style::new().cyan(), &heading, width));
        for change in hunk.iter().flat_map(|edit| edit.iter_changes(&old, &new)) {
            let (style, sign) = match change.tag() {
                ChangeTag::Delete => (Style::new().red(), '-'),
                ChangeTag::Insert => (Style::new().green(), '+'),
                ChangeTag::Equal => (Style::new().dim(), ' '),
            };
            let line = format!("{sign} {}", change.value().trim_end_matches('\n'));
            rows.extend(quoted(style, &line, width));
        }
    }
    rows
}
