//! Bounds on counts and on bytes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::error::{Error, Result};

/// A named limit on how much of something exists at once.
#[derive(Debug, Clone)]
pub(crate) struct Quota {
    name: &'static str,
    most: usize,
    used: Arc<AtomicUsize>,
}

/// A share of a [`Quota`], returned on drop.
#[derive(Debug)]
pub(crate) struct Permit {
    amount: usize,
    used: Arc<AtomicUsize>,
}

impl Quota {
    pub(crate) fn new(name: &'static str, most: usize) -> Self {
        Self {
            name,
            most,
            used: Arc::default(),
        }
    }

    pub(crate) fn take(&self) -> Result<Permit> {
        self.take_many(1)
    }

    /// The last share may overshoot the limit, so that a message of any size gets through alone.
    pub(crate) fn take_many(&self, amount: usize) -> Result<Permit> {
        let grow = |used: usize| (used < self.most).then(|| used + amount);
        match self.used.fetch_update(SeqCst, SeqCst, grow) {
            Ok(_) => Ok(Permit {
                amount,
                used: Arc::clone(&self.used),
            }),
            Err(_) => Err(Error::Limit {
                name: self.name,
                value: self.most,
            }),
        }
    }

    /// For what must be counted, and cannot be refused.
    pub(crate) fn take_regardless(&self) -> Permit {
        self.used.fetch_add(1, SeqCst);
        Permit {
            amount: 1,
            used: Arc::clone(&self.used),
        }
    }

    pub(crate) fn used(&self) -> usize {
        self.used.load(SeqCst)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.used.fetch_sub(self.amount, SeqCst);
    }
}
