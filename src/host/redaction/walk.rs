//! Goes through the texts of a record's JSON, which the journal has checked.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::transcript::strings::unescape;

/// Below these keys the names and the values are an agent's or a tool's own.
const OPEN_KEYS: [&str; 5] = ["rawInput", "rawOutput", "_meta", "data", "fields"];
/// Their values say what a record means, or whose the session is.
const FIXED_KEYS: [&str; 9] = [
    "sessionUpdate",
    "type",
    "kind",
    "status",
    "priority",
    "outcome",
    "stopReason",
    "agent",
    "owner",
];

/// A key, a string or a number.
pub(super) struct Text<'a> {
    /// Where it starts in the JSON.
    pub(super) at: usize,
    pub(super) text: &'a str,
    /// For a string, the latest key, and a hash of all that lead to it.
    pub(super) place: Option<(&'a str, u64)>,
    /// The session would no longer work if it changed.
    pub(super) is_fixed: bool,
}

#[derive(Clone, Copy)]
struct Level {
    path: u64,
    is_open: bool,
    /// Only in a tool's input and output may a number become a string.
    is_raw: bool,
    is_fixed: bool,
}

impl Level {
    fn below(self, key: &str) -> Self {
        Self {
            path: hash((self.path, key)),
            is_open: self.is_open || OPEN_KEYS.contains(&key),
            is_raw: self.is_raw || matches!(key, "rawInput" | "rawOutput"),
            is_fixed: !self.is_open && FIXED_KEYS.contains(&key),
        }
    }
}

pub(super) fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// `is_open` says that nothing in the JSON is the library's or the protocol's.
pub(super) fn walk(json: &str, is_open: bool, mut look: impl FnMut(Text<'_>)) {
    let top = Level {
        path: 0,
        is_open,
        is_raw: false,
        is_fixed: false,
    };
    let (mut objects, mut level, mut at) = (Vec::new(), top, 0);
    let (mut key, mut buffer) = (String::new(), String::new());
    while let Some(byte) = json.as_bytes().get(at) {
        let mut end = at + 1;
        match byte {
            b'{' => objects.push(level),
            b'}' => level = objects.pop().unwrap_or(top),
            b'"' | b'-' | b'0'..=b'9' => {
                end = read(json, at, &mut buffer);
                let is_key = json[end..].trim_ascii_start().starts_with(':');
                let object = objects.last().unwrap_or(&top);
                if *byte == b'"' || level.is_raw {
                    look(Text {
                        at,
                        text: &buffer,
                        place: (!is_key && *byte == b'"').then_some((key.as_str(), level.path)),
                        is_fixed: if is_key {
                            !object.is_open
                        } else {
                            level.is_fixed
                        },
                    });
                }
                if is_key {
                    level = object.below(&buffer);
                    std::mem::swap(&mut key, &mut buffer);
                }
            }
            _ => {}
        }
        at = end;
    }
}

/// Reads the string or the number that starts at `at`, and returns where it ends.
pub(super) fn read(json: &str, at: usize, text: &mut String) -> usize {
    text.clear();
    let rest = match json[at..].strip_prefix('"') {
        Some(string) => unescape(string, text).0,
        None => {
            let rest = json[at..].trim_start_matches(|c| "0123456789+-.eE".contains(c));
            text.push_str(&json[at..json.len() - rest.len()]);
            rest
        }
    };
    json.len() - rest.len()
}
