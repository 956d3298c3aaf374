//! Records as frames. A payload is spliced in as the text that it was stored as.

use std::cell::RefCell;

use serde_json::{Value, json};

use super::fields::parse;
use crate::id::{SessionId, TurnId};
use crate::journal::{Entry, Record, Taint};
use crate::jsonrpc;
use crate::session::kind;

/// The parts of a frame that are the same for all of a session's records.
pub(super) struct Frames {
    update_head: String,
    record_head: String,
    stamp: RefCell<Stamp>,
}

/// The members after the offset, which the records of a burst have in common.
struct Stamp {
    of: Option<(Taint, u64, Option<TurnId>)>,
    text: String,
}

impl Frames {
    pub(super) fn new(session: &SessionId) -> Self {
        Self::under(&format!("\"{session}\""))
    }

    /// For the session whose id has this JSON text.
    pub(super) fn under(id: &str) -> Self {
        let head = |method| {
            format!(r#"{{"jsonrpc":"2.0","method":"{method}","params":{{"sessionId":{id},"#)
        };
        let stamp = RefCell::new(Stamp {
            of: None,
            text: String::with_capacity(80),
        });
        Self {
            stamp,
            update_head: head("session/update") + r#""update":"#,
            record_head: head("_raxol/session.record"),
        }
    }

    #[inline]
    pub(super) fn write(&self, out: &mut Vec<u8>, record: &Record<'_>) {
        if record.kind() == kind::SESSION_UPDATE {
            out.extend_from_slice(self.update_head.as_bytes());
            splice(out, record.payload());
            out.extend_from_slice(br#","_meta":{"#);
            let members = record
                .meta()
                .and_then(|meta| meta.strip_prefix('{')?.strip_suffix('}'));
            if let Some(members) = members.filter(|members| !members.trim().is_empty()) {
                splice(out, members);
                out.push(b',');
            }
            out.extend_from_slice(br#""raxol.io":{"#);
            self.position(out, record);
            out.extend_from_slice(b"}}}}\n");
        } else {
            self.write_as_record(out, record);
        }
    }

    /// In the form that only an offset-aware client knows.
    #[inline]
    pub(super) fn write_as_record(&self, out: &mut Vec<u8>, record: &Record<'_>) {
        out.extend_from_slice(self.record_head.as_bytes());
        out.extend_from_slice(br#""kind":"#);
        // Writing to a `Vec` cannot fail.
        drop(serde_json::to_writer(&mut *out, record.kind()));
        out.extend_from_slice(br#","payload":"#);
        splice(out, record.payload());
        out.push(b',');
        self.position(out, record);
        out.extend_from_slice(b"}}\n");
    }

    #[inline(always)]
    fn position(&self, out: &mut Vec<u8>, record: &Record<'_>) {
        let (mut digits, mut stamp) = (itoa::Buffer::new(), self.stamp.borrow_mut());
        let of = (record.taint(), record.ts(), record.turn());
        if stamp.of != Some(of) {
            stamp.of = Some(of);
            stamp.text.clear();
            stamp.text.extend([
                r#","taint":""#,
                record.taint().as_str(),
                r#"","ts":"#,
                digits.format(record.ts()),
            ]);
            if let Some(turn) = record.turn() {
                stamp
                    .text
                    .extend([r#","turnId":"#, digits.format(turn.get())]);
            }
        }
        out.extend_from_slice(br#""offset":"#);
        out.extend_from_slice(digits.format(record.offset().get()).as_bytes());
        out.extend_from_slice(stamp.text.as_bytes());
    }
}

pub(super) fn with_payload<'a>(record: &Record<'a>, payload: &'a str) -> Record<'a> {
    let entry = Entry {
        payload,
        ..record.entry
    };
    Record { entry, ..*record }
}

/// An update that no record stands for, and so has no offset.
pub(super) fn write_unplaced(
    out: &mut Vec<u8>,
    session: &SessionId,
    child: Option<&str>,
    update: &Value,
) {
    let session = child.map_or_else(|| json!(session), parse);
    let params = json!({"sessionId": session, "update": update});
    out.extend(jsonrpc::call(None, "session/update", &params).bytes());
}

/// What we store has no line breaks, but an archive from elsewhere must not be able to forge a
/// frame with one.
#[inline]
fn splice(out: &mut Vec<u8>, text: &str) {
    if memchr::memchr(b'\n', text.as_bytes()).is_none() {
        out.extend_from_slice(text.as_bytes());
    } else {
        out.extend_from_slice(text.replace('\n', " ").as_bytes());
    }
}
