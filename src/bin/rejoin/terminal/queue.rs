//! The prompts that wait, as rows above the line that is being typed.

use console::{Style, truncate_str};
use rejoin::transcript::{Place, Queued};

use super::text::dim;
use crate::transcript::one_line;

const MOST_ROWS: usize = 5;

pub fn rows(mut queue: impl Iterator<Item = Queued>, width: usize) -> Vec<String> {
    let row = |queued: Queued| {
        let label = format!("  #{} {}:", queued.turn, label(queued.place));
        let row = format!(
            "{} {}",
            Style::new().blue().apply_to(label),
            one_line(&queued.text)
        );
        truncate_str(&row, width, "…").into_owned()
    };
    let mut rows: Vec<String> = queue.by_ref().take(MOST_ROWS).map(row).collect();
    if let more @ 1.. = queue.count() {
        rows.push(dim(&format!("  … {more} more; /queue lists them")));
    }
    rows
}

/// One line for each.
pub fn list(queue: impl Iterator<Item = Queued>) -> String {
    let line = |own: Queued| {
        format!(
            "#{} {}: {}",
            own.turn,
            label(own.place),
            one_line(&own.text)
        )
    };
    match queue.map(line).collect::<Vec<_>>() {
        none if none.is_empty() => "No prompt waits.".to_owned(),
        lines => lines.join("\n"),
    }
}

fn label(place: Place) -> &'static str {
    match place {
        Place::Steering => "steering",
        Place::Next => "next",
        _ => "queued",
    }
}
