//! Finds the agent that a session goes on with, and starts it if need be.

use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rejoin::agents::NamedAgents;
use rejoin::client::Endpoint;
use rejoin::web::{self, Folder};
use rejoin::{Error, LaunchFit, SessionInfo};

use crate::args::Serve;
use crate::hosting::COUNTER;
use crate::keeper::{Guards, Keeper, Request, Wanted};
use crate::named;

/// The way to a session or an agent. The keeper stays for as long as this is kept.
pub struct Reached {
    pub endpoint: Endpoint,
    _held: Option<UnixStream>,
}

/// Starts the keeper if need be. `serve` has been [resolved](named::resolve).
pub fn launch(dir: &Path, serve: &Serve, cwd: &Path) -> Result<Reached> {
    let (keeper, request) = (Keeper::of(dir), Request::launch(serve, cwd)?);
    Ok(Reached {
        _held: Some(keeper.open_or_start(&request)?),
        endpoint: keeper.endpoint(request),
    })
}

/// To the keeper or the `rejoin serve` that has the session open. It starts nothing.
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

/// Also says whether its holder has an agent for the session.
fn join(dir: &Path, info: &SessionInfo, wanted: Option<Wanted>) -> Result<Option<(Reached, bool)>> {
    let (keeper, session) = (Keeper::of(dir), info.id.to_string());
    let wanted = wanted.map(Box::new);
    let request = Request::Join { session, wanted };
    let opened = keeper.open(&request)?;
    let (endpoint, _held, has_agent) = match opened.filter(|(_, reply)| reply.has_session) {
        Some((held, reply)) => (keeper.endpoint(request), Some(held), reply.has_agent),
        None if info.is_open => (server_of(dir, info)?, None, true),
        None => return Ok(None),
    };
    Ok(Some((Reached { endpoint, _held }, has_agent)))
}

fn server_of(dir: &Path, info: &SessionInfo) -> Result<Endpoint> {
    let found = match Guards::of(dir).admit(&info.id, None) {
        true => web::server_of(&Folder::of(dir), &info.id)?,
        false => None,
    };
    found.ok_or_else(|| Error::Locked(info.id.clone())).context(
        "cannot reach it; if its server demands a token or is a program of your own, use `rejoin attach --connect`",
    )
}

/// The one that the session ran under, else one whose command matches.
fn named_agent(dir: &Path, info: &SessionInfo) -> Result<Option<(Serve, LaunchFit)>> {
    let Some(cwd) = info.cwd.as_deref().filter(|_| info.launch.has_command()) else {
        return Ok(None);
    };
    let (agents, tags): (Vec<_>, Vec<_>) = named::usable(dir, cwd)?.into_iter().unzip();
    let best = info.launch.best_fit(agents.into_iter().zip(&tags));
    if best.is_none() {
        // Its agent may be one that cannot be read.
        let file = NamedAgents::of(dir);
        let check = |name| named::resolve(dir, &Serve::named(name)).map(drop);
        match info.launch.name() {
            Some(name) if file.has(name)? => check(name.to_owned())?,
            Some(_) => {}
            None => (file.list()?.into_iter()).try_for_each(|entry| check(entry?.name))?,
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
