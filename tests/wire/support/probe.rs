//! The counter, with a login, settings, extension methods, and prompts that reach the rest of the
//! agent's API.

use rejoin::agents::Counter;
use rejoin::{Agent, AgentFactory, Answer, BoxError, Call, Context, Description};
use rejoin::{Message, Outcome, Prompt, RpcError, ToolCall, Turn, TurnId};
use serde_json::{Value, json};

pub struct Probe;

impl AgentFactory for Probe {
    fn describe(&self) -> Result<Description, BoxError> {
        let capabilities =
            json!({"promptCapabilities": {"image": true}, "sessionCapabilities": {"fork": {}}});
        Ok(Description::new("probe", "1")
            .with_field("authMethods", json!([{"id": "key", "name": "Key"}]))
            .with_field("agentCapabilities", capabilities))
    }

    fn start(&self, context: Context) -> Result<Box<dyn Agent>, BoxError> {
        if context.settings()?.is_empty() {
            context.set_settings(&settings("ask", "small"))?;
        }
        Ok(Box::new(Probing {
            counter: Counter::start(context.clone())?,
            context,
        }))
    }

    fn call(&self, call: Call) {
        let result = match call.method() {
            "authenticate" if call.params()["methodId"] != "key" => Err(RpcError::auth_required()),
            "authenticate" | "logout" => Ok(json!({})),
            "_probe/echo" => Ok(call.params().clone()),
            "_probe/drop" => return,
            _ => Err(RpcError::method_not_found()),
        };
        call.respond(result);
    }
}

/// The probe, with the capabilities that bring rules of their own.
pub struct Capable;

impl AgentFactory for Capable {
    fn describe(&self) -> Result<Description, BoxError> {
        let sessions = json!({"options": {}, "additionalDirectories": {}, "systemPrompt": {}});
        let capabilities = json!({
            "sessionCapabilities": sessions, "mcpCapabilities": {"sse": true}, "auth": {"status": {}}, "quota": {},
        });
        let logins = json!([{"id": "key", "name": "Key"}, {"id": "shell", "name": "Shell", "type": "terminal"}]);
        Ok(Description::new("probe", "1")
            .with_field("authMethods", logins)
            .with_field("agentCapabilities", capabilities))
    }

    fn start(&self, context: Context) -> Result<Box<dyn Agent>, BoxError> {
        Probe.start(context)
    }

    fn call(&self, call: Call) {
        let result = match call.method() {
            "auth/status" => json!({"state": "not_required"}),
            "session/options" => settings("ask", "small"),
            _ => json!({}),
        };
        call.respond(Ok(result));
    }
}

fn settings(mode: &str, model: &str) -> Value {
    let modes = json!([{"id": "ask", "name": "Ask"}, {"id": "code", "name": "Code"}]);
    let models = json!([{"value": "small", "name": "Small"}, {"value": "large", "name": "Large"}]);
    json!({
        "modes": {"currentModeId": mode, "availableModes": modes},
        "configOptions": [{"id": "model", "name": "Model", "type": "select", "currentValue": model, "options": models}],
    })
}

struct Probing {
    counter: Counter,
    context: Context,
}

impl Agent for Probing {
    fn concurrency(&self) -> usize {
        usize::MAX
    }

    fn prompt(&mut self, prompt: Prompt, turn: Turn) {
        let text = prompt.text();
        let (command, rest) = text.split_once(' ').unwrap_or((&text, ""));
        let argument: Value = serde_json::from_str(rest).unwrap_or_default();
        match command {
            "fail" => turn.fail("out of cheese"),
            "silence" => drop(turn.start(|work| Err(work.recv().unwrap_err().into()))),
            "login" => turn.fail(RpcError::auth_required()),
            "die" => _ = turn.start(die_and_wait(self.context.clone())),
            "fields" => {
                turn.answer(Answer::default().with_field("_meta", prompt.fields().clone().into()))
            }
            // What a wrapped agent would be told of a choice shows only in `Debug`.
            "approve" => drop(turn.start(|work| {
                Ok(format!("{:?}", work.approve(&ToolCall::new("x").sensitive())?).into())
            })),
            // A list of `[update, meta]`.
            "emit" => drop(turn.start(move |work| {
                for pair in argument.as_array().unwrap() {
                    work.update_json(
                        &pair[0].to_string(),
                        pair.get(1).map(Value::to_string).as_deref(),
                    )?;
                }
                Ok(Answer::default())
            })),
            // `[method, params]`, for the client.
            "request" => drop(turn.start(move |work| {
                work.say("asking")?;
                let result = work.request(argument[0].as_str().unwrap(), argument[1].clone());
                let outcome = result.unwrap_or_else(|error| json!({"error": error.to_string()}));
                Ok(Answer::default().with_field("_meta", outcome))
            })),
            _ => self.counter.prompt(prompt, turn),
        }
    }

    fn message(&mut self, turn: TurnId, message: Message) {
        self.counter.message(turn, message);
    }

    fn turn_ended(&mut self, turn: TurnId, outcome: Outcome) {
        self.counter.turn_ended(turn, outcome);
    }

    fn call(&mut self, call: Call) {
        let text = |name: &str| call.params()[name].as_str().unwrap_or_default();
        let result = match call.method() {
            "session/set_mode" => {
                self.context
                    .set_settings(&settings(text("modeId"), "small"))
                    .unwrap();
                let update = json!({"sessionUpdate": "current_mode_update", "currentModeId": text("modeId")});
                self.context.update(&update).unwrap();
                Ok(json!({}))
            }
            "session/set_config_option" if text("configId") != "model" => {
                Err(RpcError::new(RpcError::INVALID_PARAMS, "no such option"))
            }
            "session/set_config_option" => {
                let settings = settings("ask", text("value"));
                self.context.set_settings(&settings).unwrap();
                Ok(json!({"configOptions": settings["configOptions"]}))
            }
            "_probe/echo" => Ok(call.params().clone()),
            "_probe/settings" => Ok(self.context.set_settings(call.params()).is_ok().into()),
            "_probe/setup" => Ok(self.context.setup().into()),
            "_probe/notify" => {
                Ok(json!({"sent": self.context.notify("_probe/news", json!({"n": 1})).is_ok()}))
            }
            _ => Err(RpcError::method_not_found()),
        };
        call.respond(result);
    }
}

fn die_and_wait(context: Context) -> impl FnOnce(&rejoin::Work) -> Result<Answer, BoxError> {
    move |work| {
        context.die("a cosmic ray");
        Err(work.recv().unwrap_err().into())
    }
}
