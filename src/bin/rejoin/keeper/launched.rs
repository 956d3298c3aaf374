//! The agent of one launch.

use std::ffi::OsString;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use rejoin::agents::{ChildAgent, Counter};
use rejoin::{Agent, AgentFactory, BoxError, Context, Description, LaunchFit, Limits, Server};

use super::launch::{Folder, Launch};
use super::protocol::Wanted;
use crate::hosting::COUNTER;

pub const IDLE_EXIT: Duration = Duration::from_secs(30 * 60);

pub struct Launched {
    pub launch: Launch,
    pub server: Server,
    /// `None` for the built-in counter.
    child: Option<ChildAgent>,
    /// As the latest editor to launch it wants it.
    pub idle_exit: Mutex<Duration>,
    /// Its connections, and a listener that gives it to sessions.
    pub users: AtomicUsize,
}

impl Launched {
    pub fn new(launch: Launch, server: &Server) -> Self {
        let mut limits = Limits::default();
        limits.cancel_grace = launch.cancel_grace;
        let child = launch
            .to_command()
            .map(|command| ChildAgent::with_limits(command, limits));
        let factory: Arc<dyn AgentFactory> = match &child {
            Some(child) => Arc::new(child.clone()),
            None => Arc::new(Counting(launch.cancel_grace)),
        };
        let server = server.clone().with_agent(factory).hide_unprompted(true);
        Self {
            server: server
                .tenant_folder(launch.cwd())
                .launched_as(launch.tag.clone()),
            launch,
            child,
            idle_exit: Mutex::new(IDLE_EXIT),
            users: AtomicUsize::new(0),
        }
    }

    /// `None` if a session that wants this is not to go on here.
    pub fn fit(&self, wanted: &Wanted) -> Option<LaunchFit> {
        let launch = &self.launch;
        let is_launchs = |cwd: &OsString| Folder::at(cwd.as_ref()).ok() == Some(launch.folder);
        let is_in_folder = wanted.cwd.as_ref().is_some_and(is_launchs);
        let is_same_agent =
            wanted.agent.is_none() || wanted.agent.as_deref() == self.server.agent_name();
        (wanted.launch)
            .fit_running(&launch.tag, is_in_folder, is_same_agent)
            .filter(|fit| Some(*fit) >= wanted.at_least && launch.has_its_folder())
    }

    pub fn has_users(&self) -> bool {
        self.users.load(SeqCst) > 0
    }

    /// Ends the processes that have been unused for `patience`. Returns whether any is left.
    pub fn stop_unused(&self, patience: Duration) -> bool {
        (self.child.as_ref()).is_some_and(|child| child.stop_unused(patience))
    }

    pub fn shutdown(&self) {
        if let Some(child) = &self.child {
            child.shutdown();
        }
    }
}

/// The built-in counter, with the cancel grace that its launch gave.
struct Counting(Option<Duration>);

impl AgentFactory for Counting {
    fn describe(&self) -> Result<Description, BoxError> {
        Ok(Description::new(COUNTER, "unknown"))
    }

    fn start(&self, context: Context) -> Result<Box<dyn Agent>, BoxError> {
        Ok(Box::new(Counter::start(context)?))
    }

    fn cancel_grace(&self) -> Duration {
        self.0.unwrap_or(Duration::from_secs(2))
    }
}
