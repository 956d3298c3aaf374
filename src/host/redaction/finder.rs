//! Finds secrets in records, also across the chunks that streaming cut them into.
//!
//! Any string may be a chunk, also in an update that this release does not know. So the strings at
//! one place in one kind of update are read as one stream. They are read as a second stream for each
//! speaker or tool call, since the chunks of several may alternate.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use memchr::memmem;
use serde_json::Value;

use super::edits::{Cut, Edits, Site};
use super::secrets::Secrets;
use super::walk::{Text, hash, walk};
use crate::error::Result;
use crate::journal::{Journal, Record};
use crate::session::{SUB_SESSION, kind};

/// Their values tell the chunks of one speaker or tool call from another's.
const SOURCE_KEYS: [&str; 5] = [
    SUB_SESSION,
    "messageId",
    "toolCallId",
    "terminalId",
    "terminal_id",
];
/// At least this many of the latest streams are remembered, and at most twice as many.
const STREAMS: usize = 1024;
/// How many bytes of colour codes there may be in a secret that comes in several chunks.
const COLOUR_BYTES: usize = 1024;
const ESCAPE: u8 = 0x1b;
const PROGRESS_STEP: u64 = 1 << 12;

/// Looks at the records up to `last`.
pub(in crate::host) fn find(
    journal: &Journal,
    last: u64,
    secrets: &Secrets,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<Edits> {
    let (mut finder, mut cursor) = (Finder::new(secrets), journal.cursor(1)?);
    cursor.reach(last);
    for offset in 1..=last {
        finder.push(&cursor.read()?);
        if offset.is_multiple_of(PROGRESS_STEP) {
            progress(offset, last);
        }
    }
    Ok(finder.edits)
}

struct Finder {
    patterns: Patterns,
    recent: HashMap<u64, Stream>,
    older: HashMap<u64, Stream>,
    edits: Edits,
}

impl Finder {
    fn new(secrets: &Secrets) -> Self {
        Self {
            patterns: Patterns::new(secrets),
            recent: HashMap::new(),
            older: HashMap::new(),
            edits: Edits::default(),
        }
    }

    fn push(&mut self, record: &Record<'_>) {
        let (entry, offset) = (&record.entry, record.offset.0);
        let parts = [(entry.payload, false), (entry.meta, true)];
        let (mut update, mut source) = (hash(entry.kind), hash(entry.turn));
        for (json, _) in parts {
            walk(json, true, |text| match text.place {
                Some(("sessionUpdate", _)) => update = hash((update, text.text)),
                Some((key, _)) if SOURCE_KEYS.contains(&key) => source ^= hash((key, text.text)),
                _ => {}
            });
        }
        for (json, is_meta) in parts {
            walk(json, !kind::is_reserved(entry.kind), |text| {
                let site = Site {
                    offset,
                    is_meta,
                    at: text.at,
                };
                self.look_at(&text, site, [update, hash((update, source))]);
            });
        }
    }

    fn look_at(&mut self, text: &Text<'_>, site: Site, sources: [u64; 2]) {
        let (patterns, edits) = (&self.patterns, &mut self.edits);
        let Some((_, path)) = text.place.filter(|_| !text.is_fixed) else {
            if !patterns.matches(text.text.as_bytes()).is_empty() {
                match text.is_fixed {
                    true => edits.fixed += 1,
                    false => Stream::default().push(text.text, site, patterns, edits),
                }
            }
            return;
        };
        for key in sources.map(|source| hash((source, site.is_meta, path))) {
            if self.recent.len() >= STREAMS {
                self.older = std::mem::take(&mut self.recent);
            }
            let revived = || self.older.remove(&key).unwrap_or_default();
            let stream = self.recent.entry(key).or_insert_with(revived);
            stream.push(text.text, site, patterns, edits);
        }
    }
}

struct Patterns {
    finders: Vec<memmem::Finder<'static>>,
    longest: usize,
}

impl Patterns {
    fn new(secrets: &Secrets) -> Self {
        let mut forms = Vec::new();
        for secret in secrets.expose() {
            // As it stands in JSON that a tool has printed.
            let quoted = Value::from(secret.as_str()).to_string();
            forms.extend([secret.clone(), quoted[1..quoted.len() - 1].to_owned()]);
        }
        forms.dedup();
        Self {
            longest: forms.iter().map(String::len).max().unwrap_or(0),
            finders: (forms
                .iter()
                .map(|form| memmem::Finder::new(form).into_owned()))
            .collect(),
        }
    }

    /// Also those that colour codes interrupt, as in the output of `grep`, since a reader sees them whole.
    fn matches(&self, text: &[u8]) -> Vec<Range<usize>> {
        let mut matches = self.exact_matches(text);
        if text.contains(&ESCAPE) {
            let (plain, runs) = without_colours(text);
            let original = |at: usize| {
                let (in_plain, in_text) = runs[runs.partition_point(|run| run.0 <= at) - 1];
                in_text + at - in_plain
            };
            let coloured = self.exact_matches(&plain).into_iter();
            matches
                .extend(coloured.map(|found| original(found.start)..original(found.end - 1) + 1));
        }
        matches
    }

    /// Also those that overlap.
    fn exact_matches(&self, text: &[u8]) -> Vec<Range<usize>> {
        let mut matches = Vec::new();
        for finder in &self.finders {
            let mut from = 0;
            while let Some(at) = finder.find(&text[from..]) {
                matches.push(from + at..from + at + finder.needle().len());
                from += at + 1;
            }
        }
        matches
    }
}

/// The text that is left, and where each run of it starts there and in `text`.
fn without_colours(text: &[u8]) -> (Vec<u8>, Vec<(usize, usize)>) {
    let (mut plain, mut runs, mut done) = (Vec::new(), vec![(0, 0)], 0);
    for start in memmem::find_iter(text, b"\x1b[") {
        let is_last = |byte: &u8| !matches!(byte, b'0'..=b';');
        let last = text[start + 2..].iter().position(is_last);
        let last = last.map(|len| start + 2 + len);
        if let Some(last) = last.filter(|last| matches!(text[*last], b'm' | b'K')) {
            plain.extend_from_slice(&text[done..start]);
            done = last + 1;
            runs.push((plain.len(), done));
        }
    }
    plain.extend_from_slice(&text[done..]);
    (plain, runs)
}

/// The end of a stream, as far back as a secret that is still arriving may have begun.
#[derive(Default)]
struct Stream {
    tail: Vec<u8>,
    /// How many bytes came before the tail.
    passed: usize,
    /// The texts that reach into the tail, with their places in the whole stream.
    pieces: VecDeque<(Site, Range<usize>)>,
}

impl Stream {
    fn push(&mut self, text: &str, site: Site, patterns: &Patterns, edits: &mut Edits) {
        if text.is_empty() {
            return;
        }
        let start = self.passed + self.tail.len();
        self.pieces.push_back((site, start..start + text.len()));
        self.tail.extend_from_slice(text.as_bytes());
        for found in patterns.matches(&self.tail) {
            let found = self.passed + found.start..self.passed + found.end;
            let has_part =
                |piece: &Range<usize>| piece.start < found.end && found.start < piece.end;
            for (site, piece) in self.pieces.iter().filter(|(_, piece)| has_part(piece)) {
                edits.cuts.entry(*site).or_default().insert(Cut {
                    start: found.start.saturating_sub(piece.start),
                    is_first: piece.start <= found.start,
                    end: found.end.min(piece.end) - piece.start,
                });
            }
        }
        let kept = patterns.longest + usize::from(self.tail.contains(&ESCAPE)) * COLOUR_BYTES;
        self.passed += self
            .tail
            .drain(..self.tail.len().saturating_sub(kept))
            .len();
        self.tail.shrink_to(2 * (patterns.longest + COLOUR_BYTES));
        let gone = self
            .pieces
            .partition_point(|(_, piece)| piece.end <= self.passed);
        self.pieces.drain(..gone);
    }
}
