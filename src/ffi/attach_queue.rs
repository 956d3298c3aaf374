//! Runs a host's background attaches, on threads that last while there are any.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use super::status::{Failure, REJOIN_ERR_LIMIT, Result};
use crate::{Limits, threads};

const MOST_THREADS: usize = 16;
const MOST_WAITING: usize = 16_384;

pub(super) struct AttachQueue {
    state: Arc<Mutex<State>>,
    most_threads: usize,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Box<dyn FnOnce() + Send>>,
    threads: usize,
}

impl AttachQueue {
    pub(super) fn new(limits: &Limits) -> Self {
        Self {
            state: Arc::default(),
            // With more, attaches would be refused for want of a policy thread.
            most_threads: (limits.policy_threads / 2).clamp(1, MOST_THREADS),
        }
    }

    pub(super) fn push(&self, attach: impl FnOnce() + Send + 'static) -> Result {
        let mut state = self.state.lock();
        if state.waiting.len() >= MOST_WAITING {
            return Err(Failure::Worded(
                REJOIN_ERR_LIMIT,
                format!("{MOST_WAITING} background attaches are waiting already"),
            ));
        }
        if state.threads < self.most_threads {
            let shared = Arc::clone(&self.state);
            match threads::spawn("attach", move || drain(&shared)) {
                Ok(_) => state.threads += 1,
                Err(error) if state.threads == 0 => return Err(error.into()),
                // One of the others will get to it.
                Err(_) => {}
            }
        }
        state.waiting.push_back(Box::new(attach));
        Ok(())
    }
}

fn drain(state: &Mutex<State>) {
    loop {
        let mut state = state.lock();
        let Some(attach) = state.waiting.pop_front() else {
            state.threads -= 1;
            return;
        };
        drop(state);
        threads::contain(attach);
    }
}
