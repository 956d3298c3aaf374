//! Keys and pastes from the terminal. They are read on the thread that draws, so it knows exactly
//! which were typed before something appeared.

use std::io;

use anyhow::Result;
use rejoin::crossbeam_channel::{self, Receiver, Sender};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, ioctl_fionread, read};
use termina::{Event, Parser};

pub struct Keys {
    parser: Parser,
    /// Has a message when there may be something to read.
    pub ready: Receiver<()>,
    watch_again: Sender<()>,
}

impl Keys {
    pub fn start() -> Result<Self> {
        let (announce, ready) = crossbeam_channel::bounded(1);
        let (watch_again, told_to_watch) = crossbeam_channel::bounded(1);
        std::thread::Builder::new().spawn(move || {
            let stdin = io::stdin();
            loop {
                let mut watched = [PollFd::new(&stdin, PollFlags::IN)];
                let is_open = match poll(&mut watched, None) {
                    Err(Errno::INTR) => continue,
                    polled => polled.is_ok() && watched[0].revents() == PollFlags::IN,
                };
                if !is_open || announce.send(()).is_err() || told_to_watch.recv().is_err() {
                    return;
                }
            }
        })?;
        Ok(Self {
            parser: Parser::default(),
            ready,
            watch_again,
        })
    }

    /// All that has been typed so far. It does not wait.
    pub fn take(&mut self) -> io::Result<Vec<Event>> {
        let mut bytes = vec![0; ioctl_fionread(io::stdin())? as usize];
        if !bytes.is_empty() {
            let count = read(io::stdin(), &mut bytes)?;
            let has_more = ioctl_fionread(io::stdin())? > 0;
            self.parser.parse(&bytes[..count], has_more);
        }
        let _told_already = self.watch_again.try_send(());
        Ok(std::iter::from_fn(|| self.parser.pop()).collect())
    }
}
