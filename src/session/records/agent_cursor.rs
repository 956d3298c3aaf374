//! Where in the journal an agent's cursor is, for a fork at it.
//!
//! A cursor is announced some time after the message or the call that it is anchored to, so the
//! offset of its own record says nothing of its place.

use serde_json::Value;

use super::boundary::is_withdrawn_start;
use super::copy::{AgentSession, end_of_turn};
use super::kind;
use super::log::SUB_SESSION;
use crate::error::{Error, Result};
use crate::id::TurnId;
use crate::journal::{Journal, Record, Taint};

/// The types of anchor, each with the field that has its id. The names of the updates that make up
/// what it is anchored to begin with the type.
const ANCHORS: [(&str, &str); 6] = [
    ("user_message", "messageId"),
    ("agent_message", "messageId"),
    ("agent_thought", "messageId"),
    ("session_message", "messageId"),
    ("tool_call", "toolCallId"),
    ("compaction", "compactionId"),
];

/// An anchor that can be found in a journal.
pub(crate) struct Anchor {
    field: &'static str,
    kind: &'static str,
    id: String,
    is_before: bool,
}

pub(crate) struct Place {
    /// The last offset of the history before the cursor.
    pub(crate) last: u64,
    /// A wrapped agent's id for the session in which it announced the cursor.
    pub(crate) agent_session: Option<String>,
}

struct Announced {
    anchor: Option<Anchor>,
    offset: u64,
    agent_session: Option<String>,
}

/// The records of what a cursor is anchored to.
#[derive(Clone, Copy)]
struct Span {
    turn: Option<TurnId>,
    first: u64,
    last: u64,
}

impl Anchor {
    /// `None` if its type or its position is not one of the protocol's.
    pub(crate) fn of(anchor: &Value) -> Option<Self> {
        let &(kind, field) = ANCHORS.iter().find(|(kind, _)| anchor["type"] == *kind)?;
        let position = anchor["position"].as_str()?;
        Some(Self {
            field,
            kind,
            id: anchor[field].as_str()?.to_owned(),
            is_before: position == "before",
        })
        .filter(|_| matches!(position, "before" | "after"))
    }

    fn is_of(&self, update: &Value) -> bool {
        let name = update["sessionUpdate"].as_str();
        name.is_some_and(|name| name.starts_with(self.kind)) && update[self.field] == *self.id
    }

    fn is_echo(&self, record: &Record<'_>) -> bool {
        (record.kind(), self.kind) == (kind::PROMPT_ECHO, "user_message")
            && parse(record)[self.field] == *self.id
    }
}

/// Fails unless the agent has announced this cursor in the session, and still offers a fork at it.
pub(crate) fn find(journal: &Journal, cursor: &str) -> Result<Place> {
    let high = journal.high();
    let announced = find_announcement(journal, cursor, high)?;
    let (anchor, offset) = (announced.anchor.as_ref(), announced.offset);
    let anchor =
        anchor.ok_or_else(|| Error::invalid("`cursorId` names a place that is unknown"))?;
    let span = find_span(journal, anchor, offset, high)?;
    let span = span.ok_or_else(|| Error::invalid("`cursorId` is anchored to nothing stored"))?;
    Ok(Place {
        last: match anchor.is_before {
            true => span.first - 1,
            false => end_after(journal, span, high)?,
        },
        agent_session: announced.agent_session,
    })
}

fn find_announcement(journal: &Journal, cursor: &str, high: u64) -> Result<Announced> {
    let (mut announced, mut offers_fork, mut agent_session) = (None::<Announced>, false, None);
    visit(journal, 1, high, |record| {
        if record.kind() == kind::AGENT_SESSION {
            agent_session = AgentSession::of(*record).session_id;
        }
        if record.taint() != Taint::System || !is_own_update(record) {
            return true;
        }
        let update = parse(record);
        if update["sessionUpdate"] != "cursor_update" || update["cursorId"] != cursor {
            return true;
        }
        // An agent that has lost its session may use the id again in its next.
        let is_known = (announced.as_ref()).is_some_and(|one| one.agent_session == agent_session);
        if update["anchor"].is_object() && !is_known {
            offers_fork = false;
            announced = Some(Announced {
                anchor: Anchor::of(&update["anchor"]),
                offset: record.offset().get(),
                agent_session: agent_session.clone(),
            });
        }
        if let Some(capabilities) = update.get("capabilities") {
            offers_fork = capabilities["fork"].is_object();
        }
        true
    })?;
    let announced = announced.filter(|_| offers_fork);
    announced.ok_or_else(|| Error::invalid("`cursorId` names no cursor that offers a fork"))
}

/// Of several turns that use the id, the last before the announcement counts.
fn find_span(
    journal: &Journal,
    anchor: &Anchor,
    announced: u64,
    high: u64,
) -> Result<Option<Span>> {
    let (mut span, mut prompt, mut is_in_prompt) = (None::<Span>, None::<Span>, false);
    visit(journal, 1, high, |record| {
        let (turn, offset) = (record.turn(), record.offset().get());
        let alone = Span {
            turn,
            first: offset,
            last: offset,
        };
        if record.kind() == kind::TURN_STARTED && !is_withdrawn_start(record) {
            (prompt, is_in_prompt) = (Some(alone), true);
        } else if anchor.is_echo(record) && offset < announced {
            span = prompt;
        } else if is_own_update(record) {
            is_in_prompt &= matches!(record.taint(), Taint::User | Taint::System);
            if let Some(prompt) = &mut prompt
                && is_in_prompt
                && (record.taint(), turn) == (Taint::User, prompt.turn)
            {
                prompt.last = offset;
            }
            if record.payload().contains(anchor.field) && anchor.is_of(&parse(record)) {
                match &mut span {
                    Some(span) if span.turn == turn => span.last = offset,
                    _ if offset < announced => span = Some(alone),
                    _ => {}
                }
            }
        }
        true
    })?;
    Ok(span)
}

/// The history goes on up to the next thing that is said or done. If its turn ends first, the fork
/// has that turn whole.
fn end_after(journal: &Journal, span: Span, high: u64) -> Result<u64> {
    let (mut last, mut has_ended) = (span.last, false);
    visit(journal, span.last + 1, high, |record| {
        has_ended = record.kind() == kind::TURN_COMPLETED && record.turn() == span.turn;
        if has_ended || is_in_timeline(record) {
            return false;
        }
        last = record.offset().get();
        true
    })?;
    match span.turn.filter(|_| has_ended) {
        Some(turn) => end_of_turn(journal, turn.get()),
        None => Ok(last),
    }
}

fn is_in_timeline(record: &Record<'_>) -> bool {
    if !is_own_update(record) {
        return matches!(
            record.kind(),
            kind::TURN_STARTED | kind::PERMISSION_REQUESTED
        );
    }
    let update = parse(record);
    let name = update["sessionUpdate"].as_str().unwrap_or_default();
    ANCHORS.iter().any(|(kind, _)| name.starts_with(kind))
}

fn is_own_update(record: &Record<'_>) -> bool {
    record.kind() == kind::SESSION_UPDATE
        && !record.meta().is_some_and(|meta| meta.contains(SUB_SESSION))
}

fn parse(record: &Record<'_>) -> Value {
    serde_json::from_str(record.payload()).unwrap_or_default()
}

/// It stops when `each` returns false.
fn visit(
    journal: &Journal,
    from: u64,
    through: u64,
    mut each: impl FnMut(&Record<'_>) -> bool,
) -> Result<()> {
    let mut cursor = journal.cursor(from)?;
    while cursor.offset() <= through && cursor.has_next() && each(&cursor.read()?) {}
    Ok(())
}
