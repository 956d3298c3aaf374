//! What a client says in `initialize` that it can be asked.

use serde_json::{Map, Value, json};

use crate::session::VENDOR;

/// Its `clientCapabilities`.
#[derive(Clone, Default)]
pub(crate) struct Offers(Value);

impl Offers {
    pub(crate) fn of(hello: &Map<String, Value>) -> Self {
        Self(hello.get("clientCapabilities").cloned().unwrap_or_default())
    }

    /// Permission requests, and nothing else.
    pub(crate) fn questions() -> Self {
        Self(json!({"_meta": {VENDOR: {"editor": false, "extensions": false}}}))
    }

    pub(crate) fn with_forms(mut self) -> Self {
        self.0["elicitation"] = json!({"form": {}});
        self
    }

    /// What is left of them for a client on another machine, whose files are not the agent's.
    #[cfg(feature = "web")]
    pub(crate) fn remote(&self) -> Self {
        let own = json!({"editor": false, "extensions": self.serves_extensions()});
        Self(json!({"elicitation": self.0["elicitation"], "_meta": {VENDOR: own}}))
    }

    /// The params of `initialize`.
    pub(crate) fn hello(&self) -> Value {
        let info = json!({"name": "rejoin", "version": env!("CARGO_PKG_VERSION")});
        json!({"protocolVersion": 1, "clientCapabilities": self.0, "clientInfo": info})
    }

    /// Whether an agent should be started with these capabilities.
    pub(crate) fn is_editor(&self) -> bool {
        self.0["_meta"][VENDOR]["editor"] != false
    }

    /// ACP has no capability for them, so a client that does not decline them is asked.
    fn serves_extensions(&self) -> bool {
        self.0["_meta"][VENDOR]["extensions"] != false
    }

    /// Whether the client can be sent this request or notification.
    pub(crate) fn include(&self, method: &str, params: &Value) -> bool {
        match method.split_once('/') {
            Some(("fs", "read_text_file")) => self.0["fs"]["readTextFile"] == true,
            Some(("fs", "write_text_file")) => self.0["fs"]["writeTextFile"] == true,
            Some(("fs", _)) => false,
            Some(("terminal", _)) => self.0["terminal"] == true,
            Some(("elicitation", _)) => {
                let modes = &self.0["elicitation"];
                let names_none = !modes["form"].is_object() && !modes["url"].is_object();
                let has = |mode: &str| modes[mode].is_object() || (names_none && mode == "form");
                modes.is_object() && params["mode"].as_str().is_none_or(has)
            }
            _ => self.serves_extensions(),
        }
    }
}
