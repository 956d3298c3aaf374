//! Counts a host's dealings with its bucket.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::catalog::BucketMetrics;

#[derive(Clone, Copy)]
pub(super) enum Request {
    Read,
    Write,
    Delete,
    List,
}

#[derive(Default)]
pub(super) struct Traffic {
    requests: [AtomicU64; 4],
    errors: AtomicU64,
    pub(super) takeovers: AtomicU64,
}

impl Traffic {
    pub(super) fn count(&self, request: Request, was_answered: bool) {
        self.requests[request as usize].fetch_add(1, Relaxed);
        self.errors.fetch_add((!was_answered).into(), Relaxed);
    }

    pub(super) fn read(&self) -> BucketMetrics {
        let [reads, writes, deletes, lists] = self.requests.each_ref().map(|own| own.load(Relaxed));
        BucketMetrics {
            reads,
            writes,
            deletes,
            lists,
            errors: self.errors.load(Relaxed),
            takeovers: self.takeovers.load(Relaxed),
            ..BucketMetrics::default()
        }
    }
}
