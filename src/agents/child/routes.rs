//! Which of our sessions and turns the agent's messages belong to.

use std::borrow::Cow;
use std::collections::HashMap;

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::handover;
use super::route::{Replayed, Route, Running, Target};
use super::settings::Settings;
use crate::error::{Error, Result};
use crate::id::SessionId;
use crate::session::{Context, Prompt, SUB_SESSION, Work, kind};

/// Of the updates that come for a new session before its id does.
const EARLY_BYTES: usize = 16 << 20;
/// Of the ids of sub-agents' sessions and their parents.
const PARENT_BYTES: usize = 4 << 20;
const ENTRY_OVERHEAD: usize = 64;

#[derive(Default)]
pub(super) struct Routes(Mutex<State>);

#[derive(Default)]
struct State {
    /// By the agent's id for the session.
    sessions: HashMap<String, Route>,
    /// For each sub-agent whose parent the agent has named, the session at the top.
    parents: HashMap<String, String>,
    parent_bytes: usize,
    /// How many `session/new` are open, and the updates that came for ids which we do not know yet.
    creating: usize,
    early: Vec<String>,
    early_bytes: usize,
    /// How many restores have ended, which tells whether one overlapped a `session/new`.
    restores: u64,
    /// The process is ending, and takes no more turns.
    is_retired: bool,
}

/// What became of an update.
pub(super) enum Delivery {
    Done,
    /// It names a session that we did not ask for, and no parent of that is known.
    Stray,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Notification<'a> {
    #[serde(borrow)]
    session_id: Cow<'a, str>,
    #[serde(borrow)]
    update: &'a RawValue,
    #[serde(borrow, rename = "_meta")]
    meta: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Update<'a> {
    #[serde(borrow)]
    session_update: Cow<'a, str>,
    #[serde(default)]
    tool_call_id: Value,
    #[serde(default)]
    status: Value,
}

impl Routes {
    pub(super) fn is_retired(&self) -> bool {
        self.0.lock().is_retired
    }

    pub(super) fn retire(&self) {
        self.0.lock().is_retired = true;
    }

    /// Retires the process unless a turn is still running in it. Returns whether it is retired.
    pub(super) fn retire_if_no_turn_runs(&self) -> bool {
        let mut state = self.0.lock();
        state.is_retired |= state
            .sessions
            .values()
            .filter_map(|route| route.turn.as_ref())
            .all(Running::is_abandoned);
        state.is_retired
    }

    /// Like that, but a tool call or a session that is being opened spares it too.
    pub(super) fn retire_if_idle(&self) -> bool {
        let mut state = self.0.lock();
        state.is_retired |= !state.is_working();
        state.is_retired
    }

    pub(super) fn is_working(&self) -> bool {
        self.0.lock().is_working()
    }

    /// Whether a client is attached to a session that it runs.
    pub(super) fn is_watched(&self) -> bool {
        let state = self.0.lock();
        let mut contexts = (state.sessions.values()).filter_map(|route| route.context.as_ref());
        contexts.any(|context| context.has_subscribers())
    }

    pub(super) fn has_sessions(&self) -> bool {
        self.0
            .lock()
            .sessions
            .values()
            .any(|route| route.owner.is_some())
    }

    /// The id under which this process has one of our sessions open.
    pub(super) fn id_of(&self, session: &SessionId) -> Option<String> {
        let state = self.0.lock();
        state
            .sessions
            .iter()
            .find(|(_, route)| route.owner.as_ref() == Some(session))
            .map(|(id, _)| id.clone())
    }

    /// Whether the session is open under this id, with its settings in force.
    pub(super) fn is_bound(&self, id: &str, context: &Context) -> bool {
        self.with(id, |route| {
            route.owner.as_ref() == Some(context.session_id()) && route.interim_settings.is_none()
        }) == Some(true)
    }

    pub(super) fn with<T>(&self, id: &str, look: impl FnOnce(&mut Route) -> T) -> Option<T> {
        self.0.lock().sessions.get_mut(id).map(look)
    }

    pub(super) fn forget(&self, id: &str) {
        let _dropped_outside_the_lock = self.0.lock().sessions.remove(id);
    }

    /// What the agent sends for the session goes nowhere until `end_restore`: the journal has what
    /// it replays. Returns false if the id has become another session's.
    pub(super) fn begin_restore(&self, id: &str, context: &Context) -> bool {
        let mut state = self.0.lock();
        let route = state.sessions.entry(id.to_owned()).or_default();
        let is_anothers = route
            .owner
            .as_ref()
            .is_some_and(|owner| owner != context.session_id());
        if route.is_contested || route.is_restoring || is_anothers {
            return false;
        }
        route.context = None;
        route.is_restoring = true;
        true
    }

    /// Like `begin_restore`, for a session that is not ours yet. What the agent sends is kept.
    pub(super) fn begin_replay(&self, id: &str) -> bool {
        let mut state = self.0.lock();
        let route = state.sessions.entry(id.to_owned()).or_default();
        if route.is_restoring || route.context.is_some() {
            return false;
        }
        *route = Route {
            is_restoring: true,
            replayed: Some(Replayed::default()),
            ..Route::default()
        };
        true
    }

    /// Puts the route of a session that was restored in place, and returns whether it did.
    pub(super) fn end_restore(&self, id: &str, restored: Option<Route>) -> bool {
        let mut state = self.0.lock();
        state.restores += 1;
        let restored_at = state.restores;
        if !state
            .sessions
            .get(id)
            .is_some_and(|route| route.is_restoring)
        {
            return false;
        }
        state.sessions.remove(id);
        let Some(route) = restored else { return false };
        state.sessions.insert(
            id.to_owned(),
            Route {
                restored_at,
                ..route
            },
        );
        true
    }

    /// Returns what to give to `end_creating`.
    pub(super) fn begin_creating(&self) -> u64 {
        let mut state = self.0.lock();
        state.creating += 1;
        state.restores
    }

    /// Puts the new session's route in place, if there is one, and returns the updates that came
    /// early. `None` if its id was being restored meanwhile; then neither session gets it.
    pub(super) fn end_creating(
        &self,
        began_at: u64,
        created: Option<(&str, Route)>,
    ) -> Option<Vec<String>> {
        let mut state = self.0.lock();
        state.creating -= 1;
        if let Some((id, new)) = created {
            let route = state.sessions.entry(id.to_owned()).or_default();
            if route.is_restoring || route.restored_at > began_at {
                *route = Route {
                    is_contested: true,
                    ..Route::default()
                };
                return None;
            }
            *route = new;
        }
        state.early_bytes = 0;
        Some(std::mem::take(&mut state.early))
    }

    /// Returns false if the process has been retired meanwhile, or the session closed in it.
    pub(super) fn begin_turn(&self, id: &str, work: &Work, prompt: &Prompt) -> bool {
        let mut state = self.0.lock();
        let is_retired = state.is_retired;
        let Some(route) = state.sessions.get_mut(id).filter(|_| !is_retired) else {
            return false;
        };
        route.turn = Some(Running::new(work, prompt));
        true
    }

    /// The process has died, so none of its tool calls is running.
    pub(super) fn fail_tool_calls(&self) {
        let take =
            |route: &mut Route| Some((route.target()?, std::mem::take(&mut route.tool_calls)));
        let open: Vec<_> = self
            .0
            .lock()
            .sessions
            .values_mut()
            .filter_map(take)
            .collect();
        for (target, calls) in open {
            for update in calls.into_failures() {
                drop(target.update(&update, None));
            }
        }
    }

    /// Where a request or a notification with these params goes, if it names a session of ours.
    pub(super) fn target(&self, params: &Value) -> Option<Target> {
        let id = params["sessionId"].as_str()?;
        let mut state = self.0.lock();
        state.learn_parent(id, params["_meta"]["parentSessionId"].as_str());
        state.route(id)?.target()
    }

    /// Whether `child` is a sub-agent of the session that the agent calls `id`, at any depth.
    pub(super) fn is_sub_agent(&self, child: &str, id: &str) -> bool {
        self.0
            .lock()
            .parents
            .get(child)
            .is_some_and(|top| top == id)
    }

    /// Notes in a request's `_meta` that a sub-agent makes it, since it is asked in the parent.
    pub(super) fn mark_if_sub_agents(&self, params: &mut Value) {
        let is_child = |id: &&str| self.0.lock().parents.contains_key(*id);
        if let Some(child) = params["sessionId"]
            .as_str()
            .filter(is_child)
            .map(Value::from)
        {
            if !params["_meta"].is_object() {
                params["_meta"] = json!({});
            }
            params["_meta"][SUB_SESSION] = child;
        }
    }

    /// Every session that is connected.
    pub(super) fn contexts(&self) -> Vec<Context> {
        self.0
            .lock()
            .sessions
            .values()
            .filter_map(|route| route.context.clone())
            .collect()
    }

    /// Fails if the update had to be skipped.
    pub(super) fn update(&self, params: &str) -> Result<Delivery> {
        let malformed = |_| Error::invalid("it is no session update");
        let Notification {
            session_id: id,
            update,
            meta,
        } = serde_json::from_str(params).map_err(malformed)?;
        let (update, meta) = (
            update.get(),
            meta.map(RawValue::get).filter(|meta| meta.starts_with('{')),
        );
        let Update {
            session_update: name,
            tool_call_id,
            status,
        } = serde_json::from_str(update).map_err(malformed)?;
        let parse = |text: &str| serde_json::from_str::<Value>(text).unwrap_or_default();

        let mut state = self.0.lock();
        let is_own = state.sessions.contains_key(&*id);
        if !is_own && !state.parents.contains_key(&*id) {
            let metas = [
                parse(meta.unwrap_or("null")),
                parse(update)
                    .get_mut("_meta")
                    .map(Value::take)
                    .unwrap_or_default(),
            ];
            state.learn_parent(
                &id,
                metas
                    .iter()
                    .find_map(|meta| meta["parentSessionId"].as_str()),
            );
        }
        if name.starts_with("subagent") {
            let update = parse(update);
            if let Some(child) = update["sessionId"]
                .as_str()
                .or(update["subagentSessionId"].as_str())
            {
                state.learn_parent(child, Some(&id));
            }
        }
        let parent = state.parents.get(&*id).cloned();
        let Some(route) = state.route(&id) else {
            return Ok(state.keep_if_early(params));
        };
        if name == "session_info_update"
            && (parse(update)["title"].as_str()).is_some_and(handover::is_preface)
        {
            return Ok(Delivery::Done);
        }
        let Some(target) = route.target() else {
            if let Some(replayed) = &mut route.replayed {
                replayed.add(params);
            }
            return Ok(Delivery::Done);
        };
        if let Some(call) = tool_call_id.as_str() {
            route
                .tool_calls
                .note(call, &name, status.as_str(), &target.context);
        }
        let changes_settings = is_own && Settings::is_update(&name);
        if let Some(interim) = route.interim_settings.as_mut().filter(|_| changes_settings) {
            interim.note_update(&parse(update));
            return Ok(Delivery::Done);
        }
        let is_echo = |turn: &mut Running| turn.is_echo(&parse(update)["content"]);
        if is_own && name == "user_message_chunk" && route.turn.as_mut().is_some_and(is_echo) {
            let is_first = route.turn.as_mut().is_some_and(Running::is_first_echo);
            drop(state);
            let id = &parse(update)["messageId"];
            if let Some(work) = target.work.filter(|_| is_first && id.is_string()) {
                drop(work.append(kind::PROMPT_ECHO, &json!({"messageId": id}).to_string()));
            }
            return Ok(Delivery::Done);
        }
        drop(state);

        let stored = match is_own {
            true => target.update(update, meta),
            false => target.update(
                update,
                Some(&with_sub_session(
                    &id,
                    parent.as_deref(),
                    &target,
                    parse(meta.unwrap_or("{}")),
                )),
            ),
        };
        if changes_settings {
            let update = parse(update);
            drop(target.change_settings(
                |settings| settings.note_update(&update),
                Some(&update).filter(|_| stored.is_ok()),
            ));
        }
        match stored {
            Ok(offset) if is_own && name == "available_commands_update" => {
                drop(
                    target
                        .context
                        .append(kind::AGENT_COMMANDS, &json!({"offset": offset}).to_string()),
                );
            }
            Err(error @ (Error::Limit { .. } | Error::Invalid(_) | Error::Io { .. })) => {
                return Err(error);
            }
            // Any other error means that its turn or its session is over.
            _ => {}
        }
        Ok(Delivery::Done)
    }
}

impl State {
    fn is_working(&self) -> bool {
        self.creating > 0 || self.sessions.values().any(Route::is_working)
    }

    fn route(&mut self, id: &str) -> Option<&mut Route> {
        self.sessions
            .get_mut(self.parents.get(id).map_or(id, String::as_str))
    }

    fn learn_parent(&mut self, child: &str, parent: Option<&str>) {
        let Some(parent) =
            parent.map(|parent| self.parents.get(parent).map_or(parent, String::as_str))
        else {
            return;
        };
        let is_new = !self.sessions.contains_key(child) && !self.parents.contains_key(child);
        if is_new && self.sessions.contains_key(parent) && self.parent_bytes < PARENT_BYTES {
            self.parent_bytes += child.len() + parent.len() + ENTRY_OVERHEAD;
            self.parents.insert(child.to_owned(), parent.to_owned());
        }
    }

    fn keep_if_early(&mut self, params: &str) -> Delivery {
        if self.creating == 0 || self.early_bytes >= EARLY_BYTES {
            return Delivery::Stray;
        }
        self.early_bytes += params.len() + ENTRY_OVERHEAD;
        self.early.push(params.to_owned());
        Delivery::Done
    }
}

/// Our key comes first, where a frame looks for it. Clients know the parent by our id.
fn with_sub_session(id: &str, parent: Option<&str>, target: &Target, mut meta: Value) -> String {
    if let Some(named) = meta
        .get_mut("parentSessionId")
        .filter(|named| named.as_str() == parent)
    {
        *named = target.context.session_id().as_str().into();
    }
    if let Some(members) = meta.as_object_mut() {
        members.shift_insert(0, SUB_SESSION.to_owned(), id.into());
    }
    meta.to_string()
}
