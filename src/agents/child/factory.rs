//! The public face of a wrapped agent.

use std::fmt;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use super::supervisor::Supervisor;
use super::wrapped::Wrapped;
use crate::error::{BoxError, Result};
use crate::limits::Limits;
use crate::session::{Agent, AgentFactory, Call, Context, Description};

/// Runs an existing ACP agent as a child process, which serves all of a host's sessions, one turn
/// at a time in each.
///
/// The process is started when first needed, and again if it dies or is stuck. Its sessions are
/// then restored if it can resume or load them. It is offered neither `fs` nor `terminal`, which
/// would vanish with the editor. Its process group ends with the host, even if the host is killed.
/// The host must ignore SIGPIPE, as Rust programs do by default.
///
/// ```no_run
/// use std::process::Command;
/// use rejoin::{Host, Server, agents::ChildAgent};
///
/// let mut command = Command::new("opencode");
/// command.arg("acp");
/// let host = Host::builder().factory(ChildAgent::new(command)).open("sessions")?;
/// Server::new(host).serve_stdio()?;
/// # Ok::<(), rejoin::Error>(())
/// ```
pub struct ChildAgent(Arc<Supervisor>);

impl ChildAgent {
    /// The agent that `command` starts. Its standard streams and its process group are replaced.
    pub fn new(command: Command) -> Self {
        Self::with_limits(command, Limits::default())
    }

    /// Like `new`, with these bounds on the size and nesting of what the agent sends.
    pub fn with_limits(command: Command, limits: Limits) -> Self {
        Self(Arc::new(Supervisor::new(command, limits)))
    }
}

impl AgentFactory for ChildAgent {
    fn describe(&self) -> Result<Description, BoxError> {
        let hello = self.0.process(self.0.closed.channel())?.hello().clone();
        let description = Description::new(
            hello["agentInfo"]["name"]
                .as_str()
                .unwrap_or(&self.0.program),
            "unknown",
        );
        let fields = hello
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(_, value)| !value.is_null());
        Ok(fields.fold(description, |description, (name, value)| {
            description.with_field(name, value.clone())
        }))
    }

    fn start(&self, context: Context) -> Result<Box<dyn Agent>, BoxError> {
        Ok(Box::new(Wrapped::start(Arc::clone(&self.0), context)?))
    }

    fn call(&self, call: Call) {
        match self.0.process(self.0.closed.channel()) {
            Ok(process) => {
                let params = call.params().clone();
                process.forward(call, &params, |_| {});
            }
            Err(error) => call.settle(Err(error)),
        }
    }

    fn cancel_grace(&self) -> Duration {
        Duration::from_secs(10)
    }

    fn shutdown(&self) {
        self.0.close();
    }
}

impl fmt::Debug for ChildAgent {
    /// Arguments and environment may hold secrets.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ChildAgent").field(&self.0.program).finish()
    }
}
