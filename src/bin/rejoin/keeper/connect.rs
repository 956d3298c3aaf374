//! Finds the keeper for a launch, and starts it if need be.

use std::ffi::OsString;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rejoin::client::{Client, Endpoint};
use rejoin::{Error, Offset};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::files::{Keeper, PATIENCE, eventually, flags};
use super::launch::Launch;
use super::protocol::{Reply, Request};
use crate::args::{Access, Serve};

/// A keeper, and what each connection asks of it first.
#[derive(Clone)]
pub struct Route {
    pub keeper: Keeper,
    pub request: Request,
}

impl Route {
    /// It waits for a keeper whose socket has been removed. `None` if it is not running, or ends
    /// meanwhile.
    pub fn open(&self) -> Result<Option<(UnixStream, Reply)>> {
        let start = Instant::now();
        while self.keeper.is_running() {
            let failure = match self.dial() {
                Ok((
                    _,
                    Reply {
                        error: Some(error), ..
                    },
                )) => bail!(error),
                Ok(opened) => return Ok(Some(opened)),
                Err(failure) => failure,
            };
            if start.elapsed() > PATIENCE {
                return Err(failure)
                    .context("the keeper is running but does not answer; `rejoin stop` ends it");
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(None)
    }

    fn dial(&self) -> io::Result<(UnixStream, Reply)> {
        let socket = rejoin::connect_unix(self.keeper.socket())?;
        let reply = if self.keeper.is_of_first_release() {
            Reply::default()
        } else {
            self.request.send(&socket, PATIENCE)?
        };
        Ok((socket, reply))
    }

    pub fn endpoint(&self) -> Endpoint {
        let route = self.clone();
        Endpoint::from_fn(move || {
            let (socket, _) = route.dial()?;
            Ok((socket.try_clone()?, socket))
        })
    }
}

/// Also returns a connection, which keeps the keeper from ending.
pub fn find_or_start(
    dir: &Path,
    args: &Serve,
    launch: Launch,
    is_editor: bool,
) -> Result<(Route, UnixStream)> {
    let own = Keeper::of(dir, args)?;
    // A terminal that gives no flags joins the editor's keeper, whatever flags that has.
    let insists = is_editor || args.access != Access::default();
    let other = keeper_in_use(&own, args, &launch, insists)?;
    let request = Request::Launch {
        launch: Box::new(launch),
        is_editor,
        acp_v2: args.acp_v2,
    };
    let mut route = Route {
        keeper: other.unwrap_or_else(|| own.clone()),
        request,
    };
    let mut opened = route.open()?;
    if opened.is_none() {
        route.keeper = own;
        let _starting = route.keeper.lock_startup()?;
        opened = route.open()?;
        if opened.is_none() {
            start(&route.keeper, args)?;
            opened = route.open()?;
        }
    }
    let (socket, reply) = opened.context("the keeper ended as soon as it had started")?;
    for line in &reply.notes {
        crate::note(line);
    }
    Ok((route, socket))
}

/// Another keeper in which this launch has work to finish. One that has none makes way.
fn keeper_in_use(
    own: &Keeper,
    args: &Serve,
    launch: &Launch,
    insists: bool,
) -> Result<Option<Keeper>> {
    let wanted = flags(&args.access)?;
    let released = Keeper::of_first_release(&own.dir, launch.cwd(), &launch.command);
    for keeper in Keeper::running(&own.dir)?
        .into_iter()
        .filter(|keeper| keeper != own)
    {
        let running = keeper
            .status()
            .map(|status| status.access)
            .unwrap_or_default();
        let is_in_use = if keeper.is_of_first_release() {
            keeper == released && holds_a_session(&keeper)?
        } else {
            let would_weaken =
                running.iter().any(|flag| flag == "--require-token") && !args.access.require_token;
            let request = Request::MakeWay {
                folder: launch.folder,
                command: launch.command.clone(),
                may_end: insists && !would_weaken,
            };
            let reply = Route {
                keeper: keeper.clone(),
                request,
            }
            .open()?
            .map(|(_, reply)| reply)
            .unwrap_or_default();
            if reply.is_ending {
                // It may have the address that ours is to listen on.
                eventually(PATIENCE, || !keeper.is_running());
            }
            reply.has_launch
        };
        if is_in_use {
            let running_flags = if running.is_empty() {
                "none".to_owned()
            } else {
                running.join(" ")
            };
            ensure!(
                !insists || running == wanted,
                "the running keeper has other access flags ({running_flags}); give the same, or end it with `rejoin stop`"
            );
            return Ok(Some(keeper));
        }
    }
    Ok(None)
}

/// Only its holder can load a session that is open.
fn holds_a_session(keeper: &Keeper) -> Result<bool> {
    let sessions = crate::sessions::read_only(&keeper.dir)?.list()?;
    Ok(sessions.iter().filter(|info| info.is_open).any(|info| {
        let past_the_end = info.high_watermark.map_or(Offset::FIRST, Offset::next);
        matches!(
            Client::resume(
                Endpoint::unix(keeper.socket()),
                &info.id,
                past_the_end,
                None
            ),
            Ok(_) | Err(Error::Denied)
        )
    }))
}

fn start(keeper: &Keeper, args: &Serve) -> Result<()> {
    let log = keeper.file("log")?;
    log.set_len(0)?;
    let mut child = Command::new(std::env::current_exe()?)
        .args(["detach", "--", "serve", "--keeper", &keeper.name, "--dir"])
        .arg(&keeper.dir)
        .args(args.access.to_args()?)
        .args(args.strict.then_some("--strict"))
        .args(args.resume_turns.then_some("--resume-turns"))
        .args(args.acp_v2.then_some("--acp-v2"))
        .args(args.prune.to_args())
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(log)
        .spawn()
        .context("cannot start a keeper")?;
    let keepers_output = child.stdout.take().context("the keeper has no output")?;
    child.wait()?;
    while rejoin::connect_unix(keeper.socket()).is_err() {
        // It writes nothing there, so the pipe stirs only if it has ended.
        let moment = Timespec {
            tv_sec: 0,
            tv_nsec: 2_000_000,
        };
        if poll(
            &mut [PollFd::new(&keepers_output, PollFlags::IN)],
            Some(&moment),
        ) == Ok(1)
        {
            bail!(
                "the keeper did not start:\n{}",
                std::fs::read_to_string(keeper.path("log"))?.trim()
            );
        }
    }
    Ok(())
}

/// Starts this program again and leaves it behind, so that an editor which ends its whole tree of
/// processes misses it. The editor's other descriptors are not passed on.
pub fn detach(args: &[OsString]) -> Result<()> {
    close_fds::set_fds_cloexec(3, &[]);
    Ok(Command::new(std::env::current_exe()?)
        .args(args)
        .spawn()
        .map(drop)?)
}
