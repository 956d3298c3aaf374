//! Styled text as rows of a given width. Nothing of a session reaches the screen another way.

use console::{Style, measure_text_width};
use unicode_width::UnicodeWidthChar;

use crate::transcript::printable;

#[derive(Default)]
pub struct Paragraph {
    spans: Vec<(Style, String)>,
}

impl Paragraph {
    pub fn of(style: Style, text: &str) -> Self {
        let mut paragraph = Self::default();
        paragraph.push(style, text);
        paragraph
    }

    pub fn push(&mut self, style: Style, text: &str) {
        self.spans.push((style, harmless(text)));
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    pub fn width(&self) -> usize {
        let spans = self.spans.iter();
        spans.map(|(_, text)| measure_text_width(text)).sum()
    }

    /// Breaks between words where it can, and drops nothing. `first` leads the first row and `rest`
    /// the others.
    pub fn rows(&self, width: usize, first: &str, rest: &str) -> Vec<String> {
        let room = width.saturating_sub(measure_text_width(first)).max(2);
        let (mut rows, mut row, mut used) = (Vec::new(), first.to_owned(), 0);
        for (style, text) in &self.spans {
            let mut run = String::new();
            for word in text.split_inclusive([' ', '\n']) {
                let wanted = measure_text_width(word.trim_end_matches('\n'));
                let mut moves_down = used + wanted > room && wanted <= room;
                for c in word.chars() {
                    let cells = c.width().unwrap_or(0);
                    if std::mem::take(&mut moves_down) || c == '\n' || used + cells > room {
                        row += &painted(style, std::mem::take(&mut run));
                        rows.push(std::mem::replace(&mut row, rest.to_owned()));
                        used = 0;
                    }
                    if c != '\n' {
                        run.push(c);
                        used += cells;
                    }
                }
            }
            row += &painted(style, run);
        }
        rows.push(row);
        rows
    }
}

fn painted(style: &Style, text: String) -> String {
    if text.is_empty() {
        return text;
    }
    style.apply_to(text).to_string()
}

pub fn harmless(text: &str) -> String {
    printable(text).replace('\t', "    ")
}

/// For what is to be approved: a character that takes no room could hide what it does.
pub fn revealed(text: &str) -> String {
    let shown = |c: char| match c.width() {
        Some(0) => c.escape_unicode().to_string(),
        None if c == '\r' => "\\r".to_owned(),
        _ => c.to_string(),
    };
    text.chars().map(shown).collect()
}

pub fn dim(text: &str) -> String {
    Style::new().dim().apply_to(harmless(text)).to_string()
}
