//! `rejoin serve`.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;
use rejoin::agents::{ChildAgent, Counter};
use rejoin::crossbeam_channel::{self, Receiver, select};
use rejoin::web::Offer;
use rejoin::{Limits, Replication, Server};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::args::Serve;
use crate::hosting::{self, COUNTER, Listeners};
use crate::metrics::{self, Readiness};

/// How often an agent's processes that have no more use are looked for.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub fn run(dir: &Path, args: &Serve, metrics: Option<&str>, limits: Limits) -> Result<()> {
    let args = &crate::named::resolve(dir, args)?;
    let cwd = std::env::current_dir().unwrap_or_default();
    let stop = hosting::signals(&[SIGTERM, SIGINT])?;
    hosting::prepare_process();
    let (policy, child) = (hosting::policy(&args.access)?, child_agent(args)?);
    let builder = hosting::builder(
        args,
        limits,
        policy.as_ref(),
        child.is_some(),
        Replication::new,
    )?;
    let builder = match &child {
        Some(child) => builder.factory(child.clone()),
        None => builder.agent(COUNTER, Counter::start),
    };
    let server = Server::new(builder.open(dir)?)
        .launched_as(args.tag(&cwd)?)
        .merge_replay(args.merge_replay)
        .acp_v2(args.acp_v2);
    let listeners = Listeners::start(&server, &args.access, policy)?;
    let offer = Offer {
        cwd,
        server: server.clone(),
    };
    let _door = hosting::door(dir, &server, &args.access, move || vec![offer.clone()])?;
    let readiness = Readiness::default();
    if let Some(address) = metrics {
        metrics::listen(
            &hosting::on_loopback_if_bare(address),
            server.host(),
            &readiness,
        )?;
    }
    readiness.set(true);
    if listeners.open.is_empty() {
        return serve_stdio(server, &stop, &readiness);
    }
    let signal = wait(
        &server,
        child.as_ref(),
        &stop,
        args.idle_exit.unwrap_or(Duration::MAX),
    );
    readiness.set(false);
    Ok(hosting::close(server.host(), signal)?)
}

fn child_agent(args: &Serve) -> Result<Option<ChildAgent>> {
    let Some((program, arguments)) = args.agent.split_first() else {
        return Ok(None);
    };
    let mut command = Command::new(program);
    // By name, so that a directory which has been made anew is found at a restart.
    command
        .args(arguments)
        .current_dir(std::env::current_dir()?);
    Ok(Some(ChildAgent::new(command)))
}

fn serve_stdio(server: Server, stop: &Receiver<i32>, readiness: &Readiness) -> Result<()> {
    let (host, (done, served)) = (server.host().clone(), crossbeam_channel::bounded(1));
    std::thread::Builder::new().spawn(move || done.send(server.serve_stdio()))?;
    select! {
        recv(served) -> result => Ok(result??),
        recv(stop) -> signal => {
            readiness.set(false);
            let closed = hosting::close(&host, signal.ok());
            // A client that has stopped reading does not get to keep us.
            Ok(closed.and(served.recv_timeout(Duration::from_secs(3)).unwrap_or(Ok(())))?)
        }
    }
}

/// Returns a signal, or `None` after `idle_exit` with no client, no turn and no tool call.
fn wait(
    server: &Server,
    child: Option<&ChildAgent>,
    stop: &Receiver<i32>,
    idle_exit: Duration,
) -> Option<i32> {
    let (mut syncs, mut since) = (0, Instant::now());
    let pause = (idle_exit / 60).clamp(Duration::from_millis(50), LONGEST_PAUSE);
    loop {
        if let Ok(signal) = stop.recv_timeout(pause) {
            return Some(signal);
        }
        let stats = server.host().stats();
        let is_busy = server.connections() > 0 || stats.open_turns > 0;
        let has_process = child.is_some_and(|child| {
            child.stop_unused(if is_busy { Duration::MAX } else { idle_exit })
        });
        if is_busy || std::mem::replace(&mut syncs, stats.syncs) != stats.syncs {
            since = Instant::now();
        } else if !has_process && since.elapsed() >= idle_exit {
            return None;
        }
    }
}
