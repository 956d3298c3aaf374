//! Holds every frame against the official JSON schemas, which are those of the TypeScript SDK 2.14.0.

use std::collections::HashMap;
use std::sync::LazyLock;

use boon::{Compiler, SchemaIndex, Schemas};
use serde_json::Value;

const NAME: &str = "urn:acp";

pub struct Official {
    schemas: Schemas,
    /// By method, and by whether it is that method's result.
    messages: HashMap<(String, bool), SchemaIndex>,
    error: SchemaIndex,
    update_kinds: Vec<Value>,
}

pub static V1: LazyLock<Official> =
    LazyLock::new(|| compile(include_str!("vendor/acp/v1.unstable.json")));
pub static V2: LazyLock<Official> =
    LazyLock::new(|| compile(include_str!("vendor/acp/v2.unstable.json")));

fn compile(text: &str) -> Official {
    let document: Value = serde_json::from_str(text).unwrap();
    let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
    compiler.add_resource(NAME, document.clone()).unwrap();
    let mut compile = |name: &str| {
        let place = format!("{NAME}#/$defs/{name}");
        compiler.compile(&place, &mut schemas).unwrap()
    };
    let mut messages = HashMap::new();
    for (name, definition) in document["$defs"].as_object().unwrap() {
        if let Some(method) = definition["x-method"].as_str() {
            messages.insert(
                (method.to_owned(), name.ends_with("Response")),
                compile(name),
            );
        }
    }
    let updates = &document["$defs"]["SessionUpdate"];
    let updates = updates["anyOf"]
        .as_array()
        .or(updates["oneOf"].as_array())
        .unwrap();
    let kind = |update: &Value| update["properties"]["sessionUpdate"]["const"].clone();
    Official {
        error: compile("Error"),
        update_kinds: updates.iter().map(kind).collect(),
        schemas,
        messages,
    }
}

impl Official {
    fn check(&self, value: &Value, schema: SchemaIndex) {
        if let Err(flaw) = self.schemas.validate(value, schema) {
            panic!("{value} breaks the schema: {flaw:#}");
        }
    }

    pub fn check_call(&self, method: &str, is_request: bool, params: &Value) {
        if !method.starts_with('_') {
            assert_eq!(
                is_request,
                self.messages.contains_key(&(method.to_owned(), true)),
                "{method}"
            );
            self.check(params, self.messages[&(method.to_owned(), false)]);
        }
        // Version 2 lets any unknown kind pass, so also one of version 1.
        let kind = &params["update"]["sessionUpdate"];
        let is_extension = kind.as_str().is_none_or(|kind| kind.starts_with('_'));
        assert!(is_extension || self.update_kinds.contains(kind), "{kind}");
    }

    pub fn check_response(&self, method: &str, frame: &Value) {
        let schema = self.messages.get(&(method.to_owned(), true));
        match (frame.get("result"), frame.get("error")) {
            (Some(result), None) => schema
                .into_iter()
                .for_each(|schema| self.check(result, *schema)),
            (None, Some(error)) => self.check(error, self.error),
            _ => panic!("a response has a result or an error: {frame}"),
        }
    }
}

#[test]
#[should_panic(expected = "breaks the schema")]
fn a_chunk_with_no_message_id_is_refused() {
    let content = serde_json::json!({"type": "text", "text": "x"});
    let update = serde_json::json!({"sessionUpdate": "agent_message_chunk", "content": content});
    V2.check_call(
        "session/update",
        false,
        &serde_json::json!({"sessionId": "s", "update": update}),
    );
}
