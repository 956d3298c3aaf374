//! Where a session stands, for a program that must tell an answer from a question.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::change::Change;
use super::fold::Fold;
use super::item::{Body, Ending, Item};
use super::tool_call::ToolCall;
use crate::id::{Offset, SessionId, TurnId};
use crate::journal::Record;
use crate::session::{Outcome, kind};

const ANSWER_BYTES: usize = 64 << 20;

/// What a session or a prompt has come to. Of several, the greatest most needs attention.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Standing {
    /// The turn ended in the usual way, or there has been none.
    Done,
    /// A turn is running or waiting.
    Working,
    /// The turn was cancelled.
    Cancelled,
    /// The turn failed, its host died, or the agent stopped short, as for a refusal or a limit.
    Failed,
    /// A question or a form is open.
    NeedsYou,
}

/// What [`Host::report`](crate::Host::report) and [`Script::answer`](crate::client::Script::answer)
/// give.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Report {
    /// The session.
    pub session: SessionId,
    /// Where it stands.
    pub standing: Standing,
    /// The turn that this is about.
    pub turn: Option<TurnId>,
    /// The agent's messages in that turn, with a blank line between two. It has no thoughts, tool
    /// calls or sub-agents' messages, and ends after about 64 MiB.
    pub answer: String,
    /// Why it [failed](Standing::Failed).
    pub error: Option<String>,
    /// The oldest open question or form.
    pub asked: Option<Asked>,
}

/// An open question or form.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Asked {
    /// The offset of its record. No other in the session has this id.
    pub id: Offset,
    /// All that is known of the call that it is about. `None` for a form.
    pub call: Option<ToolCall>,
}

/// Makes a [`Report`] of records.
#[derive(Debug, Default)]
pub(crate) struct Reporter {
    /// The turn whose answer is wanted.
    pub(crate) turn: Option<TurnId>,
    fold: Fold,
    forms: BTreeMap<Offset, Option<TurnId>>,
    answer: String,
    /// The message that the answer ends with.
    last_message: Option<Offset>,
    ended: Option<(Standing, Option<String>)>,
}

#[derive(Default, Deserialize)]
struct Payload {
    request: Option<Offset>,
    outcome: Option<Outcome>,
}

impl Reporter {
    pub(crate) fn of(turn: Option<TurnId>) -> Self {
        Self {
            turn,
            ..Self::default()
        }
    }

    /// Forgets its turn, and keeps what is open.
    pub(crate) fn restart(&mut self) {
        (self.turn, self.last_message, self.ended) = (None, None, None);
        self.answer.clear();
    }

    /// `heard` is given what the record adds to the answer.
    pub(crate) fn push(&mut self, record: &Record<'_>, heard: &mut dyn FnMut(&str)) {
        let payload = || serde_json::from_str::<Payload>(record.payload()).unwrap_or_default();
        match record.kind() {
            kind::TURN_FORM_OPENED => drop(self.forms.insert(record.offset(), record.turn())),
            kind::TURN_FORM_CLOSED => drop(payload().request.map(|own| self.forms.remove(&own))),
            kind::TURN_COMPLETED => self.forms.retain(|_, turn| *turn != record.turn()),
            _ => {}
        }
        let is_own = |item: &Item| item.turn.is_some() && item.turn == self.turn;
        self.fold.push(record, |change| {
            let (item, text) = match &change {
                Change::Text(item, text) => (*item, (*text).into()),
                Change::Block(item, block) => (*item, block.text()),
                Change::Whole(item) if is_own(item) => {
                    if let Body::Ending(ending) = &item.body {
                        self.ended = Some(judge(ending, payload().outcome));
                    }
                    return;
                }
                _ => return,
            };
            let Body::Message(message) = &item.body else {
                return;
            };
            if !is_own(item) || message.author.is_some() || text.is_empty() {
                return;
            }
            let earlier = self.last_message.replace(item.offset);
            let is_next = earlier.is_some_and(|own| own != item.offset) && !message.continues;
            let newlines = self.answer.bytes().rev().take(2);
            let gap = &"\n\n"[newlines.take_while(|byte| *byte == b'\n').count()..];
            for piece in is_next.then_some(gap).into_iter().chain([&*text]) {
                heard(piece);
                if self.answer.len() < ANSWER_BYTES {
                    self.answer.push_str(piece);
                }
            }
        });
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.ended.is_some()
    }

    /// The questions and forms that the records leave open, oldest first.
    pub(crate) fn asked(&self) -> Vec<Asked> {
        let questions = self.fold.open().filter_map(|item| match &item.body {
            Body::Question(question) => Some((item.offset, Some((*question.call).clone()))),
            _ => None,
        });
        let forms = self.forms.keys().map(|offset| (*offset, None));
        let mut all = Vec::from_iter(questions.chain(forms).map(|(id, call)| Asked { id, call }));
        all.sort_by_key(|asked| asked.id);
        all
    }

    pub(crate) fn report(&self, session: &SessionId, asked: Option<Asked>) -> Report {
        let (standing, error) = match asked {
            Some(_) => (Standing::NeedsYou, None),
            None => self.ended.clone().unwrap_or((Standing::Working, None)),
        };
        Report {
            session: session.clone(),
            standing,
            turn: self.turn,
            answer: self.answer.clone(),
            error,
            asked,
        }
    }
}

pub(crate) const HOST_DIED: &str = "the process that ran the turn has ended";

fn judge(ending: &Ending, outcome: Option<Outcome>) -> (Standing, Option<String>) {
    let why = match ending {
        Ending::Completed => return (Standing::Done, None),
        Ending::Cancelled(_) => return (Standing::Cancelled, None),
        _ if outcome == Some(Outcome::Cancelled) => return (Standing::Cancelled, None),
        Ending::Stopped(reason) if reason == "cancelled" => return (Standing::Cancelled, None),
        Ending::Stopped(reason) => format!("the agent stopped: {reason}"),
        Ending::NotRun(why) => format!("the prompt was not run: {why}"),
        Ending::Orphaned { .. } => HOST_DIED.to_owned(),
        Ending::LeftBehind(copy) => format!("the turn was cut short by the {copy}"),
        Ending::Failed { error, details } => match details {
            Some(details) => format!("{error}: {details}"),
            None => error.clone(),
        },
    };
    (Standing::Failed, Some(why))
}
