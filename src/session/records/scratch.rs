//! A buffer for each thread, so that a stream of updates allocates nothing.

use std::cell::RefCell;

use serde::Serialize;

use crate::error::{Error, Result};

#[inline]
pub(crate) fn with_json<T>(
    value: &impl Serialize,
    then: impl FnOnce(&str) -> Result<T>,
) -> Result<T> {
    with_buffer(|buffer| {
        serde_json::to_writer(&mut *buffer, value).map_err(Error::invalid)?;
        then(simdutf8::basic::from_utf8(buffer).map_err(Error::invalid)?)
    })
}

#[inline]
pub(super) fn with_buffer<T>(using: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    thread_local!(static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
    let mut buffer = BUFFER.try_with(RefCell::take).unwrap_or_default();
    let result = using(&mut buffer);
    buffer.clear();
    buffer.shrink_to(64 << 10);
    let _unless_exiting = BUFFER.try_with(|slot| slot.replace(buffer));
    result
}
