//! The kinds of record that the library writes. Hosts and agents may append kinds of their own,
//! except under the prefixes `session_`, `turn_`, `permission_` and `record_`. The built-in agents
//! use `counter.` and `rejoin.`.

use crate::error::{Error, Result};

/// Record 1: `cwd` and `agent`.
pub const SESSION_CREATED: &str = "session_created";
/// The agent's present modes and config options, as a load response gives them.
pub const SESSION_SETTINGS: &str = "session_settings";
/// The owner's editor has moved the session to `cwd`, or set it up. The record's `meta`, which is
/// sent to no client, has `additionalDirectories` and `systemPrompt`.
pub const SESSION_SETUP: &str = "session_setup";
/// The session has gone to an agent that was started in another way. The record's `meta`, which is
/// sent to no client, is its [`LaunchTag`](crate::LaunchTag).
pub const SESSION_LAUNCH: &str = "session_launch";
/// A client has named the session: `title`. It outranks the agent's titles.
pub const SESSION_TITLE: &str = "session_title";
/// A client has archived the session, or brought it back: `archived`.
pub const SESSION_ARCHIVED: &str = "session_archived";
/// The records through `offset` were copied from the session `sessionId`.
pub const SESSION_FORKED: &str = "session_forked";
/// The records through `offset` came from a file, which the key `signedBy` is known to have signed.
pub const SESSION_IMPORTED: &str = "session_imported";
/// A [redaction](crate::Host::redact) has put markers in so many `places` of the records before.
pub const SESSION_REDACTED: &str = "session_redacted";
/// An ACP session update.
pub const SESSION_UPDATE: &str = "session_update";
/// A prompt that has a retry key or is to be resumed, before its turn begins: `turnId`, and what
/// the host needs for that.
pub const TURN_ACCEPTED: &str = "turn_accepted";
/// The running turn `into` has taken the steering prompt `turnId`, by `actor`. Its blocks follow in
/// that turn, and it gets no turn of its own.
pub const TURN_STEERED: &str = "turn_steered";
/// No running turn has taken the steering prompt `turnId`, so it runs next.
pub const TURN_DEFERRED: &str = "turn_deferred";
/// A turn that would be resumed is being cancelled, or with `suspended` left to the next host.
pub const TURN_STOPPING: &str = "turn_stopping";
/// No prompt that was accepted before this record is ever resumed.
pub const TURN_QUEUE_CLEARED: &str = "turn_queue_cleared";
/// A turn has begun: `turnId`, `actor`, and `resumes` if it goes on with an orphaned one.
pub const TURN_STARTED: &str = "turn_started";
/// A turn's last record: `turnId`, `outcome`, and `stopReason` or `error`.
pub const TURN_COMPLETED: &str = "turn_completed";
/// The turn waits for a person to fill in a form. Neither the form nor its answer is stored.
pub const TURN_FORM_OPENED: &str = "turn_form_opened";
/// That wait is over: `request` (the offset of its `turn_form_opened`).
pub const TURN_FORM_CLOSED: &str = "turn_form_closed";
/// A sensitive tool call was put to the approver: `toolCall` and `options`.
pub const PERMISSION_REQUESTED: &str = "permission_requested";
/// What became of it: `request` (its offset), `outcome`, `allowed`, the `actor` who chose, and
/// `withdrawn` if it ended before anyone had.
pub const PERMISSION_RESOLVED: &str = "permission_resolved";
/// Stands in for a record that a repair could not keep.
pub const RECORD_LOST: &str = "record_lost";

/// A wrapped agent's own id for the session: `sessionId`.
pub(crate) const AGENT_SESSION: &str = "rejoin.agent_session";
/// Where a wrapped agent's latest list of commands is: `offset`.
pub(crate) const AGENT_COMMANDS: &str = "rejoin.commands";
/// A wrapped agent has echoed the turn's prompt, which is stored once, under an id: `messageId`.
pub(crate) const PROMPT_ECHO: &str = "rejoin.prompt_echo";

/// Whole prefixes are reserved, so that a later release can add a kind that no host has used.
pub(crate) fn is_reserved(kind: &str) -> bool {
    ["session_", "turn_", "permission_", "record_"]
        .iter()
        .any(|prefix| kind.starts_with(prefix))
}

pub(crate) fn check_spelling(kind: &str) -> Result<()> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-./:".contains(&byte);
    if !(1..=64).contains(&kind.len()) || !kind.bytes().all(allowed) {
        return Err(Error::invalid(
            "a kind is 1 to 64 ASCII letters, digits and characters of `_-./:`",
        ));
    }
    Ok(())
}
