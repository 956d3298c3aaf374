//! `rejoin stop`. It never signals a stored process id, which may be anyone's in this pid
//! namespace.

use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Signal, kill_process};
use serde_json::Value;

use super::files::{Keeper, PATIENCE, eventually};
use super::peer;
use super::protocol::Request;
use crate::sessions::escape_controls;
use crate::transcript::{one_line, text};

/// The keeper puts a removed socket back within a second, and answers at once.
const ANSWER_WITHIN: Duration = Duration::from_secs(5);

pub fn stop(dir: &Path, as_json: bool) -> Result<()> {
    let keeper = Keeper::of(dir);
    let (mut was_running, mut cancelled) = (false, Vec::new());
    if keeper.folder().exists() {
        let control = keeper.lock_control()?;
        // Also with no keeper, since an editor may be about to start the next.
        Keeper::note_stop(&control).context("cannot tell the editors to stop")?;
        was_running = keeper.is_running();
        cancelled = end(&keeper).with_context(|| match keeper.stored_pid() {
            Some(pid) => format!("cannot stop the keeper, which was started as process {pid}"),
            None => "cannot stop the keeper".to_owned(),
        })?;
    }
    for session in &cancelled {
        match as_json {
            true => writeln!(io::stdout(), "{}", escape_controls(&session.to_string()))?,
            false => crate::report::note(&describe(session)),
        }
    }
    crate::report::note(match was_running {
        true => "stopped the keeper",
        false => "no keeper is running",
    });
    Ok(())
}

fn describe(session: &Value) -> String {
    let mut what = "cancelled a turn".to_owned();
    match session["queued"].as_u64().unwrap_or(0) {
        0 => {}
        1 => what += " and 1 queued prompt",
        queued => what += &format!(" and {queued} queued prompts"),
    }
    if session["state"] == "waiting_for_approval" {
        what += ", and withdrew its question";
    } else if session["state"] == "idle" && session["queued"] == 0 {
        what = "withdrew a question".to_owned();
    }
    let (id, title) = (text(&session["sessionId"]), text(&session["title"]));
    format!("{id} ({}): {what}", one_line(title))
}

/// Returns the sessions that were busy, as `ls --json` showed them.
fn end(keeper: &Keeper) -> Result<Vec<Value>> {
    let (mut socket, has_ended) = (None, || !keeper.is_running());
    eventually(ANSWER_WITHIN, || {
        socket = rejoin::connect_unix(keeper.socket()).ok();
        socket.is_some() || has_ended()
    });
    if has_ended() {
        return Ok(Vec::new());
    }
    let socket = socket.context("its socket is gone")?;
    let pid = peer::pid(&socket);
    // One that is ending already hangs up.
    let reply = Request::Stop.send(&socket, ANSWER_WITHIN);
    if !eventually(PATIENCE, has_ended) {
        let pid = pid.context("it does not end, and is in another pid namespace")?;
        kill_process(pid, Signal::KILL)?;
        ensure!(eventually(PATIENCE, has_ended), "it does not end");
    }
    Ok(reply.unwrap_or_default().sessions)
}
