//! What the owner's editor last said of a session. It holds secrets, so it is never stored.

use std::path::PathBuf;

use serde_json::{Map, Value};

use super::wrapper::Launch;

#[derive(Default)]
pub(crate) struct Setup {
    /// `mcpServers`, `additionalDirectories` and whatever else came with them.
    pub(crate) fields: Map<String, Value>,
    /// `None` for the folder that the session was created in.
    pub(crate) cwd: Option<PathBuf>,
    pub(crate) launch: Option<Launch>,
}
