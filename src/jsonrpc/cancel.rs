//! The params of `$/cancel_request`.

use std::collections::HashMap;

use serde_json::value::RawValue;

/// The line that withdraws a request of ours.
pub(crate) fn cancel_request(id: u64) -> String {
    super::message::call(
        None,
        "$/cancel_request",
        &serde_json::json!({"requestId": id}),
    )
}

/// The `requestId` as JSON text, since a `Value` would round a long number.
pub(crate) fn cancelled_id(params: &str) -> Option<&str> {
    let members: HashMap<String, &RawValue> = serde_json::from_str(params).ok()?;
    members.get("requestId").map(|id| id.get())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_id_keeps_its_text() {
        for id in ["123456789012345678901234567890", r#""\u0061""#, "null"] {
            let params = format!(r#"{{"other":1,"requestId": {id} }}"#);
            assert_eq!(cancelled_id(&params), Some(id));
        }
        for params in ["{}", "null", "[1]"] {
            assert_eq!(cancelled_id(params), None);
        }
    }
}
