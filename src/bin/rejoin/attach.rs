//! `rejoin chat` and `attach`: finding the server that has the session.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use rejoin::client::{Client, Endpoint, Tail};
use rejoin::{Host, Offset, Project, SessionId, SessionInfo, SessionState};

use crate::args::{Attach, Log, Serve};
use crate::chat::{self, Link};
use crate::store::{Bucket, Source};
use crate::transcript::one_line;
use crate::{listing, named, onward, sessions, terminal};

pub fn new_session(dir: &Path, args: &Serve) -> Result<()> {
    let args = &named::resolve(dir, args)?;
    ensure!(
        !args.access.read_only,
        "a new session cannot be read-only; `rejoin log` shows an existing one"
    );
    let cwd = std::env::current_dir()?;
    let reached = onward::launch(dir, args, &cwd)?;
    let client = Client::create(with_offers(reached.endpoint.clone()), cwd)?;
    converse((client, None), Link::Keeper)
}

/// Only the full terminal answers forms.
fn with_offers(endpoint: Endpoint) -> Endpoint {
    match terminal::is_usable() {
        true => endpoint.with_forms(),
        false => endpoint,
    }
}

fn opens_at_tail(args: &Attach) -> bool {
    !args.all && terminal::is_usable()
}

fn attach(
    endpoint: Endpoint,
    id: &SessionId,
    args: &Attach,
) -> rejoin::Result<(Client, Option<Tail>)> {
    let endpoint = with_offers(endpoint);
    if let Some(cwd) = &args.cwd {
        Client::move_to(&endpoint, id, cwd)?;
    }
    let tail = opens_at_tail(args).then(|| Client::tail(&endpoint, id));
    let tail = tail.transpose()?;
    let from = tail.as_ref().map_or(Offset::FIRST, |tail| tail.from);
    Ok((Client::resume(endpoint, id, from, None)?, tail))
}

fn converse((client, tail): (Client, Option<Tail>), link: Link) -> Result<()> {
    if !terminal::is_usable() {
        return chat::run(&client, link);
    }
    crate::report::note(&format!("session {}", client.session()));
    terminal::run(&client, link, tail)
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
        Some(token) if claim(token, "tnt").is_some() => {
            let endpoint = endpoint.with_token(token);
            let known = Client::list(&endpoint)?;
            ensure!(
                !(known.is_empty() && wanted.is_empty()),
                "the tenant has no session yet"
            );
            (endpoint, known)
        }
        Some(token) => (
            endpoint.with_token(token),
            vec![
                rejoin::web::shared_session(token)
                    .or_else(|| claim(token, "sid")?.parse().ok())
                    .context("the token is neither an RXC1 token nor one from `rejoin share`")?,
            ],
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
    converse(attach(endpoint, &session, args)?, Link::Server)
}

/// What a token says of itself. The server is the one to check that.
fn claim(token: &str, name: &str) -> Option<String> {
    let claims = base64::engine::general_purpose::URL_SAFE_NO_PAD
        .decode(token.split('.').nth(1)?)
        .ok()?;
    serde_json::from_slice::<serde_json::Value>(&claims).ok()?[name]
        .as_str()
        .map(str::to_owned)
}

fn join_keeper(dir: &Path, args: &Attach) -> Result<()> {
    let host = sessions::read_only(dir)?;
    let mut info = match &args.session {
        Some(prefix) => host.info(&sessions::resolve(&host, prefix)?)?,
        None => likeliest(&host)?,
    };
    if let Some(damage) = info.error {
        return Err(damage.into());
    }
    info.cwd = args.cwd.clone().or(info.cwd);
    if let Some((cwd, agent)) = info.cwd.as_ref().zip(info.agent.as_ref()) {
        let (agent, project) = (one_line(agent), listing::folder(cwd));
        crate::report::note(&format!("joining {agent} in {project}"));
    }
    let given = Serve {
        named: args.named.clone(),
        agent: args.agent.clone(),
        ..Serve::default()
    };
    if let Some(reached) = onward::reach(dir, &info, &given)? {
        let joined = attach(reached.endpoint.clone(), &info.id, args).context("cannot attach")?;
        return converse(joined, Link::Keeper);
    }
    let from = match opens_at_tail(args) {
        true => host.transcript(&info.id)?.tail().unwrap_or(Offset::FIRST),
        false => Offset::FIRST,
    };
    if from > Offset::FIRST {
        crate::report::note(&format!("[earlier messages: rejoin log {}]", info.id));
    }
    sessions::log(
        &Source::Directory(dir.to_owned()),
        &Log {
            bucket: Bucket::default(),
            session: info.id.to_string(),
            from: from.get(),
            follow: false,
            json: false,
        },
    )?;
    crate::report::note(&onward::remedy(&info));
    ensure!(!chat::has_piped_prompt(), "the piped input was not sent");
    Ok(())
}

/// Of this project's sessions, if it has any: the latest that waits for an answer, else that runs,
/// else that has been prompted, else the latest, and this folder's first. A person picks among several that are live.
fn likeliest(host: &Host) -> Result<SessionInfo> {
    let (mut sessions, here) = (host.list()?, std::env::current_dir()?);
    let project = Project::of(&here);
    if sessions.iter().any(|info| project.has(info)) {
        sessions.retain(|info| project.has(info));
    }
    let is_waiting = |info: &SessionInfo| info.state == SessionState::WaitingForApproval;
    let is_live = |info: &SessionInfo| is_waiting(info) || info.state == SessionState::Running;
    sessions.sort_by_cached_key(|info| {
        let (is_blank, is_here) = (info.title.is_none(), info.is_in_folder(&here));
        (!is_waiting(info), !is_live(info), is_blank, !is_here)
    });
    let place = match sessions.partition_point(is_live) {
        live @ 2.. if terminal::is_usable() => pick(host, &sessions[..live])?,
        _ => 0,
    };
    let chosen = sessions.into_iter().nth(place);
    chosen.context("there are no sessions yet; `rejoin chat` starts one")
}

fn pick(host: &Host, sessions: &[SessionInfo]) -> Result<usize> {
    let mut out = io::stdout();
    for (number, row) in listing::table(host, sessions, 5)?.iter().enumerate() {
        match number {
            0 => writeln!(out, "     {row}")?,
            _ => writeln!(out, "{number:>3}. {row}")?,
        }
    }
    loop {
        write!(out, "Join which? [1] ")?;
        out.flush()?;
        let mut line = String::new();
        ensure!(io::stdin().read_line(&mut line)? > 0, "none was picked");
        match line.trim().parse::<usize>() {
            Ok(number) if (1..=sessions.len()).contains(&number) => return Ok(number - 1),
            _ if line.trim().is_empty() => return Ok(0),
            _ => writeln!(out, "Give a number from 1 to {}.", sessions.len())?,
        }
    }
}
