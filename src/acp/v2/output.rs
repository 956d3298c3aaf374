//! Writes the frames of one record. Only the last has the record's offset, and each one before it
//! can be applied twice. So a client that loses its connection among them resumes at that record,
//! and is none the worse.

use serde_json::Value;

use crate::acp::fields::{parse, set};
use crate::acp::frames::{Frames, write_unplaced};
use crate::acp::merge::Merger;
use crate::acp::stock::sub_session;
use crate::id::SessionId;
use crate::journal::{Entry, Record};
use crate::session::kind;

/// In the `_meta` of a sub-agent's frame: the session whose offset it has.
const ROOT_SESSION: &str = "rejoin.rootSession";

pub(super) struct Output {
    session: SessionId,
    frames: Frames,
    /// The client gets a frame for every offset.
    is_offset_aware: bool,
    /// Only during a stock client's history.
    merger: Option<Merger>,
}

impl Output {
    pub(super) fn new(session: &SessionId, is_offset_aware: bool, merges: bool) -> Self {
        Self {
            session: session.clone(),
            frames: Frames::new(session),
            is_offset_aware,
            merger: merges.then(Merger::default),
        }
    }

    pub(super) fn stop_merging(&mut self, out: &mut Vec<u8>) {
        self.flush(out);
        self.merger = None;
    }

    fn flush(&mut self, out: &mut Vec<u8>) {
        if let Some(merger) = &mut self.merger {
            merger.flush(&self.frames, out);
        }
    }

    /// An update with no offset. `child` is the JSON text of a sub-agent's session id.
    pub(super) fn unplaced(&mut self, out: &mut Vec<u8>, child: Option<&str>, update: &Value) {
        self.flush(out);
        write_unplaced(out, &self.session, child, update);
    }

    /// The update that ends a record's frames.
    #[inline]
    pub(super) fn last(&mut self, out: &mut Vec<u8>, record: &Record<'_>, update: &str) {
        let mut record = Record {
            entry: Entry {
                kind: kind::SESSION_UPDATE,
                payload: update,
                ..record.entry
            },
            ..*record
        };
        if let Some(child) = sub_session(&record) {
            self.flush(out);
            let mut meta = parse(record.entry.meta);
            set(&mut meta, ROOT_SESSION, self.session.as_str());
            let meta = meta.to_string();
            record.entry.meta = &meta;
            return Frames::under(child).write(out, &record);
        }
        match &mut self.merger {
            Some(merger) => merger.write(&self.frames, out, &record),
            None => self.frames.write(out, &record),
        }
    }

    /// All the updates of a record, which may be none. An offset-aware client also gets the record
    /// itself, unless the updates stand for it.
    pub(super) fn all(&mut self, out: &mut Vec<u8>, record: &Record<'_>, mut updates: Vec<Value>) {
        let is_update = record.kind() == kind::SESSION_UPDATE;
        let last = updates.pop_if(|_| is_update || !self.is_offset_aware);
        for update in &updates {
            self.unplaced(out, sub_session(record), update);
        }
        match last {
            Some(update) => self.last(out, record, &update.to_string()),
            None if self.is_offset_aware => self.frames.write_as_record(out, record),
            None => {}
        }
    }
}
