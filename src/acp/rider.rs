//! The extension's fields in `params._meta["raxol.io"]`. Whatever is garbled means its default, and
//! never more access.

use serde_json::{Map, Value};

use crate::access::Capability;
use crate::id::{Epoch, Offset};
use crate::session::{Attach, VENDOR};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum HistoryPolicy {
    FromOffset,
    Tip,
    /// Only report the watermark.
    None,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Rider {
    /// Whether the client sent a rider object, and so knows the extension. A relay that names an
    /// offset for a stock client says that it does not.
    pub(crate) is_present: bool,
    /// Whether it says where to begin.
    pub(crate) names_start: bool,
    pub(crate) from: Offset,
    pub(crate) history: HistoryPolicy,
    /// A client that does not attach asks where the last items begin.
    pub(crate) wants_tail: bool,
    pub(crate) is_background: bool,
    /// The load repeats one that was made when the session ended at this offset.
    pub(crate) setup_as_of: Option<u64>,
    /// The load repeats one that was made at this time, in Unix milliseconds.
    pub(crate) loaded_at: Option<u64>,
    pub(crate) capability: Capability,
    pub(crate) epoch: Option<Epoch>,
    /// One that is no string is empty here, and so is refused: to ignore it could run work twice.
    pub(crate) retry_key: Option<String>,
    /// The last turn of a fork or a cancel. It is null for all of them.
    pub(crate) turn: Value,
    /// A fork is for the client's agent, whichever had the original.
    pub(crate) hands_over: bool,
    /// The host that relays this prompt has a client of version 2.
    pub(crate) wants_receipt: bool,
    /// The prompt is for the turn that runs.
    pub(crate) steers: bool,
    /// The client is to be told the id that its prompt gets.
    pub(crate) wants_id: bool,
}

impl Rider {
    /// Removes the rider, which may hold a token, so that the params are safe to pass on to the
    /// agent.
    pub(crate) fn take(params: &mut Map<String, Value>) -> Self {
        let meta = params.get_mut("_meta").and_then(Value::as_object_mut);
        let rider = meta
            .and_then(|meta| meta.shift_remove(VENDOR))
            .unwrap_or_default();
        if params
            .get("_meta")
            .and_then(Value::as_object)
            .is_some_and(Map::is_empty)
        {
            params.shift_remove("_meta");
        }
        Self {
            is_present: rider.is_object() && rider["stock"] != true,
            names_start: rider["fromOffset"].is_u64() || rider["historyPolicy"].is_string(),
            from: Offset(rider["fromOffset"].as_u64().unwrap_or(0).max(1)),
            history: match rider["historyPolicy"].as_str() {
                Some("tip") => HistoryPolicy::Tip,
                Some("none") => HistoryPolicy::None,
                _ => HistoryPolicy::FromOffset,
            },
            wants_tail: rider["tail"] == true,
            is_background: rider["background"] == true,
            setup_as_of: rider["setupAsOf"].as_u64(),
            loaded_at: rider["loadedAt"].as_u64(),
            capability: match rider.get("capability") {
                None => Capability::Missing,
                Some(Value::String(token)) => Capability::Token(token.clone()),
                Some(_) => Capability::Garbled,
            },
            epoch: rider["epoch"].as_str().map(Epoch::from),
            retry_key: rider
                .get("retryKey")
                .filter(|key| !key.is_null())
                .map(|key| key.as_str().unwrap_or_default().to_owned()),
            turn: rider["turn"].clone(),
            hands_over: rider["handOver"] == true,
            wants_receipt: rider["receipt"] == true,
            steers: rider["steer"] == true,
            wants_id: rider["accepted"] == true,
        }
    }

    pub(super) fn attach(&self) -> Attach {
        let mut attach = Attach::from_offset(self.from);
        attach.epoch.clone_from(&self.epoch);
        attach.skips_history = self.history == HistoryPolicy::Tip;
        attach.is_background = self.is_background;
        attach
    }
}
