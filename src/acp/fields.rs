//! Edits of JSON that a peer wrote. What has not the expected shape is left alone.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;

pub(super) fn take(object: &mut Value, name: &str) -> Option<Value> {
    object.as_object_mut()?.shift_remove(name)
}

pub(super) fn set(object: &mut Value, name: &str, value: impl Into<Value>) {
    if let Some(members) = object.as_object_mut() {
        members.insert(name.to_owned(), value.into());
    }
}

#[cfg(feature = "acp-v2")]
pub(super) fn set_if_missing(object: &mut Value, name: &str, value: impl Into<Value>) {
    if object[name].is_null() {
        set(object, name, value);
    }
}

#[cfg(feature = "acp-v2")]
pub(super) fn rename(object: &mut Value, from: &str, to: &str) {
    if let Some(value) = take(object, from) {
        set(object, to, value);
    }
}

pub(super) fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn list_mut<'a>(object: &'a mut Value, name: &str) -> &'a mut [Value] {
    match object.get_mut(name) {
        Some(Value::Array(items)) => items,
        _ => &mut [],
    }
}

/// Null if it cannot be read.
pub(super) fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_default()
}

/// Stands for text of any length in a table whose size must have a bound.
pub(super) fn fingerprint(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
