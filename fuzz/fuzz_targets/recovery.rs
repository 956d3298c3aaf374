//! Damages a stored session, and in half of the cases makes its checksums right again, as
//! `docs/journal.md` gives them.
#![no_main]

use std::sync::LazyLock;

use crc_fast::crc32_iscsi as crc;
use rejoin::fuzzing::{Files, Sample};

static SAMPLES: LazyLock<[Sample; 4]> =
    LazyLock::new(|| [0, 1, 2, 3].map(|kind| Sample::new(kind & 1 != 0, kind & 2 != 0)));

fn damage(files: &mut Files, [how, which, low, high, len, value]: [u8; 6]) {
    let pick = |files: &Files, which: u8| {
        files
            .keys()
            .nth(usize::from(which) % files.len().max(1))
            .cloned()
    };
    let Some(name) = pick(files, which) else {
        return;
    };
    let other = files[&pick(files, value).unwrap()].clone();
    let bytes = files.get_mut(&name).unwrap();
    let at = usize::from(u16::from_le_bytes([low, high])) % bytes.len().max(1);
    let end = bytes.len().min(at + usize::from(len) + 1);
    match how % 10 {
        0 => bytes[at..end]
            .iter_mut()
            .take(1)
            .for_each(|byte| *byte ^= 1 << (value % 8)),
        1 => bytes[at..end]
            .iter_mut()
            .take(1)
            .for_each(|byte| *byte = value),
        2 => bytes[at..end].fill(value),
        3 => bytes[at..end].fill(0),
        4 => bytes.truncate(at),
        5 => drop(bytes.splice(at..at, vec![value; usize::from(len % 24)])),
        6 => drop(bytes.drain(at..end)),
        7 => bytes[at..end]
            .iter_mut()
            .zip(other.iter().skip(at))
            .for_each(|(byte, theirs)| *byte = *theirs),
        8 => drop(files.remove(&name)),
        _ => drop(files.insert(format!("segment-{:08}.rj", len % 8), other)),
    }
}

/// Stores the checksum of `start..end` after it.
fn seal(bytes: &mut [u8], start: usize, end: usize) {
    if start <= end && end + 4 <= bytes.len() {
        let checksum = crc(&bytes[start..end]);
        bytes[end..end + 4].copy_from_slice(&checksum.to_le_bytes());
    }
}

fn reseal(name: &str, bytes: &mut [u8]) {
    let size = bytes.len();
    seal(bytes, 0, 12);
    match name {
        "mark.rj" => [512, 1024]
            .into_iter()
            .for_each(|slot| seal(bytes, slot, slot + 12)),
        "checkpoint.rj" => seal(bytes, 16, size.saturating_sub(4)),
        // The target `block` forges those.
        _ if name.starts_with("pack-") => {}
        _ if size >= 32 => {
            bytes[24..32].copy_from_slice(&(size as u64).to_le_bytes());
            for at in (32..size.saturating_sub(39)).step_by(8) {
                let len = u32::from_le_bytes(bytes[at + 4..at + 8].try_into().unwrap());
                let end = at + (len as usize).next_multiple_of(8);
                if len >= 40 && end <= size && bytes[at + 39] == 0xff {
                    let checksum = crc(&bytes[at + 8..end]) ^ at as u32 ^ len;
                    bytes[at..at + 4].copy_from_slice(&checksum.to_le_bytes());
                }
            }
        }
        _ => {}
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((mode, edits)) = input.split_first() else {
        return;
    };
    let (sample, forged) = (&SAMPLES[usize::from(mode & 3)], mode & 4 != 0);
    let mut files = sample.files.clone();
    edits
        .as_chunks()
        .0
        .iter()
        .take(16)
        .for_each(|edit| damage(&mut files, *edit));
    if forged {
        files
            .iter_mut()
            .for_each(|(name, bytes)| reseal(name, bytes));
    }
    sample.check(&files, forged);
});
