//! What the watermark is built on. Its model test puts a checker's in their place.

pub(super) use std::sync::atomic::{AtomicU64, AtomicUsize};

pub(super) use parking_lot::Mutex;
