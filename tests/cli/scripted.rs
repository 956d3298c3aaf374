//! A well-behaved ACP agent with all of the protocol's session methods. Each prompt is a JSON array
//! of steps, in which `SESSION` stands for its own id for the session.
//!
//! It has a mode, shown both as `modes` and as an option, and an option `depth` that only the large
//! model has. Files in its folder change it: `offline` fails a restore, `locked` makes a process
//! that starts meanwhile want `authenticate`, and `expired` one that no call can log in. With
//! `unsteerable` it has no `_session/steering`, and `name` holds another name for it. With `particular`
//! it advertises initial options and system prompts. It refuses a system prompt that has `unfit`.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use rejoin::crossbeam_channel::{Sender, bounded};
use serde_json::{Value, json};

use crate::world::eventually;

#[derive(Default)]
struct Scripted {
    home: PathBuf,
    is_locked: AtomicBool,
    has_expired: bool,
    /// The params that each was opened with, and its settings.
    sessions: Mutex<HashMap<String, Value>>,
    asked: Mutex<HashMap<u64, Sender<Value>>>,
    count: AtomicU64,
}

#[test]
#[ignore = "not a test: it is the agent that the others wrap"]
fn agent() {
    let Some(home) = std::env::var_os("ROGUE_HOME").map(PathBuf::from) else {
        return;
    };
    let agent = Arc::new(Scripted {
        is_locked: home.join("locked").exists().into(),
        has_expired: home.join("expired").exists(),
        home,
        ..Scripted::default()
    });
    agent.append(
        "agent.log",
        &json!({"agent": std::process::id(), "keeper": std::os::unix::process::parent_id()}),
    );
    for line in std::io::stdin().lines() {
        let message: Value = serde_json::from_str(&line.unwrap()).unwrap();
        agent.append("agent.log", &message);
        let (id, params) = (message["id"].clone(), message["params"].clone());
        match message["method"].as_str() {
            None => drop(
                agent
                    .asked
                    .lock()
                    .unwrap()
                    .remove(&id.as_u64().unwrap())
                    .unwrap()
                    .send(message),
            ),
            Some("session/prompt") => {
                let agent = Arc::clone(&agent);
                std::thread::spawn(move || agent.turn(&id, &params));
            }
            Some(_) if id.is_null() => {}
            Some(method) => match agent.serve(method, &params) {
                Ok(result) => send(json!({"id": id, "result": result})),
                Err(code) => send(json!({"id": id, "error": {"code": code, "message": "refused"}})),
            },
        }
    }
    std::process::exit(0);
}

fn send(mut message: Value) {
    message["jsonrpc"] = "2.0".into();
    println!("{message}");
}

fn update(session: &Value, update: &Value) {
    send(json!({"method": "session/update", "params": {"sessionId": session, "update": update}}));
}

fn settings(session: &Value) -> Value {
    let option = |id: &str, values: [&str; 2]| json!({"id": id, "category": id, "type": "select", "currentValue": session[id], "options": values.map(|value| json!({"value": value}))});
    let mut options = vec![option("mode", ["careful", "careless"])];
    if session["model"] == "large" {
        options.push(option("depth", ["low", "high"]));
    }
    options.push(option("model", ["small", "large"]));
    json!({"modes": {"currentModeId": session["mode"], "availableModes": []}, "configOptions": options})
}

impl Scripted {
    fn append(&self, name: &str, line: &Value) {
        let mut file = File::options()
            .create(true)
            .append(true)
            .open(self.home.join(name))
            .unwrap();
        file.write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    fn serve(&self, method: &str, params: &Value) -> Result<Value, i32> {
        let mut sessions = self.sessions.lock().unwrap();
        let id = params["sessionId"].as_str().map_or_else(
            || {
                format!(
                    "own-{}-{}",
                    std::process::id(),
                    self.count.fetch_add(1, SeqCst)
                )
            },
            str::to_owned,
        );
        match method {
            "initialize" => {
                let mut sessions =
                    json!({"resume": {}, "close": {}, "delete": {}, "fork": {}, "novel": {}});
                if self.home.join("particular").exists() {
                    (sessions["options"], sessions["systemPrompt"]) = (json!({}), json!({}));
                }
                let name = fs::read_to_string(self.home.join("name")).unwrap_or("scripted".into());
                return Ok(
                    json!({"protocolVersion": 1, "agentInfo": {"name": name, "version": "1"}, "agentCapabilities": {"sessionCapabilities": sessions}}),
                );
            }
            "authenticate" => self.is_locked.store(false, SeqCst),
            _ if self.has_expired || self.is_locked.load(SeqCst) => return Err(-32000),
            _ if params["systemPrompt"].to_string().contains("unfit") => return Err(-32602),
            "session/resume" if self.home.join("offline").exists() => return Err(-32603),
            "session/new" | "session/resume" => {
                let session =
                    json!({"params": params, "mode": "careful", "model": "small", "depth": "low"});
                let mut result = settings(&session);
                result["sessionId"] = id.as_str().into();
                sessions.insert(id, session);
                return Ok(result);
            }
            "session/fork" if self.home.join("unforkable").exists() => return Err(-32602),
            "session/fork" => {
                let fork = format!("{id}-fork-{}", self.count.fetch_add(1, SeqCst));
                fs::copy(self.home.join(&id), self.home.join(&fork)).map_err(|_| -32002)?;
                let session =
                    json!({"params": params, "mode": "careful", "model": "small", "depth": "low"});
                let mut result = settings(&session);
                result["sessionId"] = fork.as_str().into();
                sessions.insert(fork, session);
                return Ok(result);
            }
            "session/set_mode" => {
                sessions.get_mut(&id).ok_or(-32002)?["mode"] = params["modeId"].clone()
            }
            "session/set_config_option" => {
                let (session, name) = (
                    sessions.get_mut(&id).ok_or(-32002)?,
                    params["configId"].as_str().unwrap(),
                );
                if name == "depth" && session["model"] != "large" {
                    return Err(-32602);
                }
                session["depth"] = if name == "model" {
                    "low".into()
                } else {
                    session["depth"].clone()
                };
                session[name] = params["value"].clone();
                return Ok(json!({"configOptions": settings(session)["configOptions"]}));
            }
            "_session/steering" if self.home.join("unsteerable").exists() => return Err(-32601),
            "_session/steering" => return Ok(json!({"outcome": "injected"})),
            "session/close" | "session/delete" => drop(sessions.remove(&id)),
            _ => {}
        }
        Ok(json!({}))
    }

    fn turn(&self, id: &Value, params: &Value) {
        let session = params["sessionId"].as_str().unwrap();
        let has_transcript = params["prompt"][0].to_string().contains("<transcript>");
        let script = params["prompt"][usize::from(has_transcript)]["text"]
            .as_str()
            .unwrap()
            .replace("SESSION", session);
        self.append(session, &json!(script));
        let say = |text: String| {
            update(
                &json!(session),
                &json!({"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}),
            )
        };
        let mut ending = Some(json!({"id": id, "result": {"stopReason": "end_turn"}}));
        for step in serde_json::from_str::<Vec<Value>>(&script).unwrap_or_default() {
            let (verb, first, second) = (step[0].as_str().unwrap(), &step[1], &step[2]);
            let word = first.as_str().unwrap_or_default();
            match verb {
                "say" => say(word.to_owned()),
                "update" => update(first, second),
                "send" => send(first.clone()),
                "print" => print!("{word}"),
                "await" => eventually(|| self.home.join(word).exists()),
                "show" => say(self.sessions.lock().unwrap()[session]
                    .pointer(word)
                    .unwrap_or(&Value::Null)
                    .to_string()),
                "getenv" => say(std::env::var(word).unwrap_or_default()),
                "context" => say(fs::read_to_string(self.home.join(session))
                    .unwrap()
                    .lines()
                    .count()
                    .to_string()),
                "tty" => say(format!(
                    "has a terminal: {}",
                    File::open("/dev/tty").is_ok()
                )),
                "ask" | "write" => {
                    // A write has a path and a size.
                    let write = second.as_u64().map(|size| {
                        let content = "x".repeat(size as usize);
                        json!({"sessionId": session, "path": first, "content": content})
                    });
                    let method = write.as_ref().map_or(word, |_| "fs/write_text_file");
                    let params = write.as_ref().unwrap_or(second);
                    let (number, (reply, replied)) = (self.count.fetch_add(1, SeqCst), bounded(1));
                    self.asked.lock().unwrap().insert(number, reply);
                    send(json!({"id": number, "method": method, "params": params}));
                    let response = replied.recv().unwrap();
                    say(response
                        .get("result")
                        .unwrap_or(&response["error"]["code"])
                        .to_string());
                }
                // The steps after this one come between turns.
                "end" => {
                    let usual = ending.take().unwrap();
                    send(if first.is_null() {
                        usual
                    } else {
                        json!({"id": id, word: second})
                    });
                }
                "crash" => {
                    eprintln!("{word}");
                    std::process::exit(3);
                }
                _ => panic!("no such step: {verb}"),
            }
        }
        if let Some(ending) = ending {
            send(ending);
        }
    }
}
