//! What the agent sends, and which session and turn it belongs to.

use std::collections::HashMap;
use std::process::ChildStdout;
use std::sync::Arc;

use crossbeam_channel::{Receiver, TryRecvError};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::process::Process;
use super::settings;
use crate::error::{Error, Result, RpcError};
use crate::id::SessionId;
use crate::jsonrpc::{self, Message, Rejection, Shape};
use crate::jsonrpc::{Line, Lines, Source};
use crate::limits::Limits;
use crate::session::{Approval, Context, Prompt, ToolCall, Work};
use crate::threads::{self, Latch};

/// The agent's requests that may be open at once. Each has a thread.
const OPEN_REQUESTS: usize = 256;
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
    /// What withdraws each of the agent's open requests, by the text of its id.
    asking: HashMap<String, Arc<Latch>>,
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
}

struct Running {
    work: Work,
    /// What of the prompt the agent may yet echo.
    unechoed: String,
    prompt: Prompt,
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

    /// What the agent sends for the session goes nowhere until it is connected.
    pub(super) fn mute(&self, id: &str) {
        self.0
            .lock()
            .sessions
            .entry(id.to_owned())
            .or_default()
            .context = None;
    }

    pub(super) fn connect(&self, id: &str, context: Context) {
        let mut state = self.0.lock();
        let route = state.sessions.entry(id.to_owned()).or_default();
        (route.owner, route.context) = (Some(context.session_id().clone()), Some(context));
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

    pub(super) fn begin_creating(&self) {
        self.0.lock().creating += 1;
    }

    /// Connects the new session, if there is one, and delivers what came for it early.
    pub(super) fn end_creating(&self, created: Option<(&str, Context)>) {
        created
            .into_iter()
            .for_each(|(id, context)| self.connect(id, context));
        let early = {
            let mut state = self.0.lock();
            state.creating -= 1;
            std::mem::take(&mut state.early)
        };
        early.iter().for_each(|params| self.update(params));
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
        self.0
            .lock()
            .sessions
            .get_mut(id)
            .and_then(|route| route.turn.take());
    }

    fn update(&self, params: &str) {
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
            return skip(params.len());
        };
        let (update, meta) = (
            update.get(),
            meta.map(RawValue::get).filter(|meta| meta.starts_with('{')),
        );
        let value = || serde_json::from_str::<Value>(update).unwrap_or_default();
        let mut state = self.0.lock();
        let Some(route) = state.sessions.get_mut(&session_id) else {
            if state.creating > 0
                && state
                    .early
                    .iter()
                    .map(|early| early.len() + 64)
                    .sum::<usize>()
                    < EARLY_BYTES
            {
                state.early.push(params.to_owned());
            }
            return;
        };
        if name == "user_message_chunk"
            && route
                .turn
                .as_mut()
                .is_some_and(|turn| turn.is_echo(&value()["content"]))
        {
            return;
        }
        let (Some(context), work) = (
            route.context.clone(),
            route.turn.as_ref().map(|turn| turn.work.clone()),
        ) else {
            return;
        };
        drop(state);
        let stored = work.map_or_else(
            || context.update_json(update, meta),
            |work| work.update_json(update, meta),
        );
        if let Err(error @ (Error::Limit { .. } | Error::Invalid(_) | Error::Io { .. })) = stored {
            tracing::warn!(session = %context.session_id(), %error, "an update of the agent's was not stored");
        }
        if settings::is_news(&name) {
            settings::note_update(&context, &value());
        }
    }

    /// Where a request or notification goes: to its session, or with none named, to any.
    fn targets(&self, session: Option<&str>) -> Vec<(Context, Option<Work>)> {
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

pub(super) fn read(process: &Arc<Process>, stdout: ChildStdout, limits: &Limits) {
    let (mut lines, mut buffer) = (Lines::new(stdout), Vec::new());
    loop {
        buffer.clear();
        buffer.shrink_to(64 << 10);
        let handled = match lines.read(&mut buffer, limits.message_bytes) {
            Ok(Line::Whole) => handle(process, &buffer, limits.json_depth),
            Ok(Line::TooLong) => Err(jsonrpc::over_limit(
                &buffer,
                &Error::Limit {
                    name: "message_bytes",
                    value: limits.message_bytes,
                },
            )),
            Ok(Line::End) | Err(_) => return,
        };
        match handled {
            Ok(()) => {}
            Err(Rejection {
                id,
                error,
                shape: Shape::Response,
            }) => reply(process, &id, Err(error)),
            // Noise is not answered: the agent would take the error for a message of ours.
            Err(Rejection {
                id,
                error,
                shape: Shape::Request,
            }) if id != "null" => drop(process.send(jsonrpc::response(&id, Err(&error)))),
            Err(_) => skip(buffer.len()),
        }
    }
}

fn skip(bytes: usize) {
    tracing::warn!(
        bytes,
        "skipped output of the agent that is not protocol or is over a limit"
    );
}

fn handle(process: &Arc<Process>, line: &[u8], depth: usize) -> Result<(), Rejection> {
    let Some(line) = jsonrpc::clean(line, depth)? else {
        return Ok(());
    };
    match jsonrpc::parse(&line)? {
        Message::Response { id, result } => reply(process, id, result),
        Message::Call {
            id: None,
            method,
            params,
        } if method == "session/update" => process.routes.update(params),
        Message::Call {
            id: None,
            method,
            params,
        } if method == "$/cancel_request" => {
            let members: HashMap<String, &RawValue> =
                serde_json::from_str(params).unwrap_or_default();
            members
                .get("requestId")
                .and_then(|id| process.routes.0.lock().asking.get(id.get()).cloned())
                .inspect(|open| open.set());
        }
        Message::Call { id, method, params } => {
            let mut params = Value::Object(serde_json::from_str(params).unwrap_or_default());
            // Where no session is named, a null keeps ours from being added.
            let session = params["sessionId"].as_str().map(str::to_owned);
            params["sessionId"] = json!(session);
            let targets = process.routes.targets(session.as_deref());
            match id {
                Some(id) => start_request(process, id, method, params, targets),
                None => drop(
                    targets
                        .iter()
                        .find(|(context, _)| context.notify(&method, params.clone()).is_ok()),
                ),
            }
        }
    }
    Ok(())
}

fn reply(process: &Process, id: &str, result: Result<&str, RpcError>) {
    let result = result
        .map_err(Error::Rpc)
        .and_then(|result| serde_json::from_str(result).map_err(Error::invalid));
    id.parse()
        .into_iter()
        .for_each(|id| process.reply(id, result.clone()));
}

/// A request may wait a day for its answer, so it cannot be served on the reading thread.
fn start_request(
    process: &Arc<Process>,
    id: &str,
    method: String,
    params: Value,
    targets: Vec<(Context, Option<Work>)>,
) {
    let respond = |process: &Process, id: &str, result: Result<Value>| {
        process.routes.0.lock().asking.remove(id);
        drop(process.send(jsonrpc::response(
            id,
            result.map_err(RpcError::from).as_ref(),
        )));
    };
    if method.starts_with("fs/") || method.starts_with("terminal/") {
        return respond(process, id, Err(RpcError::method_not_found().into()));
    }
    let withdrawn = Arc::<Latch>::default();
    let mut state = process.routes.0.lock();
    let refusal = match state.asking.len() {
        OPEN_REQUESTS.. => Some(Error::Limit {
            name: "open requests of the agent",
            value: OPEN_REQUESTS,
        }),
        _ => state
            .asking
            .contains_key(id)
            .then(|| Error::invalid("a request with this id is open")),
    };
    if let Some(refusal) = refusal {
        return drop(process.send(jsonrpc::response(id, Err(&refusal.into()))));
    }
    state.asking.insert(id.to_owned(), Arc::clone(&withdrawn));
    drop(state);
    let (own, own_id) = (Arc::clone(process), id.to_owned());
    let serve = move || {
        respond(
            &own,
            &own_id,
            serve_request(&method, params, &targets, withdrawn.channel()),
        )
    };
    if let Err(error) = threads::spawn("child-ask", serve) {
        respond(process, id, Err(error));
    }
}

fn serve_request(
    method: &str,
    params: Value,
    targets: &[(Context, Option<Work>)],
    withdrawn: &Receiver<()>,
) -> Result<Value> {
    if method == "session/request_permission" {
        let call = ToolCall::from_request(params)?;
        // Outside a turn there is no approver, and so no allow.
        let approval = targets
            .iter()
            .find_map(|(_, work)| work.as_ref()?.approve_until(&call, withdrawn).ok());
        let approval = approval.unwrap_or_else(Approval::cancelled);
        let outcome = approval.outcome();
        let as_sent = approval
            .response
            .filter(|response| response["outcome"]["optionId"] == outcome["optionId"]);
        return Ok(as_sent.unwrap_or_else(|| json!({"outcome": outcome})));
    }
    let ask = |(context, work): &(Context, Option<Work>)| match work {
        Some(work) => work.request_until(method, params.clone(), withdrawn),
        None => context.request_until(method, params.clone(), withdrawn),
    };
    let answered = targets
        .iter()
        .map(ask)
        .find(|result| !matches!(result, Err(Error::NoClient)));
    answered.unwrap_or_else(|| Err(RpcError::method_not_found().into()))
}
