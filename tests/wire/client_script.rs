//! The library's client against a server whose every line the test writes.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

use rejoin::client::{Client, ClientEvent, Endpoint};
use rejoin::crossbeam_channel::{Receiver, bounded, select, unbounded};
use rejoin::{CloseReason, Error};

use crate::client::next;
use crate::support::*;

/// The server's end of one connection.
struct Script(BufReader<UnixStream>);

impl Script {
    fn read(&mut self) -> Value {
        serde_json::from_str(&self.0.receive().unwrap()).unwrap()
    }

    fn write(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.0.send(message.to_string().as_bytes());
    }

    /// Answers the next request with this `result` or `error`.
    fn answer(&mut self, member: &str, value: Value) -> Value {
        let request = self.read();
        self.write(json!({"id": request["id"], member: value}));
        request
    }

    fn greet(&mut self) {
        let hello = json!({"agentCapabilities": {"_meta": {"raxol.io": {}}}});
        self.answer("result", hello);
    }

    /// Returns the rider of the load.
    fn accept(&mut self) -> Value {
        self.greet();
        let loaded = json!({"_meta": {"raxol.io": {"epoch": "first"}}});
        self.answer("result", loaded.clone());
        self.answer("result", loaded)["params"]["_meta"]["raxol.io"].take()
    }

    fn refuse(&mut self, message: &str, data: Value) {
        self.greet();
        let error = json!({"code": -32603, "message": message, "data": data});
        self.answer("error", error);
    }

    fn notify(&mut self, method: &str, mut params: Value) {
        params["sessionId"] = "s".into();
        self.write(json!({"method": method, "params": params}));
    }
}

fn record_line(offset: u64, payload: &str) -> String {
    let fields = format!(r#""kind":"note","offset":{offset},"ts":1,"taint":"user""#);
    let params = format!(r#"{{"sessionId":"s",{fields},"payload":{payload}}}"#);
    format!(r#"{{"jsonrpc":"2.0","method":"_raxol/session.record","params":{params}}}"#)
}

/// A client that has caught up, its first connection, and the later ones as it makes them.
fn attached() -> (Client, Script, Receiver<Script>) {
    let (sender, connections) = unbounded();
    let endpoint = Endpoint::from_fn(move || {
        let (ours, theirs) = UnixStream::pair()?;
        theirs.set_read_timeout(Some(PATIENCE))?;
        drop(sender.send(Script(BufReader::new(theirs))));
        Ok((ours.try_clone()?, ours))
    });
    let client = thread::spawn(|| Client::attach(endpoint, &"s".parse().unwrap()));
    let mut script = connections.recv().unwrap();
    script.accept();
    let client = client.join().unwrap().unwrap();
    next!(client, &mut Vec::new(), CaughtUp);
    (client, script, connections)
}

/// Plays each new connection until the client gives up. Returns how many it made, and why it did.
fn until_closed(
    client: &Client,
    connections: &Receiver<Script>,
    play: impl Fn(&mut Script),
) -> (usize, rejoin::Result<CloseReason>) {
    let mut count = 0;
    loop {
        select! {
            recv(connections) -> script => if let Ok(mut script) = script {
                count += 1;
                assert!(count <= 12, "the client does not give up");
                play(&mut script);
            },
            recv(client.events()) -> event => if let ClientEvent::Closed(why) = event.unwrap() {
                return (count, why);
            },
            default(PATIENCE) => panic!("the client went quiet"),
        }
    }
}

#[test]
fn a_refusal_that_cannot_pass_is_not_retried() {
    for reason in ["newer_format", "damaged", "read_only", "other_agent"] {
        let (client, _, connections) = attached();
        let (tries, why) = until_closed(&client, &connections, |script| {
            script.refuse("no", json!({"reason": reason}));
        });
        assert_eq!(tries, 1, "{reason}");
        assert!(matches!(why, Err(Error::Rpc(error)) if error.message == "no"));
    }
}

#[test]
fn a_refusal_that_may_pass_is_retried_whatever_its_text() {
    let (client, _, connections) = attached();
    let connection = || connections.recv_timeout(PATIENCE).unwrap();
    for reason in ["locked", "closed", "io", "agent_down", "of a later release"] {
        connection().refuse("session damaged is busy", json!({"reason": reason}));
    }
    connection().accept();
    next!(client, &mut Vec::new(), CaughtUp);
}

#[test]
fn a_refusal_with_no_reason_is_retried_a_few_times() {
    let (client, _, connections) = attached();
    let (tries, why) = until_closed(&client, &connections, |script| {
        script.refuse("no", Value::Null);
    });
    assert_eq!(tries, 10);
    assert!(matches!(why, Err(Error::Rpc(_))));
}

#[test]
fn a_session_that_fails_again_and_again_ends_the_client() {
    let (client, _, connections) = attached();
    let (tries, why) = until_closed(&client, &connections, |script| {
        script.accept();
        script.notify(CLOSED, json!({"reason": "failed"}));
    });
    assert_eq!(tries, 5);
    assert!(matches!(why, Ok(CloseReason::Failed)));
}

#[test]
fn an_announced_epoch_holds_for_the_records_that_follow() {
    let (client, mut script, connections) = attached();
    let second = "second ".repeat(1000);
    script.notify("_raxol/session.epoch", json!({"epoch": second}));
    script.0.send(record_line(1, "{}").as_bytes());
    script.notify("_raxol/session.epoch", json!({"epoch": "third"}));
    drop(script);
    let rider = connections.recv_timeout(PATIENCE).unwrap().accept();
    assert_eq!(rider, json!({"fromOffset": 2, "epoch": second}));
    drop(client);
}

#[test]
fn a_record_may_be_as_deep_as_the_journal_allows() {
    let (client, mut script, _) = attached();
    let payload = "[".repeat(128) + &"]".repeat(128);
    script.0.send(record_line(1, &payload).as_bytes());
    next!(client, &mut Vec::new(), Record(record) if record.as_record().payload() == payload);
}

#[test]
fn unread_events_are_bounded_in_bytes() {
    let (client, script, _) = attached();
    let payload = format!("\"{}\"", "x".repeat(1 << 20));
    let mut socket = script.0.get_ref();
    socket
        .set_write_timeout(Some(Duration::from_secs(1)))
        .unwrap();
    let stalled = (1..=40).find(|&offset| {
        let written = socket.write_all((record_line(offset, &payload) + "\n").as_bytes());
        written.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    });
    let whole = stalled.expect("the client never stopped reading") - 1;
    assert!(client.events().len() <= 16);
    for _ in 0..whole {
        next!(client, &mut Vec::new(), Record(_));
    }
}

#[test]
fn a_server_that_does_not_read_blocks_no_call_and_what_was_taken_outlives_the_client() {
    let (client, mut script, _) = attached();
    let (report, reported) = bounded(1);
    thread::spawn(move || {
        let text = "x".repeat(8 << 20);
        let results: Vec<_> = (0..9).map(|_| client.prompt(text.as_str())).collect();
        report.send((results, client.cancel())).unwrap();
    });
    let (results, cancel) = reported.recv_timeout(PATIENCE).expect("a call blocked");
    assert!(results[..8].iter().all(Result::is_ok) && cancel.is_ok());
    assert!(matches!(results[8], Err(Error::Limit { .. })));
    for _ in 0..8 {
        assert!(script.0.skip_until(b'\n').unwrap() > 8 << 20);
    }
    assert_eq!(script.read()["method"], "session/cancel");
}
