//! One session of the child agent.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, select};
use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use super::binding::{self, Binding, Bound};
use super::handover::{self, Handover, Sequel};
use super::route::Route;
use super::steering;
use super::supervisor::Supervisor;
use crate::error::{BoxError, Error, Result, RpcError};
use crate::id::{Offset, TurnId};
use crate::jsonrpc;
use crate::session::{
    Agent, Answer, Call, Context, Interrupted, Prompt, SUB_SESSION, Steering, TRY_SETUP, Turn, Work,
};

/// How often a session whose agent is stuck looks whether the other sessions' turns have ended.
const RESTART_POLL: Duration = Duration::from_millis(50);
const LOST_MODE: &str =
    "the agent was restarted and refused its earlier mode; check the mode, and prompt again";

const INTERRUPTED: &str = "[From rejoin, not from the user] Your work was interrupted by a restart. Check what is already done before you go on, and do none of that again.";
const CORRECTED: &str =
    "\n\n[From rejoin, not from the user] While you worked on that, the user added what follows.";
const MOST_NAMED_CALLS: usize = 16;
const TITLE_CHARS: usize = 200;

pub(super) struct Wrapped(Arc<Link>);

/// What the session's agent and its turns share.
struct Link {
    context: Context,
    /// Where the session goes until an editor's load says otherwise.
    first_supervisor: Arc<Supervisor>,
    /// Held while the session is bound anew.
    state: Mutex<State>,
    handover: Mutex<Handover>,
    /// For the turn's thread, which knows when the agent has the prompt. `waiting_prompts` bounds it.
    steering: (Sender<Steering>, Receiver<Steering>),
}

#[derive(Default)]
struct State {
    binding: Option<Binding>,
    failed_restores: u32,
    /// The agent's session holds only a transcript that its model has not taken.
    is_spoilt: bool,
    /// The last prompt that was written before clients could know of a lost mode.
    refused_through: Option<TurnId>,
}

impl Wrapped {
    /// A session that is new or a copy gets one of the agent's now, so that a failure undoes its creation.
    pub(super) fn start(first_supervisor: Arc<Supervisor>, context: Context) -> Result<Self> {
        let link = Link {
            context,
            first_supervisor,
            state: Mutex::default(),
            handover: Mutex::default(),
            steering: crossbeam_channel::unbounded(),
        };
        let is_unbound =
            handover::stored(&link.context)?.is_some_and(|own| own.session_id.is_none());
        if link.context.last_turn() == TurnId(0) || is_unbound {
            link.bind()?;
        }
        Ok(Self(Arc::new(link)))
    }
}

impl Link {
    /// The session in the process that its editor's launch asks for, with that editor's folders and
    /// MCP servers. It moves only between turns, and only if the agent can restore it. This may
    /// take as long as a start.
    fn bind(&self) -> Result<Binding> {
        let mut state = self.state.lock();
        let assigned = self
            .context
            .launch()
            .and_then(|launch| launch.downcast::<Supervisor>().ok());
        let supervisor = assigned.unwrap_or_else(|| Arc::clone(&self.first_supervisor));
        let mut left = None;
        if let Some(present) = &state.binding {
            let Binding { process, id, .. } = present;
            if process.is_usable() && process.routes.is_bound(id, &self.context) {
                let is_as_wanted = Arc::ptr_eq(&present.supervisor, &supervisor)
                    && present.setup == binding::setup(&self.context);
                let must_stay = process.restore_methods().next().is_none()
                    || process.routes.with(id, |route| route.is_working()) == Some(true);
                if is_as_wanted || must_stay {
                    return Ok(present.clone());
                }
                process.hand_over(id);
                if !Arc::ptr_eq(&present.supervisor, &supervisor) {
                    left = Some(Arc::clone(process));
                }
            }
        }
        state.binding = None;
        let (context, is_spoilt) = (&self.context, state.is_spoilt);
        let mut bound = binding::bind(&supervisor, context, &mut state.failed_restores, is_spoilt);
        // codex-acp keeps even a closed session from other processes, until its own has ended.
        if matches!(&bound, Err(Error::Rpc(error)) if error.code != RpcError::AUTH_REQUIRED)
            && let Some(left) = left
            && !left.is_working()
            && left.routes.retire_if_idle()
        {
            left.stop();
            bound = binding::bind(&supervisor, context, &mut state.failed_restores, is_spoilt);
        }
        let Bound {
            binding,
            has_lost_mode,
        } = bound.map_err(|error| binding::blame_folder(error, context))?;
        state.is_spoilt = false;
        if has_lost_mode {
            state.refused_through = Some(self.context.last_turn());
        }
        Ok(state.binding.insert(binding).clone())
    }

    /// A refusal of the params is no sign that the agent has lost the session.
    fn try_setup(&self) -> Result<Value> {
        let failed_restores = self.state.lock().failed_restores;
        let bound = self.bind();
        if matches!(&bound, Err(Error::Rpc(error)) if error.code == RpcError::INVALID_PARAMS) {
            self.state.lock().failed_restores = failed_restores;
        }
        bound.map(|_| json!({}))
    }

    /// A prompt that was written for a careful mode must not run in a careless one.
    fn bind_for(&self, turn: TurnId) -> Result<Binding> {
        let binding = self.bind()?;
        if Some(turn) <= self.state.lock().refused_through {
            return Err(Error::TurnFailed(LOST_MODE.into()));
        }
        Ok(binding)
    }

    /// Only one turn is open at a time, so a prompt that the agent has still not answered is one
    /// that it ignored the cancel of. Nothing in its output says which prompt it is for, so only a
    /// restart keeps that out of the next turn.
    fn get_unstuck(&self) {
        let Some(Binding { process, id, .. }) = self.state.lock().binding.clone() else {
            return;
        };
        while process.routes.with(&id, |route| route.turn.is_some()) == Some(true)
            && !process.routes.retire_if_no_turn_runs()
            && self
                .context
                .stopping()
                .recv_timeout(RESTART_POLL)
                .is_err_and(|error| error.is_timeout())
        {}
    }

    /// Whoever controls this session can cancel its own sub-agents, and nothing else of the agent's.
    fn cancel_sub_agent(&self, call: Call) {
        let binding = self.state.lock().binding.clone();
        let child = call.params()["_meta"][SUB_SESSION].as_str();
        if let Some((Binding { process, id, .. }, child)) = binding.zip(child)
            && process.routes.is_sub_agent(child, &id)
        {
            process.send_urgent(jsonrpc::call(
                None,
                "session/cancel",
                &json!({"sessionId": child}),
            ));
        }
        call.settle(Ok(json!({})));
    }

    /// Only the session can end a turn as `agent_down`, with the agent's last words for its owner.
    fn report_if_dead(&self, error: Error) -> Error {
        if let Error::AgentDown(cause) = &error {
            self.context.die(cause);
        }
        error
    }

    /// The prompt brings the transcript if the agent does not know the history. Each time that it is
    /// sent, the `corrections` that have steered it so far follow it.
    fn run_turn(
        &self,
        work: &Work,
        request: &Prompt,
        mut corrections: Vec<Offset>,
        mut binding: Binding,
    ) -> Result<Answer> {
        let context = &self.context;
        loop {
            let corrected = corrected(context, request, &corrections)?;
            let prompt = corrected.as_ref().unwrap_or(request);
            let hello = binding.process.hello();
            let briefed = (self.handover.lock()).brief(context, work.id(), prompt, hello)?;
            let sent = briefed.as_ref().map_or(prompt, |briefed| &briefed.prompt);
            // Another session may have had the process restarted just now.
            if binding.process.routes.begin_turn(&binding.id, work, sent) {
                let result = self.exchange(work, sent, request.fields().clone(), binding.clone());
                let sequel = match &briefed {
                    Some(briefed) => self.handover.lock().settle(context, briefed, &result)?,
                    None => Sequel::Nothing,
                };
                if sequel != Sequel::Nothing {
                    self.give_up(&binding);
                }
                if sequel != Sequel::ShorterTranscript {
                    return result.map_err(|error| binding::blame_folder(error, context));
                }
                if let Some(briefed) = &briefed {
                    corrections.extend(briefed.corrections(context)?);
                }
            }
            work.check()?;
            binding = self.bind_for(work.id())?;
        }
    }

    /// The next binding is to a new session of the agent's.
    fn give_up(&self, Binding { process, id, .. }: &Binding) {
        let mut state = self.state.lock();
        (state.binding, state.is_spoilt) = (None, true);
        process.close_session(id);
        process.routes.forget(id);
    }

    /// Sends the prompt of a turn that has begun in its route, and waits for the answer.
    fn exchange(
        &self,
        work: &Work,
        prompt: &Prompt,
        mut params: Map<String, Value>,
        binding: Binding,
    ) -> Result<Answer> {
        let Binding { process, id, .. } = binding.clone();
        params.insert("sessionId".to_owned(), json!(id));
        params.insert("prompt".to_owned(), json!(prompt.blocks()));
        let (reply, replied) = crossbeam_channel::bounded::<Result<Value>>(1);
        let own_work = work.clone();
        process.request("session/prompt", &params.into(), move |result| {
            binding.supervisor.note_outcome(&result);
            binding.process.routes.with(&binding.id, |route| {
                route.turn = None;
                // Agents leave the tool calls of a turn that was cut short open for good.
                if result.is_err() || own_work.check().is_err() {
                    route.tool_calls = Default::default();
                }
            });
            drop(reply.send(result));
        });
        steering::serve_until(&replied, &self.steering.1, work, (&process, &id));
        select! {
            recv(replied) -> result => {
                let response = result.unwrap_or(Err(Error::Closed))?;
                Ok(Answer::from_response(response))
            }
            recv(work.cancelled()) -> _ => {
                process.send_urgent(jsonrpc::call(None, "session/cancel", &json!({"sessionId": id})));
                select! {
                    recv(replied) -> result => {
                        if let Ok(Ok(response)) = result {
                            work.keep_late_answer(Answer::from_response(response));
                        }
                    }
                    recv(work.answered()) -> _ => {}
                }
                Err(Error::Cancelled)
            }
        }
    }
}

impl Wrapped {
    fn begin(&self, prompt: Prompt, interrupted: Option<Interrupted>, turn: Turn) {
        let link = Arc::clone(&self.0);
        link.context.excuse_call();
        link.get_unstuck();
        let binding = match link.bind_for(turn.id()) {
            Ok(binding) => binding,
            Err(error) => return turn.fail(link.report_if_dead(error)),
        };
        turn.start(move |work| {
            let (mut prompt, mut corrections) = (prompt, Vec::new());
            if let Some(interrupted) = interrupted {
                let content = json!({"type": "text", "text": interruption_notice(&interrupted)});
                work.update(&json!({"sessionUpdate": "user_message_chunk", "content": content}))?;
                prompt = Prompt::from_blocks([&[content], prompt.blocks()].concat())?;
                corrections = interrupted.corrections;
            }
            link.run_turn(work, &prompt, corrections, binding)
                .map_err(|error| BoxError::from(link.report_if_dead(error)))
        });
    }
}

impl Agent for Wrapped {
    fn prompt(&mut self, prompt: Prompt, turn: Turn) {
        self.begin(prompt, None, turn);
    }

    fn resume(&mut self, prompt: Prompt, interrupted: Interrupted, turn: Turn) {
        self.begin(prompt, Some(interrupted), turn);
    }

    fn steer(&mut self, steering: Steering) {
        drop(self.0.steering.0.send(steering));
    }

    fn call(&mut self, call: Call) {
        if call.method() == "session/cancel" {
            return self.0.cancel_sub_agent(call);
        }
        self.0.context.excuse_call();
        if call.method() == TRY_SETUP {
            return call.settle(self.0.try_setup());
        }
        let binding = match self.0.bind() {
            Ok(binding) => binding,
            Err(error) => return call.settle(Err(error)),
        };
        let (method, mut params) = (call.method().to_owned(), call.params().clone());
        params["sessionId"] = binding.id.as_str().into();
        let process = Arc::clone(&binding.process);
        process.forward(call, &params.clone(), move |result| {
            note_call(&binding, &method, &params, result)
        });
    }

    fn suspend(&mut self) -> Option<Box<dyn Agent + Send>> {
        Some(Box::new(Self(Arc::clone(&self.0))))
    }
}

fn interruption_notice(interrupted: &Interrupted) -> String {
    let mut text = INTERRUPTED.to_owned();
    let mut calls = (interrupted.unfinished_calls.iter()).chain(&interrupted.announced_calls);
    for call in calls.by_ref().take(MOST_NAMED_CALLS) {
        // Quoted, since a title may hold anything that the agent has read.
        let title: String = call.title().chars().take(TITLE_CHARS).collect();
        let state = match call.is_sensitive() {
            true => "was approved",
            false => "had not finished",
        };
        text += &format!(
            " The tool call {} {state}, and may have run wholly, in part or not at all.",
            Value::from(title)
        );
    }
    if let more @ 1.. = calls.count() {
        text += &format!(" So may {more} more.");
    }
    text + " The request was the user's last one, which follows again.\n\n"
}

/// The prompt and then the blocks that steered it, if any did. The agent may have died before it
/// stored them, or have them in a session that was given up.
fn corrected(context: &Context, prompt: &Prompt, offsets: &[Offset]) -> Result<Option<Prompt>> {
    if offsets.is_empty() {
        return Ok(None);
    }
    let text = |text: &str| json!({"type": "text", "text": text});
    let mut blocks = [prompt.blocks(), &[text(CORRECTED)]].concat();
    for offset in offsets {
        if let Some(record) = context.history(*offset)?.next_record()? {
            let mut chunk: Value =
                serde_json::from_str(record.payload()).map_err(Error::invalid)?;
            blocks.extend([text("\n\n"), chunk["content"].take()]);
        }
    }
    Prompt::from_blocks(blocks).map(Some)
}

/// Stores what a call that the agent has accepted did to the session.
fn note_call(binding: &Binding, method: &str, params: &Value, result: &Value) {
    let routes = &binding.process.routes;
    let Some(target) = routes.with(&binding.id, |route| route.target()).flatten() else {
        return;
    };
    let stored = if method.starts_with("session/set_") {
        target.change_settings(|settings| settings.note_call(method, params, result), None)
    } else {
        Ok(())
    };
    if let Err(error) = stored {
        tracing::warn!(session = %target.context.session_id(), %error, "the effect of a call was not stored");
    }
}

impl Drop for Link {
    /// The agent's session is closed only if it can be had again; otherwise it stays open there,
    /// context and all.
    fn drop(&mut self) {
        let Some(Binding { process, id, .. }) = self.state.get_mut().binding.take() else {
            return;
        };
        // If the session has been loaded again meanwhile, the route is another agent's.
        let disconnect =
            |route: &mut Route| route.context.take_if(|own| own.is(&self.context)).is_some();
        if process.routes.with(&id, disconnect) == Some(true) {
            process.close_session(&id);
        }
    }
}
