//! Holds every standard frame against the official ACP types.

use agent_client_protocol_schema::v1 as acp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// The official types skip an optional field that is malformed, so each one must also come out
/// again.
fn decode<T: DeserializeOwned + Serialize>(sent: &Value) {
    let decoded: T =
        serde_json::from_value(sent.clone()).unwrap_or_else(|error| panic!("{error} in {sent}"));
    let kept = serde_json::to_value(decoded).unwrap();
    for (name, value) in sent.as_object().unwrap() {
        assert!(
            value.is_null() || kept.get(name).is_some(),
            "the schema drops `{name}` of {sent}"
        );
        assert_eq!(
            value.as_array().map(Vec::len),
            kept[name].as_array().map(Vec::len),
            "`{name}` of {sent}"
        );
    }
}

pub fn check_call(method: &str, is_request: bool, params: &Value) {
    let (check, needs_id): (fn(&Value), _) = match method {
        "session/update" => (decode::<acp::SessionNotification>, false),
        "$/cancel_request" => (decode::<acp::CancelRequestNotification>, false),
        "session/request_permission" => (decode::<acp::RequestPermissionRequest>, true),
        "fs/read_text_file" => (decode::<acp::ReadTextFileRequest>, true),
        "fs/write_text_file" => (decode::<acp::WriteTextFileRequest>, true),
        "terminal/create" => (decode::<acp::CreateTerminalRequest>, true),
        _ => {
            return assert!(
                method.starts_with('_'),
                "{method} is neither standard nor an extension"
            );
        }
    };
    assert_eq!(is_request, needs_id, "{method}");
    check(params);
}

pub fn check_response(method: &str, frame: &Value) {
    let result = match (frame.get("result"), frame.get("error")) {
        (Some(result), None) => result,
        (None, Some(error)) => return decode::<acp::Error>(error),
        _ => panic!("a response has a result or an error: {frame}"),
    };
    match method {
        "initialize" => decode::<acp::InitializeResponse>(result),
        "authenticate" => decode::<acp::AuthenticateResponse>(result),
        "logout" => decode::<acp::LogoutResponse>(result),
        "session/new" => decode::<acp::NewSessionResponse>(result),
        "session/load" | "_raxol/session.load" => decode::<acp::LoadSessionResponse>(result),
        "session/resume" => decode::<acp::ResumeSessionResponse>(result),
        "session/list" => decode::<acp::ListSessionsResponse>(result),
        "session/close" => decode::<acp::CloseSessionResponse>(result),
        "session/delete" => decode::<acp::DeleteSessionResponse>(result),
        "session/prompt" => decode::<acp::PromptResponse>(result),
        "session/set_mode" => decode::<acp::SetSessionModeResponse>(result),
        "session/set_config_option" => decode::<acp::SetSessionConfigOptionResponse>(result),
        _ => {}
    }
}
