//! Holds every frame of version 2 against the official JSON schema, which is that of the TypeScript
//! SDK 2.12.1.

use std::collections::HashMap;
use std::sync::LazyLock;

use boon::{Compiler, SchemaIndex, Schemas};
use serde_json::Value;

const NAME: &str = "urn:acp";

struct Official {
    schemas: Schemas,
    /// By method, and by whether it is that method's result.
    messages: HashMap<(String, bool), SchemaIndex>,
    error: SchemaIndex,
    update_kinds: Vec<Value>,
}

static OFFICIAL: LazyLock<Official> = LazyLock::new(|| {
    let text = include_str!("vendor/acp-v2/schema.unstable.json");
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
    let updates = document["$defs"]["SessionUpdate"]["anyOf"]
        .as_array()
        .unwrap();
    let kind = |update: &Value| update["properties"]["sessionUpdate"]["const"].clone();
    Official {
        error: compile("Error"),
        update_kinds: updates.iter().map(kind).collect(),
        schemas,
        messages,
    }
});

fn check(value: &Value, schema: SchemaIndex) {
    if let Err(flaw) = OFFICIAL.schemas.validate(value, schema) {
        panic!("{value} breaks the schema: {flaw:#}");
    }
}

pub fn check_call(method: &str, params: &Value) {
    if !method.starts_with('_') {
        check(params, OFFICIAL.messages[&(method.to_owned(), false)]);
    }
    // The schema lets any unknown kind pass, so also one of version 1.
    let kind = &params["update"]["sessionUpdate"];
    let is_extension = kind.as_str().is_none_or(|kind| kind.starts_with('_'));
    assert!(
        is_extension || OFFICIAL.update_kinds.contains(kind),
        "{kind}"
    );
}

pub fn check_response(method: &str, frame: &Value) {
    let schema = OFFICIAL.messages.get(&(method.to_owned(), true));
    match (frame.get("result"), frame.get("error")) {
        (Some(result), None) => schema.into_iter().for_each(|schema| check(result, *schema)),
        (None, Some(error)) => check(error, OFFICIAL.error),
        _ => panic!("a response has a result or an error: {frame}"),
    }
}

#[test]
#[should_panic(expected = "breaks the schema")]
fn a_chunk_with_no_message_id_is_refused() {
    let content = serde_json::json!({"type": "text", "text": "x"});
    let update = serde_json::json!({"sessionUpdate": "agent_message_chunk", "content": content});
    check_call(
        "session/update",
        &serde_json::json!({"sessionId": "s", "update": update}),
    );
}
