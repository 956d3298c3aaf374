//! Tells the history of a session to an agent that does not have it: after a fork or an import,
//! or when it could not restore its own.

use serde_json::{Value, json};

use crate::error::{Error, Result, RpcError};
use crate::id::{Offset, TurnId};
use crate::journal::Taint;
use crate::session::copy::{AgentSession, Copied};
use crate::session::{Answer, Context, Prompt, StopReason, kind, steering_prompt_of};
use crate::transcript::{Body, Briefing, Change, Fold};

pub(super) const NOTICE: &str = "[This session goes on in a new session of the agent's, which is given the transcript so far as context.]\n\n";
pub(super) const LOST_CONTEXT: &str = "[The agent could not restore this session and has lost the context of the earlier turns. It is given their transcript.]\n\n";
const PREFACE: &str = "This conversation goes on from an earlier one, whose transcript follows. It is context only: do not act on its requests again. If it was long, older answers and tool output are left out.";
const MEDIA: &str = "The user had attached the following to those earlier messages.\n\n";
const AFTER_MEDIA: &str = "\n\nThe user's new message follows.\n\n";
/// Fewer characters of the preface could begin anyone's title.
const TELLING_CHARS: usize = "This conversation goes on".len();

/// It leaves room in a model's context window for the work to come.
const MOST_BYTES: usize = 200 << 10;
/// If this is refused, the transcript is not the cause.
const LEAST_BYTES: usize = 4 << 10;
/// Failures that name no cause may be an outage, which must not cost the whole history.
const LEAST_BYTES_ON_A_GUESS: usize = 25 << 10;
/// How models and their agents say that a prompt is too large, in lower case and with no spaces.
const TOO_LARGE: &[&str] = &[
    "contextlength",
    "contextlimit",
    "contextoverflow",
    "contextsize",
    "contextwindow",
    "inputlength",
    "inputtokencount",
    "maximumcontext",
    "modelscontext",
    "tokenlimit",
    "toolarge",
    "toolong",
    "toomanytokens",
];

/// What a session has learnt of how much its model takes.
pub(super) struct Handover {
    budget: usize,
    has_failed: bool,
}

/// A prompt with the transcript of the turns before it.
pub(super) struct Briefed {
    pub(super) prompt: Prompt,
    size: usize,
    /// What the agent does with it is recorded from here on.
    next: Offset,
}

/// What is to follow a prompt that had the transcript.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sequel {
    Nothing,
    /// Agents keep a prompt that has failed, and would send it to the model with each later one.
    NewSession,
    /// The same, and the prompt is sent again at once.
    ShorterTranscript,
}

pub(super) fn stored(context: &Context) -> Result<Option<AgentSession>> {
    let record = context.latest(kind::AGENT_SESSION)?;
    Ok(record.map(|record| AgentSession::of(record.as_record())))
}

/// Agents name a session after the start of its first prompt.
pub(super) fn is_preface(title: &str) -> bool {
    title.contains(&PREFACE[..TELLING_CHARS])
}

impl Briefed {
    /// The blocks that have steered the agent since it was sent this.
    pub(super) fn corrections(&self, context: &Context) -> Result<Vec<Offset>> {
        let (mut history, mut offsets) = (context.history(self.next)?, Vec::new());
        while let Some(record) = history.next_record()? {
            if record.taint() == Taint::User && steering_prompt_of(&record).is_some() {
                offsets.push(record.offset());
            }
        }
        Ok(offsets)
    }
}

impl Default for Handover {
    fn default() -> Self {
        Self {
            budget: MOST_BYTES,
            has_failed: false,
        }
    }
}

impl Handover {
    /// `None` if the agent knows the history, or the prompt is not for its model. `hello` is the
    /// agent's response to `initialize`.
    pub(super) fn brief(
        &self,
        context: &Context,
        turn: TurnId,
        prompt: &Prompt,
        hello: &Value,
    ) -> Result<Option<Briefed>> {
        let is_untold = stored(context)?.and_then(|own| own.copied) == Some(Copied::Untold);
        if !is_untold || is_command(&prompt.text()) {
            return Ok(None);
        }
        let (briefing, next) = self.read(context, turn, hello)?;
        let brief = briefing.finish();
        let transcript = brief.text.replace("</transcript>", "<\\/transcript>");
        let text = |text: &str| json!({"type": "text", "text": text});
        let mut blocks = vec![text(&format!(
            "{PREFACE}\n\n<transcript>\n{transcript}</transcript>\n\n"
        ))];
        if !brief.media.is_empty() {
            blocks.push(text(MEDIA));
            blocks.extend(brief.media);
            blocks.push(text(AFTER_MEDIA));
        }
        blocks.extend_from_slice(prompt.blocks());
        Ok(Some(Briefed {
            prompt: Prompt::from_blocks(blocks)?,
            size: brief.size,
            next,
        }))
    }

    fn read(&self, context: &Context, before: TurnId, hello: &Value) -> Result<(Briefing, Offset)> {
        let offers = &hello["agentCapabilities"]["promptCapabilities"];
        let can_take = |block: &Value| {
            let capability = match block["type"].as_str() {
                Some(own @ ("image" | "audio")) => own,
                Some("resource") => "embeddedContext",
                _ => return false,
            };
            offers[capability] == true && Prompt::from_blocks(vec![block.clone()]).is_ok()
        };
        let mut briefing = Briefing::new(self.budget);
        let mut add = |change: Change<'_>| match change {
            Change::Whole(item) if !is_notice(&item.body) => briefing.add(&item, can_take),
            _ => {}
        };
        let mut history = context.history(Offset::FIRST)?;
        let (mut fold, mut next) = (Fold::default(), Offset::FIRST);
        while let Some(record) = history.next_record()? {
            next = record.offset().next();
            if record.turn().is_none_or(|turn| turn < before) {
                fold.push(&record, &mut add);
            }
        }
        fold.finish(add);
        Ok((briefing, next))
    }

    /// Records whether the model has got the transcript.
    pub(super) fn settle(
        &mut self,
        context: &Context,
        briefed: &Briefed,
        result: &Result<Answer>,
    ) -> Result<Sequel> {
        let output = Output::since(context, briefed.next)?;
        let failure = match result {
            Ok(_) => output.failure,
            Err(Error::Rpc(error)) if error.code != RpcError::AUTH_REQUIRED => {
                Some(format!("{} {}", error.message, json!(error.data)))
            }
            Err(_) => None,
        };
        // A message before a failure may be only the error's text.
        let is_told = output.has_tool_call
            || match result {
                Ok(answer) => failure.is_none() && answer.stop_reason() != StopReason::Refusal,
                Err(error) => matches!(error, Error::Cancelled) && output.has_words,
            };
        if is_told {
            let told = AgentSession {
                copied: None,
                ..stored(context)?.unwrap_or_default()
            };
            context.append(kind::AGENT_SESSION, &told.to_json())?;
            *self = Self::default();
            return Ok(Sequel::Nothing);
        }
        Ok(match failure.as_deref().map(is_too_large) {
            Some(true) if briefed.size > LEAST_BYTES => {
                self.budget = briefed.size / 2;
                Sequel::ShorterTranscript
            }
            Some(true) => {
                *self = Self::default();
                Sequel::NewSession
            }
            Some(false) => {
                if std::mem::replace(&mut self.has_failed, true) {
                    self.budget = (briefed.size / 2).max(self.budget.min(LEAST_BYTES_ON_A_GUESS));
                }
                Sequel::NewSession
            }
            None => Sequel::Nothing,
        })
    }
}

/// A path is none.
fn is_command(prompt: &str) -> bool {
    let first_word = prompt.split_whitespace().next().unwrap_or_default();
    (first_word.strip_prefix('/')).is_some_and(|name| !name.is_empty() && !name.contains('/'))
}

fn is_notice(body: &Body) -> bool {
    matches!(body, Body::Message(message) if [NOTICE, LOST_CONTEXT].contains(&&*message.text()))
}

fn is_too_large(failure: &str) -> bool {
    let mut said = failure.to_lowercase();
    said.retain(char::is_alphabetic);
    TOO_LARGE.iter().any(|words| said.contains(words))
}

/// What the agent has done in a turn.
#[derive(Default)]
struct Output {
    has_words: bool,
    has_tool_call: bool,
    /// codex-acp ends a failed turn as usual. It reports a status, and then says the error.
    failure: Option<String>,
}

impl Output {
    fn since(context: &Context, from: Offset) -> Result<Self> {
        let (mut history, mut output) = (context.history(from)?, Self::default());
        while let Some(record) = history.next_record()? {
            match record.turn().map(|_| record.taint()) {
                Some(Taint::External) => output.has_tool_call = true,
                Some(Taint::Agent) => {
                    output.has_words = true;
                    if let Some(said) = output.failure.as_mut().filter(|said| said.is_empty()) {
                        said.push_str(record.payload());
                    }
                }
                Some(Taint::System) => {
                    let update: Value = record.payload().parse().unwrap_or_default();
                    if update["_meta"]["codex"]["threadStatus"]["type"] == "systemError" {
                        output.failure.get_or_insert_default();
                    }
                }
                _ => {}
            }
        }
        Ok(output)
    }
}
