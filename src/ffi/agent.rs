//! An agent made of C callbacks.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use serde_json::json;

use super::boundary::{CBytes, CText, free, give, parse, rejoin_str, status};
use super::call::rejoin_call;
use super::callbacks;
use super::context::rejoin_context;
use super::params::Params;
use super::prompt::rejoin_prompt;
use super::status::{Failure, outcome_of, rejoin_status};
use super::turn::rejoin_turn;
use super::user_data::{UserData, rejoin_destructor};
use crate::session::CANNOT_RESUME;
use crate::{
    Agent, AgentFactory, BoxError, Call, Context, Description, Interrupted, Message, Outcome,
    Prompt, RpcError, Steering, ToolCall, Turn, TurnId,
};

/// How a turn ended.
pub type rejoin_outcome = i32;
pub const REJOIN_OUTCOME_COMPLETED: rejoin_outcome = 0;
pub const REJOIN_OUTCOME_CANCELLED: rejoin_outcome = 1;
pub const REJOIN_OUTCOME_FAILED: rejoin_outcome = 2;
pub const REJOIN_OUTCOME_AGENT_DOWN: rejoin_outcome = 3;
pub const REJOIN_OUTCOME_ORPHANED: rejoin_outcome = 4;

/// A turn has begun. Answer it, start its work, or keep it with rejoin_turn_clone; otherwise it
/// fails.
pub type rejoin_prompt_callback = Option<
    extern "C-unwind" fn(
        state: *mut c_void,
        context: &rejoin_context,
        prompt: &rejoin_prompt,
        turn: &rejoin_turn,
    ),
>;

/// A turn has begun that goes on with an interrupted one; treat it as the prompt callback would.
/// `interrupted` is a JSON object: "turnId"; the offsets "started" and "stopped"; "hasRunTools";
/// and "unfinishedCalls", the permission requests that were approved and whose calls did not
/// finish. A call that ran with no approval is given in that form too, with its id and title.
pub type rejoin_resume_callback = Option<
    extern "C-unwind" fn(
        state: *mut c_void,
        context: &rejoin_context,
        prompt: &rejoin_prompt,
        interrupted: rejoin_str,
        turn: &rejoin_turn,
    ),
>;

/// A session's agent is starting. Store what its other callbacks are to get in `state`. Any status
/// but REJOIN_OK refuses the start, and `state` is then ignored.
pub type rejoin_start_callback = Option<
    extern "C-unwind" fn(
        user_data: *mut c_void,
        context: &rejoin_context,
        state: &mut *mut c_void,
    ) -> rejoin_status,
>;

/// A turn's work has sent these bytes with rejoin_work_send.
pub type rejoin_message_callback = Option<
    extern "C-unwind" fn(
        state: *mut c_void,
        context: &rejoin_context,
        turn_id: u64,
        message: rejoin_str,
    ),
>;

/// A turn has ended other than by an answer given before any work started, so forget it. The id may
/// be of a prompt that was cancelled while it waited, and never came.
pub type rejoin_turn_ended_callback = Option<
    extern "C-unwind" fn(
        state: *mut c_void,
        context: &rejoin_context,
        turn_id: u64,
        outcome: rejoin_outcome,
    ),
>;

/// A client has called session/set_mode, session/set_config_option or an extension method for this
/// session. Respond, or keep it with rejoin_call_clone; otherwise it fails.
pub type rejoin_call_callback =
    Option<extern "C-unwind" fn(state: *mut c_void, context: &rejoin_context, call: &rejoin_call)>;

/// A client has called authenticate, logout or an extension method that names no session. It runs
/// on any thread, perhaps on several at once, and may block.
pub type rejoin_host_call_callback =
    Option<extern "C-unwind" fn(user_data: *mut c_void, call: &rejoin_call)>;

/// An agent's name and callbacks. Each session has a thread that makes its callbacks one at a time,
/// so they should return soon and leave slow things to rejoin_turn_start. Different sessions call
/// back at the same time.
#[derive(Clone)]
pub struct rejoin_agent {
    description: Description,
    data: Arc<UserData>,
    concurrency: usize,
    is_suspendable: bool,
    is_steerable: bool,
    start: rejoin_start_callback,
    destroy_state: rejoin_destructor,
    prompt: rejoin_prompt_callback,
    resume: rejoin_resume_callback,
    message: rejoin_message_callback,
    turn_ended: rejoin_turn_ended_callback,
    call: rejoin_call_callback,
    host_call: rejoin_host_call_callback,
}

/// A session's state. Its work holds it too, so it outlasts an abandoned turn; the agent's own data
/// outlasts it in turn.
struct SessionData {
    state: UserData,
    agent: rejoin_agent,
}

impl AgentFactory for rejoin_agent {
    fn describe(&self) -> Result<Description, BoxError> {
        Ok(self.description.clone())
    }

    fn start(&self, context: Context) -> Result<Box<dyn Agent>, BoxError> {
        let context = rejoin_context::from(context);
        let state = match self.start {
            Some(start) => {
                let mut state = ptr::null_mut();
                outcome_of(|| start(self.data.get(), &context, &mut state))?;
                UserData::new(state, self.destroy_state)
            }
            None => UserData::new(self.data.get(), None),
        };
        Ok(Box::new(SessionAgent {
            context: Arc::new(context),
            data: Arc::new(SessionData {
                state,
                agent: self.clone(),
            }),
        }))
    }

    fn call(&self, call: Call) {
        match self.host_call {
            Some(callback) => {
                let call = call.into();
                callbacks::run(|| callback(self.data.get(), &call));
            }
            None => call.respond(Err(RpcError::method_not_found())),
        }
    }
}

#[derive(Clone)]
struct SessionAgent {
    context: Arc<rejoin_context>,
    data: Arc<SessionData>,
}

impl Agent for SessionAgent {
    fn concurrency(&self) -> usize {
        self.data.agent.concurrency
    }

    fn suspend(&mut self) -> Option<Box<dyn Agent + Send>> {
        (self.data.agent.is_suspendable).then(|| Box::new(self.clone()) as _)
    }

    fn prompt(&mut self, prompt: Prompt, turn: Turn) {
        let prompt = Arc::new(rejoin_prompt::from(prompt));
        let turn = rejoin_turn::new(
            turn,
            Arc::clone(&prompt),
            Arc::<SessionData>::downgrade(&self.data),
        );
        if let Some(callback) = self.data.agent.prompt {
            callbacks::run(|| callback(self.data.state.get(), &self.context, &prompt, &turn));
        }
    }

    fn resume(&mut self, prompt: Prompt, interrupted: Interrupted, turn: Turn) {
        let Some(callback) = self.data.agent.resume else {
            return if interrupted.has_run_tools() {
                turn.fail(CANNOT_RESUME)
            } else {
                self.prompt(prompt, turn)
            };
        };
        let calls: Vec<_> = interrupted
            .unfinished_calls()
            .iter()
            .map(ToolCall::request)
            .collect();
        let text = json!({
            "turnId": interrupted.turn(),
            "started": interrupted.started(),
            "stopped": interrupted.stopped(),
            "hasRunTools": interrupted.has_run_tools(),
            "unfinishedCalls": calls,
        })
        .to_string();
        let prompt = Arc::new(rejoin_prompt::from(prompt));
        let turn = rejoin_turn::new(
            turn,
            Arc::clone(&prompt),
            Arc::<SessionData>::downgrade(&self.data),
        );
        callbacks::run(|| {
            callback(
                self.data.state.get(),
                &self.context,
                &prompt,
                rejoin_str::lend(&text),
                &turn,
            )
        });
    }

    fn steer(&mut self, steering: Steering) {
        let agent = &self.data.agent;
        if let Some(callback) = agent.call.filter(|_| agent.is_steerable) {
            let call = steering.into();
            callbacks::run(|| callback(self.data.state.get(), &self.context, &call));
        }
    }

    fn message(&mut self, turn: TurnId, message: Message) {
        if let Some((callback, bytes)) = self
            .data
            .agent
            .message
            .zip(message.downcast_ref::<Vec<u8>>())
        {
            let (state, bytes) = (self.data.state.get(), rejoin_str::lend(bytes));
            callbacks::run(|| callback(state, &self.context, turn.get(), bytes));
        }
    }

    fn turn_ended(&mut self, turn: TurnId, outcome: Outcome) {
        let outcome = match outcome {
            Outcome::Completed => REJOIN_OUTCOME_COMPLETED,
            Outcome::Cancelled => REJOIN_OUTCOME_CANCELLED,
            Outcome::Failed => REJOIN_OUTCOME_FAILED,
            Outcome::AgentDown => REJOIN_OUTCOME_AGENT_DOWN,
            Outcome::Orphaned => REJOIN_OUTCOME_ORPHANED,
        };
        if let Some(callback) = self.data.agent.turn_ended {
            callbacks::run(|| callback(self.data.state.get(), &self.context, turn.get(), outcome));
        }
    }

    fn call(&mut self, call: Call) {
        match self.data.agent.call {
            Some(callback) => {
                let call = call.into();
                callbacks::run(|| callback(self.data.state.get(), &self.context, &call));
            }
            None => call.respond(Err(RpcError::method_not_found())),
        }
    }
}

/// An agent. Its name is stored with each session, and only an agent of that name may be prompted
/// there. Unless it has a start callback, every `state` is `user_data`.
/// Threads: any. Ownership: takes `user_data`, until every handle and turn that came of it is gone;
/// gives `out`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_agent_new(
    name: CText,
    version: CText,
    callback: rejoin_prompt_callback,
    user_data: *mut c_void,
    destroy: rejoin_destructor,
    out: Option<&mut *mut rejoin_agent>,
) -> rejoin_status {
    let data = Arc::new(UserData::new(user_data, destroy));
    give(out, || {
        check!(name, version, callback);
        Ok(rejoin_agent {
            description: Description::new(name, version),
            data,
            concurrency: 1,
            is_suspendable: false,
            is_steerable: false,
            start: None,
            destroy_state: None,
            prompt: Some(callback),
            resume: None,
            message: None,
            turn_ended: None,
            call: None,
            host_call: None,
        })
    })
}

/// Configs and hosts keep their copies.
/// Threads: exclusive. Ownership: takes `agent`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_agent_free(agent: Option<Box<rejoin_agent>>) {
    free(agent);
}

/// How many turns of one session may be open at once. Further prompts wait in order. The default is
/// 1.
/// Threads: exclusive. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_agent_set_concurrency(
    agent: Option<&mut rejoin_agent>,
    turns: usize,
) -> rejoin_status {
    status(|| {
        check!(agent);
        if turns == 0 {
            return Err(Failure::invalid("`turns` must be at least 1"));
        }
        agent.concurrency = turns;
        Ok(())
    })
}

/// Sets what a JSON object has. With "suspendable": true, a session gives up its thread when it has
/// no callback to make. Its callbacks still come one at a time, with the same `state`, but each may
/// be on another thread, so they must keep nothing in thread-local storage. With "steerable": true,
/// the call callback gets each prompt that steers a running turn, as "_session/steering".
/// Threads: exclusive. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_agent_set_options(
    agent: Option<&mut rejoin_agent>,
    options: CBytes,
) -> rejoin_status {
    status(|| {
        check!(agent, options);
        let options = Params::parse(options, &["suspendable", "steerable"])?;
        agent.is_steerable = (options.optional("steerable")?).unwrap_or(agent.is_steerable);
        agent.is_suspendable = (options.optional("suspendable")?).unwrap_or(agent.is_suspendable);
        Ok(())
    })
}

/// Sets a field of the ACP initialize response, such as "authMethods" or "agentCapabilities".
/// Threads: exclusive. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_agent_set_field(
    agent: Option<&mut rejoin_agent>,
    name: CText,
    json: CBytes,
) -> rejoin_status {
    status(|| {
        check!(agent, name, json);
        agent.description = agent.description.clone().with_field(name, parse(json)?);
        Ok(())
    })
}

/// Gives each session a state of its own. `destroy` gets it when that session's agent has stopped
/// and the last of its work has returned.
/// Threads: exclusive. Ownership: takes each `state` that `callback` makes.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_agent_set_start_callback(
    agent: Option<&mut rejoin_agent>,
    callback: rejoin_start_callback,
    destroy: rejoin_destructor,
) -> rejoin_status {
    status(|| {
        check!(agent, callback);
        (agent.start, agent.destroy_state) = (Some(callback), destroy);
        Ok(())
    })
}

/// Without it, an interrupted turn goes to the prompt callback if no tool had run, and fails
/// otherwise. Threads: exclusive. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_agent_set_resume_callback(
    agent: Option<&mut rejoin_agent>,
    callback: rejoin_resume_callback,
) -> rejoin_status {
    status(|| {
        check!(agent, callback);
        agent.resume = Some(callback);
        Ok(())
    })
}

/// Threads: exclusive. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_agent_set_message_callback(
    agent: Option<&mut rejoin_agent>,
    callback: rejoin_message_callback,
) -> rejoin_status {
    status(|| {
        check!(agent, callback);
        agent.message = Some(callback);
        Ok(())
    })
}

/// Threads: exclusive. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_agent_set_turn_ended_callback(
    agent: Option<&mut rejoin_agent>,
    callback: rejoin_turn_ended_callback,
) -> rejoin_status {
    status(|| {
        check!(agent, callback);
        agent.turn_ended = Some(callback);
        Ok(())
    })
}

/// Threads: exclusive. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_agent_set_call_callback(
    agent: Option<&mut rejoin_agent>,
    callback: rejoin_call_callback,
) -> rejoin_status {
    status(|| {
        check!(agent, callback);
        agent.call = Some(callback);
        Ok(())
    })
}

/// Threads: exclusive. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_agent_set_host_call_callback(
    agent: Option<&mut rejoin_agent>,
    callback: rejoin_host_call_callback,
) -> rejoin_status {
    status(|| {
        check!(agent, callback);
        agent.host_call = Some(callback);
        Ok(())
    })
}
