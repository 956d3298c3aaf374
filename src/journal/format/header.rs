//! The names of a session's files, and the bytes that they start with.

/// A session has this version until it is first packed, so that older releases can still read it.
pub(crate) const UNPACKED_VERSION: u32 = 1;
pub(crate) const VERSION: u32 = 2;
pub(crate) const CHECKPOINT: &str = "checkpoint.rj";
/// An opening's first checkpoint, until its first sync.
pub(crate) const STAGED_CHECKPOINT: &str = "checkpoint.rj.next";
pub(crate) const MARK: &str = "mark.rj";
pub(crate) const PREAMBLE_LEN: usize = 16;
/// Where a segment's first frame starts.
pub(crate) const SEGMENT_START: usize = 32;

pub(crate) type Magic = &'static [u8; 8];
pub(crate) const SEGMENT_MAGIC: Magic = b"rejoin-s";
pub(crate) const CHECKPOINT_MAGIC: Magic = b"rejoin-c";
pub(crate) const MARK_MAGIC: Magic = b"rejoin-m";
pub(crate) const PACK_MAGIC: Magic = b"rejoin-p";

pub(crate) fn segment_name(number: usize) -> String {
    format!("segment-{number:08}.rj")
}

pub(crate) fn segment_number(name: &str) -> Option<usize> {
    let number = name
        .strip_prefix("segment-")?
        .strip_suffix(".rj")?
        .parse()
        .ok()?;
    (segment_name(number) == name).then_some(number)
}

pub(crate) fn is_journal_file(name: &str) -> bool {
    let is_pack = name.starts_with("pack-") && name.ends_with(".rj");
    name == CHECKPOINT || name == MARK || is_pack || segment_number(name).is_some()
}

/// Every version keeps these sixteen bytes as they are, so that a newer file is never taken for a
/// damaged one.
pub(crate) fn preamble(magic: Magic, version: u32) -> Vec<u8> {
    with_checksum([magic.as_slice(), &version.to_le_bytes()].concat())
}

/// The format version in a preamble, if that is whole and has this magic.
pub(crate) fn version(preamble: &[u8], magic: Magic) -> Option<u32> {
    let version = verified(preamble)?.strip_prefix(magic)?;
    Some(u32::from_le_bytes(version.try_into().ok()?))
}

pub(crate) fn segment_header(version: u32, number: usize, len: usize) -> Vec<u8> {
    let mut header = preamble(SEGMENT_MAGIC, version);
    header.extend((number as u64).to_le_bytes());
    header.extend((len as u64).to_le_bytes());
    header
}

pub(crate) fn with_checksum(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(crc_fast::crc32_iscsi(&bytes).to_le_bytes());
    bytes
}

/// What `with_checksum` was given, if the checksum is right.
pub(crate) fn verified(bytes: &[u8]) -> Option<&[u8]> {
    let (content, checksum) = bytes.split_last_chunk()?;
    (crc_fast::crc32_iscsi(content) == u32::from_le_bytes(*checksum)).then_some(content)
}
