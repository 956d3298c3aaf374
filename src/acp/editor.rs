//! A connection as a wrapped agent sees it, for what belongs to no session of ours.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::Value;

use super::connection::{Asked, Connection};
use crate::jsonrpc;
use crate::session::{Editor, EditorReply};

const MOST_EARLY_BYTES: usize = 1 << 20;

impl Connection {
    /// `initialize` has been answered, with success or not.
    pub(super) fn release_early_lines(&self, is_initialized: bool) {
        let mut handshake = self.handshake.lock();
        let lines = handshake.early.take().filter(|_| is_initialized);
        for line in lines.iter().flat_map(|lines| lines.split_inclusive('\n')) {
            self.outbox.offer(line.to_owned());
        }
    }

    /// Returns false if there is no room for it.
    fn send_stray(&self, line: String) -> bool {
        match &mut self.handshake.lock().early {
            Some(early) if early.len() + line.len() > MOST_EARLY_BYTES => false,
            Some(early) => {
                early.push_str(&line);
                true
            }
            None => self.outbox.offer(line),
        }
    }

    fn offers(&self, method: &str, params: &Value) -> bool {
        let offers = self.offers.lock().clone();
        offers.is_some_and(|offers| offers.include(method, params))
    }
}

impl Editor for Connection {
    fn request(self: Arc<Self>, method: &str, params: &Value) -> Option<EditorReply> {
        if !self.offers(method, params) {
            return None;
        }
        let (reply, answer) = crossbeam_channel::bounded(1);
        let id = self.asked.lock().open(Asked::Stray(reply));
        if !self.send_stray(jsonrpc::call(Some(id), method, params)) {
            self.asked.lock().remove(id);
        }
        let connection = Arc::downgrade(&self);
        let withdraw = move || {
            if let Some(connection) = connection.upgrade()
                && connection.asked.lock().remove(id).is_some()
            {
                connection.send_stray(jsonrpc::cancel_request(id));
            }
        };
        Some(EditorReply {
            answer,
            withdraw: Box::new(withdraw),
        })
    }

    fn notify(&self, method: &str, params: &Value) {
        if self.offers(method, params) {
            self.send_stray(jsonrpc::call(None, method, params));
        }
    }

    fn last_used(&self) -> u64 {
        self.last_used.load(Relaxed)
    }
}
