//! One session of the child agent.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::select;
use serde_json::{Value, json};

use super::restore::{self, Binding, RefusedThrough};
use super::settings;
use super::supervisor::Supervisor;
use crate::error::{BoxError, Error, Result, RpcError};
use crate::jsonrpc;
use crate::session::{Agent, Answer, Call, Context, Prompt, Turn, Work};

/// How often a session whose agent is stuck looks whether the other sessions' turns have ended.
const RESTART_POLL: Duration = Duration::from_millis(50);

/// How long the agent is given to close a session that is being unloaded.
const CLOSE_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct Wrapped {
    supervisor: Arc<Supervisor>,
    context: Context,
    binding: Binding,
    refused: RefusedThrough,
    /// A successor has the session now.
    is_suspended: bool,
}

impl Wrapped {
    pub(super) fn start(supervisor: Arc<Supervisor>, context: Context) -> Result<Self> {
        Ok(Self {
            binding: restore::bind(&supervisor, &context)?,
            supervisor,
            context,
            refused: RefusedThrough::default(),
            is_suspended: false,
        })
    }

    /// This may take as long as a start. It is on the agent's thread, where a prompt can be
    /// cancelled at once.
    fn rebind(&mut self) -> Result<()> {
        let Binding { process, id, .. } = &self.binding;
        if !process.is_usable() || !process.routes.is_owner(id, &self.context) {
            self.binding = restore::bind(&self.supervisor, &self.context)?;
        }
        Ok(())
    }

    /// Only one turn is open at a time, so a prompt that the agent has still not answered is one
    /// that it ignored the cancel of. Nothing in its output says which prompt it is for, so only a
    /// restart keeps that out of the next turn.
    fn get_unstuck(&self) {
        let Binding { process, id, .. } = &self.binding;
        while process.routes.is_busy(id)
            && !process.routes.retire_if_quiet()
            && self
                .context
                .stopping()
                .recv_timeout(RESTART_POLL)
                .is_err_and(|error| error.is_timeout())
        {}
    }
}

impl Agent for Wrapped {
    fn prompt(&mut self, prompt: Prompt, turn: Turn) {
        self.context.excuse_call();
        self.get_unstuck();
        match self.rebind().and_then(|()| {
            self.binding
                .check_mode(turn.id(), &self.context, &self.refused)
        }) {
            Ok(()) => {
                let (supervisor, context) = (Arc::clone(&self.supervisor), self.context.clone());
                let (binding, refused) = (self.binding.clone(), self.refused.clone());
                turn.start(move |work| {
                    run_turn(work, &prompt, binding, &refused, &supervisor, &context)
                });
            }
            Err(Error::AgentDown(cause)) => {
                self.context.die(cause.clone());
                turn.fail(Error::AgentDown(cause));
            }
            Err(error) => turn.fail(error),
        }
    }

    fn call(&mut self, call: Call) {
        self.context.excuse_call();
        // It would answer with a session id that only the agent knows.
        if call.method() == "session/fork" {
            return call.respond(Err(RpcError::method_not_found()));
        }
        if let Err(error) = self.rebind() {
            return call.settle(Err(error));
        }
        let Binding { process, id, .. } = &self.binding;
        let (context, method, mut params) = (
            self.context.clone(),
            call.method().to_owned(),
            call.params().clone(),
        );
        params["sessionId"] = id.as_str().into();
        process.forward(call, &params.clone(), move |result| {
            settings::note_call(&context, &method, &params, result)
        });
    }

    fn suspend(&mut self) -> Option<Box<dyn Agent + Send>> {
        let successor = self.clone();
        self.is_suspended = true;
        Some(Box::new(successor))
    }
}

impl Drop for Wrapped {
    /// The agent's session is closed only if it can be had again; otherwise it stays open there,
    /// context and all.
    fn drop(&mut self) {
        if self.is_suspended {
            return;
        }
        let Binding { process, id, .. } = &self.binding;
        let can_close =
            process.hello()["agentCapabilities"]["sessionCapabilities"]["close"].is_object();
        let can_reopen =
            can_close && restore::methods(process).next().is_some() && process.is_usable();
        if process.routes.disconnect(id, &self.context) && can_reopen && !process.routes.is_busy(id)
        {
            process.routes.forget(id);
            // Waited for, or the close could land after the next restore.
            let patience = crossbeam_channel::after(CLOSE_PATIENCE);
            drop(process.call(
                "session/close",
                &json!({"sessionId": id}),
                &patience,
                |result| result,
            ));
        }
    }
}

fn run_turn(
    work: &Work,
    prompt: &Prompt,
    mut binding: Binding,
    refused: &RefusedThrough,
    supervisor: &Supervisor,
    context: &Context,
) -> Result<Answer, BoxError> {
    let report_death = |error: &Error| {
        if let Error::AgentDown(cause) = error {
            context.die(cause);
        }
    };
    // Another session may have had the process restarted just now.
    while !binding.process.routes.begin_turn(&binding.id, work, prompt) {
        binding = work
            .check()
            .and_then(|()| restore::bind(supervisor, context))
            .inspect_err(report_death)?;
        binding.check_mode(work.id(), context, refused)?;
    }
    let Binding { process, id, .. } = binding.clone();
    let mut params = prompt.fields().clone();
    params.extend([
        ("sessionId".to_owned(), json!(id)),
        ("prompt".to_owned(), json!(prompt.blocks())),
    ]);
    let (reply, replied) = crossbeam_channel::bounded::<Result<Value>>(1);
    process.request("session/prompt", &params.into(), move |result| {
        binding.process.routes.end_turn(&binding.id);
        drop(reply.send(result));
    });
    select! {
        recv(replied) -> result => Ok(Answer::from_response(result?.inspect_err(report_death)?)),
        recv(work.cancelled()) -> _ => {
            process.send_urgent(jsonrpc::call(None, "session/cancel", &json!({"sessionId": id})));
            select! {
                recv(replied) -> _ => {}
                recv(work.answered()) -> _ => {}
            }
            Err(Error::Cancelled.into())
        }
    }
}
