//! What `serve` and a keeper have in common: the host, its listeners and the process's settings.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use rejoin::access::TokenPolicy;
use rejoin::access::{AccessRequest, Grant, Policy};
use rejoin::crossbeam_channel::{self, Receiver};
use rejoin::web::{Door, Offer};
use rejoin::{
    Durability, Host, HostBuilder, Limits, Listener, Replication, Server, WebSocketOptions,
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::consts::SIGTERM;
use signal_hook::iterator::Signals;

use crate::args::{Access, Serve};

pub const COUNTER: &str = "counter";
const NO_TLS: &str = "warning: there is no TLS, so tokens and transcripts cross the network in the clear; use --tls-cert, a tunnel or a proxy";
/// A real agent may still send a title or a background task's output, which an unloaded session
/// would miss.
const WRAPPED_IDLE_TIMEOUT: Duration = Duration::from_secs(30 * 60);

pub fn policy(access: &Access) -> Result<Option<TokenPolicy>> {
    Ok(access.keyring.as_ref().map(TokenPolicy::new).transpose()?)
}

/// A host with these flags, and as yet no agent.
pub fn builder(
    args: &Serve,
    mut limits: Limits,
    policy: Option<&TokenPolicy>,
    wraps_agents: bool,
    bucket: impl FnOnce(&str) -> rejoin::Result<Replication>,
) -> Result<HostBuilder> {
    limits.cancel_grace = args.cancel_grace;
    limits.pack_after = limits.pack_after.filter(|_| !args.no_pack);
    if wraps_agents {
        limits.idle_timeout = WRAPPED_IDLE_TIMEOUT;
    }
    let durability = if args.strict {
        Durability::Strict
    } else {
        Durability::Standard
    };
    let mut builder = Host::builder()
        .read_only(args.access.read_only)
        .limits(limits)
        .durability(durability)
        .resume_turns(args.resume_turns);
    if let Some(retention) = args.prune.retention() {
        builder = builder.retention(retention);
    }
    if let Some(replication) = args.access.replicating.settings(bucket)? {
        builder = builder.replicate(replication);
    }
    Ok(match policy.filter(|_| args.access.require_token) {
        Some(policy) => builder.policy(policy.clone()),
        None => builder,
    })
}

struct Nobody;

impl Policy for Nobody {
    fn authorize(&self, _: &AccessRequest) -> Result<Grant, rejoin::BoxError> {
        Err("there is no keyring".into())
    }
}

/// Those of `--listen` and `--socket`.
#[derive(Default)]
pub struct Listeners {
    pub open: Vec<Listener>,
    /// The address, and any warning about it.
    pub notes: Vec<String>,
}

impl Listeners {
    pub fn start(server: &Server, access: &Access, policy: Option<TokenPolicy>) -> Result<Self> {
        let mut listeners = Self::default();
        if let Some(address) = &access.listen {
            // With no keyring only other hosts get in, and the host itself admits those.
            let options =
                policy.map_or_else(|| WebSocketOptions::new(Nobody), WebSocketOptions::new);
            let address = on_loopback_if_bare(address);
            let mut options = access
                .allow_origin
                .iter()
                .fold(options, WebSocketOptions::allow_origin);
            let identity = access.tls.load()?;
            let is_secure = identity.is_some();
            if let Some(identity) = identity {
                options = options.tls(identity);
            }
            let listener = server
                .listen_websocket(&address, options)
                .with_context(|| format!("--listen {address}"))?;
            if let Some(bound) = listener.local_addr() {
                let scheme = if is_secure { "wss" } else { "ws" };
                listeners
                    .notes
                    .push(format!("listening on {scheme}://{bound}/acp"));
                listeners
                    .notes
                    .extend((!is_secure && !bound.ip().is_loopback()).then(|| NO_TLS.to_owned()));
            }
            listeners.open.push(listener);
        }
        if let Some(socket) = &access.socket {
            listeners.open.push(server.listen_unix(socket)?);
        }
        for line in &listeners.notes {
            crate::report::note(line);
        }
        Ok(listeners)
    }
}

/// The way in for `rejoin web`. A server that writes nothing, or trusts only its keyring, has none.
pub fn door(
    dir: &Path,
    server: &Server,
    access: &Access,
    offers: impl Fn() -> Vec<Offer> + Send + Sync + 'static,
) -> Result<Option<Door>> {
    let is_open = !access.read_only && !access.require_token;
    Ok(is_open
        .then(|| Door::open(dir, server, offers))
        .transpose()?)
}

pub fn on_loopback_if_bare(address: &str) -> String {
    address
        .parse::<u16>()
        .map_or_else(|_| address.to_owned(), |port| format!("127.0.0.1:{port}"))
}

pub fn prepare_process() {
    raise_descriptor_limit();
    return_large_blocks();
}

/// SIGTERM comes with an upgrade or a reboot, which are to cost no work.
pub fn close(host: &Host, signal: Option<i32>) -> rejoin::Result<()> {
    if signal == Some(SIGTERM) {
        host.suspend()
    } else {
        host.shutdown()
    }
}

pub fn signals(numbers: &[i32]) -> Result<Receiver<i32>> {
    let (mut signals, (sender, receiver)) = (Signals::new(numbers)?, crossbeam_channel::bounded(1));
    std::thread::Builder::new()
        .spawn(move || signals.forever().try_for_each(|signal| sender.send(signal)))?;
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
