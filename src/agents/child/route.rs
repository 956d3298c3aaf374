//! One session of the agent's: where its messages go, and what it is doing.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use crossbeam_channel::TryRecvError;
use serde_json::Value;

use super::settings::Settings;
use crate::error::{Error, Result};
use crate::id::{Offset, SessionId};
use crate::session::{Context, Lease, Prompt, Steering, Work, failed_tool_call, is_tool_call_open};

const REPLAYED_BYTES: usize = 256 << 20;
const MOST_TOOL_CALLS: usize = 1024;
const LONGEST_TOOL_CALL_ID: usize = 1024;
/// A tool call that has said nothing for this long is taken for one that the agent forgot to close.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Default)]
pub(super) struct Route {
    /// A restarted agent may give a new session an id that another of ours had before.
    pub(super) owner: Option<SessionId>,
    /// `None` while the session is unloaded, or while the agent replays what the journal has.
    pub(super) context: Option<Context>,
    /// From the prompt until the agent answers it, however long after the turn's end that is. So
    /// late output goes to the turn that it belongs to, which drops it.
    pub(super) turn: Option<Running>,
    /// The agent's own settings while ours are being put back. Clients see only how that ends.
    pub(super) interim_settings: Option<Settings>,
    pub(super) tool_calls: ToolCalls,
    pub(super) is_restoring: bool,
    /// What the agent says of a session that is being adopted.
    pub(super) replayed: Option<Replayed>,
    /// The count of restores as of its latest restore's end.
    pub(super) restored_at: u64,
    /// The agent gave this id to a new session while it was being restored, so nobody can tell
    /// whose context is behind it.
    pub(super) is_contested: bool,
}

#[derive(Default)]
pub(super) struct Replayed {
    notifications: Vec<String>,
    pub(super) bytes: usize,
}

pub(super) struct Running {
    work: Work,
    /// What of the user's text the agent may yet echo.
    unechoed: String,
    prompt: Prompt,
    has_echoed: bool,
    /// For an agent that asks for steering prompts itself.
    pub(super) undrained: VecDeque<Steering>,
}

/// The tool calls that are running, each with when it was last heard of.
#[derive(Default)]
pub(super) struct ToolCalls {
    open: HashMap<String, Instant>,
    /// An unloaded session would miss their ends.
    _keep_loaded: Option<Lease>,
}

/// Where a message of the agent's is stored or asked.
#[derive(Clone)]
pub(super) struct Target {
    pub(super) context: Context,
    pub(super) work: Option<Work>,
}

impl Route {
    pub(super) fn to(context: &Context, reported: Settings) -> Self {
        Self {
            owner: Some(context.session_id().clone()),
            context: Some(context.clone()),
            interim_settings: Some(reported),
            ..Self::default()
        }
    }

    pub(super) fn target(&self) -> Option<Target> {
        let work = self.turn.as_ref().map(|turn| turn.work.clone());
        Some(Target {
            context: self.context.clone()?,
            work,
        })
    }

    /// Whether ending the process would cut something short.
    pub(super) fn is_working(&self) -> bool {
        self.is_restoring
            || self.turn.as_ref().is_some_and(|turn| !turn.is_abandoned())
            || self
                .tool_calls
                .open
                .values()
                .any(|heard| heard.elapsed() < FORGOTTEN_AFTER)
    }
}

impl Replayed {
    pub(super) fn add(&mut self, params: &str) {
        self.bytes += params.len() + size_of::<String>();
        if self.bytes <= REPLAYED_BYTES {
            self.notifications.push(params.to_owned());
        }
    }

    pub(super) fn into_notifications(self) -> Result<Vec<String>> {
        if self.bytes > REPLAYED_BYTES {
            return Err(Error::Limit {
                name: "bytes of an adopted history",
                value: REPLAYED_BYTES,
            });
        }
        Ok(self.notifications)
    }
}

impl Running {
    pub(super) fn new(work: &Work, prompt: &Prompt) -> Self {
        Self {
            work: work.clone(),
            unechoed: prompt.text(),
            prompt: prompt.clone(),
            has_echoed: false,
            undrained: VecDeque::new(),
        }
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.work.answered().try_recv() == Err(TryRecvError::Disconnected)
    }

    pub(super) fn expect_echo(&mut self, prompt: &Prompt) {
        self.unechoed = prompt.text();
    }

    /// Whether the echo that has just come is the first. Any later one is of another block, or of
    /// words that steer.
    pub(super) fn is_first_echo(&mut self) -> bool {
        !std::mem::replace(&mut self.has_echoed, true)
    }

    pub(super) fn is_echo(&mut self, content: &Value) -> bool {
        match content["text"]
            .as_str()
            .and_then(|text| self.unechoed.strip_prefix(text))
        {
            Some(rest) => {
                self.unechoed = rest.to_owned();
                true
            }
            None => self.prompt.blocks().contains(content),
        }
    }
}

impl ToolCalls {
    pub(super) fn note(&mut self, id: &str, name: &str, status: Option<&str>, context: &Context) {
        if !is_tool_call_open(name, status, self.open.contains_key(id)) {
            self.open.remove(id);
        } else if self.open.len() < MOST_TOOL_CALLS && id.len() <= LONGEST_TOOL_CALL_ID {
            self.open.insert(id.to_owned(), Instant::now());
        }
        self._keep_loaded = if self.open.is_empty() {
            None
        } else {
            context.keep_loaded()
        };
    }

    /// The updates that say that they have all failed.
    pub(super) fn into_failures(self) -> impl Iterator<Item = String> {
        self.open.into_keys().map(|id| failed_tool_call(&id))
    }
}

impl Target {
    pub(super) fn update(&self, update: &str, meta: Option<&str>) -> Result<Offset> {
        match &self.work {
            Some(work) => work.update_json(update, meta),
            None => self.context.update_json(update, meta),
        }
    }

    /// Stores a change of settings, and tells clients whatever `shown` leaves them to be told.
    pub(super) fn change_settings(
        &self,
        change: impl FnOnce(&mut Settings),
        shown: Option<&Value>,
    ) -> Result<()> {
        let before = Settings::new(self.context.settings()?);
        let mut settings = before.clone();
        change(&mut settings);
        self.context.set_settings(settings.as_value())?;
        for update in settings.updates_since(&before) {
            if shown.is_none_or(|shown| shown["sessionUpdate"] != update["sessionUpdate"]) {
                self.context.update(&update)?;
            }
        }
        Ok(())
    }
}
