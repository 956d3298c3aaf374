//! `rejoin chat` and `attach`: finding the server that has the session.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use rejoin::client::{Client, Endpoint};
use rejoin::{Error, Host, SessionId, SessionInfo, SessionState};

use crate::args::{Attach, Log, Serve};
use crate::chat::{self, Link};
use crate::hosting::COUNTER;
use crate::keeper::{self, Folder, Keeper, Launch, Request, Route};
use crate::sessions;

pub fn new_session(dir: &Path, args: &Serve) -> Result<()> {
    ensure!(
        !args.access.read_only,
        "a new session cannot be read-only; `rejoin log` shows an existing one"
    );
    let cwd = std::env::current_dir()?;
    let (route, _held) = keeper::find_or_start(dir, args, Launch::new(args, &cwd)?, false)?;
    let client = Client::create(route.endpoint(), cwd)?;
    chat::run(&client, Link::Keeper)
}

pub fn join(dir: &Path, args: &Attach) -> Result<()> {
    match &args.connect {
        Some(address) => join_server(address, args),
        None => join_keeper(dir, args),
    }
}

fn join_server(address: &str, args: &Attach) -> Result<()> {
    let endpoint = if address.contains("://") {
        Endpoint::websocket(address)?
    } else {
        Endpoint::unix(address)
    };
    let wanted = args.session.as_deref().unwrap_or_default();
    let token = args.token.clone().or_else(|| {
        std::env::var("REJOIN_TOKEN")
            .ok()
            .filter(|_| address.contains("://"))
    });
    let (endpoint, known) = match token.as_deref().map(str::trim) {
        Some(token) => (
            endpoint.with_token(token),
            vec![session_of(token).context("the token is not an RXC1 token")?],
        ),
        None if address.contains("://") => {
            bail!("a WebSocket needs a token; give --token or set REJOIN_TOKEN")
        }
        None => (endpoint.clone(), Client::list(&endpoint)?),
    };
    let session = match known
        .iter()
        .filter(|id| id.as_str().starts_with(wanted))
        .collect::<Vec<_>>()[..]
    {
        [] => wanted.parse()?,
        [_, _, ..] if !wanted.is_empty() => {
            bail!("several sessions start with {wanted:?}; give more of the id")
        }
        [latest, ..] => latest.clone(),
    };
    chat::run(&Client::attach(endpoint, &session)?, Link::Server)
}

/// The session that a token claims to be for. The server is the one to check that.
fn session_of(token: &str) -> Option<SessionId> {
    let claims = base64::engine::general_purpose::URL_SAFE_NO_PAD
        .decode(token.split('.').nth(1)?)
        .ok()?;
    serde_json::from_slice::<serde_json::Value>(&claims).ok()?["sid"]
        .as_str()?
        .parse()
        .ok()
}

fn join_keeper(dir: &Path, args: &Attach) -> Result<()> {
    let host = sessions::read_only(dir)?;
    let info = match &args.session {
        Some(prefix) => host.info(&sessions::resolve(&host, prefix)?)?,
        None => likeliest(&host)?,
    };
    if let Some(damage) = info.error {
        return Err(damage.into());
    }
    let cwd = info
        .cwd
        .clone()
        .filter(|cwd| cwd.is_dir())
        .map_or_else(std::env::current_dir, Ok)?
        .canonicalize()?;
    let serve = Serve {
        agent: args.agent.clone(),
        ..Serve::default()
    };
    let launch = Launch::new(&serve, &cwd)?;
    let request = if args.agent.is_empty() {
        Request::Join {
            folder: Folder::at(&cwd)?,
            agent: info.agent.clone(),
        }
    } else {
        Request::Launch {
            launch: Box::new(launch.clone()),
            is_editor: false,
            acp_v2: false,
        }
    };
    let mut refusal = None;
    for keeper in Keeper::running(dir)? {
        let route = Route {
            keeper,
            request: request.clone(),
        };
        // If the session is open, only its holder can load it. If not, a keeper of another project
        // must not come to hold it.
        if (info.is_open || args.agent.is_empty())
            && route
                .open()?
                .is_some_and(|(_, reply)| info.is_open || reply.has_launch)
        {
            match Client::attach(route.endpoint(), &info.id) {
                Ok(client) => return chat::run(&client, Link::Keeper),
                Err(error) => refusal = Some(error),
            }
        }
    }
    if let Some(refusal) = refusal.or(info.is_open.then(|| Error::Locked(info.id.clone()))) {
        return Err(refusal).context(
            "cannot attach; if `rejoin serve` has the session, give its socket with --connect",
        );
    }
    if args.agent.is_empty() && info.agent.as_deref().is_some_and(|agent| agent != COUNTER) {
        sessions::log(
            dir,
            &Log {
                session: info.id.to_string(),
                from: 1,
                follow: false,
                json: false,
            },
        )?;
        crate::note(&format!(
            "This session's agent is not running. To go on with it: rejoin attach {} -- AGENT…",
            info.id
        ));
        return Ok(());
    }
    let (route, _held) = keeper::find_or_start(dir, &serve, launch, false)?;
    chat::run(&Client::attach(route.endpoint(), &info.id)?, Link::Keeper)
}

/// The latest that waits for an answer, else the latest that has been prompted, else the latest.
fn likeliest(host: &Host) -> Result<SessionInfo> {
    let rank = |info: &SessionInfo| {
        (
            info.state != SessionState::WaitingForApproval,
            info.title.is_none(),
        )
    };
    host.list()?
        .into_iter()
        .min_by_key(rank)
        .context("there are no sessions yet; `rejoin chat` starts one")
}
