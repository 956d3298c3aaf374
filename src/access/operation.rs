//! What a client asks to do.

/// What an [`AccessRequest`](super::AccessRequest) is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Operation {
    /// Make a session, anew or as a fork. It names no session.
    Create,
    /// List sessions. It names no session.
    List,
    /// Act as the host's owner: log in, set a session's folder and MCP servers, or call the
    /// agent's own methods. It names no session, and no tenant may.
    Administer,
    /// Load a session and follow it. The grant then also settles what else that connection does in
    /// the session, by its scope and its [exceptions](super::Grant::except).
    Attach,
    /// Copy the named session into a fork. It follows a `Create`.
    Fork,
    /// Ask what a session is doing.
    Status,
    /// Start a turn, or steer one.
    Prompt,
    /// Cancel turns, or withdraw a prompt that waits.
    Cancel,
    /// Set the mode, the model or a config option.
    Configure,
    /// Cancel every turn and detach.
    Close,
    /// Set the title.
    Rename,
    /// Hide a session from the list, or bring it back.
    Archive,
    /// Remove a session for good.
    Delete,
}

impl Operation {
    /// Its name in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::List => "list",
            Self::Administer => "administer",
            Self::Attach => "attach",
            Self::Fork => "fork",
            Self::Status => "status",
            Self::Prompt => "prompt",
            Self::Cancel => "cancel",
            Self::Configure => "configure",
            Self::Close => "close",
            Self::Rename => "rename",
            Self::Archive => "archive",
            Self::Delete => "delete",
        }
    }
}
