//! What a feed asks of its client's protocol version.

use parking_lot::Mutex;
use serde_json::Value;

use super::prompts::Prompts;
use crate::journal::Record;

/// Writes one attach's records as frames. It is given each record once, in order.
pub(super) trait Projector: Send {
    /// `prompts` are those of the connection.
    fn write(&mut self, out: &mut Vec<u8>, record: &Record<'_>, prompts: &Mutex<Prompts>);

    /// The history has ended. Unless the session is new, the response comes next.
    fn end_history(&mut self, out: &mut Vec<u8>);

    /// The response has been written, and live records come next.
    fn begin_live(&mut self, out: &mut Vec<u8>);

    /// The client has sent a prompt.
    fn prompted(&mut self, _out: &mut Vec<u8>) {}

    /// The session is gone, perhaps with records that were not written.
    fn end_deleted(&mut self, _out: &mut Vec<u8>) {}

    /// Rewrites the params of a question or a form, and writes what must come before it.
    fn request(&mut self, out: &mut Vec<u8>, method: &str, params: &mut Value);
}
