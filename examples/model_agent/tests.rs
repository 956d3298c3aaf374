//! Drives the agent against a mock of the endpoint. The test's own thread plays the model.
#![allow(clippy::unwrap_used)]

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use rejoin::serde_json::{self, Value, json};
use rejoin::{
    Approver, Attach, Cancellation, Deadline, Decision, Error, Event, Host, PromptHandle, Question,
    Session, Subscription,
};
use tempfile::TempDir;

use crate::model::Model;

#[test]
fn the_conversation_is_back_after_a_restart() {
    let mock = Mock::new();
    let (host, session, mut editor) = mock.start();
    let turn = prompt(&session, "I am Ada.");
    let mut request = mock.accept();
    request.say("Hello, ");
    wait_for_text(&mut editor, "Hello, ");
    request.say("Ada.");
    request.finish();
    turn.wait().unwrap();
    host.shutdown().unwrap();

    let host = mock.open_host();
    let turn = prompt(&host.open(session.id()).unwrap(), "Who am I?");
    let request = mock.accept();
    let expected = json!([
        {"role": "user", "content": "I am Ada."},
        {"role": "assistant", "content": "Hello, Ada."},
        {"role": "user", "content": "Who am I?"},
    ]);
    assert_eq!(request.messages, expected);
    request.finish();
    turn.wait().unwrap();
}

#[test]
fn a_command_runs_only_if_it_is_allowed() {
    for (decision, result) in [
        (Decision::Deny, "permission denied"),
        (Decision::Allow, "made\n(exit status: 0)"),
    ] {
        let mock = Mock::new();
        let (_host, session, mut editor) = mock.start();
        let turn = prompt(&session, "Make a file.");
        let mut request = mock.accept();
        let function = json!({"name": "shell", "arguments": r#"{"command": "touch file"#});
        request.send(json!({"tool_calls": [{"index": 0, "id": "c1", "function": function}]}));
        let function = json!({"arguments": r#" && echo made"}"#});
        request.send(json!({"tool_calls": [{"index": 0, "function": function}]}));
        request.finish();

        let question = wait_for_question(&mut editor);
        assert_eq!(question.call().title(), "touch file && echo made");
        let file = mock.dir.path().join("file");
        assert!(!file.exists());
        question.choose(&decision);

        let request = mock.accept();
        let expected = json!({"role": "tool", "tool_call_id": "c1", "content": result});
        assert_eq!(request.messages[2], expected);
        assert_eq!(file.exists(), decision == Decision::Allow);
        request.finish();
        turn.wait().unwrap();
    }
}

#[test]
fn a_cancel_stops_a_read_and_the_next_turn_goes_on() {
    let mock = Mock::new();
    let (_host, session, mut editor) = mock.start();
    let turn = prompt(&session, "Tell a story.");
    let mut request = mock.accept();
    request.say("Once");
    wait_for_text(&mut editor, "Once");
    assert_eq!(turn.cancel_and_wait().unwrap(), Cancellation::Stopped);
    assert!(matches!(turn.wait(), Err(Error::Cancelled)));
    assert_eq!(request.socket.read(&mut [0]).unwrap(), 0);

    let turn = prompt(&session, "A shorter one.");
    let request = mock.accept();
    assert_eq!(request.messages[1]["content"], "A shorter one.");
    request.finish();
    turn.wait().unwrap();
}

#[test]
fn a_stream_that_breaks_off_fails_the_turn() {
    let mock = Mock::new();
    let (_host, session, _editor) = mock.start();
    let turn = prompt(&session, "Hello.");
    mock.accept().say("Hel");
    assert!(turn.wait().unwrap_err().to_string().contains("broke off"));
}

#[test]
fn a_refusal_fails_the_turn_with_the_reason() {
    let mock = Mock::new();
    let (_host, session, _editor) = mock.start();
    let turn = prompt(&session, "Hello.");
    let mut request = mock.accept_with("404 Not Found");
    request.socket.write_all(b"no such model").unwrap();
    drop(request);
    let error = turn.wait().unwrap_err().to_string();
    assert!(error.contains("404 Not Found`: no such model"), "{error}");
}

fn prompt(session: &Session, text: &str) -> PromptHandle {
    session
        .prompt(text, Approver::ask_clients(), Deadline::Never)
        .unwrap()
}

fn wait_for_text(editor: &mut Subscription, text: &str) {
    while !matches!(editor.recv().unwrap(), Event::Record(record) if record.payload().contains(text))
    {
    }
}

fn wait_for_question(editor: &mut Subscription) -> Question {
    loop {
        if let Event::Question(question) = editor.recv().unwrap() {
            return question;
        }
    }
}

struct Mock {
    listener: TcpListener,
    dir: TempDir,
}

struct Request {
    socket: TcpStream,
    messages: Value,
}

impl Mock {
    fn new() -> Self {
        Self {
            listener: TcpListener::bind("127.0.0.1:0").unwrap(),
            dir: tempfile::tempdir().unwrap(),
        }
    }

    fn open_host(&self) -> Host {
        let address = self.listener.local_addr().unwrap().to_string();
        crate::open_host(Model::new(&address, "mock"), self.dir.path()).unwrap()
    }

    fn start(&self) -> (Host, Session, Subscription) {
        let host = self.open_host();
        let session = host.create(self.dir.path()).unwrap();
        let editor = host.attach(session.id(), Attach::tip()).unwrap();
        (host, session, editor)
    }

    fn accept(&self) -> Request {
        self.accept_with("200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked")
    }

    fn accept_with(&self, response_head: &str) -> Request {
        let (mut socket, _) = self.listener.accept().unwrap();
        let mut reader = BufReader::new(&socket);
        let head = reader.by_ref().lines().map(Result::unwrap);
        let head: Vec<String> = head.take_while(|line| !line.is_empty()).collect();
        assert!(head[0].starts_with("POST /v1/chat/completions "));
        let len = head
            .iter()
            .find_map(|line| line.strip_prefix("Content-Length: "));
        let body = reader.take(len.unwrap().parse().unwrap());
        let mut body: Value = serde_json::from_reader(body).unwrap();
        write!(socket, "HTTP/1.1 {response_head}\r\n\r\n").unwrap();
        Request {
            socket,
            messages: body["messages"].take(),
        }
    }
}

impl Request {
    fn say(&mut self, text: &str) {
        self.send(json!({"content": text}));
    }

    fn send(&mut self, delta: Value) {
        let event = format!("data: {}\n\n", json!({"choices": [{"delta": delta}]}));
        // A server may end a chunk anywhere.
        let (first, second) = event.split_at(event.len() / 2);
        self.send_chunk(first);
        self.send_chunk(second);
    }

    fn finish(mut self) {
        self.send_chunk("data: [DONE]\n\n");
    }

    fn send_chunk(&mut self, text: &str) {
        let chunk = format!("{:x}\r\n{text}\r\n", text.len());
        self.socket.write_all(chunk.as_bytes()).unwrap();
    }
}
