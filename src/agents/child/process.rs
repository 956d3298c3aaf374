//! One run of the agent's process: its pipes, its threads, our requests to it, and its end.

use std::collections::{HashMap, VecDeque};
use std::io::{self, Read, Write};
use std::process::{Child, ChildStderr, ChildStdin, Command, Stdio};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use parking_lot::{Mutex, RwLock};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};
use serde_json::{Value, json};

use super::inbound::{self, Routes};
use crate::error::{Error, Result};
use crate::jsonrpc;
use crate::limits::Limits;
use crate::session::{Call, ProcessGroup};
use crate::threads::{self, Latch};

/// Lines that the agent has not read, and requests that it has not answered.
const BACKLOG: usize = 4096;
const STDERR_KEPT: usize = 2048;
/// On a busy machine real agents take 14 s to answer `initialize`, and `npx` may have to download
/// one first.
const PATIENCE: Duration = Duration::from_secs(120);

/// Runs on the reading thread, so it is done before the agent's next line is looked at.
type OnReply = Box<dyn FnOnce(Result<Value>) + Send>;

pub(super) struct Process {
    pub(super) routes: Routes,
    /// A restore holds this alone, since a `session/new` that is still open may be given the very
    /// id that it asks for.
    pub(super) naming: RwLock<()>,
    group: ProcessGroup,
    /// `None` once it is reaped, after which its id may be anyone's.
    child: Mutex<Option<Child>>,
    /// `None` closes its input.
    input: Sender<Option<String>>,
    requests: Mutex<Requests>,
    hello: OnceLock<Value>,
    stderr: Mutex<VecDeque<u8>>,
    dead: Latch,
}

#[derive(Default)]
struct Requests {
    next_id: u64,
    open: HashMap<u64, OnReply>,
    death: Option<Error>,
}

impl Process {
    pub(super) fn spawn(command: &mut Command, limits: &Limits) -> io::Result<Arc<Self>> {
        let group = ProcessGroup::new()?;
        let mut child = group.spawn(
            command
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped()),
        )?;
        let (Some(stdin), Some(stdout), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(io::Error::other("its pipes are missing"));
        };
        let (pid, (input, lines)) = (Pid::from_child(&child), crossbeam_channel::bounded(BACKLOG));
        let (routes, requests, hello, tail, dead) = Default::default();
        let process = Arc::new(Self {
            routes,
            naming: RwLock::default(),
            group,
            child: Mutex::new(Some(child)),
            input,
            requests,
            hello,
            stderr: tail,
            dead,
        });
        let (reading, drained) = crossbeam_channel::bounded::<()>(0);
        let (also_reading, limits) = (reading.clone(), limits.clone());
        let [waiter, reader, listener] = [(); 3].map(|()| Arc::clone(&process));
        let started = threads::spawn("child-exit", move || waiter.await_exit(pid, &drained))
            .and_then(|_| threads::spawn("child-in", move || write_lines(stdin, &lines)))
            .and_then(|_| {
                threads::spawn("child-err", move || {
                    listener.keep_tail(stderr);
                    drop(also_reading);
                })
            })
            .and_then(|_| {
                threads::spawn("child-out", move || {
                    inbound::read(&reader, stdout, &limits);
                    drop(reading);
                    // An agent that has closed its output is of no more use.
                    reader.stop();
                })
            });
        started
            .inspect_err(|_| process.signal(Signal::KILL))
            .map_err(io::Error::other)?;
        Ok(process)
    }

    pub(super) fn shake_hands(&self) -> Result<()> {
        let hello = self.call(
            "initialize",
            &json!({
                "protocolVersion": 1,
                "clientCapabilities": {"fs": {"readTextFile": false, "writeTextFile": false}, "terminal": false},
                "clientInfo": {"name": "rejoin", "version": env!("CARGO_PKG_VERSION")},
            }),
            |_| {},
        )?;
        if hello["protocolVersion"] != 1 {
            return Err(Error::AgentDown(
                "it does not speak version 1 of ACP".into(),
            ));
        }
        self.hello.get_or_init(|| hello);
        Ok(())
    }

    /// Its response to `initialize`.
    pub(super) fn hello(&self) -> &Value {
        self.hello.get().unwrap_or(&Value::Null)
    }

    pub(super) fn is_usable(&self) -> bool {
        self.hello.get().is_some() && !self.routes.is_retired()
    }

    /// Never blocks, so a cancel is never held up by an agent that does not read.
    pub(super) fn send(&self, line: String) -> Result<()> {
        self.input
            .try_send(Some(line))
            .map_err(|error| match error.is_full() {
                true => Error::Limit {
                    name: "lines that the agent has not read",
                    value: BACKLOG,
                },
                false => Error::AgentDown("it has closed its input".into()),
            })
    }

    /// `on_reply` is called exactly once.
    pub(super) fn request(
        &self,
        method: &str,
        params: &Value,
        on_reply: impl FnOnce(Result<Value>) + Send + 'static,
    ) {
        let mut requests = self.requests.lock();
        let too_many = (requests.open.len() >= BACKLOG).then_some(Error::Limit {
            name: "requests to the agent",
            value: BACKLOG,
        });
        if let Some(refusal) = requests.death.clone().or(too_many) {
            drop(requests);
            return on_reply(Err(refusal));
        }
        let id = requests.next_id;
        requests.next_id += 1;
        requests.open.insert(id, Box::new(on_reply));
        drop(requests);
        if let Err(error) = self.send(jsonrpc::call(Some(id), method, params)) {
            self.reply(id, Err(error));
        }
    }

    pub(super) fn reply(&self, id: u64, result: Result<Value>) {
        let on_reply = self.requests.lock().open.remove(&id);
        on_reply
            .into_iter()
            .for_each(|on_reply| on_reply(result.clone()));
    }

    /// Makes a request and waits. `first` sees the result before the agent's next line is read.
    pub(super) fn call(
        &self,
        method: &str,
        params: &Value,
        first: impl FnOnce(&Result<Value>) + Send + 'static,
    ) -> Result<Value> {
        let (reply, replied) = crossbeam_channel::bounded(1);
        self.request(method, params, move |result| {
            first(&result);
            drop(reply.send(result));
        });
        replied
            .recv_timeout(PATIENCE)
            .unwrap_or_else(|_| Err(Error::AgentDown(format!("it did not answer `{method}`"))))
    }

    /// Passes on a client's call.
    pub(super) fn forward(
        &self,
        call: Call,
        params: &Value,
        on_success: impl FnOnce(&Value) + Send + 'static,
    ) {
        let method = call.method().to_owned();
        if call.is_notification() {
            return drop(self.send(jsonrpc::call(None, &method, params)));
        }
        self.request(&method, params, move |result| {
            call.respond(result.inspect(on_success).map_err(Into::into))
        });
    }

    /// The end of its stderr, to follow an error on lines of its own, which keeps it out of the
    /// journal.
    pub(super) fn last_words(&self) -> String {
        let tail = String::from_utf8_lossy(self.stderr.lock().make_contiguous())
            .trim()
            .to_owned();
        if tail.is_empty() {
            tail
        } else {
            format!("\nIts stderr ends:\n{tail}")
        }
    }

    /// Asks, then insists, and returns when the whole group is gone.
    pub(super) fn stop(&self) {
        self.routes.retire();
        let _unless_full = self.input.try_send(None);
        // Time to save its sessions, and then to end the tools that it has put in groups of their
        // own.
        for (patience, signal) in [(500, Signal::TERM), (2000, Signal::KILL)] {
            if !self.dead.wait_for(Duration::from_millis(patience)) {
                self.signal(signal);
            }
        }
        self.dead.wait_for(Duration::from_secs(5));
    }

    fn signal(&self, signal: Signal) {
        self.group.signal(signal);
        if let Some(pid) = self.child.lock().as_ref().map(Pid::from_child) {
            // It may have left for a group of its own.
            let _ = rustix::process::kill_process_group(pid, signal);
        }
    }

    /// Its output may stay open in a grandchild, so the end of the process is watched for itself.
    fn await_exit(&self, pid: Pid, drained: &Receiver<()>) {
        let exited = || {
            rustix::process::waitid(
                WaitId::Pid(pid),
                WaitIdOptions::EXITED | WaitIdOptions::NOWAIT,
            )
        };
        let _unless_reaped_by_the_host = rustix::io::retry_on_intr(exited);
        self.routes.retire();
        self.signal(Signal::TERM);
        let _last_lines = drained.recv_timeout(Duration::from_secs(1));
        self.signal(Signal::KILL);
        let status = self
            .child
            .lock()
            .take()
            .and_then(|mut child| child.wait().ok());
        tracing::debug!(?status, "the agent's process has ended");
        let death = Error::AgentDown(status.map_or("its process ended".into(), |status| {
            format!("its process ended ({status})")
        }));
        let open = {
            let mut requests = self.requests.lock();
            requests.death = Some(death.clone());
            std::mem::take(&mut requests.open)
        };
        open.into_values()
            .for_each(|on_reply| on_reply(Err(death.clone())));
        let _unless_full = self.input.try_send(None);
        self.dead.set();
    }

    /// It may quote prompts, so it is never logged.
    fn keep_tail(&self, mut stderr: ChildStderr) {
        let mut buffer = [0; 4096];
        while let Ok(read @ 1..) = stderr.read(&mut buffer) {
            let mut tail = self.stderr.lock();
            tail.extend(&buffer[..read]);
            let excess = tail.len().saturating_sub(STDERR_KEPT);
            tail.drain(..excess);
        }
    }
}

fn write_lines(mut stdin: ChildStdin, lines: &Receiver<Option<String>>) {
    // After a failed write the lines are still taken: the process's end, with its status, is the
    // error to report.
    lines
        .iter()
        .map_while(|line| line)
        .for_each(|line| drop(stdin.write_all(line.as_bytes())));
}
