//! The sessions that are being created under a retry key.

use std::collections::HashSet;

use parking_lot::{Condvar, Mutex};

use crate::id::SessionId;

#[derive(Default)]
pub(super) struct Creating {
    ids: Mutex<HashSet<SessionId>>,
    one_left: Condvar,
}

pub(super) struct Entered<'a>(&'a Creating, &'a SessionId);

impl Creating {
    /// Waits while another thread has entered for this id.
    pub(super) fn enter<'a>(&'a self, id: &'a SessionId) -> Entered<'a> {
        let mut ids = self.ids.lock();
        while !ids.insert(id.clone()) {
            self.one_left.wait(&mut ids);
        }
        Entered(self, id)
    }
}

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        self.0.ids.lock().remove(self.1);
        self.0.one_left.notify_all();
    }
}
