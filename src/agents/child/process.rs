//! One run of the agent's process: its pipes, its threads, our requests to it, and its end.

use std::collections::{HashMap, VecDeque};
use std::io::{self, Read};
use std::process::{Child, ChildStderr, ChildStdout, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, select_biased};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};
use serde_json::{Value, json};

use super::routes::Routes;
use crate::error::{Death, Error, Result};
use crate::jsonrpc::{self, Pending, Writer, Writes};
use crate::session::{Call, ProcessGroup};
use crate::threads::{self, Latch};

/// What the agent has not read. One message of any size can be on its way beyond this.
const UNREAD_BYTES: usize = 8 << 20;
const OPEN_REQUESTS: usize = 16_384;
/// How long the agent is given to close a session. Without the wait, the close could land after the
/// next restore.
const CLOSE_PATIENCE: Duration = Duration::from_secs(2);
const STDERR_KEPT: usize = 2048;
/// On a busy machine real agents take 14 s to answer `initialize`, and `npx` may have to download
/// one first.
const PATIENCE: Duration = Duration::from_secs(120);

/// Runs on the reading thread, so it is done before the agent's next line is looked at.
type OnReply = Box<dyn FnOnce(Result<Value>) + Send>;

pub(super) struct Process {
    pub(super) routes: Routes,
    group: ProcessGroup,
    /// `None` once it is reaped, after which its id may be anyone's.
    child: Mutex<Option<Child>>,
    input: Writer,
    responding: Mutex<()>,
    requests: Mutex<Requests>,
    started: Instant,
    hello: OnceLock<Result<Value>>,
    /// Set after `hello`.
    greeted: Latch,
    stderr: Mutex<VecDeque<u8>>,
    /// A session has moved from here to another process.
    has_handed_over: AtomicBool,
    /// What withdraws each of the agent's open requests, by the text of its id.
    pub(super) asking: Mutex<HashMap<String, Arc<Latch>>>,
    dead: Latch,
}

#[derive(Default)]
struct Requests {
    open: Pending<OnReply>,
    death: Option<Error>,
}

impl Process {
    /// Starts the process and its handshake. `read` takes its output, on a thread of its own.
    pub(super) fn spawn(
        command: &mut Command,
        hello: &Value,
        read: impl FnOnce(&Arc<Self>, ChildStdout) + Send + 'static,
    ) -> io::Result<Arc<Self>> {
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
        let input = match Writer::start(
            "child-in",
            Box::new(Writes(stdin)),
            "bytes that the agent has not read",
            UNREAD_BYTES,
        ) {
            Ok(input) => input,
            Err(error) => {
                group.signal(Signal::KILL);
                drop(child.wait());
                return Err(io::Error::other(error));
            }
        };
        let pid = Pid::from_child(&child);
        let process = Arc::new(Self {
            routes: Routes::default(),
            group,
            child: Mutex::new(Some(child)),
            input,
            responding: Mutex::default(),
            requests: Mutex::default(),
            started: Instant::now(),
            hello: OnceLock::new(),
            greeted: Latch::default(),
            stderr: Mutex::default(),
            has_handed_over: AtomicBool::new(false),
            asking: Mutex::default(),
            dead: Latch::default(),
        });
        if let Err(error) = process.start_threads(pid, stdout, stderr, read) {
            process.signal(Signal::KILL);
            return Err(io::Error::other(error));
        }
        process.say_hello(hello);
        Ok(process)
    }

    fn start_threads(
        self: &Arc<Self>,
        pid: Pid,
        stdout: ChildStdout,
        stderr: ChildStderr,
        read: impl FnOnce(&Arc<Self>, ChildStdout) + Send + 'static,
    ) -> Result<()> {
        let (reading, drained) = crossbeam_channel::bounded::<()>(0);
        let this = Arc::clone(self);
        threads::spawn("child-exit", move || this.await_exit(pid, &drained))?;
        let (this, also_reading) = (Arc::clone(self), reading.clone());
        threads::spawn("child-err", move || {
            this.keep_tail(stderr);
            drop(also_reading);
        })?;
        let this = Arc::clone(self);
        threads::spawn("child-out", move || {
            read(&this, stdout);
            drop(reading);
            // An agent that has closed its output is of no more use.
            this.stop();
        })?;
        Ok(())
    }

    fn say_hello(self: &Arc<Self>, params: &Value) {
        let this = Arc::clone(self);
        self.request("initialize", params, move |hello| {
            this.hello.get_or_init(|| match hello {
                Ok(hello) if hello["protocolVersion"] != 1 => Err(Error::AgentDown(
                    "it does not speak version 1 of ACP".into(),
                )),
                hello => hello,
            });
            this.greeted.set();
        });
    }

    /// Fails with `Closed` if `stop` disconnects first.
    pub(super) fn await_hello<S>(&self, stop: &Receiver<S>) -> Result<()> {
        select_biased! {
            recv(self.greeted.channel()) -> _ => {}
            recv(stop) -> _ => return Err(Error::Closed),
            recv(crossbeam_channel::at(self.started + PATIENCE)) -> _ => {}
        }
        match self.hello.get() {
            Some(Ok(_)) => Ok(()),
            Some(Err(error)) => Err(error.clone()),
            None => Err(no_answer("initialize")),
        }
    }

    /// Its response to `initialize`.
    pub(super) fn hello(&self) -> &Value {
        self.hello
            .get()
            .and_then(|hello| hello.as_ref().ok())
            .unwrap_or(&Value::Null)
    }

    pub(super) fn offers(&self, session_capability: &str) -> bool {
        self.hello()["agentCapabilities"]["sessionCapabilities"][session_capability].is_object()
    }

    /// The methods by which the agent can restore a session, the better first.
    pub(super) fn restore_methods(&self) -> impl Iterator<Item = &'static str> + use<> {
        let can_load = self.hello()["agentCapabilities"]["loadSession"] == true;
        self.offers("resume")
            .then_some("session/resume")
            .into_iter()
            .chain(can_load.then_some("session/load"))
    }

    /// Frees a session in the agent, if it has no turn there and can be had again.
    pub(super) fn close_session(&self, id: &str) {
        let is_idle = self.routes.with(id, |route| route.turn.is_none()) == Some(true);
        if is_idle
            && self.is_usable()
            && self.offers("close")
            && self.restore_methods().next().is_some()
        {
            // What it says of the session until then is not for an editor that never knew the id.
            self.routes.with(id, |route| route.owner = None);
            let patience = crossbeam_channel::after(CLOSE_PATIENCE);
            drop(self.call(
                "session/close",
                &json!({"sessionId": id}),
                &patience,
                |result| result,
            ));
            if self
                .routes
                .with(id, |route| route.owner.is_none() && !route.is_restoring)
                == Some(true)
            {
                self.routes.forget(id);
            }
        }
    }

    /// Lets go of a session that is about to be restored, here or in another process.
    pub(super) fn hand_over(&self, id: &str) {
        self.close_session(id);
        self.routes.forget(id);
        self.has_handed_over.store(true, SeqCst);
    }

    /// Whether its sessions have all moved away.
    pub(super) fn is_deserted(&self) -> bool {
        self.has_handed_over.load(SeqCst) && !self.routes.has_sessions()
    }

    pub(super) fn is_working(&self) -> bool {
        self.routes.is_working() || !self.asking.lock().is_empty()
    }

    pub(super) fn is_usable(&self) -> bool {
        !self.hello().is_null() && !self.routes.is_retired()
    }

    /// It never blocks. If the agent has closed its input that is no error here: the process's end,
    /// with its status, is the one to report.
    pub(super) fn send(&self, line: String) -> Result<()> {
        self.input.send(line).or_else(only_limit)
    }

    /// For a cancel or a response, which get through to an agent that is behind with its reading.
    pub(super) fn send_urgent(&self, line: String) {
        if self.input.send_urgent(line).or_else(only_limit).is_err() {
            // It would wait for ever for the line.
            self.routes.retire();
            self.signal(Signal::KILL);
        }
    }

    /// A response may be a whole file, and several may be ready at once, so it waits for room.
    pub(super) fn send_response(&self, line: String) {
        let _one_at_a_time = self.responding.lock();
        let deadline = Instant::now() + PATIENCE;
        while self.input.is_full()
            && Instant::now() < deadline
            && !self.dead.wait_for(Duration::from_millis(5))
        {}
        self.send_urgent(line);
    }

    /// `on_reply` is called exactly once.
    pub(super) fn request(
        &self,
        method: &str,
        params: &Value,
        on_reply: impl FnOnce(Result<Value>) + Send + 'static,
    ) {
        let mut requests = self.requests.lock();
        let too_many = Error::Limit {
            name: "requests to the agent",
            value: OPEN_REQUESTS,
        };
        if let Some(refusal) = requests
            .death
            .clone()
            .or((requests.open.len() >= OPEN_REQUESTS).then_some(too_many))
        {
            drop(requests);
            return on_reply(Err(refusal));
        }
        let id = requests.open.open(Box::new(on_reply));
        drop(requests);
        if let Err(error) = self.send(jsonrpc::call(Some(id), method, params)) {
            self.reply(&id.to_string(), Err(error));
        }
    }

    pub(super) fn reply(&self, id: &str, result: Result<Value>) {
        let on_reply = self.requests.lock().open.take(id);
        if let Some(on_reply) = on_reply {
            on_reply(result);
        }
    }

    /// Makes a request and waits, but fails with `Closed` if `stop` fires. `first` sees the result
    /// before the agent's next line is read, and what it makes of that is returned.
    pub(super) fn call<T: Send + 'static, S>(
        &self,
        method: &str,
        params: &Value,
        stop: &Receiver<S>,
        first: impl FnOnce(Result<Value>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, replied) = crossbeam_channel::bounded(1);
        self.request(method, params, move |result| {
            drop(reply.send(first(result)))
        });
        select_biased! {
            recv(replied) -> result => result.unwrap_or_else(|_| Err(no_answer(method))),
            recv(stop) -> _ => Err(Error::Closed),
            default(PATIENCE) => Err(no_answer(method)),
        }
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
            if let Ok(result) = &result {
                on_success(result);
            }
            call.settle(result);
        });
    }

    /// The end of its stderr.
    pub(super) fn last_words(&self) -> Option<String> {
        let mut stderr = self.stderr.lock();
        let tail = String::from_utf8_lossy(stderr.make_contiguous());
        (!tail.trim().is_empty()).then(|| format!("Its stderr ends:\n{}", tail.trim()))
    }

    /// Asks, then insists, and returns when the whole group is gone.
    pub(super) fn stop(&self) {
        self.routes.retire();
        self.input.close();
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
        let status = status
            .map(|status| format!(" ({status})"))
            .unwrap_or_default();
        let death = Error::from(Death {
            cause: &format!("its process ended{status}"),
            last_words: self.last_words().as_deref(),
        });
        self.routes.fail_tool_calls();
        for withdrawn in self.asking.lock().values() {
            withdrawn.set();
        }
        let open = {
            let mut requests = self.requests.lock();
            requests.death = Some(death.clone());
            requests.open.drain()
        };
        for on_reply in open {
            on_reply(Err(death.clone()));
        }
        self.input.close();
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

fn only_limit(error: Error) -> Result<()> {
    if matches!(error, Error::Limit { .. }) {
        Err(error)
    } else {
        Ok(())
    }
}

fn no_answer(method: &str) -> Error {
    Error::AgentDown(format!("it did not answer `{method}`"))
}
