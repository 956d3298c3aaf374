//! A keeper's agents, one for each distinct launch.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use anyhow::{Result, anyhow};
use parking_lot::Mutex;
use rejoin::agents::{ChildAgent, Counter};
use rejoin::web::Offer;
use rejoin::{Agent, AgentFactory, BoxError, Context, Description, Limits, Server};

use super::launch::{Folder, Launch};
use crate::hosting::COUNTER;

const MOST_LAUNCHES: usize = 256;
pub const IDLE_EXIT: Duration = Duration::from_secs(30 * 60);

pub struct Launched {
    pub launch: Launch,
    pub server: Server,
    /// `None` for the built-in counter.
    child: Option<ChildAgent>,
    /// As the latest editor to launch it wants it.
    idle_exit: Mutex<Duration>,
    pub clients: AtomicUsize,
}

/// The latest is last.
#[derive(Default)]
pub struct Launches(Mutex<Vec<Arc<Launched>>>);

impl Launched {
    fn new(launch: Launch, server: &Server) -> Self {
        let mut limits = Limits::default();
        limits.cancel_grace = launch.cancel_grace;
        let child = launch
            .to_command()
            .map(|command| ChildAgent::with_limits(command, limits));
        let factory: Arc<dyn AgentFactory> = match &child {
            Some(child) => Arc::new(child.clone()),
            None => Arc::new(Counting(launch.cancel_grace)),
        };
        Self {
            server: server.clone().with_agent(factory).hide_unprompted(true),
            launch,
            child,
            idle_exit: Mutex::new(IDLE_EXIT),
            clients: AtomicUsize::new(0),
        }
    }

    pub fn idle_exit(&self) -> Duration {
        *self.idle_exit.lock()
    }

    /// Ends the processes that have been unused for `patience`. Returns whether it is still in use.
    pub fn stop_unused(&self, patience: Duration) -> bool {
        let has_work = match &self.child {
            Some(child) => child.stop_unused(patience),
            None => self.server.host().stats().open_turns > 0,
        };
        has_work || self.clients.load(SeqCst) > 0
    }

    fn shutdown(&self) {
        if let Some(child) = &self.child {
            child.shutdown();
        }
    }
}

impl Launches {
    pub fn all(&self) -> Vec<Arc<Launched>> {
        self.0.lock().clone()
    }

    pub fn offers(&self) -> Vec<Offer> {
        let offer = |launched: &Arc<Launched>| Offer {
            cwd: launched.launch.cwd().to_owned(),
            server: launched.server.clone(),
        };
        self.0.lock().iter().map(offer).collect()
    }

    pub fn find_or_add(&self, launch: Launch, server: &Server) -> Result<Arc<Launched>> {
        let idle_exit = launch.idle_exit.unwrap_or(IDLE_EXIT);
        let mut all = self.0.lock();
        let launched = match all.iter().position(|known| known.launch.is_like(&launch)) {
            Some(index) => all.remove(index),
            None => {
                if all.len() >= MOST_LAUNCHES {
                    let unused = all
                        .iter()
                        .position(|known| !known.stop_unused(Duration::MAX));
                    all.remove(unused.ok_or_else(|| {
                        anyhow!("the keeper runs {MOST_LAUNCHES} agents, which is its limit")
                    })?)
                    .shutdown();
                }
                Arc::new(Launched::new(launch, server))
            }
        };
        *launched.idle_exit.lock() = idle_exit;
        all.push(Arc::clone(&launched));
        Ok(launched)
    }

    pub fn latest_in(&self, folder: Folder, agent: Option<&str>) -> Option<Arc<Launched>> {
        let is_match = |known: &&Arc<Launched>| {
            known.launch.folder == folder
                && agent.is_none_or(|agent| known.server.agent_name() == Some(agent))
        };
        self.0.lock().iter().rfind(is_match).cloned()
    }

    /// Each may take seconds, so they all go at once.
    pub fn shutdown(&self) {
        let all = self.all();
        std::thread::scope(|scope| {
            for launched in &all {
                if std::thread::Builder::new()
                    .spawn_scoped(scope, || launched.shutdown())
                    .is_err()
                {
                    launched.shutdown();
                }
            }
        });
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
