//! Keeps one process of the agent running for one kind of editor, for as long as one is needed.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use parking_lot::Mutex;
use serde_json::Value;

use super::editors::Editors;
use super::inbound;
use super::process::Process;
use crate::error::{Death, Error, Result, RpcError};
use crate::limits::Limits;
use crate::threads::Latch;

/// What all of an agent's processes are started from.
pub(super) struct Program {
    pub(super) name: String,
    pub(super) fingerprint: String,
    pub(super) command: Mutex<Command>,
    /// The one that the command was given.
    pub(super) folder: Option<PathBuf>,
    pub(super) limits: Limits,
    pub(super) closed: Latch,
    /// The params of the latest `authenticate` that succeeded, until a `logout`.
    pub(super) login: Mutex<Option<Value>>,
}

pub(super) struct Supervisor {
    pub(super) program: Arc<Program>,
    /// The params of `initialize`.
    pub(super) hello: Value,
    pub(super) editors: Arc<Editors>,
    /// Held while one process is replaced by the next, but not through its handshake.
    starting: Mutex<()>,
    current: Mutex<Option<Arc<Process>>>,
    /// The process has refused something for want of a login.
    wants_login: AtomicBool,
    last_needed: Mutex<Instant>,
}

impl Supervisor {
    pub(super) fn new(program: &Arc<Program>, hello: Value) -> Arc<Self> {
        Arc::new(Self {
            program: Arc::clone(program),
            editors: Arc::new(Editors::new(&hello)),
            hello,
            starting: Mutex::default(),
            current: Mutex::default(),
            wants_login: AtomicBool::new(false),
            last_needed: Mutex::new(Instant::now()),
        })
    }

    /// The running process, past its handshake. The wait ends early if `stop` fires.
    pub(super) fn process<S>(&self, stop: &Receiver<S>) -> Result<Arc<Process>> {
        let process = self.find_or_spawn()?;
        match process.await_hello(stop) {
            Ok(()) => Ok(process),
            Err(Error::Closed) => Err(Error::Closed),
            Err(error) => {
                process.stop();
                let cause = if let Error::AgentDown(cause) = error {
                    cause
                } else {
                    error.to_string()
                };
                let Death { cause, last_words } = Death::of(&cause);
                Err(Error::from(Death {
                    cause: &format!("`{}` did not start: {cause}", self.program.name),
                    last_words: last_words.or(process.last_words().as_deref()),
                }))
            }
        }
    }

    /// The process, if one is running. It starts none.
    pub(super) fn running(&self) -> Option<Arc<Process>> {
        self.current
            .lock()
            .clone()
            .filter(|process| !process.routes.is_retired())
    }

    fn find_or_spawn(&self) -> Result<Arc<Process>> {
        let _starting = self.starting.lock();
        *self.last_needed.lock() = Instant::now();
        let previous = self.current.lock().clone();
        if let Some(previous) = previous {
            if !previous.routes.is_retired() {
                return Ok(previous);
            }
            // Some agents refuse a session that another process still holds.
            previous.stop();
        }
        let mut current = self.current.lock();
        if self.program.closed.is_set() {
            return Err(Error::Closed);
        }
        self.wants_login.store(false, SeqCst);
        let (limits, editors) = (self.program.limits.clone(), Arc::clone(&self.editors));
        let read =
            move |process: &Arc<Process>, stdout| inbound::read(process, stdout, &editors, &limits);
        let (mut command, mut remark) = (self.program.command.lock(), "");
        match self.program.folder.as_deref() {
            // Its sessions in other projects go on. In the root, unlike in a project or a parent
            // such as /tmp, a relative argument cannot come to name a stranger's file.
            Some(folder) if !folder.is_dir() => {
                command.current_dir(Path::new("/"));
                remark = "; the folder that it was launched in is gone";
            }
            Some(folder) => _ = command.current_dir(folder),
            None => {}
        }
        let spawned = Process::spawn(&mut command, &self.hello, read);
        let name = &self.program.name;
        let failed = |error| Error::AgentDown(format!("cannot run `{name}`: {error}{remark}"));
        Ok(Arc::clone(current.insert(spawned.map_err(failed)?)))
    }

    /// Runs `attempt`, and once more if it lacked only the login that an earlier process was given.
    pub(super) fn logged_in<T>(
        &self,
        process: &Process,
        stop: &Receiver<()>,
        attempt: impl Fn() -> Result<T>,
    ) -> Result<T> {
        let mut result = attempt();
        let login = self.program.login.lock().clone();
        if let Some(login) = login.filter(|_| lacks_login(&result))
            && process
                .call("authenticate", &login, stop, |result| result)
                .is_ok()
        {
            result = attempt();
        }
        self.note_outcome(&result);
        result
    }

    pub(super) fn note_outcome<T>(&self, result: &Result<T>) {
        self.wants_login.store(lacks_login(result), SeqCst);
    }

    /// An editor has connected. The user may have logged in with the agent's own command meanwhile,
    /// which many agents notice only as they start.
    pub(super) fn restart_if_it_wants_a_login(&self) {
        if let Some(process) = self.running().filter(|_| self.wants_login.load(SeqCst)) {
            process.routes.retire_if_idle();
        }
    }

    /// Ends a process that has had no client and no work for `patience`, or whose sessions have all
    /// moved to another. Returns whether it is still in use.
    pub(super) fn stop_if_unused(&self, patience: Duration) -> bool {
        let process = self.running();
        let is_used = |process: &Arc<Process>| process.is_working() || process.routes.is_watched();
        if !self.editors.is_empty() || process.as_ref().is_some_and(is_used) {
            *self.last_needed.lock() = Instant::now();
            return true;
        }
        let Some(process) = process else { return false };
        let is_due = process.is_deserted() || self.last_needed.lock().elapsed() >= patience;
        let is_ending = is_due && process.routes.retire_if_idle();
        if is_ending {
            process.stop();
        }
        !is_ending
    }

    pub(super) fn stop(&self) {
        let current = self.current.lock().take();
        if let Some(process) = current {
            process.stop();
        }
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.stop();
    }
}

fn lacks_login<T>(result: &Result<T>) -> bool {
    matches!(result, Err(Error::Rpc(error)) if error.code == RpcError::AUTH_REQUIRED)
}
