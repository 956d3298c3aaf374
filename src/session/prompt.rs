//! What goes into a turn, and what comes out.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::content::is_content_block;
use crate::access::Actor;
use crate::error::{Error, Result};

const LONGEST_STOP_REASON: usize = 256;

/// What a caller asks of the agent: ACP content blocks, and who is asking.
#[derive(Debug, Clone, PartialEq)]
pub struct Prompt {
    blocks: Vec<Value>,
    actor: Actor,
    retry_key: Option<String>,
    pub(crate) wants_receipt: bool,
    pub(crate) steers: bool,
    fields: Map<String, Value>,
}

impl Prompt {
    /// A prompt of one text block.
    pub fn new(text: &str) -> Self {
        Self {
            blocks: vec![json!({"type": "text", "text": text})],
            actor: Actor::local(),
            retry_key: None,
            wants_receipt: false,
            steers: false,
            fields: Map::new(),
        }
    }

    /// A prompt of these content blocks. Fails if there are none, or if ACP does not know one of
    /// them.
    pub fn from_blocks(blocks: Vec<Value>) -> Result<Self> {
        if blocks.is_empty() {
            return Err(Error::invalid("the prompt has no content"));
        }
        if let Some(index) = blocks.iter().position(|block| !is_content_block(block)) {
            return Err(Error::Invalid(format!(
                "block {index} of the prompt is not an ACP content block"
            )));
        }
        Ok(Self {
            blocks,
            actor: Actor::local(),
            retry_key: None,
            wants_receipt: false,
            steers: false,
            fields: Map::new(),
        })
    }

    /// Says who is asking. The default is `local`.
    #[must_use]
    pub fn with_actor(mut self, actor: Actor) -> Self {
        self.actor = actor;
        self
    }

    /// Makes the prompt safe to send twice: while the session knows this actor's key, of 1 to 255
    /// characters, it gives the same turn and its answer. With other blocks it is
    /// [`Error::Invalid`]. A session knows its latest 1,024 keys, also after a restart.
    ///
    /// ```
    /// use rejoin::{Approver, Deadline, Host, Prompt, agents::Counter};
    ///
    /// let host = Host::builder().agent("counter", Counter::start).in_memory()?;
    /// let session = host.create("/")?;
    /// for _ in 0..2 {
    ///     let prompt = Prompt::new("increment").with_retry_key("order-17");
    ///     assert_eq!(session.prompt(prompt, Approver::allow_all(), Deadline::Never)?.wait()?.text(), "count: 1");
    /// }
    /// # Ok::<(), rejoin::Error>(())
    /// ```
    #[must_use]
    pub fn with_retry_key(mut self, key: impl Into<String>) -> Self {
        self.retry_key = Some(key.into());
        self
    }

    /// Makes it a correction for the turn that runs. If the agent [takes](crate::Agent::steer) it,
    /// it is journaled in that turn, under that turn's approver and deadline, and gets that turn's
    /// answer. Otherwise it runs next, ahead of the other prompts that wait.
    #[must_use]
    pub fn steering(mut self) -> Self {
        self.steers = true;
        self
    }

    pub(crate) fn retry_key(&self) -> Option<&str> {
        self.retry_key.as_deref()
    }

    /// Adds a field for the agent, such as `_meta`. It is not journaled.
    #[must_use]
    pub fn with_field(mut self, name: impl Into<String>, value: Value) -> Self {
        self.fields.insert(name.into(), value);
        self
    }

    /// The text of the text blocks, joined.
    pub fn text(&self) -> String {
        self.blocks
            .iter()
            .filter(|block| block["type"] == "text")
            .filter_map(|block| block["text"].as_str())
            .collect()
    }

    /// The content blocks.
    pub fn blocks(&self) -> &[Value] {
        &self.blocks
    }

    /// Who is asking.
    pub fn actor(&self) -> &Actor {
        &self.actor
    }

    /// `_meta`, and whatever else the caller sent beside the blocks.
    pub fn fields(&self) -> &Map<String, Value> {
        &self.fields
    }
}

impl From<&str> for Prompt {
    fn from(text: &str) -> Self {
        Self::new(text)
    }
}

impl From<String> for Prompt {
    fn from(text: String) -> Self {
        Self::new(&text)
    }
}

/// An agent's answer. Its text, if any, is journaled as the turn's last message chunk.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Answer {
    text: String,
    stop_reason: StopReason,
    /// A wrapped agent's reason that ACP version 1 does not have.
    unknown_stop_reason: Option<String>,
    usage: Option<Usage>,
    fields: Map<String, Value>,
}

impl Answer {
    /// An answer that ends the turn normally. `Answer::default()` has no text, for work that has
    /// streamed it all.
    pub fn new(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            ..Self::default()
        }
    }

    /// Says why the agent stopped.
    #[must_use]
    pub fn with_stop_reason(mut self, stop_reason: StopReason) -> Self {
        (self.stop_reason, self.unknown_stop_reason) = (stop_reason, None);
        self
    }

    /// Says what the turn cost.
    #[must_use]
    pub fn with_usage(mut self, usage: Usage) -> Self {
        self.usage = Some(usage);
        self
    }

    /// Adds a field to the ACP response, such as `_meta`. It is journaled only if the prompt has a
    /// retry key.
    #[must_use]
    pub fn with_field(mut self, name: impl Into<String>, value: Value) -> Self {
        self.fields.insert(name.into(), value);
        self
    }

    /// The text that the agent answered with. What its work streamed before is in the journal, not
    /// here.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Why the agent stopped.
    pub fn stop_reason(&self) -> StopReason {
        self.stop_reason
    }

    /// With what a turn's last record holds beside the response.
    pub(crate) fn restored(self, text: &str, usage: &Value) -> Self {
        Self {
            text: text.to_owned(),
            usage: Usage::deserialize(usage).ok(),
            ..self
        }
    }

    pub(crate) fn stop_reason_as_given(&self) -> Value {
        self.unknown_stop_reason
            .as_deref()
            .map_or_else(|| json!(self.stop_reason), Value::from)
    }

    /// What the turn cost, if the agent said.
    pub fn usage(&self) -> Option<Usage> {
        self.usage
    }

    /// The further fields of the ACP response.
    pub fn fields(&self) -> &Map<String, Value> {
        &self.fields
    }

    /// Reads the result of `session/prompt`. A reason that ACP version 1 does not have counts as
    /// the end of the turn.
    pub(crate) fn from_response(response: Value) -> Self {
        let mut fields = if let Value::Object(fields) = response {
            fields
        } else {
            Map::new()
        };
        let given = fields.shift_remove("stopReason").unwrap_or_default();
        let stop_reason = StopReason::deserialize(&given).ok();
        let unknown = given
            .as_str()
            .filter(|text| stop_reason.is_none() && text.len() <= LONGEST_STOP_REASON);
        let usage = fields
            .get("usage")
            .and_then(|usage| Usage::deserialize(usage).ok());
        Self {
            text: String::new(),
            stop_reason: stop_reason.unwrap_or_default(),
            unknown_stop_reason: unknown.map(str::to_owned),
            usage,
            fields,
        }
    }
}

impl From<&str> for Answer {
    fn from(text: &str) -> Self {
        Self::new(text)
    }
}

impl From<String> for Answer {
    fn from(text: String) -> Self {
        Self::new(text)
    }
}

/// Why an agent stopped.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StopReason {
    /// It has finished.
    #[default]
    EndTurn,
    /// The model ran out of tokens.
    MaxTokens,
    /// It has made as many model requests as one turn may.
    MaxTurnRequests,
    /// It will not go on.
    Refusal,
    /// It gave up of its own accord. A turn that the caller cancels is [`Error::Cancelled`]
    /// instead.
    Cancelled,
}

/// The tokens that a turn took.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Usage {
    /// Tokens read.
    pub input_tokens: u64,
    /// Tokens written.
    pub output_tokens: u64,
}

impl Usage {
    /// These counts.
    pub fn new(input_tokens: u64, output_tokens: u64) -> Self {
        Self {
            input_tokens,
            output_tokens,
        }
    }
}

/// Why a turn ended with [`Error::Cancelled`]. Its `turn_completed` record has this as `reason`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CancelReason {
    /// A caller or a client cancelled it.
    Requested,
    /// Its deadline passed.
    Deadline,
    /// Its handle was dropped.
    Dropped,
    /// Its host was shut down, or its session deleted.
    Shutdown,
}

/// How a turn ended, as its `turn_completed` record says.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// With an answer.
    Completed,
    /// By a cancel or its deadline.
    Cancelled,
    /// With an error or a panic, or by being dropped.
    Failed,
    /// With the agent's death.
    AgentDown,
    /// With the death of the process.
    Orphaned,
}

impl Outcome {
    pub(crate) fn of(result: &Result<Answer>) -> Self {
        match result {
            Ok(_) => Self::Completed,
            Err(Error::Cancelled) => Self::Cancelled,
            Err(Error::AgentDown(_)) => Self::AgentDown,
            Err(_) => Self::Failed,
        }
    }
}
