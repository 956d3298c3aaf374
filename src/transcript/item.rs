//! The items of a conversation.

use serde::Serialize;
use serde_json::value::RawValue;

use super::content::{Block, append};
use super::fields::Fields;
use super::tool_call::{Status, ToolCall};
use crate::id::{Offset, TurnId};
use crate::journal::Record;

/// One thing that was said or done.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Item {
    /// Its first record. No other item has this offset.
    pub offset: Offset,
    /// That record's time, in Unix milliseconds.
    pub ts: u64,
    /// That record's turn.
    pub turn: Option<TurnId>,
    /// Whether later records may still change it.
    pub is_open: bool,
    /// What it is.
    #[serde(flatten)]
    pub body: Body,
}

/// The kinds of [`Item`].
#[derive(Debug, Clone, Serialize)]
#[serde(tag = "type", content = "data", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Body {
    /// What the user said. Its blocks are kept apart, and as they were sent.
    Prompt(Message),
    /// What the agent said, without colour codes.
    Message(Message),
    /// What the agent thought, without colour codes.
    Thought(Message),
    /// The latest state of a turn's plan.
    Plan(Plan),
    /// A tool call.
    ToolCall(ToolCall),
    /// A request for permission.
    Question(Question),
    /// The agent has replaced its context with a summary.
    Compaction(Compaction),
    /// The end of a turn.
    Ending(Ending),
    /// Something that happened to the session.
    Note(Note),
}

/// A prompt, a message or a thought, with its chunks joined.
#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Message {
    /// Its `messageId`.
    pub id: Option<String>,
    /// The actor of a prompt, or the session id of a sub-agent.
    pub author: Option<String>,
    /// Its content.
    pub blocks: Vec<Block>,
    /// Whether it is the next piece of a message that was too long for one item.
    pub continues: bool,
}

impl Message {
    /// The [text](Block::text) of all its blocks.
    pub fn text(&self) -> String {
        self.blocks.iter().map(Block::text).collect()
    }
}

/// What the agent means to do.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Plan {
    /// Its `planId`.
    pub id: Option<String>,
    /// Its steps, if it is a list.
    pub steps: Vec<Step>,
    /// Its Markdown or its file's address, if it is no list.
    pub text: String,
    /// Whether the agent has withdrawn it.
    pub is_removed: bool,
}

/// One step of a [`Plan`].
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Step {
    /// What is to be done.
    pub text: String,
    /// How far that has come.
    pub status: Status,
}

impl Plan {
    pub(super) fn of(plan: &Fields<'_>) -> Self {
        let step = |entry: &RawValue| {
            let entry = Fields::of(entry.get());
            Step {
                text: entry.string("content").unwrap_or_default(),
                status: Status::of(&entry).unwrap_or_default(),
            }
        };
        let text = plan.string("content").or_else(|| plan.string("uri"));
        Self {
            id: plan.string("planId"),
            steps: plan
                .list("entries")
                .into_iter()
                .flatten()
                .map(step)
                .collect(),
            text: text.unwrap_or_default(),
            is_removed: false,
        }
    }
}

/// A request for permission, and what became of it.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Question {
    /// The call, as it was known when the question was asked.
    pub call: Box<ToolCall>,
    /// The id and the name of each option.
    pub options: Vec<(String, String)>,
    /// `None` while there is no answer.
    pub verdict: Option<Verdict>,
}

/// The answer to a [`Question`].
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Verdict {
    /// Whether the call may run.
    pub is_allowed: bool,
    /// Whether it ended before anyone had decided, as with its turn.
    pub is_withdrawn: bool,
    /// Who chose, unless it was the host.
    pub actor: Option<String>,
    /// The name of the chosen option.
    pub choice: Option<String>,
}

impl Question {
    pub(super) fn of(call: ToolCall, request: &Fields<'_>) -> Self {
        let option = |option: &RawValue| {
            let option = Fields::of(option.get());
            let id = option.string("optionId").unwrap_or_default();
            (id.clone(), option.string("name").unwrap_or(id))
        };
        Self {
            call: Box::new(call),
            options: request
                .list("options")
                .into_iter()
                .flatten()
                .map(option)
                .collect(),
            verdict: None,
        }
    }

    pub(super) fn resolve(&mut self, resolved: &Fields<'_>) {
        let chosen = resolved.object("outcome").string("optionId");
        let option = self
            .options
            .iter()
            .find(|(id, _)| Some(id) == chosen.as_ref());
        self.verdict = Some(Verdict {
            is_allowed: resolved.holds("allowed"),
            is_withdrawn: resolved.holds("withdrawn"),
            actor: resolved.object("actor").string("id"),
            choice: option.map(|(_, name)| name.clone()),
        });
    }
}

/// The agent's summary of its context.
#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Compaction {
    /// Its `compactionId`.
    pub id: String,
    /// How far it has come.
    pub status: Status,
    /// The summary, if the agent gave one.
    pub summary: Message,
    /// Why it failed.
    pub error: Option<String>,
}

impl Compaction {
    pub(super) fn merge(&mut self, update: &Fields<'_>) {
        self.status = Status::of(update).unwrap_or(self.status);
        self.error = update.string("error").or(self.error.take());
        if let Some(summary) = update.list("summary") {
            self.summary.blocks = summary.into_iter().map(Block::of).collect();
        }
        match update.raw("content").map(Block::of) {
            Some(Block::Text(text)) => append(&mut self.summary.blocks, &text),
            other => self.summary.blocks.extend(other),
        }
    }

    /// What happened, in a sentence with no full stop.
    pub fn headline(&self) -> String {
        match (self.status, &self.error) {
            (Status::Completed, _) => "The context was compacted".to_owned(),
            (Status::Failed, Some(error)) => format!("The context could not be compacted: {error}"),
            (Status::Failed | Status::Unfinished, _) => "The context was not compacted".to_owned(),
            _ => "The context is being compacted".to_owned(),
        }
    }
}

/// How a turn ended.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(
    tag = "type",
    content = "data",
    rename_all = "snake_case",
    rename_all_fields = "camelCase"
)]
#[non_exhaustive]
pub enum Ending {
    /// In the usual way.
    Completed,
    /// The agent stopped, for this `stopReason`.
    Stopped(String),
    /// It was cancelled, for this [reason](crate::CancelReason).
    Cancelled(Option<String>),
    /// The agent never got the prompt, for this reason.
    NotRun(String),
    /// Its host stopped.
    #[non_exhaustive]
    Orphaned {
        /// Whether another turn is to go on with it.
        will_resume: bool,
    },
    /// It was still running when this `fork` or `import` copied the session.
    LeftBehind(String),
    /// It failed.
    #[non_exhaustive]
    Failed {
        /// The error's message.
        error: String,
        /// What else the agent said of it.
        details: Option<String>,
    },
}

impl Ending {
    pub(super) fn of(end: &Fields<'_>) -> Self {
        if let Some(why) = end.string("notRun") {
            return Self::NotRun(why);
        }
        let outcome = end.text("outcome").unwrap_or_default();
        match (&*outcome, end.string("stopReason")) {
            ("completed", Some(reason)) if reason != "end_turn" => Self::Stopped(reason),
            ("completed", _) => Self::Completed,
            ("cancelled", _) => Self::Cancelled(end.string("reason")),
            ("orphaned", _) => {
                let will_resume = end.holds("willResume");
                let copy = end.string("closedBy");
                copy.map_or(Self::Orphaned { will_resume }, Self::LeftBehind)
            }
            _ => Self::Failed {
                error: end.string("error").unwrap_or_else(|| outcome.to_string()),
                details: end.string("details"),
            },
        }
    }
}

/// Something that happened to the session.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "type", content = "data", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Note {
    /// What came before was copied from the session with this id.
    Forked(String),
    /// What came before was imported from a file.
    Imported,
    /// No prompt that waited or was interrupted before this is ever resumed.
    QueueCleared,
    /// Secrets were taken out of what came before.
    Redacted,
    /// A repair could not keep this record.
    Lost,
    /// The agent has changed to this mode.
    Mode(String),
    /// The session was given this title.
    Title(String),
    /// The agent's `notice`.
    Notice(String),
}

impl Item {
    pub(super) fn new(record: &Record<'_>, body: Body) -> Self {
        Self {
            offset: record.offset(),
            ts: record.ts(),
            turn: record.turn(),
            is_open: true,
            body,
        }
    }

    /// About how much memory it takes.
    pub(crate) fn bytes(&self) -> usize {
        let len = |text: &Option<String>| text.as_ref().map_or(0, String::len);
        let of_message = |message: &Message| {
            let blocks = message.blocks.iter().map(Block::bytes);
            len(&message.id) + len(&message.author) + blocks.sum::<usize>()
        };
        let own = match &self.body {
            Body::Prompt(said) | Body::Message(said) | Body::Thought(said) => of_message(said),
            Body::Plan(plan) => {
                let steps = plan
                    .steps
                    .iter()
                    .map(|step| size_of::<Step>() + step.text.len());
                len(&plan.id) + plan.text.len() + steps.sum::<usize>()
            }
            Body::ToolCall(call) => call.bytes(),
            Body::Question(Question { call, options, .. }) => {
                let options = options.iter().map(|(id, name)| 48 + id.len() + name.len());
                call.bytes() + options.sum::<usize>()
            }
            Body::Compaction(own) => own.id.len() + len(&own.error) + of_message(&own.summary),
            Body::Ending(Ending::Failed { error, details }) => error.len() + len(details),
            Body::Ending(Ending::Stopped(text) | Ending::NotRun(text))
            | Body::Note(Note::Mode(text) | Note::Title(text) | Note::Notice(text)) => text.len(),
            Body::Ending(_) | Body::Note(_) => 0,
        };
        size_of::<Self>() + own
    }
}
