//! Where the secrets are, and what the records are without them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::secrets::Secrets;
use super::walk;
use crate::journal::{Entry, Record};

/// One text of one record.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Site {
    pub(super) offset: u64,
    pub(super) is_meta: bool,
    /// Where it starts in the JSON.
    pub(super) at: usize,
}

/// A secret, or a piece of one, in a text without its escapes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Cut {
    pub(super) start: usize,
    /// The first piece leaves the marker, and the others leave nothing.
    pub(super) is_first: bool,
    pub(super) end: usize,
}

#[derive(Default)]
pub(in crate::host) struct Edits {
    pub(super) cuts: BTreeMap<Site, BTreeSet<Cut>>,
    /// How many texts have a secret, but may not change.
    pub(super) fixed: u64,
}

impl Edits {
    /// How many markers they leave.
    pub(super) fn places(&self) -> u64 {
        let cuts = self.cuts.values().flat_map(merged);
        cuts.filter(|cut| cut.is_first).count() as u64
    }

    /// The record's new payload and meta, if it changes.
    pub(super) fn texts_of(&self, record: &Record<'_>) -> Option<[String; 2]> {
        let start = |offset| Site {
            offset,
            is_meta: false,
            at: 0,
        };
        let sites = (self.cuts).range(start(record.offset.0)..start(record.offset.0 + 1));
        sites.clone().next()?;
        let texts = [(record.entry.payload, false), (record.entry.meta, true)];
        Some(texts.map(|(json, is_meta)| {
            let (mut edited, mut done, mut text) = (String::new(), 0, String::new());
            for (site, cuts) in sites.clone().filter(|(site, _)| site.is_meta == is_meta) {
                edited.push_str(&json[done..site.at]);
                done = walk::read(json, site.at, &mut text);
                edited.push_str(&Value::from(without(&text, cuts)).to_string());
            }
            edited + &json[done..]
        }))
    }

    /// Shows `look` the record without its secrets.
    pub(in crate::host) fn with<T>(
        &self,
        record: &Record<'_>,
        look: impl FnOnce(&Record<'_>) -> T,
    ) -> T {
        let Some([payload, meta]) = &self.texts_of(record) else {
            return look(record);
        };
        let entry = Entry {
            payload,
            meta,
            ..record.entry
        };
        look(&Record { entry, ..*record })
    }
}

/// Secrets that overlap leave one marker.
fn merged(cuts: &BTreeSet<Cut>) -> Vec<Cut> {
    let mut merged: Vec<Cut> = Vec::new();
    for cut in cuts {
        match merged.last_mut().filter(|last| cut.start < last.end) {
            Some(last) => last.end = last.end.max(cut.end),
            None => merged.push(*cut),
        }
    }
    merged
}

fn without(text: &str, cuts: &BTreeSet<Cut>) -> String {
    let (mut kept, mut done) = (String::new(), 0);
    for cut in merged(cuts) {
        kept.push_str(&text[done..cut.start]);
        kept.extend(cut.is_first.then_some(Secrets::MARKER));
        done = cut.end;
    }
    kept + &text[done..]
}
