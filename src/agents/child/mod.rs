//! Any ACP agent on stdio, as an [`Agent`]. It takes the same path through turns and the journal as
//! any other.

mod inbound;
mod process;
mod restore;
mod settings;
mod wrapped;

use std::fmt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use self::process::Process;
use self::wrapped::Wrapped;
use crate::error::{BoxError, Error, Result};
use crate::limits::Limits;
use crate::session::{Agent, AgentFactory, Call, Context, Description};
use crate::threads::Latch;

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

struct Supervisor {
    program: String,
    limits: Limits,
    /// Held while a process starts, so that there is one start at a time.
    command: Mutex<Command>,
    current: Mutex<Option<Arc<Process>>>,
    closed: Latch,
}

impl ChildAgent {
    /// The agent that `command` starts. Its standard streams and its process group are replaced.
    pub fn new(command: Command) -> Self {
        Self::with_limits(command, Limits::default())
    }

    /// Like `new`, with these bounds on the size and nesting of what the agent sends.
    pub fn with_limits(command: Command, limits: Limits) -> Self {
        let program = Path::new(command.get_program())
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        Self(Arc::new(Supervisor {
            program,
            limits,
            command: Mutex::new(command),
            current: Mutex::default(),
            closed: Latch::default(),
        }))
    }
}

impl Supervisor {
    /// The running process, past its handshake.
    fn process(&self) -> Result<Arc<Process>> {
        let mut command = self.command.lock();
        let previous = self.current.lock().clone();
        if let Some(previous) = previous {
            if previous.is_usable() {
                return Ok(previous);
            }
            // Some agents refuse a session that another process still holds.
            previous.stop();
        }
        let process = {
            let mut current = self.current.lock();
            if self.closed.is_set() {
                return Err(Error::Closed);
            }
            let failed =
                |error| Error::AgentDown(format!("cannot run `{}`: {error}", self.program));
            Arc::clone(current.insert(Process::spawn(&mut command, &self.limits).map_err(failed)?))
        };
        process.shake_hands().map_err(|error| {
            process.stop();
            let cause = if let Error::AgentDown(cause) = error {
                cause
            } else {
                error.to_string()
            };
            Error::AgentDown(format!(
                "`{}` did not start: {cause}{}",
                self.program,
                process.last_words()
            ))
        })?;
        Ok(process)
    }

    fn close(&self) {
        self.closed.set();
        let current = self.current.lock().take();
        current.inspect(|process| process.stop());
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.close();
    }
}

impl AgentFactory for ChildAgent {
    fn describe(&self) -> Result<Description, BoxError> {
        let hello = self.0.process()?.hello().clone();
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
        match self.0.process() {
            Ok(process) => {
                let params = call.params().clone();
                process.forward(call, &params, |_| {});
            }
            Err(error) => call.respond(Err(error.into())),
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
