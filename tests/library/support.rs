//! Sessions with known contents.

use std::time::{Duration, Instant};

use rejoin::agents::Counter;
use rejoin::*;
use serde_json::{Value, json};

pub fn counter() -> HostBuilder {
    Host::builder().agent("counter", Counter::start)
}

pub fn ask(session: &Session, text: &str) -> String {
    let turn = session.prompt(text, Approver::allow_all(), Deadline::Never);
    turn.unwrap().wait().unwrap().text().to_owned()
}

/// Emits the updates in its prompt, which is a JSON array in the field `updates`, a turn at a time.
pub struct Player;

impl Agent for Player {
    fn prompt(&mut self, prompt: Prompt, turn: Turn) {
        turn.start(move |work| {
            for update in prompt.fields()["updates"].as_array().unwrap() {
                work.update(update)?;
            }
            Ok("".into())
        });
    }
}

pub fn player() -> Host {
    let builder = Host::builder().agent("player", |_| Ok(Player));
    builder.in_memory().unwrap()
}

pub fn play(session: &Session, prompt: &str, updates: impl IntoIterator<Item = Value>) {
    let prompt = Prompt::new(prompt).with_field("updates", Value::from_iter(updates));
    let turn = session.prompt(prompt, Approver::allow_all(), Deadline::Never);
    turn.unwrap().wait().unwrap();
}

pub fn says(text: &str) -> Value {
    json!({"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}})
}

pub fn thinks(text: &str) -> Value {
    json!({"content": {"text": text, "type": "text"}, "sessionUpdate": "agent_thought_chunk"})
}

pub fn history(host: &Host, session: &SessionId) -> Vec<RecordBuf> {
    let mut subscription = host.attach(session, Attach::from_start()).unwrap();
    let mut records = Vec::new();
    while let Event::Record(record) = subscription.recv().unwrap() {
        records.push(record.to_buf());
    }
    records
}

pub fn payloads(host: &Host, session: &SessionId, kind: &str) -> Vec<Value> {
    let records = history(host, session);
    let records = records.iter().map(RecordBuf::as_record);
    records
        .filter(|record| record.kind() == kind)
        .map(|record| serde_json::from_str(record.payload()).unwrap())
        .collect()
}

pub fn exported(host: &Host, id: &SessionId, format: &Export) -> String {
    let mut file = Vec::new();
    host.export(id, format, &mut file, |_, _| {}).unwrap();
    String::from_utf8(file).unwrap()
}

pub fn import(host: &Host, file: &str) -> Result<SessionId> {
    host.import(file.as_bytes(), &Import::new(), |_, _| {})
}

/// A host that resumes turns, whose one session has a turn that waits for an answer and a prompt
/// that waits for that turn.
pub fn busy() -> (Host, Session) {
    struct Asker;
    impl Agent for Asker {
        fn prompt(&mut self, _: Prompt, turn: Turn) {
            let call = ToolCall::new("deploy").sensitive();
            turn.start(move |work| Ok(work.tool(&call, || Ok("done".to_owned()))?.into()));
        }
    }
    let builder = Host::builder().agent("counter", |_| Ok(Asker));
    let host = builder.resume_turns(true).in_memory().unwrap();
    let session = host.create("/").unwrap();
    for text in ["increment", "increment"] {
        let turn = session.prompt(text, Approver::ask_clients(), Deadline::Never);
        turn.unwrap().detach();
    }
    eventually(|| {
        host.info(session.id()).unwrap().state == SessionState::WaitingForApproval
            && payloads(&host, session.id(), kind::TURN_ACCEPTED).len() == 2
    });
    (host, session)
}

/// For the states that announce themselves on no channel.
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(
            start.elapsed() < Duration::from_secs(60),
            "it never came true"
        );
        std::thread::sleep(Duration::from_millis(1));
    }
}
