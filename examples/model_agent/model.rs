//! Streams one chat completion: a POST that is answered with server-sent events.

use std::io::BufRead;
use std::net::Shutdown;

use rejoin::serde_json::{self, Value, json};
use rejoin::{BoxError, StopReason, Work};

use crate::http;

#[derive(Clone)]
pub struct Model {
    address: String,
    name: String,
}

#[derive(Default)]
pub struct Reply {
    text: String,
    pub calls: Vec<FunctionCall>,
    pub stop_reason: StopReason,
}

#[derive(Default)]
pub struct FunctionCall {
    pub id: String,
    pub name: String,
    pub arguments: String,
}

impl Model {
    pub fn new(address: &str, name: &str) -> Self {
        Self {
            address: address.into(),
            name: name.into(),
        }
    }

    /// The reply's text goes to the session as it comes.
    pub fn stream(
        &self,
        work: &Work,
        messages: &[Value],
        tools: &Value,
    ) -> Result<Reply, BoxError> {
        let failed = |error| format!("the model at {}: {error}", self.address);
        let socket = http::connect(&self.address).map_err(failed)?;
        // A cancel cannot interrupt a read, so it closes the socket under it. The guard removes the
        // hook, and its descriptor, when this request is over.
        let closer = socket.try_clone()?;
        let _guard = work.on_cancel_scoped(move || drop(closer.shutdown(Shutdown::Both)));

        let body =
            json!({"model": self.name, "stream": true, "messages": messages, "tools": tools});
        let body = body.to_string();
        let events = http::post(socket, &self.address, "/v1/chat/completions", &body);
        let mut reply = Reply::default();
        for line in events.map_err(failed)?.lines() {
            match line.map_err(failed)?.strip_prefix("data:").map(str::trim) {
                Some("[DONE]") => return Ok(reply),
                Some(event) => reply.add(work, &serde_json::from_str(event)?)?,
                None => {}
            }
        }
        Err("the model's stream broke off".into())
    }
}

impl Reply {
    pub fn message(&self) -> Value {
        let mut message = json!({"role": "assistant", "content": self.text});
        if !self.calls.is_empty() {
            let calls = self.calls.iter().map(|call| {
                let function = json!({"name": call.name, "arguments": call.arguments});
                json!({"id": call.id, "type": "function", "function": function})
            });
            message["tool_calls"] = calls.collect();
        }
        message
    }

    fn add(&mut self, work: &Work, event: &Value) -> Result<(), BoxError> {
        if let Some(message) = event["error"]["message"].as_str() {
            return Err(message.into());
        }
        let choice = &event["choices"][0];
        let text = text_of(&choice["delta"]["content"]);
        if !text.is_empty() {
            work.say(text)?;
            self.text += text;
        }
        // A call comes in pieces, each with the call's index.
        for piece in choice["delta"]["tool_calls"]
            .as_array()
            .into_iter()
            .flatten()
        {
            let index = piece["index"].as_u64().unwrap_or(0) as usize;
            if index == self.calls.len() {
                self.calls.push(FunctionCall::default());
            }
            let call = self.calls.get_mut(index).ok_or("a tool call is missing")?;
            call.id += text_of(&piece["id"]);
            call.name += text_of(&piece["function"]["name"]);
            call.arguments += text_of(&piece["function"]["arguments"]);
        }
        if choice["finish_reason"] == "length" {
            self.stop_reason = StopReason::MaxTokens;
        }
        Ok(())
    }
}

fn text_of(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
