//! What one client is shown of a session's updates: those that it offered to take, with the ids
//! that it knows. The journal has whatever any client's agent sent.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use memchr::memmem::Finder;
use serde::Deserialize;
use serde_json::{Value, json};

use super::cursors::Cursors;
use super::fields::{fingerprint, list, list_mut, parse, set, take};
use super::outbox::Attachment;
use super::stock::sub_session;
use super::sub_agents::{ANNOUNCEMENT, Announcement, SubAgents};
use crate::id::SessionId;
use crate::journal::{Journal, Record, Taint};
use crate::offers::{Takes, content_capability};
use crate::session::copy::AgentSession;
use crate::session::{SUB_SESSION, Session, kind};

/// In a tool call whose content names a session.
static SESSION_CONTENT: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(r#""session""#));

pub(super) enum Shown {
    AsStored,
    /// With this payload.
    As(String),
    Not,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Head<'a> {
    #[serde(borrow)]
    session_update: Cow<'a, str>,
}

pub(super) struct View {
    pub(super) takes: Takes,
    pub(super) sub_agents: SubAgents,
    /// To be sent before the record or the request that was last looked at.
    pub(super) announcements: Vec<Announcement>,
    id: SessionId,
    journal: Arc<Journal>,
    from: u64,
    /// The last offset of what is replayed.
    history_end: u64,
    /// Of the record with a wrapped agent's own id for the session.
    agent_session: Option<u64>,
    /// The fingerprint of the plan that a client without plan updates shows.
    plan: Option<u64>,
    cursors: Cursors,
}

impl View {
    pub(super) fn new(session: &Session, attachment: &Attachment) -> Self {
        let Attachment {
            subscription,
            takes,
            roots,
            is_new,
            ..
        } = attachment;
        let (takes, from) = (*takes, subscription.next_offset().get());
        // What a new session begins with has only just been said.
        let history_end = if *is_new {
            0
        } else {
            subscription.high_watermark().get()
        };
        let journal = session.loaded.journal();
        Self {
            takes,
            sub_agents: SubAgents::new(session.id(), journal, from, roots),
            announcements: Vec::new(),
            id: session.id().clone(),
            journal: Arc::clone(journal),
            from,
            history_end,
            agent_session: journal.latest(kind::AGENT_SESSION),
            plan: None,
            cursors: Cursors::default(),
        }
    }

    /// It is given each record once, in order. A message's chunk is not read.
    #[inline]
    pub(super) fn show(&mut self, record: &Record<'_>) -> Shown {
        if record.taint() == Taint::Agent && record.meta().is_none() {
            return Shown::AsStored;
        }
        self.show_other(record)
    }

    fn show_other(&mut self, record: &Record<'_>) -> Shown {
        if self.takes.cursors {
            self.cursors.note(record);
        }
        if record.kind() != kind::SESSION_UPDATE {
            if record.kind() == kind::AGENT_SESSION {
                self.agent_session = Some(record.offset().get());
            }
            return Shown::AsStored;
        }
        if let Some(child) = sub_session(record) {
            if self.takes.sub_agents {
                self.sub_agents.introduce(child, &mut self.announcements);
            } else if self.sub_agents.is_announced(child) {
                // Its own sub-agents are hidden with it.
                self.show_by_kind(record);
                return Shown::Not;
            }
        }
        self.show_by_kind(record)
    }

    fn show_by_kind(&mut self, record: &Record<'_>) -> Shown {
        let (payload, takes) = (record.payload(), self.takes);
        match record.taint() {
            Taint::Agent | Taint::User => return Shown::AsStored,
            Taint::External if SESSION_CONTENT.find(payload.as_bytes()).is_none() => {
                return Shown::AsStored;
            }
            _ => {}
        }
        let Ok(Head { session_update }) = serde_json::from_str(payload) else {
            return Shown::AsStored;
        };
        let is_live = record.offset().get() > self.history_end;
        let only_if = |is_shown| {
            if is_shown {
                Shown::AsStored
            } else {
                Shown::Not
            }
        };
        match &*session_update {
            "notice" => only_if(takes.notices && is_live),
            "compaction_update" | "compaction_summary_chunk" => only_if(takes.compaction),
            "prompt_suggestions_update" if takes.suggestions && is_live => {
                edited(payload, |update| keep_suggestions(update, takes))
            }
            "prompt_suggestions_update" => Shown::Not,
            "plan_update" | "plan_removed" if !takes.plan => self.older_plan(record),
            "cursor_update" => {
                let show = || self.cursors.show(record, takes, &self.journal, self.from);
                let update = takes.cursors.then(show).flatten();
                update.map_or(Shown::Not, |update| Shown::As(update.to_string()))
            }
            "config_option_update" => edited(payload, |update| takes.trim_options(update)),
            "tool_call" | "tool_call_update" => edited(payload, |call| self.tool_call(call)),
            ANNOUNCEMENT => self.announcement(record),
            "session_message" if takes.sub_agents => edited(payload, |message| {
                let participants = ["senderSessionId", "recipientSessionId"];
                let renamed = participants.map(|name| self.name_session(message, name));
                renamed.contains(&true)
            }),
            "session_message" | "session_message_chunk" => only_if(takes.sub_agents),
            _ => Shown::AsStored,
        }
    }

    /// Rewrites the params of a question or a form, which name the session.
    pub(super) fn request(&mut self, params: &mut Value) {
        if let Some(call) = params.get_mut("toolCall") {
            self.tool_call(call);
        }
        if let Some(child) = asking_sub_agent(params).filter(|_| self.takes.sub_agents) {
            self.sub_agents.introduce(&child, &mut self.announcements);
            set(params, "sessionId", parse(&child));
        }
    }

    /// Returns whether it changed the call.
    fn tool_call(&mut self, call: &mut Value) -> bool {
        let is_session = |item: &Value| item["type"] == "session";
        if !self.takes.sub_agents {
            return retain(call, "content", |item| !is_session(item));
        }
        let mut is_changed = false;
        for item in list_mut(call, "content") {
            is_changed |= is_session(item) && self.name_session(item, "sessionId");
        }
        is_changed
    }

    /// Makes the session in this field one that the client knows. Returns whether it renamed it.
    fn name_session(&mut self, object: &mut Value, field: &str) -> bool {
        let Some(named) = object[field].as_str() else {
            return false;
        };
        let read = |offset| self.journal.with_record(offset, AgentSession::of).ok();
        let agents_own = self.agent_session.and_then(read);
        if agents_own.and_then(|own| own.session_id).as_deref() == Some(named) {
            set(object, field, self.id.as_str());
            return true;
        }
        let child = object[field].to_string();
        if self.id.as_str() != named && self.sub_agents.is_announced(&child) {
            self.sub_agents.introduce(&child, &mut self.announcements);
        }
        false
    }

    fn announcement(&mut self, record: &Record<'_>) -> Shown {
        let update = parse(record.payload());
        if !self.takes.sub_agents {
            self.sub_agents.note(record, &update);
            return Shown::Not;
        }
        let was_announced = (self.sub_agents).is_announced(&update["sessionId"].to_string());
        let child = self.sub_agents.note(record, &update);
        let known = self.announcements.len();
        self.sub_agents.introduce(&child, &mut self.announcements);
        if !was_announced {
            // The record says all there is to say.
            self.announcements.truncate(known);
        }
        Shown::AsStored
    }

    /// The older form has one plan, of entries, which each update replaces.
    fn older_plan(&mut self, record: &Record<'_>) -> Shown {
        let mut update = parse(record.payload());
        let mut plan = take(&mut update, "plan").unwrap_or_default();
        let id = take(&mut plan, "planId").or_else(|| take(&mut update, "planId"));
        let id = Some(fingerprint(id.as_ref().and_then(Value::as_str)));
        let entries = match take(&mut plan, "entries").filter(Value::is_array) {
            _ if sub_session(record).is_some() => return Shown::Not,
            Some(entries) => {
                self.plan = id;
                entries
            }
            None if self.plan.take_if(|shown| Some(*shown) == id).is_some() => json!([]),
            None => return Shown::Not,
        };
        set(&mut update, "sessionUpdate", "plan");
        set(&mut update, "entries", entries);
        Shown::As(update.to_string())
    }
}

/// The JSON text of the id of the sub-agent that asks a question, or has a form filled in.
pub(super) fn asking_sub_agent(params: &Value) -> Option<String> {
    let child = &params["_meta"][SUB_SESSION];
    child.is_string().then(|| child.to_string())
}

/// What `edit` does not change keeps its bytes.
fn edited(payload: &str, edit: impl FnOnce(&mut Value) -> bool) -> Shown {
    let mut update = parse(payload);
    match edit(&mut update) {
        true => Shown::As(update.to_string()),
        false => Shown::AsStored,
    }
}

fn keep_suggestions(update: &mut Value, takes: Takes) -> bool {
    let is_taken =
        |block: &Value| content_capability(block).is_none_or(|name| takes.suggests(name));
    retain(update, "suggestions", |suggestion| {
        list(&suggestion["prompt"]).iter().all(is_taken)
    })
}

/// Returns whether it removed any.
fn retain(object: &mut Value, name: &str, keeps: impl Fn(&Value) -> bool) -> bool {
    let Some(Value::Array(items)) = object.get_mut(name) else {
        return false;
    };
    let before = items.len();
    items.retain(keeps);
    items.len() < before
}
