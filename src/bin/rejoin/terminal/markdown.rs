//! Markdown that is still arriving, as rows.

use console::{Alignment, Style, measure_text_width, pad_str};
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use super::text::{Paragraph, dim};

const SYNTAX: Options = Options::ENABLE_TABLES
    .union(Options::ENABLE_STRIKETHROUGH)
    .union(Options::ENABLE_TASKLISTS);
/// The rows at the end of a block that are kept open to change.
const LIVE_ROWS: usize = 8;
/// A block is parsed anew for each frame, so a longer one is cut here.
const LONGEST_BLOCK: usize = 64 << 10;
const DEEPEST_INDENT: usize = 8;

pub struct Stream {
    style: Style,
    width: usize,
    /// From the start of the last block.
    source: String,
    /// How many rows of that have been settled.
    settled: usize,
}

impl Stream {
    pub fn new(style: Style, width: usize) -> Self {
        Self {
            style,
            width,
            source: String::new(),
            settled: 0,
        }
    }

    pub fn push(&mut self, chunk: &str) {
        self.source.push_str(chunk);
    }

    /// Moves what can no longer change to `settled`, and returns the rest.
    pub fn advance(&mut self, settled: &mut Vec<String>) -> Vec<String> {
        let start = last_block(&self.source);
        if start > 0 {
            self.settle(start, settled);
            settled.push(String::new());
        }
        if self.source.len() > LONGEST_BLOCK {
            self.settle(self.source.len(), settled);
        }
        let mut rows = self.rows(&self.source);
        let live = rows.split_off(rows.len().saturating_sub(LIVE_ROWS));
        self.settled += rows.len();
        settled.append(&mut rows);
        live
    }

    pub fn finish(mut self, settled: &mut Vec<String>) {
        self.settle(self.source.len(), settled);
    }

    fn settle(&mut self, end: usize, settled: &mut Vec<String>) {
        settled.extend(self.rows(&self.source[..end]));
        self.source.drain(..end);
        self.settled = 0;
    }

    fn rows(&self, source: &str) -> Vec<String> {
        let mut layout = Layout {
            width: self.width,
            styles: vec![self.style.clone()],
            ..Layout::default()
        };
        for event in Parser::new_ext(source, SYNTAX) {
            layout.event(event);
        }
        layout.end_paragraph();
        layout.rows.into_iter().skip(self.settled).collect()
    }
}

/// Where the last block with a whole line starts. Half a line may yet join the block before it.
fn last_block(source: &str) -> usize {
    let whole_lines = source.rfind('\n').map_or("", |end| &source[..=end]);
    let (mut depth, mut blocks, mut start) = (0, 0, 0);
    for (event, range) in Parser::new_ext(whole_lines, SYNTAX).into_offset_iter() {
        if depth == 0 {
            (blocks, start) = (blocks + 1, range.start);
        }
        match event {
            Event::Start(_) => depth += 1,
            Event::End(_) => depth -= 1,
            _ => {}
        }
    }
    match source[..start].rfind('\n') {
        Some(end) if blocks > 1 => end + 1,
        _ => 0,
    }
}

#[derive(Default)]
struct Layout {
    width: usize,
    rows: Vec<String>,
    paragraph: Paragraph,
    /// One for each open element, on top of the stream's own.
    styles: Vec<Style>,
    /// What each open quote or item puts before its next row, and before those after it.
    indents: Vec<(String, String)>,
    /// The next number of each open list that has numbers.
    numbers: Vec<Option<u64>>,
    /// The target of each open link, and the text that it has so far.
    links: Vec<(String, String)>,
    table: Vec<Vec<Paragraph>>,
    code: Option<String>,
}

impl Layout {
    fn style(&self) -> Style {
        self.styles.last().cloned().unwrap_or_default()
    }

    fn event(&mut self, event: Event<'_>) {
        match event {
            Event::Start(tag) => self.start(tag),
            Event::End(tag) => self.end(tag),
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => {
                self.text(self.style(), &text);
            }
            Event::Code(text) => self.text(self.style().cyan(), &text),
            Event::SoftBreak | Event::HardBreak => self.text(self.style(), "\n"),
            Event::TaskListMarker(true) => self.text(self.style(), "[x] "),
            Event::TaskListMarker(false) => self.text(self.style(), "[ ] "),
            Event::Rule => {
                self.begin_block();
                self.rows.push(dim(&"─".repeat(self.width.min(40))));
            }
            _ => {}
        }
    }

    fn text(&mut self, style: Style, text: &str) {
        if let Some((_, label)) = self.links.last_mut() {
            label.push_str(text);
        }
        match &mut self.code {
            Some(code) => code.push_str(text),
            None => self.paragraph.push(style, text),
        }
    }

    fn start(&mut self, tag: Tag<'_>) {
        let style = self.style();
        self.styles.push(match tag {
            Tag::Heading { .. } => style.bold().magenta(),
            Tag::Strong | Tag::TableHead => style.bold(),
            Tag::Emphasis => style.italic(),
            Tag::Strikethrough => style.strikethrough(),
            Tag::Link { .. } | Tag::Image { .. } => style.underlined(),
            _ => style,
        });
        match tag {
            Tag::Paragraph | Tag::Heading { .. } | Tag::Table(_) => self.begin_block(),
            Tag::CodeBlock(_) | Tag::HtmlBlock => {
                self.begin_block();
                self.code = Some(String::new());
            }
            Tag::BlockQuote(_) => {
                self.begin_block();
                self.indents.push((dim("│ "), dim("│ ")));
            }
            Tag::List(first) => {
                self.begin_block();
                self.numbers.push(first);
            }
            Tag::Item => {
                let marker = match self.numbers.last_mut() {
                    Some(Some(next)) => format!("{}. ", std::mem::replace(next, *next + 1)),
                    _ => "• ".to_owned(),
                };
                let blank = " ".repeat(measure_text_width(&marker));
                self.indents.push((marker, blank));
            }
            Tag::TableHead | Tag::TableRow => self.table.push(Vec::new()),
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                self.links.push((dest_url.into_string(), String::new()));
            }
            _ => {}
        }
    }

    fn end(&mut self, tag: TagEnd) {
        self.styles.pop();
        match tag {
            TagEnd::Paragraph | TagEnd::Heading(_) => self.end_paragraph(),
            TagEnd::CodeBlock | TagEnd::HtmlBlock => {
                // Not broken into rows, so that it can be copied.
                for line in self.code.take().unwrap_or_default().lines() {
                    self.paragraph.push(self.style().cyan(), line);
                    self.place(usize::MAX);
                }
            }
            TagEnd::BlockQuote(_) | TagEnd::Item => {
                self.end_paragraph();
                self.indents.pop();
            }
            TagEnd::List(_) => self.numbers.truncate(self.numbers.len().saturating_sub(1)),
            TagEnd::TableCell => {
                if let Some(row) = self.table.last_mut() {
                    row.push(std::mem::take(&mut self.paragraph));
                }
            }
            TagEnd::Table => self.end_table(),
            TagEnd::Link | TagEnd::Image => {
                if let Some((target, _)) = self.links.pop().filter(|(to, label)| to != label) {
                    self.text(self.style().dim(), &format!(" ({target})"));
                }
            }
            _ => {}
        }
    }

    fn begin_block(&mut self) {
        self.end_paragraph();
        if self.indents.is_empty() && !self.rows.is_empty() {
            self.rows.push(String::new());
        }
    }

    fn end_paragraph(&mut self) {
        if !self.paragraph.is_empty() {
            self.place(self.width);
        }
    }

    fn place(&mut self, width: usize) {
        let (mut first, mut rest) = (String::new(), String::new());
        for (next, later) in self.indents.iter_mut().rev().take(DEEPEST_INDENT).rev() {
            first += &std::mem::replace(next, later.clone());
            rest += later;
        }
        let paragraph = std::mem::take(&mut self.paragraph);
        self.rows.extend(paragraph.rows(width, &first, &rest));
    }

    fn end_table(&mut self) {
        let table = std::mem::take(&mut self.table);
        let columns = table.first().map_or(0, Vec::len);
        let widest = |column: usize| {
            let cells = table.iter().filter_map(|row| row.get(column));
            cells.map(Paragraph::width).max().unwrap_or(0)
        };
        let widths: Vec<usize> = (0..columns).map(widest).collect();
        for row in &table {
            let cells = row.iter().zip(&widths).map(|(cell, width)| {
                let text = cell.rows(usize::MAX, "", "").join(" ");
                pad_str(&text, *width, Alignment::Left, None).into_owned()
            });
            self.rows.push(cells.collect::<Vec<_>>().join(&dim(" │ ")));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = "# Plan\n\nSome **bold** words and `code`, in a line that has to be \
        broken.\n\n1. one\n2. two\n   - inner\n\n```sh\nls  -l\n\npwd\n```\n\n> quoted\n\n\
        | a | long |\n|---|---|\n| wide | b |\n\n[site](https://example.com) &#27;[2J\n";

    fn streamed(chunks: impl Iterator<Item = String>) -> String {
        let (mut stream, mut rows) = (Stream::new(Style::new(), 40), Vec::new());
        for chunk in chunks {
            stream.push(&chunk);
            stream.advance(&mut rows);
        }
        stream.finish(&mut rows);
        console::strip_ansi_codes(&rows.join("\n")).into_owned()
    }

    #[test]
    fn text_reads_the_same_however_it_was_cut_into_chunks() {
        let expected = "Plan\n\nSome bold words and code, in a line \nthat has to be broken.\n\n\
            1. one\n2. two\n   • inner\n\nls  -l\n\npwd\n\n│ quoted\n\na    │ long\nwide │ b   \n\n\
            site (https://example.com) \\u{1b}[2J";
        assert_eq!(streamed([SAMPLE.to_owned()].into_iter()), expected);
        assert_eq!(streamed(SAMPLE.chars().map(String::from)), expected);
    }

    #[test]
    fn a_long_block_loses_and_repeats_no_row() {
        let lines: Vec<String> = (0..50).map(|line| format!("line {line}")).collect();
        let source = format!("```\n{}\n```\n", lines.join("\n"));
        assert_eq!(streamed(source.chars().map(String::from)), lines.join("\n"));
    }
}
