//! Reads a peer's JSON into a `Value` without `serde_json`'s escape hatch.
//!
//! `Value` takes one private key as an order to parse the string under it. Each such string starts with a fresh depth
//! budget, so a short line could nest deeply enough to overflow the stack.

use std::fmt;

use serde::de::{Deserialize, DeserializeOwned, Deserializer, Error, MapAccess, SeqAccess, Visitor};

const PRIVATE: &str = "$serde_json::private";

pub(crate) fn from_str<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    // The key is either spelled out or hidden by an escape.
    if text.contains(PRIVATE) || text.contains("\\u") {
        serde_json::from_str::<Plain>(text)?;
    }
    serde_json::from_str(text)
}

/// Any JSON that has no private key.
struct Plain;

impl<'de> Deserialize<'de> for Plain {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_any(Self)
    }
}

macro_rules! scalars {
    ($($visit:ident($($scalar:ty)?)),*) => {
        $(fn $visit<E>(self $(, _: $scalar)?) -> Result<Self, E> {
            Ok(self)
        })*
    };
}

impl<'de> Visitor<'de> for Plain {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    scalars!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self, A::Error> {
        while let Some((name, Self)) = members.next_entry::<String, Self>()? {
            // A host that turns on `arbitrary_precision` is handed its numbers under a private key too.
            if name.strip_prefix(PRIVATE) == Some("::RawValue") {
                return Err(A::Error::custom("a key is reserved"));
            }
        }
        Ok(self)
    }
}
