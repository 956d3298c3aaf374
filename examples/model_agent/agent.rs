//! The agent's loop: ask the model, run the tools that it calls, and ask again.

use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};

use rejoin::serde_json::{self, Value, json};
use rejoin::{
    Agent, Answer, BoxError, Context, Error, Offset, Prompt, StopReason, ToolCall, Turn, Work,
};

use crate::model::{FunctionCall, Model};

/// A record of this kind holds an array of messages, as the model's API spells them.
const MESSAGES: &str = "assistant.messages";
const REQUESTS_PER_TURN: usize = 20;
const OUTPUT_BYTES: u64 = 16 << 10;

/// The conversation is in the journal and nowhere else, so a restart has nothing to restore.
#[derive(Clone)]
pub struct Assistant {
    context: Context,
    model: Model,
}

impl Agent for Assistant {
    fn prompt(&mut self, prompt: Prompt, turn: Turn) {
        let assistant = self.clone();
        turn.start(move |work| assistant.answer(&prompt, work));
    }

    fn suspend(&mut self) -> Option<Box<dyn Agent + Send>> {
        Some(Box::new(self.clone()))
    }
}

impl Assistant {
    pub fn new(context: Context, model: Model) -> Self {
        Self { context, model }
    }

    fn answer(&self, prompt: &Prompt, work: &Work) -> Result<Answer, BoxError> {
        let mut messages = self.conversation()?;
        let question = json!({"role": "user", "content": prompt.text()});
        remember(work, &mut messages, vec![question])?;
        for _ in 0..REQUESTS_PER_TURN {
            let reply = self.model.stream(work, &messages, &tools())?;
            // The API refuses a call with no result, so a reply and its results are one record.
            let mut step = vec![reply.message()];
            for call in &reply.calls {
                let result = self.call_tool(work, call)?;
                step.push(json!({"role": "tool", "tool_call_id": call.id, "content": result}));
            }
            remember(work, &mut messages, step)?;
            if reply.calls.is_empty() {
                return Ok(Answer::default().with_stop_reason(reply.stop_reason));
            }
        }
        Ok(Answer::default().with_stop_reason(StopReason::MaxTurnRequests))
    }

    fn conversation(&self) -> Result<Vec<Value>, BoxError> {
        let mut messages = Vec::new();
        let mut history = self.context.history(Offset::FIRST)?;
        while let Some(record) = history.next_record()? {
            if record.kind() == MESSAGES {
                messages.extend(serde_json::from_str::<Vec<Value>>(record.payload())?);
            }
        }
        Ok(messages)
    }

    /// A bad call, a denial and a failure are for the model to hear of. A cancel ends the turn.
    fn call_tool(&self, work: &Work, call: &FunctionCall) -> rejoin::Result<String> {
        let input: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
        let ("shell", Some(command)) = (call.name.as_str(), input["command"].as_str()) else {
            return Ok("The only tool is `shell`, and it needs a `command`.".into());
        };
        let question = ToolCall::new(command)
            .with_field("kind", json!("execute"))
            .with_field("rawInput", input.clone())
            .sensitive();
        match work.tool(&question, || shell(work, command, self.context.cwd())) {
            Err(error @ (Error::NotAllowed | Error::ToolFailed(_))) => Ok(error.to_string()),
            result => result,
        }
    }
}

/// `Work::append` is fenced, so work that outlives its turn cannot write into the next.
fn remember(work: &Work, messages: &mut Vec<Value>, new: Vec<Value>) -> Result<(), BoxError> {
    work.append(MESSAGES, &serde_json::to_string(&new)?)?;
    messages.extend(new);
    Ok(())
}

fn tools() -> Value {
    json!([{"type": "function", "function": {
        "name": "shell",
        "description": "Runs a shell command in the project's folder.",
        "parameters": {
            "type": "object",
            "properties": {"command": {"type": "string"}},
            "required": ["command"],
        },
    }}])
}

fn shell(work: &Work, command: &str, cwd: &Path) -> Result<String, BoxError> {
    let (output, pipe) = std::io::pipe()?;
    // A cancel kills what `spawn` has started. Our own stdin and stdout are the editor's.
    let mut child = work.spawn(
        Command::new("sh")
            .args(["-c", command])
            .current_dir(cwd)
            .stdin(Stdio::null())
            .stdout(pipe.try_clone()?)
            .stderr(pipe),
    )?;
    let mut text = Vec::new();
    let read = output.take(OUTPUT_BYTES).read_to_end(&mut text);
    let status = child.wait()?;
    read?;
    Ok(format!("{}({status})", String::from_utf8_lossy(&text)))
}
