//! A second reader, written from `docs/journal.md`. It shares no code with the library.

use std::fs;
use std::ops::Range;
use std::path::Path;

use crc_fast::crc32_iscsi as crc;
use rejoin::serde_json::{self, Value};

pub struct Frame {
    pub file: String,
    pub span: Range<usize>,
    pub offset: u64,
    pub is_seal: bool,
    /// Offset, time, kind, taint, turn, meta and payload, between tabs.
    pub line: String,
}

pub fn segment(number: usize) -> String {
    format!("segment-{number:08}.rj")
}

pub fn number(bytes: &[u8], range: Range<usize>) -> u64 {
    bytes[range]
        .iter()
        .rev()
        .fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

pub fn is_sealed(bytes: &[u8]) -> bool {
    let end = bytes.len() - 4;
    u64::from(crc(&bytes[..end])) == number(bytes, end..end + 4)
}

pub fn load(folder: &Path, name: &str, magic: &str) -> Vec<u8> {
    let bytes = fs::read(folder.join(name)).unwrap();
    assert!(
        bytes.starts_with(magic.as_bytes())
            && (1..=2).contains(&number(&bytes, 8..12))
            && is_sealed(&bytes[..16])
    );
    bytes
}

pub fn checkpoint(folder: &Path) -> Value {
    let bytes = load(folder, "checkpoint.rj", "rejoin-c");
    assert!(is_sealed(&bytes[16..]));
    serde_json::from_slice(&bytes[16..bytes.len() - 4]).unwrap()
}

pub fn mark(folder: &Path) -> u64 {
    let bytes = load(folder, "mark.rj", "rejoin-m");
    let slots = [512, 1024].map(|at| &bytes[at..at + 16]);
    slots
        .iter()
        .filter(|slot| is_sealed(slot))
        .map(|slot| number(slot, 0..8))
        .max()
        .unwrap()
}

/// Every frame up to the first break, seals included.
pub fn frames(folder: &Path) -> Vec<Frame> {
    let epochs = checkpoint(folder)["epochs"].as_array().unwrap().clone();
    let (mut frames, mut offset) = (Vec::new(), 1);
    for index in 0.. {
        let (file, mut at) = (segment(index), 32);
        let bytes = load(folder, &file, "rejoin-s");
        assert_eq!(
            (number(&bytes, 16..24), number(&bytes, 24..32)),
            (index as u64, bytes.len() as u64)
        );
        loop {
            let len = number(&bytes, at + 4..at + 8) as usize;
            let span = at..at + len.next_multiple_of(8);
            let epoch = epochs
                .iter()
                .rposition(|epoch| epoch["start"].as_u64().unwrap() <= offset)
                .unwrap() as u64;
            let Some(frame) = bytes.get(span.clone()).filter(|frame| {
                len >= 40
                    && number(frame, 0..4) == u64::from(crc(&frame[8..]) ^ at as u32 ^ len as u32)
                    && (frame[39], number(frame, 8..16), number(frame, 24..28))
                        == (0xff, offset, epoch)
            }) else {
                return frames;
            };
            let (kind, rest) = str::from_utf8(&frame[40..len])
                .unwrap()
                .split_at(frame[36].into());
            let (payload, meta) = rest.split_at(rest.len() - number(frame, 32..36) as usize);
            let taint = ["system", "user", "agent", "external"][usize::from(frame[37])];
            let (ts, turn) = (number(frame, 16..24), number(frame, 28..32));
            let line = format!("{offset}\t{ts}\t{kind}\t{taint}\t{turn}\t{meta}\t{payload}");
            at = span.end;
            frames.push(Frame {
                file: file.clone(),
                span,
                offset,
                is_seal: kind.is_empty(),
                line,
            });
            if kind.is_empty() {
                break;
            }
            offset += 1;
        }
    }
    frames
}
