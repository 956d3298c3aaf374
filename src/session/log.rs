//! The session's records: what each kind holds, and what may go into the journal.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::kind;
use super::prompt::{Answer, Outcome, Prompt, StopReason};
use crate::access::Actor;
use crate::error::{Error, Result};
use crate::id::{Offset, TurnId};
use crate::journal::{Entry, Journal, Nesting, Taint};
use crate::json;
use crate::limits::Limits;

/// The key of the extension in every `_meta`.
pub(crate) const VENDOR: &str = "raxol.io";
/// A checkpoint lists every kind.
const MOST_KINDS: usize = 256;
const TITLE_CHARS: usize = 80;

/// The payload of `session_created`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Created {
    pub(crate) cwd: PathBuf,
    /// `None` if the host had no agent, or if a repair lost this record.
    pub(crate) agent: Option<String>,
}

impl Created {
    pub(crate) fn read(journal: &Arc<Journal>) -> Result<Self> {
        let stored =
            journal.with_record(1, |record| serde_json::from_str(record.payload()).ok())?;
        Ok(stored.unwrap_or_else(|| Self {
            cwd: "/".into(),
            agent: None,
        }))
    }
}

/// The agent's latest title, else the start of the first prompt.
pub(crate) fn title(journal: &Arc<Journal>) -> Result<Option<String>> {
    let offset = journal.with_state(|state| state.headline);
    if offset == 0 {
        return Ok(None);
    }
    let update: Value = journal.with_record(offset, |record| {
        serde_json::from_str(record.payload()).unwrap_or_default()
    })?;
    let start = |text: &str| {
        text.split_whitespace()
            .flat_map(|word| " ".chars().chain(word.chars()))
            .skip(1)
            .take(TITLE_CHARS)
            .collect()
    };
    Ok(update["title"]
        .as_str()
        .map(str::to_owned)
        .or_else(|| update["content"]["text"].as_str().map(start)))
}

pub(super) struct Log {
    pub(super) journal: Arc<Journal>,
    message_bytes: usize,
    json_depth: usize,
    /// Turn boundaries that storage refused. They go in before anything else does.
    owed: Mutex<VecDeque<Boundary>>,
    owes: AtomicBool,
    known_kinds: Mutex<Vec<Box<str>>>,
    /// The first of the known kinds, which can be looked up without a lock.
    first_kinds: [OnceLock<Box<str>>; 8],
}

/// A record that opens or closes a turn or a question.
struct Boundary {
    kind: &'static str,
    taint: Taint,
    turn: TurnId,
    nesting: Nesting,
    payload: String,
}

impl Boundary {
    fn entry(&self) -> Entry<'_> {
        Entry {
            turn: Some(self.turn),
            nesting: self.nesting,
            ..Entry::new(self.kind, self.taint, &self.payload)
        }
    }
}

impl Log {
    pub(super) fn new(journal: Arc<Journal>, limits: &Limits) -> Self {
        let (message_bytes, json_depth) = (limits.message_bytes, limits.json_depth);
        Self {
            journal,
            message_bytes,
            json_depth,
            owed: Mutex::default(),
            owes: AtomicBool::new(false),
            known_kinds: Mutex::default(),
            first_kinds: Default::default(),
        }
    }

    #[inline]
    fn admit(&self, entry: &Entry<'_>) -> Result<()> {
        if entry.payload.len() + entry.meta.len() > self.message_bytes {
            return Err(Error::Limit {
                name: "message_bytes",
                value: self.message_bytes,
            });
        }
        self.settle()
    }

    #[inline]
    fn write(&self, entry: &Entry<'_>) -> Result<Offset> {
        self.admit(entry)?;
        self.journal.append(entry)
    }

    /// Writes what is owed.
    #[inline]
    pub(super) fn settle(&self) -> Result<()> {
        if self.owes() {
            let mut owed = self.owed.lock();
            while let Some(boundary) = owed.front() {
                self.journal.append(&boundary.entry())?;
                owed.pop_front();
            }
            self.owes.store(false, SeqCst);
        }
        Ok(())
    }

    fn write_or_owe(&self, boundary: Boundary) -> Result<Offset> {
        self.settle()
            .and_then(|()| self.journal.append(&boundary.entry()))
            .inspect_err(|_| self.owe(boundary))
    }

    fn owe(&self, boundary: Boundary) {
        let mut owed = self.owed.lock();
        owed.push_back(boundary);
        self.owes.store(true, SeqCst);
    }

    pub(super) fn owes(&self) -> bool {
        self.owes.load(SeqCst)
    }

    pub(super) fn owed(&self) -> usize {
        self.owed.lock().len()
    }

    /// A record of a host's or an agent's own kind.
    #[inline]
    pub(super) fn custom(&self, kind: &str, payload: &str, wait_for_sync: bool) -> Result<Offset> {
        if !self
            .first_kinds
            .iter()
            .map_while(OnceLock::get)
            .any(|known| **known == *kind)
        {
            self.check_kind(kind)?;
        }
        let payload = json::clean(payload, self.json_depth)?;
        let entry = Entry::new(kind, Taint::System, &payload);
        self.admit(&entry)?;
        if wait_for_sync {
            self.journal.commit(&entry)
        } else {
            self.journal.append(&entry)
        }
    }

    fn check_kind(&self, kind: &str) -> Result<()> {
        let mut known = self.known_kinds.lock();
        if known.iter().any(|other| **other == *kind) {
            return Ok(());
        }
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-./:".contains(&byte);
        if !(1..=64).contains(&kind.len()) || !kind.bytes().all(allowed) {
            return Err(Error::invalid(
                "a kind is 1 to 64 ASCII letters, digits and characters of `_-./:`",
            ));
        }
        if kind::is_reserved(kind) {
            return Err(Error::Invalid(format!("the kind `{kind}` is reserved")));
        }
        let is_full = |state: &crate::journal::Checkpoint| {
            state.kinds() >= MOST_KINDS && state.latest(kind).is_none()
        };
        if known.len() >= MOST_KINDS || self.journal.with_state(is_full) {
            return Err(Error::Limit {
                name: "kinds per session",
                value: MOST_KINDS,
            });
        }
        if let Some(slot) = self.first_kinds.get(known.len()) {
            slot.get_or_init(|| kind.into());
        }
        known.push(kind.into());
        Ok(())
    }

    pub(super) fn latest(&self, kind: &str) -> Result<Option<crate::journal::RecordBuf>> {
        let offset = self.journal.with_state(|state| state.latest(kind));
        offset
            .map(|offset| self.journal.with_record(offset, |record| record.to_buf()))
            .transpose()
    }

    /// An ACP session update, with the `_meta` of its notification.
    #[inline]
    pub(super) fn update(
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
        self.write(&Entry {
            turn,
            headline,
            meta: &meta,
            ..Entry::new(kind::SESSION_UPDATE, taint, &payload)
        })
    }

    /// Our own key is added as a frame is sent, so an agent's must not be there.
    fn foreign_meta<'a>(&self, meta: &'a str) -> Result<std::borrow::Cow<'a, str>> {
        let (meta, ours) = json::clean_and_find(meta, self.json_depth, Some("\"raxol.io\""))?;
        if !meta.starts_with('{') {
            return Err(Error::invalid("`_meta` must be an object"));
        }
        // The key may be spelt with escapes.
        if ours.is_none() && !meta.contains("\\u00") {
            return Ok(meta);
        }
        let mut members: std::collections::BTreeMap<String, &serde_json::value::RawValue> =
            serde_json::from_str(&meta).map_err(Error::invalid)?;
        members.remove(VENDOR);
        Ok(serde_json::to_string(&members)
            .map_err(Error::invalid)?
            .into())
    }

    #[inline]
    pub(super) fn update_value(
        &self,
        turn: Option<TurnId>,
        update: &impl Serialize,
    ) -> Result<Offset> {
        with_json(update, |update| self.update(turn, update, None))
    }

    /// A chunk of the agent's message or thought. We write its JSON ourselves, so it needs no
    /// check.
    #[inline]
    pub(super) fn chunk(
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
                ["\"", text, "\""]
                    .into_iter()
                    .for_each(|part| buffer.extend_from_slice(part.as_bytes()));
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

    pub(super) fn settings(&self, settings: &Value) -> Result<()> {
        if !settings.is_object() {
            return Err(Error::invalid("settings must be an object"));
        }
        let text = settings.to_string();
        let text = json::clean(&text, self.json_depth)?;
        if self
            .latest(kind::SESSION_SETTINGS)?
            .as_ref()
            .map_or("{}", |stored| stored.as_record().payload())
            != text
        {
            self.write(&Entry::new(kind::SESSION_SETTINGS, Taint::System, &text))?;
        }
        Ok(())
    }

    /// The payloads that stand for a prompt, made before it is accepted so that one over a limit is
    /// refused.
    pub(super) fn prompt_chunks(&self, prompt: &Prompt) -> Result<Vec<String>> {
        let chunk = |block: &Value| {
            let chunk = format!(r#"{{"sessionUpdate":"user_message_chunk","content":{block}}}"#);
            json::clean(&chunk, self.json_depth)?;
            if chunk.len() > self.message_bytes {
                return Err(Error::Limit {
                    name: "message_bytes",
                    value: self.message_bytes,
                });
            }
            Ok(chunk)
        };
        prompt.blocks().iter().map(chunk).collect()
    }

    pub(super) fn turn_started(
        &self,
        turn: TurnId,
        prompt: &Prompt,
        chunks: &[String],
    ) -> Result<()> {
        let payload = json!({"turnId": turn, "actor": prompt.actor()}).to_string();
        self.write_or_owe(Boundary {
            kind: kind::TURN_STARTED,
            taint: Taint::User,
            turn,
            nesting: Nesting::Enter,
            payload,
        })?;
        let mut untitled = self.journal.with_state(|state| state.headline == 0);
        for (block, chunk) in prompt.blocks().iter().zip(chunks) {
            let headline = block["type"] == "text" && std::mem::take(&mut untitled);
            self.write(&Entry {
                turn: Some(turn),
                headline,
                ..Entry::new(kind::SESSION_UPDATE, Taint::User, chunk)
            })?;
        }
        Ok(())
    }

    /// If storage refuses, `result` becomes that error, and the record that says so is owed.
    pub(super) fn turn_completed(
        &self,
        turn: TurnId,
        result: &mut Result<Answer>,
        abandoned: bool,
    ) {
        if let Some(text) = result
            .as_ref()
            .ok()
            .map(Answer::text)
            .filter(|text| !text.is_empty())
            && let Err(error) = self.chunk(Some(turn), "agent_message_chunk", text)
        {
            *result = Err(error);
        }
        if let Err(error) = self.settle().and_then(|()| {
            self.journal
                .append(&ending(turn, result, abandoned).entry())
        }) {
            *result = Err(error);
            self.owe(ending(turn, result, abandoned));
        }
    }

    /// Closes every turn that a dead process left open, and returns how many there were.
    pub(super) fn close_orphans(&self) -> Result<usize> {
        let orphans: Vec<TurnId> = self
            .journal
            .with_state(|state| state.open_turns.keys().copied().collect());
        for &turn in &orphans {
            let payload = json!({"turnId": turn, "outcome": Outcome::Orphaned, "stopReason": StopReason::Cancelled});
            self.journal.append(&completed(turn, &payload).entry())?;
        }
        self.journal.sync().map(|()| orphans.len())
    }

    pub(super) fn permission_requested(&self, turn: TurnId, request: &Value) -> Result<Offset> {
        with_json(request, |request| {
            let payload = json::clean(request, self.json_depth)?;
            let entry = Entry::new(kind::PERMISSION_REQUESTED, Taint::System, &payload);
            self.write(&Entry {
                turn: Some(turn),
                nesting: Nesting::Enter,
                ..entry
            })
        })
    }

    pub(super) fn permission_resolved(
        &self,
        turn: TurnId,
        request: Offset,
        approval: &super::Approval,
        actor: Option<&Actor>,
    ) -> Result<Offset> {
        let payload = json!({"request": request, "outcome": approval.outcome(), "allowed": approval.is_allowed(), "actor": actor});
        let (kind, payload) = (kind::PERMISSION_RESOLVED, payload.to_string());
        self.write(
            &Boundary {
                kind,
                taint: Taint::User,
                turn,
                nesting: Nesting::Leave,
                payload,
            }
            .entry(),
        )
    }
}

fn ending(turn: TurnId, result: &Result<Answer>, abandoned: bool) -> Boundary {
    let mut payload = json!({"turnId": turn, "outcome": Outcome::of(result)});
    match result {
        Ok(answer) => payload["stopReason"] = json!(answer.stop_reason()),
        Err(Error::Cancelled) => payload["stopReason"] = json!(StopReason::Cancelled),
        Err(error) => {
            // A dead agent's further lines may quote its stderr, which is not for all who can read
            // the session.
            let is_kept = |c: &char| *c != '\n' || !matches!(error, Error::AgentDown(_));
            payload["error"] = error
                .to_string()
                .chars()
                .take(4096)
                .take_while(is_kept)
                .collect::<String>()
                .into();
        }
    }
    if let Some(usage) = result.as_ref().ok().and_then(Answer::usage) {
        payload["usage"] = json!(usage);
    }
    if abandoned {
        payload["abandoned"] = true.into();
    }
    completed(turn, &payload)
}

fn completed(turn: TurnId, payload: &Value) -> Boundary {
    Boundary {
        kind: kind::TURN_COMPLETED,
        taint: Taint::System,
        turn,
        nesting: Nesting::End,
        payload: payload.to_string(),
    }
}

#[inline]
pub(super) fn with_json<T>(
    value: &impl Serialize,
    then: impl FnOnce(&str) -> Result<T>,
) -> Result<T> {
    with_buffer(|buffer| {
        serde_json::to_writer(&mut *buffer, value).map_err(Error::invalid)?;
        then(simdutf8::basic::from_utf8(buffer).map_err(Error::invalid)?)
    })
}

/// Lends the thread's scratch buffer, so that a stream of updates allocates nothing.
#[inline]
fn with_buffer<T>(using: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    thread_local!(static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
    let mut buffer = BUFFER.try_with(RefCell::take).unwrap_or_default();
    let result = using(&mut buffer);
    buffer.clear();
    buffer.shrink_to(64 << 10);
    let _unless_exiting = BUFFER.try_with(|slot| slot.replace(buffer));
    result
}
