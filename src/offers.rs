//! What a client says in `initialize` that it can be asked, and be sent.

use serde_json::{Map, Value, json};

use crate::session::{FORM, VENDOR};

/// Its `clientCapabilities`.
#[derive(Clone, Default)]
pub(crate) struct Offers(Value);

/// The updates and options that a client is sent only if it offered to take them.
#[derive(Clone, Copy, Default)]
pub(crate) struct Takes {
    pub(crate) plan: bool,
    pub(crate) notices: bool,
    pub(crate) compaction: bool,
    pub(crate) cursors: bool,
    pub(crate) sub_agents: bool,
    pub(crate) suggestions: bool,
    /// For each of [`CONTENT`], whether a suggestion may have it.
    suggested: [bool; 3],
    boolean_options: bool,
}

/// The types of content block that need a capability, each with its name.
const CONTENT: [(&str, &str); 3] = [
    ("image", "image"),
    ("audio", "audio"),
    ("resource", "embeddedContext"),
];

pub(crate) fn content_capability(block: &Value) -> Option<&'static str> {
    let found = CONTENT.iter().find(|(name, _)| block["type"] == *name);
    found.map(|(_, capability)| *capability)
}

impl Takes {
    pub(crate) fn suggests(self, capability: &str) -> bool {
        (CONTENT.iter().zip(self.suggested))
            .any(|((_, name), is_taken)| *name == capability && is_taken)
    }

    /// Removes the `configOptions` that the client cannot show. Returns whether there were any.
    pub(crate) fn trim_options(self, holder: &mut Value) -> bool {
        let Some(Value::Array(options)) = holder.get_mut("configOptions") else {
            return false;
        };
        let before = options.len();
        options.retain(|option| self.boolean_options || option["type"] != "boolean");
        options.len() < before
    }
}

impl Offers {
    pub(crate) fn of(hello: &Map<String, Value>) -> Self {
        Self(hello.get("clientCapabilities").cloned().unwrap_or_default())
    }

    /// It is asked permission, and nothing else. It takes options of every type.
    pub(crate) fn questions() -> Self {
        Self(json!({
            "session": {"configOptions": {"boolean": {}}},
            "_meta": {VENDOR: {"editor": false, "extensions": false}},
        }))
    }

    pub(crate) fn takes(&self) -> Takes {
        let session = &self.0["session"];
        Takes {
            plan: self.0["plan"].is_object(),
            notices: session["notices"].is_object(),
            compaction: session["compaction"].is_object(),
            cursors: session["cursors"].is_object(),
            sub_agents: self.0["subagents"].is_object(),
            suggestions: session["promptSuggestions"].is_object(),
            suggested: CONTENT.map(|(_, name)| session["promptSuggestions"][name].is_object()),
            boolean_options: session["configOptions"]["boolean"].is_object(),
        }
    }

    /// Removes from the response to `initialize` the logins that need a terminal, unless it has one.
    pub(crate) fn trim_logins(&self, result: &mut Value) {
        if let Some(Value::Array(logins)) = result.get_mut("authMethods") {
            logins
                .retain(|login| login["type"] != "terminal" || self.0["auth"]["terminal"] == true);
        }
    }

    pub(crate) fn with_forms(mut self) -> Self {
        self.0["elicitation"] = json!({"form": {}});
        self
    }

    /// What is left of them for a client on another machine, whose files are not the agent's. The
    /// gateway could not route a sub-agent's cancel.
    #[cfg(feature = "web")]
    pub(crate) fn remote(&self) -> Self {
        let own = json!({"editor": false, "extensions": self.serves_extensions()});
        let mut kept = json!({"_meta": {VENDOR: own}});
        for name in ["elicitation", "plan", "session"] {
            kept[name] = self.0[name].clone();
        }
        Self(kept)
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

    pub(crate) fn answers_forms(&self) -> bool {
        self.include(FORM, &json!({"mode": "form"}))
    }

    pub(crate) fn opens_links(&self) -> bool {
        self.include(FORM, &json!({"mode": "url"}))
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
