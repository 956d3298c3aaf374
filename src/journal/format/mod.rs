//! Formats 1 and 2 as bytes. Nothing here opens or syncs a file.

pub(super) mod block;
pub(super) mod checkpoint;
pub(super) mod frame;
pub(super) mod header;
pub(super) mod mark;
pub(super) mod pack;
