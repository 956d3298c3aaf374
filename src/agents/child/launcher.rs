//! One command, and a supervisor for each kind of editor that has used it.

use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use super::supervisor::{Program, Supervisor};
use super::wrapped::Wrapped;
use super::{binding, own_sessions};
use crate::error::{BoxError, Error, Result, RpcError};
use crate::id::SessionId;
use crate::journal::RecordBuf;
use crate::session::{
    self, Agent, AgentFactory, Call, Context, Description, Editor, Hidden, OwnSession, Replay,
    Wrapper,
};

/// Past this, a further kind of editor shares the process of the latest.
const MOST_SUPERVISORS: usize = 16;
const CANCEL_GRACE: Duration = Duration::from_secs(10);

pub(super) struct Launcher {
    pub(super) program: Arc<Program>,
    /// The one whose editor connected last is last.
    supervisors: Mutex<Vec<Arc<Supervisor>>>,
}

/// The agent as one client has it.
#[derive(Clone)]
pub(super) struct Launch {
    pub(super) launcher: Arc<Launcher>,
    /// `None` for a client that is not the owner's editor.
    pub(super) supervisor: Option<Arc<Supervisor>>,
}

impl Launcher {
    pub(super) fn new(program: Program) -> Arc<Self> {
        Arc::new(Self {
            program: Arc::new(program),
            supervisors: Mutex::default(),
        })
    }

    pub(super) fn supervisors(&self) -> Vec<Arc<Supervisor>> {
        self.supervisors.lock().clone()
    }

    fn supervisor_for(&self, hello: Value) -> Arc<Supervisor> {
        let mut supervisors = self.supervisors.lock();
        let known = supervisors
            .iter()
            .position(|supervisor| supervisor.hello == hello);
        let supervisor = match known
            .or((supervisors.len() >= MOST_SUPERVISORS).then(|| supervisors.len() - 1))
        {
            Some(index) => supervisors.remove(index),
            None => Supervisor::new(&self.program, hello),
        };
        supervisors.push(Arc::clone(&supervisor));
        supervisor
    }
}

/// The editor's `initialize`, as the agent is to get it. A command must outlive the editor, so the
/// agent is offered no terminal.
fn hello_for_agent(editors: &Map<String, Value>) -> Value {
    let mut hello = Value::Object(editors.clone());
    hello["protocolVersion"] = 1.into();
    if !hello["clientCapabilities"].is_object() {
        hello["clientCapabilities"] = json!({});
    }
    hello["clientCapabilities"]["terminal"] = false.into();
    if hello["clientInfo"].is_null() {
        hello["clientInfo"] = json!({"name": "rejoin", "version": env!("CARGO_PKG_VERSION")});
    }
    hello
}

impl Launch {
    fn supervisor(&self) -> Arc<Supervisor> {
        let latest = || self.launcher.supervisors.lock().last().cloned();
        let blank = || self.launcher.supervisor_for(hello_for_agent(&Map::new()));
        self.supervisor
            .clone()
            .or_else(latest)
            .unwrap_or_else(blank)
    }
}

impl AgentFactory for Launch {
    fn describe(&self) -> Result<Description, BoxError> {
        let program = &self.launcher.program;
        let process = self.supervisor().process(program.closed.channel())?;
        let hello = process.hello();
        let mut description = Description::new(
            hello["agentInfo"]["name"].as_str().unwrap_or(&program.name),
            "unknown",
        );
        for (name, value) in hello
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(_, value)| !value.is_null())
        {
            description = description.with_field(name, value.clone());
        }
        Ok(description)
    }

    fn start(&self, context: Context) -> Result<Box<dyn Agent>, BoxError> {
        Ok(Box::new(Wrapped::start(self.supervisor(), context)?))
    }

    fn call(&self, call: Call) {
        let program = Arc::clone(&self.launcher.program);
        let process = match self.supervisor().process(program.closed.channel()) {
            Ok(process) => process,
            Err(error) => return call.settle(Err(error)),
        };
        let (method, params) = (call.method().to_owned(), call.params().clone());
        process.forward(call, &params.clone(), move |_| match method.as_str() {
            "authenticate" => *program.login.lock() = Some(params),
            "logout" => *program.login.lock() = None,
            _ => {}
        });
    }

    fn cancel_grace(&self) -> Duration {
        self.launcher
            .program
            .limits
            .cancel_grace
            .unwrap_or(CANCEL_GRACE)
    }

    fn shutdown(&self) {
        self.launcher.program.closed.set();
        for supervisor in self.launcher.supervisors() {
            supervisor.stop();
        }
    }

    fn hidden(&self) -> Hidden {
        Hidden(Some(Arc::new(self.clone())))
    }
}

impl Wrapper<dyn AgentFactory> for Launch {
    fn for_editor(
        &self,
        hello: &Map<String, Value>,
        editor: Weak<dyn Editor>,
    ) -> Arc<dyn AgentFactory> {
        let supervisor = self.launcher.supervisor_for(hello_for_agent(hello));
        supervisor.editors.add(editor);
        supervisor.restart_if_it_wants_a_login();
        Arc::new(Self {
            launcher: Arc::clone(&self.launcher),
            supervisor: Some(supervisor),
        })
    }

    /// An agent that is not told of forms shows none. One that runs already stays as it is.
    fn expect_forms(&self, with_links: bool) {
        let mut supervisors = self.launcher.supervisors.lock();
        if supervisors.is_empty() {
            let mut hello = hello_for_agent(&Map::new());
            hello["clientCapabilities"]["elicitation"] = json!({"form": {}});
            if with_links {
                hello["clientCapabilities"]["elicitation"]["url"] = json!({});
            }
            supervisors.push(Supervisor::new(&self.launcher.program, hello));
        }
    }

    fn launch(&self) -> Option<session::Launch> {
        Some(self.supervisor.clone()?)
    }

    fn fingerprint(&self) -> String {
        self.launcher.program.fingerprint.clone()
    }

    fn own_sessions(&self, cwd: Option<&Path>) -> Result<Option<Vec<OwnSession>>> {
        own_sessions::list(&self.supervisor(), cwd)
    }

    fn replay(&self, id: &str, setup: Map<String, Value>) -> Result<Replay> {
        own_sessions::replay(&self.supervisor(), id, setup)
    }

    fn close_session(&self, session: &SessionId) {
        for process in self
            .launcher
            .supervisors()
            .iter()
            .filter_map(|supervisor| supervisor.running())
        {
            if let Some(id) = process.routes.id_of(session) {
                process.close_session(&id);
            }
        }
    }

    fn delete_session(&self, session: &SessionId, stored: &RecordBuf) -> Result<()> {
        let Some(id) = binding::stored_id(stored) else {
            return Ok(());
        };
        let (supervisor, closed) = (self.supervisor(), self.launcher.program.closed.channel());
        let process = supervisor.process(closed)?;
        // The agent may have given the id to another of our sessions since.
        let is_anothers = process
            .routes
            .with(&id, |route| route.owner.as_ref() != Some(session))
            == Some(true);
        if is_anothers || !process.offers("delete") {
            return Ok(());
        }
        process.routes.forget(&id);
        let delete = || {
            process.call(
                "session/delete",
                &json!({"sessionId": id}),
                closed,
                |result| result,
            )
        };
        match supervisor.logged_in(&process, closed, delete) {
            Err(Error::Rpc(error)) if error.code == RpcError::NOT_FOUND => Ok(()),
            deleted => deleted.map(drop),
        }
    }
}
