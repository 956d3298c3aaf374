//! Tool calls as rows: a line with the status, a coloured diff, or all that is to be approved.

use std::borrow::Cow;
use std::time::{Duration, Instant};

use console::Style;
use rejoin::transcript::{Diff, Status, ToolCall};
use serde_json::Value;
use similar::{Algorithm, ChangeTag, DiffOp, DiffTag};

use super::text::{Paragraph, dim, revealed};
use crate::transcript::one_line;

const CONTEXT_LINES: usize = 3;
/// After this long a diff is still right, but no longer the shortest.
const DIFF_PATIENCE: Duration = Duration::from_millis(250);
const MOST_DIFF_ROWS: usize = 40;
const MOST_OUTPUT_ROWS: usize = 4;
const MOST_FAILURE_ROWS: usize = 6;
/// Of a line that is not to be approved, no more is shown.
const LONGEST_LINE: usize = 1024;

type Line<'a> = (Style, &'static str, Cow<'a, str>);

pub fn line(call: &ToolCall, width: usize) -> String {
    let (style, mark, word) = match call.status {
        Status::Completed => (Style::new().green(), '✓', ""),
        Status::Failed => (Style::new().red(), '✗', " failed"),
        Status::InProgress => (Style::new().yellow(), '●', " running"),
        Status::Unfinished => (Style::new().dim(), '○', " unfinished"),
        _ => (Style::new().dim(), '○', " pending"),
    };
    let title = one_line(start_of(call.name()));
    let title = console::truncate_str(&title, width.saturating_sub(2 + word.len()), "…");
    format!("{} {title}{}", style.apply_to(mark), dim(word))
}

/// What is worth showing under the line of a call that has ended. A question may have shown its
/// diff already.
pub fn outcome(call: &ToolCall, was_asked: bool, width: usize) -> Vec<String> {
    let (mut rows, mut most) = (Vec::new(), MOST_OUTPUT_ROWS);
    if call.status == Status::Failed {
        most = MOST_FAILURE_ROWS;
    } else if !was_asked {
        rows = abridged(call.diffs().flat_map(diff), MOST_DIFF_ROWS, width);
    }
    let output = call.output();
    let lines = output.iter().flat_map(|text| text.trim_end().lines());
    let lines = lines.map(|line| (Style::new(), "", line.into()));
    rows.extend(abridged(lines, most, width));
    rows
}

pub fn whole(call: &ToolCall, width: usize) -> Vec<String> {
    let mut rows = input(call, width);
    for text in call.texts() {
        rows.extend(quoted(Style::new(), text.trim_end_matches('\n'), width));
    }
    for (style, sign, line) in call.diffs().flat_map(diff) {
        rows.extend(quoted(style, &format!("{sign}{line}"), width));
    }
    rows
}

/// It lays out only the lines that it shows.
fn abridged<'a>(
    mut lines: impl Iterator<Item = Line<'a>>,
    most: usize,
    width: usize,
) -> Vec<String> {
    let (mut rows, mut more) = (Vec::new(), 0);
    while rows.len() < most
        && let Some((style, sign, line)) = lines.next()
    {
        let shown = start_of(&line);
        more += usize::from(shown.len() < line.len());
        rows.extend(quoted(style, &format!("{sign}{shown}"), width));
    }
    more += rows.drain(most.min(rows.len())..).count() + lines.count();
    if more > 0 {
        rows.push(dim(&format!("  … {more} more lines, in `rejoin log`")));
    }
    rows
}

fn start_of(line: &str) -> &str {
    let end = line.char_indices().nth(LONGEST_LINE);
    end.map_or(line, |(end, _)| &line[..end])
}

fn input(call: &ToolCall, width: usize) -> Vec<String> {
    let Some(input) = call.input.as_deref().map(|input| input.get()) else {
        return Vec::new();
    };
    let is_in_a_diff = |value: &str| {
        (call.diffs()).any(|diff| {
            [Some(&*diff.path), diff.old.as_deref(), Some(&diff.new)].contains(&Some(value))
        })
    };
    let fields = match input.parse() {
        Ok(Value::Object(fields)) => fields,
        Ok(other) => return quoted(Style::new(), &plain(&other), width),
        Err(_) => return quoted(Style::new(), input, width),
    };
    let fields = fields
        .iter()
        .filter(|(_, value)| !value.as_str().is_some_and(is_in_a_diff));
    let rows = fields.flat_map(|(name, value)| match name.as_str() {
        "command" => quoted(Style::new().bold(), &format!("$ {}", plain(value)), width),
        _ => quoted(Style::new(), &format!("{name}: {}", plain(value)), width),
    });
    rows.collect()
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

fn diff(diff: &Diff) -> impl Iterator<Item = Line<'_>> {
    let [old, new] = [diff.old.as_deref().unwrap_or_default(), &diff.new]
        .map(|side| side.split_inclusive('\n').collect::<Vec<_>>());
    let deadline = Some(Instant::now() + DIFF_PATIENCE);
    let edits = similar::capture_diff_slices_deadline(Algorithm::Myers, &old, &new, deadline);
    // Each is a heading's line number, or else a run of lines.
    let mut runs = Vec::new();
    for hunk in similar::group_diff_ops(edits, CONTEXT_LINES) {
        let start = hunk.first().map_or(0, |edit| edit.new_range().start) + 1;
        runs.push((None, start..start + 1));
        for (tag, before, after) in hunk.iter().map(DiffOp::as_tag_tuple) {
            match tag {
                DiffTag::Equal => runs.push((Some(ChangeTag::Equal), before)),
                _ => runs.extend([
                    (Some(ChangeTag::Delete), before),
                    (Some(ChangeTag::Insert), after),
                ]),
            }
        }
    }
    let places = runs
        .into_iter()
        .flat_map(|(tag, run)| run.map(move |at| (tag, at)));
    let lines = places.map(move |(tag, at)| {
        let (style, sign, line) = match tag {
            None => return (Style::new().cyan(), "@@ line ", at.to_string().into()),
            Some(ChangeTag::Delete) => (Style::new().red(), "- ", old[at]),
            Some(ChangeTag::Insert) => (Style::new().green(), "+ ", new[at]),
            Some(ChangeTag::Equal) => (Style::new().dim(), "  ", old[at]),
        };
        (style, sign, line.trim_end_matches('\n').into())
    });
    [(Style::new().bold(), "", diff.path.as_str().into())]
        .into_iter()
        .chain(lines)
}
