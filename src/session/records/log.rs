//! Writes the session's records, and refuses what does not belong in the journal.

use std::borrow::Cow;
use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use parking_lot::Mutex;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::accepted::{Accepted, abridged};
use super::boundary::{Boundary, Ending, Origin, Sequel, prompt_chunk};
use super::kind;
use super::kinds::Kinds;
use super::launch::{self, LaunchTag};
use super::scratch::{with_buffer, with_json};
use crate::access::Actor;
use crate::error::{Error, Result};
use crate::id::{Offset, SessionId, TurnId};
use crate::journal::{Entry, Journal, Nesting, RecordBuf, Taint};
use crate::json;
use crate::limits::Limits;
use crate::session::feed::change::ChangeKind;
use crate::session::feed::publisher::Announcer;
use crate::session::interrupted::Interrupted;
use crate::session::prompt::{Answer, Prompt};
use crate::session::tool_call::Approval;

/// The key of the extension in every `_meta`.
pub(crate) const VENDOR: &str = "raxol.io";

/// The first key in the `meta` of a sub-agent's update. Its value is that agent's session id.
pub(crate) const SUB_SESSION: &str = "rejoin.subSession";

pub(crate) struct Log {
    pub(crate) session: SessionId,
    pub(crate) journal: Arc<Journal>,
    feed: Announcer,
    message_bytes: usize,
    json_depth: usize,
    kinds: Kinds,
    /// The beginnings and ends of turns that storage refused. They go in before anything else does.
    owed: Mutex<VecDeque<Boundary>>,
    /// How many are owed, and how many of those the next opening could not write in their stead.
    /// They can be read while `owed` is held by a thread that waits for the disk.
    owed_count: AtomicUsize,
    unique_count: AtomicUsize,
}

/// A prompt as it will be stored. It is made before the prompt is accepted, so that one over a
/// limit is refused.
pub(crate) struct PromptRecords {
    actor: Actor,
    chunks: Vec<String>,
    /// The chunk that can give the session its title.
    first_text: Option<usize>,
    pub(crate) origin: Origin,
}

impl PromptRecords {
    pub(crate) fn of(prompt: &Prompt) -> Self {
        let blocks = prompt.blocks();
        Self {
            origin: Origin::Prompt,
            actor: prompt.actor().clone(),
            chunks: blocks.iter().map(prompt_chunk).collect(),
            first_text: blocks.iter().position(|block| block["type"] == "text"),
        }
    }

    /// The transcript has the prompt already.
    pub(crate) fn resuming(prompt: &Prompt, interrupted: &Interrupted) -> Self {
        Self {
            actor: prompt.actor().clone(),
            chunks: Vec::new(),
            first_text: None,
            origin: Origin::Resumed {
                orphan: interrupted.turn,
                prompted_in: interrupted.prompted_in,
            },
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.chunks.iter().map(String::len).sum()
    }
}

impl Log {
    pub(crate) fn new(
        session: &SessionId,
        journal: Arc<Journal>,
        limits: &Limits,
        feed: &Announcer,
    ) -> Self {
        Self {
            session: session.clone(),
            journal,
            feed: feed.clone(),
            message_bytes: limits.message_bytes,
            json_depth: limits.json_depth,
            kinds: Kinds::default(),
            owed: Mutex::default(),
            owed_count: AtomicUsize::new(0),
            unique_count: AtomicUsize::new(0),
        }
    }

    pub(crate) fn announce(&self, change: ChangeKind) {
        self.feed.announce(change);
    }

    /// A record that gives the session its title, unless a client has.
    #[cold]
    fn write_headline(&self, entry: &Entry<'_>) -> Result<Offset> {
        let offset = self.write(entry)?;
        if self.journal.latest(kind::SESSION_TITLE).is_none() {
            self.announce(ChangeKind::Renamed);
        }
        Ok(offset)
    }

    #[inline]
    fn check_size(&self, bytes: usize) -> Result<()> {
        if bytes > self.message_bytes {
            return Err(Error::Limit {
                name: "message_bytes",
                value: self.message_bytes,
            });
        }
        Ok(())
    }

    #[inline]
    fn admit(&self, entry: &Entry<'_>) -> Result<()> {
        self.check_size(entry.payload.len() + entry.meta.len())?;
        self.write_owed()
    }

    #[inline]
    fn write(&self, entry: &Entry<'_>) -> Result<Offset> {
        self.admit(entry)?;
        self.journal.append(entry)
    }

    #[inline]
    pub(crate) fn write_owed(&self) -> Result<()> {
        if self.owes() {
            let mut owed = self.owed.lock();
            while let Some(boundary) = owed.front() {
                self.journal.append(&boundary.entry())?;
                self.unique_count
                    .fetch_sub(usize::from(!boundary.is_derived), SeqCst);
                self.owed_count.fetch_sub(1, SeqCst);
                owed.pop_front();
            }
        }
        Ok(())
    }

    fn write_boundary(&self, boundary: &Boundary) -> Result<Offset> {
        self.write_owed()?;
        self.journal.append(&boundary.entry())
    }

    pub(super) fn owe(&self, boundary: Boundary) {
        let mut owed = self.owed.lock();
        self.unique_count
            .fetch_add(usize::from(!boundary.is_derived), SeqCst);
        self.owed_count.fetch_add(1, SeqCst);
        owed.push_back(boundary);
    }

    #[inline]
    pub(crate) fn owes(&self) -> bool {
        self.owed_count() > 0
    }

    #[inline]
    pub(crate) fn owed_count(&self) -> usize {
        self.owed_count.load(SeqCst)
    }

    pub(crate) fn owes_what_would_be_lost(&self) -> bool {
        self.unique_count.load(SeqCst) > 0
    }

    /// A record of a host's or an agent's own kind.
    #[inline]
    pub(crate) fn custom(
        &self,
        turn: Option<TurnId>,
        kind: &str,
        payload: &str,
        wait_for_sync: bool,
    ) -> Result<Offset> {
        self.kinds.admit(kind, &self.journal)?;
        let payload = json::clean(payload, self.json_depth)?;
        let entry = Entry {
            turn,
            ..Entry::new(kind, Taint::System, &payload)
        };
        self.admit(&entry)?;
        if wait_for_sync {
            self.journal.commit(&entry)
        } else {
            self.journal.append(&entry)
        }
    }

    /// Records of a host's own kind. All are checked before any is written.
    pub(crate) fn custom_batch(
        &self,
        kind: &str,
        payloads: &mut dyn ExactSizeIterator<Item = &str>,
    ) -> Result<Offset> {
        if payloads.len() == 0 {
            return Ok(Offset(self.journal.high()));
        }
        self.kinds.admit(kind, &self.journal)?;
        let mut checked = Vec::with_capacity(payloads.len());
        for (index, payload) in payloads.enumerate() {
            let payload =
                json::clean(payload, self.json_depth).map_err(|flaw| match flaw.into() {
                    Error::Invalid(why) => Error::Invalid(format!("payload {index}: {why}")),
                    other => other,
                })?;
            self.check_size(payload.len())?;
            checked.push(payload);
        }
        self.write_owed()?;
        (self.journal).append_all(checked.iter().map(|it| Entry::new(kind, Taint::System, it)))
    }

    pub(crate) fn latest(&self, kind: &str) -> Result<Option<RecordBuf>> {
        let read = |offset| self.journal.with_record(offset, |record| record.to_buf());
        self.journal.latest(kind).map(read).transpose()
    }

    /// An ACP session update, with the `_meta` of its notification.
    #[inline]
    pub(crate) fn update(
        &self,
        turn: Option<TurnId>,
        update: &str,
        meta: Option<&str>,
    ) -> Result<Offset> {
        let (payload, name) =
            json::clean_and_find(update, self.json_depth, Some("\"sessionUpdate\""))?;
        let name = name.filter(|name| name.starts_with('"'));
        let (taint, headline) =
            match name.ok_or_else(|| Error::invalid("an update needs a `sessionUpdate` string"))? {
                r#""agent_message_chunk""# | r#""agent_thought_chunk""# | r#""plan""# => {
                    (Taint::Agent, false)
                }
                r#""tool_call""# | r#""tool_call_update""# => (Taint::External, false),
                r#""session_info_update""# => (
                    Taint::System,
                    json::clean_and_find(update, usize::MAX, Some("\"title\""))?
                        .1
                        .is_some(),
                ),
                _ => (Taint::System, false),
            };
        let meta = meta
            .map(|meta| self.foreign_meta(meta))
            .transpose()?
            .unwrap_or_default();
        let entry = Entry {
            turn,
            headline,
            meta: &meta,
            ..Entry::new(kind::SESSION_UPDATE, taint, &payload)
        };
        match headline {
            true => self.write_headline(&entry),
            false => self.write(&entry),
        }
    }

    /// Our own key is added as a frame is sent, so an agent's must not be there.
    fn foreign_meta<'a>(&self, meta: &'a str) -> Result<Cow<'a, str>> {
        let (meta, ours) = json::clean_and_find(meta, self.json_depth, Some("\"raxol.io\""))?;
        if !meta.starts_with('{') {
            return Err(Error::invalid("`_meta` must be an object"));
        }
        // The key may be spelt with escapes.
        if ours.is_none() && !meta.contains("\\u00") {
            return Ok(meta);
        }
        let mut members: BTreeMap<String, &RawValue> =
            serde_json::from_str(&meta).map_err(Error::invalid)?;
        members.remove(VENDOR);
        Ok(serde_json::to_string(&members)
            .map_err(Error::invalid)?
            .into())
    }

    /// A chunk of the agent's message or thought. We write its JSON ourselves, so it needs no
    /// check.
    #[inline]
    pub(crate) fn chunk(
        &self,
        turn: Option<TurnId>,
        name: &'static str,
        text: &str,
    ) -> Result<Offset> {
        with_buffer(|buffer| {
            for part in [
                r#"{"sessionUpdate":""#,
                name,
                r#"","content":{"type":"text","text":"#,
            ] {
                buffer.extend_from_slice(part.as_bytes());
            }
            if json::needs_no_escape(text) {
                for part in ["\"", text, "\""] {
                    buffer.extend_from_slice(part.as_bytes());
                }
            } else {
                serde_json::to_writer(&mut *buffer, text).map_err(Error::invalid)?;
            }
            buffer.extend_from_slice(b"}}");
            let payload = simdutf8::basic::from_utf8(buffer).map_err(Error::invalid)?;
            self.write(&Entry {
                turn,
                ..Entry::new(kind::SESSION_UPDATE, Taint::Agent, payload)
            })
        })
    }

    /// What a client says of the session as a whole.
    pub(crate) fn label(&self, kind: &str, payload: &Value) -> Result<Offset> {
        self.write(&Entry::new(kind, Taint::User, &payload.to_string()))
    }

    pub(crate) fn set_setup(&self, cwd: &Path, fields: &Map<String, Value>) -> Result<Offset> {
        super::setup::write(cwd, fields, |entry| self.write(entry))
    }

    /// It writes nothing if that is the tag which the session has.
    pub(crate) fn set_launch(&self, tag: &LaunchTag) -> Result<()> {
        if LaunchTag::read(&self.journal)? != *tag {
            launch::write(tag, |entry| self.write(entry))?;
        }
        Ok(())
    }

    pub(crate) fn settings(&self) -> Result<Map<String, Value>> {
        let stored = self.latest(kind::SESSION_SETTINGS)?;
        let settings =
            stored.and_then(|record| serde_json::from_str(record.as_record().payload()).ok());
        Ok(settings.unwrap_or_default())
    }

    pub(crate) fn set_settings(&self, settings: &Value) -> Result<()> {
        if !settings.is_object() {
            return Err(Error::invalid("settings must be an object"));
        }
        let text = settings.to_string();
        let text = json::clean(&text, self.json_depth)?;
        let stored = self.latest(kind::SESSION_SETTINGS)?;
        if stored
            .as_ref()
            .map_or("{}", |stored| stored.as_record().payload())
            != text
        {
            self.write(&Entry::new(kind::SESSION_SETTINGS, Taint::System, &text))?;
        }
        Ok(())
    }

    pub(crate) fn prepare(&self, prompt: &Prompt) -> Result<PromptRecords> {
        let records = PromptRecords::of(prompt);
        for chunk in &records.chunks {
            json::clean(chunk, self.json_depth)?;
            self.check_size(chunk.len())?;
        }
        Ok(records)
    }

    /// Fails if a `turn_accepted` with this member would be over a limit.
    pub(crate) fn check_accepted(&self, member: &impl Serialize) -> Result<()> {
        with_json(&[member], |text| {
            json::clean(text, self.json_depth)?;
            self.check_size(text.len())
        })
    }

    /// The few members beside the prompt may take it past `message_bytes`.
    pub(crate) fn accept(&self, accepted: &Accepted) -> Result<Offset> {
        self.write_owed()?;
        with_json(accepted, |payload| {
            self.journal.append(&Entry {
                turn: Some(accepted.turn_id),
                ..Entry::new(kind::TURN_ACCEPTED, Taint::User, payload)
            })
        })
    }

    pub(crate) fn turn_stopping(
        &self,
        turn: TurnId,
        is_suspended: bool,
        after: u64,
    ) -> Result<Offset> {
        let payload = format!(r#"{{"turnId":{turn},"suspended":{is_suspended},"after":{after}}}"#);
        self.write(&Entry {
            turn: Some(turn),
            ..Entry::new(kind::TURN_STOPPING, Taint::System, &payload)
        })
    }

    pub(crate) fn begin_turn(&self, turn: TurnId, prompt: &PromptRecords) -> Result<()> {
        let started = Boundary::started(turn, &prompt.actor, prompt.origin);
        if let Err(error) = self.write_boundary(&started) {
            self.owe(started);
            self.owe_prompt(turn, &prompt.chunks);
            return Err(error);
        }
        let title = prompt
            .first_text
            .filter(|_| self.journal.summary().headline.is_none());
        for (index, chunk) in prompt.chunks.iter().enumerate() {
            let entry = Entry::new(kind::SESSION_UPDATE, Taint::User, chunk);
            self.write(&Entry {
                turn: Some(turn),
                headline: title == Some(index),
                ..entry
            })
            .inspect_err(|_| self.owe_prompt(turn, &prompt.chunks[index..]))?;
        }
        if title.is_some() && self.journal.latest(kind::SESSION_TITLE).is_none() {
            self.announce(ChangeKind::Renamed);
        }
        Ok(())
    }

    /// Only its start is owed, so that a large prompt holds up no later record.
    fn owe_prompt(&self, turn: TurnId, chunks: &[String]) {
        let block = |chunk: &String| {
            let mut chunk: Value = serde_json::from_str(chunk).unwrap_or_default();
            chunk["content"].take()
        };
        let blocks: Vec<Value> = chunks.iter().map(block).collect();
        if !blocks.is_empty() {
            self.owe(Boundary::prompt_block(turn, &abridged(&blocks)));
        }
    }

    /// If storage refuses, the result becomes that error, and the record that says so is owed.
    pub(crate) fn end_turn(&self, turn: TurnId, ending: &mut Ending, sequel: Sequel) {
        let text = ending
            .result
            .as_ref()
            .ok()
            .map(Answer::text)
            .filter(|text| !text.is_empty());
        let chunk = text
            .map(|text| self.chunk(Some(turn), "agent_message_chunk", text))
            .transpose();
        let chunk = chunk.unwrap_or_else(|error| {
            ending.result = Err(error);
            None
        });
        if let Err(error) = self.write_boundary(&Boundary::ended(turn, ending, sequel, chunk)) {
            ending.result = Err(error);
            self.owe(Boundary::ended(turn, ending, sequel, None));
        }
    }

    pub(crate) fn form_opened(&self, turn: TurnId) -> Result<Offset> {
        self.write(&Entry {
            turn: Some(turn),
            nesting: Nesting::Enter,
            ..Entry::new(kind::TURN_FORM_OPENED, Taint::System, "{}")
        })
    }

    pub(crate) fn form_closed(&self, turn: TurnId, request: Offset) -> Result<Offset> {
        let payload = format!(r#"{{"request":{request}}}"#);
        self.write(&Entry {
            turn: Some(turn),
            nesting: Nesting::Leave,
            ..Entry::new(kind::TURN_FORM_CLOSED, Taint::System, &payload)
        })
    }

    pub(crate) fn permission_requested(
        &self,
        turn: Option<TurnId>,
        request: &Value,
    ) -> Result<Offset> {
        with_json(request, |request| {
            let payload = json::clean(request, self.json_depth)?;
            let entry = Entry::new(kind::PERMISSION_REQUESTED, Taint::System, &payload);
            self.write(&Entry {
                turn,
                nesting: turn.map_or(Nesting::Level, |_| Nesting::Enter),
                ..entry
            })
        })
    }

    pub(crate) fn permission_resolved(
        &self,
        turn: Option<TurnId>,
        request: Offset,
        approval: &Approval,
        actor: Option<&Actor>,
    ) -> Result<Offset> {
        self.write(&Boundary::resolved(turn, request, approval, actor).entry())
    }
}
