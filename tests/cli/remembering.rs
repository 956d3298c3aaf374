//! An ACP agent that keeps each session's prompts in a file, and lists and replays them. It names a
//! session after its first prompt, and keeps a prompt that has failed, as real agents do.
//!
//! The last block of a prompt says what happens: `fail`, `fail quietly`, `refuse`, `hold` (until the file `go`
//! exists), `listen` (until it is steered, and then finds the prompt too long), `compact`,
//! `log` (a long tool output), or else nothing. `ROGUE_QUIRKS` may have
//! `narrow` for a small context window, `forgetful`, `rooted` to refuse a load in another folder,
//! and `jealous` to refuse one while the process that made the session lives.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::world::{eventually, is_alive};

pub const WINDOW: usize = 30_000;

#[test]
#[ignore = "not a test: it is the agent that the others wrap"]
fn agent() {
    let Some(home) = std::env::var_os("ROGUE_HOME").map(PathBuf::from) else {
        return;
    };
    let quirks = std::env::var("ROGUE_QUIRKS").unwrap_or_default();
    fs::create_dir_all(home.join("own")).unwrap();
    let mut listening = Value::Null;
    for (count, line) in std::io::stdin().lines().enumerate() {
        let message: Value = serde_json::from_str(&line.unwrap()).unwrap();
        append(&home.join("agent.log"), &message);
        let (id, params) = (&message["id"], &message["params"]);
        let session = params["sessionId"].as_str().unwrap_or_default();
        let file = home.join("own").join(session);
        let is_homeless = (params["cwd"].as_str()).is_some_and(|cwd| !Path::new(cwd).is_dir());
        let result = match message["method"].as_str().unwrap() {
            _ if id.is_null() => continue,
            _ if is_homeless => Err("Internal error"),
            "initialize" => Ok(json!({
                "protocolVersion": 1,
                "agentInfo": {"name": "remembering", "version": "1"},
                "agentCapabilities": {
                    "loadSession": !quirks.contains("forgetful"),
                    "promptCapabilities": {"image": true},
                    "sessionCapabilities": {"list": {}, "delete": {}},
                },
            })),
            "session/new" => {
                let session = format!("own-{}-{count}", std::process::id());
                fs::write(home.join("own").join(&session), "").unwrap();
                Ok(json!({"sessionId": session}))
            }
            "session/list" => Ok(list(&home)),
            "session/load" if quirks.contains("jealous") && is_held(session) => Err("in use"),
            "session/load" if quirks.contains("rooted") && params["cwd"] != json!(home) => {
                send(json!({"id": id, "error": {"code": -32602, "message": "another workspace"}}));
                continue;
            }
            "session/load" if file.is_file() => {
                for prompt in prompts(&file) {
                    for block in prompt.as_array().unwrap() {
                        update(
                            session,
                            json!({"sessionUpdate": "user_message_chunk", "content": block}),
                        );
                    }
                    say(session, "noted");
                }
                Ok(json!({"modes": {"currentModeId": "plain", "availableModes": []}}))
            }
            "session/delete" => fs::remove_file(file).map(|()| json!({})).or(Err("unknown")),
            "session/prompt" if last_text(&params["prompt"]) == "listen" => {
                listening = id.clone();
                say(session, "listening");
                continue;
            }
            "_session/steering" if !listening.is_null() => {
                send(json!({"id": id, "result": {"outcome": "injected"}}));
                let error = json!({"code": -32603, "message": "prompt is too long"});
                send(json!({"id": listening.take(), "error": error}));
                continue;
            }
            "session/prompt" => turn(&home, session, &params["prompt"], quirks.contains("narrow")),
            _ => Err("unknown"),
        };
        send(match result {
            Ok(result) => json!({"id": id, "result": result}),
            Err(why) => json!({"id": id, "error": {"code": -32603, "message": why}}),
        });
    }
    std::process::exit(0);
}

fn is_held(session: &str) -> bool {
    is_alive(session.split('-').nth(1).unwrap().parse().unwrap())
}

fn list(home: &Path) -> Value {
    let entries = fs::read_dir(home.join("own")).unwrap().map(|entry| {
        let entry = entry.unwrap();
        let updated = entry.metadata().unwrap().modified().unwrap();
        json!({
            "sessionId": entry.file_name().to_str(),
            "cwd": home,
            "title": "Its own title",
            "updatedAt": humantime::format_rfc3339_millis(updated).to_string(),
        })
    });
    json!({"sessions": Value::from_iter(entries)})
}

fn turn(
    home: &Path,
    session: &str,
    prompt: &Value,
    is_narrow: bool,
) -> Result<Value, &'static str> {
    let (file, blocks) = (home.join("own").join(session), prompt.as_array().unwrap());
    let first = blocks[0]["text"].as_str().unwrap();
    if prompts(&file).is_empty() {
        let title: String = first.chars().take(60).collect();
        update(
            session,
            json!({"sessionUpdate": "session_info_update", "title": title}),
        );
    }
    append(&file, prompt);
    if is_narrow && fs::read(&file).unwrap().len() > WINDOW {
        return Err("prompt is too long: 210000 tokens > 200000 maximum");
    }
    let text = |text: &str| json!({"type": "text", "text": text});
    match last_text(prompt) {
        "fail" => return Err("overloaded"),
        "fail quietly" => {
            let status = json!({"codex": {"threadStatus": {"type": "systemError"}}});
            update(session, json!({"sessionUpdate": "session_info_update", "_meta": status}));
        }
        "refuse" => return Ok(json!({"stopReason": "refusal"})),
        "hold" => {
            for (id, status) in [("done", "pending"), ("open", "pending"), ("done", "completed")] {
                update(session, json!({"sessionUpdate": "tool_call", "toolCallId": id, "title": id, "status": status}));
            }
            eventually(|| home.join("go").exists());
        }
        "compact" => update(session, json!({
            "sessionUpdate": "compaction_update",
            "compactionId": "c",
            "status": "completed",
            "summary": [text("the summary so far")],
        })),
        "log" => (0..12).for_each(|call| update(session, json!({
            "sessionUpdate": "tool_call",
            "toolCallId": call.to_string(),
            "title": "Build",
            "status": "completed",
            "content": [{"type": "content", "content": text(&"compiled a unit\n".repeat(4000))}],
        }))),
        _ => {}
    }
    say(session, &format!("prompts: {}", prompts(&file).len()));
    Ok(json!({"stopReason": "end_turn"}))
}

fn last_text(prompt: &Value) -> &str {
    let last = prompt.as_array().unwrap().last().unwrap();
    last["text"].as_str().unwrap_or_default()
}

fn prompts(file: &Path) -> Vec<Value> {
    let lines = fs::read_to_string(file).unwrap();
    lines.lines().map(|line| line.parse().unwrap()).collect()
}

fn append(file: &Path, line: &Value) {
    let mut file = File::options()
        .create(true)
        .append(true)
        .open(file)
        .unwrap();
    file.write_all(format!("{line}\n").as_bytes()).unwrap();
}

fn say(session: &str, text: &str) {
    let content = json!({"type": "text", "text": text});
    update(
        session,
        json!({"sessionUpdate": "agent_message_chunk", "content": content}),
    );
}

fn update(session: &str, update: Value) {
    send(json!({"method": "session/update", "params": {"sessionId": session, "update": update}}));
}

fn send(mut message: Value) {
    message["jsonrpc"] = "2.0".into();
    println!("{message}");
}
