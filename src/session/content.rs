//! Recognizes the content blocks of ACP version 1.

use serde_json::Value;

/// Only the required fields count. The official types read a malformed optional one as absent.
pub(super) fn is_content_block(block: &Value) -> bool {
    match block["type"].as_str() {
        Some("text") => has_strings(block, &["text"]),
        Some("image" | "audio") => has_strings(block, &["data", "mimeType"]),
        Some("resource_link") => has_strings(block, &["name", "uri"]),
        Some("resource") => is_resource(&block["resource"]),
        _ => false,
    }
}

fn is_resource(resource: &Value) -> bool {
    match resource.as_array().map(Vec::as_slice) {
        // The official types also read the fields by position, so release 0.1 took this.
        Some([first, second, uri] | [first, second, uri, _]) => {
            uri.is_string() && (first.is_string() || second.is_string())
        }
        _ => has_strings(resource, &["uri", "text"]) || has_strings(resource, &["uri", "blob"]),
    }
}

fn has_strings(object: &Value, names: &[&str]) -> bool {
    names.iter().all(|name| object[name].is_string())
}
