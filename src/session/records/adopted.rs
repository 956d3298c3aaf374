//! Makes a session of the history that a wrapped agent has replayed.

use std::sync::Arc;

use serde_json::{Value, json};

use super::boundary::Ending;
use super::copy::AgentSession;
use super::created::Created;
use super::kind;
use super::log::{Log, SUB_SESSION};
use crate::error::{Error, Result};
use crate::id::{SessionId, TurnId};
use crate::journal::{Draft, Entry, Taint};
use crate::limits::Limits;
use crate::session::content::is_content_block;
use crate::session::feed::publisher::Announcer;
use crate::session::prompt::{Answer, Prompt};

/// What an agent has answered a load with.
pub(crate) struct Replay {
    /// Its response, but for the id.
    pub(crate) settings: Value,
    /// The params of each `session/update`.
    pub(crate) notifications: Vec<String>,
}

/// The session that is adopted.
pub(crate) struct Adoptee<'a> {
    pub(crate) id: &'a SessionId,
    pub(crate) agents_id: &'a str,
    pub(crate) created: Created,
    pub(crate) title: Option<&'a str>,
}

/// Each message of the user's begins a turn. How turns ended is not replayed, so all are completed.
pub(crate) fn write(
    draft: &Draft,
    adoptee: &Adoptee<'_>,
    replay: Replay,
    limits: &Limits,
) -> Result<()> {
    let journal = draft.journal();
    let created = serde_json::to_string(&adoptee.created).map_err(Error::invalid)?;
    let own = AgentSession {
        session_id: Some(adoptee.agents_id.to_owned()),
        ..AgentSession::default()
    };
    journal.append(&Entry::new(kind::SESSION_CREATED, Taint::System, &created))?;
    journal.append(&Entry::new(
        kind::AGENT_SESSION,
        Taint::System,
        &own.to_json(),
    ))?;
    let unheard = Announcer {
        publisher: Arc::default(),
        session: adoptee.id.clone(),
        owner: None,
    };
    let mut writer = Writer {
        log: Log::new(adoptee.id, Arc::clone(journal), limits, &unheard),
        turn: None,
        prompt: Vec::new(),
        message_id: Value::Null,
    };
    for params in replay.notifications {
        writer.add(params.parse().unwrap_or_default(), adoptee.agents_id)?;
    }
    writer.begin_turn()?;
    writer.end_turn()?;
    if let Some(title) = adoptee.title {
        let update = json!({"sessionUpdate": "session_info_update", "title": title});
        writer.log.update(None, &update.to_string(), None)?;
    }
    writer.log.set_settings(&replay.settings)
}

struct Writer {
    log: Log,
    turn: Option<TurnId>,
    /// The blocks of the user's message that is being replayed, and its id.
    prompt: Vec<Value>,
    message_id: Value,
}

impl Writer {
    fn add(&mut self, mut params: Value, agents_id: &str) -> Result<()> {
        let (session, update) = (params["sessionId"].take(), params["update"].take());
        let is_own = session == agents_id;
        if is_own
            && update["sessionUpdate"] == "user_message_chunk"
            && is_content_block(&update["content"])
        {
            if update["messageId"] != self.message_id {
                self.begin_turn()?;
                self.message_id = update["messageId"].clone();
            }
            self.prompt.push(update["content"].clone());
            return Ok(());
        }
        self.begin_turn()?;
        let mut meta = params["_meta"].as_object().cloned().unwrap_or_default();
        if !is_own {
            if let Some(parent) = meta
                .get_mut("parentSessionId")
                .filter(|id| *id == agents_id)
            {
                *parent = self.log.session.as_str().into();
            }
            meta.shift_insert(0, SUB_SESSION.to_owned(), session);
        }
        let meta = (!meta.is_empty()).then(|| Value::from(meta).to_string());
        (self
            .log
            .update(self.turn, &update.to_string(), meta.as_deref()))
        .map(drop)
    }

    /// Does nothing unless a prompt has been gathered.
    fn begin_turn(&mut self) -> Result<()> {
        if self.prompt.is_empty() {
            return Ok(());
        }
        self.end_turn()?;
        let prompt = Prompt::from_blocks(std::mem::take(&mut self.prompt))?;
        let turn = TurnId(self.log.journal.summary().last_turn + 1);
        self.turn = Some(turn);
        self.log.begin_turn(turn, &self.log.prepare(&prompt)?)
    }

    fn end_turn(&mut self) -> Result<()> {
        let Some(turn) = self.turn.take() else {
            return Ok(());
        };
        let mut ending = Ending {
            result: Ok(Answer::new("")),
            abandoned: false,
            reason: None,
            is_suspended: false,
            is_not_run: false,
        };
        self.log.end_turn(turn, &mut ending, Default::default());
        ending.result.map(drop)
    }
}
