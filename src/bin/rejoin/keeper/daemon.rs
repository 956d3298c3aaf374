//! The keeper's own process: it serves whoever connects, and ends when it has nothing left to keep.

use std::io::{self, BufReader, ErrorKind};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rejoin::access::{Peer, Transport};
use rejoin::crossbeam_channel::{self, Receiver, Sender, select};
use rejoin::{Limits, Secrets};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::files::{Keeper, eventually};
use super::launches::{Launches, Visit};
use super::peer;
use super::protocol::{self, Reply, Request};
use super::socket::Socket;
use crate::{hosting, listing};

/// How long clients get to read what they are owed when the keeper ends.
const LINGER: Duration = Duration::from_secs(2);
/// How long whoever has started the keeper gets to connect.
const FIRST_CLIENT: Duration = Duration::from_secs(10);

struct Daemon {
    launches: Arc<Launches>,
    state: Mutex<State>,
    /// The state has changed, or a new launch may have a shorter `--idle-exit`.
    wake: Sender<()>,
}

#[derive(Default)]
struct State {
    /// On the keeper's own socket, whether or not they have come to ACP.
    connections: usize,
    has_had_a_client: bool,
    is_ending: bool,
    /// Nobody can find it any more, so it keeps no session for later.
    is_lost: bool,
}

pub fn run(dir: &Path) -> Result<()> {
    let (wake, woken) = crossbeam_channel::bounded(1);
    let daemon = Arc::new(Daemon {
        launches: Launches::new(dir.to_owned()),
        state: Mutex::default(),
        wake,
    });
    let started = Arc::clone(&daemon).start(&Keeper::of(dir));
    // Its starter reads this from a pipe, which works when the log's disk is full.
    let reply = Reply {
        error: started.as_ref().err().map(crate::report::describe),
        ..Reply::default()
    };
    drop(protocol::write_line(io::stdout(), &reply));

    let signal = daemon.wait(&started?, &woken);
    daemon.state.lock().is_ending = true;
    let closed = daemon.launches.shutdown(signal);
    eventually(LINGER, || daemon.state.lock().connections == 0);
    Ok(closed?)
}

impl Daemon {
    /// Returns the signals that end it.
    fn start(self: Arc<Self>, keeper: &Keeper) -> Result<Receiver<i32>> {
        let signalled = hosting::signals(&[SIGTERM, SIGINT])?;
        // Out of the editor's process group and off its terminal.
        rustix::process::setsid().context("cannot detach")?;
        hosting::prepare_process();
        let lock = keeper
            .lock()?
            .context("another keeper is running but does not answer; `rejoin stop` ends it")?;
        let socket = Socket::bind(keeper, lock)?;
        // It holds the lock until the process has gone.
        std::thread::Builder::new()
            .name("accept".into())
            .spawn(move || self.accept(socket))
            .context("cannot start a thread")?;
        Ok(signalled)
    }

    fn accept(self: Arc<Self>, mut socket: Socket) {
        let mut has_failed = false;
        loop {
            match socket.accept() {
                Ok(client) => self.admit(client),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                // With no descriptor left the socket stays readable, and this loop would spin.
                Err(_) => std::thread::sleep(Duration::from_millis(50)),
            }
            let mended = socket.mend();
            if let Err(error) = &mended
                && !std::mem::replace(&mut has_failed, true)
            {
                tracing::warn!("{error:#}");
            }
            self.state.lock().is_lost = !mended.unwrap_or(true);
        }
    }

    /// One that is turned away tries again, and starts the next keeper if this one has ended.
    fn admit(self: &Arc<Self>, client: UnixStream) {
        let mut state = self.state.lock();
        if state.is_ending
            || state.connections > Limits::default().connections
            || !peer::is_our_user(&client)
        {
            return;
        }
        let own = Arc::clone(self);
        let serve = move || {
            if let Err(error) = own.serve(&client) {
                tracing::debug!("a connection failed: {error:#}");
            }
            drop(client.shutdown(Shutdown::Both));
            own.state.lock().connections -= 1;
            let _unless_sent = own.wake.try_send(());
        };
        state.has_had_a_client = true;
        state.connections += usize::from(
            std::thread::Builder::new()
                .name("client".into())
                .spawn(serve)
                .is_ok(),
        );
    }

    fn serve(&self, client: &UnixStream) -> Result<()> {
        let (mut input, mut reply) = (BufReader::new(client.try_clone()?), Reply::default());
        let request = protocol::read_line(&mut input).context(concat!(
            "the running keeper is of release ",
            env!("CARGO_PKG_VERSION"),
            ", and does not know this request; `rejoin stop` ends it"
        ));
        let acp_v2 = matches!(&request, Ok(Request::Launch(launch)) if launch.acp_v2);
        let visit = request.and_then(|request| self.carry_out(request, &mut reply));
        reply.error = visit.as_ref().err().map(crate::report::describe);
        protocol::write_line(client, &reply)?;
        let Some(visit) = visit? else {
            return Ok(());
        };
        let peer = Peer::new(Transport::unix(Some(rustix::process::geteuid().as_raw())));
        let server = self.launches.server_for(&visit).acp_v2(acp_v2);
        Ok(server.serve_descriptor(input, client.try_clone()?, peer)?)
    }

    /// Returns the visit if ACP follows.
    fn carry_out(&self, request: Request, reply: &mut Reply) -> Result<Option<Visit>> {
        match request {
            Request::Launch(launch) => {
                let visit = self.launches.launch(*launch)?;
                if let Some(listening) = &*visit.group.listeners.lock() {
                    reply.notes.clone_from(&listening.listeners.notes);
                }
                let _unless_sent = self.wake.try_send(());
                return Ok(Some(visit));
            }
            Request::Join { session, wanted } => {
                let visit = self.launches.join(&session.parse()?, wanted.as_deref());
                reply.has_session = visit.is_some();
                reply.has_agent = visit.as_ref().is_some_and(Visit::has_agent);
                return Ok(visit);
            }
            Request::Remove { session } => {
                let (session, storages) = (session.parse()?, self.launches.storages());
                if let Some(holder) = storages.iter().find(|own| own.host().holds(&session)) {
                    holder.host().delete(&session)?;
                    reply.has_session = true;
                }
            }
            Request::Release { session } => {
                let (session, storages) = (session.parse()?, self.launches.storages());
                // Its last client may have left just now.
                eventually(LINGER, || {
                    storages.iter().all(|own| own.host().release(&session))
                });
            }
            Request::Pack { session } => {
                let (session, storages) = (session.parse()?, self.launches.storages());
                if let Some(holder) = storages.iter().find(|own| own.host().holds(&session)) {
                    holder.host().pack(&session, |_, _| {})?;
                    reply.has_session = true;
                }
            }
            Request::Redact { session, secrets } => {
                let (session, storages) = (session.parse()?, self.launches.storages());
                let holder = storages.iter().find(|own| own.host().holds(&session));
                let with_bucket = || storages.iter().find(|own| own.settings.writes_a_bucket());
                if let Some(storage) = holder.or_else(with_bucket) {
                    let secrets = Secrets::new(secrets)?;
                    reply.redaction = match storage.host().redact(&session, &secrets, |_, _| {}) {
                        // A launch without the bucket has made it, so only the directory has it.
                        Err(rejoin::Error::UnknownSession) => None,
                        done => Some(done?),
                    };
                    reply.has_session = reply.redaction.is_some();
                }
            }
            Request::Prune { rules, is_dry_run } => {
                let retention = rules.retention().unwrap_or_default().dry_run(is_dry_run);
                for storage in self.launches.storages() {
                    if !storage.settings.is_read_only {
                        let pruned = storage.host().prune(&retention, |_, _| {})?;
                        reply.sessions.extend(pruned.iter().map(listing::json_line));
                    }
                }
            }
            Request::Stop => {
                for storage in self.launches.storages() {
                    let busy = storage.host().busy();
                    reply.sessions.extend(busy.iter().map(listing::json_line));
                }
                self.state.lock().is_ending = true;
                let _unless_sent = self.wake.try_send(());
            }
        }
        Ok(None)
    }

    /// Ends what has had no use for its time, and returns when the keeper is to end.
    fn wait(&self, signalled: &Receiver<i32>, woken: &Receiver<()>) -> Option<i32> {
        let start = Instant::now();
        loop {
            let (is_ending, is_lost) = {
                let state = self.state.lock();
                (state.is_ending, state.is_lost)
            };
            if is_ending {
                return None;
            }
            let pause = self.launches.sweep(is_lost);
            let mut state = self.state.lock();
            if state.connections == 0
                && self.launches.is_empty()
                && (state.has_had_a_client || start.elapsed() > FIRST_CLIENT)
            {
                state.is_ending = true;
                return None;
            }
            drop(state);
            select! {
                recv(signalled) -> signal => return signal.ok(),
                recv(woken) -> _ => {}
                default(pause) => {}
            }
        }
    }
}
