//! The params of a JSON call. No error quotes a value, which may be a session's text.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::boundary::parse;
use super::status::{Failure, Result};

pub(super) struct Params(BTreeMap<String, Box<RawValue>>);

impl Params {
    /// A misspelt name is refused before anything is done, since it may be `dryRun`.
    pub(super) fn parse(json: &str, known: &[&str]) -> Result<Self> {
        let params = Self(parse(json)?);
        match params.0.keys().find(|name| !known.contains(&name.as_str())) {
            Some(name) => Err(Failure::invalid(format!(
                "unknown param {name:.64?}, expected one of {known:?}"
            ))),
            None => Ok(params),
        }
    }

    /// Its JSON text, as it was given.
    pub(super) fn raw(&self, name: &str) -> Result<&str> {
        (self.0.get(name).map(|raw| raw.get())).ok_or_else(|| missing(name))
    }

    pub(super) fn optional<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        serde_json::from_str(self.0.get(name).map_or("null", |raw| raw.get()))
            .map_err(|_| Failure::invalid(format!("the param `{name}` has a wrong value")))
    }

    /// Like `optional`, but `null` is a wrong value, for a param whose absence widens a call.
    pub(super) fn present<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let is_given = self.0.contains_key(name);
        is_given.then(|| self.required(name)).transpose()
    }

    pub(super) fn required<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        self.optional(name)?.ok_or_else(|| missing(name))
    }
}

fn missing(name: &str) -> Failure {
    Failure::invalid(format!("the param `{name}` is missing"))
}
