//! The sessions that the agent keeps itself: its list of them, and its replay of one.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::{Map, Value, json};

use super::handover;
use super::process::Process;
use super::route::Route;
use super::settings::Settings;
use super::supervisor::Supervisor;
use crate::error::{Error, Result};
use crate::session::{OwnSession, Replay, bounded_title};

/// A list of ours waits no longer for the agent's.
const LIST_PATIENCE: Duration = Duration::from_secs(10);
const MOST_LISTED: usize = 10_000;
const LONGEST_ID: usize = 1024;
/// Some agents go on replaying after their response. This much silence is taken for the end.
const REPLAY_SILENCE: Duration = Duration::from_millis(200);
const MOST_SILENCE_WAITS: usize = 50;

/// `None` if the agent lists none.
pub(super) fn list(supervisor: &Supervisor, cwd: Option<&Path>) -> Result<Option<Vec<OwnSession>>> {
    let deadline = Instant::now() + LIST_PATIENCE;
    let process = supervisor.process(&crossbeam_channel::at(deadline))?;
    if !process.offers("list") || process.restore_methods().next().is_none() {
        return Ok(None);
    }
    let mut params = json!({});
    if let Some(cwd) = cwd {
        params["cwd"] = cwd.to_string_lossy().into();
    }
    let mut sessions = Vec::new();
    loop {
        let patience = crossbeam_channel::at(deadline);
        let page = match process.call("session/list", &params, &patience, |page| page) {
            Ok(page) => page,
            Err(error) if sessions.is_empty() => return Err(error),
            Err(_) => return Ok(Some(sessions)),
        };
        let entries = page["sessions"].as_array().into_iter().flatten();
        sessions.extend(entries.filter_map(entry).take(MOST_LISTED - sessions.len()));
        let next = &page["nextCursor"];
        let is_last = !next.is_string() || Some(next) == params.get("cursor");
        if is_last || sessions.len() == MOST_LISTED || Instant::now() > deadline {
            return Ok(Some(sessions));
        }
        params["cursor"] = next.clone();
    }
}

fn entry(listed: &Value) -> Option<OwnSession> {
    let id = listed["sessionId"].as_str();
    let title = listed["title"].as_str();
    let updated = listed["updatedAt"].as_str();
    Some(OwnSession {
        id: id.filter(|id| id.len() <= LONGEST_ID)?.to_owned(),
        cwd: Some(PathBuf::from(listed["cwd"].as_str()?)).filter(|cwd| cwd.is_absolute())?,
        title: (title.filter(|title| !handover::is_preface(title))).map(bounded_title),
        updated: updated.and_then(|time| humantime::parse_rfc3339_weak(time).ok()),
    })
}

/// Has the agent open the session, tell its history, and close it again.
pub(super) fn replay(
    supervisor: &Supervisor,
    id: &str,
    mut setup: Map<String, Value>,
) -> Result<Replay> {
    let closed = supervisor.program.closed.channel();
    let process = supervisor.process(closed)?;
    // Only a load replays.
    let method = (process.restore_methods().last()).ok_or(Error::UnknownSession)?;
    setup.entry("mcpServers").or_insert(json!([]));
    setup.insert("sessionId".to_owned(), id.into());
    if !process.routes.begin_replay(id) {
        return Err(Error::invalid("the agent has this session open already"));
    }
    let (params, routes) = (setup.into(), &process.routes);
    let response = supervisor.logged_in(&process, closed, || {
        process.call(method, &params, closed, |response| response)
    });
    if response.is_ok() {
        await_silence(&process, id);
        process.close_session(id);
    }
    let heard = routes.with(id, |route| route.replayed.take()).flatten();
    routes.end_restore(id, None);
    let settings = Settings::of_response(&response?).as_value().clone();
    let heard = heard.ok_or_else(|| Error::invalid("the agent gave this session's id to another"));
    Ok(Replay {
        settings,
        notifications: heard?.into_notifications()?,
    })
}

fn await_silence(process: &Process, id: &str) {
    let bytes = |route: &mut Route| route.replayed.as_ref().map(|heard| heard.bytes);
    for _ in 0..MOST_SILENCE_WAITS {
        let before = process.routes.with(id, bytes);
        std::thread::sleep(REPLAY_SILENCE);
        if process.routes.with(id, bytes) == before {
            return;
        }
    }
}
