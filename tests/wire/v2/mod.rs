//! Version 2 of ACP for clients. The raw client holds each frame against that version's schema.

mod conformance;
mod conversation;
mod methods;
mod turns;
mod updates;

use rejoin::Host;
use rejoin::access::{Peer, Transport};

use crate::support::*;

fn rig_on(host: Host) -> Rig {
    let mut rig = Rig::on(host);
    rig.server = rig.server.acp_v2(true);
    rig
}

fn rig() -> Rig {
    rig_on(builder().in_memory().unwrap())
}

fn hello() -> Value {
    json!({"protocolVersion": 2, "info": {"name": "test", "version": "1"}, "capabilities": {}})
}

fn connect_as(rig: &Rig, peer: Peer) -> Raw {
    let mut client = Raw::over(rig.socket(peer));
    assert_eq!(client.ok("initialize", hello())["protocolVersion"], 2);
    client
}

fn connect(rig: &Rig) -> Raw {
    connect_as(rig, Peer::new(Transport::Stdio))
}

fn update(frame: &Value) -> &Value {
    &frame["params"]["update"]
}

fn is_state(state: &str) -> impl Fn(&Value) -> bool {
    move |frame| update(frame)["state"] == state
}

fn updates<'a>(frames: &'a [Value], kind: &str) -> Vec<&'a Value> {
    let all = frames.iter().map(update);
    all.filter(|one| one["sessionUpdate"] == kind).collect()
}

/// Each update's kind, and for a state, which it is.
fn outline(frames: &[Value]) -> Vec<&str> {
    let all = frames.iter().map(update);
    all.filter_map(|one| one["state"].as_str().or(one["sessionUpdate"].as_str()))
        .collect()
}

/// Runs a turn in an idle session. Returns the prompt's id and the frames through `idle`.
fn run(client: &mut Raw, session: &str, text: &str) -> (Value, Vec<Value>) {
    let id = client.ok("session/prompt", prompt(session, text))["messageId"].take();
    (id, client.through(is_state("idle")))
}

/// Returns the frames through the response.
fn resume(client: &mut Raw, session: &str, replay_from: Value) -> Vec<Value> {
    let params = json!({"sessionId": session, "cwd": "/", "replayFrom": replay_from});
    client.load("session/resume", params)
}

fn start() -> Value {
    json!({"type": "start"})
}

fn emit(updates: &[Value]) -> String {
    let pairs: Vec<_> = updates.iter().map(|update| json!([update])).collect();
    format!("emit {}", json!(pairs))
}
