//! `rejoin serve`.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rejoin::access::TokenPolicy;
use rejoin::agents::{ChildAgent, Counter};
use rejoin::crossbeam_channel::{self, Receiver, select};
use rejoin::{Durability, Host, Limits, Listener, Server, WebSocketOptions};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::args::Serve;
use crate::keeper::{Keeper, LISTENING, NO_TLS};
use crate::metrics::{self, Readiness};

pub const COUNTER: &str = "counter";
const KEEPER_IDLE_EXIT: Duration = Duration::from_secs(30 * 60);
/// A real agent may still be running a background task, whose updates an unloaded session would
/// miss.
const WRAPPED_IDLE_TIMEOUT: Duration = Duration::from_secs(30 * 60);

pub fn run(dir: &Path, args: &Serve, keeper: Option<&str>, metrics: Option<&str>) -> Result<()> {
    let stop = signals(&[SIGTERM, SIGINT])?;
    raise_descriptor_limit();
    return_large_blocks();
    let keeper = keeper.map(|name| Keeper::named(dir, name));
    let _office = keeper
        .as_ref()
        .map(|keeper| keeper.become_keeper(&args.access))
        .transpose()?;
    let policy = args
        .access
        .keyring
        .as_ref()
        .map(TokenPolicy::new)
        .transpose()?;
    let server =
        Server::new(open_host(dir, args, policy.as_ref())?).merge_replay(args.merge_replay);

    let mut listeners: Vec<Listener> = Vec::new();
    if let Some((address, policy)) = args.access.listen.as_ref().zip(policy) {
        listeners.push(listen(&server, address, policy, &args.access.allow_origin)?);
    }
    // The keeper's own socket is last: once it answers, the keeper is known to have started.
    for socket in args
        .access
        .socket
        .clone()
        .into_iter()
        .chain(keeper.as_ref().map(Keeper::socket))
    {
        listeners.push(server.listen_unix(socket)?);
    }
    let readiness = Readiness::default();
    if let Some(address) = metrics {
        metrics::listen(&on_loopback_if_bare(address), server.host(), &readiness)?;
    }
    readiness.set(true);
    if listeners.is_empty() {
        return serve_stdio(server, &stop, &readiness);
    }
    let idle_exit = args.idle_exit.or(keeper.as_ref().map(|_| KEEPER_IDLE_EXIT));
    let _door = wait(&server, &stop, idle_exit, keeper.as_ref())?;
    readiness.set(false);
    let closed = server.host().shutdown();
    // Before the door opens, or whoever waits there would connect to us.
    drop(listeners);
    Ok(closed?)
}

fn open_host(dir: &Path, args: &Serve, policy: Option<&TokenPolicy>) -> Result<Host> {
    let mut limits = Limits::default();
    limits.cancel_grace = args.cancel_grace;
    let mut builder = Host::builder().read_only(args.access.read_only);
    builder = match args.agent.split_first() {
        Some((program, arguments)) => {
            limits.idle_timeout = WRAPPED_IDLE_TIMEOUT;
            let mut command = Command::new(program);
            // By name, so that a directory which has been made anew is found at a restart.
            command
                .args(arguments)
                .current_dir(std::env::current_dir()?);
            builder.factory(ChildAgent::new(command))
        }
        None => builder.agent(COUNTER, Counter::start),
    };
    if let Some(policy) = policy.filter(|_| args.access.require_token) {
        builder = builder.policy(policy.clone());
    }
    Ok(builder
        .limits(limits)
        .durability(if args.strict {
            Durability::Strict
        } else {
            Durability::Standard
        })
        .open(dir)?)
}

fn listen(
    server: &Server,
    address: &str,
    policy: TokenPolicy,
    origins: &[String],
) -> Result<Listener> {
    let address = on_loopback_if_bare(address);
    let options = origins.iter().fold(
        WebSocketOptions::new(policy),
        WebSocketOptions::allow_origin,
    );
    let listener = server
        .listen_websocket(&address, options)
        .with_context(|| format!("--listen {address}"))?;
    if let Some(bound) = listener.local_addr() {
        crate::note(&format!("{LISTENING} ws://{bound}/acp"));
        if !bound.ip().is_loopback() {
            crate::note(NO_TLS);
        }
    }
    Ok(listener)
}

fn on_loopback_if_bare(address: &str) -> String {
    address
        .parse::<u16>()
        .map_or_else(|_| address.to_owned(), |port| format!("127.0.0.1:{port}"))
}

fn serve_stdio(server: Server, stop: &Receiver<()>, readiness: &Readiness) -> Result<()> {
    let (host, (done, served)) = (server.host().clone(), crossbeam_channel::bounded(1));
    std::thread::Builder::new().spawn(move || done.send(server.serve_stdio()))?;
    select! {
        recv(served) -> result => Ok(result??),
        recv(stop) -> _ => {
            readiness.set(false);
            let closed = host.shutdown();
            // A client that has stopped reading does not get to keep us.
            Ok(closed.and(served.recv_timeout(Duration::from_secs(3)).unwrap_or(Ok(())))?)
        }
    }
}

/// Returns on a signal, or after `idle_exit` with no client and no turn. A keeper then holds its
/// door shut, so that a `run` that comes now waits and starts a new one.
fn wait(
    server: &Server,
    stop: &Receiver<()>,
    idle_exit: Option<Duration>,
    keeper: Option<&Keeper>,
) -> Result<Option<std::fs::File>> {
    let Some(idle_exit) = idle_exit else {
        return Ok(stop.recv().map(|()| None)?);
    };
    let activity = || {
        let stats = server.host().stats();
        (server.connections() == 0 && stats.open_turns == 0).then_some(stats.syncs)
    };
    let (mut last, mut since) = (activity(), Instant::now());
    while stop
        .recv_timeout((idle_exit / 60).max(Duration::from_millis(50)))
        .is_err()
    {
        let now = activity();
        if now.is_none() || std::mem::replace(&mut last, now) != now {
            since = Instant::now();
        } else if since.elapsed() >= idle_exit {
            let door = keeper.map(Keeper::lock_startup).transpose()?;
            // A client that connected just before may not have been accepted yet.
            if stop.recv_timeout(Duration::from_millis(100)).is_ok() || activity() == now {
                return Ok(door);
            }
        }
    }
    Ok(None)
}

pub fn signals(numbers: &[i32]) -> Result<Receiver<()>> {
    let (mut signals, (sender, receiver)) = (Signals::new(numbers)?, crossbeam_channel::bounded(1));
    std::thread::Builder::new()
        .spawn(move || signals.forever().try_for_each(|_| sender.send(())))?;
    Ok(receiver)
}

/// The usual 1,024 would not cover the limits on connections and loaded sessions.
fn raise_descriptor_limit() {
    const WANTED: u64 = 32_768;
    let limit = getrlimit(Resource::Nofile);
    if limit.current.is_some_and(|current| current < WANTED) {
        let current = Some(limit.maximum.map_or(WANTED, |most| most.min(WANTED)));
        let _at_worst_fewer_fit = setrlimit(Resource::Nofile, Rlimit { current, ..limit });
    }
}

/// After one large message, glibc would keep blocks of up to 32 MiB for each thread that has freed
/// one, so that idle connections stayed large.
#[allow(unsafe_code)]
fn return_large_blocks() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for (setting, bytes) in [
        (libc::M_MMAP_THRESHOLD, 1 << 20),
        (libc::M_TRIM_THRESHOLD, 2 << 20),
    ] {
        // SAFETY: this call into C takes no pointer, and any thread may make it at any time.
        unsafe { libc::mallopt(setting, bytes) };
    }
}
