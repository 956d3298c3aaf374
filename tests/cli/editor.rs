//! A stock ACP client on a child's stdio.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use rejoin::crossbeam_channel::{Receiver, unbounded};
use serde_json::{Value, json};

use crate::world::PATIENCE;

pub struct Editor {
    pub child: Child,
    /// Everything that has been read, in order.
    pub inbox: Vec<Value>,
    pub hello: Value,
    incoming: Receiver<String>,
    /// In place of the child's stdin.
    socket: Option<UnixStream>,
    next_id: u64,
}

impl Editor {
    pub fn start(command: &mut Command) -> Self {
        let mut child = Self::spawn(command.stderr(Stdio::piped()));
        let output = child.stdout.take().unwrap();
        Self::reading(child, output, None)
    }

    /// Starts a server, and talks to it on its Unix socket.
    pub fn on_socket(command: &mut Command, path: &std::path::Path) -> Self {
        let (child, mut socket) = (Self::spawn(command), None);
        crate::world::eventually(|| {
            socket = UnixStream::connect(path).ok();
            socket.is_some()
        });
        Self::reading(child, socket.as_ref().unwrap().try_clone().unwrap(), socket)
    }

    fn spawn(command: &mut Command) -> Child {
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        command.process_group(0).spawn().unwrap()
    }

    fn reading(
        child: Child,
        output: impl Read + Send + 'static,
        socket: Option<UnixStream>,
    ) -> Self {
        let (lines, (sender, incoming)) = (BufReader::new(output).lines(), unbounded());
        std::thread::spawn(move || {
            lines
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        Self {
            child,
            inbox: Vec::new(),
            hello: Value::Null,
            incoming,
            socket,
            next_id: 0,
        }
    }

    pub fn initialize(self) -> Self {
        self.initialize_with(
            json!({"fs": {"readTextFile": true, "writeTextFile": true}, "terminal": true}),
        )
    }

    pub fn initialize_with(mut self, offers: Value) -> Self {
        self.hello = self.call(
            "initialize",
            json!({"protocolVersion": 1, "clientCapabilities": offers}),
        );
        self
    }

    pub fn post(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        let input: &mut dyn Write = match &mut self.socket {
            Some(socket) => socket,
            None => self.child.stdin.as_mut().unwrap(),
        };
        input.write_all(format!("{message}\n").as_bytes()).unwrap();
    }

    pub fn send(&mut self, method: &str, params: Value) -> u64 {
        self.next_id += 1;
        self.post(json!({"id": self.next_id, "method": method, "params": params}));
        self.next_id
    }

    /// Reads on to the next message that is `wanted`.
    pub fn until(&mut self, wanted: impl Fn(&Value) -> bool) -> Value {
        loop {
            let line = self
                .incoming
                .recv_timeout(PATIENCE)
                .unwrap_or_else(|_| panic!("it never came; last: {:?}", self.inbox.last()));
            self.inbox.push(serde_json::from_str(&line).unwrap());
            if let Some(found) = self.inbox.last().filter(|message| wanted(message)) {
                return found.clone();
            }
        }
    }

    /// The whole response.
    pub fn response(&mut self, id: u64) -> Value {
        self.until(|message| message["id"] == id && message["method"].is_null())
    }

    pub fn call(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        self.response(id)
    }

    pub fn create(&mut self) -> String {
        self.create_with(json!({"cwd": "/", "mcpServers": []}))
    }

    pub fn create_with(&mut self, params: Value) -> String {
        self.call("session/new", params)["result"]["sessionId"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    pub fn load(&mut self, session: &str) -> Value {
        let response = self.call(
            "session/load",
            json!({"sessionId": session, "cwd": "/elsewhere", "mcpServers": []}),
        );
        assert!(response["error"].is_null(), "{response}");
        response["result"].clone()
    }

    pub fn prompt(&mut self, session: &str, text: &str) -> u64 {
        self.send(
            "session/prompt",
            json!({"sessionId": session, "prompt": [{"type": "text", "text": text}]}),
        )
    }

    /// Runs a turn to its end, and returns what the agent said.
    pub fn ask(&mut self, session: &str, text: &str) -> String {
        let (before, id) = (self.said().len(), self.prompt(session, text));
        assert_eq!(
            self.response(id)["result"]["stopReason"],
            "end_turn",
            "{:?}",
            self.inbox.last()
        );
        self.said().split_off(before)
    }

    /// Prompts the scripted agent.
    pub fn start_script(&mut self, session: &str, steps: Value) -> u64 {
        self.prompt(session, &steps.to_string())
    }

    pub fn run(&mut self, session: &str, steps: Value) -> String {
        self.ask(session, &steps.to_string())
    }

    pub fn crash(&mut self, session: &str) {
        let turn = self.start_script(session, json!([["crash", ""]]));
        assert!(self.response(turn)["error"].is_object());
    }

    pub fn hear(&mut self, text: &str) {
        while !self.said().contains(text) {
            self.until(|_| true);
        }
    }

    pub fn cancel(&mut self, session: &str, prompt: u64) {
        self.post(json!({"method": "session/cancel", "params": {"sessionId": session}}));
        assert_eq!(self.response(prompt)["result"]["stopReason"], "cancelled");
    }

    pub fn question(&mut self) -> Value {
        self.until(|message| message["method"] == "session/request_permission")
    }

    pub fn choose(&mut self, question: &Value, option: &str) {
        self.post(json!({"id": question["id"], "result": {"outcome": {"outcome": "selected", "optionId": option}}}));
    }

    pub fn chunks(&self, kind: &str) -> Vec<&str> {
        let updates = self
            .inbox
            .iter()
            .map(|message| &message["params"]["update"])
            .filter(|update| update["sessionUpdate"] == kind);
        updates
            .filter_map(|update| update["content"]["text"].as_str())
            .collect()
    }

    pub fn said(&self) -> String {
        self.chunks("agent_message_chunk").concat()
    }
}

impl Drop for Editor {
    /// As a closing editor does: SIGKILL to the whole group.
    fn drop(&mut self) {
        if self.child.try_wait().unwrap().is_none() {
            let _ = rustix::process::kill_process_group(
                rustix::process::Pid::from_child(&self.child),
                rustix::process::Signal::KILL,
            );
            self.child.wait().unwrap();
        }
    }
}
