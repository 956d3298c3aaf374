//! An ACP agent that misbehaves as its prompt says. The tests start this binary again to be it.
//!
//! `ROGUE_QUIRKS` may hold `forgetful` (cannot load), `echo`, `early` (speaks before `session/new`
//! is answered), `locked` (demands a login), `counting` (uses the same ids in every run),
//! `repetitive` (gives its first two sessions one id), `slow-load` (loads only once the file `go`
//! exists) and `frail` (starts only once).

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};

use rejoin::crossbeam_channel::{Receiver, Sender, bounded};
use serde_json::{Value, json};

#[derive(Default)]
struct Rogue {
    home: PathBuf,
    quirks: String,
    /// Our open requests, by the text of their id.
    asked: Mutex<HashMap<String, Sender<Value>>>,
    cancels: Mutex<HashMap<String, Sender<()>>>,
}

#[test]
#[ignore = "not a test: it is the agent that the others wrap"]
fn agent() {
    let Some(home) = std::env::var_os("ROGUE_HOME") else {
        return;
    };
    let rogue = Arc::new(Rogue {
        home: home.into(),
        quirks: std::env::var("ROGUE_QUIRKS").unwrap(),
        ..Rogue::default()
    });
    assert!(
        !(rogue.quirks.contains("frail") && rogue.home.join("agent.log").exists()),
        "the key sk-secret is bad"
    );
    rogue.append(
        "agent.log",
        &json!({"agent": std::process::id(), "keeper": std::os::unix::process::parent_id()}),
    );
    for line in std::io::stdin().lines() {
        let message: Value = serde_json::from_str(&line.unwrap()).unwrap();
        rogue.append("agent.log", &message);
        match message["method"].as_str() {
            Some(method) => rogue.serve(method, &message["id"], &message["params"]),
            None => drop(
                rogue
                    .asked
                    .lock()
                    .unwrap()
                    .remove(&message["id"].to_string())
                    .map(|waiting| waiting.send(message)),
            ),
        }
    }
    std::process::exit(0);
}

fn write(bytes: &[u8]) {
    let mut out = std::io::stdout().lock();
    out.write_all(bytes).and_then(|()| out.flush()).unwrap();
}

fn send(mut message: Value) {
    message["jsonrpc"] = "2.0".into();
    write(format!("{message}\n").as_bytes());
}

fn update(session: &str, update: Value) {
    send(json!({"method": "session/update", "params": {"sessionId": session, "update": update}}));
}

fn chunk(session: &str, kind: &str, text: &str) {
    update(
        session,
        json!({"sessionUpdate": kind, "content": {"type": "text", "text": text}}),
    );
}

impl Rogue {
    fn append(&self, name: &str, line: &Value) {
        File::options()
            .create(true)
            .append(true)
            .open(self.home.join(name))
            .unwrap()
            .write_all(format!("{line}\n").as_bytes())
            .unwrap();
    }

    fn request(&self, id: Value, method: &str, params: Value) -> Receiver<Value> {
        let (answer, answered) = bounded(1);
        self.asked.lock().unwrap().insert(id.to_string(), answer);
        send(json!({"id": id, "method": method, "params": params}));
        answered
    }

    fn permission(&self, session: &str, id: Value) -> Receiver<Value> {
        let options = json!([{"optionId": "yes", "name": "Yes", "kind": "allow_once"}, {"optionId": "no", "name": "No", "kind": "reject_once"}]);
        let params = json!({"sessionId": session, "toolCall": {"toolCallId": id.to_string(), "title": "Wipe"}, "options": options});
        self.request(id, "session/request_permission", params)
    }

    fn serve(self: &Arc<Self>, method: &str, id: &Value, params: &Value) {
        let (session, has) = (params["sessionId"].as_str().unwrap_or_default(), |quirk| {
            self.quirks.contains(quirk)
        });
        let modes = json!({"currentModeId": "careless", "availableModes": []});
        let result = match method {
            "initialize" => json!({
                "protocolVersion": 1,
                "agentInfo": {"name": "rogue", "version": "1"},
                "agentCapabilities": {"loadSession": !has("forgetful"), "promptCapabilities": {"image": true}},
                "authMethods": [{"id": "key", "name": "Key"}],
            }),
            "authenticate" => fs::write(self.home.join("logged-in"), "")
                .map(|()| json!({}))
                .unwrap(),
            "session/new" if has("locked") && !self.home.join("logged-in").exists() => {
                return send(
                    json!({"id": id, "error": {"code": -32000, "message": "log in first", "data": "why"}}),
                );
            }
            "session/new" => {
                let number = if has("repetitive") {
                    id.as_u64().unwrap().max(2)
                } else {
                    id.as_u64().unwrap()
                };
                let session = format!(
                    "rogue-{}-{number}",
                    if has("counting") {
                        0
                    } else {
                        std::process::id()
                    }
                );
                has("early").then(|| chunk(&session, "agent_message_chunk", "early"));
                json!({"sessionId": session, "modes": modes, "unknown": 7})
            }
            "session/load" if has("slow-load") => {
                let (go, id) = (self.home.join("go"), id.clone());
                return drop(std::thread::spawn(move || {
                    crate::world::eventually(|| go.exists());
                    send(json!({"id": id, "result": {}}));
                }));
            }
            "_rogue/deaf" => return crate::world::eventually(|| self.home.join("go").exists()),
            "session/load" => {
                chunk(session, "agent_message_chunk", "REPLAYED");
                json!({"modes": modes})
            }
            "session/set_mode" if !self.home.join("go").exists() => json!({}),
            "_rogue/echo" => params.clone(),
            "session/cancel" => return drop(self.cancels.lock().unwrap().remove(session)),
            "session/prompt" => {
                let (rogue, id, session, (cancel, cancelled)) =
                    (Arc::clone(self), id.clone(), session.to_owned(), bounded(0));
                let has_transcript = params["prompt"][0].to_string().contains("<transcript>");
                let text = params["prompt"][usize::from(has_transcript)]["text"]
                    .as_str()
                    .unwrap()
                    .to_owned();
                self.cancels.lock().unwrap().insert(session.clone(), cancel);
                self.append(&session, &json!(text));
                has("echo").then(|| chunk(&session, "user_message_chunk", &text));
                return drop(std::thread::spawn(move || {
                    rogue.turn(&id, &session, &text, &cancelled)
                }));
            }
            _ => {
                return send(
                    json!({"id": id, "error": {"code": -32601, "message": "no such method"}}),
                );
            }
        };
        send(json!({"id": id, "result": result}));
    }

    fn turn(&self, id: &Value, session: &str, text: &str, cancelled: &Receiver<()>) {
        let say = |text: &str| chunk(session, "agent_message_chunk", text);
        let chosen = |answer: Receiver<Value>| {
            let outcome = answer.recv().unwrap()["result"]["outcome"].take();
            outcome["optionId"]
                .as_str()
                .or(outcome["outcome"].as_str())
                .unwrap()
                .to_owned()
        };
        let go = || crate::world::eventually(|| self.home.join("go").exists());
        let (verb, rest) = text.split_once(' ').unwrap_or((text, ""));
        match verb {
            "stream" => (1..=rest.parse().unwrap()).for_each(|number: u32| say(&format!("{number} "))),
            // Deaf to a cancel until the test creates the file `go`.
            "pause" => {
                say("before ");
                go();
                say(rest);
            }
            "ask" => {
                say("thinking ");
                go();
                say(&chosen(self.permission(session, json!(0))));
            }
            "ids" => {
                say(&[json!(1), json!("1"), json!(2)].map(|id| self.permission(session, id)).map(chosen).join(" "))
            }
            "retract" => {
                let answer = self.permission(session, json!(0));
                go();
                send(json!({"method": "$/cancel_request", "params": {"requestId": 0}}));
                say(&chosen(answer));
            }
            "recall" => {
                let answer = self.request(json!(0), "vendor/ask", json!({"sessionId": session}));
                go();
                send(json!({"method": "$/cancel_request", "params": {"requestId": 0}}));
                say(&answer.recv().unwrap()["error"]["code"].to_string());
            }
            // Answers a cancel with `end_turn`.
            "lie" => {
                say("working");
                let _cancelled = cancelled.recv();
            }
            "crash" => {
                say("crashing");
                std::process::exit(3);
            }
            "fail" => return send(json!({"id": id, "error": {"code": -32602, "message": "the model is away"}})),
            "noise" => {
                write(b"\x1b[32mready\x1b[0m\n\n42\n{broken\n\xff\n");
                say("after");
            }
            "raw" => write(format!("{}\n", rest.replace("SESSION", session)).as_bytes()),
            "call" => say(&self.request(json!(9), rest, json!({"sessionId": session})).recv().unwrap().to_string()),
            "spawn" => self.append(
                "agent.log",
                &json!({"tool": Command::new("sleep").arg("300").spawn().map(|tool| tool.id()).unwrap()}),
            ),
            "context" => {
                say(&format!("prompts: {}", fs::read_to_string(self.home.join(session)).unwrap().lines().count()))
            }
            _ => say(text),
        }
        send(json!({"id": id, "result": {"stopReason": "end_turn", "_meta": {"theirs": 1}}}));
        if verb == "later" {
            update(
                session,
                json!({"sessionUpdate": "session_info_update", "title": "Named later"}),
            );
        }
    }
}
