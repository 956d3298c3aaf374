//! The keeper: a detached `rejoin serve`, one for each data directory, agent command and working
//! directory.
//!
//! Its files are `<dir>/.keepers/<name>.*`. It holds `.lock`, which has its process id, directory
//! and access flags, for as long as it lives. Whoever starts, stops or connects to it holds `.door`
//! meanwhile.

use std::fs::{self, DirBuilder, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rejoin::crossbeam_channel;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};

use crate::args::{Access, Serve};

pub const LISTENING: &str = "listening on";
pub const NO_TLS: &str = "warning: there is no TLS, so tokens and transcripts cross the network in the clear; use a tunnel or a proxy";
const FOLDER: &str = ".keepers";
/// A keeper that is stopping may take two cancel graces, and then a few seconds for its agent.
const PATIENCE: Duration = Duration::from_secs(40);

pub struct Keeper {
    dir: PathBuf,
    name: String,
}

#[derive(Serialize, Deserialize, PartialEq)]
struct Card {
    pid: u32,
    cwd: String,
    access: Vec<String>,
}

impl Keeper {
    pub fn named(dir: &Path, name: &str) -> Self {
        Self {
            dir: dir.to_owned(),
            name: name.to_owned(),
        }
    }

    /// The name is a hash because the command may hold secrets.
    pub fn of(dir: &Path, args: &Serve, cwd: &Path) -> Self {
        let parts: Vec<&[u8]> = [cwd.as_os_str()]
            .into_iter()
            .chain(args.agent.iter().map(AsRef::as_ref))
            .map(OsStrExt::as_bytes)
            .collect();
        Self::named(
            dir,
            &format!("{:016x}", crc_fast::crc64_nvme(&parts.join(&0))),
        )
    }

    /// Every keeper that has ever run here.
    pub fn all(dir: &Path) -> Result<Vec<Self>> {
        let entries = match fs::read_dir(dir.join(FOLDER)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?.collect::<io::Result<Vec<_>>>()?,
        };
        Ok(entries
            .iter()
            .filter_map(|entry| {
                Some(Self::named(
                    dir,
                    entry.file_name().to_str()?.strip_suffix(".lock")?,
                ))
            })
            .collect())
    }

    pub fn socket(&self) -> PathBuf {
        self.path("sock")
    }

    fn path(&self, extension: &str) -> PathBuf {
        self.dir
            .join(FOLDER)
            .join(&self.name)
            .with_extension(extension)
    }

    fn file(&self, extension: &str) -> Result<File> {
        let path = self.path(extension);
        let made = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(self.dir.join(FOLDER));
        let file = made.and_then(|()| {
            File::options()
                .create(true)
                .append(true)
                .mode(0o600)
                .open(&path)
        });
        file.with_context(|| format!("cannot open {}", path.display()))
    }

    pub fn lock_startup(&self) -> Result<File> {
        let door = self.file("door")?;
        door.lock()?;
        Ok(door)
    }

    /// Makes this process the keeper, for as long as the returned file is open.
    pub fn become_keeper(&self, access: &Access) -> Result<File> {
        // Out of the editor's process group and off its terminal.
        rustix::process::setsid().context("cannot detach")?;
        let mut lock = self.file("lock")?;
        ensure!(
            eventually(|| lock.try_lock().is_ok()),
            "another keeper is running but does not answer; `rejoin stop` ends it"
        );
        lock.set_len(0)?;
        let cwd = std::env::current_dir()?.to_string_lossy().into_owned();
        lock.write_all(&serde_json::to_vec(&Card {
            pid: std::process::id(),
            cwd,
            access: flags(access)?,
        })?)?;
        Ok(lock)
    }

    /// `None` if it is not running.
    fn card(&self) -> Option<Card> {
        let lock = File::open(self.path("lock")).ok()?;
        lock.try_lock_shared()
            .err()
            .and_then(|_| serde_json::from_reader(&lock).ok())
    }

    pub fn works_in(&self, cwd: &Path) -> bool {
        self.card()
            .is_some_and(|card| card.cwd == cwd.to_string_lossy())
    }

    /// Connects to it, and starts it in `cwd` if need be. `same_access` demands that a running one
    /// has these flags.
    pub fn connect(&self, args: &Serve, cwd: &Path, same_access: bool) -> Result<UnixStream> {
        let stream = self.find_or_start(args, cwd, same_access)?;
        if args.access.listen.is_some()
            && let Ok(log) = File::open(self.path("log"))
        {
            // Nobody reads a keeper's log, which starts with its address and any warning about
            // that.
            let log = BufReader::new(log).lines().map_while(Result::ok);
            for line in log.take_while(|line| line.starts_with(LISTENING) || line == NO_TLS) {
                crate::note(&line);
            }
        }
        Ok(stream)
    }

    fn find_or_start(&self, args: &Serve, cwd: &Path, same_access: bool) -> Result<UnixStream> {
        let _door = self.lock_startup()?;
        if let Ok(stream) = rejoin::connect_unix(self.socket()) {
            let (running, wanted) = (self.card().map(|card| card.access), flags(&args.access)?);
            return match running.filter(|running| same_access && *running != wanted) {
                Some(running) => bail!(
                    "the running keeper has other access flags ({}); give the same, or end it with `rejoin stop`",
                    if running.is_empty() {
                        "none".to_owned()
                    } else {
                        running.join(" ")
                    }
                ),
                None => Ok(stream),
            };
        }
        let mut child = self
            .command(args)?
            .current_dir(cwd)
            .spawn()
            .with_context(|| format!("cannot start a keeper in {}", cwd.display()))?;
        let keepers_output = child.stdout.take().context("the keeper has no output")?;
        child.wait()?;
        loop {
            if let Ok(stream) = rejoin::connect_unix(self.socket()) {
                return Ok(stream);
            }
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
                    fs::read_to_string(self.path("log"))?.trim()
                );
            }
        }
    }

    fn command(&self, args: &Serve) -> Result<Command> {
        let log = self.file("log")?;
        log.set_len(0)?;
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args([
                "detach",
                "--",
                "serve",
                "--merge-replay",
                "--keeper",
                &self.name,
                "--dir",
            ])
            .arg(&self.dir)
            .args(args.access.to_args()?);
        command.args(args.strict.then_some("--strict"));
        for (flag, duration) in [
            ("--cancel-grace", args.cancel_grace),
            ("--idle-exit", args.idle_exit),
        ] {
            command.args(duration.map(|duration| format!("{flag}={}", duration.as_secs_f64())));
        }
        command
            .arg("--")
            .args(&args.agent)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(log);
        Ok(command)
    }
}

/// Starts this program again and leaves it behind, so that an editor which ends its whole tree of
/// processes misses it. The editor's other descriptors are not passed on.
pub fn detach(args: &[std::ffi::OsString]) -> Result<()> {
    close_fds::set_fds_cloexec(3, &[]);
    Ok(Command::new(std::env::current_exe()?)
        .args(args)
        .spawn()
        .map(drop)?)
}

fn flags(access: &Access) -> Result<Vec<String>> {
    Ok(access
        .to_args()?
        .iter()
        .map(|arg| arg.to_string_lossy().into_owned())
        .collect())
}

fn eventually(mut holds: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !holds() {
        if start.elapsed() > PATIENCE {
            return false;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    true
}

/// `rejoin run`.
pub fn pipe(dir: &Path, args: &Serve) -> Result<()> {
    let cwd = std::env::current_dir()?;
    let keeper = Keeper::of(dir, args, &cwd);
    let from_keeper = keeper.connect(args, &cwd, true)?;
    let to_keeper = from_keeper.try_clone()?;
    let (editor_gone, first) = crossbeam_channel::bounded::<bool>(2);
    let also = editor_gone.clone();
    std::thread::Builder::new()
        .spawn(move || editor_gone.send(relay(io::stdin(), to_keeper) == Side::Reader))?;
    std::thread::Builder::new()
        .spawn(move || also.send(relay(from_keeper, io::stdout()) == Side::Writer))?;
    let log = keeper.path("log");
    first.recv()?.then_some(()).ok_or_else(|| {
        anyhow!(
            "the keeper has ended; start the agent again to go on. Its log is {}",
            log.display()
        )
    })
}

#[derive(PartialEq)]
enum Side {
    Reader,
    Writer,
}

/// Copies until one side ends, and says which, as `io::copy` does not.
fn relay(mut reader: impl Read, mut writer: impl Write) -> Side {
    let mut buffer = vec![0; 64 << 10];
    while let Ok(read @ 1..) = reader.read(&mut buffer) {
        if writer
            .write_all(&buffer[..read])
            .and_then(|()| writer.flush())
            .is_err()
        {
            return Side::Writer;
        }
    }
    Side::Reader
}

/// `rejoin stop`.
pub fn stop_all(dir: &Path) -> Result<()> {
    let mut stopping = Vec::new();
    for keeper in Keeper::all(dir)? {
        let door = keeper.lock_startup()?;
        if let Some(pid) = keeper
            .card()
            .and_then(|card| Pid::from_raw(card.pid.try_into().ok()?))
        {
            // It may have ended by itself just now.
            let _ = kill_process(pid, Signal::TERM);
            stopping.push((keeper, pid, door));
        }
    }
    for (keeper, pid, _) in &stopping {
        if !eventually(|| keeper.card().is_none()) {
            kill_process(*pid, Signal::KILL).context("cannot kill a keeper that did not stop")?;
            ensure!(
                eventually(|| keeper.card().is_none()),
                "the keeper with process id {} does not end",
                pid.as_raw_nonzero()
            );
        }
    }
    crate::note(&format!(
        "stopped {} keeper{}",
        stopping.len(),
        if stopping.len() == 1 { "" } else { "s" }
    ));
    Ok(())
}
