//! Gives one of our sessions a session in a process of the agent: the one that it had, if that can
//! be, with the settings that clients were shown.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::handover;
use super::process::Process;
use super::route::{Route, Target};
use super::settings::Settings;
use super::supervisor::Supervisor;
use crate::error::{Error, Result, RpcError};
use crate::id::TurnId;
use crate::journal::RecordBuf;
use crate::session::copy::{AgentSession, Copied, ForkPoint};
use crate::session::{Context, kind};

/// How often a new session is asked for, if its id is one that another is being restored under.
const CREATE_ATTEMPTS: usize = 8;
const RESTORE_PAUSE: Duration = Duration::from_millis(300);
/// Some agents answer an id that they have lost as they answer a passing failure. So after this
/// many prompts have failed on a restore, the next gets a new session.
const MOST_FAILED_RESTORES: u32 = 3;

#[derive(Clone)]
pub(super) struct Binding {
    pub(super) supervisor: Arc<Supervisor>,
    pub(super) process: Arc<Process>,
    /// The agent's id for the session.
    pub(super) id: String,
    /// The folders and MCP servers that the agent was given.
    pub(super) setup: Value,
}

pub(super) struct Bound {
    pub(super) binding: Binding,
    /// The agent is not in the mode that clients were shown.
    pub(super) has_lost_mode: bool,
}

/// The agent's id in a record of the kind `AGENT_SESSION`.
pub(super) fn stored_id(record: &RecordBuf) -> Option<String> {
    AgentSession::of(record.as_record()).session_id
}

/// The params that the agent is to get for this session now.
pub(super) fn setup(context: &Context) -> Value {
    let mut params = context.setup();
    params.entry("mcpServers").or_insert(json!([]));
    params.insert(
        "cwd".to_owned(),
        context.present_cwd().to_string_lossy().into(),
    );
    params.into()
}

/// `failed_restores` counts the calls that have failed in a row. `is_spoilt` says that the agent's
/// session is not to be restored.
pub(super) fn bind(
    supervisor: &Arc<Supervisor>,
    context: &Context,
    failed_restores: &mut u32,
    is_spoilt: bool,
) -> Result<Bound> {
    let stored = context.latest(kind::AGENT_SESSION)?;
    let binding = |id| {
        let process = supervisor.process(context.stopping())?;
        Ok::<_, Error>(Binding {
            supervisor: Arc::clone(supervisor),
            process,
            id,
            setup: setup(context),
        })
    };
    let ended = context
        .latest(kind::TURN_COMPLETED)?
        .map(|record| record.as_record().offset());
    let has_context = stored
        .as_ref()
        .is_some_and(|stored| ended > Some(stored.as_record().offset()));
    if let Some(id) = stored.as_ref().and_then(stored_id).filter(|_| !is_spoilt) {
        let mut earlier = binding(id.clone())?;
        if earlier.process.routes.is_bound(&id, context) {
            earlier
                .process
                .routes
                .with(&id, |route| route.context = Some(context.clone()));
            return Ok(Bound {
                binding: earlier,
                has_lost_mode: false,
            });
        }
        let mut restored = earlier.restore(context);
        if has_context && restored.as_ref().is_err_and(is_passing) {
            let _or_stopped = context.stopping().recv_timeout(RESTORE_PAUSE);
            earlier = binding(id)?;
            restored = earlier.restore(context);
        }
        match restored {
            Ok(true) => {
                *failed_restores = 0;
                return earlier.put_settings_back(context, true);
            }
            Err(error) if !is_passing(&error) => return Err(error),
            // Qwen Code keeps a session to the folder that it began in, so no retry can help.
            Err(Error::Rpc(error))
                if error.code == RpcError::INVALID_PARAMS
                    && !is_in_own_folder(context, stored.as_ref())? =>
            {
                tracing::info!(session = %context.session_id(), "the agent did not move the session")
            }
            Err(error) if has_context && *failed_restores < MOST_FAILED_RESTORES => {
                *failed_restores += 1;
                return Err(error);
            }
            _ => {
                tracing::info!(session = %context.session_id(), "the agent did not restore the session")
            }
        }
    }
    *failed_restores = 0;
    let mut fresh = binding(String::new())?;
    let before = handover::stored(context)?.unwrap_or_default();
    let is_forked = match &before.copied {
        Some(Copied::Forkable(point)) => fresh.fork(point, context)?,
        _ => false,
    };
    if !is_forked {
        fresh.create(context, None)?;
    }
    let (copied, notice) = match before.copied {
        None if ended.is_none() => (None, None),
        None if has_context => (Some(Copied::Untold), Some(handover::LOST_CONTEXT)),
        Some(_) if is_forked => (Some(Copied::Forked), None),
        Some(Copied::Untold) if before.session_id.is_some() => (Some(Copied::Untold), None),
        _ => (Some(Copied::Untold), Some(handover::NOTICE)),
    };
    let session = AgentSession {
        session_id: Some(fresh.id.clone()),
        copied,
        earlier: before.ids(),
    };
    if let Err(error) = note_new_session(&session, context, notice) {
        fresh.process.routes.forget(&fresh.id);
        return Err(error);
    }
    fresh.put_settings_back(context, stored.is_some())
}

/// Whether the agent's session was made in the folder that it is now asked to restore it in.
fn is_in_own_folder(context: &Context, agent_session: Option<&RecordBuf>) -> Result<bool> {
    let offset = |record: &RecordBuf| record.as_record().offset();
    let moved = context.latest(kind::SESSION_SETUP)?;
    let is_made_since = moved.is_some_and(|moved| agent_session.map(offset) > Some(offset(&moved)));
    Ok(is_made_since || context.present_cwd() == context.first_cwd())
}

/// Some agents replay a fork's history, which the journal has already.
fn is_replay(params: &str, fork: Option<&str>) -> bool {
    let params: Value = serde_json::from_str(params).unwrap_or_default();
    let name = params["update"]["sessionUpdate"]
        .as_str()
        .unwrap_or_default();
    params["sessionId"].as_str() == fork
        && (name.ends_with("_chunk")
            || name.starts_with("tool_call")
            || matches!(name, "plan" | "cursor_update"))
}

/// Agents seldom say why they refuse a session whose folder is gone. One that runs elsewhere may
/// well have the folder, so it is always asked first.
pub(super) fn blame_folder(mut error: Error, context: &Context) -> Error {
    let cwd = context.present_cwd();
    if let Error::Rpc(refusal) = &mut error
        && refusal.code != RpcError::AUTH_REQUIRED
        && context.last_turn() > TurnId(0)
        && !cwd.is_dir()
    {
        refusal.message = format!(
            "the session's folder {} does not exist; open it in another, as with `rejoin attach {} --cwd DIR`. The agent said: {}",
            cwd.display(),
            context.session_id(),
            refusal.message
        );
    }
    error
}

fn is_passing(error: &Error) -> bool {
    match error {
        Error::Rpc(error) => error.code != RpcError::AUTH_REQUIRED,
        error => matches!(error, Error::AgentDown(_)),
    }
}

fn note_new_session(session: &AgentSession, context: &Context, notice: Option<&str>) -> Result<()> {
    if let Some(notice) = notice {
        let content = json!({"type": "text", "text": notice});
        context.update(&json!({"sessionUpdate": "agent_message_chunk", "content": content}))?;
    }
    context
        .append(kind::AGENT_SESSION, &session.to_json())
        .map(drop)
}

impl Binding {
    /// False if the agent surely does not have the session.
    fn restore(&self, context: &Context) -> Result<bool> {
        let mut params = self.setup.clone();
        params["sessionId"] = self.id.as_str().into();
        let mut outcome = Ok(false);
        for method in self.process.restore_methods() {
            match self
                .supervisor
                .logged_in(&self.process, context.stopping(), || {
                    self.restore_by(method, &params, context)
                }) {
                Err(Error::Rpc(error))
                    if matches!(error.code, RpcError::NOT_FOUND | RpcError::METHOD_NOT_FOUND) => {}
                Err(error @ Error::Rpc(_)) if is_passing(&error) => outcome = Err(error),
                settled => return settled,
            }
        }
        outcome
    }

    fn restore_by(&self, method: &str, params: &Value, context: &Context) -> Result<bool> {
        if !self.process.routes.begin_restore(&self.id, context) {
            return Ok(false);
        }
        let (process, id, own) = (Arc::clone(&self.process), self.id.clone(), context.clone());
        let restored = self
            .process
            .call(method, params, context.stopping(), move |result| {
                let route = result
                    .as_ref()
                    .ok()
                    .map(|response| Route::to(&own, Settings::of_response(response)));
                let is_ours = process.routes.end_restore(&id, route);
                result.map(|_| is_ours)
            });
        // If we have stopped waiting, a late answer must not connect the session.
        self.process.routes.end_restore(&self.id, None);
        restored
    }

    /// False if the agent cannot give a session of its own at that point. With no cursor, it forks a
    /// session only as that stands now.
    fn fork(&mut self, point: &ForkPoint, context: &Context) -> Result<bool> {
        let is_reachable = || point.cursor.is_some() || context.is_original_at(point);
        if !self.process.offers("fork") || !is_reachable() {
            return Ok(false);
        }
        match self.create(context, Some(point)) {
            Ok(()) if is_reachable() => Ok(true),
            Ok(()) => {
                self.process.close_session(&self.id);
                self.process.routes.forget(&self.id);
                Ok(false)
            }
            Err(error @ Error::Rpc(_)) if is_passing(&error) => {
                tracing::info!(session = %context.session_id(), %error, "the agent did not fork");
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    /// `original` is where to fork.
    fn create(&mut self, context: &Context, original: Option<&ForkPoint>) -> Result<()> {
        for _ in 0..CREATE_ATTEMPTS {
            if let Some(id) =
                self.supervisor
                    .logged_in(&self.process, context.stopping(), || {
                        self.try_to_create(context, original)
                    })?
            {
                self.id = id;
                return Ok(());
            }
        }
        Err(Error::AgentDown(
            "it gave its new session no id of its own".into(),
        ))
    }

    /// `None` if the agent gave it an id that another of our sessions was being restored under.
    fn try_to_create(
        &self,
        context: &Context,
        original: Option<&ForkPoint>,
    ) -> Result<Option<String>> {
        let (mut method, mut params) = ("session/new", self.setup.clone());
        if let Some(original) = original {
            method = "session/fork";
            params["sessionId"] = original.agent_session.as_str().into();
            if let Some(cursor) = &original.cursor {
                params["cursorId"] = cursor.as_str().into();
            }
        }
        let original = original.map(|point| point.agent_session.clone());
        let (process, own) = (Arc::clone(&self.process), context.clone());
        let began_at = process.routes.begin_creating();
        self.process
            .call(method, &params, context.stopping(), move |result| {
                // Two of our sessions never share one of the agent's.
                let result = result.and_then(|response| match &original {
                    Some(original)
                        if response["sessionId"]
                            .as_str()
                            .is_none_or(|id| id == original) =>
                    {
                        Err(
                            RpcError::new(RpcError::INTERNAL, "the fork has no id of its own")
                                .into(),
                        )
                    }
                    _ => Ok(response),
                });
                let created = result.as_ref().ok().and_then(|response| {
                    Some((
                        response["sessionId"].as_str()?,
                        Route::to(&own, Settings::of_response(response)),
                    ))
                });
                let id = created.as_ref().map(|(id, _)| (*id).to_owned());
                let early = process.routes.end_creating(began_at, created);
                for params in early.iter().flatten() {
                    if original.is_none() || !is_replay(params, id.as_deref()) {
                        drop(process.routes.update(params));
                    }
                }
                result?;
                let id =
                    id.ok_or_else(|| Error::AgentDown("it gave its new session no id".into()))?;
                Ok(early.map(|_| id))
            })
    }

    /// Each call is chosen by the agent's latest answer. `has_clients` is false for a session whose
    /// settings nobody has been shown yet.
    fn put_settings_back(self, context: &Context, has_clients: bool) -> Result<Bound> {
        let wanted = Settings::new(context.settings()?);
        let mut has_lost_mode = false;
        if self.with_interim(|interim| interim.fill_in(&wanted))?
            && let Some((method, params)) = wanted.call_for_mode()
        {
            has_lost_mode = !self.set(method, params, context)?;
        }
        let mut tried: Vec<Value> = Vec::new();
        while let Some((method, params)) =
            self.with_interim(|now| now.next_call(&wanted, |params| !tried.contains(params)))?
        {
            tried.push(params.clone());
            self.set(method, params, context)?;
        }
        let settings = self.with_interim(|interim| interim.clone())?;
        has_lost_mode |=
            wanted.has_mode() && (wanted.mode().is_none() || wanted.mode() != settings.mode());
        let target = Target {
            context: context.clone(),
            work: None,
        };
        let store = |settings: Settings| match has_clients {
            true => target.change_settings(|stored| *stored = settings, None),
            false => context.set_settings(settings.as_value()),
        };
        // The agent may change them again while they are being stored.
        let mut stored = settings;
        loop {
            store(stored.clone())?;
            let settle = |route: &mut Route| {
                route.interim_settings.take_if(|latest| *latest == stored);
                route.interim_settings.clone()
            };
            match self.process.routes.with(&self.id, settle).flatten() {
                Some(latest) => stored = latest,
                None => {
                    return Ok(Bound {
                        binding: self,
                        has_lost_mode,
                    });
                }
            }
        }
    }

    /// Returns whether the agent accepted it.
    fn set(&self, method: &'static str, mut params: Value, context: &Context) -> Result<bool> {
        params["sessionId"] = self.id.as_str().into();
        let (this, sent) = (self.clone(), params.clone());
        self.process.call(
            method,
            &params,
            context.stopping(),
            move |result| match result {
                Ok(result) => this
                    .with_interim(|interim| interim.note_call(method, &sent, &result))
                    .map(|()| true),
                Err(Error::Rpc(_)) => Ok(false),
                Err(error) => Err(error),
            },
        )
    }

    fn with_interim<T>(&self, look: impl FnOnce(&mut Settings) -> T) -> Result<T> {
        let looked = self
            .process
            .routes
            .with(&self.id, |route| route.interim_settings.as_mut().map(look));
        looked
            .flatten()
            .ok_or_else(|| Error::TurnFailed("the agent gave this session's id to another".into()))
    }
}
