//! Keeps one process of the agent running, for as long as one is needed.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use crossbeam_channel::Receiver;
use parking_lot::Mutex;

use super::inbound;
use super::process::Process;
use crate::error::{Error, Result};
use crate::limits::Limits;
use crate::threads::Latch;

pub(super) struct Supervisor {
    pub(super) program: String,
    pub(super) closed: Latch,
    limits: Limits,
    /// Held while one process is replaced by the next, but not through its handshake.
    command: Mutex<Command>,
    current: Mutex<Option<Arc<Process>>>,
}

impl Supervisor {
    pub(super) fn new(command: Command, limits: Limits) -> Self {
        let program = Path::new(command.get_program())
            .file_name()
            .unwrap_or_default();
        Self {
            program: program.to_string_lossy().into_owned(),
            closed: Latch::default(),
            limits,
            command: Mutex::new(command),
            current: Mutex::default(),
        }
    }

    /// The running process, past its handshake. The wait ends early if `stop` disconnects.
    pub(super) fn process(&self, stop: &Receiver<()>) -> Result<Arc<Process>> {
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
                Err(Error::AgentDown(format!(
                    "`{}` did not start: {cause}{}",
                    self.program,
                    process.last_words()
                )))
            }
        }
    }

    fn find_or_spawn(&self) -> Result<Arc<Process>> {
        let mut command = self.command.lock();
        let previous = self.current.lock().clone();
        if let Some(previous) = previous {
            if !previous.routes.is_retired() {
                return Ok(previous);
            }
            // Some agents refuse a session that another process still holds.
            previous.stop();
        }
        let mut current = self.current.lock();
        if self.closed.is_set() {
            return Err(Error::Closed);
        }
        let limits = self.limits.clone();
        let spawned = Process::spawn(&mut command, move |process, stdout| {
            inbound::read(process, stdout, &limits)
        });
        let failed = |error| Error::AgentDown(format!("cannot run `{}`: {error}", self.program));
        Ok(Arc::clone(current.insert(spawned.map_err(failed)?)))
    }

    pub(super) fn close(&self) {
        self.closed.set();
        let current = self.current.lock().take();
        if let Some(process) = current {
            process.stop();
        }
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.close();
    }
}
