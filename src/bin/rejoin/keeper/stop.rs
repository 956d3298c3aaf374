//! `rejoin stop`. It never signals a stored process id, which may be anyone's in this pid
//! namespace.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use super::files::{Keeper, PATIENCE, eventually};
use super::peer;
use super::protocol::Request;

/// A keeper puts a removed socket back within a second, and answers at once.
const ANSWER_WITHIN: Duration = Duration::from_secs(5);

pub fn stop_all(dir: &Path) -> Result<()> {
    let mut stopping = Vec::new();
    for keeper in Keeper::running(dir)? {
        let starting = keeper.lock_startup()?;
        stopping.push((ask_to_stop(&keeper), keeper, starting));
    }
    let count = stopping.len();
    let mut outcome = Ok(());
    for (asked, keeper, _starting) in stopping {
        let stopped = asked
            .and_then(|pid| await_end(&keeper, pid))
            .with_context(|| {
                let pid = keeper
                    .status()
                    .map_or_else(|| "unknown".to_owned(), |status| status.pid.to_string());
                format!("cannot stop the keeper whose process id, where it was started, is {pid}")
            });
        outcome = outcome.and(stopped);
    }
    outcome?;
    crate::note(&format!(
        "stopped {count} keeper{}",
        if count == 1 { "" } else { "s" }
    ));
    Ok(())
}

/// Returns the id of the process that listens on its socket, if we can see that.
fn ask_to_stop(keeper: &Keeper) -> Result<Option<Pid>> {
    let mut socket = None;
    eventually(ANSWER_WITHIN, || {
        socket = rejoin::connect_unix(keeper.socket()).ok();
        socket.is_some() || !keeper.is_running()
    });
    if !keeper.is_running() {
        return Ok(None);
    }
    let socket = socket.context("its socket is gone")?;
    let pid = peer::pid(&socket);
    if keeper.is_of_first_release() {
        // It may have ended by itself just now.
        let _ = kill_process(pid.context("it is in another pid namespace")?, Signal::TERM);
    } else {
        // One that is ending already hangs up.
        drop(Request::Stop.send(&socket, ANSWER_WITHIN));
    }
    Ok(pid)
}

fn await_end(keeper: &Keeper, pid: Option<Pid>) -> Result<()> {
    if !eventually(PATIENCE, || !keeper.is_running()) {
        kill_process(
            pid.context("it does not end, and is in another pid namespace")?,
            Signal::KILL,
        )?;
        ensure!(
            eventually(PATIENCE, || !keeper.is_running()),
            "it does not end"
        );
    }
    Ok(())
}
