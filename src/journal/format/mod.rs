//! Format 1 as bytes. Nothing here opens or syncs a file.

pub(super) mod checkpoint;
pub(super) mod frame;
pub(super) mod header;
pub(super) mod mark;
