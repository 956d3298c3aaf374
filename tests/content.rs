//! A prompt takes exactly the content blocks that the official ACP types take.
#![allow(missing_docs)]

use agent_client_protocol_schema::v1::ContentBlock;
use fastrand::Rng;
use rejoin::Prompt;
use serde::Deserialize;
use serde_json::{Value, json};

const TYPES: [&str; 7] = [
    "text",
    "image",
    "audio",
    "resource_link",
    "resource",
    "video",
    "Text",
];
const FIELDS: [&str; 13] = [
    "text",
    "data",
    "mimeType",
    "mime_type",
    "uri",
    "name",
    "blob",
    "size",
    "title",
    "description",
    "annotations",
    "_meta",
    "unknown",
];

fn any_value(random: &mut Rng) -> Value {
    match random.u8(..16) {
        0 => Value::Null,
        1 => json!(random.u8(..6)),
        2 => json!(-1.5),
        3 => json!(true),
        4 => json!([null, "a", "b", null]),
        5 => json!({"audience": ["user", 7], "priority": "high"}),
        6 => json!(""),
        _ => json!("a"),
    }
}

fn any_object(random: &mut Rng) -> Value {
    let mut object = json!({});
    for field in FIELDS {
        if random.u8(..3) > 0 {
            object[field] = any_value(random);
        }
    }
    object
}

fn any_block(random: &mut Rng) -> Value {
    if random.u8(..20) == 0 {
        return any_value(random);
    }
    let mut block = any_object(random);
    match random.u8(..10) {
        0 => {}
        1 => block["type"] = any_value(random),
        _ => block["type"] = json!(TYPES[random.usize(..TYPES.len())]),
    }
    match random.u8(..5) {
        0 => {}
        1 => block["resource"] = any_value(random),
        _ => block["resource"] = any_object(random),
    }
    block
}

fn compare(block: &Value) -> bool {
    let official = block.is_object() && ContentBlock::deserialize(block).is_ok();
    let ours = Prompt::from_blocks(vec![block.clone()]).is_ok();
    assert_eq!(ours, official, "{block}");
    ours
}

#[test]
fn random_blocks_are_taken_or_refused_as_by_the_official_types() {
    let mut random = Rng::with_seed(1);
    let taken = (0..20_000)
        .filter(|_| compare(&any_block(&mut random)))
        .count();
    assert!((1_000..19_000).contains(&taken), "{taken}");
}

#[test]
fn so_is_a_resource_that_is_written_as_an_array() {
    let items = [json!("a"), Value::Null, json!(1)];
    for len in 0..=5 {
        for choice in 0..3_usize.pow(len) {
            let resource: Vec<_> = (0..len)
                .map(|place| &items[choice / 3_usize.pow(place) % 3])
                .collect();
            compare(&json!({"type": "resource", "resource": resource}));
        }
    }
}
