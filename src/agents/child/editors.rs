//! The owner's editors that are connected to one process of the agent.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde_json::Value;

use crate::session::Editor;

pub(super) struct Editors {
    /// If they do not, no form waits for one of them.
    pub(super) offer_forms: bool,
    connected: Mutex<Vec<Weak<dyn Editor>>>,
}

impl Editors {
    pub(super) fn new(hello: &Value) -> Self {
        Self {
            offer_forms: hello["clientCapabilities"]["elicitation"].is_object(),
            connected: Mutex::default(),
        }
    }

    pub(super) fn add(&self, editor: Weak<dyn Editor>) {
        let mut editors = self.connected.lock();
        editors.retain(|editor| editor.strong_count() > 0);
        editors.push(editor);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.connected
            .lock()
            .iter()
            .all(|editor| editor.strong_count() == 0)
    }

    /// The one that was used last, which is the likeliest to know what the agent is speaking of.
    pub(super) fn latest(&self) -> Option<Arc<dyn Editor>> {
        let editors: Vec<_> = self
            .connected
            .lock()
            .iter()
            .filter_map(Weak::upgrade)
            .collect();
        editors.into_iter().max_by_key(|editor| editor.last_used())
    }
}
