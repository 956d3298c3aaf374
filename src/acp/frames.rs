//! Records as frames. A payload is spliced in as the text that it was stored as.

use crate::id::SessionId;
use crate::journal::Record;
use crate::session::kind;

/// The parts of a frame that are the same for all of a session's records.
pub(super) struct Frames {
    update_head: String,
    record_head: String,
}

impl Frames {
    pub(super) fn new(session: &SessionId) -> Self {
        let head = |method| format!(r#"{{"jsonrpc":"2.0","method":"{method}","params":{{"sessionId":"{session}","#);
        Self { update_head: head("session/update") + r#""update":"#, record_head: head("_raxol/session.record") }
    }

    #[inline]
    pub(super) fn write(&self, out: &mut Vec<u8>, record: &Record<'_>) {
        if record.kind() == kind::SESSION_UPDATE {
            out.extend_from_slice(self.update_head.as_bytes());
            splice(out, record.payload());
            out.extend_from_slice(br#","_meta":{"#);
            let members = record.meta().and_then(|meta| meta.strip_prefix('{')?.strip_suffix('}'));
            if let Some(members) = members.filter(|members| !members.trim().is_empty()) {
                splice(out, members);
                out.push(b',');
            }
            out.extend_from_slice(br#""raxol.io":{"#);
            position(out, record);
            out.extend_from_slice(b"}}}}\n");
        } else {
            out.extend_from_slice(self.record_head.as_bytes());
            out.extend_from_slice(br#""kind":"#);
            // Writing to a `Vec` cannot fail.
            drop(serde_json::to_writer(&mut *out, record.kind()));
            out.extend_from_slice(br#","payload":"#);
            splice(out, record.payload());
            out.push(b',');
            position(out, record);
            out.extend_from_slice(b"}}\n");
        }
    }
}

/// What we store has no line breaks, but an archive from elsewhere must not be able to forge a frame with one.
#[inline]
fn splice(out: &mut Vec<u8>, text: &str) {
    if memchr::memchr(b'\n', text.as_bytes()).is_none() {
        out.extend_from_slice(text.as_bytes());
    } else {
        out.extend_from_slice(text.replace('\n', " ").as_bytes());
    }
}

#[inline]
fn position(out: &mut Vec<u8>, record: &Record<'_>) {
    let mut digits = itoa::Buffer::new();
    out.extend_from_slice(br#""offset":"#);
    out.extend_from_slice(digits.format(record.offset().get()).as_bytes());
    out.extend_from_slice(br#","taint":""#);
    out.extend_from_slice(record.taint().as_str().as_bytes());
    out.extend_from_slice(br#"","ts":"#);
    out.extend_from_slice(digits.format(record.ts()).as_bytes());
    if let Some(turn) = record.turn() {
        out.extend_from_slice(br#","turnId":"#);
        out.extend_from_slice(digits.format(turn.get()).as_bytes());
    }
}
