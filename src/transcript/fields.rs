//! Reads a JSON object without building its values, and forgives those of the wrong type.

use std::borrow::{Borrow, Cow};
use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::strings::read_string;

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl Borrow<str> for Text<'_> {
    fn borrow(&self) -> &str {
        &self.0
    }
}

/// What is no object has no fields, and `null` counts as absent.
#[derive(Default)]
pub(super) struct Fields<'a>(BTreeMap<Text<'a>, &'a RawValue>);

impl<'a> Fields<'a> {
    pub(super) fn of(json: &'a str) -> Self {
        Self(serde_json::from_str(json).unwrap_or_default())
    }

    pub(super) fn raw(&self, name: &str) -> Option<&'a RawValue> {
        self.0.get(name).copied().filter(|raw| raw.get() != "null")
    }

    pub(super) fn object(&self, name: &str) -> Self {
        self.raw(name)
            .map(|raw| Self::of(raw.get()))
            .unwrap_or_default()
    }

    pub(super) fn list(&self, name: &str) -> Option<Vec<&'a RawValue>> {
        serde_json::from_str(self.raw(name)?.get()).ok()
    }

    pub(super) fn text(&self, name: &str) -> Option<Cow<'a, str>> {
        text_of(self.raw(name)?.get())
    }

    pub(super) fn string(&self, name: &str) -> Option<String> {
        self.text(name).map(Cow::into_owned)
    }

    pub(super) fn number(&self, name: &str) -> Option<u64> {
        self.raw(name)?.get().parse().ok()
    }

    pub(super) fn holds(&self, name: &str) -> bool {
        self.raw(name).is_some_and(|raw| raw.get() == "true")
    }
}

/// A JSON string's text. One with half of a surrogate pair keeps its escapes.
pub(super) fn text_of(json: &str) -> Option<Cow<'_, str>> {
    let inside = json.strip_prefix('"')?.strip_suffix('"')?;
    Some(serde_json::from_str(json).map_or(inside.into(), |Text(text)| text))
}

/// A chunk of text in one of the spellings that nearly all records have.
pub(super) struct UsualChunk<'a> {
    pub(super) is_thought: bool,
    pub(super) id: Option<&'a str>,
    pub(super) text: &'a str,
}

impl<'a> UsualChunk<'a> {
    /// Several times faster than [`Fields`], to which it leaves any other record.
    #[inline]
    pub(super) fn of(payload: &'a str, buffer: &'a mut String) -> Option<Self> {
        const ID: &str = r#","messageId":""#;
        let rest = payload.strip_prefix(r#"{"sessionUpdate":"agent_"#)?;
        let (is_thought, mut rest) = match rest.strip_prefix(r#"message_chunk""#) {
            Some(rest) => (false, rest),
            None => (true, rest.strip_prefix(r#"thought_chunk""#)?),
        };
        let id_in = |json: &'a str| {
            let (id, rest) = json.strip_prefix(ID)?.split_once('"')?;
            (!id.contains('\\')).then_some((id, rest))
        };
        let mut id = None;
        if let Some((own, after)) = id_in(rest) {
            (id, rest) = (Some(own), after);
        }
        let rest = rest.strip_prefix(r#","content":{"type":"text","text":""#)?;
        let (text, rest) = read_string(rest, buffer)?;
        let mut rest = rest.strip_prefix('}')?;
        if let Some((own, after)) = id_in(rest) {
            (id, rest) = (Some(own), after);
        }
        (rest == "}").then_some(Self {
            is_thought,
            id,
            text,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_usual_chunk_reads_as_serde_json_reads_it() {
        let texts = ["", "a", "é\n", "\\", "\"}", r#""},"messageId":"x"#];
        let mut taken = 0;
        for (text, other) in texts
            .iter()
            .flat_map(|text| texts.map(|other| (text, other)))
        {
            let (name, content) = ("agent_thought_chunk", json!({"type": "text", "text": text}));
            for update in [
                json!({"sessionUpdate": name, "content": content}),
                json!({"sessionUpdate": name, "content": content, "messageId": other}),
                json!({"sessionUpdate": name, "messageId": other, "content": content}),
                json!({"sessionUpdate": name, "content": content, "more": {"text": other}}),
                json!({"sessionUpdate": name, "content": content, "more": other}),
            ] {
                if let Some(chunk) = UsualChunk::of(&update.to_string(), &mut String::new()) {
                    assert!(chunk.is_thought && chunk.text == *text, "{update}");
                    assert_eq!(chunk.id, update.get("messageId").and_then(Value::as_str));
                    taken += 1;
                }
            }
        }
        assert_eq!(taken, texts.len() * (texts.len() + 2 * 2));
    }
}
