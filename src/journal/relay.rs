//! The thread that wakes a crowd of readers on the appender's behalf.

use std::sync::Arc;

use super::bell::Bell;
use super::helper::Helper;
use crate::error::Result;

pub(super) struct Relay {
    bell: Arc<Bell>,
    helper: Helper,
}

impl Relay {
    pub(super) fn new(bell: Arc<Bell>) -> Self {
        Self {
            bell,
            helper: Helper::default(),
        }
    }

    pub(super) fn start(&self) -> Result<()> {
        let bell = Arc::clone(&self.bell);
        self.helper.start("relay", move |nudges| {
            let mut scratch = Vec::new();
            while nudges.wait(None) {
                // With no core free, this thread has taken the appender's, and the crowd would keep
                // it.
                std::thread::yield_now();
                bell.wake_all(&mut scratch);
            }
        })
    }

    pub(super) fn nudge(&self) {
        self.helper.nudge();
    }

    pub(super) fn stop(&self) {
        self.helper.stop();
        self.bell.wake_all(&mut Vec::new());
    }
}
