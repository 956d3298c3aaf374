//! Any bytes as a file to import, and each of their lines as a payload in a sound one.
#![no_main]

use std::fmt::Write;

const KINDS: [&str; 8] = [
    "session_update",
    "turn_started",
    "turn_completed",
    "turn_accepted",
    "permission_requested",
    "permission_resolved",
    "session_settings",
    "rejoin.agent_session",
];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    rejoin::fuzzing::import(bytes);
    let lines: Vec<_> = bytes
        .split(|byte| *byte == b'\n')
        .filter_map(<[u8]>::split_first)
        .collect();
    let mut file = format!(
        r#"{{"export":{{"version":1,"sessionId":"s","records":{}}},"offset":1,"ts":1,"kind":"session_created","taint":"system","payload":{{"cwd":"/"}}}}"#,
        lines.len() + 1
    );
    for (offset, (choice, payload)) in (2..).zip(lines) {
        let (kind, turn) = (KINDS[usize::from(choice % 8)], choice / 8 % 4 + 1);
        let taint = ["user", "agent", "external", "system"][usize::from(choice / 32 % 4)];
        let payload = String::from_utf8_lossy(payload);
        let _never_fails = write!(
            file,
            "\n{{\"offset\":{offset},\"ts\":1,\"kind\":\"{kind}\",\"taint\":\"{taint}\",\"turnId\":{turn},\"payload\":{payload}}}"
        );
    }
    rejoin::fuzzing::import(file.as_bytes());
});
