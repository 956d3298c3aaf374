//! `rejoin run`: it passes lines between an editor and the keeper. If the keeper dies, it starts
//! another and loads the editor's sessions there.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use parking_lot::{Condvar, Mutex};
use rejoin::Limits;
use rejoin::crossbeam_channel;

use super::conversation::{Conversation, refusal};
use super::files::Keeper;
use super::launch::Launch;
use super::protocol::Request;
use crate::args::Serve;

const BUFFER: usize = 64 << 10;
/// How long an editor gets to send the request that carries a failed start's reason to its user.
const FIRST_REQUEST: Duration = Duration::from_secs(1);
/// The pause before a new keeper doubles up to this, unless the last one lived for longer.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const UNANSWERED: &str = "the keeper ended before it had answered";

struct Pipe {
    /// It is held while the editor's line is written, and comes before `conversation`.
    link: Mutex<Link>,
    link_changed: Condvar,
    conversation: Mutex<Conversation>,
}

enum Link {
    Up(Arc<UnixStream>),
    /// The editor's lines wait.
    Connecting,
    /// The editor's requests are refused with this, until the next attempt.
    Down(String),
}

/// Why the lines of one keeper have ended.
enum Gone {
    Keeper,
    Editor,
}

/// `for_login` is added to the agent's command in a terminal.
pub fn pipe(dir: &Path, args: &Serve, for_login: Vec<OsString>) -> Result<()> {
    let args = &crate::named::resolve(dir, args).inspect_err(tell_editor)?;
    let cwd = std::env::current_dir().context("cannot use the working directory")?;
    let launch = Launch::new(args, &cwd)?;
    // For a login, an editor runs the agent's command in a terminal, with arguments added.
    if io::stdin().is_terminal()
        && let Some(mut command) = launch.to_command()
    {
        return Err(command.args(for_login).exec())
            .with_context(|| format!("cannot run {:?}", command.get_program()));
    }
    let (keeper, request) = (Keeper::of(dir), Request::Launch(Box::new(launch)));
    let last_stop = keeper.last_stop();
    let socket = Arc::new(keeper.open_or_start(&request).inspect_err(tell_editor)?);
    let pipe = Arc::new(Pipe {
        link: Mutex::new(Link::Up(Arc::clone(&socket))),
        link_changed: Condvar::new(),
        conversation: Mutex::default(),
    });
    let (end, ended) = crossbeam_channel::bounded(2);
    let (own, own_end) = (Arc::clone(&pipe), end.clone());
    std::thread::Builder::new().spawn(move || {
        own.pass_editors_lines();
        own_end.send(Ok(()))
    })?;
    std::thread::Builder::new().spawn(move || {
        let is_stopped = || {
            keeper
                .last_stop()
                .is_some_and(|stop| Some(stop) != last_stop)
                || !keeper.dir.is_dir()
        };
        let connect = || keeper.open_or_start_unless(&request, is_stopped);
        end.send(match pipe.pass_keepers_lines(socket, connect) {
            Gone::Editor => Ok(()),
            Gone::Keeper => Err(anyhow!(
                "the keeper was stopped; start the agent again to go on"
            )),
        })
    })?;
    ended.recv()?
}

/// Editors show a failed `initialize`, and few show stderr.
fn tell_editor(error: &anyhow::Error) {
    if io::stdin().is_terminal() {
        return;
    }
    let (sender, first) = crossbeam_channel::bounded(1);
    drop(std::thread::Builder::new().spawn(move || {
        let mut line = Vec::new();
        read_editors_line(&mut line);
        sender.send(line)
    }));
    if let Ok(line) = first.recv_timeout(FIRST_REQUEST) {
        let _unless_gone = show(&refusal(&line, &crate::report::describe(error)));
    }
}

/// One that is too long comes in pieces, and the keeper refuses it. False at the end of the input.
fn read_editors_line(line: &mut Vec<u8>) -> bool {
    line.clear();
    line.shrink_to(BUFFER);
    let mut input = io::stdin()
        .lock()
        .take(Limits::default().message_bytes as u64 + 2);
    input.read_until(b'\n', line).is_ok_and(|read| read > 0)
}

fn show(lines: &[u8]) -> Result<(), Gone> {
    let mut out = io::stdout().lock();
    (out.write_all(lines).and_then(|()| out.flush())).map_err(|_| Gone::Editor)
}

impl Pipe {
    fn set_link(&self, link: Link) {
        *self.link.lock() = link;
        self.link_changed.notify_all();
    }

    fn pass_editors_lines(&self) {
        let mut line = Vec::new();
        while read_editors_line(&mut line) {
            let mut link = self.link.lock();
            loop {
                match &*link {
                    Link::Connecting => self.link_changed.wait(&mut link),
                    Link::Down(why) => break drop(show(&refusal(&line, why))),
                    Link::Up(socket) => {
                        let passed = self.conversation.lock().editor_said(&line);
                        if (&**socket).write_all(&passed).is_ok() {
                            break;
                        }
                        self.conversation.lock().take_back(&line);
                        *link = Link::Connecting;
                    }
                }
            }
        }
    }

    /// `connect` gives `None` once no keeper is wanted.
    fn pass_keepers_lines(
        &self,
        first: Arc<UnixStream>,
        connect: impl Fn() -> Result<Option<UnixStream>>,
    ) -> Gone {
        let (mut socket, mut pause, mut is_first) = (first, Duration::ZERO, true);
        loop {
            let since = Instant::now();
            let Err(gone) = self.pass_one_keepers_lines(&socket, std::mem::take(&mut is_first));
            if matches!(gone, Gone::Editor) {
                return gone;
            }
            // This fails a write of the editor's line, which holds the link.
            drop(socket.shutdown(Shutdown::Both));
            self.set_link(Link::Connecting);
            let withdrawals = self.conversation.lock().lose_keeper();
            drop(show(&withdrawals));
            if since.elapsed() > LONGEST_PAUSE {
                pause = Duration::ZERO;
            }
            socket = loop {
                std::thread::sleep(pause);
                pause = (pause * 2).clamp(Duration::from_millis(100), LONGEST_PAUSE);
                self.set_link(Link::Connecting);
                let why = match connect() {
                    Ok(Some(socket)) => break Arc::new(socket),
                    Ok(None) => {
                        let mut conversation = self.conversation.lock();
                        drop(show(&conversation.end()));
                        drop(show(&conversation.fail_requests(UNANSWERED, false)));
                        return Gone::Keeper;
                    }
                    Err(error) => crate::report::describe(&error),
                };
                crate::report::note(&format!("rejoin: {why}"));
                let failures = self.conversation.lock().fail_requests(&why, false);
                drop(show(&failures));
                self.set_link(Link::Down(why));
            };
        }
    }

    fn pass_one_keepers_lines(
        &self,
        socket: &Arc<UnixStream>,
        is_first: bool,
    ) -> Result<std::convert::Infallible, Gone> {
        let mut lines = Lines {
            input: BufReader::with_capacity(BUFFER, socket),
            partial: Vec::new(),
            out: Vec::new(),
        };
        if !is_first {
            crate::report::note("rejoin: the keeper had ended, and a new one has taken over");
            let restored = self.restore(&mut lines);
            // They follow the history, which says what became of a turn.
            let failures = self.conversation.lock().fail_requests(UNANSWERED, true);
            show(&failures)?;
            restored?;
            self.set_link(Link::Up(Arc::clone(socket)));
        }
        loop {
            lines.pass_some(&self.conversation)?;
        }
    }

    fn restore(&self, lines: &mut Lines<'_>) -> Result<(), Gone> {
        let Some((hello, is_own)) = self.conversation.lock().hello_again() else {
            return Ok(());
        };
        if !is_own {
            return lines.send(&hello);
        }
        // History needs no agent, and whatever does need it fails with the same cause.
        drop(lines.call(&hello, &self.conversation)?);
        let sessions = self.conversation.lock().sessions();
        for session in sessions {
            let mut load = |at_tip| {
                let request = self.conversation.lock().load_again(&session, at_tip);
                request.map_or(Ok(Ok(())), |line| lines.call(&line, &self.conversation))
            };
            // The first fails if a restored backup lacks what the editor has seen.
            if load(false)?.is_err()
                && let Err(why) = load(true)?
            {
                crate::report::note(&format!("rejoin: cannot load {session} again: {why}"));
                let notice = self.conversation.lock().give_up(&session, "failed");
                show(&notice)?;
            }
        }
        Ok(())
    }
}

/// One keeper's lines. The editor gets only whole ones, since a keeper may die in the middle of one.
struct Lines<'a> {
    input: BufReader<&'a UnixStream>,
    partial: Vec<u8>,
    out: Vec<u8>,
}

impl Lines<'_> {
    /// Passes on what one read brings.
    fn pass_some(&mut self, conversation: &Mutex<Conversation>) -> Result<(), Gone> {
        let read = match self.input.fill_buf() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(()),
            Ok([]) | Err(_) => return Err(Gone::Keeper),
            Ok(read) => read,
        };
        let (mut conversation, mut start) = (conversation.lock(), 0);
        for end in memchr::memchr_iter(b'\n', read) {
            let line = &read[start..=end];
            if self.partial.is_empty() {
                conversation.keeper_said(line, &mut self.out);
            } else {
                self.partial.extend_from_slice(line);
                conversation.keeper_said(&std::mem::take(&mut self.partial), &mut self.out);
            }
            start = end + 1;
        }
        drop(conversation);
        self.partial.extend_from_slice(&read[start..]);
        let length = read.len();
        self.input.consume(length);
        show(&self.out)?;
        self.out.clear();
        self.out.shrink_to(2 * BUFFER);
        Ok(())
    }

    fn send(&self, line: &[u8]) -> Result<(), Gone> {
        let mut socket = *self.input.get_ref();
        socket.write_all(line).map_err(|_| Gone::Keeper)
    }

    /// Sends a request of our own, and passes lines on until it is answered.
    fn call(
        &mut self,
        request: &[u8],
        conversation: &Mutex<Conversation>,
    ) -> Result<Result<(), String>, Gone> {
        self.send(request)?;
        loop {
            self.pass_some(conversation)?;
            if let Some(response) = conversation.lock().take_own_response() {
                return Ok(response);
            }
        }
    }
}
