//! Which of our sessions and turns the agent's messages belong to.

use std::collections::HashMap;

use crossbeam_channel::TryRecvError;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::settings;
use crate::error::{Error, Result};
use crate::id::SessionId;
use crate::session::{Context, Prompt, Work};

/// Of the updates that come for a new session before its id does.
const EARLY_BYTES: usize = 16 << 20;

#[derive(Default)]
pub(super) struct Routes(Mutex<State>);

#[derive(Default)]
struct State {
    /// By the agent's id for the session.
    sessions: HashMap<String, Route>,
    /// How many `session/new` are open, and the updates that came for ids which we do not know yet.
    creating: usize,
    early: Vec<String>,
    early_bytes: usize,
    /// How many restores have begun or ended, which tells whether one overlapped a `session/new`.
    restore_events: u64,
    /// The process is ending, and takes no more turns.
    retired: bool,
}

#[derive(Default)]
struct Route {
    /// A restarted agent may give a new session an id that another of ours had before.
    owner: Option<SessionId>,
    /// `None` while the session is unloaded, or while the agent replays what the journal has
    /// already.
    context: Option<Context>,
    /// From the prompt until the agent answers it, however long after the turn's end that is. So
    /// late output goes to the turn that it belongs to, which drops it.
    turn: Option<Running>,
    is_restoring: bool,
    /// `restore_events` as of its latest restore's end.
    restored_at: u64,
    /// The agent gave this id to a new session while it was being restored, so nobody can tell
    /// whose context is behind it.
    is_contested: bool,
}

struct Running {
    work: Work,
    /// What of the prompt the agent may yet echo.
    unechoed: String,
    prompt: Prompt,
}

impl Route {
    fn to(context: &Context) -> Self {
        Self {
            owner: Some(context.session_id().clone()),
            context: Some(context.clone()),
            ..Self::default()
        }
    }
}

impl Running {
    fn is_abandoned(&self) -> bool {
        self.work.answered().try_recv() == Err(TryRecvError::Disconnected)
    }

    fn is_echo(&mut self, content: &Value) -> bool {
        let rest = content["text"]
            .as_str()
            .and_then(|text| self.unechoed.strip_prefix(text))
            .map(str::to_owned);
        rest.map(|rest| self.unechoed = rest).is_some() || self.prompt.blocks().contains(content)
    }
}

impl Routes {
    pub(super) fn is_retired(&self) -> bool {
        self.0.lock().retired
    }

    pub(super) fn retire(&self) {
        self.0.lock().retired = true;
    }

    /// Retires the process unless a turn is still running in it. Returns whether it did.
    pub(super) fn retire_if_quiet(&self) -> bool {
        let mut state = self.0.lock();
        state.retired |= state
            .sessions
            .values()
            .filter_map(|route| route.turn.as_ref())
            .all(Running::is_abandoned);
        state.retired
    }

    /// Which of our sessions this process has open under the id.
    pub(super) fn owner(&self, id: &str) -> Option<SessionId> {
        self.0.lock().sessions.get(id)?.owner.clone()
    }

    pub(super) fn is_owner(&self, id: &str, context: &Context) -> bool {
        self.owner(id).as_ref() == Some(context.session_id())
    }

    pub(super) fn is_busy(&self, id: &str) -> bool {
        self.0
            .lock()
            .sessions
            .get(id)
            .is_some_and(|route| route.turn.is_some())
    }

    /// What the agent sends for the session goes nowhere until `end_restore`: the journal has what
    /// it replays. Returns false if the id has become another session's.
    pub(super) fn begin_restore(&self, id: &str, context: &Context) -> bool {
        let mut state = self.0.lock();
        let route = state.sessions.entry(id.to_owned()).or_default();
        if route.is_contested
            || route.is_restoring
            || route
                .owner
                .as_ref()
                .is_some_and(|owner| owner != context.session_id())
        {
            return false;
        }
        route.context = None;
        route.is_restoring = true;
        true
    }

    /// Connects the session if it was restored, and returns whether it did.
    pub(super) fn end_restore(&self, id: &str, restored: Option<&Context>) -> bool {
        let mut state = self.0.lock();
        state.restore_events += 1;
        let restored_at = state.restore_events;
        if !state
            .sessions
            .get(id)
            .is_some_and(|route| route.is_restoring)
        {
            return false;
        }
        match restored {
            Some(context) => state.sessions.insert(
                id.to_owned(),
                Route {
                    restored_at,
                    ..Route::to(context)
                },
            ),
            None => state.sessions.remove(id),
        };
        restored.is_some()
    }

    pub(super) fn connect(&self, id: &str, context: Context) {
        let mut state = self.0.lock();
        let route = state.sessions.entry(id.to_owned()).or_default();
        route.owner = Some(context.session_id().clone());
        route.context = Some(context);
    }

    /// Returns false if the session has been loaded again meanwhile, and so is another agent's.
    pub(super) fn disconnect(&self, id: &str, context: &Context) -> bool {
        self.0
            .lock()
            .sessions
            .get_mut(id)
            .is_some_and(|route| route.context.take_if(|own| own.is(context)).is_some())
    }

    pub(super) fn forget(&self, id: &str) {
        self.0.lock().sessions.remove(id);
    }

    /// Returns what to give to `end_creating`.
    pub(super) fn begin_creating(&self) -> u64 {
        let mut state = self.0.lock();
        state.creating += 1;
        state.restore_events
    }

    /// Connects the new session, if there is one, and delivers what came for it early. Returns
    /// false if its id is one that was being restored meanwhile; then neither session gets it.
    pub(super) fn end_creating(&self, began_at: u64, created: Option<(&str, &Context)>) -> bool {
        let mut state = self.0.lock();
        let mut is_ours = true;
        if let Some((id, context)) = created {
            let route = state.sessions.entry(id.to_owned()).or_default();
            is_ours = !route.is_restoring && route.restored_at <= began_at;
            *route = if is_ours {
                Route::to(context)
            } else {
                Route {
                    is_contested: true,
                    ..Route::default()
                }
            };
        }
        state.creating -= 1;
        state.early_bytes = 0;
        let early = std::mem::take(&mut state.early);
        drop(state);
        for params in early {
            drop(self.update(&params));
        }
        is_ours
    }

    /// Returns false if the process has been retired meanwhile.
    pub(super) fn begin_turn(&self, id: &str, work: &Work, prompt: &Prompt) -> bool {
        let mut state = self.0.lock();
        if !state.retired {
            let running = Running {
                work: work.clone(),
                unechoed: prompt.text(),
                prompt: prompt.clone(),
            };
            state.sessions.entry(id.to_owned()).or_default().turn = Some(running);
        }
        !state.retired
    }

    pub(super) fn end_turn(&self, id: &str) {
        if let Some(route) = self.0.lock().sessions.get_mut(id) {
            route.turn = None;
        }
    }

    /// Fails if the update had to be skipped.
    pub(super) fn update(&self, params: &str) -> Result<()> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Notification<'a> {
            session_id: String,
            #[serde(borrow)]
            update: &'a RawValue,
            #[serde(borrow, rename = "_meta")]
            meta: Option<&'a RawValue>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Update {
            session_update: String,
        }

        let notification = serde_json::from_str::<Notification<'_>>(params).ok();
        let Some((
            Notification {
                session_id,
                update,
                meta,
            },
            Update {
                session_update: name,
            },
        )) = notification.and_then(|whole| {
            serde_json::from_str(whole.update.get())
                .ok()
                .map(|kind| (whole, kind))
        })
        else {
            return Err(Error::invalid("it is no session update"));
        };
        let (update, meta) = (
            update.get(),
            meta.map(RawValue::get).filter(|meta| meta.starts_with('{')),
        );
        let value = || serde_json::from_str::<Value>(update).unwrap_or_default();
        let mut state = self.0.lock();
        let Some(route) = state.sessions.get_mut(&session_id) else {
            if state.creating > 0 && state.early_bytes < EARLY_BYTES {
                state.early_bytes += params.len() + 64;
                state.early.push(params.to_owned());
            }
            return Ok(());
        };
        if name == "user_message_chunk"
            && route
                .turn
                .as_mut()
                .is_some_and(|turn| turn.is_echo(&value()["content"]))
        {
            return Ok(());
        }
        let (Some(context), work) = (
            route.context.clone(),
            route.turn.as_ref().map(|turn| turn.work.clone()),
        ) else {
            return Ok(());
        };
        drop(state);
        let stored = work.map_or_else(
            || context.update_json(update, meta),
            |work| work.update_json(update, meta),
        );
        if settings::is_news(&name) {
            settings::note_update(&context, &value());
        }
        match stored {
            Err(error @ (Error::Limit { .. } | Error::Invalid(_) | Error::Io { .. })) => Err(error),
            // Its turn or its session is over.
            _ => Ok(()),
        }
    }

    /// Where a request or notification goes: to its session, or with none named, to any.
    pub(super) fn targets(&self, session: Option<&str>) -> Vec<(Context, Option<Work>)> {
        let state = self.0.lock();
        let routes = state
            .sessions
            .iter()
            .filter(|(id, _)| session.is_none_or(|wanted| wanted == *id));
        let work = |route: &Route| {
            session
                .and(route.turn.as_ref())
                .map(|turn| turn.work.clone())
        };
        routes
            .filter_map(|(_, route)| Some((route.context.clone()?, work(route))))
            .collect()
    }
}
