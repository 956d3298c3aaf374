//! The one thread that writes to a connection. It gathers whatever is ready into large writes, and
//! never polls.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;

use super::connection::Connection;
use super::feed::{BATCH_BYTES, Feed, Progress, release};
use super::outbox::Out;
use crate::id::SessionId;
use crate::jsonrpc::Sink;
use crate::session::CloseReason;

/// How long a connection that is ending waits for replies that are still being worked on.
const LAST_REPLIES: Duration = Duration::from_secs(2);

pub(super) struct Pump<'a> {
    connection: &'a Connection,
    sink: &'a mut dyn Sink,
    out: Vec<u8>,
    /// Each session's attach, and behind it those that replace it once its load is answered.
    feeds: HashMap<SessionId, VecDeque<Feed>>,
    /// The sessions that may have something to send. There may be thousands of others.
    due: HashSet<SessionId>,
    input_ended: bool,
    /// History has been sent since the last sleep. Live records seldom need the room that it took.
    has_replayed: bool,
}

impl<'a> Pump<'a> {
    pub(super) fn new(connection: &'a Connection, sink: &'a mut dyn Sink) -> Self {
        Self {
            connection,
            sink,
            out: Vec::new(),
            feeds: HashMap::new(),
            due: HashSet::new(),
            input_ended: false,
            has_replayed: false,
        }
    }

    pub(super) fn run(mut self, queue: Receiver<Out>) -> io::Result<()> {
        let pumped = self.pump(&queue);
        self.sink.close();
        if pumped.is_err() {
            self.await_last_words(&queue);
        }
        pumped
    }

    /// A client may send a cancel or a prompt and hang up at once. Those still count, under the
    /// grants of its attaches.
    fn await_last_words(&mut self, queue: &Receiver<Out>) {
        let deadline = Instant::now() + LAST_REPLIES;
        while !self.input_ended && Instant::now() < deadline {
            match queue.recv_deadline(deadline) {
                Ok(Out::Attach(attachment, projector)) => {
                    self.enqueue(Feed::new(*attachment, projector))
                }
                Ok(Out::Now(_) | Out::Held(..) | Out::AskAgain(_)) => {}
                Ok(Out::End) | Err(_) => return,
            }
        }
    }

    fn enqueue(&mut self, feed: Feed) {
        self.has_replayed = true;
        self.due.insert(feed.session().clone());
        self.feeds
            .entry(feed.session().clone())
            .or_default()
            .push_back(feed);
    }

    fn pump(&mut self, queue: &Receiver<Out>) -> io::Result<()> {
        let connection = self.connection;
        let (closed, woken) = (&connection.host().inner.closed, &connection.outbox.woken);
        let mut give_up = None;
        loop {
            woken.clear();
            // These are read before the pass, so that whatever they wait for is in the pass.
            let is_closed = closed.is_set();
            let is_settled = connection.workers.are_done() && connection.agent_workers.are_done();
            let mut busy = false;
            for out in queue.try_iter().take(1024) {
                self.accept(out)?;
                busy = true;
            }
            busy |= self.fill()?;
            self.flush()?;
            let ping = self.sink.keep_alive()?;
            if busy {
                continue;
            }
            if is_closed || self.input_ended {
                let is_done = if is_closed {
                    connection.requests.used() == 0
                } else {
                    is_settled
                };
                if is_done
                    || *give_up.get_or_insert(Instant::now() + LAST_REPLIES) <= Instant::now()
                {
                    return Ok(());
                }
            }
            if std::mem::take(&mut self.has_replayed) {
                self.out = Vec::new();
            }
            self.out.shrink_to(2 * BATCH_BYTES);
            woken.wait(ping.into_iter().chain(give_up).min());
        }
    }

    fn accept(&mut self, out: Out) -> io::Result<()> {
        match out {
            Out::Now(line) => self.out.extend(line.text.bytes()),
            Out::Held(session, held) => {
                match self.feeds.get_mut(&session).and_then(VecDeque::back_mut) {
                    Some(feed) => {
                        feed.hold(held);
                        self.due.insert(session);
                    }
                    None => release(self.connection, &mut self.out, held),
                }
            }
            Out::Attach(attachment, projector) => self.enqueue(Feed::new(*attachment, projector)),
            Out::AskAgain(session) => {
                if let Some(feed) = self.feeds.get_mut(&session).and_then(VecDeque::back_mut) {
                    feed.ask_again(self.connection, &mut self.out);
                }
            }
            Out::End => self.input_ended = true,
        }
        if self.out.len() >= BATCH_BYTES {
            self.flush()
        } else {
            Ok(())
        }
    }

    /// Gives each session that is due one batch. Returns whether any has more.
    fn fill(&mut self) -> io::Result<bool> {
        let mut due = std::mem::take(&mut self.due);
        self.connection.outbox.woken.move_to(&mut due);
        let mut written = Ok(());
        due.retain(|session| {
            let has_more = written.is_ok() && self.fill_from(session);
            if written.is_ok() && self.out.len() >= BATCH_BYTES {
                written = self.flush();
            }
            has_more
        });
        self.due = due;
        written.map(|()| !self.due.is_empty())
    }

    /// Returns whether it has more.
    fn fill_from(&mut self, session: &SessionId) -> bool {
        let (connection, out) = (self.connection, &mut self.out);
        let Some(feeds) = self.feeds.get_mut(session) else {
            return false;
        };
        let is_replaced = feeds.len() > 1;
        let progress = match feeds.front_mut() {
            Some(feed) if is_replaced && feed.has_responded() => {
                Progress::Ended(CloseReason::Detached)
            }
            Some(feed) => feed.fill(connection, out),
            None => Progress::Idle,
        };
        if let Progress::Ended(reason) = progress
            && let Some(feed) = feeds.pop_front()
        {
            let held = feed.end(connection, out, reason, is_replaced);
            match feeds.front_mut() {
                Some(next) => next.inherit(held),
                None => {
                    self.feeds.remove(session);
                    for line in held {
                        release(connection, out, line);
                    }
                }
            }
        }
        !matches!(progress, Progress::Idle)
    }

    fn flush(&mut self) -> io::Result<()> {
        if !self.out.is_empty() {
            self.sink.write(&self.out)?;
            self.out.clear();
        }
        Ok(())
    }
}
