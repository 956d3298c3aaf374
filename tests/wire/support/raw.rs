//! A client that shares no code with the library. It fails on a frame that breaks the schema, and
//! on a second answer.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;

use serde_json::{Value, json};

use super::{PATIENCE, schema};

pub const LOAD: &str = "_raxol/session.load";
pub const QUESTION: &str = "session/request_permission";
pub const CLOSED: &str = "_raxol/session.closed";
pub const CAUGHT_UP: &str = "_raxol/session.caught_up";

pub trait Link: Send {
    fn send(&mut self, message: &[u8]);
    /// `None` at the end.
    fn receive(&mut self) -> Option<String>;
}

impl Link for BufReader<UnixStream> {
    fn send(&mut self, message: &[u8]) {
        self.get_ref()
            .write_all(&[message, b"\n"].concat())
            .unwrap();
    }

    fn receive(&mut self) -> Option<String> {
        let mut line = String::new();
        match self.read_line(&mut line) {
            Err(error) if error.kind() == ErrorKind::ConnectionReset => None,
            read => (read.expect("the server went quiet") > 0).then_some(line),
        }
    }
}

pub struct Raw<L = BufReader<UnixStream>> {
    pub link: L,
    /// What has been read and not taken, in order.
    inbox: Vec<Value>,
    open: HashMap<u64, String>,
    last_id: u64,
    speaks_v2: bool,
}

impl Raw {
    pub fn over(socket: UnixStream) -> Self {
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self::new(BufReader::new(socket))
    }

    pub fn socket(&self) -> &UnixStream {
        self.link.get_ref()
    }
}

impl<L: Link> Raw<L> {
    pub fn new(link: L) -> Self {
        Self {
            link,
            inbox: Vec::new(),
            open: HashMap::new(),
            last_id: 0,
            speaks_v2: false,
        }
    }

    pub fn initialized(mut self, capabilities: Value) -> Self {
        self.ok(
            "initialize",
            json!({"protocolVersion": 1, "clientCapabilities": capabilities}),
        );
        self
    }

    pub fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.link.send(message.to_string().as_bytes());
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        self.send(json!({"method": method, "params": params}));
    }

    pub fn request(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        self.open.insert(self.last_id, method.to_owned());
        self.send(json!({"id": self.last_id, "method": method, "params": params}));
        self.last_id
    }

    /// Sends bytes as they are, and returns the next frame, which must be a response.
    pub fn exchange(&mut self, message: impl AsRef<[u8]>) -> Value {
        self.link.send(message.as_ref());
        let frame = serde_json::from_str(&self.link.receive().unwrap()).unwrap();
        schema::V1.check_response("", &frame);
        frame
    }

    fn read(&mut self) -> Option<Value> {
        let frame: Value = serde_json::from_str(&self.link.receive()?).unwrap();
        assert_eq!(frame["jsonrpc"], "2.0");
        self.speaks_v2 |= frame["result"]["protocolVersion"] == 2;
        let schema = if self.speaks_v2 {
            &schema::V2
        } else {
            &schema::V1
        };
        match frame["method"].as_str() {
            Some(method) => schema.check_call(method, frame.get("id").is_some(), &frame["params"]),
            None => {
                let method = frame["id"].as_u64().and_then(|id| self.open.remove(&id));
                let method = method.unwrap_or_else(|| panic!("nobody waits for {frame}"));
                schema.check_response(&method, &frame);
            }
        }
        Some(frame)
    }

    #[track_caller]
    fn find(&mut self, wanted: impl Fn(&Value) -> bool) -> usize {
        let mut found = self.inbox.iter().position(&wanted);
        while found.is_none() {
            let frame = self.read().expect("the connection ended");
            found = wanted(&frame).then_some(self.inbox.len());
            self.inbox.push(frame);
        }
        found.unwrap()
    }

    /// Takes the first such frame, and leaves those before it.
    #[track_caller]
    pub fn take(&mut self, wanted: impl Fn(&Value) -> bool) -> Value {
        let index = self.find(wanted);
        self.inbox.remove(index)
    }

    /// Takes every frame up to and including the first such one.
    #[track_caller]
    pub fn through(&mut self, wanted: impl Fn(&Value) -> bool) -> Vec<Value> {
        let index = self.find(wanted);
        self.inbox.drain(..=index).collect()
    }

    /// Takes what the server has sent by the time it has answered two more requests.
    pub fn drain(&mut self) -> Vec<Value> {
        (0..2).for_each(|_| _ = self.ok("$/cancel_request", json!({"requestId": "none"})));
        std::mem::take(&mut self.inbox)
    }

    pub fn until_end(&mut self) -> Vec<Value> {
        let mut frames = std::mem::take(&mut self.inbox);
        frames.extend(std::iter::from_fn(|| self.read()));
        frames
    }

    #[track_caller]
    pub fn result(&mut self, id: u64) -> Value {
        let frame = self.take(answers(id));
        frame
            .get("result")
            .unwrap_or_else(|| panic!("not a result: {frame}"))
            .clone()
    }

    #[track_caller]
    pub fn error(&mut self, id: u64) -> Value {
        let frame = self.take(answers(id));
        frame
            .get("error")
            .unwrap_or_else(|| panic!("not an error: {frame}"))
            .clone()
    }

    #[track_caller]
    pub fn ok(&mut self, method: &str, params: Value) -> Value {
        let id = self.request(method, params);
        self.result(id)
    }

    #[track_caller]
    pub fn err(&mut self, method: &str, params: Value) -> Value {
        let id = self.request(method, params);
        self.error(id)
    }

    /// Creates a session as a stock client.
    pub fn create(&mut self) -> String {
        self.ok("session/new", json!({"cwd": "/", "mcpServers": []}))["sessionId"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    /// Attaches, and returns the frames up to and including the response.
    pub fn load(&mut self, method: &str, params: Value) -> Vec<Value> {
        let id = self.request(method, params);
        self.through(answers(id))
    }

    pub fn prompt(&mut self, session: &str, text: &str) -> u64 {
        self.request("session/prompt", prompt(session, text))
    }

    /// Runs a turn, and returns the frames up to and including its answer.
    pub fn turn(&mut self, session: &str, text: &str) -> Vec<Value> {
        let id = self.prompt(session, text);
        self.through(answers(id))
    }

    /// Starts a turn that blocks, and waits until it runs. The client must be attached.
    pub fn hold(&mut self, session: &str) -> u64 {
        let id = self.prompt(session, "hold");
        self.take(|frame| frame["params"]["update"]["status"] == "in_progress");
        id
    }

    pub fn choose(&mut self, question: &Value, option: &str) {
        self.send(json!({"id": question["id"], "result": {"outcome": {"outcome": "selected", "optionId": option}}}));
    }
}

pub fn answers(id: u64) -> impl Fn(&Value) -> bool {
    move |frame| frame["id"] == id && frame.get("method").is_none()
}

pub fn is(method: &str) -> impl Fn(&Value) -> bool {
    move |frame| frame["method"] == method
}

pub fn at(offset: u64) -> impl Fn(&Value) -> bool {
    move |frame| record(frame).is_some_and(|record| record["offset"] == offset)
}

pub fn stock(session: &str) -> Value {
    json!({"sessionId": session, "cwd": "/", "mcpServers": []})
}

pub fn rider(session: &str, rider: Value) -> Value {
    json!({"sessionId": session, "_meta": {"raxol.io": rider}})
}

pub fn holding(session: &str, capability: &str) -> Value {
    rider(session, json!({"capability": capability}))
}

pub fn prompt(session: &str, text: &str) -> Value {
    json!({"sessionId": session, "prompt": [{"type": "text", "text": text}]})
}

pub fn denial() -> Value {
    json!({"code": -32000, "message": "attach denied"})
}

/// The record that a frame carries, in either form.
pub fn record(frame: &Value) -> Option<Value> {
    let params = &frame["params"];
    let (place, kind, payload) = match frame["method"].as_str()? {
        "session/update" => (
            &params["_meta"]["raxol.io"],
            "session_update",
            &params["update"],
        ),
        "_raxol/session.record" => (params, params["kind"].as_str()?, &params["payload"]),
        _ => return None,
    };
    Some(json!({
        "offset": place["offset"], "kind": kind, "taint": place["taint"], "ts": place["ts"],
        "turnId": place["turnId"], "payload": payload,
    }))
}

pub fn records(frames: &[Value]) -> Vec<Value> {
    frames.iter().filter_map(record).collect()
}

pub fn offsets(frames: &[Value]) -> Vec<u64> {
    records(frames)
        .iter()
        .map(|record| record["offset"].as_u64().unwrap())
        .collect()
}

/// The texts of the updates of one kind.
pub fn texts<'a>(frames: &'a [Value], kind: &str) -> Vec<&'a str> {
    let updates = frames.iter().map(|frame| &frame["params"]["update"]);
    updates
        .filter(|update| update["sessionUpdate"] == kind)
        .filter_map(|one| one["content"]["text"].as_str())
        .collect()
}

pub fn said(frames: &[Value]) -> String {
    texts(frames, "agent_message_chunk").concat()
}

#[track_caller]
pub fn assert_error(error: &Value, code: i32, naming: &str) {
    assert!(
        error["code"] == code && error["message"].as_str().unwrap().contains(naming),
        "{error}"
    );
}
