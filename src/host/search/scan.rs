//! Goes through sessions, and folds each one's records.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use regex::bytes::{Regex, RegexBuilder};
use unicode_normalization::UnicodeNormalization;

use super::found::Match;
use super::items::take;
use super::streams::{LONGEST_TEXT, Streams};
use crate::error::{Error, Result};
use crate::host::sessions::Host;
use crate::id::{Offset, Owner, SessionId};
use crate::transcript::Fold;

/// How many records are read between two reports of progress.
const PROGRESS_STEP: u64 = 1 << 16;
/// Emphasis, code, an escape, and the two ends of a link.
const MARKS: &str = r"(?-u:[*_~`\\\[]|\]\([^)\n]*\))*";

/// What [`Host::search`] looks for.
#[derive(Debug, Clone)]
#[must_use]
pub struct Search {
    text: String,
    cwd: Option<PathBuf>,
    since: Option<SystemTime>,
    owner: Option<Owner>,
    pub(crate) session: Option<SessionId>,
    /// Whether Markdown's marks and entities may stand in the text, since its reader never saw them.
    pub(crate) is_rendered: bool,
}

impl Search {
    /// This text as it is, in any case and with its accents composed or not, within one line. It
    /// has 1 to 1,024 bytes.
    pub fn new(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            cwd: None,
            since: None,
            owner: None,
            session: None,
            is_rendered: false,
        }
    }

    /// Only in the sessions that were created in this folder.
    pub fn cwd(mut self, folder: impl Into<PathBuf>) -> Self {
        self.cwd = Some(folder.into());
        self
    }

    /// Only in this owner's sessions. Nobody else's are looked at, or reported as unreadable.
    pub fn owned_by(mut self, owner: Owner) -> Self {
        self.owner = Some(owner);
        self
    }

    /// Only in the records from this time on.
    pub fn since(mut self, time: SystemTime) -> Self {
        self.since = Some(time);
        self
    }

    fn pattern(&self) -> Result<Regex> {
        let text = &self.text;
        if text.trim().is_empty() || text.len() > LONGEST_TEXT || text.contains('\n') {
            return Err(Error::invalid(
                "the text to search for must be one line of 1 to 1,024 bytes",
            ));
        }
        let either_form = |composed: char| {
            let whole = regex::escape(composed.encode_utf8(&mut [0; 4]));
            match regex::escape(&composed.nfd().collect::<String>()) {
                parts if parts == whole => whole,
                parts => format!("(?:{whole}|{parts})"),
            }
        };
        let (mut pattern, mut last) = (String::new(), None);
        for character in text.nfc() {
            // Words stay literal, which keeps the search fast.
            let is_in_word = |own: char| own.is_ascii_alphanumeric();
            if self.is_rendered
                && last.is_some_and(|last| !is_in_word(last) || !is_in_word(character))
            {
                pattern += MARKS;
            }
            pattern += &match entity_names(character).filter(|_| self.is_rendered) {
                Some(names) => format!(
                    "(?:&(?:{names}|#{});|{})",
                    u32::from(character),
                    either_form(character)
                ),
                None => either_form(character),
            };
            last = Some(character);
        }
        // Marks may be in an order, or a character in a form, that neither normal form has.
        if !text.nfc().eq(text.chars()) {
            pattern = format!("{pattern}|{}", regex::escape(text));
        }
        RegexBuilder::new(&pattern)
            .case_insensitive(true)
            .build()
            .map_err(Error::invalid)
    }
}

/// The entities that Markdown commonly has for a character, as a pattern.
fn entity_names(character: char) -> Option<&'static str> {
    Some(match character {
        '&' => "amp",
        '<' => "lt",
        '>' => "gt",
        '"' => "quot",
        '\'' => "apos|#x27",
        ' ' => "nbsp",
        '©' => "copy",
        '–' => "ndash",
        '—' => "mdash",
        '…' => "hellip",
        '→' => "rarr",
        '×' => "times",
        _ => return None,
    })
}

/// What came of [`Host::search`].
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Searched {
    /// How many matches were handed over.
    pub matches: u64,
    /// One error for each session that could not be read to its end.
    pub unreadable: Vec<Error>,
}

impl Host {
    /// Finds text in the prompts, answers, thoughts, tool calls and titles of all sessions, also
    /// where it was streamed in several chunks. It needs the cargo feature `search`.
    ///
    /// `found` gets each matching line, the latest session's first, until it breaks. `progress` is
    /// given the records done and their total. No session is loaded, and nothing is written.
    ///
    /// ```
    /// use std::ops::ControlFlow;
    /// use rejoin::{Approver, Deadline, Host, Search, agents::Counter};
    ///
    /// let host = Host::builder().agent("counter", Counter::start).in_memory()?;
    /// host.create("/")?.prompt("stream 5", Approver::allow_all(), Deadline::Never)?.wait()?;
    /// let mut lines = Vec::new();
    /// let keep = |found: rejoin::Match| ControlFlow::Continue(lines.push(found.line));
    /// host.search(&Search::new("3 4"), keep, |_, _| {})?;
    /// assert_eq!(lines, ["1 2 3 4 5"]);
    /// # Ok::<(), rejoin::Error>(())
    /// ```
    pub fn search(
        &self,
        search: &Search,
        mut found: impl FnMut(Match) -> ControlFlow<()>,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<Searched> {
        self.search_with(search, &mut found, &mut progress)
    }

    fn search_with(
        &self,
        search: &Search,
        found: &mut dyn FnMut(Match) -> ControlFlow<()>,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<Searched> {
        let since = search
            .since
            .and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let mut scan = Scan {
            host: self,
            pattern: &search.pattern()?,
            since: since.map_or(0, |since| since.as_millis().try_into().unwrap_or(u64::MAX)),
            found,
            progress,
            done: 0,
            total: 0,
            is_stopped: false,
            searched: Searched::default(),
        };
        let mut sessions = Vec::new();
        let listed = match (&search.owner, &search.session) {
            (Some(owner), _) => self.inner.catalog.list_of(Some(owner))?,
            (None, Some(id)) => vec![self.info(id)?],
            (None, None) => self.list()?,
        };
        for info in listed {
            if let Some(error) = info.error {
                scan.searched.unreadable.push(error);
            } else if info.ts() >= scan.since && info.is_in(search.cwd.as_deref()) {
                let records = info.high_watermark.map_or(0, Offset::get);
                scan.total += records;
                sessions.push((info.id, records));
            }
        }
        for (id, records) in sessions {
            match scan.session(&id, records) {
                Ok(()) | Err(Error::UnknownSession) => {}
                Err(error) => scan.searched.unreadable.push(error),
            }
            if scan.is_stopped {
                break;
            }
            scan.done += records;
            (scan.progress)(scan.done, scan.total);
        }
        Ok(scan.searched)
    }
}

struct Scan<'a> {
    host: &'a Host,
    pattern: &'a Regex,
    since: u64,
    found: &'a mut dyn FnMut(Match) -> ControlFlow<()>,
    progress: &'a mut dyn FnMut(u64, u64),
    done: u64,
    total: u64,
    is_stopped: bool,
    searched: Searched,
}

impl Scan<'_> {
    fn session(&mut self, id: &SessionId, last: u64) -> Result<()> {
        let mut streams = Streams::new(id, self.pattern);
        let read = self.read(id, last, &mut streams);
        // What came before any damage counts.
        streams.end_all();
        self.hand_over(&mut streams);
        read
    }

    fn read(&mut self, id: &SessionId, last: u64, streams: &mut Streams<'_>) -> Result<()> {
        let (mut cursor, mut fold) = (self.host.journal(id)?.cursor(1)?, Fold::forgetful());
        while cursor.offset() <= last && cursor.has_next() && !self.is_stopped {
            let record = cursor.read()?;
            if record.ts() >= self.since {
                fold.push(&record, |change| take(change, &record, streams));
            }
            if !streams.matches.is_empty() {
                self.hand_over(streams);
            }
            if record.offset().get().is_multiple_of(PROGRESS_STEP) {
                (self.progress)(self.done + record.offset().get(), self.total);
            }
        }
        Ok(())
    }

    fn hand_over(&mut self, streams: &mut Streams<'_>) {
        for found in streams.matches.drain(..) {
            if !self.is_stopped {
                self.searched.matches += 1;
                self.is_stopped = (self.found)(found).is_break();
            }
        }
    }
}
