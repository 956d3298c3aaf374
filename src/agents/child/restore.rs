//! Gives one of our sessions a session in the agent's present process: the one that it had, if that
//! can be.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::process::Process;
use super::{Supervisor, settings};
use crate::error::{Error, Result, RpcError};
use crate::id::TurnId;
use crate::session::{Context, kind};

/// The record of which id the agent uses.
const KIND: &str = "rejoin.agent_session";
const LOST_CONTEXT: &str =
    "[The agent could not restore this session and has lost the context of the earlier turns.]\n\n";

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
    let (process, wanted) = (supervisor.process()?, Value::Object(context.settings()?));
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
            None if !process.is_usable() => {
                restore(Binding::new(supervisor.process()?, id), context)?
            }
            restored => restored,
        },
        None => None,
    };
    let (mut binding, reported) = match restored {
        Some(restored) => restored,
        None => create(supervisor.process()?, context, stored.is_some())?,
    };
    let mut refused = false;
    for (method, mut params) in settings::calls_to_restore(&wanted, &reported) {
        params["sessionId"] = binding.id.as_str().into();
        match binding.process.call(method, &params, |_| {}) {
            Ok(result) => settings::note_call(context, method, &params, &result),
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
    let process = Arc::clone(&binding.process);
    let _alone = process.naming.write();
    if process
        .routes
        .owner(&binding.id)
        .is_some_and(|owner| owner != *context.session_id())
    {
        return Ok(None);
    }
    let mut params = setup(context);
    params["sessionId"] = binding.id.as_str().into();
    for method in methods(&binding.process) {
        let (Binding { process, id, .. }, own) = (binding.clone(), context.clone());
        // The journal has what the agent replays.
        process.routes.mute(&id);
        let restored = binding
            .process
            .call(method, &params, move |result| match result {
                Ok(response) => {
                    settings::note_response(&own, response);
                    process.routes.connect(&id, own);
                }
                Err(_) => process.routes.forget(&id),
            });
        match restored {
            Ok(response) => return Ok(Some((binding, response))),
            // The session is still there for whoever logs in.
            Err(Error::Rpc(error)) if error.code == RpcError::AUTH_REQUIRED => {
                return Err(error.into());
            }
            Err(_) => {
                tracing::info!(session = %context.session_id(), method, "the agent did not restore the session")
            }
        }
    }
    binding.process.routes.forget(&binding.id);
    Ok(None)
}

fn create(
    process: Arc<Process>,
    context: &Context,
    replaces_one: bool,
) -> Result<(Binding, Value)> {
    let (own_process, own) = (Arc::clone(&process), context.clone());
    let _no_restore = process.naming.read();
    process.routes.begin_creating();
    let response = process.call("session/new", &setup(context), move |result| {
        let created = result
            .as_ref()
            .ok()
            .and_then(|response| Some((response, response["sessionId"].as_str()?)));
        created.inspect(|(response, _)| settings::note_response(&own, response));
        own_process
            .routes
            .end_creating(created.map(|(_, id)| (id, own)));
    })?;
    let id = response["sessionId"]
        .as_str()
        .ok_or_else(|| Error::AgentDown("it gave its new session no id".into()))?
        .to_owned();
    let had_turns = replaces_one && context.latest(kind::TURN_COMPLETED)?.is_some();
    let notice = json!({"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": LOST_CONTEXT}});
    let noted = had_turns.then(|| context.update(&notice)).transpose();
    noted
        .and_then(|_| context.append(KIND, &json!({"sessionId": id}).to_string()))
        .inspect_err(|_| process.routes.forget(&id))?;
    Ok((Binding::new(Arc::clone(&process), &id), response))
}
