//! Gives one of our sessions a session in the agent's present process: the one that it had, if that
//! can be.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::process::Process;
use super::settings;
use super::supervisor::Supervisor;
use crate::error::{Error, Result, RpcError};
use crate::id::TurnId;
use crate::session::{Context, kind};

/// The record of which id the agent uses.
const KIND: &str = "rejoin.agent_session";
const LOST_CONTEXT: &str =
    "[The agent could not restore this session and has lost the context of the earlier turns.]\n\n";

/// How often a new session is asked for, if its id is one that another is being restored under.
const CREATE_ATTEMPTS: usize = 8;
const LOST_MODE: &str =
    "the agent was restarted and refused its earlier mode; check the mode, and prompt again";

#[derive(Clone)]
pub(super) struct Binding {
    pub(super) process: Arc<Process>,
    /// The agent's id for the session.
    pub(super) id: String,
    /// The agent is not in the mode that clients were shown, and no prompt has been refused for it
    /// yet.
    lost_mode: bool,
}

/// The last prompt that was written before clients could know of a lost mode. It outlasts a
/// binding.
#[derive(Clone, Default)]
pub(super) struct RefusedThrough(Arc<Mutex<Option<TurnId>>>);

impl Binding {
    fn new(process: Arc<Process>, id: &str) -> Self {
        Self {
            process,
            id: id.to_owned(),
            lost_mode: false,
        }
    }

    /// A prompt that was written for a careful mode must not run in a careless one.
    pub(super) fn check_mode(
        &mut self,
        turn: TurnId,
        context: &Context,
        refused: &RefusedThrough,
    ) -> Result<()> {
        let mut refused_through = refused.0.lock();
        if std::mem::take(&mut self.lost_mode) {
            *refused_through = Some(context.last_turn());
        }
        if Some(turn) <= *refused_through {
            Err(Error::TurnFailed(LOST_MODE.into()))
        } else {
            Ok(())
        }
    }
}

pub(super) fn bind(supervisor: &Supervisor, context: &Context) -> Result<Binding> {
    let stored = context
        .latest(KIND)?
        .and_then(|record| serde_json::from_str::<Value>(record.as_record().payload()).ok());
    let (process, wanted) = (
        supervisor.process(context.stopping())?,
        Value::Object(context.settings()?),
    );
    let id = stored
        .as_ref()
        .and_then(|stored| stored["sessionId"].as_str());
    let restored = match id {
        Some(id) if process.routes.is_owner(id, context) => {
            process.routes.connect(id, context.clone());
            return Ok(Binding::new(process, id));
        }
        // A process that ended meanwhile has said nothing about the session, so a new one gets one
        // more try.
        Some(id) => match restore(Binding::new(Arc::clone(&process), id), context)? {
            None if !process.is_usable() => restore(
                Binding::new(supervisor.process(context.stopping())?, id),
                context,
            )?,
            restored => restored,
        },
        None => None,
    };
    let (mut binding, reported) = match restored {
        Some(restored) => restored,
        None => create(
            supervisor.process(context.stopping())?,
            context,
            stored.is_some(),
        )?,
    };
    let mut refused = false;
    for (method, mut params) in settings::calls_to_restore(&wanted, &reported) {
        params["sessionId"] = binding.id.as_str().into();
        match binding
            .process
            .call(method, &params, context.stopping(), |result| result)
        {
            Ok(result) => settings::note_call(context, method, &params, &result),
            Err(Error::Closed) => return Err(Error::Closed),
            Err(_) => {
                refused = true;
                binding.lost_mode |= settings::sets_mode(&wanted, &params);
            }
        }
    }
    if refused {
        settings::announce(context)?;
    }
    Ok(binding)
}

/// The methods by which the agent can restore a session, the better first.
pub(super) fn methods(process: &Process) -> impl Iterator<Item = &'static str> + use<> {
    let capabilities = &process.hello()["agentCapabilities"];
    let resume = capabilities["sessionCapabilities"]["resume"]
        .is_object()
        .then_some("session/resume");
    resume
        .into_iter()
        .chain((capabilities["loadSession"] == true).then_some("session/load"))
}

fn setup(context: &Context) -> Value {
    let mut params = context.setup();
    params.entry("mcpServers").or_insert(json!([]));
    params.insert("cwd".to_owned(), context.cwd().to_string_lossy().into());
    params.into()
}

fn restore(binding: Binding, context: &Context) -> Result<Option<(Binding, Value)>> {
    let mut params = setup(context);
    params["sessionId"] = binding.id.as_str().into();
    for method in methods(&binding.process) {
        let (Binding { process, id, .. }, own) = (binding.clone(), context.clone());
        if !process.routes.begin_restore(&id, context) {
            break;
        }
        let restored = binding
            .process
            .call(method, &params, context.stopping(), move |result| {
                let is_ours = process
                    .routes
                    .end_restore(&id, result.is_ok().then_some(&own));
                let response = Some(result?).filter(|_| is_ours);
                if let Some(response) = &response {
                    settings::note_response(&own, response);
                }
                Ok(response)
            });
        // If we have stopped waiting, a late answer must not connect the session.
        binding.process.routes.end_restore(&binding.id, None);
        match restored {
            Ok(response) => return Ok(response.map(|response| (binding, response))),
            // The session is still there for whoever logs in.
            Err(Error::Rpc(error)) if error.code == RpcError::AUTH_REQUIRED => {
                return Err(error.into());
            }
            Err(Error::Closed) => return Err(Error::Closed),
            Err(_) => {
                tracing::info!(session = %context.session_id(), method, "the agent did not restore the session")
            }
        }
    }
    Ok(None)
}

fn create(
    process: Arc<Process>,
    context: &Context,
    replaces_one: bool,
) -> Result<(Binding, Value)> {
    let mut attempts =
        (0..CREATE_ATTEMPTS).filter_map(|_| try_to_create(&process, context).transpose());
    let no_id = || {
        Err(Error::AgentDown(
            "it gave its new session no id of its own".into(),
        ))
    };
    let (id, response) = attempts.next().unwrap_or_else(no_id)?;
    if let Err(error) = note_new_session(&id, context, replaces_one) {
        process.routes.forget(&id);
        return Err(error);
    }
    Ok((Binding::new(Arc::clone(&process), &id), response))
}

/// `None` if the agent gave it an id that another of our sessions was being restored under.
fn try_to_create(process: &Arc<Process>, context: &Context) -> Result<Option<(String, Value)>> {
    let (own_process, own) = (Arc::clone(process), context.clone());
    let began_at = process.routes.begin_creating();
    process.call(
        "session/new",
        &setup(context),
        context.stopping(),
        move |result| {
            let id = result
                .as_ref()
                .ok()
                .and_then(|response| response["sessionId"].as_str())
                .map(str::to_owned);
            if let Ok(response) = &result {
                settings::note_response(&own, response);
            }
            let is_ours = own_process
                .routes
                .end_creating(began_at, id.as_deref().map(|id| (id, &own)));
            let response = result?;
            let id = id.ok_or_else(|| Error::AgentDown("it gave its new session no id".into()))?;
            Ok(is_ours.then_some((id, response)))
        },
    )
}

fn note_new_session(id: &str, context: &Context, replaces_one: bool) -> Result<()> {
    if replaces_one && context.latest(kind::TURN_COMPLETED)?.is_some() {
        let content = json!({"type": "text", "text": LOST_CONTEXT});
        context.update(&json!({"sessionUpdate": "agent_message_chunk", "content": content}))?;
    }
    context
        .append(KIND, &json!({"sessionId": id}).to_string())
        .map(drop)
}
