//! Goes through sessions, and takes from each record the text that a person would have read.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use regex::bytes::{Regex, RegexBuilder};

use super::found::{Match, MatchSource};
use super::streams::{LONGEST_TEXT, Speaker, Streams};
use super::strings::{Member, Strings, split_string};
use crate::error::{Error, Result};
use crate::host::sessions::Host;
use crate::id::{Offset, SessionId};
use crate::journal::Record;
use crate::session::{SUB_SESSION, kind};

/// How many records are read between two reports of progress.
const PROGRESS_STEP: u64 = 1 << 16;

/// What [`Host::search`] looks for.
#[derive(Debug, Clone)]
#[must_use]
pub struct Search {
    text: String,
    cwd: Option<PathBuf>,
    since: Option<SystemTime>,
}

impl Search {
    /// This text as it is, in any case, within one line. It has 1 to 1,024 bytes.
    pub fn new(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            cwd: None,
            since: None,
        }
    }

    /// Only in the sessions that were created in this folder.
    pub fn cwd(mut self, folder: impl Into<PathBuf>) -> Self {
        self.cwd = Some(folder.into());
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
        let mut pattern = RegexBuilder::new(&regex::escape(text));
        pattern
            .case_insensitive(true)
            .build()
            .map_err(Error::invalid)
    }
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
    /// Finds text in the prompts, answers, thoughts and tool calls of all sessions, also where it
    /// was streamed in several chunks. It needs the cargo feature `search`.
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
        for info in self.list()? {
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
        let mut cursor = self.host.journal(id)?.cursor(1)?;
        while cursor.offset() <= last && cursor.has_next() && !self.is_stopped {
            let record = cursor.read()?;
            if record.ts() >= self.since {
                take_text(&record, streams);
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

#[inline]
fn take_text(record: &Record<'_>, streams: &mut Streams<'_>) {
    match record.kind() {
        kind::SESSION_UPDATE => take_update(record, streams),
        kind::PERMISSION_REQUESTED => take_tool_call(record, streams),
        kind::TURN_COMPLETED => streams.end_turn(record.turn()),
        _ => {}
    }
}

fn speaker(record: &Record<'_>, source: MatchSource) -> Speaker {
    let sub_session = record.meta().and_then(|meta| {
        let first = meta.get(2..)?.starts_with(SUB_SESSION);
        first.then(|| Strings::new(meta).next())?
    });
    Speaker {
        turn: record.turn(),
        source,
        part: sub_session.map_or(0, |id| crc_fast::crc32_iscsi(id.value)),
    }
}

#[inline]
fn take_update(record: &Record<'_>, streams: &mut Streams<'_>) {
    const USUAL: &[u8] =
        br#"{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":""#;
    let usual = record.payload().as_bytes().strip_prefix(USUAL);
    if let Some((text, _)) = usual.and_then(split_string) {
        return streams.add(speaker(record, MatchSource::Answer), record, text);
    }
    let (mut name, mut text): (&[u8], _) = (b"", None);
    for member in Strings::new(record.payload()) {
        match (member.depth, member.root, member.key) {
            (1, _, b"sessionUpdate") => name = member.value,
            (2, b"content", b"text") => text = Some(member.value),
            _ => continue,
        }
        if !name.is_empty() && (text.is_some() || !name.starts_with(b"agent_")) {
            break;
        }
    }
    let text = text.unwrap_or_default();
    match name {
        b"agent_message_chunk" => streams.add(speaker(record, MatchSource::Answer), record, text),
        b"agent_thought_chunk" => streams.add(speaker(record, MatchSource::Thought), record, text),
        b"user_message_chunk" => take_lines(record, MatchSource::Prompt, streams, |member| {
            member.root == b"content" && matches!(member.key, b"text" | b"uri")
        }),
        b"plan" => take_lines(record, MatchSource::Thought, streams, |member| {
            member.root == b"entries" && member.key == b"content"
        }),
        b"tool_call" => {
            streams.pause(record.turn());
            take_tool_call(record, streams);
        }
        b"tool_call_update" => take_tool_call(record, streams),
        _ => {}
    }
}

fn take_lines(
    record: &Record<'_>,
    source: MatchSource,
    streams: &mut Streams<'_>,
    is_text: impl Fn(&Member<'_>) -> bool,
) {
    // Apart from what is streamed, which they would break.
    let speaker = Speaker {
        part: 1,
        ..speaker(record, source)
    };
    for member in Strings::new(record.payload()).filter(is_text) {
        streams.add_line(speaker, record, member.value);
    }
}

fn take_tool_call(record: &Record<'_>, streams: &mut Streams<'_>) {
    let speaker = speaker(record, MatchSource::Tool);
    for member in Strings::new(record.payload()) {
        match (member.root, member.key) {
            (b"rawInput" | b"rawOutput", _) => streams.add_line(speaker, record, member.value),
            // Some agents stream a command's output here.
            (b"_meta", b"data") => {
                let id = Strings::new(record.payload()).find(|id| id.root == b"toolCallId");
                let part = id.map_or(1, |id| crc_fast::crc32_iscsi(id.value));
                streams.add(Speaker { part, ..speaker }, record, member.value);
            }
            (b"_meta" | b"options", _)
            | (
                _,
                b"sessionUpdate" | b"sessionId" | b"toolCallId" | b"terminalId" | b"status"
                | b"kind" | b"type" | b"mimeType" | b"data" | b"blob",
            ) => {}
            _ => streams.add_line(speaker, record, member.value),
        }
    }
}
