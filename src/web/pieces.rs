//! Cuts long messages. A browser shows nothing of one until all of it has come, so a page could not
//! tell a slow download from a dead link.

use std::io;

use serde_json::json;

use crate::jsonrpc::{self, Sink};

const PIECE_BYTES: usize = 16 << 10;

pub(super) fn write(batch: &[u8], sink: &mut dyn Sink) -> io::Result<()> {
    if batch.len() <= PIECE_BYTES {
        return sink.write(batch);
    }
    for line in String::from_utf8_lossy(batch).split_inclusive('\n') {
        if line.len() <= PIECE_BYTES {
            sink.write(line.as_bytes())?;
            continue;
        }
        let mut rest = line;
        while !rest.is_empty() {
            let fits = |end: &usize| rest.is_char_boundary(*end);
            let (text, later) = rest.split_at((1..=PIECE_BYTES).rfind(fits).unwrap_or(rest.len()));
            let piece = json!({"text": text, "isLast": later.is_empty()});
            sink.write(jsonrpc::call(None, "_rejoin/piece", &piece).as_bytes())?;
            sink.keep_alive()?;
            rest = later;
        }
    }
    Ok(())
}
