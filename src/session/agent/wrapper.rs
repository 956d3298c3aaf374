//! What passes between the server and a wrapped agent beyond the public traits.

use std::any::Any;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::SystemTime;

use crossbeam_channel::{Receiver, select_biased};
use serde_json::{Map, Value};

use crate::error::{Error, Result};
use crate::id::SessionId;
use crate::journal::RecordBuf;
use crate::session::records::adopted::Replay;

/// The call that has a wrapped agent open the session with its present setup. It fails as that does.
pub(crate) const TRY_SETUP: &str = "_rejoin/setup.try";

/// Which of a wrapped agent's processes a session is to run in. Only that agent can read it.
pub(crate) type Launch = Arc<dyn Any + Send + Sync>;

/// A connection of the owner's editor, for what the agent says outside any session of ours.
pub(crate) trait Editor: Send + Sync {
    /// `None` if the editor does not offer the method.
    fn request(self: Arc<Self>, method: &str, params: &Value) -> Option<EditorReply>;

    fn notify(&self, method: &str, params: &Value);

    /// Higher for an editor that has sent something later.
    fn last_used(&self) -> u64;
}

pub(crate) struct EditorReply {
    /// It disconnects if the editor leaves.
    pub(crate) answer: Receiver<Result<Value>>,
    pub(crate) withdraw: Box<dyn FnOnce() + Send>,
}

impl EditorReply {
    pub(crate) fn wait(self, withdrawn: &Receiver<()>) -> Result<Value> {
        select_biased! {
            recv(self.answer) -> answer => answer.unwrap_or(Err(Error::NoClient)),
            recv(withdrawn) -> _ => {
                (self.withdraw)();
                Err(Error::Cancelled)
            }
        }
    }
}

/// An entry of a wrapped agent's own list.
pub(crate) struct OwnSession {
    pub(crate) id: String,
    pub(crate) cwd: PathBuf,
    pub(crate) title: Option<String>,
    pub(crate) updated: Option<SystemTime>,
}

/// A factory whose agent is a process, with sessions of its own. `F` is a factory again.
pub(crate) trait Wrapper<F: ?Sized>: Send + Sync {
    /// The agent as this editor is to have it. `hello` is the editor's `initialize`. It never
    /// waits.
    fn for_editor(&self, hello: &Map<String, Value>, editor: Weak<dyn Editor>) -> Arc<F>;

    /// A client of the owner's that is no editor answers forms. It never waits.
    fn expect_forms(&self, with_links: bool);

    /// `None` unless this came from `for_editor`.
    fn launch(&self) -> Option<Launch>;

    /// A digest of its command and folder.
    fn fingerprint(&self) -> String;

    /// `None` if it lists none. It waits for some seconds at most.
    fn own_sessions(&self, cwd: Option<&Path>) -> Result<Option<Vec<OwnSession>>>;

    /// The history of one of its own sessions. `setup` has the other params of a load.
    fn replay(&self, id: &str, setup: Map<String, Value>) -> Result<Replay>;

    fn close_session(&self, session: &SessionId);

    /// `stored` is the session's latest record of the kind `AGENT_SESSION`.
    fn delete_session(&self, session: &SessionId, stored: &RecordBuf) -> Result<()>;
}
