//! Finds the agent that a session goes on with, and starts it if need be.

use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rejoin::agents::NamedAgents;
use rejoin::client::Endpoint;
use rejoin::{Error, LaunchFit, SessionInfo};

use crate::args::Serve;
use crate::hosting::COUNTER;
use crate::keeper::{Keeper, Request, Wanted};
use crate::named;

/// The way to a session or an agent. The keeper stays for as long as this is kept.
pub struct Reached {
    pub endpoint: Endpoint,
    _held: UnixStream,
}

/// Starts the keeper if need be. `serve` has been [resolved](named::resolve).
pub fn launch(dir: &Path, serve: &Serve, cwd: &Path) -> Result<Reached> {
    let (keeper, request) = (Keeper::of(dir), Request::launch(serve, cwd)?);
    Ok(Reached {
        _held: keeper.open_or_start(&request)?,
        endpoint: keeper.endpoint(request),
    })
}

/// To the keeper, if it has the session open. It starts nothing.
pub fn holder(dir: &Path, info: &SessionInfo) -> Result<Option<Reached>> {
    match info.is_open {
        true => Ok(join(dir, info, None)?.map(|(reached, _)| reached)),
        false => Ok(None),
    }
}

/// To the agent that the session has, else the one that is `given`, else a launch that the keeper
/// remembers or a named agent, whichever suits it better. `None` if there is none.
pub fn reach(dir: &Path, info: &SessionInfo, given: &Serve) -> Result<Option<Reached>> {
    let given = Some(named::resolve(dir, given)?).filter(|given| !given.agent.is_empty());
    let named = named_agent(dir, info);
    let wanted = Wanted {
        launch: info.launch.clone(),
        cwd: info.cwd.clone().map(Into::into),
        agent: info.agent.clone(),
        at_least: (named.as_ref().ok()).and_then(|named| Some(named.as_ref()?.1)),
    };
    if let Some((reached, true)) = join(dir, info, given.is_none().then_some(wanted))? {
        return Ok(Some(reached));
    }
    let here = || folder(info).or_else(|_| std::env::current_dir());
    let (serve, cwd) = match given {
        Some(given) => (given, here()?),
        None => match named? {
            Some((named, _)) => (named, folder(info)?),
            None if info.agent.as_deref().is_none_or(|agent| agent == COUNTER) => {
                (Serve::default(), here()?)
            }
            None => return Ok(None),
        },
    };
    launch(dir, &serve, &cwd).map(Some)
}

/// Also says whether the keeper has an agent for the session.
fn join(dir: &Path, info: &SessionInfo, wanted: Option<Wanted>) -> Result<Option<(Reached, bool)>> {
    let (keeper, session) = (Keeper::of(dir), info.id.to_string());
    let wanted = wanted.map(Box::new);
    let request = Request::Join { session, wanted };
    let opened = keeper.open(&request)?;
    let Some((_held, reply)) = opened.filter(|(_, reply)| reply.has_session) else {
        return match info.is_open {
            true => Err(Error::Locked(info.id.clone())).context(
                "cannot reach it; if `rejoin serve` has the session, give its socket to `rejoin attach --connect`",
            ),
            false => Ok(None),
        };
    };
    let endpoint = keeper.endpoint(request);
    Ok(Some((Reached { endpoint, _held }, reply.has_agent)))
}

/// The one that the session ran under, else one whose command matches.
fn named_agent(dir: &Path, info: &SessionInfo) -> Result<Option<(Serve, LaunchFit)>> {
    let Some(cwd) = info.cwd.as_deref().filter(|_| info.launch.has_command()) else {
        return Ok(None);
    };
    let agents = named::usable(dir, cwd)?.into_iter().rev();
    let suited = agents.filter_map(|(serve, tag)| Some((serve, info.launch.fit(&tag)?)));
    let best = suited.max_by_key(|(_, fit)| *fit);
    if best.is_none() {
        // Its agent may be one that cannot be read.
        for entry in NamedAgents::of(dir).list()? {
            named::resolve(dir, &Serve::named(entry?.name))?;
        }
    }
    Ok(best)
}

fn folder(info: &SessionInfo) -> Result<PathBuf> {
    let cwd = info.cwd.as_deref().unwrap_or(Path::new("/"));
    ensure!(
        cwd.is_dir(),
        "the session's folder {} is missing; go on in another with `rejoin attach {} --cwd DIR`",
        cwd.display(),
        info.id
    );
    Ok(cwd.canonicalize()?)
}

/// What to tell someone who cannot go on with the session.
pub fn remedy(info: &SessionInfo) -> String {
    let mend = match info.launch.name() {
        Some(name) => format!("name it again: rejoin agent add {name} -- COMMAND…"),
        None if info.launch.has_command() => {
            "name the command that it ran under: rejoin agent add NAME -- COMMAND…".to_owned()
        }
        None => format!("give its command: rejoin attach {} -- COMMAND…", info.id),
    };
    format!("This session's agent is not running. To go on with it, {mend}")
}
